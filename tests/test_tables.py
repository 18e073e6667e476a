"""`cluster_table` on frames: which columns it uses, how it encodes them, and what it reports."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import xkmeans


def fit(table, k=3, **options):
    return xkmeans.cluster_table(table, k, random_state=0, kernels="portable", refine=False, **options)


@pytest.fixture
def shop():
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=90)
    return pd.DataFrame(
        {
            "age": rng.normal(25 + 20 * group, 2).round(1),
            "spend": rng.normal(np.array([900, 100, 500])[group], 30).round(2),
            "region": np.array(["north", "south", "east"])[group],
            "member": rng.random(90) < 0.5,
        },
        index=[f"r{at}" for at in rng.permutation(90)],
    )


def sse(X, labels, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    return sum(
        weights[own] @ np.square(X[own] - np.average(X[own], 0, weights[own])).sum(1)
        for own in (labels == label for label in np.unique(labels))
    )


def test_every_kind_of_frame_gives_the_same_labels_in_its_own_kind(shop):
    expected = fit(shop).labels
    assert expected.index.equals(shop.index)
    assert (expected.name, expected.dtype) == ("cluster", np.int32)
    for frame, kind in [
        (shop.convert_dtypes(), pd.Series),
        (shop.convert_dtypes(dtype_backend="pyarrow"), pd.Series),
        (shop.astype({"region": "category", "age": object}), pd.Series),
        (pl.from_pandas(shop), pl.Series),
        (pl.from_pandas(shop).cast({"region": pl.Categorical}), pl.Series),
        (pa.Table.from_pandas(shop, preserve_index=False), pa.ChunkedArray),
    ]:
        result = fit(frame)
        assert isinstance(result.labels, kind)
        assert result.columns == list(shop)
        assert np.array_equal(result.labels, expected)
        assert np.array_equal(result.predict(frame), expected)


def test_what_is_left_out_and_why(shop):
    n, rng = len(shop), np.random.default_rng(1)
    extra = {
        "n": (rng.permutation(n) + 1, "counts the rows"),
        "storeId": (rng.integers(5, size=n), "by its name"),
        "code": ([f"A{at}" for at in range(n)], "all different"),
        "account": (rng.integers(10**11, 10**12, n), "all different"),
        "area": ([f"{at % 7:05}" for at in range(n)], "leading zeros, such as '00000'"),
        "remark": ([f"rang about order {at % 40}" for at in range(n)], "free text"),
        "city": ([f"c{at % 30}" for at in range(n)], "more than 20"),
        "seen": (pd.date_range("2024-01-01", periods=n), "dates"),
        "day": (["3 Feb 2024", "4 Feb 2024"] * (n // 2), "dates"),
        "one": (1.5, "constant"),
        "word": ("same", "constant"),
        "none": (np.nan, "empty"),
        "lists": ([[1]] * n, "of type"),
        "cluster": (rng.integers(3, size=n), "earlier clustering"),
    }
    result = fit(shop.assign(**{name: values for name, (values, _) in extra.items()}))
    assert result.columns == list(shop)
    assert result.labels.equals(fit(shop).labels)
    for name, (_, reason) in extra.items():
        assert reason in result.dropped[name]
        assert name in str(result)


def test_measurements_that_resemble_ids_are_kept():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"paid": np.sort(rng.choice(90_000, 50, replace=False)), "acid": rng.integers(9, size=50)})
    frame["hour"], frame["age"] = [f"{at % 24:02}" for at in range(50)], ["07", *map(str, rng.integers(18, 70, 49))]
    frame["Minutes on phone"], frame["calls_by_phone"] = rng.integers(5000, size=(2, 50))
    frame["Has_Phone"], frame["HasID"] = rng.integers(2, size=(2, 50))
    for table in (frame, frame.astype(str)):
        result = fit(table.assign(phone=rng.integers(5_550_000, 5_550_020, 50)))
        assert (result.columns, list(result.dropped)) == (list(frame), ["phone"])


def test_an_id_is_found_though_its_first_rows_look_like_flags():
    assert list(fit(pd.DataFrame({"store_id": np.arange(30_000) // 10_000, "x": np.arange(30_000) % 7})).dropped) == [
        "store_id"
    ]


def test_true_and_false_match_in_any_spelling():
    flags = pd.DataFrame({"on": [True, False, False, True]})
    spellings = [flags, flags.astype(int), flags.astype(float), flags.astype(str), flags.astype(float).astype(str)]
    for fitted in spellings:
        result = fit(fitted, 2)
        assert all(result.predict(each, kernels="portable").equals(result.labels) for each in spellings)


def test_what_is_no_table_gets_advice_that_fits():
    for given_table, advice in [
        (pd.Series([1]), "Make a frame"),
        (io.StringIO(), "path, or"),
        (SimpleNamespace(collect=None), "Collect"),
    ]:
        with pytest.raises(TypeError, match=advice):
            fit(given_table)


def test_columns_can_be_named_excluded_or_made_categories(shop):
    shop["n"] = np.arange(len(shop))
    assert fit(shop, columns=["n", "AGE"]).columns == ["n", "age"]
    assert fit(shop, exclude="spend").dropped["spend"] == "excluded"
    assert fit(shop.assign(n=shop.n % 3), categorical=["n"]).encoder.features[-1].levels == ("0", "1", "2")
    with pytest.raises(ValueError, match=r"no column 'spent'\. Did you mean 'spend'"):
        fit(shop, columns=["spent"])
    with pytest.raises(ValueError, match=r"No column can be clustered: 'n' \(an id"):
        fit(shop[["n"]])


@given(st.integers(0, 1000), st.sampled_from(["standard", "minmax", "robust", "log", "none"]), st.booleans())
def test_filling_and_scaling_agree_with_scikit_learn(seed, scale, gaps):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(40, 3)) * [1, -100, 1e4] + [1e6, 0, 0]
    X[(rng.random(X.shape) < 0.1) & gaps] = np.nan
    filled = np.where(np.isnan(X), np.nanmedian(X, 0), X)
    expected = {
        "standard": lambda: StandardScaler().fit_transform(filled),
        "minmax": lambda: MinMaxScaler().fit_transform(filled),
        "robust": lambda: RobustScaler().fit(X).transform(filled),
        "log": lambda: StandardScaler().fit_transform(np.sign(filled) * np.log1p(np.abs(filled))),
        "none": lambda: filled,
    }[scale]()
    result = fit(pd.DataFrame(X, columns=list("abc")), scale=scale, missing="median", tol=0)
    assert result.inertia == pytest.approx(sse(expected, result.labels.to_numpy()), rel=1e-6)
    assert sum(result.filled.values()) == np.isnan(X).sum()


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust", "log"])
@pytest.mark.parametrize("levels", [2, 3, 20])
def test_a_category_does_not_outweigh_a_number(scale, levels):
    frame = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=120), "c": [f"v{at % levels}" for at in range(120)]}
    )
    number, both = fit(frame[["x"]], 1, scale=scale).inertia, fit(frame, 1, scale=scale).inertia
    assert both - number == pytest.approx(number * (1 - 1 / levels) / 2)


def test_missing_cells_can_be_refused_or_skipped(shop):
    shop.loc["r5", "age"], shop.loc["r7", "region"] = np.nan, None
    result = fit(shop, missing="skip")
    assert sorted(result.labels.index[result.labels == -1]) == ["r5", "r7"]
    assert (result.skipped, result.n_rows, result.sizes.sum()) == (2, 90, 88)
    assert result.inertia == fit(shop.dropna()).inertia
    assert result.predict(shop).equals(result.labels)
    with pytest.raises(ValueError, match="'age' is missing in row 'r5'"):
        fit(shop.drop("r7"), missing="error")


def test_weights_act_as_repeated_rows(shop):
    weights = pd.Series(np.random.default_rng(0).integers(0, 4, len(shop)), shop.index)
    repeated = fit(shop.loc[shop.index.repeat(weights)], n_init=5)
    by_series = fit(shop, sample_weight=weights[::-1], n_init=5)
    by_name = fit(shop.assign(w=weights), sample_weight="w", n_init=5)
    assert by_name.dropped == {"w": "the weights"}
    assert by_series.inertia == by_name.inertia == pytest.approx(repeated.inertia)
    assert np.allclose(by_name.centers[["age", "spend"]], repeated.centers[["age", "spend"]])
    with pytest.raises(ValueError, match="weight of row 'r3' is -1"):
        fit(shop.assign(w=weights.mask(weights.index == "r3", -1)), sample_weight="w")


def test_the_profile_is_in_the_tables_units(shop):
    result = fit(shop)
    groups, profile = shop.groupby(result.labels), result.profile
    assert np.allclose(profile[["age", "spend"]], groups[["age", "spend"]].mean())
    assert list(profile["size"]) == list(groups.size())
    assert list(profile.region) == list(groups.region.first()) == ["north", "south", "east"]
    assert "high spend" in profile.distinctive[0]
    assert "100% region = east" in profile.distinctive[2]
    numbers = StandardScaler().fit_transform(shop[["age", "spend"]])
    X = pd.DataFrame(np.column_stack([numbers, shop.member]), shop.index)
    costs = np.square(X - X.groupby(result.labels).transform("mean")).sum(axis=1)
    assert list(profile.typical_row) == list(costs.groupby(result.labels).idxmin())
    assert list(result.typical.age) == list(shop.age[profile.typical_row])
    medians = fit(shop, metric="manhattan")
    assert np.allclose(medians.centers.spend, shop.spend.groupby(medians.labels).median())
    assert list(fit(shop.rename(columns={"age": "size"})).profile.cluster_size) == list(groups.size())


def test_predict_matches_by_name_and_keeps_the_stored_scaling(shop):
    result = fit(shop)
    few = shop.iloc[:4, ::-1].assign(other="x")
    assert result.predict(few).equals(result.labels[:4])
    assert result.predict(few.assign(region="moon")).equals(result.predict(few.assign(region=None)))
    assert result.predict(few.assign(age=np.nan)).equals(result.predict(few.assign(age=shop.age.median())))
    assert len(result.predict(shop[:0])) == 0
    with pytest.raises(ValueError, match="no column 'age'"):
        result.predict(few.drop(columns="age"))


def test_auto_finds_the_groups_and_leaves_the_frame_alone(shop):
    before = shop.copy()
    result = fit(shop, "auto", ks=range(1, 6), exclude=["member"])
    assert (result.k, result.choice.elbow) == (3, 3)
    pd.testing.assert_frame_equal(shop, before)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: t[:2], {}, "only 2 rows"),
        (lambda t: t.assign(age=t.age.mask(t.index == "r9", np.inf)), {}, "'age'.*row 'r9' has 'inf'"),
        (lambda t: t.assign(age=t.age.astype(object).mask(t.index == "r9", "old")), {}, "'age'.*row 'r9' has 'old'"),
        (lambda t: t.assign(age=t.age * 1e200), {}, "'age' has values too large"),
        (lambda t: t, {"scale": "z"}, "scale must be one of"),
        (lambda t: t, {"sample_weight": 0}, "weight of every row is zero"),
        (lambda t: t, {"columns": []}, "No column can be clustered"),
    ],
)
def test_bad_tables_are_refused(shop, change, options, message):
    with pytest.raises(ValueError, match=message):
        fit(change(shop), **options)


def test_ks_may_be_an_array(shop):
    assert "3 is the largest k" in fit(shop, "auto", ks=np.arange(2, 4)).notes[-1]


@pytest.mark.parametrize("code", ["n.k.", "No  answer", "\N{HORIZONTAL ELLIPSIS}", 9.0, 9])
def test_a_code_for_missing_matches_as_it_is_written(code):
    frame = pd.DataFrame({"x": ["1", "2", str(code), "6"], "kind": ["1", "2", str(code), "2"]})
    result = fit(frame, 1, categorical=["kind"], na=[code])
    assert result.filled == {"x": 1, "kind": 1}
    assert result.centers.iloc[0].tolist() == [3, "2"]


def test_bins_are_named_as_pandas_prints_them():
    frame = pd.DataFrame({"band": pd.cut([1, 2, 7, 8, 99], [0, 5, 10])})
    result = fit(frame, 2, missing="skip")
    assert result.centers.band.tolist() == ["(0, 5]", "(5, 10]"]
    assert result.predict(pd.DataFrame({"band": ["(5, 10]"]}), kernels="portable").tolist() == [1]


def test_the_profile_keeps_its_sizes_whatever_the_columns_are_called():
    profile = fit(pd.DataFrame({"size": [1.5, 2.5], "cluster_size": [6.5, 7.5]}), 1).profile
    assert profile.loc[0, ["size", "cluster_size", "cluster_size_2"]].tolist() == [2, 7, 2]


def test_predict_advises_only_what_it_can_do(shop):
    with pytest.raises(ValueError, match=r"'age'.*has 'old'.*call it missing \(na=\)\.$"):
        fit(shop).predict(shop.assign(age="old"))
