"""Options in messages, spelled as the caller would type them: `columns=` in Python, `--columns` on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_on_command_line = ContextVar("on_command_line", default=False)

# The flags that are not simply their keyword with dashes.
_IRREGULAR_FLAGS = {
    "n_clusters": "-k",
    "n_threads": "--threads",
    "random_state": "--seed",
    "sample_weight": "--weight",
}


@contextmanager
def spelled_as_flags() -> Iterator[None]:
    """Make the messages of the calls within name flags, and not keywords."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def for_caller(*, python: str, command_line: str) -> str:
    """Whichever of two wordings suits the caller."""
    return command_line if _on_command_line.get() else python


def option_name(keyword: str) -> str:
    """An option as the subject of a sentence: `n_init`, or `--n-init`."""
    return for_caller(python=keyword, command_line=_flag(keyword))


def option(keyword: str) -> str:
    """An option to pass: `header_row=`, or `--header-row`."""
    return for_caller(python=f"{keyword}=", command_line=_flag(keyword))


def option_set_to(keyword: str, value: object) -> str:
    """An option with its value: `missing='skip'`, or `--missing skip`."""
    return for_caller(python=f"{keyword}={value!r}", command_line=f"{_flag(keyword)} {value}")


def _flag(keyword: str) -> str:
    return _IRREGULAR_FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
