"""What `fit` and `predict` share on the way in: picking options from the arguments, and opening the table."""

import os
import sys
from argparse import Namespace
from dataclasses import fields
from typing import Any

from xkmeans._cli.arguments import as_usage_error
from xkmeans._data.budget import memory_budget
from xkmeans._kernels.dispatch import Engine
from xkmeans._tables.read.opening import check_sheet, open_table
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.table import Table

MACHINE_OPTIONS = ("backend", "kernels", "n_threads")
_QUICK_FILE_BYTES = 4 << 20  # A smaller file is done before a progress line could be read.


def picked(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Some of the arguments, as keyword options."""
    return {name: getattr(arguments, name) for name in names}


def open_input(arguments: Namespace) -> tuple[Table, ReadOptions]:
    """Open the table, once the options that could still be refused have passed."""
    with as_usage_error():
        memory_budget(arguments.memory)
        Engine(n_threads=arguments.n_threads)
        options = ReadOptions(**picked(arguments, *(each.name for each in fields(ReadOptions))))
        check_sheet(arguments.file, options)
    return open_table(arguments.file, options), options


def shows_progress(arguments: Namespace) -> bool:
    is_quick = os.path.isfile(arguments.file) and os.path.getsize(arguments.file) < _QUICK_FILE_BYTES
    return sys.stderr.isatty() and not arguments.quiet and not is_quick
