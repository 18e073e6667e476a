"""The public `cluster_table` and `load`."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._algorithms.options import Options
from xkmeans._algorithms.scouting import MOST_K
from xkmeans._api.choose_k import Choice, choose_k
from xkmeans._api.kmeans import kmeans
from xkmeans._api.model_file import read_model, reporting_damage
from xkmeans._api.result import Clustering
from xkmeans._core.checks import check_choice, check_options, keywords_of
from xkmeans._core.device import to_host
from xkmeans._core.guest import own_error_state
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import for_caller
from xkmeans._data.budget import LEAST_BUDGET, Store, memory_budget
from xkmeans._kernels.dispatch import Engine
from xkmeans._tables.encode.encoder import MISSING_RULES, SCALES, Encoder
from xkmeans._tables.encode.rows import EncodedRows
from xkmeans._tables.encode.scaling import fit_encoder
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.selection import Selection
from xkmeans._tables.encode.start import from_earlier, from_units
from xkmeans._tables.labelling import as_table_model
from xkmeans._tables.model import TableClustering
from xkmeans._tables.read.opening import open_table
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.gathering import Fitted, fields_of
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
    as_is: Iterable[Any] = (),
    name: Any = None,
    scale: str = "auto",
    missing: str = "ignore",
    sample_weight: Any = None,
    ks: Iterable[int] | None = None,
    memory: int | str | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> TableClustering:
    """Cluster the rows of a table, and describe the clusters in its own units.

    Args:
        table: A pandas, Polars or PyArrow frame, an array, or the path of a CSV, xlsx, Parquet, Feather, JSON or npy
            file.
        n_clusters: How many clusters to find. "auto" leaves it to `choose_k`, or takes as many as `init` has.
        columns: The columns to use. By default: numbers, vectors, booleans, and text with up to 20 values; but no
            ids, dates, constant or mostly empty columns.
        exclude: Columns to leave out. They are still described.
        categorical: Columns to treat as categories, though they hold numbers or many values.
        as_is: Columns to use without any guess: not as an id, with no code for missing, and plainly standardised.
        name: The column that names the rows. By default it is any text id; False lists no names.
        scale: "auto" standardises, after a logarithm for skewed amounts and a cap on wild values. Or "standard",
            "minmax", "robust" (median and interquartile range), "log" (then standard) or "none", for all alike.
        missing: "ignore" compares each row over the cells that it has. "median" fills gaps, "error" refuses them,
            and "skip" gives their rows the label -1.
        sample_weight: A column's name, a pandas Series (aligned by index), or a weight for each row.
        ks: The numbers of clusters that "auto" tries; see `choose_k`.
        memory: The budget, in bytes or as text such as "2GB". A table that exceeds it is streamed.
        scheduler: The address of a Dask scheduler, whose workers then hold the rows and do the fit.
        **options: Those of `kmeans`. `init` may be an earlier result, whose columns and cluster numbers carry over,
            or centres in the table's own units. For a file: `delimiter`, `decimal`, `encoding`, `header_row` (from 1,
            or 0 for none), `sheet`, `totals` and `na` (further codes for a missing cell).
    """
    if isinstance(ks, Iterator):  # It is read twice.
        ks = list(ks)
    check_choice("scale", scale, SCALES)
    check_choice("missing", missing, MISSING_RULES)
    check_options("cluster_table", options, [*keywords_of(cluster_table), *keywords_of(kmeans), *ReadOptions.names()])
    read_options, fit_options = ReadOptions.split_from(options)
    metric = check_fit_options(n_clusters, fit_options)
    half_budget = max(LEAST_BUDGET, memory_budget(memory) // 2)  # One half is for the table, and one for the fit.
    selection = Selection(
        columns=None if columns is None else _name_list(columns),
        exclude=_name_list(exclude),
        categorical=_name_list(categorical),
        as_is=_name_list(as_is),
        weight=sample_weight if isinstance(sample_weight, str) else None,
        name=None if name is None or name is False else str(name),
        drops_sparse=missing == "ignore",
    )

    opened = open_table(table, read_options)
    init = fit_options.get("init", "k-means++")
    if isinstance(init, Clustering):
        init = as_table_model(init, opened)
    if isinstance(init, Findings):
        selection, read_options = _carried_over(init, selection), replace(read_options, na=init.na + read_options.na)
    scan = ScannedTable(opened, selection, read_options, Store(half_budget), fit_options.get("progress", False))
    if selection.weight is None:
        scan.set_weights(sample_weight)
    encoder, measures = fit_encoder(scan, scale, missing, metric.p)
    if not isinstance(init, str) and not callable(init):
        start = fit_options["init"] = _encoded_start(init, encoder)
        n_clusters = len(start) if n_clusters == "auto" else n_clusters

    fit_options["metric"] = replace(metric, gaps=measures.has_gaps and not metric.unit_rows)
    may_be_sparse = metric.p == 2 and not fit_options["metric"].gaps and not callable(init)
    rows = EncodedRows(scan, encoder, measures.n_rows, metric, may_be_sparse)
    fit, choice = _fit(rows, n_clusters, ks, scheduler, half_budget, fit_options)
    fit = replace(fit, metric=metric)
    fitted = Fitted(scan, selection, read_options, encoder, measures, fit, rows.n_with_weight)
    fields = fields_of(fitted, choice and replace(choice, best=fit), fit_options, finds_names=name is not False)
    fields["notes"] += _about_range(choice, ks)
    return TableClustering(**fields)


def _carried_over(earlier: Findings, selection: Selection) -> Selection:
    """An earlier result's columns, each of the kind that it was, unless others are asked for."""
    if selection.columns is not None:
        return selection
    features = earlier.encoder.features
    categories = [each.name for each in features if each.levels and not each.is_flag]
    columns = list(dict.fromkeys(each.vector or each.name for each in features))
    return replace(selection, columns=columns, earlier_categories=categories)


def _encoded_start(init: Any, encoder: Encoder) -> np.ndarray:
    if isinstance(init, Findings):
        return from_earlier(to_host(init.clustering.centers), init.encoder, encoder)
    return from_units(init, encoder)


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
    rows: EncodedRows,
    n_clusters: Any,
    ks: Iterable[int] | None,
    scheduler: str | None,
    memory: int,
    options: dict[str, Any],
) -> tuple[Clustering, Choice | None]:
    """Cluster the encoded rows. There is a `Choice` if `n_clusters` is "auto"."""
    if n_clusters != "auto" and n_clusters > rows.n:
        raise ValueError(
            f"{n_clusters:,} clusters were asked for, but the table has only {counted(rows.n, 'row')} to cluster."
        )

    def fit_to(X: Any) -> tuple[Clustering, Choice | None]:
        given: dict[str, Any] = options | {"sample_weight": rows.weights, "memory": memory if X is rows else None}
        if scheduler is not None:  # A second attempt must draw the same numbers.
            given["random_state"] = deepcopy(options.get("random_state"))
        choice = choose_k(X, ks, **given) if n_clusters == "auto" else None
        fit = choice.best if choice else kmeans(X, n_clusters, **given)
        if scheduler is not None:  # The labels go with the connection.
            fit = replace(fit, labels=rows.fetch_labels(fit.labels))
        return fit, choice

    return fit_to(rows.as_input()) if scheduler is None else on_workers(scheduler, rows, fit_to)


def _about_range(choice: Choice | None, ks: Iterable[int] | None) -> tuple[str, ...]:
    if choice is None or choice.k < (MOST_K if ks is None else max(ks)):
        return ()
    advice = for_caller(python="Extend ks=", command_line="Raise --max-k")
    return (f"{choice.k} is the largest k that was tried; a larger one may do better. {advice} to try it.",)


def load(path: str | os.PathLike[str]) -> Clustering | TableClustering:
    """Open what `.save` wrote, ready to predict. It has NumPy centres and no labels."""
    fit, table = read_model(path)
    clustering = Clustering(**fit)
    if table is None:
        return clustering
    with reporting_damage(path):
        model = TableClustering(**fields_from_json(clustering, table))
        repr(model)  # The summary reads every field.
        return model
