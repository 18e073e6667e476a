"""What the columns that were not clustered can tell of the clusters: their rows' names, and their own averages."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

import numpy as np

from xkmeans._tables.encode.encoder import ClusteredBlock, Feature
from xkmeans._tables.encode.scaling import plain_features
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.selection import EXCLUDED, MOSTLY_EMPTY, NOT_ASKED_FOR, Selection
from xkmeans._tables.read import arrow
from xkmeans._tables.read.names import locate, words_in
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.table import Table, row_count
from xkmeans._tables.report.profile import ClusterProfile, profiles_of, yes_level
from xkmeans._tables.report.statistics import ClusterStatistics

_MOST_DESCRIBED = 200  # columns: more than anyone reads
_TEXT_REASONS = ("an id or name", "free text", "text with more")  # with which a column of varied text is left out


def scan_others(scan: ScannedTable, selection: Selection, options: ReadOptions) -> ScannedTable | None:
    """The columns that were left out by choice or for their gaps, if there are any."""
    names = [name for name, reason in scan.dropped.items() if reason in (EXCLUDED, NOT_ASKED_FOR, MOSTLY_EMPTY)]
    if not names:
        return None
    to_describe = Selection(as_is=selection.as_is, to_describe=set(names[:_MOST_DESCRIBED]))
    return ScannedTable(scan.table, to_describe, options, scan.store, scan.shows_progress)


def with_others(
    profiles: list[ClusterProfile], others: ScannedTable, scan: ScannedTable, labels: np.ndarray
) -> tuple[list[ClusterProfile], tuple[Feature, ...]]:
    """The profiles, of the clusters and then the whole table, with the other columns described; and those columns."""
    features = tuple(plain_features(others, finds_flags=True))
    statistics = ClusterStatistics(features, len(profiles) - 1)
    weighed = (weights for _, _, weights in scan.blocks("weighing")) if scan.is_weighted else None
    for start, block, _ in others.blocks("describing"):
        own, weights = labels[start : start + block.shape[1]], next(weighed) if weighed else None
        kept = np.flatnonzero(own >= 0)
        rows = ClusteredBlock(kept + start, block[:, kept], None if weights is None else weights[kept])
        statistics.add(rows, own[kept].astype(np.intp))

    means = statistics.means()
    found = profiles_of(statistics, [each.size for each in profiles], means, statistics.effects(means))
    for index, feature in enumerate(features):
        if (yes := yes_level(feature)) is not None:  # Its rate says more than that the commonest answer is no.
            for each, shares in zip(found, statistics.shares(index), strict=True):
                each.center[feature.name] = float(shares[yes]) if each.shares.pop(feature.name, None) else None
    pairs = zip(profiles, found, strict=True)
    return [replace(own, described=other.center, shares=own.shares | other.shares) for own, other in pairs], features


def name_column(scan: ScannedTable, others: ScannedTable | None) -> str | None:
    """The text that best names the rows: a column that is called a name, or else the first that is all different."""
    found_later = {} if others is None else others.dropped
    reasons = scan.dropped | {name: reason for name, reason in found_later.items() if reason != NOT_ASKED_FOR}
    texts = [name for name, reason in reasons.items() if reason.startswith(_TEXT_REASONS)]
    called_names = [name for name in texts if "name" in words_in(name)]
    all_different = [name for name in texts if reasons[name].startswith(_TEXT_REASONS[0])]
    return next(iter(called_names + all_different), None)


def names_of(table: Table, column: str | None, rows: Collection[int]) -> dict[int, str]:
    """The cells of a column in some rows or, without one, their keys in a frame's index."""
    if column is None:
        return {row: str(table.row_key(row)) for row in rows}
    [position], wanted = locate(column, table.names), np.unique(np.array(list(rows), np.int64))
    names, start = {}, 0
    with closing(table.batches()) as batches:
        for batch in batches:
            stop = start + row_count(batch)
            here = wanted[(wanted >= start) & (wanted < stop)]
            cells = arrow.as_text(batch[position]).take(arrow.from_numpy(here - start)).to_pylist()
            for row, cell in zip(here.tolist(), cells, strict=True):
                names[row] = (cell or "").strip() or table.row_name(row)
            if len(names) == len(wanted):
                break
            start = stop
    return names
