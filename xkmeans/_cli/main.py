"""The `xkmeans` command: its entry point, and how it reports mistakes."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from xkmeans._cli.arguments import UsageError, parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. The status is 1 for a mistake in the input, and 2 for one in the arguments."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name must not fail the run in an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(argv)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again on its way out.
        return 141
    except KeyboardInterrupt:
        return _complain("interrupted", 130)
    except UsageError as error:
        return _complain(str(error), 2)
    except OSError as error:
        return _complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error), 1)
    except MemoryError:
        return _complain("Out of memory. Set a lower budget, as in --memory 1GB.", 1)
    except (ValueError, RuntimeError) as error:
        return _complain(str(error), 1)
    return 0


def _run(argv: Sequence[str] | None) -> None:
    grammar = parser()
    arguments = grammar.parse_args(argv)
    if arguments.command is None:
        raise UsageError("name a command: fit, predict or info (see xkmeans --help)")
    from xkmeans._cli import commands

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        getattr(commands, arguments.command)(arguments)
    sys.stdout.flush()
    font = "The font lacks some characters of the column names, so the pictures show boxes for them."
    for message in dict.fromkeys(font if "missing from font" in str(w.message) else str(w.message) for w in caught):
        _say(f"warning: {message}")


def _say(message: str) -> None:
    line = " ".join(message.split())
    print("xkmeans:", "".join(each if each.isprintable() else "?" for each in line), file=sys.stderr)


def _complain(message: str, status: int) -> int:
    _say(f"error: {message}")
    return status
