"""The names of columns and of levels: comparing them, finding them, and keeping them apart."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

_MOST_LISTED = 30  # names in a message, which should stay a few lines long


def name_key(text: str) -> str:
    """What spellings have in common if they differ only in case, padding or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def words_in(name: str) -> list[str]:
    """In lower case. They may be joined, as in CamelCase."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def unused_name(name: str, taken: Collection[str]) -> str:
    """The first of `name`, `name_2`, `name_3` and so on that is not taken."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def distinct_names(header: Sequence[str]) -> list[str]:
    """A different name for each cell of a header. A blank one is named by its position."""
    written = [" ".join(name.split()) for name in header]
    taken = set(written)
    names: dict[str, None] = {}  # an ordered set
    for position, name in enumerate(written):
        if not name or name in names:
            name = unused_name(name or f"column_{position + 1}", taken)
        taken.add(name)
        names[name] = None
    return list(names)


def locate(wanted: Any, names: list[str]) -> list[int]:
    """Where each wanted name stands, without repeats. Case and padding count only where they tell two names apart."""
    exact = {name: position for position, name in enumerate(names)}
    by_key: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_key.setdefault(name_key(name), []).append(position)
    positions = []
    for name in map(str, [wanted] if isinstance(wanted, str) else wanted):
        found = [exact[name]] if name in exact else by_key.get(name_key(name), [])
        if len(found) != 1:
            raise ValueError(f"The table has no column {name!r}. {_suggestion(name, names)}")
        positions += found
    return list(dict.fromkeys(positions))


def _suggestion(name: str, names: list[str]) -> str:
    similar = difflib.get_close_matches(name, names, n=1)
    if similar:
        return f"Did you mean {similar[0]!r}?"
    listed = [repr(each) for each in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        listed.append("...")
    return f"It has {', '.join(listed)}."
