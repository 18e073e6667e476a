"""Applying a fitted model to a new table, a batch at a time."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Encoder, Feature, metric_for, own_costs
from xkmeans._tables.encode.start import matched_columns
from xkmeans._tables.read.levels import UNSEEN
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.reader import BlockReader
from xkmeans._tables.read.table import Batch, Table
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.ranges import RangeWatch
from xkmeans._tables.wording import counted


class Labelling:
    """One pass over a table that gives each batch with its labels, and any distances. It keeps nothing but counts.

    Attributes:
        sizes: The number of rows so far in each cluster.
        skipped: The number that were skipped for their gaps.
    """

    def __init__(
        self, model: Findings, table: Table, options: ReadOptions, machine: dict[str, Any], with_distances: bool
    ) -> None:
        features = model.encoder.features
        self.sizes = np.zeros(model.k, np.int64)
        self.skipped = 0
        self._model, self._table, self._machine = model, table, machine
        self._with_distances = with_distances
        self._gaps = np.zeros(len(features), np.int64)
        self._unseen = np.zeros(len(features), np.int64)
        self._ranges = RangeWatch(model.encoder)
        options = replace(options, na=model.na + options.na)
        self._reader = BlockReader(table, matched_columns(features, table), options, model.delimiter, model.decimal)

    def __iter__(self) -> Iterator[tuple[Batch, list[np.ndarray]]]:
        encoder = self._model.encoder
        is_category = np.array([feature.levels is not None for feature in encoder.features])
        is_flag = np.array([feature.is_flag for feature in encoder.features])
        start = 0
        for batch in self._table.batches():
            block = self._reader.read(batch, start)
            flags = block[is_flag]
            block[is_flag] = np.where((flags == 0) | (flags == 1) | np.isnan(flags), flags, UNSEEN)
            kept = encoder.rows_to_cluster(block, start, self._table)
            labels, distances = np.full(block.shape[1], -1, np.int32), np.full(block.shape[1], np.nan)
            rows, values = np.arange(len(labels))[kept], block[:, kept]
            for some in encoder.pieces(len(rows)):
                labels[rows[some]], distances[rows[some]] = self._nearest(values[:, some])
            self.sizes += np.bincount(labels[labels >= 0], minlength=len(self.sizes))
            self.skipped += int(np.count_nonzero(labels < 0))
            self._gaps += np.isnan(values).sum(1)
            self._unseen[is_category] += (block[is_category] == UNSEEN).sum(1)
            self._ranges.add(block)
            start += len(labels)
            yield batch, [labels, distances] if self._with_distances else [labels]

    def _nearest(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        fit = self._model.clustering
        encoded = self._model.encoder.encode(block, fit.metric)
        labels = replace(fit, metric=metric_for(encoded, fit.metric)).predict(encoded, **self._machine)
        if not self._with_distances:
            return labels, np.nan
        features = tuple(replace(feature, caps=None) for feature in self._model.encoder.features)
        encoded = replace(self._model.encoder, features=features).encode(block, fit.metric)  # A wild row is far.
        distances = fit.metric.distance(own_costs(encoded, fit.centers, labels, fit.metric))
        return labels, np.where(labels < 0, np.nan, distances)

    def whole_columns(self, budget: int) -> list[np.ndarray]:
        """Make the pass, and return what it adds: in memory, or past half of `budget` bytes in temporary files."""
        dtypes = (np.int32, np.float64)[: 1 + self._with_distances]
        most_bytes = budget // 2 // len(dtypes)
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.SpooledTemporaryFile(most_bytes, prefix="xkmeans-")) for _ in dtypes]
            for _, columns in self:
                for file, column in zip(files, columns, strict=True):
                    file.write(column.tobytes())
            return [_read_back(file, dtype, most_bytes) for file, dtype in zip(files, dtypes, strict=True)]

    @property
    def warnings(self) -> list[str]:
        """What casts doubt on the labels, once the pass is over."""
        return self._ranges.warnings()

    @property
    def notes(self) -> list[str]:
        """What else there is to tell."""
        notes = self._reader.assumptions()
        treatment = "ignored" if self._model.encoder.missing == "ignore" else "filled"
        for name, gaps, unseen in zip(self._model.columns, self._gaps.tolist(), self._unseen.tolist(), strict=True):
            if gaps:
                notes.append(f"{name!r}: {counted(gaps, 'missing cell')} {treatment}.")
            if unseen:
                notes.append(f"{name!r}: {counted(unseen, 'cell')} of a category that the fit never saw.")
        return notes


def _read_back(file: Any, dtype: Any, most_bytes: int) -> np.ndarray:
    if file.tell() > most_bytes:
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+"))
    file.seek(0)
    return np.frombuffer(file.read(), dtype).copy()


def as_table_model(clustering: Clustering, table: Table) -> Findings:
    """A fit of a bare matrix as a model for a table: by the names of its columns, or else for all in order."""
    d = clustering.centers.shape[1]
    if clustering.columns is None and table.width != d:
        raise ValueError(f"The model has {d} columns and no names for them, but the table has {table.width}.")
    features = tuple(Feature(str(name)) for name in clustering.columns or table.names)
    return Findings(clustering, Encoder(features))
