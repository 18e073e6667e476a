"""scikit-learn estimators. Only this module imports scikit-learn, and only its public parts. It holds no k-means."""

import math
import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import cluster, get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from xkmeans._algorithms import seeding
from xkmeans._algorithms.kmeans_plusplus import greedy_seeds
from xkmeans._algorithms.minibatch import Learner, Schedule, first_centers, fit_batches
from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._api import result
from xkmeans._api.estimator_parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    CALLABLE,
    NONE,
    SEED,
    Constraint,
    check_parameters,
    instance_of,
    one_of,
    real_from,
    whole_from,
)
from xkmeans._api.fitting import as_start, fit_rows, warn_of
from xkmeans._core.checks import Seed, as_generator, check_count, check_options, keywords_of
from xkmeans._core.device import HOST, Array, device_of, to_host
from xkmeans._core.guest import own_error_state
from xkmeans._core.inputs import (
    MOST_SPARSE_COLUMNS,
    as_matrix,
    as_points,
    check_shape,
    collected,
    has_vectors,
    refuse_masked,
)
from xkmeans._core.metrics import METRICS, Metric
from xkmeans._core.sparse import is_sparse
from xkmeans._data.opening import as_source, is_dask, is_streamed, open_rows
from xkmeans._data.rows import Rows
from xkmeans._data.sources import Source
from xkmeans._data.survey import checked_points
from xkmeans._kernels.dispatch import Engine

_COUNT = whole_from(1)
# scikit-learn's defaults: how many random starts `n_init="auto"` makes, and how many batches seed a mini-batch fit.
_KMEANS_STARTS = 10
_MINIBATCH_STARTS = 3
_INIT_BATCHES = 3


def _generator(random_state: Seed) -> np.random.Generator:
    """As in scikit-learn, None draws from NumPy's global state, so that `np.random.seed` takes effect."""
    return as_generator(check_random_state(None) if random_state is None else random_state)


class _KMeansBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """What an estimator can do once it has `cluster_centers_`."""

    _constraints: ClassVar[dict[str, list[Constraint]]] = {
        "n_clusters": [_COUNT],
        "init": [one_of(*seeding.INITS), CALLABLE, ARRAY_LIKE, instance_of(result.Clustering, "xkmeans.Clustering")],
        "n_init": [one_of("auto"), _COUNT],
        "max_iter": [_COUNT],
        "tol": [real_from(0)],
        "verbose": [whole_from(0), BOOLEAN],
        "random_state": [
            SEED,
            instance_of(np.random.RandomState, "numpy.random.RandomState"),
            instance_of(np.random.Generator, "numpy.random.Generator"),
            NONE,
        ],
        "backend": [one_of("numpy", "cupy", "auto"), NONE],
        "kernels": [one_of("auto", "portable", "tuned")],
        "n_threads": [_COUNT, NONE],
        "memory": [instance_of(Real, "float"), instance_of(str, "str"), NONE],
    }
    cluster_centers_: Array
    labels_: Array

    @property
    def _metric(self) -> Metric:
        return Metric()

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the label of each row."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """The label of each row's nearest centre."""
        return result.predict(self._checked(X), self._centers, self._metric, self._engine)

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre."""
        distances = result.transform(self._checked(X), self._centers, self._metric, self._engine)
        if (self._chosen_output or get_config()["transform_output"]) == "default":
            return distances
        return np.asarray(to_host(distances))  # scikit-learn can make a frame only of a NumPy array.

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of X at the centres, negated so that higher is better."""
        X, weights = self._checked(X), _by_position(sample_weight)
        return -result.inertia(X, self._centers, self._metric, self._engine, weights)

    def to_sklearn(self) -> cluster.KMeans:
        """A fitted `sklearn.cluster.KMeans` with these centres, for the tools that know only scikit-learn's classes.

        It holds no row's label. It compares in the centres' dtype, so it may break a near tie the other way.
        """
        check_is_fitted(self, "cluster_centers_")
        if not self._metric.is_euclidean:
            advice = "Scale the rows with Normalizer and fit them as Euclidean." * self._metric.unit_rows
            raise ValueError(f"scikit-learn's KMeans cannot use the {self._metric.name} metric. {advice}".strip())
        centers = np.array(to_host(self._centers), order="C")
        k, d = centers.shape
        dummies = np.arange(k, dtype=centers.dtype)[:, None]  # A fit of these sets its private attributes.
        theirs = cluster.KMeans(k, init=dummies, n_init=1, max_iter=self.max_iter).fit(dummies)
        theirs.set_params(init=centers.copy())
        theirs.cluster_centers_, theirs.n_features_in_ = centers, d
        for name in ("inertia_", "n_iter_", "feature_names_in_"):
            if hasattr(self, name):
                setattr(theirs, name, getattr(self, name))
        return theirs.set_output(transform=self._chosen_output)

    @property
    def _chosen_output(self) -> str | None:
        """What `set_output` has asked for, if anything."""
        return getattr(self, "_sklearn_output_config", {}).get("transform")

    @property
    def _centers(self) -> Array:
        """`cluster_centers_`, which a user may have set to a list or cast to any type."""
        return as_points(self.cluster_centers_, "cluster_centers_")

    @property
    def _engine(self) -> Engine:
        return Engine(self.backend, self.kernels, self.n_threads, self.memory)

    @property
    def _n_features_out(self) -> int:
        """The number of columns that `transform` gives, as `ClassNamePrefixFeaturesOutMixin` documents."""
        return int(self._centers.shape[0])

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """scikit-learn's checks of names and shape, with no copy. Arrays of other libraries stay where they are."""
        if not reset:
            if self._needs_no_checks(X):
                return X
            check_is_fitted(self, "cluster_centers_")
        X = collected(X)
        if is_dask(X) or is_streamed(X):
            X = X if is_dask(X) or isinstance(X, np.ndarray) else as_source(X)
            self._check_order(X, reset)
            validate_data(self, _stand_in_row(X), reset=reset, skip_check_array=True)
            return X
        self._check_order(X, reset)
        if has_vectors(X):
            matrix = as_matrix(X)
            validate_data(
                self, _stand_in_row(matrix if matrix.columns else matrix.values), reset=reset, skip_check_array=True
            )
            return matrix.values
        refuse_masked(X, "X")
        is_numeric_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiuV"
        if is_numeric_matrix or is_sparse(X) or device_of(X) is not HOST:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False)

    def _needs_no_checks(self, X: Any) -> bool:
        """Whether X is a plain array like that of the fit. scikit-learn's checks take longer than labelling a row."""
        fitted = vars(self)
        plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.size > 0 and "feature_names_in_" not in fitted
        return plain and "cluster_centers_" in fitted and X.shape[1:] == (fitted.get("n_features_in_"),)

    def _check_order(self, X: Any, reset: bool) -> None:
        """Refuse other columns than the fit's where their names are not strings, which scikit-learn lets pass."""
        columns = getattr(X, "columns", None)
        names = [] if columns is None else list(columns)
        if reset:
            self._other_names = [] if all(isinstance(name, str) for name in names) else names
            return
        fitted = getattr(self, "_other_names", [])
        if fitted and names and names != fitted:
            raise ValueError(f"X must have the columns of the fit in the same order, {fitted}; got {names}.")

    def _starts(self, usual: int) -> int:
        """Resolve `n_init`; `usual` is what "auto" means for a random start."""
        given = not isinstance(self.init, str) and not callable(self.init)
        if self.n_init == "auto":
            return 1 if given or self.init == "k-means++" else usual
        if given and self.n_init != 1:
            name = type(self).__name__
            message = f"Explicit initial center position passed: performing only one init in {name} "
            warnings.warn(f"{message}instead of n_init={self.n_init}.", RuntimeWarning, stacklevel=4)
        return 1 if given else int(self.n_init)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds NumPy arrays, so that it opens without the library or device of the fit."""
        state = super().__getstate__()
        return {name: value if device_of(value) is HOST else to_host(value) for name, value in state.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self, "metric", "euclidean") in ("euclidean", "cosine")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _stand_in_row(X: Any) -> Any:
    """A row with the columns of a streamed or Dask table, or of vectors, for scikit-learn to check in its place."""
    columns = getattr(X, "columns", None)
    if is_dask(X) and columns is not None:
        from xkmeans._data.dask_rows import first_row

        columns = as_matrix(first_row(X)).columns
    if columns is not None:
        return pd.DataFrame(np.zeros((1, len(columns))), columns=list(columns))
    shape = (X.n, X.d) if isinstance(X, Source) else X.shape
    check_shape(shape, "X", MOST_SPARSE_COLUMNS)
    if np.isnan(shape[1]):  # Dask has yet to find it out.
        shape = X.copy().compute_chunk_sizes().shape
    return np.zeros((1, shape[1]))


def _by_position(weights: Any) -> Any:
    """Weights without the index of a Series, which scikit-learn ignores."""
    return weights.to_numpy() if hasattr(weights, "to_numpy") else weights


class KMeans(_KMeansBase):
    """A drop-in for `sklearn.cluster.KMeans`.

    The parameters from `refine` on are those of `xkmeans.kmeans`. `copy_x` and `algorithm` are accepted and
    change nothing: X is never written to, and every algorithm gives the same exact labels.

    Attributes:
        cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_: As in scikit-learn.
        stop_reason_, history_, restarts_: As in `Clustering`.
    """

    _constraints: ClassVar[dict[str, list[Constraint]]] = {
        **_KMeansBase._constraints,
        "copy_x": [BOOLEAN],
        "algorithm": [one_of("lloyd", "elkan")],
        "refine": [one_of("auto"), BOOLEAN, real_from(0)],
        "metric": [one_of(*METRICS)],
        "p": [real_from(1)],
        "center": [one_of("auto", "mean")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        refine: bool | float | str = "auto",
        metric: str = "euclidean",
        p: float = 2,
        center: str = "auto",
        backend: str | None = None,
        kernels: str = "auto",
        n_threads: int | None = None,
        memory: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.refine = refine
        self.metric = metric
        self.p = p
        self.center = center
        self.backend = backend
        self.kernels = kernels
        self.n_threads = n_threads
        self.memory = memory

    @own_error_state
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        check_parameters(self, self._constraints)
        X = self._checked(X, reset=True)
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster, and is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self._n_init = self._starts(usual=_KMEANS_STARTS)
        options = Options(self.n_clusters, as_start(self.init), self._n_init, self.refine, self.max_iter, self.tol)
        metric = Metric.named(self.metric, self.p, self.center)
        with open_rows(X, metric, self._engine, options.comparisons, weights=_by_position(sample_weight)) as rows:
            fit = fit_rows(rows, options, _generator(self.random_state))
        self.cluster_centers_ = fit.centers
        self.labels_ = fit.labels
        self.inertia_ = fit.inertia
        self.n_iter_ = fit.n_iter
        self.stop_reason_ = fit.stop_reason
        self.history_ = fit.history
        self.restarts_ = fit.restarts
        self._fitted_metric = metric
        if self.verbose:
            self._narrate()
        warn_of(fit, ConvergenceWarning)
        return self

    @property
    def _metric(self) -> Metric:
        """That of the fit, or of the parameters where `cluster_centers_` was set by hand."""
        return getattr(self, "_fitted_metric", None) or Metric.named(self.metric, self.p, self.center)

    def _narrate(self) -> None:
        """The last descent, in the lines that readers of scikit-learn's log look for."""
        print("Initialization complete")
        for iteration, inertia in enumerate(self.history_):
            print(f"Iteration {iteration}, inertia {inertia}.")
        endings = {"converged": "strict convergence", "tol": f"center shift is within tolerance {self.tol}"}
        if self.stop_reason_ in endings:
            print(f"Converged at iteration {self.n_iter_ - 1}: {endings[self.stop_reason_]}.")


class MiniBatchKMeans(_KMeansBase):
    """A drop-in for `sklearn.cluster.MiniBatchKMeans`, with `partial_fit` for data that keeps arriving.

    The parameters from `backend` on are those of `xkmeans.kmeans`.

    Attributes:
        cluster_centers_, labels_, inertia_, n_iter_, n_steps_, n_features_in_, feature_names_in_: As in scikit-learn.
    """

    _constraints: ClassVar[dict[str, list[Constraint]]] = {
        **_KMeansBase._constraints,
        "batch_size": [_COUNT],
        "compute_labels": [BOOLEAN],
        "max_no_improvement": [whole_from(0), NONE],
        "init_size": [_COUNT, NONE],
        "reassignment_ratio": [real_from(0)],
    }
    _learner: Learner

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        backend: str | None = None,
        kernels: str = "auto",
        n_threads: int | None = None,
        memory: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.backend = backend
        self.kernels = kernels
        self.n_threads = n_threads
        self.memory = memory

    @own_error_state
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X from random batches of them. `y` is ignored."""
        check_parameters(self, self._constraints)
        X = self._checked(X, reset=True)
        rng = _generator(self.random_state)
        self._n_init = self._starts(usual=_MINIBATCH_STARTS)
        options = Options(self.n_clusters, as_start(self.init), self._n_init, max_iter=self.max_iter)
        with open_rows(X, self._metric, self._engine, options.comparisons, weights=_by_position(sample_weight)) as rows:
            learner = self._start(rows, options, rng)
            batch = min(int(self.batch_size), rows.n)
            log = print if self.verbose else None
            schedule = Schedule(batch, self.max_iter, self.tol, self.max_no_improvement, self.reassignment_ratio, log)
            partition = fit_batches(rows, learner, schedule, rng, ordered=not options.given_start)
            self._adopt(learner, rows)
            self.inertia_ = partition.cost()
            self.n_iter_ = math.ceil(learner.steps * batch / rows.n)
            if self.compute_labels:
                self.labels_ = partition.labels()
        if partition.empty:
            found = partition.k - partition.empty
            message = f"Number of distinct clusters ({found}) found smaller than n_clusters ({partition.k})."
            warnings.warn(f"{message} X has only {found} distinct rows.", ConvergenceWarning, stacklevel=3)
        return self

    @own_error_state
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres from one more batch. Clusters keep their numbers, and a refused batch changes nothing."""
        check_parameters(self, self._constraints)
        first = not hasattr(self, "cluster_centers_")
        X = self._checked(X, reset=first)
        with open_rows(X, self._metric, self._engine, 4 * self.n_clusters, weights=_by_position(sample_weight)) as rows:
            if first:
                self._n_init = self._starts(usual=_MINIBATCH_STARTS)
                options = Options(self.n_clusters, as_start(self.init), self._n_init, max_iter=self.max_iter)
                learner = self._start(rows, options, _generator(self.random_state))
                learner.counts[:] = 0  # The step below counts those rows.
            else:
                learner = self._resumed(rows)
            learner.step(rows, self.reassignment_ratio)
            self._adopt(learner, rows)
            if self.compute_labels:
                self.labels_, self.inertia_ = learner.label(rows)
        return self

    def _start(self, rows: Rows, options: Options, rng: np.random.Generator) -> Learner:
        """A learner whose centres come from `init_size` rows."""
        k = options.k
        size = self.init_size or _INIT_BATCHES * min(self.batch_size, rows.n)
        if size < k:
            size = _INIT_BATCHES * k
            if self.init_size:
                message = f"init_size={self.init_size} should be larger than n_clusters={k}, so {size} rows are used."
                warnings.warn(message, RuntimeWarning, stacklevel=4)
        self._init_size = min(int(size), rows.n)
        return first_centers(rows, options, self._init_size, rng)

    def _resumed(self, rows: Rows) -> Learner:
        """A learner that goes on from `cluster_centers_`, even if a user has set them."""
        centers = checked_points(self.cluster_centers_, "cluster_centers_", rows.metric, None)
        if hasattr(self, "_learner"):
            return self._learner.resumed(centers)
        if centers.shape != (self.n_clusters, rows.d):
            raise ValueError(f"cluster_centers_ must have shape {(self.n_clusters, rows.d)}, got {centers.shape}.")
        return Learner(centers, np.zeros(len(centers)), rows.dtype)

    def _adopt(self, learner: Learner, rows: Rows) -> None:
        """Keep a learner, and publish its centres."""
        self._learner = learner
        self.n_steps_ = learner.steps
        self.cluster_centers_ = rows.output_device.put(learner.centers.astype(learner.dtype))
        if hasattr(self, "labels_"):  # They belong to the last centres.
            del self.labels_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")


def k_means(X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **options: Any) -> Any:
    """As scikit-learn's function of this name: the centres, the labels, the inertia and, if asked for, the iterations.

    The options are those of `KMeans`.
    """
    check_options("k_means", options, [*keywords_of(k_means), *KMeans._constraints])
    model = KMeans(n_clusters, **options).fit(X, sample_weight=sample_weight)
    found = model.cluster_centers_, model.labels_, model.inertia_
    return (*found, model.n_iter_) if return_n_iter else found


@own_error_state
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Greedy k-means++ seeds, as scikit-learn's function of this name: the centres, and their rows' indices.

    `x_squared_norms` is checked and not used, because no distance here depends on it.
    """
    k = check_count("n_clusters", n_clusters)
    trials = None if n_local_trials is None else check_count("n_local_trials", n_local_trials)
    rng = _generator(random_state)
    with open_rows(X, Metric(), Engine(), 8 * k, weights=_by_position(sample_weight)) as rows:
        check_fittable(rows, k)
        if x_squared_norms is not None:
            _check_norms(x_squared_norms, rows.n)
        sample = seeding.working_sample(rows, k, rng)
        indices = greedy_seeds(sample.rows, k, rng, trials)
        indices = indices if sample.indices is None else sample.indices[indices]
        output = rows.output_device
        centers = output.put(rows.take(indices), getattr(output.xp, rows.dtype.__name__))
        return centers, output.put(indices, output.index_dtype)


def _check_norms(x_squared_norms: Any, n: int) -> None:
    length = len(check_array(x_squared_norms, ensure_2d=False))
    if length != n:
        raise ValueError(f"The length of x_squared_norms {length} should be equal to the length of n_samples {n}.")
