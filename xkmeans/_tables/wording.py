"""Phrases that several messages share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_FLAG = re.compile(r"--(na|exclude|categorical|columns|decimal|delimiter|encoding|header-row|no-header)\b")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def naming_keywords(wanted: bool = True) -> Iterator[None]:
    """Add to an error that names flags the keywords that stand for them in Python."""
    try:
        yield
    except ValueError as error:
        if wanted and (flags := dict.fromkeys(_FLAG.findall(str(error)))):
            keywords = ("header_row=0" if flag == "no-header" else f"{flag.replace('-', '_')}=..." for flag in flags)
            error.args = (f"{error} (In Python: {', '.join(keywords)})",)
        raise
