"""`xkmeans fit`: cluster a file, and write what was asked for."""

import math
import shutil
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from xkmeans._api.choose_k import Choice
from xkmeans._api.result import Clustering
from xkmeans._cli import matrix
from xkmeans._cli.arguments import UsageError, as_usage_error
from xkmeans._cli.inputs import MACHINE_OPTIONS, open_input, picked, shows_progress
from xkmeans._cli.outputs import check_outputs, print_result, written_lines
from xkmeans._tables.api import check_fit_options, cluster_table, load
from xkmeans._tables.model import TableClustering
from xkmeans._tables.progress import with_progress
from xkmeans._tables.read.names import locate
from xkmeans._tables.read.table import Table
from xkmeans._tables.report.labelled import added_names, output_format, with_labels, write_labelled
from xkmeans._tables.report.sheet import sheet_rows
from xkmeans._tables.report.summary import DEFAULT_WIDTH, summary

_SEARCH_OPTIONS = ("metric", "p", "center", "init", "n_init", "refine", "max_iter", "tol")
_TABLE_OPTIONS = ("columns", "exclude", "categorical", "as_is", "name", "scale", "missing", "memory", "scheduler")
_PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def run(arguments: Namespace) -> None:
    other_outputs = [arguments.plot, arguments.report, arguments.save]
    check_outputs(arguments, [arguments.file], other_outputs)
    if arguments.earlier:  # It may be saved over, once it has been read.
        check_outputs(arguments, [arguments.earlier], [arguments.plot, arguments.report])
    _check_options(arguments)
    if matrix.is_matrix_file(arguments.file):
        matrix.fit(arguments, _given(arguments, *_SEARCH_OPTIONS, *MACHINE_OPTIONS))
        return
    options = _given(arguments, *_TABLE_OPTIONS, *_SEARCH_OPTIONS, *MACHINE_OPTIONS)
    if arguments.earlier:
        options = _options_of(load(arguments.earlier), options) | options
    table, read_options = open_input(arguments)
    locate(arguments.plot_columns or (), table.names)  # A misspelled name should not wait for the fit.
    model = cluster_table(
        table,
        arguments.k,
        ks=arguments.max_k and range(1, arguments.max_k + 1),
        sample_weight=arguments.weight,
        random_state=arguments.seed,
        progress=shows_progress(arguments),
        **asdict(read_options),
        **options,
    )
    _write_files(arguments, model, table)
    width = shutil.get_terminal_size(fallback=(DEFAULT_WIDTH, 0)).columns
    lines = [summary(model, width), *written_lines(arguments, table, other_outputs)]
    print_result(arguments, _record(model, arguments.seed), lines)


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those that were left out get the library's default, or the earlier model's value."""
    return {name: value for name, value in picked(arguments, *names).items() if value is not None}


def _options_of(earlier: Clustering | TableClustering, given: dict[str, Any]) -> dict[str, Any]:
    """What --from carries over."""
    metric = earlier.metric if isinstance(earlier, Clustering) else earlier.clustering.metric
    options: dict[str, Any] = {"init": earlier}
    if "metric" not in given:
        options |= {"metric": metric.name, "p": metric.p, "center": metric.center}
    if isinstance(earlier, Clustering):
        return options | {"scale": "none"}
    return options | {"scale": earlier.encoder.scale, "missing": earlier.encoder.missing}


def _check_options(arguments: Namespace) -> None:
    if arguments.plot and Path(arguments.plot).suffix.lower() not in _PICTURE_FORMATS:
        raise UsageError(f"{arguments.plot} must end in .png, .svg, .pdf or .jpg.")
    if arguments.earlier and (arguments.init or arguments.max_k):
        raise UsageError("--from sets the start and the number of clusters, so it takes neither --init nor --max-k.")
    if (arguments.max_k is not None and arguments.max_k < 1) or arguments.seed < 0:
        raise UsageError("--max-k must be at least 1, and --seed at least 0.")
    if arguments.plot_columns and not (arguments.plot or arguments.report):
        raise UsageError("--plot-columns needs --plot or --report.")
    with as_usage_error():
        check_fit_options(arguments.k, _given(arguments, *_SEARCH_OPTIONS, "n_threads"))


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
        batches = with_progress(batches, "writing", shows_progress(arguments), rows_in=lambda pair: len(pair[1][0]))
        profile = sheet_rows(model) if output_format(arguments.output) == ".xlsx" else []
        write_labelled(table, batches, arguments.output, added_names(table), profile)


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
        "wild": model.wild,
        "notes": model.notes,
        "warnings": model.warnings,
        "clusters": [asdict(cluster) for cluster in model.clusters],
        "overall": model.overall and asdict(model.overall),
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
    return {
        "elbow": choice.elbow,
        "clear": choice.clear,
        "reason": choice.reason,
        "runners_up": choice.runners_up,
        "scores": scores,
    }
