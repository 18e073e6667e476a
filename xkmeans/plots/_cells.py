"""Pictures with a band for each cluster: its rows' silhouettes, and its profile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xkmeans._core.device import to_host
from xkmeans.plots._style import ACCENT, PLAIN, colours, framed, short, whole_ticks

_STEPS = 200  # in the outline of a cluster's silhouettes
_MOST_NAMED = 25  # clusters, along an axis
_MOST_TRAITS = 25


def silhouettes(values: Any, labels: Any, ax: Any = None) -> Any:
    """Each row's silhouette, as from `silhouette_samples`, sorted within its cluster."""
    values, labels = to_host(values), to_host(labels)
    if values.ndim != 1 or values.shape != labels.shape or not len(values):
        raise ValueError(f"values and labels must have one entry a row; got shapes {values.shape} and {labels.shape}.")
    names, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    paints = colours(names if names.dtype.kind == "i" else np.arange(len(names)))
    ax = framed(ax, "Silhouette of each row", "silhouette", "cluster")
    ends = np.cumsum(sizes + 0.15 * len(values) / len(names))
    groups = np.split(values[np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])
    for group, end, paint in zip(groups, ends, paints, strict=True):
        at = np.linspace(0, len(group), min(len(group), _STEPS) + 1).astype(int)
        outline = np.sort(group)[::-1][at.clip(max=len(group) - 1)]
        ax.fill_betweenx(end - len(group) + at, outline, step="post", color=paint, linewidth=0)
    middles, named, last = ends - sizes / 2, [], -np.inf
    for index, middle in enumerate(middles):  # Only as many names as fit.
        if middle - last > ends[-1] / _MOST_NAMED:
            named.append(index)
            last = middle
    ax.set_yticks(middles[named], [short(name, 20) for name in names[named]], **PLAIN)
    ax.set_ylim(ends[-1], 0)
    ax.axvline(values.mean(), color=ACCENT, linestyle="--", label=f"mean {values.mean():.2f}")
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    return ax


def profile(effects: Any, names: Sequence[Any], ax: Any = None) -> Any:
    """A heat map of how far each cluster lies from the mean of each column, in standard deviations.

    `effects` has a row for each cluster; the centres of standardised data serve. Of many columns, those
    that differ most are shown.
    """
    effects = to_host(effects).astype(np.float64)
    if effects.ndim != 2 or effects.shape[1] != len(names):
        raise ValueError(f"effects must have a column for each of {len(names)} names, got shape {effects.shape}.")
    k, strengths = len(effects), np.abs(effects).max(0)
    shown = np.sort(np.argsort(-strengths, kind="stable")[:_MOST_TRAITS])
    ax = framed(ax, "Profile" + f" ({len(shown)} of {len(names):,} traits)" * (len(shown) < len(names)), "cluster", "")
    limit = float(np.clip(strengths.max(), 0.5, 3))
    cells = effects[:, shown].T
    image = ax.imshow(cells, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="standard deviations from the mean")
    ax.set_yticks(range(len(shown)), [short(names[at], 32) for at in shown], size=9 if len(shown) < 16 else 7, **PLAIN)
    ax.spines[:].set_visible(False)
    whole_ticks(ax.xaxis)
    if k <= 12:
        ax.set_xticks(range(k))
        for (row, column), value in np.ndenumerate(cells):
            ink = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(column, row, f"{value:z.1f}", ha="center", va="center", size=8 if len(shown) < 16 else 6, color=ink)
    return ax
