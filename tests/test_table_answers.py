"""What a table's clustering has to show: names, members, other columns, distances; and refits that keep the numbers."""

import json
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import xkmeans
from xkmeans._cli.main import main

GROUP = np.arange(90) % 3


def fit(table, k=3, **options):
    return xkmeans.cluster_table(table, k, random_state=0, kernels="portable", refine=0.05, **options)


def run(*words):
    assert main([*map(str, words), "--kernels", "portable"]) == 0


@pytest.fixture
def towns():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "town": [f"Town {row}" for row in range(90)],
            "income": rng.normal(np.array([20, 50, 80])[GROUP], 3),
            "founded": rng.normal(np.array([1990, 1900, 1950])[GROUP], 4).round(),
            "answered": (rng.random(90) < 0.2 + 0.3 * GROUP).astype(int),
        }
    )


def test_members_are_named_with_the_most_typical_first(towns):
    result = fit(towns)
    assert result.name_column == "town"
    assert [set(each) for each in result.members] == [set(rows) for _, rows in towns.town.groupby(result.labels)]
    assert result.profile.typical_name.tolist() == towns.town[result.profile.typical_row].tolist()
    assert result.members[0][0] in str(result)
    assert "Town " not in str(fit(towns, name=False))


def test_the_whole_table_and_the_other_columns_are_described(towns):
    result = fit(towns, exclude="answered")
    np.testing.assert_allclose(result.profile.answered, towns.answered.groupby(result.labels).mean())
    assert result.overall.center["income"] == pytest.approx(towns.income.mean())
    assert result.overall.described["answered"] == pytest.approx(towns.answered.mean())
    text = str(result)
    assert "all rows" in text
    assert f"{towns.founded.mean():.0f}" in text
    assert "1,9" not in text


def test_each_cluster_has_a_name_of_its_own_and_a_stability(towns):
    result = fit(towns, columns=["income"])
    assert [name.lower().removeprefix("very ") for name in result.names] == [
        *("low income", "near the average", "high income")
    ]
    assert result.stability.tolist() == [1, 1, 1]
    assert len(set(fit(towns, 12).names)) == 12


def test_clusters_of_noise_are_said_to_be_unstable():
    result = fit(np.random.default_rng(0).normal(size=(300, 8)), 5)
    assert "not come back" in result.warnings[0]


def test_the_report_leads_with_segments_and_warnings_and_keeps_names_as_text(towns, tmp_path):
    towns.loc[0, ["town", "income"]] = "<b>Typo</b>", 1e6
    fit(towns).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<b>Typo" not in page
    assert page.index("stability") < page.index("&lt;b&gt;Typo") < page.index("inertia")


def test_a_workbook_has_a_profile_sheet(towns, tmp_path):
    towns.assign(town="=" + towns.town).to_csv(tmp_path / "towns.csv", index=False)
    run("fit", tmp_path / "towns.csv", "-k", 3, "-o", tmp_path / "out.xlsx")
    labelled = pd.read_excel(tmp_path / "out.xlsx")
    rows = {row[0].value: row[1:] for row in openpyxl.load_workbook(tmp_path / "out.xlsx")["profile"]}
    expected = [*labelled.income.groupby(labelled.cluster).mean(), towns.income.mean()]
    np.testing.assert_allclose([cell.value for cell in rows["income"]], expected)
    assert rows["typical"][0].data_type == "s"


def test_predict_gives_distances_in_the_scaled_space(towns, tmp_path):
    numbers = towns[["income", "founded"]]
    result = fit(numbers)
    labels, distances = result.predict(numbers, distances=True, kernels="portable")
    scaled = (numbers - numbers.mean()) / numbers.std(ddof=0)
    np.testing.assert_allclose(distances, np.linalg.norm(scaled - scaled.groupby(labels).transform("mean"), axis=1))
    result.save(tmp_path / "model.npz")
    numbers.to_csv(tmp_path / "in.csv", index=False)
    run("predict", tmp_path / "model.npz", tmp_path / "in.csv", "--distances", "-o", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").distance, distances)


def test_predict_says_when_a_column_is_far_outside_the_fitted_range(towns):
    result = fit(towns)
    with pytest.warns(UserWarning, match="'income' is far outside the fitted range.* 90 of 90 rows"):
        result.predict(towns.assign(income=towns.income * 100), kernels="portable")
    with warnings.catch_warnings(action="error"):
        result.predict(towns.assign(income=towns.income * 1.05), kernels="portable")


def test_init_is_in_the_tables_own_units(towns):
    earlier = fit(towns, exclude="answered")
    order = [2, 0, 1]
    for start in (earlier.centers.iloc[order], earlier.centers.iloc[order, ::-1], earlier.centers.to_numpy()[order]):
        labels = fit(towns, exclude="answered", init=start).labels
        assert np.take(order, labels).tolist() == earlier.labels.tolist()
    with pytest.raises(ValueError, match="columns that are clustered"):
        fit(towns, init=earlier.centers[["income"]])


def test_a_refit_keeps_the_numbers_though_the_scales_and_levels_change(towns, tmp_path, capsys):
    towns["coast"] = np.array(["north", "south", "east"])[GROUP]
    earlier = fit(towns, init=fit(towns).centers.iloc[[1, 2, 0]])
    later = towns[10:].assign(income=towns.income * 1.1, coast=towns.coast.where(towns.index != 11, "west"))
    assert fit(later, "auto", init=earlier).labels.equals(earlier.labels[10:])
    earlier.save(tmp_path / "model.npz")
    later.to_csv(tmp_path / "later.csv", index=False)
    run("fit", tmp_path / "later.csv", "--from", tmp_path / "model.npz", "--json", "-o", tmp_path / "labels.npy")
    assert np.load(tmp_path / "labels.npy").tolist() == earlier.labels[10:].tolist()
    assert json.loads(capsys.readouterr().out)["columns"] == earlier.columns
