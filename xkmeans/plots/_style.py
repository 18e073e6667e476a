"""What the pictures share. Nothing here changes matplotlib's settings."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator

INK = "#2b5d8c"  # of lines
ACCENT = "#d1495b"  # of what the reader should find first
FAINT = "#8a8f98"  # of what is only there for comparison
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # A user's "$" is a dollar sign.
PICTURE_INCHES = (6.4, 4.8)  # matplotlib's default
OVERVIEW_INCHES = (11, 8.5)  # a sheet of letter paper on its side

_NO_CLUSTER = (0.85, 0.85, 0.85, 1.0)
_MOST_LABEL_CHARACTERS = 60  # fit along an axis


def new_axes(rows: int = 1, columns: int = 1, size: tuple[float, float] = PICTURE_INCHES) -> Any:
    """The axes of a new pyplot figure."""
    from matplotlib import pyplot  # It picks a window system, which a caller who brings axes may not want.

    _, axes = pyplot.subplots(rows, columns, figsize=size, layout="constrained")
    return axes


def titled_axes(ax: Any, title: str, x_label: str, y_label: str) -> Any:
    """The given axes, or new ones, with their title and labels."""
    if ax is None:
        ax = new_axes()
    ax.set_title(title, loc="left", **PLAIN_TEXT)
    for set_label, label in ((ax.set_xlabel, x_label), (ax.set_ylabel, y_label)):
        lines = label.split("\n", 1)
        set_label("\n".join(shortened(line, _MOST_LABEL_CHARACTERS) for line in lines), **PLAIN_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def whole_ticks(axis: Any) -> None:
    """Put ticks at whole numbers only."""
    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def shortened(name: object, length: int) -> str:
    """A name on one line. A long one loses its middle, since names often differ only at the end."""
    words = " ".join(str(name).split())
    text = "".join(each if each.isprintable() else "?" for each in words)  # An SVG cannot hold a control character.
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"


def colours(labels: np.ndarray) -> np.ndarray:
    """The RGBA colour of each label, the same in every picture. They repeat after 60; label -1 is pale grey."""
    dark_and_light = colormaps["tab20"](np.arange(20))
    mixed = np.arange(20) * 9 % 20  # The other two maps come in shades of one hue; neighbours should differ.
    wheel = np.concatenate(
        [dark_and_light[::2], colormaps["tab20b"](mixed), dark_and_light[1::2], colormaps["tab20c"](mixed)]
    )
    return np.where((labels >= 0)[:, None], wheel[labels % len(wheel)], _NO_CLUSTER)
