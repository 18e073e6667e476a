"""Lines: scores against k, and the inertia over restarts and iterations."""

from typing import Any

import numpy as np

from xkmeans.plots._style import ACCENT, FAINT, INK, framed, new_axes, whole_ticks


def _line(ax: Any, x: Any, y: Any, marked: int | None, label: str, style: str = "-") -> Any:
    ax.plot(x, y, color=INK, linestyle=style, marker="o", markersize=5 if len(x) <= 30 else 2)
    if marked is not None and marked in x:
        value = y[list(x).index(marked)]
        ax.plot(marked, value, "o", markersize=13, markerfacecolor="none", color=ACCENT, markeredgewidth=2, label=label)
        ax.legend(markerscale=0.7, borderpad=0.6)
    ax.grid(axis="y", alpha=0.25)
    whole_ticks(ax.xaxis)
    return ax


def mark_used(ax: Any, k: int) -> Any:
    """A line at the k of the clusters that are shown."""
    ax.axvline(k, color=FAINT, linestyle="--", zorder=1, label=f"used: k = {k}")
    ax.legend(markerscale=0.7, borderpad=0.6)
    return ax


def _cost_name(result: Any) -> str:
    return "SSE" if result.metric.name == "euclidean" else f"inertia ({result.metric.name})"


def elbow(choice: Any, ax: Any = None) -> Any:
    """The SSE of a `choose_k` result against k, with the elbow ringed."""
    title = "Elbow" if choice.elbow is not None else "Elbow: none stands out"
    ax = framed(ax, title, "number of clusters, k", _cost_name(choice.best))
    ks, costs = zip(*((score.k, score.inertia) for score in choice.scores), strict=True)
    return _line(ax, ks, costs, choice.elbow, f"elbow at k = {choice.elbow}")


def silhouette(choice: Any, ax: Any = None) -> Any:
    """The mean silhouette of a `choose_k` result against k, with the highest ringed."""
    ax = framed(ax, "Silhouette" + " (sampled)" * choice.sampled, "number of clusters, k", "mean silhouette")
    scored = [score for score in choice.scores if not np.isnan(score.silhouette)]
    ks, values = [score.k for score in scored], [score.silhouette for score in scored]
    return _line(ax, ks, values, choice.k, f"highest at k = {choice.k}")


def choice(choice: Any, axes: Any = None) -> Any:
    """`elbow` and `silhouette`, on a pair of axes."""
    axes = new_axes(1, 2, (10, 4)) if axes is None else axes
    if np.size(axes) != 2:
        raise ValueError(f"This picture needs a pair of axes, as from pyplot.subplots(1, 2); got {np.size(axes)}.")
    left, right = np.ravel(axes)
    elbow(choice, left)
    silhouette(choice, right)
    return axes


def restarts(result: Any, ax: Any = None) -> Any:
    """The SSE that each start of a `kmeans` result reached, and the final one if refinement lowered it."""
    ax = framed(ax, "Restarts", "start", _cost_name(result))
    if result.inertia < min(result.restarts) * (1 - 1e-9):
        ax.axhline(result.inertia, color=ACCENT, linestyle="--", label="final")
    starts = range(1, len(result.restarts) + 1)
    return _line(ax, starts, result.restarts, int(np.argmin(result.restarts)) + 1, "best start", style="none")


def convergence(result: Any, ax: Any = None) -> Any:
    """The SSE of a `kmeans` result after each iteration of its last descent."""
    ax = framed(ax, f"Convergence (stopped: {result.stop_reason})", "iteration", _cost_name(result))
    ax.ticklabel_format(axis="y", useOffset=False)
    return _line(ax, range(1, len(result.history) + 1), result.history, None, "")
