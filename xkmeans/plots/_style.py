"""What the pictures share. Nothing here changes matplotlib's settings."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator

INK, ACCENT, FAINT = "#2b5d8c", "#d1495b", "#8a8f98"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # A user's "$" is a dollar sign.


def new_axes(rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.8)) -> Any:
    from matplotlib import pyplot

    return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]


def framed(ax: Any, title: str, x: str, y: str) -> Any:
    ax = new_axes() if ax is None else ax
    ax.set_title(title, loc="left", **PLAIN)
    ax.set_xlabel(short(x, 60), **PLAIN)
    ax.set_ylabel(short(y, 60), **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def short(name: object, length: int) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= length else f"{text[: length // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - length // 2 :]}"


def colours(labels: np.ndarray) -> np.ndarray:
    """A cluster has the same colour in every picture. They repeat after 60; label -1 is pale grey."""
    paired = colormaps["tab20"](np.arange(20))
    mixed = np.arange(20) * 9 % 20  # These two maps come in shades of one hue; neighbours should differ.
    wheel = np.concatenate([paired[::2], colormaps["tab20b"](mixed), paired[1::2], colormaps["tab20c"](mixed)])
    return np.where((labels >= 0)[:, None], wheel[labels % len(wheel)], (0.85, 0.85, 0.85, 1.0))
