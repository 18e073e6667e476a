"""What `fit` and `predict` share on the way out: checking the names of their files, and printing their result."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xkmeans._cli.arguments import UsageError, as_usage_error
from xkmeans._tables.read.table import Table
from xkmeans._tables.report.formatting import aligned, printable
from xkmeans._tables.report.labelled import added_names, output_format
from xkmeans._tables.report.summary import HEADING_WIDTH


def check_outputs(arguments: Namespace, inputs: list[str], other_outputs: Sequence[str | None] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or that would destroy something.

    `other_outputs` are those besides `-o`, with None for one that is not asked for.
    """
    if arguments.output is not None:
        with as_usage_error():
            output_format(arguments.output)
    if arguments.output == "-" and arguments.json:
        raise UsageError("--json and -o - both write to standard output; choose one.")
    if "-" in other_outputs:
        raise UsageError("Only -o can write to standard output.")
    sources = [Path(name).expanduser() for name in inputs if name != "-"]
    taken = set()
    for name in (arguments.output, *other_outputs):
        if name is None or name == "-":
            continue
        path = Path(name).expanduser().resolve()
        if _is_among(path, sources) or (arguments.file == "-" and _is_standard_input(path)):
            raise UsageError(f"{name} is the input, which is never overwritten. Choose another name.")
        if any(source.resolve() in path.parents for source in sources):
            raise UsageError(f"{name} is inside the input folder, and would become part of the table.")
        if path.is_dir():
            raise UsageError(f"{name} is a folder.")
        if not path.exists() and not path.parent.is_dir():  # A device, such as NUL on Windows, is in no folder.
            raise UsageError(f"The folder of {name} does not exist.")
        if path in taken:
            raise UsageError(f"Two outputs are both named {name}.")
        taken.add(path)


def _is_among(path: Path, sources: list[Path]) -> bool:
    """Whether a path is one of these files, under any name."""
    return path.exists() and any(source.exists() and path.samefile(source) for source in sources)


def _is_standard_input(path: Path) -> bool:
    try:
        return path.is_file() and os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    except OSError:
        return False


def headed(heading: str, text: str) -> str:
    """A line in the style of the summary's last ones."""
    return heading.ljust(HEADING_WIDTH) + printable(text)


def size_lines(sizes: list[int], skipped: int, names: list[str]) -> list[str]:
    """A small table of how many rows got each label."""
    total = max(sum(sizes) + skipped, 1)
    found = [*zip(range(len(sizes)), sizes, names, strict=True), *[(-1, skipped, "skipped")] * bool(skipped)]
    rows = [[str(label), f"{size:,}", f"{size / total:.1%}", name] for label, size, name in found]
    return aligned([["cluster", "rows", "share", ""], *rows], left=[3])


def written_lines(arguments: Namespace, table: Table, other_outputs: Sequence[str | None] = ()) -> list[str]:
    """The line that names the files that were written, if any were."""
    names = [name for name in other_outputs if name]
    if arguments.output and output_format(arguments.output) == ".npy":
        names.insert(0, arguments.output)
    elif arguments.output:
        names.insert(0, f"{arguments.output} (the labels are in {added_names(table)[0]!r})")
    return [headed("Wrote", ", ".join(names))] if names else []


def print_result(arguments: Namespace, record: dict[str, Any], lines: list[str]) -> None:
    """Print the record as JSON, or the lines where they cannot mix with labelled rows, or nothing."""
    if arguments.json:
        print(json.dumps(record, allow_nan=False))
    elif not arguments.quiet:
        print("\n".join(lines), file=sys.stderr if arguments.output == "-" else sys.stdout)
