"""A table's clustering, handed to `xkmeans.plots`. Pictures draw on the sample that the fit kept."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from xkmeans._api.scores import sampled_silhouettes
from xkmeans._core.checks import check_choice
from xkmeans._core.files import whole_file
from xkmeans._core.metrics import filled
from xkmeans._tables.read.names import locate
from xkmeans._tables.report.findings import Findings, sample_of
from xkmeans._tables.report.sweep import sample_options
from xkmeans.plots import clusters, convergence, elbow, overview, profile, restarts, silhouette, silhouettes
from xkmeans.plots._curves import mark_used_k
from xkmeans.plots._style import OVERVIEW_INCHES, new_axes

KINDS = ("clusters", "profile", "elbow", "silhouette", "silhouettes", "restarts", "convergence", "overview")
_SILHOUETTE_ROWS = 1000  # Each is compared with the whole sample, and a picture has no more lines of pixels.
_FEW_DECADES = 300  # A log axis that spans a smaller factor has ticks at 2 and 5 too.
_OVERVIEW_DPI = 110  # about 1,200 pixels across, which suits a screen or a slide


class _Coordinates(NamedTuple):
    """Where rows and centres are drawn. More than two coordinates are projected."""

    points: np.ndarray
    centers: np.ndarray
    names: list[str]
    log_units: Sequence[float] = ()  # of each axis; see `Feature`


def draw(findings: Findings, kind: str, columns: Sequence[str] | None, ax: Any) -> Any:
    """Draw one of `KINDS`, as `TableClustering.plot` documents."""
    check_choice("kind", kind, KINDS)
    if kind == "restarts":
        return restarts(findings.clustering, ax)
    if kind == "convergence":
        return convergence(findings.clustering, ax)
    if kind == "elbow":
        return mark_used_k(elbow(findings.scores_by_k, ax), findings.k)
    if kind == "silhouette":
        return mark_used_k(silhouette(findings.scores_by_k, ax), findings.k)
    if kind == "profile":
        return _draw_profile(findings, ax)
    if kind == "silhouettes":
        return _draw_silhouettes(findings, ax)
    labels = sample_of(findings).labels
    points, centers, names, log_units = _coordinates(findings, columns)
    n_rows = int(findings.sizes.sum())
    if kind == "clusters":
        return _with_log_axes(clusters(points, labels, centers, names=names, n_rows=n_rows, ax=ax), log_units, points)
    panels = np.ravel(new_axes(2, 2, OVERVIEW_INCHES) if ax is None else ax)
    figure = overview(points, labels, centers, findings.scores_by_k, names=names, n_rows=n_rows, axes=panels)
    for panel in panels[2:]:
        _with_log_axes(panel, log_units, points)
    return figure


def _with_log_axes(ax: Any, log_units: Sequence[float], points: np.ndarray) -> Any:
    """An axis that must show zero is linear up to the unit. Its ticks are plain numbers, and not powers."""
    for name, unit, values in zip("xy", log_units, points.T, strict=False):
        if unit:
            options = {"value": "log"} if values.min() > 0 else {"value": "symlog", "linthresh": unit}
            getattr(ax, f"set_{name}scale")(**options)
            axis = getattr(ax, f"{name}axis")
            axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
            if values.min() > 0 and values.max() < _FEW_DECADES * values.min():
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_minor_formatter(NullFormatter())
    ax.autoscale_view()
    return ax


def save_overview(findings: Findings, path: str | os.PathLike[str], columns: Sequence[str] | None) -> None:
    """Write the four-panel picture, in the format that the path's suffix names."""
    figure = Figure(OVERVIEW_INCHES, layout="constrained")
    draw(findings, "overview", columns, figure.subplots(2, 2))
    with whole_file(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=_OVERVIEW_DPI)


def _draw_profile(findings: Findings, ax: Any) -> Any:
    names = list(dict.fromkeys(name for cluster in findings.clusters for name in cluster.effects))
    effects = [[cluster.effects.get(name, 0.0) for name in names] for cluster in findings.clusters]
    return profile(effects, names, ax)


def _draw_silhouettes(findings: Findings, ax: Any) -> Any:
    sample = sample_of(findings)
    options = sample_options(findings.clustering)
    scored, values = sampled_silhouettes(sample.encoded, sample.labels, _SILHOUETTE_ROWS, **options)
    return silhouettes(values, sample.labels[scored], ax)


def _coordinates(findings: Findings, columns: Sequence[str] | None) -> _Coordinates:
    """The named columns, or the only one or two, in their own units; or else the encoded rows."""
    features = findings.encoder.features
    numbers = [index for index, feature in enumerate(features) if not feature.levels]
    if columns is not None:
        pair = _locate_pair(columns, [features[index].name for index in numbers])
        return _in_own_units(findings, [numbers[place] for place in pair])
    if len(numbers) == len(features) <= 2:
        return _in_own_units(findings, numbers)
    rows = sample_of(findings).encoded.astype(np.float64)
    names = findings.encoder.place_names()
    return _Coordinates(findings.clustering.metric.positions(rows, np), findings.clustering.centers, names)


def _locate_pair(columns: Sequence[str], names: list[str]) -> list[int]:
    problem = f"A plot needs two of the number columns that were used, {names}; got {columns!r}."
    try:
        pair = locate(columns, names)
    except ValueError:
        raise ValueError(problem) from None
    if len(pair) != 2:
        raise ValueError(problem)
    return pair


def _in_own_units(findings: Findings, indices: list[int]) -> _Coordinates:
    features = [findings.encoder.features[index] for index in indices]
    names = [feature.name for feature in features]
    sample = sample_of(findings)
    centers = np.array([[cluster.center[name] for name in names] for cluster in findings.clusters], float)
    fills = np.array([feature.fill for feature in features])
    if findings.encoder.missing == "ignore":  # A gap is drawn at the row's centre.
        fills = filled(centers, fills)[sample.labels]
    values = filled(sample.values[:, indices], fills)
    points = np.column_stack([feature.capped(column) for feature, column in zip(features, values.T, strict=True)])
    return _Coordinates(points, centers, names, [findings.encoder.log_unit(feature) for feature in features])
