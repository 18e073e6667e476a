"""Phrases that several messages share."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int, count: int | None = None) -> str:
    """The first `most` of some items, and how many more there are of `count`, if they are not all given."""
    shown = items[:most]
    more = (len(items) if count is None else count) - len(shown)
    separator = "; " if any(", " in item.partition(" (")[0] for item in shown) else ", "  # as in "Korea, Rep."
    return separator.join(shown) + (f" and {more:,} more" if more else "")
