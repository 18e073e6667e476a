"""What a reader should know before presenting the clusters: which of them are unstable, and which values were wild."""

from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._algorithms.stability import DISSOLVED
from xkmeans._api.result import Clustering
from xkmeans._api.stability import stability
from xkmeans._core.option_names import option
from xkmeans._tables.encode.encoder import Feature, metric_for
from xkmeans._tables.encode.scaling import WildValues
from xkmeans._tables.read.table import Table
from xkmeans._tables.report.formatting import format_value
from xkmeans._tables.report.sample import RowSample
from xkmeans._tables.wording import counted, listed

_MOST_CHECKED = 100  # clusters. Nobody presents more, and refitting them would take longer than the fit.
_NAMED_ROWS = 5
_MUCH_WIDER = 2  # than its capped range, a column has more than a long tail


def stabilities(sample: RowSample, fit: Clustering, options: dict[str, Any]) -> list[float | None]:
    """Each cluster's `stability`, on the sample. `options` are those of the fit."""
    k = len(fit.centers)
    if k > min(_MOST_CHECKED, len(sample.labels)):
        return [None] * k
    with_gaps = replace(fit, metric=metric_for(sample.encoded, fit.metric))
    kernels = "portable" if options.get("kernels") == "portable" else "auto"
    machine: dict[str, Any] = {"kernels": kernels, "n_threads": options.get("n_threads")}
    found = stability(sample.encoded, with_gaps, sample_weight=sample.weights, random_state=0, **machine)
    return np.asarray(found).tolist()


def about_unstable(values: list[float | None]) -> list[str]:
    unstable = [str(cluster) for cluster, value in enumerate(values) if value is not None and value < DISSOLVED]
    if not unstable:
        return []
    which = f"Cluster {unstable[0]} does" if len(unstable) == 1 else f"Clusters {listed(unstable, 20)} do"
    return [f"{which} not come back on resampled rows (stability below {DISSOLVED}): another run may cut elsewhere."]


def caps_matter(feature: Feature) -> bool:
    """Whether a column's wild values are worth a warning, and not only a note."""
    return bool(np.ptp(feature.extent or 0) > _MUCH_WIDER * np.ptp(feature.caps or 0))


def about_wild(feature: Feature, wild: WildValues, table: Table, names: dict[int, str]) -> str:
    """`names` has those of the rows, if they have any."""
    cells = []
    for row, value in zip(wild.rows[:_NAMED_ROWS], wild.values, strict=False):
        where = f"{names[row]} ({table.row_name(row)})" if row in names else table.row_name(row)
        cells.append(f"{format_value(value, feature)} in {where}")
    low, high = (format_value(cap, feature) for cap in feature.caps or ())
    return (
        f"{feature.name!r} has {counted(wild.count, 'wild value')}: {listed(cells, _NAMED_ROWS, wild.count)}. "
        f"The column is capped to run from {low} to {high}, unless you name it in {option('as_is')}."
    )
