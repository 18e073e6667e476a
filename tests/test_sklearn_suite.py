"""scikit-learn's own k-means tests, run from its installed copy with our classes in place of its own."""

import importlib.util
import inspect
from unittest import mock

import pytest
import sklearn.cluster

import xkmeans

# Tests that are left out, and why.
PRIVATE = "tests a private routine of scikit-learn's, not the estimator"
LEFT_OUT = {
    "test_euclidean_distance": PRIVATE,
    "test_inertia": PRIVATE,
    "test_is_same_clustering": PRIVATE,
    "test_minibatch_reassign": PRIVATE,
    "test_relocate_empty_clusters": PRIVATE,
    "test_sample_weight_init": PRIVATE,
    "test_sample_weight_zero": PRIVATE,
}

# The suite is written for scikit-learn's settings, under which a warning is not an error.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=["float32", "float64"])
def global_dtype(request):
    return request.param


def load_suite():
    spec = importlib.util.find_spec("sklearn.cluster.tests.test_k_means")
    suite = importlib.util.module_from_spec(spec)
    ours = {name: getattr(xkmeans, name) for name in ("KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus")}
    with mock.patch.multiple(sklearn.cluster, **ours):
        spec.loader.exec_module(suite)
    return suite


SUITE = load_suite()
for name, test in inspect.getmembers(SUITE, inspect.isfunction):
    if name.startswith("test_") and name not in LEFT_OUT:
        globals()[name] = test
del test


def test_the_suite_runs_our_classes():
    assert (SUITE.KMeans, SUITE.MiniBatchKMeans) == (xkmeans.KMeans, xkmeans.MiniBatchKMeans)
    assert sum(name.startswith("test_") for name in globals()) > 35
