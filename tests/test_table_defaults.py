"""What `cluster_table` does unasked about skew, wild values, codes, ids and flags, and how each guess is overridden."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import xkmeans

GROUP = np.arange(150) % 3


def fit(table, k=3, **options):
    return xkmeans.cluster_table(table, k, random_state=0, kernels="portable", refine=0.05, **options)


def base(seed=0):
    rng = np.random.default_rng(seed)
    spend, visits = rng.normal(np.array([200, 500, 800])[GROUP], 30), rng.normal(np.array([20, 5, 12])[GROUP], 1)
    return pd.DataFrame({"spend": spend.round(2), "visits": visits.round(1)})


def has_the_groups(result, but=()):
    return adjusted_rand_score(np.delete(GROUP, list(but)), np.delete(np.asarray(result.labels), list(but))) == 1


def test_a_well_behaved_table_is_plainly_standardised():
    auto, plain = fit(base()), fit(base(), scale="standard", missing="median")
    assert auto.clustering.centers.tobytes() == plain.clustering.centers.tobytes()
    assert not auto.warnings


@pytest.mark.parametrize("typo", [66_666, -54_321, 1e12])
def test_a_wild_value_takes_no_cluster_and_its_row_is_named(typo):
    frame = base().assign(shop=[f"shop {row}" for row in range(150)])
    frame.loc[7, "spend"] = typo
    result = fit(frame)
    assert has_the_groups(result, but=[7])
    assert result.wild == {"spend": [7]}
    assert "shop 7" in result.warnings[0]
    assert fit(frame, as_is="spend").sizes.min() == 1


def test_a_small_far_group_is_not_wild():
    frame = base()
    frame.loc[:9, "spend"] += 5000
    assert 10 in fit(frame, 4).sizes


def test_skewed_amounts_go_on_a_log_scale():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"orders": np.ceil(rng.lognormal(1, 1.2, 900)), "amount": rng.lognormal(6, 1.6, 900)})
    result = fit(frame.assign(age=rng.normal(40, 10, 900)), 4)
    assert "Log scale   orders, amount" in str(result)
    assert result.sizes.min() > 0.1 * 900
    assert fit(frame, 4, scale="standard").sizes.min() < 0.03 * 900
    np.testing.assert_allclose(result.centers.amount, frame.amount.groupby(result.labels).mean())


@pytest.mark.parametrize(("column", "code"), [("spend", -999), ("spend", 9999), ("visits", 99), ("visits", -99)])
def test_a_far_code_is_missing_in_the_fit_and_in_later_tables(column, code):
    frame = base()
    frame.loc[:11, column] = code
    result, blanked = fit(frame), frame.replace(code, np.nan)
    assert result.labels.equals(fit(blanked).labels)
    assert f"{code} in {column!r} is read as missing" in result.warnings[0]
    assert result.predict(frame, kernels="portable").equals(result.labels)
    assert not fit(frame, as_is=column).filled


@pytest.mark.parametrize(
    "values", [np.arange(100), np.arange(-9, 9), [199, 299, 349, 399, 999], [-100, -60, 0, 40, 90]]
)
def test_a_number_that_only_looks_like_a_code_is_kept(values):
    assert not fit(base().assign(x=np.resize(values, 150))).filled


@pytest.mark.parametrize("name", ["Customer Key", "Account Number", "customerid", "Kundennummer", "SKU", "x"])
def test_ids_are_left_out_unless_asked_for(name):
    frame = base().assign(**{name: np.random.default_rng(1).integers(10_000, 100_000, 150)})
    assert list(fit(frame).dropped) == [name]
    assert name in fit(frame, as_is=name).columns


@given(st.integers(0, 999), st.sampled_from([30, 150, 1000]))
def test_whole_number_measures_are_kept_whatever_their_name(seed, n):
    rng = np.random.default_rng(seed)
    columns = rng.normal(55_000, 9000, n), rng.lognormal(10, 1, n), rng.uniform(30_000, 120_000, n), rng.poisson(4, n)
    frame = pd.DataFrame(np.transpose(columns).round(), columns=list("abcd"))
    assert not fit(frame, 1).dropped


def test_a_column_of_0_and_1_is_a_yes_no_column():
    flags = np.arange(150) < 4
    result = fit(base().assign(complained=flags.astype(int)))
    assert has_the_groups(result)
    assert result.inertia == fit(base().assign(complained=np.where(flags, "yes", "no"))).inertia


def test_a_total_may_come_first(tmp_path):
    frame = base().assign(shop=[f"S{row}" for row in range(150)])
    total = pd.DataFrame([{"shop": "Total", **base().sum().round(2)}])
    pd.concat([total, frame]).to_csv(tmp_path / "total.csv", index=False)
    result = fit(tmp_path / "total.csv")
    assert (result.n_rows, has_the_groups(result)) == (150, True)
    assert "first row is a total" in str(result)
    assert fit(tmp_path / "total.csv", totals=False).n_rows == 151


def test_percentages_among_fractions_are_refused():
    with pytest.raises(ValueError, match=r"'40%'.*'0\.40'"):
        fit(base().assign(share=["40%", "0.40"] * 75))


@pytest.mark.parametrize(
    "name",
    [
        *("base.feather", "base.jsonl", "code_99.csv", "code_999.csv", "customer_key.csv", "dots.csv", "flag_01.csv"),
        *("double_tab.txt", "flagged.tsv", "id_names.csv", "one_typo.csv", "spaces.data", "total_first.csv"),
    ],
)
def test_awkward_files_give_the_three_groups(data, name):
    expected = fit(data / "awkward/base.csv").labels
    assert adjusted_rand_score(expected, fit(data / "awkward" / name).labels) > 0.97  # One row may lack its cell.


def test_small_rich_countries_are_with_the_rich(data):
    result = fit(data / "files/worldbank_gdp.csv", 2)
    assert {"Isle of Man", "Macao SAR, China", "Cayman Islands", "Norway"} <= set(result.members[1])


@pytest.mark.parametrize("name", ["awkward/skewed_rfm.csv", "files/retail_rfm.csv"])
def test_customer_segments_are_of_usable_sizes(data, name):
    result = xkmeans.cluster_table(data / name, random_state=0)
    assert 0.03 <= result.sizes.min() / result.n_rows <= result.sizes.max() / result.n_rows <= 0.7


def test_a_handful_of_typos_is_named():
    frame = base()
    frame.loc[[1, 60, 70, 120, 121], "spend"] *= 100
    result = fit(frame)
    assert result.wild == {"spend": [1, 60, 70, 120, 121]}
    assert result.centers.spend.max() < 900


def test_a_cluster_of_wild_rows_shows_its_true_centre():
    frame = pd.concat([base(seed) for seed in range(7)] + [pd.DataFrame({"spend": [5000.0] * 15, "visits": 200.0})])
    assert fit(frame, 4).centers.to_numpy().tolist()[-1] == pytest.approx([5000, 200])


def test_distances_are_not_capped():
    frame = base()
    frame.loc[3, "spend"] = 20_000
    new = pd.DataFrame({"spend": [1000, 3000], "visits": 12.0})
    with warnings.catch_warnings(action="ignore"):
        near, far = fit(frame).predict(new, distances=True, kernels="portable")[1]
    assert far - near == pytest.approx(2000 / base().spend.std(), rel=0.02)


def test_a_few_refunds_leave_the_log_scale():
    amounts = np.random.default_rng(0).lognormal(5, 1.5, 900)
    amounts[:30] = -np.arange(2, 32)
    assert "Log scale" in str(fit(pd.DataFrame({"amount": amounts})))


def test_minus_one_among_positive_values_is_missing_and_a_typo_hides_no_code():
    frame = base()
    frame.loc[::10, "spend"], frame.loc[::12, "visits"], frame.loc[5, "visits"] = -1, 999, 4500
    result = fit(frame)
    assert (result.filled, result.wild) == ({"spend": 15, "visits": 13}, {"visits": [5]})


@pytest.mark.parametrize("values", [[1] * 36 + [2], [0] * 18 + [1] + [0] * 18 + [1, 0, 0, 2]])
def test_a_rare_value_takes_no_cluster(values):
    assert has_the_groups(fit(base().assign(rare=np.resize(values, 150)), "auto"))


def test_amounts_in_the_billions_stay_and_a_bare_customer_number_goes():
    rng = np.random.default_rng(0)
    frame = base().assign(Assets=rng.normal(3e9, 5e8, 150).round(), Customer=rng.choice(6000, 150, False) + 12_346)
    assert list(fit(frame).dropped) == ["Customer"]


def test_a_cluster_without_cells_in_a_column_has_no_median_there():
    frame = base()
    frame.loc[GROUP == 0, "spend"] = np.nan
    assert fit(frame, metric="manhattan").centers.spend.isna().sum() == 1
