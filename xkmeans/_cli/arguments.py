"""The command line's grammar. It imports nothing large, so that --help is quick."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from xkmeans._core.metrics import METRICS
from xkmeans._core.storage import STORAGE_TYPES
from xkmeans._version import __version__

_EXAMPLES = """examples:
  xkmeans fit customers.csv
  xkmeans fit customers.csv -k 5 -o labelled.csv --report clusters.html --save model.npz
  xkmeans predict model.npz newcomers.csv -o labelled.csv"""
_FILE_HELP = (
    "CSV or TSV (also compressed, or - for standard input), xlsx, JSON, Feather, npy, a Parquet file or folder, "
    "or a sparse matrix from SciPy's save_npz"
)


class UsageError(Exception):
    """A mistake in the arguments."""


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Report a `ValueError` as a mistake in the arguments. It goes around the library's checks of what was typed."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from error


class _Parser(argparse.ArgumentParser):
    """A parser that raises where argparse would print its usage and exit."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _count_or_auto(text: str) -> int | str:
    if text == "auto":
        return text
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"must be auto or a whole number of at least 1, got {text!r}")


def _effort(text: str) -> Any:
    try:
        return {"auto": "auto", "off": False}[text] if text.isalpha() else float(text)
    except (KeyError, ValueError):
        raise argparse.ArgumentTypeError(f"must be auto, off or a number, got {text!r}") from None


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def parser() -> argparse.ArgumentParser:
    """The whole grammar. Each command has a module of its name beside this one, with a `run` function."""
    top = _Parser(prog="xkmeans", description="Find the groups in a table with k-means.", epilog=_EXAMPLES)
    top.add_argument("--version", action="version", version=f"xkmeans {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    _add_fit_command(commands)
    _add_predict_command(commands)
    _add_info_command(commands)
    _add_warm_command(commands)
    return top


def _add_fit_command(commands: Any) -> None:
    about = "Cluster the rows of a file and describe the clusters."
    fit = commands.add_parser("fit", help=about, description=about, epilog=_EXAMPLES, usage="%(prog)s FILE [options]")
    fit.add_argument("file", metavar="FILE", help=_FILE_HELP)
    fit.add_argument(
        "-k",
        "--clusters",
        dest="k",
        type=_count_or_auto,
        default="auto",
        metavar="N|auto",
        help="how many clusters (default: auto, a clear k or else the finest stable split)",
    )
    fit.add_argument(
        "--max-k", type=int, metavar="N", help="try each k up to this (default: 10, and more if that pays)"
    )
    fit.add_argument(
        "--from", dest="earlier", metavar="MODEL", help="refit a saved model, and keep its cluster numbers"
    )
    output = _add_outputs(fit)
    output.add_argument("--plot", metavar="PNG", help="draw the elbow, the silhouette, the data and the clusters")
    output.add_argument("--report", metavar="HTML", help="write a self-contained page of the summary and pictures")
    output.add_argument("--plot-columns", nargs=2, metavar=("X", "Y"), help="draw on these, not on a projection")
    output.add_argument("--save", metavar="MODEL", help="save the model, for xkmeans predict")
    _add_columns(fit)
    _add_reading(fit)
    _add_search(fit)
    machine = _add_machine(fit)
    machine.add_argument("--memory", metavar="SIZE", help="stream a table past this, as in 2GB (default: 1/4 of RAM)")
    machine.add_argument("--scheduler", metavar="ADDRESS", help="fit on the workers of this Dask scheduler")


def _add_predict_command(commands: Any) -> None:
    about = "Label the rows of a file with a saved model."
    predict = commands.add_parser("predict", help=about, description=about, usage="%(prog)s MODEL FILE [options]")
    predict.add_argument("model", metavar="MODEL", help="a file from fit --save")
    predict.add_argument("file", metavar="FILE", help=_FILE_HELP)
    _add_outputs(predict).add_argument("--distances", action="store_true", help="add each row's distance to its centre")
    _add_reading(predict)
    _add_machine(predict).add_argument("--memory", metavar="SIZE", help="accepted as in fit; predict always streams")


def _add_info_command(commands: Any) -> None:
    about = "Say what can run on this machine, and why the rest cannot."
    info = commands.add_parser("info", help=about, description=about)
    info.add_argument("--json", action="store_true", help="print one JSON object")


def _add_warm_command(commands: Any) -> None:
    about = "Compile the tuned kernels now, as in a Dockerfile, so that the first fit has them."
    warm = commands.add_parser("warm", help=about, description=about)
    warm.add_argument("--metric", nargs="+", choices=METRICS, help="only for these (default: all but minkowski)")
    warm.add_argument("-p", "--p", type=float, default=2, help="the power of the minkowski distance")
    dtypes: dict[str, Any] = {"nargs": "+", "choices": list(STORAGE_TYPES), "default": ["float64", "float32"]}
    warm.add_argument("--dtype", **dtypes, help="for tables of these (default: float64 float32)")
    warm.add_argument("-q", "--quiet", action="store_true", help="print nothing")


def _add_outputs(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("output")
    group.add_argument(
        "-o",
        "--output",
        metavar="LABELLED",
        help="write every row and column, plus cluster, as .csv, .tsv, .parquet or .xlsx; "
        "the labels alone as .npy; or CSV to standard output for -",
    )
    group.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")
    group.add_argument("-q", "--quiet", action="store_true", help="show no summary and no progress")
    return group


def _add_columns(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("columns")
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    group.add_argument("--columns", **names, help="use these (default: numbers and small categories, but no ids)")
    group.add_argument("--exclude", **names, help="leave these out")
    group.add_argument("--categorical", **names, help="treat these as categories")
    group.add_argument("--weight", metavar="NAME", help="the column of row weights")
    group.add_argument("--as-is", **names, help="use these with no guess about ids, codes, flags, skew or wild values")
    naming = group.add_mutually_exclusive_group()
    naming.add_argument("--name", metavar="COLUMN", help="the column that names the rows (default: any text id)")
    naming.add_argument("--no-names", dest="name", action="store_const", const=False, help="list no row's name")
    scales = ("auto", "standard", "minmax", "robust", "log", "none")
    group.add_argument("--scale", choices=scales, help="of numbers (default: auto, which tames skew and wild values)")
    group.add_argument(
        "--missing",
        choices=("ignore", "median", "error", "skip"),
        help="compare a row over the cells that it has (default), fill gaps, refuse them, or label their rows -1",
    )


def _add_reading(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading the file (worked out unless given)")
    group.add_argument("--na", nargs="+", action="extend", default=[], metavar="CODE", help="more codes for missing")
    group.add_argument("--delimiter", type=_delimiter, metavar="CHAR", help="such as ';', tab or space")
    group.add_argument("--decimal", choices=(".", ","), metavar=".|,", help="the decimal mark")
    group.add_argument("--encoding", metavar="NAME", help="such as utf-8, cp1252 or cp949")
    header = group.add_mutually_exclusive_group()
    header.add_argument("--header-row", type=int, metavar="N", help="the row of column names, counted from 1")
    header.add_argument("--no-header", dest="header_row", action="store_const", const=0, help="there is no such row")
    group.add_argument("--no-totals", dest="totals", action="store_false", help="take no row for a row of sums")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")


def _add_search(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("k-means")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="the same seed repeats the result (default: 0)")
    group.add_argument("--metric", choices=METRICS, help="the distance (default: euclidean)")
    group.add_argument("-p", "--p", type=float, help="the power of the minkowski distance")
    group.add_argument("--center", choices=("auto", "mean"), help="the metric's own centre, or the mean")
    inits = ("k-means++", "random", "uniform")
    group.add_argument("--init", choices=inits, help="how to start (default: k-means++)")
    group.add_argument("--n-init", type=int, default=1, metavar="N", help="how many starts to try (default: 1)")
    group.add_argument(
        "--refine",
        type=_effort,
        default="auto",
        metavar="auto|off|X",
        help="search past the first local optimum; a number multiplies the effort",
    )
    group.add_argument("--max-iter", type=int, default=300, metavar="N", help="of one descent (default: 300)")
    group.add_argument("--tol", type=float, default=1e-4, metavar="X", help="stop at shifts this small (default: 1e-4)")


def _add_machine(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("where to compute")
    backends = ("auto", "numpy", "cupy")
    group.add_argument("--backend", choices=backends, default="auto", help="auto takes a GPU where that pays")
    group.add_argument("--kernels", choices=("auto", "portable", "tuned"), default="auto", help="(default: auto)")
    group.add_argument("--threads", "--n-threads", dest="n_threads", type=int, metavar="N", help="(default: all cores)")
    return group
