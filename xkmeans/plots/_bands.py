"""Pictures with a band for each cluster: its rows' silhouettes, and its profile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xkmeans._core.device import to_host
from xkmeans._core.guest import own_error_state
from xkmeans.plots._style import ACCENT, PLAIN_TEXT, colours, shortened, titled_axes, whole_ticks

_OUTLINE_STEPS = 200  # in a cluster's silhouettes; more would be finer than the pixels
_BAND_GAP = 0.15  # between two clusters, as a share of the average one's height
# What stays legible in a picture of the default size.
_MOST_AXIS_NAMES = 25
_MOST_CLUSTER_CHARACTERS = 20
_MOST_TRAIT_CHARACTERS = 32
_MOST_CLUSTERS_WITH_FIGURES = 12
_MOST_TRAITS_IN_LARGE_TYPE = 15
# The colour scale ends between these, in standard deviations: noise should look pale, and one outlier not fade all.
_NARROWEST_SCALE = 0.5
_WIDEST_SCALE = 3
_DARK_SHARE = 0.6  # of the scale; beyond it a cell is too dark for black type


@own_error_state
def silhouettes(values: Any, labels: Any, ax: Any = None) -> Any:
    """Each row's silhouette, as from `silhouette_samples`, sorted within its cluster."""
    values = to_host(values)
    labels = to_host(labels)
    if values.ndim != 1 or values.shape != labels.shape or not len(values):
        raise ValueError(f"values and labels must have one entry a row; got shapes {values.shape} and {labels.shape}.")
    names, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    band_colours = colours(names if names.dtype.kind == "i" else np.arange(len(names)))
    ends = np.cumsum(sizes + _BAND_GAP * len(values) / len(names))
    by_cluster = np.split(values[np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])

    ax = titled_axes(ax, "Silhouette of each row", "silhouette", "cluster")
    for own, end, colour in zip(by_cluster, ends, band_colours, strict=True):
        steps = np.linspace(0, len(own), min(len(own), _OUTLINE_STEPS) + 1).astype(int)
        outline = np.sort(own)[::-1][steps.clip(max=len(own) - 1)]
        ax.fill_betweenx(end - len(own) + steps, outline, step="post", color=colour, linewidth=0)
    middles = ends - sizes / 2
    named = _spaced_out(middles, ends[-1] / _MOST_AXIS_NAMES)
    ax.set_yticks(middles[named], [shortened(name, _MOST_CLUSTER_CHARACTERS) for name in names[named]], **PLAIN_TEXT)
    ax.set_ylim(ends[-1], 0)
    ax.axvline(values.mean(), color=ACCENT, linestyle="--", label=f"mean {values.mean():.2f}")
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    return ax


def _spaced_out(positions: np.ndarray, distance: float) -> list[int]:
    """The indices of as many rising positions as lie more than `distance` apart."""
    kept = [0]
    for index, position in enumerate(positions):
        if position - positions[kept[-1]] > distance:
            kept.append(index)
    return kept


@own_error_state
def profile(effects: Any, names: Sequence[Any], ax: Any = None) -> Any:
    """A heat map of how far each cluster lies from the mean of each column, in standard deviations.

    `effects` has a row for each cluster; the centres of standardised data serve. Of many columns, those
    that differ most are shown.
    """
    effects = to_host(effects).astype(np.float64)
    if effects.ndim != 2 or effects.shape[1] != len(names):
        raise ValueError(f"effects must have a column for each of {len(names)} names, got shape {effects.shape}.")
    strengths = np.abs(effects).max(0)
    shown = np.sort(np.argsort(-strengths, kind="stable")[:_MOST_AXIS_NAMES])
    cells = effects[:, shown].T
    limit = float(np.clip(strengths.max(), _NARROWEST_SCALE, _WIDEST_SCALE))
    large_type = len(shown) <= _MOST_TRAITS_IN_LARGE_TYPE

    title = "Profile" if len(shown) == len(names) else f"Profile ({len(shown)} of {len(names):,} traits)"
    ax = titled_axes(ax, title, "cluster", "")
    image = ax.imshow(cells, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="standard deviations from the mean")
    shown_names = [shortened(names[index], _MOST_TRAIT_CHARACTERS) for index in shown]
    ax.set_yticks(range(len(shown)), shown_names, size=9 if large_type else 7, **PLAIN_TEXT)
    ax.spines[:].set_visible(False)
    whole_ticks(ax.xaxis)
    if len(effects) <= _MOST_CLUSTERS_WITH_FIGURES:
        ax.set_xticks(range(len(effects)))
        for (row, column), value in np.ndenumerate(cells):
            ink = "white" if abs(value) > _DARK_SHARE * limit else "black"
            ax.text(column, row, f"{value:z.1f}", ha="center", va="center", size=8 if large_type else 6, color=ink)
    return ax
