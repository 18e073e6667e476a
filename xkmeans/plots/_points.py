"""Rows as points, in the colours of their clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xkmeans._core.checks import check_options
from xkmeans._core.guest import own_error_state
from xkmeans.plots._curves import elbow, mark_used_k, silhouette
from xkmeans.plots._plane import Plane, place_in_plane
from xkmeans.plots._style import FAINT, OVERVIEW_INCHES, colours, new_axes, titled_axes

# Dots share out this much ink, in square points, but none is too small to see or so large that it hides others.
_TOTAL_DOT_AREA = 12_000
_LEAST_DOT_AREA = 3
_MOST_DOT_AREA = 26
_MANY_DOTS = 3000  # So many are paler, and are one image in an SVG or PDF, which would otherwise be slow to open.
_MOST_BADGES = 20  # More would cover the rows.
_NUMBER_SPACING = 0.06  # of the axes' size; numbers that are closer overlap


@own_error_state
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
    return _draw(place_in_plane(X, labels, centers, columns, names, n_rows), ax, coloured=True)


@own_error_state
def overview(X: Any, labels: Any, centers: Any, choice: Any, *, axes: Any = None, **options: Any) -> Any:
    """Four panels: a `choose_k` result's elbow and silhouette, the data, and `clusters`. Returns their figure."""
    check_options("overview", options, ("columns", "names", "n_rows"))
    plane = place_in_plane(X, labels, centers, **options)
    panels = np.ravel(new_axes(2, 2, OVERVIEW_INCHES) if axes is None else axes)
    if len(panels) != 4:
        raise ValueError(f"This picture needs four axes, as from pyplot.subplots(2, 2); got {len(panels)}.")
    mark_used_k(elbow(choice, panels[0]), len(plane.centers))
    mark_used_k(silhouette(choice, panels[1]), len(plane.centers))
    _draw(plane, panels[2], coloured=False)
    return _draw(plane, panels[3], coloured=True).figure


def _draw(plane: Plane, ax: Any, coloured: bool) -> Any:
    """Draw the points: in their clusters' colours with the centres, or else all alike."""
    n = len(plane.points)
    ax = titled_axes(ax, _title(plane, coloured), *plane.axis_names)
    ax.scatter(
        *plane.points.T,
        c=colours(plane.labels) if coloured else FAINT,
        s=float(np.clip(_TOTAL_DOT_AREA / n, _LEAST_DOT_AREA, _MOST_DOT_AREA)),
        alpha=0.8 if n < _MANY_DOTS else 0.5,
        linewidths=0,
        rasterized=n > _MANY_DOTS,
    )
    ax.ticklabel_format(useOffset=False)  # Years should read as years.
    if not plane.axis_names[1]:
        ax.set_yticks([])
    if coloured and len(plane.centers) <= _MOST_BADGES:
        _draw_badges(plane.centers, ax)
    elif coloured:
        _draw_center_dots(plane.centers, ax)
    return ax


def _title(plane: Plane, coloured: bool) -> str:
    k = len(plane.centers)
    title = "Data"
    if coloured:
        title = "1 cluster" if k == 1 else f"{k:,} clusters"
    if len(plane.points) < plane.n_rows:
        title += f" ({len(plane.points):,} of {plane.n_rows:,} rows)"
    return title


def _draw_badges(centers: np.ndarray, ax: Any) -> None:
    """Draw each centre as a ring around its number."""
    ax.scatter(*centers.T, c="white", edgecolors=colours(np.arange(len(centers))), s=210, linewidths=1.8)
    for number in np.flatnonzero(np.isfinite(centers).all(1)).tolist():
        ax.text(*centers[number], str(number), ha="center", va="center_baseline", size=9, color="black")


def _draw_center_dots(centers: np.ndarray, ax: Any) -> None:
    """Draw each centre as a dot, with its number where there is room for it."""
    ax.scatter(*centers.T, c="black", edgecolors=colours(np.arange(len(centers))), s=16, linewidths=0.7)
    places = centers / [np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())]
    has_room = np.isfinite(places).all(1)
    for number, center in enumerate(centers):
        if has_room[number]:
            has_room &= np.abs(places - places[number]).max(1) > _NUMBER_SPACING
            ax.annotate(str(number), center, (2, 2), textcoords="offset points", size=7, color="black")
