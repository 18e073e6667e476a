"""The `xkmeans` command: its entry point, and how it reports mistakes."""

import errno
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from threading import current_thread, main_thread

from xkmeans._cli.arguments import UsageError, parser
from xkmeans._core.option_names import spelled_as_flags

# Exit statuses. A shell reports 128 plus the number of a signal; SIGINT's is 2, and SIGPIPE's 13.
_BAD_INPUT = 1
_BAD_ARGUMENTS = 2
_SIGNALLED = 128
_INTERRUPTED = _SIGNALLED + 2
_CLOSED_PIPE = _SIGNALLED + 13

_FONT_WARNING = "The font lacks some characters of the column names, so the pictures show boxes for them."


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. The status is 1 for a mistake in the input, and 2 for one in the arguments."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name must not fail the run in an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _ending_cleanly():
            _run(argv)
    except _Terminated as ending:
        return _SIGNALLED + ending.args[0]
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except UsageError as error:
        return _fail(str(error), _BAD_ARGUMENTS)
    except OSError as error:
        if _is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again on its way out.
            return _CLOSED_PIPE
        return _fail(_describe(error), _BAD_INPUT)
    except MemoryError:
        return _fail("Out of memory. Set a lower budget, as in --memory 1GB.", _BAD_INPUT)
    except (ValueError, RuntimeError) as error:
        return _fail(str(error), _BAD_INPUT)
    return 0


class _Terminated(BaseException):
    """Its argument is the number of the signal."""


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """Let a request to end unwind the command, as Ctrl-C does, so that its drafts and temporary files are deleted."""

    def terminate(number: int, _: object) -> None:
        raise _Terminated(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    with ExitStack() as handlers:
        for number in numbers:
            if current_thread() is main_thread() and signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
                handlers.callback(signal.signal, number, signal.signal(number, terminate))
        yield


def _run(argv: Sequence[str] | None) -> None:
    arguments = parser().parse_args(argv)
    if arguments.command is None:
        raise UsageError("name a command: fit, predict, info or warm (see xkmeans --help)")
    command = import_module(f"xkmeans._cli.{arguments.command}")  # only now, so that --help is quick
    with spelled_as_flags(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        command.run(arguments)
    sys.stdout.flush()
    messages = (str(warning.message) for warning in caught)
    # matplotlib warns once for each character.
    for message in dict.fromkeys(_FONT_WARNING if "missing from font" in each else each for each in messages):
        _say(f"warning: {message}")


def _is_closed_pipe(error: OSError) -> bool:
    """Whether the program that reads the output has ended, as `head` does. Windows calls that an invalid argument."""
    if isinstance(error, BrokenPipeError):
        return True
    is_piped_on_windows = sys.platform == "win32" and not sys.stdout.isatty()
    return is_piped_on_windows and error.errno == errno.EINVAL and error.filename is None


def _describe(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror or str(error)


def _say(message: str) -> None:
    """Write one line to standard error, with nothing in it that a terminal would obey."""
    line = " ".join(message.split())
    print("xkmeans:", "".join(each if each.isprintable() else "?" for each in line), file=sys.stderr)


def _fail(message: str, status: int) -> int:
    _say(f"error: {message}")
    return status
