"""Rows as points. Of a large table only a sample is drawn, in which every cluster shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._core.device import device_of, to_host
from xkmeans._core.inputs import as_matrix
from xkmeans.plots._curves import elbow, mark_used, silhouette
from xkmeans.plots._style import FAINT, colours, framed, new_axes

_MOST_POINTS = 20_000
_MOST_BADGES = 20


@dataclass(frozen=True)
class _Plane:
    points: np.ndarray
    labels: np.ndarray
    centers: np.ndarray
    names: Sequence[str]
    rows: int  # in the whole table


def clusters(
    X: Any,
    labels: Any,
    centers: Any = None,
    *,
    columns: Sequence[Any] | None = None,
    names: Sequence[Any] | None = None,
    n_rows: int | None = None,
    ax: Any = None,
) -> Any:
    """Rows in the colours of their clusters, with the centres numbered.

    Args:
        X: An array or a numeric frame.
        labels: Each row's cluster.
        centers: One row for each cluster. The default is the mean of its drawn rows.
        columns: The two columns to draw on, by name or position. The default is the first two principal components.
        names: The names of an array's columns.
        n_rows: The size of the table, if X is a sample of it.
        ax: Where to draw.
    """
    return _draw(_plane(X, labels, centers, columns, names, n_rows), ax, coloured=True)


def overview(X: Any, labels: Any, centers: Any, choice: Any, *, axes: Any = None, **options: Any) -> Any:
    """Four panels: a `choose_k` result's elbow and silhouette, the data, and `clusters`. Returns their figure."""
    plane = _plane(X, labels, centers, **options)
    panels = np.ravel(new_axes(2, 2, (11, 8.5)) if axes is None else axes)
    if len(panels) != 4:
        raise ValueError(f"This picture needs four axes, as from pyplot.subplots(2, 2); got {len(panels)}.")
    mark_used(elbow(choice, panels[0]), len(plane.centers))
    mark_used(silhouette(choice, panels[1]), len(plane.centers))
    _draw(plane, panels[2], coloured=False)
    return _draw(plane, panels[3], coloured=True).figure


def _plane(
    X: Any, labels: Any, centers: Any, columns: Any = None, names: Any = None, n_rows: int | None = None
) -> _Plane:
    matrix, labels = as_matrix(X), to_host(labels).astype(np.intp)
    n, d = matrix.values.shape
    if labels.shape != (n,):
        raise ValueError(f"labels must have one value for each of {n} rows, got shape {labels.shape}.")
    kept, device = _sampled(labels), device_of(matrix.values)
    points = to_host(device.xp.take(matrix.values, device.put(kept), axis=0)).astype(np.float64)
    labels, names = labels[kept], list(names if names is not None else matrix.columns or ())
    centers = _means(points, labels) if centers is None else to_host(as_matrix(centers, "centers").values)
    titles = [str(name) for name in names] or [f"column {at}" for at in range(d)]
    if columns is not None:
        places = _places(columns, names, d)
        points, centers, titles = points[:, places], centers[:, places], [titles[at] for at in places]
    elif d == 1:  # Spread the rows out, so that their density shows.
        points = np.column_stack([points, np.random.default_rng(0).uniform(-1, 1, len(points))])
        centers, titles = np.column_stack([centers, np.zeros(len(centers))]), [*titles, ""]
    elif d > 2:
        points, centers, titles = _projected(points, centers)
    return _Plane(points, labels, centers, titles, n_rows or n)


def _places(columns: Sequence[Any], names: list[Any], d: int) -> list[int]:
    known = {at: at for at in range(d)} | {name: at for at, name in enumerate(names)}
    if isinstance(columns, str) or len(columns) != 2 or any(column not in known for column in columns):
        raise ValueError(f"columns must be two of {names or list(range(d))}, got {columns!r}.")
    return [known[column] for column in columns]


def _sampled(labels: np.ndarray) -> np.ndarray:
    """In random order, so that no cluster is painted over the rest."""
    rng, sizes = np.random.default_rng(0), np.bincount(labels + 1)
    rates = np.maximum(_MOST_POINTS / len(labels), min(20, _MOST_POINTS / len(sizes)) / np.maximum(sizes, 1))
    return rng.permutation(np.flatnonzero(rng.random(len(labels)) < rates[labels + 1]))


def _means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (np.array([np.bincount(labels + 1, column) for column in points.T]) / np.bincount(labels + 1)).T[1:]


def _projected(points: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The first two principal components, by a few rounds of subspace iteration: wide tables cost no more than long."""
    mean = points.mean(0)
    points = points - mean
    basis = np.random.default_rng(0).standard_normal((points.shape[1], min(points.shape[1], 12)))
    for _ in range(6):
        basis = np.linalg.qr(points.T @ (points @ basis))[0]
    reduced = points @ basis
    variances, turns = np.linalg.eigh(reduced.T @ reduced)
    directions = basis @ turns[:, :-3:-1]
    shares = variances[:-3:-1].clip(0) / (np.square(points).sum() or 1)
    titles = [f"component {at + 1} ({share:.0%} of the variance)" for at, share in enumerate(shares)]
    return points @ directions, (centers - mean) @ directions, titles


def _draw(plane: _Plane, ax: Any, coloured: bool) -> Any:
    n, k = len(plane.points), len(plane.centers)
    title = f"{k:,} cluster{'s' * (k != 1)}" if coloured else "Data"
    ax = framed(ax, title + f" ({n:,} of {plane.rows:,} rows)" * (n < plane.rows), *plane.names)
    size, alpha = float(np.clip(12_000 / n, 3, 26)), 0.8 if n < 3000 else 0.5
    paint = colours(plane.labels) if coloured else FAINT
    ax.scatter(*plane.points.T, c=paint, s=size, alpha=alpha, linewidths=0, rasterized=n > 3000)
    if not plane.names[1]:
        ax.set_yticks([])
    if coloured:
        _mark_centers(plane, ax)
    return ax


def _mark_centers(plane: _Plane, ax: Any) -> None:
    """A numbered badge for each of a few centres. Many get a dot each, and a number where there is room for it."""
    k = len(plane.centers)
    if k <= _MOST_BADGES:
        ax.scatter(*plane.centers.T, c="white", edgecolors=colours(np.arange(k)), s=210, linewidths=1.8)
        for number in np.flatnonzero(np.isfinite(plane.centers).all(1)).tolist():
            ax.text(*plane.centers[number], str(number), ha="center", va="center_baseline", size=9, color="black")
        return
    ax.scatter(*plane.centers.T, c="black", edgecolors=colours(np.arange(k)), s=16, linewidths=0.7)
    places = plane.centers / [np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())]
    free = np.isfinite(places).all(1)
    for number in range(k):
        if free[number]:
            free &= np.abs(places - places[number]).max(1) > 0.06
            ax.annotate(str(number), plane.centers[number], (2, 2), textcoords="offset points", size=7, color="black")
