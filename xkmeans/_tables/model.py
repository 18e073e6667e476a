"""What `cluster_table` returns, and applying it to new tables."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from xkmeans._api.model_file import save_clustering
from xkmeans._api.result import Clustering
from xkmeans._data.budget import memory_budget
from xkmeans._tables.columns import UNSEEN, Column, Reader, level_key
from xkmeans._tables.encoder import Encoder, Feature
from xkmeans._tables.opening import open_table
from xkmeans._tables.profile import ClusterProfile, Glimpse
from xkmeans._tables.survey import locate
from xkmeans._tables.table import Batch, Reading, Table, unused_name
from xkmeans._tables.wording import counted, naming_keywords

if TYPE_CHECKING:
    import pandas

    from xkmeans._api.choose_k import Choice


@dataclass(frozen=True, eq=False, repr=False)
class TableClustering:
    """The result of `cluster_table`. `print` it for a summary.

    Attributes:
        labels: Each row's cluster, in the table's own kind of column; -1 for a skipped row. None once loaded.
        dropped: For each column that was left out, why.
        filled: For each used column that had gaps, how many.
        skipped: The number of rows that were skipped for their gaps.
        notes: What was assumed about the file, and what to look into.
        clusters: A record of each cluster; `profile` has them as a frame.
        choice: The scores of each k, if k was chosen.
        clustering: The fit of the encoded matrix, with its history, backend and kernels.
    """

    clustering: Clustering
    encoder: Encoder
    clusters: Sequence[ClusterProfile] = ()
    labels: Any = None
    dropped: dict[str, str] = field(default_factory=dict)
    filled: dict[str, int] = field(default_factory=dict)
    skipped: int = 0
    notes: tuple[str, ...] = ()
    choice: "Choice | None" = None
    glimpse: Glimpse | None = None
    na: tuple[str, ...] = ()
    decimal: str | None = None
    delimiter: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that were used."""
        return [feature.name for feature in self.encoder.features]

    @property
    def k(self) -> int:
        return len(self.clustering.centers)

    @property
    def sizes(self) -> np.ndarray:
        return self.clustering.sizes

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum()) + self.skipped

    @property
    def inertia(self) -> float:
        """The cost of the clusters in the encoded, scaled matrix."""
        return self.clustering.inertia

    @cached_property
    def centers(self) -> "pandas.DataFrame":
        """Each cluster's centre in the table's units, with the commonest level of each category."""
        return self._frame([cluster.center for cluster in self.clusters])

    @cached_property
    def typical(self) -> "pandas.DataFrame":
        """The used cells of the row nearest each centre."""
        return self._frame([cluster.typical or {} for cluster in self.clusters])

    @cached_property
    def profile(self) -> "pandas.DataFrame":
        """A row for each cluster: `size`, `share`, its centre, what is `distinctive`, and its `typical_row`.

        A used column that has one of those names keeps it, and the profile's own gets a `cluster_` in front.
        """
        size, share, distinctive, typical_row = (
            unused_name(f"cluster_{name}", set(self.columns)) if name in self.columns else name
            for name in ("size", "share", "distinctive", "typical_row")
        )
        total = int(self.sizes.sum())
        return self._frame(
            [
                {size: each.size, share: each.size / total, **each.center}
                | {distinctive: each.distinctive, typical_row: each.typical_row}
                for each in self.clusters
            ]
        )

    def _frame(self, records: list[dict[str, Any]]) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(records, pandas.RangeIndex(len(records), name="cluster"))

    @naming_keywords()
    def predict(self, table: Any, **options: Any) -> Any:
        """The cluster of each row of a frame or file, whose columns are matched by name.

        The stored scaling and rule for gaps apply. A category that the fit never saw is equally far from all
        that it did. Options are `backend`, `kernels`, `n_threads`, `memory` and those for reading a file.
        """
        reading, options = Reading.among(options)
        budget = memory_budget(options.pop("memory", None))
        labelling = Labelling(self, open_table(table, reading), reading, options)
        return labelling.table.as_labels(_gathered((labels for _, labels in labelling), budget))

    def plot(self, kind: str = "clusters", *, columns: Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draw one picture and return its axes, or for "overview" four and return their figure.

        Args:
            kind: "clusters", "profile", "elbow", "silhouette", "silhouettes", "restarts", "convergence" or "overview".
            columns: The two columns on which clusters are drawn, in place of a projection.
            ax: Where to draw: matplotlib axes, or four of them for "overview".
        """
        from xkmeans._tables.pictures import draw

        return draw(self, kind, columns, ax)

    @cached_property
    def scores_by_k(self) -> Any:
        """`choice`, or if k was given, the like of it for a sample of the rows."""
        from xkmeans._tables.pictures import sweep_sample

        return self.choice or sweep_sample(self)

    def report(self, path: str | os.PathLike[str], *, columns: Sequence[str] | None = None, title: str = "") -> None:
        """Write one self-contained HTML page of the summary and the pictures."""
        from xkmeans._tables.report import write_report

        write_report(self, path, columns, title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that `xkmeans.load` opens. It holds no row of the table."""
        clusters = [asdict(replace(each, typical_row=None, typical=None)) for each in self.clusters]
        table = asdict(self.encoder) | {"clusters": clusters}
        table |= {name: getattr(self, name) for name in ("dropped", "filled", "skipped", "na", "decimal", "delimiter")}
        save_clustering(self.clustering, path, table)

    def __repr__(self) -> str:
        from xkmeans._tables.summary import summary

        return summary(self)


def _gathered(parts: Iterator[np.ndarray], budget: int) -> np.ndarray:
    """Labels end to end, however many come: in memory, or past the budget in a temporary file."""
    with tempfile.SpooledTemporaryFile(budget // 2, prefix="xkmeans-") as file:
        size = sum(file.write(part.tobytes()) for part in parts)
        file.seek(0)
        if size > budget // 2:
            return np.asarray(np.memmap(file, np.int32, "r+"))
        return np.frombuffer(file.read(), np.int32).copy()


def restore(clustering: Clustering, table: dict[str, Any]) -> TableClustering:
    """The inverse of `TableClustering.save`."""
    features = tuple(
        Feature(
            str(each["name"]),
            each["levels"] and tuple(map(str, each["levels"])),
            *(float(each[key]) for key in ("fill", "shift", "spread", "height")),
        )
        for each in table["features"]
    )
    encoder = Encoder(features, table["scale"], table["missing"], table["dtype"])
    if encoder.starts[-1] != clustering.centers.shape[1]:
        raise ValueError("its columns do not match its centres")
    return TableClustering(
        clustering,
        encoder,
        [ClusterProfile(**each) for each in table["clusters"]],
        na=tuple(table["na"]),
        delimiter=table.get("delimiter"),
        **{name: table[name] for name in ("dropped", "filled", "skipped", "decimal")},
    )


def unencoded(clustering: Clustering, table: Table) -> TableClustering:
    """A fit of a bare matrix as a model for a table: by the names of its columns, or else for all in order."""
    d = clustering.centers.shape[1]
    if clustering.columns is None and table.width != d:
        raise ValueError(f"The model has {d} columns and no names for them, but the table has {table.width}.")
    return TableClustering(clustering, Encoder(tuple(Feature(str(name)) for name in clustering.columns or table.names)))


class Labelling:
    """One pass over a table that gives each batch with its labels, and keeps nothing but counts."""

    def __init__(self, model: TableClustering, table: Table, reading: Reading, engine: dict[str, Any]) -> None:
        self.model, self.table, self._engine = model, table, engine
        self.sizes, self.skipped = np.zeros(model.k, np.int64), 0
        self._gaps, self._unseen = np.zeros((2, len(model.columns)), np.int64)
        names, features = table.names, model.encoder.features
        if table.header is None and len(features) == table.width and set(model.columns) != set(names):
            raise ValueError(f"The table has no header, and the model's columns are matched by name: {model.columns}.")
        if len(places := locate(model.columns, names)) < len(features):
            raise ValueError(f"The table has one column for two of the model's, which are {model.columns}.")
        columns = [
            Column(
                feature.name,
                position,
                named=True,
                kind="category" if feature.levels else "number",
                levels={level_key(level): level for level in feature.levels or ()},
                closed=True,
            )
            for feature, position in zip(features, places, strict=True)
        ]
        self._reader = Reader(
            table, columns, replace(reading, na=model.na + reading.na), (model.delimiter, model.decimal)
        )

    def __iter__(self) -> Iterator[tuple[Batch, np.ndarray]]:
        encoder, start = self.model.encoder, 0
        categorical = np.array([feature.levels is not None for feature in encoder.features])
        for batch in self.table.batches():
            block = self._reader.read(batch, start)
            kept = encoder.complete_rows(block, start, self.table)
            labels = np.full(block.shape[1], -1, np.int32)
            if len(rows := encoder.encode(block[:, kept])):
                labels[kept] = self.model.clustering.predict(rows, **self._engine)
            self.sizes += np.bincount(labels[kept], minlength=len(self.sizes))
            self.skipped += len(labels) - len(rows)
            self._gaps += np.isnan(block[:, kept]).sum(1)
            self._unseen[categorical] += (block[categorical] == UNSEEN).sum(1)
            start += len(labels)
            yield batch, labels

    @property
    def notes(self) -> list[str]:
        """What there is to tell, once the pass is over."""
        notes = self._reader.assumptions()
        for name, gaps, unseen in zip(self.model.columns, self._gaps, self._unseen, strict=True):
            notes += [f"{name!r}: {counted(gaps, 'missing cell')} filled."] * bool(gaps)
            notes += [f"{name!r}: {counted(unseen, 'cell')} of a category that the fit never saw."] * bool(unseen)
        return notes
