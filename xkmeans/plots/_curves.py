"""Lines: scores against k, and the inertia over restarts and iterations."""

from typing import Any

import numpy as np

from xkmeans.plots._style import ACCENT, FAINT, INK, new_axes, titled_axes, whole_ticks

_PAIR_INCHES = (10, 4)
_MOST_LARGE_MARKERS = 30  # More would touch one another.
_LEAST_GAIN = 1e-9  # of the inertia; a smaller difference is rounding


def _line(ax: Any, x: Any, y: Any, ringed: int | None = None, label: str = "", style: str = "-") -> Any:
    """Draw y against whole numbers x. The point at x = `ringed` gets a ring, and `label` in the legend."""
    ax.plot(x, y, color=INK, linestyle=style, marker="o", markersize=5 if len(x) <= _MOST_LARGE_MARKERS else 2)
    if ringed is not None and ringed in x:
        value = y[list(x).index(ringed)]
        ax.plot(ringed, value, "o", markersize=13, markerfacecolor="none", color=ACCENT, markeredgewidth=2, label=label)
        ax.legend(markerscale=0.7, borderpad=0.6)
    ax.grid(axis="y", alpha=0.25)
    whole_ticks(ax.xaxis)
    return ax


def mark_used_k(ax: Any, k: int) -> Any:
    """Draw a line at the k of the clusters that are shown."""
    ax.axvline(k, color=FAINT, linestyle="--", zorder=1, label=f"used: k = {k}")
    ax.legend(markerscale=0.7, borderpad=0.6)
    return ax


def _cost_name(result: Any) -> str:
    return "SSE" if result.metric.name == "euclidean" else f"inertia ({result.metric.name})"


def elbow(choice: Any, ax: Any = None) -> Any:
    """The SSE of a `choose_k` result against k, with the elbow ringed."""
    title = "Elbow" if choice.elbow is not None else "Elbow: none stands out"
    ax = titled_axes(ax, title, "number of clusters, k", _cost_name(choice.best))
    ks = [score.k for score in choice.scores]
    costs = [score.inertia for score in choice.scores]
    return _line(ax, ks, costs, choice.elbow, f"elbow at k = {choice.elbow}")


def silhouette(choice: Any, ax: Any = None) -> Any:
    """The mean silhouette of a `choose_k` result against k, with the recommended k ringed."""
    title = "Silhouette (sampled)" if choice.sampled else "Silhouette"
    ax = titled_axes(ax, title, "number of clusters, k", "mean silhouette")
    scored = [score for score in choice.scores if not np.isnan(score.silhouette)]
    ks = [score.k for score in scored]
    values = [score.silhouette for score in scored]
    return _line(ax, ks, values, choice.k, f"recommended: k = {choice.k}")


def choice(choice: Any, axes: Any = None) -> Any:
    """`elbow` and `silhouette`, on a pair of axes."""
    axes = new_axes(1, 2, _PAIR_INCHES) if axes is None else axes
    if np.size(axes) != 2:
        raise ValueError(f"This picture needs a pair of axes, as from pyplot.subplots(1, 2); got {np.size(axes)}.")
    left, right = np.ravel(axes)
    elbow(choice, left)
    silhouette(choice, right)
    return axes


def restarts(result: Any, ax: Any = None) -> Any:
    """The SSE that each start of a `kmeans` result reached, and the final one if refinement lowered it."""
    ax = titled_axes(ax, "Restarts", "start", _cost_name(result))
    if result.inertia < min(result.restarts) * (1 - _LEAST_GAIN):
        ax.axhline(result.inertia, color=ACCENT, linestyle="--", label="final")
    starts = range(1, len(result.restarts) + 1)
    best = starts[np.argmin(result.restarts)]
    return _line(ax, starts, result.restarts, best, "best start", style="none")


def convergence(result: Any, ax: Any = None) -> Any:
    """The SSE of a `kmeans` result after each iteration of its last descent."""
    ax = titled_axes(ax, f"Convergence (stopped: {result.stop_reason})", "iteration", _cost_name(result))
    ax.ticklabel_format(axis="y", useOffset=False)
    return _line(ax, range(1, len(result.history) + 1), result.history)
