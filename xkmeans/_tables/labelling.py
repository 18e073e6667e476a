"""Applying a fitted model to a new table, a batch at a time."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Encoder, Feature
from xkmeans._tables.read.column import Column
from xkmeans._tables.read.levels import UNSEEN
from xkmeans._tables.read.names import locate, name_key
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.reader import BlockReader
from xkmeans._tables.read.table import Batch, Table
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.wording import counted


class Labelling:
    """One pass over a table that gives each batch with its labels, and keeps nothing but counts.

    Attributes:
        sizes: The number of rows so far in each cluster.
        skipped: The number that were skipped for their gaps.
    """

    def __init__(self, model: Findings, table: Table, options: ReadOptions, predict_options: dict[str, Any]) -> None:
        self.sizes = np.zeros(model.k, np.int64)
        self.skipped = 0
        self._model = model
        self._table = table
        self._predict_options = predict_options
        self._gaps = np.zeros(len(model.columns), np.int64)
        self._unseen = np.zeros(len(model.columns), np.int64)
        options = replace(options, na=model.na + options.na)
        self._reader = BlockReader(table, _matched_columns(model, table), options, model.delimiter, model.decimal)

    def __iter__(self) -> Iterator[tuple[Batch, np.ndarray]]:
        encoder = self._model.encoder
        is_category = np.array([feature.levels is not None for feature in encoder.features])
        start = 0
        for batch in self._table.batches():
            block = self._reader.read(batch, start)
            kept = encoder.rows_to_cluster(block, start, self._table)
            labels = np.full(block.shape[1], -1, np.int32)
            rows = np.arange(len(labels))[kept]
            for some in encoder.pieces(len(rows)):
                encoded = encoder.encode(block[:, kept][:, some])
                labels[rows[some]] = self._model.clustering.predict(encoded, **self._predict_options)
            self.sizes += np.bincount(labels[kept], minlength=len(self.sizes))
            self.skipped += len(labels) - len(rows)
            self._gaps += np.isnan(block[:, kept]).sum(1)
            self._unseen[is_category] += (block[is_category] == UNSEEN).sum(1)
            start += len(labels)
            yield batch, labels

    def all_labels(self, budget: int) -> np.ndarray:
        """Make the pass, and return its labels: in memory, or past half of `budget` bytes in a temporary file."""
        most_bytes = budget // 2
        with tempfile.SpooledTemporaryFile(most_bytes, prefix="xkmeans-") as file:
            for _, labels in self:
                file.write(labels.tobytes())
            if file.tell() > most_bytes:
                file.flush()
                return np.asarray(np.memmap(file, np.int32, "r+"))
            file.seek(0)
            return np.frombuffer(file.read(), np.int32).copy()

    @property
    def notes(self) -> list[str]:
        """What there is to tell, once the pass is over."""
        notes = self._reader.assumptions()
        for name, gaps, unseen in zip(self._model.columns, self._gaps.tolist(), self._unseen.tolist(), strict=True):
            if gaps:
                notes.append(f"{name!r}: {counted(gaps, 'missing cell')} filled.")
            if unseen:
                notes.append(f"{name!r}: {counted(unseen, 'cell')} of a category that the fit never saw.")
        return notes


def _matched_columns(model: Findings, table: Table) -> list[Column]:
    """The table's column for each of the model's features, found by name."""
    features = model.encoder.features
    names = table.names
    if table.header is None and len(features) == table.width and set(model.columns) != set(names):
        raise ValueError(f"The table has no header, and the model's columns are matched by name: {model.columns}.")
    positions = locate(model.columns, names)
    if len(positions) < len(features):
        raise ValueError(f"The table has one column for two of the model's, which are {model.columns}.")
    return [
        Column(
            feature.name,
            position,
            kind="category" if feature.levels else "number",
            requested=True,
            from_model=True,
            levels={name_key(level): level for level in feature.levels or ()},
            levels_fixed=True,
        )
        for feature, position in zip(features, positions, strict=True)
    ]


def as_table_model(clustering: Clustering, table: Table) -> Findings:
    """A fit of a bare matrix as a model for a table: by the names of its columns, or else for all in order."""
    d = clustering.centers.shape[1]
    if clustering.columns is None and table.width != d:
        raise ValueError(f"The model has {d} columns and no names for them, but the table has {table.width}.")
    features = tuple(Feature(str(name)) for name in clustering.columns or table.names)
    return Findings(clustering, Encoder(features))
