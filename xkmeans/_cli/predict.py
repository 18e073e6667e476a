"""`xkmeans predict`: label the rows of a file with a saved model."""

from argparse import Namespace

from xkmeans._api.result import Clustering
from xkmeans._cli.inputs import MACHINE_OPTIONS, open_input, picked, shows_progress
from xkmeans._cli.outputs import check_outputs, headed, print_result, written_lines
from xkmeans._tables.api import load
from xkmeans._tables.labelling import Labelling, as_table_model
from xkmeans._tables.progress import with_progress
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.formatting import aligned
from xkmeans._tables.report.labelled import write_labelled
from xkmeans._tables.wording import counted

_HOW_TO_KEEP = "To keep the labels, add -o FILE, or -o - for standard output."


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.file, arguments.model])
    loaded = load(arguments.model)
    table, read_options = open_input(arguments)
    model = as_table_model(loaded, table) if isinstance(loaded, Clustering) else loaded
    labelling = Labelling(model, table, read_options, picked(arguments, *MACHINE_OPTIONS))
    batches = with_progress(labelling, "labelling", shows_progress(arguments), rows_in=lambda pair: len(pair[1]))
    if arguments.output:
        write_labelled(table, batches, arguments.output)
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
        "notes": labelling.notes,
    }
    lines = [f"{counted(n_rows, 'row')} labelled", "", *_size_lines(model, labelling, n_rows)]
    if labelling.notes:
        lines += ["", *(headed("Note", note) for note in labelling.notes)]
    lines += written_lines(arguments, table) or [_HOW_TO_KEEP]
    print_result(arguments, record, lines)


def _size_lines(model: Findings, labelling: Labelling, n_rows: int) -> list[str]:
    """A small table of how many rows got each label."""

    def cells(label: int, size: int, about: str) -> list[str]:
        return [str(label), f"{size:,}", f"{size / max(n_rows, 1):.1%}", about]

    rows = [["cluster", "rows", "share", ""]]
    for label, size in enumerate(labelling.sizes.tolist()):
        rows.append(cells(label, size, model.clusters[label].distinctive if model.clusters else ""))
    if labelling.skipped:
        rows.append(cells(-1, labelling.skipped, "skipped"))
    return aligned(rows, left=3)
