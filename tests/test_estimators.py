"""`KMeans`, `MiniBatchKMeans` and `kmeans_plusplus` as scikit-learn's users meet them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import oracle
import xkmeans

X = oracle.blobs(300, 3, 4, spread=12)
FRAME = pd.DataFrame(X, columns=list("abc"), index=np.arange(300)[::-1])
both = pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans"])


def make(name, k=4, **options):
    return getattr(xkmeans, name)(k, **{"random_state": 0, **options})


def expected_failures(estimator):
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(checks, "repeating a row changes the random draws, as in sklearn")


def with_sklearn_checks(*estimators):
    """`parametrize_with_checks`, with its cases in a list: pytest refuses the generator that scikit-learn 1.6 gives."""
    mark = parametrize_with_checks(list(estimators), expected_failed_checks=expected_failures)
    names, cases = mark.args
    return pytest.mark.parametrize(names, list(cases), **mark.kwargs)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@with_sklearn_checks(xkmeans.KMeans(2, n_init=2), xkmeans.MiniBatchKMeans(2, max_iter=5))
def test_sklearn_checks(estimator, check):
    check(estimator)


@both
def test_takes_every_parameter_of_sklearn_with_its_default(name):
    theirs, ours = getattr(cluster, name)().get_params(), getattr(xkmeans, name)().get_params()
    assert {key: ours[key] for key in theirs} == theirs


@both
def test_attributes_and_methods_agree_with_the_oracle(name, xp, kernels):
    rows = X.astype(np.float32)
    model = make(name, kernels=kernels, max_iter=5, batch_size=100) if name != "KMeans" else make(name, kernels=kernels)
    placed = xp.asarray(rows)
    centers = oracle.host(model.fit(placed).cluster_centers_)
    assert type(model.labels_) is type(model.cluster_centers_) is type(placed)
    np.testing.assert_array_equal(centers, clone(model).set_params(kernels="portable").fit(rows).cluster_centers_)
    for labels in (model.labels_, model.predict(placed)):
        np.testing.assert_array_equal(oracle.host(labels), oracle.nearest(rows, centers))
    np.testing.assert_allclose(oracle.host(model.transform(placed)), oracle.costs(rows, centers) ** 0.5, rtol=1e-6)
    np.testing.assert_allclose([model.inertia_, -model.score(placed)], oracle.inertia(rows, centers), rtol=1e-12)
    assert type(pickle.loads(pickle.dumps(model)).cluster_centers_) is np.ndarray


@both
def test_pipeline_with_weights(name):
    weights = np.arange(300.0)
    pipeline = make_pipeline(StandardScaler(), make(name)).fit(FRAME, **{f"{name.lower()}__sample_weight": weights})
    scaled, model = (X - X.mean(0)) / X.std(0), pipeline[-1]
    np.testing.assert_array_equal(pipeline.predict(FRAME), oracle.nearest(scaled, model.cluster_centers_))
    assert model.inertia_ == pytest.approx(oracle.inertia(scaled, model.cluster_centers_, weights))


@both
def test_grid_search(name):
    search = GridSearchCV(make(name), {"n_clusters": [1, 2, 4]}, cv=2, error_score="raise").fit(X)
    assert search.best_params_ == {"n_clusters": 4}
    assert (np.diff(search.cv_results_["mean_test_score"]) > 0).all()


@both
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output(name, library):
    model = make(name).set_output(transform=library)
    distances = model.fit_transform(FRAME)
    assert type(distances).__module__.startswith(library)
    assert list(distances.columns) == [f"{name.lower()}{j}" for j in range(4)]
    np.testing.assert_allclose(distances.to_numpy(), oracle.costs(X, model.cluster_centers_) ** 0.5)
    assert library != "pandas" or distances.index.equals(FRAME.index)


@both
def test_pickle_predicts_and_checks_names(name):
    model = make(name).fit(FRAME)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(FRAME), model.labels_)
    with pytest.raises(ValueError, match="same order"):
        copy.predict(FRAME[["b", "a", "c"]])


@both
def test_refusals(name):
    with pytest.raises(NotFittedError):
        make(name).predict(X)
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        make(name, 1).fit([[0.0], [np.nan]])
    with pytest.raises(ValueError, match="memory must be"):
        make(name, memory="plenty").fit(X)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert make(name, 3).fit([[1], [1], [1], [5], [5], [5]]).inertia_ == 0


@both
def test_every_parameter_is_checked_as_scikit_learn_would(name):
    for parameter in make(name).get_params():
        with pytest.raises(ValueError, match=f"The '{parameter}' parameter of {name} must be") as caught:
            make(name).set_params(**{parameter: object()}).fit(X)
        assert isinstance(caught.value, TypeError)


@both
@pytest.mark.parametrize(
    "wrong",
    [{"n_clusters": 0}, {"max_iter": 2.0}, {"tol": -1}, {"tol": np.nan}, {"tol": np.inf}, {"n_init": "all"}],
    ids=str,
)
def test_a_wrong_parameter_gets_the_message_of_sklearn(name, wrong):
    messages = []
    for module in (xkmeans, cluster):
        with pytest.raises(ValueError, match="parameter of") as caught:
            getattr(module, name)(**wrong).fit(X)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@both
def test_centres_set_by_hand_predict(name):
    model = make(name)
    model.cluster_centers_ = X[:4]
    np.testing.assert_array_equal(model.predict(X), oracle.nearest(X, X[:4]))


def test_kmeans_follows_sklearn_from_the_same_start():
    ours, theirs = (module.KMeans(7, init=X[:7], n_init=1).fit(X) for module in (xkmeans, cluster))
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("n", [300, 30_000])
def test_kmeans_plusplus_picks_rows_of_positive_weight_from_every_blob(n):
    rows = np.random.default_rng(0).normal(size=(n, 2)) + 1000 * (np.arange(n) % 6)[:, None]
    centers, indices = xkmeans.kmeans_plusplus(rows, 5, sample_weight=np.arange(n) % 6 > 0, random_state=0)
    np.testing.assert_array_equal(centers, rows[indices])
    assert sorted(indices % 6) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("estimator", [xkmeans.KMeans, xkmeans.MiniBatchKMeans])
def test_reordered_columns_are_refused_though_their_names_are_numbers(estimator):
    frame = pd.DataFrame(X)
    model = estimator(4, random_state=0, kernels="portable").fit(frame)
    assert np.array_equal(model.predict(frame), model.predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[[2, 1, 0]])
