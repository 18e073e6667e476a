"""`fit` and `predict` for a sparse matrix that SciPy has saved. It is clustered as it is, and has no profile."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from xkmeans._api.choose_k import choose_k
from xkmeans._api.kmeans import kmeans
from xkmeans._api.model_file import SIGNS_OF_DAMAGE
from xkmeans._api.result import Clustering
from xkmeans._cli.arguments import UsageError
from xkmeans._cli.inputs import MACHINE_OPTIONS, picked, shows_progress
from xkmeans._cli.outputs import headed, print_result, size_lines, written_lines
from xkmeans._tables.api import load
from xkmeans._tables.read.arrow import from_numpy
from xkmeans._tables.read.typed import ArrayTable
from xkmeans._tables.report.formatting import format_number
from xkmeans._tables.report.labelled import added_names, write_labelled
from xkmeans._tables.wording import counted

_FOR_TABLES = (
    *("columns", "exclude", "categorical", "weight", "as_is", "name", "missing", "scheduler", "plot", "report"),
    *("na", "delimiter", "decimal", "encoding", "header_row", "sheet"),
)


def is_matrix_file(name: str) -> bool:
    return Path(name).suffix.lower() == ".npz"


def fit(arguments: Namespace, options: dict[str, Any]) -> None:
    """`options` are those of `kmeans`."""
    if arguments.scale not in (None, "none"):
        raise UsageError("A sparse matrix is never scaled, so it takes no --scale.")
    X, k = _load_matrix(arguments), arguments.k
    options = options | {"random_state": arguments.seed, "progress": shows_progress(arguments)}
    if arguments.earlier:
        earlier = _load_model(arguments.earlier)
        metric = {"metric": earlier.metric.name, "center": earlier.metric.center}
        options, k = metric | options | {"init": earlier}, len(earlier.centers) if k == "auto" else k
        if earlier.centers.shape != (k, X.shape[1]):
            had, wanted = (
                f"{rows:,} clusters of {d:,} columns" for rows, d in (earlier.centers.shape, (k, X.shape[1]))
            )
            raise ValueError(f"The model of --from has {had}, and cannot start {wanted}.")
    choice = choose_k(X, arguments.max_k and range(1, arguments.max_k + 1), **options) if k == "auto" else None
    result = choice.best if choice else kmeans(X, k, **options)
    if arguments.save:
        result.save(arguments.save)
    notes = [f"k={choice.k} was chosen, of 1 to {choice.scores[-1].k}.", *choice.notes] if choice else []
    record = {name: getattr(result, name) for name in ("inertia", "backend", "kernels", "n_iter", "stop_reason")}
    about = f"{result.metric.name} inertia {format_number(result.inertia)} ({result.stop_reason})"
    lines = [headed("Fit", about), *(headed("Note", note) for note in notes)]
    _report(arguments, result, [result.labels], record | {"seed": arguments.seed, "notes": notes}, lines)


def predict(arguments: Namespace) -> None:
    model, X = _load_model(arguments.model), _load_matrix(arguments)
    machine = picked(arguments, *MACHINE_OPTIONS)
    columns = (
        [each[:, 0] for each in model.nearest(X, 1, **machine)]
        if arguments.distances
        else [model.predict(X, **machine)]
    )
    _report(arguments, model, columns, {}, [])


def _load_matrix(arguments: Namespace) -> Any:
    from scipy.sparse import load_npz

    for name in _FOR_TABLES:
        if getattr(arguments, name, None) not in (None, []):
            raise UsageError(f"--{name.replace('_', '-')} is for tables, and {arguments.file} is a sparse matrix.")
    try:
        X = load_npz(Path(arguments.file).expanduser())
        if hasattr(X, "check_format"):  # A conversion would trust the indices.
            X.check_format(full_check=True)
    except (*SIGNS_OF_DAMAGE, NotImplementedError) as error:
        raise ValueError(f"{arguments.file} is damaged, or was not written by scipy.sparse.save_npz.") from error
    return X


def _load_model(path: str) -> Clustering:
    model = load(path)
    if not isinstance(model, Clustering):
        raise ValueError(f"{path} is the model of a table, and cannot take a sparse matrix.")
    return model


def _report(
    arguments: Namespace, model: Clustering, columns: list[np.ndarray], record: dict[str, Any], lines: list[str]
) -> None:
    """Write the labels and any distances beside the rows' numbers, and say how many rows each cluster has."""
    labels, k = columns[0], len(model.centers)
    numbers = ArrayTable(np.arange(len(labels)))
    numbers.header = ["row"]
    if arguments.output:
        batches = [([from_numpy(np.arange(len(labels)))], columns)]
        write_labelled(numbers, batches, arguments.output, added_names(numbers, len(columns) > 1))
    skipped, *sizes = np.bincount(labels + 1, minlength=k + 1).tolist()
    record = {"k": k, "n_rows": len(labels), "metric": model.metric.name, "sizes": sizes, "skipped": skipped} | record
    head = f"{counted(k, 'cluster')} in {counted(len(labels), 'sparse row')}"
    written = written_lines(arguments, numbers, [getattr(arguments, "save", None)])
    print_result(arguments, record, [head, "", *size_lines(sizes, skipped, [""] * k), "", *lines, *written])
