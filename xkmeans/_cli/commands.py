"""What `xkmeans fit`, `predict` and `info` do."""

import json
import math
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from xkmeans import __version__
from xkmeans._api.result import Clustering
from xkmeans._cli.arguments import UsageError
from xkmeans._data.budget import memory_budget
from xkmeans._kernels.dispatch import Engine
from xkmeans._tables.api import checked_options, cluster_table, load
from xkmeans._tables.model import Labelling, TableClustering, unencoded
from xkmeans._tables.opening import check_sheet, open_table
from xkmeans._tables.summary import aligned, printable, summary
from xkmeans._tables.survey import locate, shown
from xkmeans._tables.table import Reading, Table
from xkmeans._tables.wording import counted
from xkmeans._tables.writing import label_column, output_format, with_labels, write_labelled

_ENGINE = ("backend", "kernels", "n_threads")
_SEARCH = ("metric", "p", "center", "init", "n_init", "refine", "max_iter", "tol")
_TABLE = ("columns", "exclude", "categorical", "scale", "missing", "memory", "scheduler")
_LONG_WORK_BYTES = 1 << 22


def fit(arguments: Namespace) -> None:
    _check_outputs(arguments, [arguments.file], [arguments.output, arguments.plot, arguments.report, arguments.save])
    if arguments.plot and Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise UsageError(f"{arguments.plot} must end in .png, .svg, .pdf or .jpg.")
    if arguments.max_k < 1 or arguments.seed < 0:
        raise UsageError("--max-k must be at least 1, and --seed at least 0.")
    if arguments.plot_columns and not (arguments.plot or arguments.report):
        raise UsageError("--plot-columns needs --plot or --report.")
    with _as_usage():
        checked_options(arguments.k, _picked(arguments, *_SEARCH, "n_threads"))
    table, reading = _open(arguments)
    locate(arguments.plot_columns or (), table.names)
    progress = _shows_progress(arguments)
    model = cluster_table(
        table,
        arguments.k,
        ks=range(1, arguments.max_k + 1),
        sample_weight=arguments.weight,
        random_state=arguments.seed,
        progress=progress,
        **asdict(reading),
        **_picked(arguments, *_TABLE, *_SEARCH, *_ENGINE),
    )
    if arguments.plot:
        from xkmeans._tables.pictures import save_overview

        save_overview(model, arguments.plot, arguments.plot_columns)
    if arguments.report:
        model.report(arguments.report, columns=arguments.plot_columns, title=Path(arguments.file).name.strip("-"))
    if arguments.save:
        model.save(arguments.save)
    if arguments.output:
        batches = shown(with_labels(table, model.labels), "writing", progress, lambda pair: len(pair[1]))
        write_labelled(table, batches, arguments.output)
    written = _written(arguments, table, arguments.plot, arguments.report, arguments.save)
    width = shutil.get_terminal_size((100, 24)).columns
    _tell(arguments, _record(model, arguments.seed), summary(model, width) + written)


def predict(arguments: Namespace) -> None:
    _check_outputs(arguments, [arguments.file, arguments.model], [arguments.output])
    model = load(arguments.model)
    table, reading = _open(arguments)
    model = unencoded(model, table) if isinstance(model, Clustering) else model
    labelling = Labelling(model, table, reading, _picked(arguments, *_ENGINE))
    batches = shown(labelling, "labelling", _shows_progress(arguments), lambda pair: len(pair[1]))
    if arguments.output:
        write_labelled(table, batches, arguments.output)
    else:
        for _ in batches:
            pass
    sizes, n = labelling.sizes.tolist(), int(labelling.sizes.sum()) + labelling.skipped
    about = [cluster.distinctive for cluster in model.clusters] or [""] * model.k
    rows = [[str(at), f"{size:,}", f"{size / max(n, 1):.1%}", about[at]] for at, size in enumerate(sizes)]
    if labelling.skipped:
        rows.append(["-1", f"{labelling.skipped:,}", f"{labelling.skipped / n:.1%}", "skipped"])
    lines = [f"{counted(n, 'row')} labelled", "", *aligned([["cluster", "rows", "share", ""], *rows], left=3), ""]
    lines += [f"{'Note':12}{printable(note)}" for note in labelling.notes]
    record = {"k": model.k, "n_rows": n, "columns": model.columns, "sizes": sizes}
    record |= {"skipped": labelling.skipped, "notes": labelling.notes}
    written = _written(arguments, table) or "\nTo keep the labels, add -o FILE, or -o - for standard output."
    _tell(arguments, record, "\n".join(lines).rstrip() + written)


def info(arguments: Namespace) -> None:
    from xkmeans._api.backends import backends

    found = backends()
    if arguments.json:
        print(json.dumps({"version": __version__, "backends": {name: asdict(each) for name, each in found.items()}}))
        return
    print(f"xkmeans {__version__} on Python {sys.version.split()[0]}")
    for name, status in found.items():
        print(f"{name:8}{'yes' if status.available else 'no':5}{status.detail}")


def _picked(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


@contextmanager
def _as_usage() -> Iterator[None]:
    """Around the library's checks of what was typed."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from error


def _open(arguments: Namespace) -> tuple[Table, Reading]:
    with _as_usage():
        memory_budget(arguments.memory)
        Engine(n_threads=arguments.n_threads)
        reading = Reading(**_picked(arguments, *(each.name for each in fields(Reading))))
        check_sheet(arguments.file, reading)
    return open_table(arguments.file, reading), reading


def _shows_progress(arguments: Namespace) -> bool:
    small = os.path.isfile(arguments.file) and os.path.getsize(arguments.file) < _LONG_WORK_BYTES
    return sys.stderr.isatty() and not arguments.quiet and not small


def _check_outputs(arguments: Namespace, inputs: list[str], outputs: list[str | None]) -> None:
    """Refuse, before any work, an output that cannot be written or that would destroy something."""
    if arguments.output is not None:
        with _as_usage():
            output_format(arguments.output)
    if arguments.output == "-" and arguments.json:
        raise UsageError("--json and -o - both write to standard output; choose one.")
    if "-" in outputs[1:]:
        raise UsageError("Only -o can write to standard output.")
    sources = [Path(name).expanduser() for name in inputs if name != "-"]
    taken = set()
    for name in (name for name in outputs if name is not None and name != "-"):
        path = Path(name).expanduser().resolve()
        named_input = path.exists() and any(source.exists() and path.samefile(source) for source in sources)
        if named_input or (arguments.file == "-" and path.is_file() and _is_standard_input(path)):
            raise UsageError(f"{name} is the input, which is never overwritten. Choose another name.")
        if any(source.resolve() in path.parents for source in sources):
            raise UsageError(f"{name} is inside the input folder, and would become part of the table.")
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"{name} is a folder." if path.is_dir() else f"The folder of {name} does not exist.")
        if path in taken:
            raise UsageError(f"Two outputs are both named {name}.")
        taken.add(path)


def _is_standard_input(path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    except OSError:
        return False


def _written(arguments: Namespace, table: Table, *others: str | None) -> str:
    names = list(filter(None, others))
    if arguments.output:
        whole = output_format(arguments.output) != ".npy"
        names.insert(0, arguments.output + f" (the labels are in {label_column(table)!r})" * whole)
    return f"\n{'Wrote':12}{printable(', '.join(names))}" * bool(names)


def _tell(arguments: Namespace, record: dict[str, Any], text: str) -> None:
    if arguments.json:
        print(json.dumps(record, allow_nan=False))
    elif not arguments.quiet:
        print(text, file=sys.stderr if arguments.output == "-" else sys.stdout)


def _record(model: TableClustering, seed: int) -> dict[str, Any]:
    fit, choice = model.clustering, model.choice
    record = {name: getattr(model, name) for name in ("k", "n_rows", "columns", "inertia")}
    record |= {"sizes": model.sizes.tolist(), "seed": seed, "scale": model.encoder.scale, "metric": fit.metric.name}
    record |= {name: getattr(fit, name) for name in ("backend", "kernels", "n_iter", "stop_reason")}
    record |= {name: getattr(model, name) for name in ("dropped", "filled", "skipped", "notes")}
    record["clusters"] = [asdict(cluster) for cluster in model.clusters]
    if choice is not None:
        scores = [{key: x if math.isfinite(x) else None for key, x in each._asdict().items()} for each in choice.scores]
        record["choice"] = {"elbow": choice.elbow, "clear": choice.clear, "scores": scores}
    return record
