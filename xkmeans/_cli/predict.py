"""`xkmeans predict`: label the rows of a file with a saved model."""

import warnings
from argparse import Namespace

from xkmeans._api.result import Clustering
from xkmeans._cli import matrix
from xkmeans._cli.arguments import UsageError
from xkmeans._cli.inputs import MACHINE_OPTIONS, open_input, picked, shows_progress
from xkmeans._cli.outputs import check_outputs, headed, print_result, size_lines, written_lines
from xkmeans._tables.api import load
from xkmeans._tables.labelling import Labelling, as_table_model
from xkmeans._tables.progress import with_progress
from xkmeans._tables.report.labelled import added_names, output_format, write_labelled
from xkmeans._tables.wording import counted

_HOW_TO_KEEP = "To keep the labels, add -o FILE, or -o - for standard output."


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.file, arguments.model])
    if arguments.distances and (not arguments.output or output_format(arguments.output) == ".npy"):
        raise UsageError("--distances adds a column, so it needs -o with a table: CSV, Parquet or xlsx.")
    if matrix.is_matrix_file(arguments.file):
        matrix.predict(arguments)
        return
    loaded = load(arguments.model)
    table, read_options = open_input(arguments)
    model = as_table_model(loaded, table) if isinstance(loaded, Clustering) else loaded
    labelling = Labelling(model, table, read_options, picked(arguments, *MACHINE_OPTIONS), arguments.distances)
    batches = with_progress(labelling, "labelling", shows_progress(arguments), rows_in=lambda pair: len(pair[1][0]))
    if arguments.output:
        write_labelled(table, batches, arguments.output, added_names(table, arguments.distances))
    else:
        for _ in batches:  # The pass itself counts the rows.
            pass

    n_rows = int(labelling.sizes.sum()) + labelling.skipped
    record = {
        "k": model.k,
        "n_rows": n_rows,
        "columns": model.columns,
        "sizes": labelling.sizes.tolist(),
        "skipped": labelling.skipped,
        "notes": labelling.warnings + labelling.notes,
        "warnings": labelling.warnings,
    }
    names = [each.name or each.distinctive for each in model.clusters] or [""] * model.k
    lines = [f"{counted(n_rows, 'row')} labelled", "", *size_lines(labelling.sizes.tolist(), labelling.skipped, names)]
    if arguments.quiet or arguments.json:  # There is no summary to say it in.
        for message in labelling.warnings:
            warnings.warn(message, stacklevel=1)
    if labelling.warnings:
        lines += ["", *(headed("Warning", message) for message in labelling.warnings)]
    if labelling.notes:
        lines += ["", *(headed("Note", note) for note in labelling.notes)]
    lines += written_lines(arguments, table) or [_HOW_TO_KEEP]
    print_result(arguments, record, lines)
