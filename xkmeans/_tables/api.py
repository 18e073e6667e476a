"""The public `cluster_table` and `load`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._algorithms.options import Options
from xkmeans._api.choose_k import Choice, choose_k
from xkmeans._api.kmeans import kmeans
from xkmeans._api.model_file import damaged, read_clustering
from xkmeans._api.result import Clustering
from xkmeans._core.checks import check_choice
from xkmeans._core.metrics import Metric
from xkmeans._data.budget import LEAST_BUDGET, Store, memory_budget
from xkmeans._kernels.dispatch import Engine
from xkmeans._tables.encoded import EncodedRows
from xkmeans._tables.encoder import MISSING, SCALES, Encoder, fit_encoder
from xkmeans._tables.model import TableClustering, restore
from xkmeans._tables.opening import open_table
from xkmeans._tables.profile import describe
from xkmeans._tables.survey import Selection, Survey
from xkmeans._tables.table import Reading, Table
from xkmeans._tables.wording import counted, naming_keywords

__all__ = ["TableClustering", "cluster_table", "load"]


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
    ks = list(ks) if isinstance(ks, Iterator) else ks
    check_choice("scale", scale, SCALES)
    check_choice("missing", missing, MISSING)
    reading, options = Reading.among(options)
    metric = checked_options(n_clusters, options)
    half = max(LEAST_BUDGET, memory_budget(memory) // 2)  # One half is for the table, and one for the fit.
    weight_column = sample_weight if isinstance(sample_weight, str) else None
    selection = Selection(_listed(columns), _listed(exclude) or (), _listed(categorical) or (), weight_column)
    with naming_keywords(not isinstance(table, Table)):  # The command line opens its own table.
        survey = Survey(open_table(table, reading), selection, reading, Store(half), options.get("progress", False))
        if weight_column is None:
            survey.weigh(sample_weight)
        encoder, n = fit_encoder(survey, scale, missing, metric.p)
        rows = EncodedRows(survey, encoder, n)
        fit, choice = _fit(rows, n_clusters, ks, scheduler, half, options)
        clusters, glimpse, labels = describe(survey, encoder, fit, rows.n_weighty)
    return TableClustering(
        fit,
        encoder,
        clusters,
        labels=survey.table.as_labels(labels),
        dropped=survey.dropped,
        filled=_filled(survey, encoder),
        skipped=survey.n - n,
        notes=(*survey.reader.assumptions(), *survey.hints, *(_choice_notes(choice, ks) if choice else ())),
        choice=choice,
        glimpse=glimpse,
        na=reading.na,
        decimal=survey.reader.decimal,
        delimiter=survey.table.delimiter,
    )


def _choice_notes(choice: Choice, ks: Iterable[int]) -> list[str]:
    hint = f"{choice.k} is the largest k that was tried; a larger one may do better. Raise --max-k (in Python, ks)."
    return [*choice.notes, hint] if choice.k == max(ks) else list(choice.notes)


def _listed(names: Any) -> list[Any] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def checked_options(n_clusters: Any, options: dict[str, Any]) -> Metric:
    """Refuse bad options before a long file is read."""
    search = {name: value for name, value in options.items() if name in Options.__dataclass_fields__}
    engine = {name: value for name, value in options.items() if name in Engine.__dataclass_fields__}
    if unknown := options.keys() - (kmeans.__kwdefaults__ or {}).keys():
        raise TypeError(f"cluster_table has no option {min(unknown)!r}.")
    if isinstance(n_clusters, str) and n_clusters != "auto":
        raise ValueError(f"n_clusters must be 'auto' or a whole number, got {n_clusters!r}.")
    Options(1 if n_clusters == "auto" else n_clusters, **search)
    Engine(**engine).place(np.ones((1, 1)), 0)
    return Metric.named(options.get("metric", "euclidean"), options.get("p", 2), options.get("center", "auto"))


def _fit(
    rows: EncodedRows, n_clusters: Any, ks: Iterable[int], scheduler: str | None, memory: int, options: dict[str, Any]
) -> tuple[Clustering, Choice | None]:
    if n_clusters != "auto" and n_clusters > rows.n:
        raise ValueError(
            f"{n_clusters:,} clusters were asked for, but the table has only {counted(rows.n, 'row')} to cluster."
        )
    with rows.placed(scheduler) as X:
        options = options | {"sample_weight": rows.weights, "memory": memory if X is rows else None}
        choice = choose_k(X, ks, **options) if n_clusters == "auto" else None
        fit = choice.best if choice else kmeans(X, n_clusters, **options)
        if scheduler is not None:
            fit = replace(fit, labels=rows.collected(fit.labels))
    return fit, choice and replace(choice, best=fit)


def _filled(survey: Survey, encoder: Encoder) -> dict[str, int]:
    gaps = zip(survey.columns, survey.gaps.tolist(), strict=True)
    return {column.name: count for column, count in gaps if count and encoder.missing == "median"}


def load(path: str | os.PathLike[str]) -> Clustering | TableClustering:
    """Open what `.save` wrote, ready to predict. It has NumPy centres and no labels."""
    clustering, table = read_clustering(path)
    if table is None:
        return clustering
    with damaged(path):
        return restore(clustering, table)
