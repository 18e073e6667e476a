"""`xkmeans fit`: cluster a file, and write what was asked for."""

import math
import shutil
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from xkmeans._api.choose_k import Choice
from xkmeans._cli.arguments import UsageError, as_usage_error
from xkmeans._cli.inputs import MACHINE_OPTIONS, open_input, picked, shows_progress
from xkmeans._cli.outputs import check_outputs, print_result, written_lines
from xkmeans._tables.api import check_fit_options, cluster_table
from xkmeans._tables.model import TableClustering
from xkmeans._tables.progress import with_progress
from xkmeans._tables.read.names import locate
from xkmeans._tables.read.table import Table
from xkmeans._tables.report.labelled import with_labels, write_labelled
from xkmeans._tables.report.summary import DEFAULT_WIDTH, summary

_SEARCH_OPTIONS = ("metric", "p", "center", "init", "n_init", "refine", "max_iter", "tol")
_TABLE_OPTIONS = ("columns", "exclude", "categorical", "scale", "missing", "memory", "scheduler")
_PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def run(arguments: Namespace) -> None:
    other_outputs = [arguments.plot, arguments.report, arguments.save]
    check_outputs(arguments, [arguments.file], other_outputs)
    _check_options(arguments)
    table, read_options = open_input(arguments)
    locate(arguments.plot_columns or (), table.names)  # A misspelled name should not wait for the fit.
    model = cluster_table(
        table,
        arguments.k,
        ks=range(1, arguments.max_k + 1),
        sample_weight=arguments.weight,
        random_state=arguments.seed,
        progress=shows_progress(arguments),
        **asdict(read_options),
        **picked(arguments, *_TABLE_OPTIONS, *_SEARCH_OPTIONS, *MACHINE_OPTIONS),
    )
    _write_files(arguments, model, table)
    width = shutil.get_terminal_size(fallback=(DEFAULT_WIDTH, 0)).columns
    lines = [summary(model, width), *written_lines(arguments, table, other_outputs)]
    print_result(arguments, _record(model, arguments.seed), lines)


def _check_options(arguments: Namespace) -> None:
    if arguments.plot and Path(arguments.plot).suffix.lower() not in _PICTURE_FORMATS:
        raise UsageError(f"{arguments.plot} must end in .png, .svg, .pdf or .jpg.")
    if arguments.max_k < 1 or arguments.seed < 0:
        raise UsageError("--max-k must be at least 1, and --seed at least 0.")
    if arguments.plot_columns and not (arguments.plot or arguments.report):
        raise UsageError("--plot-columns needs --plot or --report.")
    with as_usage_error():
        check_fit_options(arguments.k, picked(arguments, *_SEARCH_OPTIONS, "n_threads"))


def _write_files(arguments: Namespace, model: TableClustering, table: Table) -> None:
    if arguments.plot:
        from xkmeans._tables.report.pictures import save_overview  # matplotlib is slow to import.

        save_overview(model, arguments.plot, arguments.plot_columns)
    if arguments.report:
        title = "" if arguments.file == "-" else Path(arguments.file).name
        model.report(arguments.report, columns=arguments.plot_columns, title=title)
    if arguments.save:
        model.save(arguments.save)
    if arguments.output:
        batches = with_labels(table, model.labels)
        batches = with_progress(batches, "writing", shows_progress(arguments), rows_in=lambda pair: len(pair[1]))
        write_labelled(table, batches, arguments.output)


def _record(model: TableClustering, seed: int) -> dict[str, Any]:
    """The object that --json prints."""
    fit = model.clustering
    record = {
        "k": model.k,
        "n_rows": model.n_rows,
        "columns": model.columns,
        "inertia": model.inertia,
        "sizes": model.sizes.tolist(),
        "seed": seed,
        "scale": model.encoder.scale,
        "metric": fit.metric.name,
        "backend": fit.backend,
        "kernels": fit.kernels,
        "n_iter": fit.n_iter,
        "stop_reason": fit.stop_reason,
        "dropped": model.dropped,
        "filled": model.filled,
        "skipped": model.skipped,
        "notes": model.notes,
        "clusters": [asdict(cluster) for cluster in model.clusters],
    }
    if model.choice is not None:
        record["choice"] = _choice_record(model.choice)
    return record


def _choice_record(choice: Choice) -> dict[str, Any]:
    """A choice of k, with null for a score that is not defined: JSON has no NaN."""
    scores = [
        {name: value if math.isfinite(value) else None for name, value in score._asdict().items()}
        for score in choice.scores
    ]
    return {"elbow": choice.elbow, "clear": choice.clear, "scores": scores}
