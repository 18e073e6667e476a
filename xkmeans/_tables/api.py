"""The public `cluster_table` and `load`."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._algorithms.options import Options
from xkmeans._api.choose_k import Choice, choose_k
from xkmeans._api.kmeans import kmeans
from xkmeans._api.model_file import read_model, reporting_damage
from xkmeans._api.result import Clustering
from xkmeans._core.checks import check_choice, check_options, keywords_of
from xkmeans._core.guest import own_error_state
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import for_caller
from xkmeans._data.budget import LEAST_BUDGET, Store, memory_budget
from xkmeans._kernels.dispatch import Engine
from xkmeans._tables.encode.encoder import MISSING_RULES, SCALES
from xkmeans._tables.encode.rows import EncodedRows
from xkmeans._tables.encode.scaling import fit_encoder
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.selection import Selection
from xkmeans._tables.model import TableClustering
from xkmeans._tables.read.opening import open_table
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.report.describe import describe
from xkmeans._tables.saving import fields_from_json
from xkmeans._tables.scheduler import on_workers
from xkmeans._tables.wording import counted

__all__ = ["TableClustering", "cluster_table", "load"]


@own_error_state
def cluster_table(
    table: Any,
    n_clusters: int | str = "auto",
    *,
    columns: Iterable[Any] | None = None,
    exclude: Iterable[Any] = (),
    categorical: Iterable[Any] = (),
    scale: str = "standard",
    missing: str = "median",
    sample_weight: Any = None,
    ks: Iterable[int] = range(1, 11),
    memory: int | str | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> TableClustering:
    """Cluster the rows of a table, and describe the clusters in its own units.

    Args:
        table: A pandas, Polars or PyArrow frame, an array, or the path of a CSV, xlsx, npy or Parquet file or folder.
        n_clusters: How many clusters to find, or "auto" for the best of `ks`.
        columns: The columns to use. By default: numbers, booleans, and text with up to 20 values; but no ids,
            dates, constant or empty columns.
        exclude: Columns to leave out.
        categorical: Columns to treat as categories, though they hold numbers or many values.
        scale: "standard", "minmax", "robust" (median and interquartile range), "log" (then standard) or "none".
        missing: "median" fills gaps, "error" refuses them, and "skip" gives their rows the label -1.
        sample_weight: A column's name, a pandas Series (aligned by index), or a weight for each row.
        ks: The numbers of clusters that "auto" tries.
        memory: The budget, in bytes or as text such as "2GB". A table that exceeds it is streamed.
        scheduler: The address of a Dask scheduler, whose workers then hold the rows and do the fit.
        **options: Those of `kmeans`; and for a file, `delimiter`, `decimal`, `encoding`, `header_row` (from 1,
            or 0 for none), `sheet` and `na` (further codes for a missing cell).
    """
    if isinstance(ks, Iterator):  # It is read twice.
        ks = list(ks)
    check_choice("scale", scale, SCALES)
    check_choice("missing", missing, MISSING_RULES)
    check_options("cluster_table", options, [*keywords_of(cluster_table), *keywords_of(kmeans), *ReadOptions.names()])
    read_options, fit_options = ReadOptions.split_from(options)
    metric = check_fit_options(n_clusters, fit_options)
    half_budget = max(LEAST_BUDGET, memory_budget(memory) // 2)  # One half is for the table, and one for the fit.
    weight_column = sample_weight if isinstance(sample_weight, str) else None
    selection = Selection(
        columns=None if columns is None else _name_list(columns),
        exclude=_name_list(exclude),
        categorical=_name_list(categorical),
        weight=weight_column,
    )

    opened = open_table(table, read_options)
    scan = ScannedTable(opened, selection, read_options, Store(half_budget), fit_options.get("progress", False))
    if weight_column is None:
        scan.set_weights(sample_weight)
    encoder, n_clustered = fit_encoder(scan, scale, missing, metric.p)
    rows = EncodedRows(scan, encoder, n_clustered)
    fit, choice = _fit(rows, n_clusters, ks, scheduler, half_budget, fit_options)
    description = describe(scan, encoder, fit, rows.n_with_weight)

    return TableClustering(
        fit,
        encoder,
        description.clusters,
        labels=opened.as_labels(description.labels),
        dropped=scan.dropped,
        filled=_gap_counts(scan) if missing == "median" else {},
        skipped=scan.n - n_clustered,
        notes=(*scan.reader.assumptions(), *scan.hints, *_choice_notes(choice, ks)),
        choice=choice,
        sample=description.sample,
        na=read_options.na,
        decimal=scan.reader.decimal,
        delimiter=opened.delimiter,
    )


def _name_list(names: Any) -> list[Any]:
    """One name, several or None, as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


def check_fit_options(n_clusters: Any, options: dict[str, Any]) -> Metric:
    """Refuse bad options of `kmeans` before a long file is read. Returns the metric that they name."""
    search = {name: value for name, value in options.items() if name in Options.__dataclass_fields__}
    engine = {name: value for name, value in options.items() if name in Engine.__dataclass_fields__}
    if isinstance(n_clusters, str) and n_clusters != "auto":
        raise ValueError(f"n_clusters must be 'auto' or a whole number, got {n_clusters!r}.")
    Options(1 if n_clusters == "auto" else n_clusters, **search)
    Engine(**engine).place(np.ones((1, 1)), 0)  # This fails for a backend that cannot run here.
    return Metric.named(options.get("metric", "euclidean"), options.get("p", 2), options.get("center", "auto"))


def _fit(
    rows: EncodedRows, n_clusters: Any, ks: Iterable[int], scheduler: str | None, memory: int, options: dict[str, Any]
) -> tuple[Clustering, Choice | None]:
    """Cluster the encoded rows. There is a `Choice` if `n_clusters` is "auto"."""
    if n_clusters != "auto" and n_clusters > rows.n:
        raise ValueError(
            f"{n_clusters:,} clusters were asked for, but the table has only {counted(rows.n, 'row')} to cluster."
        )

    def fit_to(X: Any) -> tuple[Clustering, Choice | None]:
        given = options | {"sample_weight": rows.weights, "memory": memory if X is rows else None}
        if scheduler is not None:  # A second attempt must draw the same numbers.
            given["random_state"] = deepcopy(options.get("random_state"))
        choice = choose_k(X, ks, **given) if n_clusters == "auto" else None
        fit = choice.best if choice else kmeans(X, n_clusters, **given)
        if scheduler is not None:  # The labels go with the connection.
            fit = replace(fit, labels=rows.fetch_labels(fit.labels))
        return fit, replace(choice, best=fit) if choice else None

    return fit_to(rows.as_input()) if scheduler is None else on_workers(scheduler, rows, fit_to)


def _gap_counts(scan: ScannedTable) -> dict[str, int]:
    return {column.name: count for column, count in zip(scan.columns, scan.gaps.tolist(), strict=True) if count}


def _choice_notes(choice: Choice | None, ks: Iterable[int]) -> list[str]:
    if choice is None:
        return []
    notes = list(choice.notes)
    if choice.k == max(ks):
        advice = for_caller(python="Extend ks=", command_line="Raise --max-k")
        notes.append(f"{choice.k} is the largest k that was tried; a larger one may do better. {advice} to try it.")
    return notes


def load(path: str | os.PathLike[str]) -> Clustering | TableClustering:
    """Open what `.save` wrote, ready to predict. It has NumPy centres and no labels."""
    fit, table = read_model(path)
    clustering = Clustering(**fit)
    if table is None:
        return clustering
    with reporting_damage(path):
        return TableClustering(**fields_from_json(clustering, table))
