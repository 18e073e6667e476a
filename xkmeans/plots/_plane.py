"""Placing rows and centres in a plane. Of a large table only a sample is placed, in which every cluster shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import device_of, to_host
from xkmeans._core.inputs import as_matrix, as_points
from xkmeans._core.sparse import is_sparse
from xkmeans.plots._style import shortened

_MOST_POINTS = 20_000  # More would not change the picture.
_LEAST_POINTS_PER_CLUSTER = 20  # expected, so that a small cluster all but surely shows
_MOST_SPARSE_COLUMNS = 500  # They are made dense, in 80 MB at most.
_HEAVY_SHARE = 0.5  # of the largest weight in a component. A column with less adds under a quarter as much.
_MOST_NAMED, _NAMED_CHARACTERS = 3, 42  # fit along an axis
_SVD_TOLERANCE = 1e-2  # of the singular values; the eye would not see more exact components


@dataclass(frozen=True)
class Plane:
    """Points and centres with two coordinates each."""

    points: np.ndarray
    labels: np.ndarray
    centers: np.ndarray
    axis_names: Sequence[str]  # The second is "" if that axis only spreads the points out.
    n_rows: int  # in the whole table


def place_in_plane(
    X: Any, labels: Any, centers: Any, columns: Any = None, names: Any = None, n_rows: int | None = None
) -> Plane:
    """The plane that `clusters` draws, from the same arguments."""
    matrix = as_matrix(X)
    labels = to_host(labels).astype(np.intp)
    n, d = matrix.values.shape
    if labels.shape != (n,):
        raise ValueError(f"labels must have one value for each of {n} rows, got shape {labels.shape}.")
    drawn = _sampled_rows(labels)
    names = list(names if names is not None else matrix.columns or ())
    cells = Block.of(matrix.values, device_of(matrix.values)).cells.subset(drawn).on_host().array
    kept = _widest_columns(cells) if columns is None else np.array(_positions_of(columns, names, d))
    points = (cells[:, kept].toarray() if is_sparse(cells) else cells[:, kept]).astype(np.float64)
    labels = labels[drawn]
    centers = _cluster_means(points, labels) if centers is None else to_host(as_points(centers, "centers"))[:, kept]

    axis_names = [str(names[position]) if names else f"column {position}" for position in kept.tolist()]
    if len(kept) == 1:  # Spread the rows out, so that their density shows.
        points = np.column_stack([points, np.random.default_rng(0).uniform(-1, 1, len(points))])
        centers = np.column_stack([centers, np.zeros(len(centers))])
        axis_names.append("")
    elif len(kept) > 2:
        points, centers, axis_names = _principal_components(points, centers, axis_names)
    return Plane(points, labels, centers, axis_names, n_rows or n)


def _widest_columns(cells: Any) -> np.ndarray:
    """All of dense rows. Of sparse ones, those that vary most."""
    if not is_sparse(cells):
        return np.arange(cells.shape[1])
    variances = cells.power(2).mean(axis=0) - cells.mean(axis=0) ** 2
    return np.sort(np.argsort(-variances, kind="stable")[:_MOST_SPARSE_COLUMNS])


def _positions_of(columns: Sequence[Any], names: list[Any], d: int) -> list[int]:
    """Where two columns stand that are given by name or by position."""
    known = {position: position for position in range(d)} | {name: position for position, name in enumerate(names)}
    if isinstance(columns, str) or len(columns) != 2 or any(column not in known for column in columns):
        raise ValueError(f"columns must be two of {names or list(range(d))}, got {columns!r}.")
    return [known[column] for column in columns]


def _sampled_rows(labels: np.ndarray) -> np.ndarray:
    """The indices of the rows to draw, in random order, so that no cluster is painted over the rest."""
    groups = labels + 1  # The rows without a cluster are group 0.
    sizes = np.bincount(groups)
    per_group = min(_LEAST_POINTS_PER_CLUSTER, _MOST_POINTS / len(sizes))
    chances = np.maximum(_MOST_POINTS / len(labels), per_group / np.maximum(sizes, 1))
    rng = np.random.default_rng(0)
    return rng.permutation(np.flatnonzero(rng.random(len(labels)) < chances[groups]))


def _cluster_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of each cluster's points; NaN for one that has none."""
    groups = labels + 1  # The rows without a cluster are group 0.
    sums = np.array([np.bincount(groups, column) for column in points.T])
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(groups)
    return means.T[1:]


def _principal_components(
    points: np.ndarray, centers: np.ndarray, columns: list[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Points and centres on the points' first two principal components, and a name for each of those."""
    mean = points.mean(0)
    centered = points - mean
    directions = _two_directions(centered)
    projected = centered @ directions
    shares = np.square(projected).sum(0) / (np.square(centered).sum() or 1)
    names = [
        f"component {number} ({share:.0%} of the variance)" + (f"\n{_made_of(direction, columns)}" if share else "")
        for number, share, direction in zip((1, 2), shares, directions.T, strict=True)
    ]
    return projected, (centers - mean) @ directions, names


def _made_of(direction: np.ndarray, columns: list[str]) -> str:
    """The columns that weigh most in a component, each with its sign."""
    weights = np.abs(direction)
    heavy = [at for at in np.argsort(-weights, kind="stable") if weights[at] >= _HEAVY_SHARE * weights.max()]
    named = heavy[:_MOST_NAMED]
    length = _NAMED_CHARACTERS // len(named)
    terms = [("+" if direction[at] > 0 else "\N{MINUS SIGN}") + shortened(columns[at], length) for at in named]
    return " ".join(terms) + (f" and {len(heavy) - len(named)} more" if len(heavy) > len(named) else "")


def _two_directions(centered: np.ndarray) -> np.ndarray:
    """The two directions in which points vary most, as columns. SciPy loads in a fraction of scikit-learn's time."""
    from scipy.sparse.linalg import svds

    d = centered.shape[1]
    if not centered.any():  # All points are alike, so any directions serve.
        return np.eye(d, 2)
    padded = np.vstack([centered, np.zeros(d)])  # `svds` needs more rows than directions; this one adds no variance.
    start = np.random.default_rng(0).standard_normal(min(padded.shape))
    _, singular_values, directions = svds(padded, k=2, tol=_SVD_TOLERANCE, v0=start)
    directions = directions[np.argsort(-singular_values)]
    heaviest = directions[[0, 1], np.abs(directions).argmax(1)]
    return directions.T * np.sign(heaviest)  # so that the column which weighs most rises along the axis
