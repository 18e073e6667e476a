"""Small inputs on which k-means libraries go wrong, each with its right answer, on every backend and kernel set."""

import numpy as np
import pytest

import oracle
import xkmeans
from oracle import host

B = [0, 1, 2, 10, 11, 12]


def column(values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


@pytest.fixture
def fit(xp, kernels):
    def run(X, k, **options):
        return xkmeans.kmeans(xp.asarray(X), k, kernels=kernels, **{"random_state": 0, **options})

    return run


def flat(array):
    return host(array).ravel().tolist()


@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float32), (1.7e12, np.float64), (1e6, np.float32)])
def test_an_offset_changes_nothing(fit, xp, kernels, offset, dtype):
    X = column(B, dtype) + dtype(offset)
    result = fit(X, 2)
    assert flat(result.centers) == [offset + 1, offset + 11]
    assert result.inertia == 4
    assert flat(result.labels) == flat(result.predict(xp.asarray(X), kernels=kernels)) == [0, 0, 0, 1, 1, 1]
    assert flat(result.transform(xp.asarray(X[:1] + 4), kernels=kernels)) == [3, 7]
    assert flat(xkmeans.pairwise_distances(xp.asarray(X), kernels=kernels)[0, :]) == B


def test_two_far_groups_keep_their_detail(fit):
    X = column([far + near for far in (-1e5, 1e5) for near in (0, 1, 10, 11)])
    result = fit(X, 4, init=X[::2])
    assert flat(result.labels) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert result.inertia == 2


def test_long_float32_sums_do_not_drift(fit):
    result = fit(np.repeat(column([0.1, 1000.1]), 200_000, axis=0), 2)
    assert flat(result.centers) == flat(column([0.1, 1000.1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_row_leaves_no_residue_in_the_cluster_it_passed_through(fit, dtype):
    X = column([0.1, 0.2, 0.3, 5.1, 5.2, 5.3, 1e15, 1.4e15], dtype)
    result = fit(X, 2, init=column([0, 2.5e15]), tol=0)  # 1e15 starts among the small rows.
    assert flat(result.labels) == [0, 0, 0, 0, 0, 0, 1, 1]
    assert flat(result.centers)[0] == pytest.approx(2.7, rel=1e-7)
    oracle.assert_consistent(X, result)


@pytest.mark.parametrize("scale", [2.0**120, 2.0**-100, 2.0**-140])
def test_float32_values_whose_squares_overflow_or_vanish(fit, xp, scale):
    if xp.name == "jax" and scale < 2.0**-126:
        pytest.skip("JAX reads subnormal numbers as zero")
    result = fit(column(B) * np.float32(scale), 2)
    assert flat(result.centers) == [scale, 11 * scale]
    assert result.inertia == 4 * scale**2


@pytest.mark.parametrize(("times", "dtype"), [(100, np.float16), (20, np.uint8), (1, np.int32)])
def test_narrow_types_do_not_overflow(fit, xp, times, dtype):
    if xp.name == "array_api_strict" and dtype is np.float16:
        pytest.skip("the standard has no float16")
    assert flat(fit(column(B, dtype) * dtype(times), 2).centers) == [times, 11 * times]


@pytest.mark.parametrize("fitted", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("asked", [np.float32, np.float64, np.int32])
def test_predicting_in_another_dtype(fit, xp, kernels, fitted, asked):
    result = fit(column(B, fitted), 2)
    assert flat(result.predict(xp.asarray(column([5, 6, 7], asked)), kernels=kernels)) == [0, 0, 1]


@pytest.mark.parametrize("d", [1, 3, 17, 1537])
@pytest.mark.parametrize("k", [1, 3, 33])
def test_awkward_shapes(fit, d, k):
    X = np.random.default_rng(d).normal(size=(33, d)).astype(np.float32)
    oracle.assert_consistent(X, fit(X, k, refine=False))


def test_an_empty_cluster_is_repaired(fit):
    X = column([1, 1, 1, 3, 4])
    result = fit(X, 3, init=column([-1, 5, 4]))
    assert (sorted(flat(result.centers)), result.inertia) == ([1, 3, 4], 0)
    oracle.assert_consistent(X, result)
    oracle.assert_consistent(column(B), fit(column(B), 3, init=column([0, 11, 1000])))


@pytest.mark.parametrize("init", ["k-means++", "random", "uniform"])
@pytest.mark.parametrize("values", [[1, 1, 1, 5, 5, 5], [0.1, 0.1, 0.1, 0.7, 0.7, 0.7]])
def test_too_few_distinct_rows(fit, init, values):
    with pytest.warns(xkmeans.ConvergenceWarning, match="only 2 distinct rows"):
        result = fit(column(values), 3, init=init)
    assert (result.inertia, result.n_iter, result.stop_reason) == (0, 1, "few_distinct_rows")


def test_the_result_at_max_iter_agrees_with_itself(fit):
    X = column([0, 1, 2, 3, 4, 10])
    with pytest.warns(xkmeans.ConvergenceWarning, match="max_iter=1"):
        result = fit(X, 2, init=column([0, 1]), max_iter=1)
    assert (flat(result.centers), flat(result.labels), result.inertia) == ([0, 4], [0, 0, 0, 1, 1, 1], 42)
    assert result.stop_reason == "max_iter"


def test_stopping_does_not_depend_on_the_unit(fit):
    tables = [column(range(20)) * np.float32(scale) for scale in (2.0**-30, 1, 2.0**30)]
    outcomes = {(result.n_iter, *flat(result.labels)) for result in (fit(X, 2, init=X[:2]) for X in tables)}
    assert outcomes == {(6, *[0] * 10, *[1] * 10)}


def test_inertia_is_over_all_rows(fit):
    assert fit(column(range(1000)), 1).inertia == 83_333_250


def test_a_row_of_weight_zero_does_not_count(fit):
    result = fit(column([0, 1, 10, 11, 10000]), 2, sample_weight=[1, 1, 1, 1, 0])
    assert flat(result.centers) == [0.5, 10.5]
    result = fit(column([*range(20), 1e5]), 2, init=column([0, 1]), sample_weight=[1] * 20 + [0])
    assert result.inertia == 165


def test_weights_scale_the_inertia(fit):
    assert fit(column(B), 2, sample_weight=[3] * 6).inertia == 12


@pytest.mark.parametrize(
    ("X", "k", "options", "message"),
    [
        (column(B), 7, {}, "n_samples=6 .* n_clusters=7"),
        (np.empty((0, 2), np.float32), 1, {}, "0 rows"),
        (np.array([[0, 1], [2, np.nan], [np.nan, 0]], np.float32), 1, {}, "NaN at row 1, column 1"),
        (np.array([[0, 1], [2, 3], [-np.inf, 0]], np.float32), 1, {}, "infinity at row 2, column 0"),
        (column(B, np.complex64), 2, {}, "real numbers.*complex64"),
        (np.array(B, np.float32), 2, {}, r"1-D array of shape \(6,\)"),
        (column(B, np.float64) * 1e200, 2, {}, r"1e\+200 at row 1, column 0; the limit"),
        (column(B, np.float64) * 1e-200, 2, {}, "below the limit"),
        (column(B), 2, {"sample_weight": [1, 1, -1, 1, 1, 1]}, "sample_weight is -1 at row 2"),
        (column(B), 2, {"sample_weight": [1, np.nan, 1, 1, 1, 1]}, "sample_weight is NaN at row 1"),
        (column(B), 2, {"sample_weight": [0] * 6}, "sample_weight is zero for every row"),
        (column(B), 2, {"sample_weight": [1, 1]}, "each of 6 rows"),
        (column(B), 2, {"init": column([0, np.nan])}, "init contains NaN at row 1"),
        (column(B), 2, {"init": column([0, 1, 2])}, r"init must have shape \(2, 1\)"),
    ],
)
def test_bad_input_is_refused_alike_everywhere(fit, X, k, options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, k, **options)
