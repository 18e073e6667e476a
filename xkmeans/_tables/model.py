"""What `cluster_table` returns."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xkmeans._api.model_file import write_model
from xkmeans._core.checks import check_options
from xkmeans._core.guest import cached_property, own_error_state
from xkmeans._data.budget import memory_budget
from xkmeans._kernels.dispatch import Engine
from xkmeans._tables.labelling import Labelling
from xkmeans._tables.read.names import unused_name
from xkmeans._tables.read.opening import open_table
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.summary import summary
from xkmeans._tables.saving import table_to_json

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class TableClustering(Findings):
    """The result of `cluster_table`. `print` it for a summary.

    Attributes:
        labels: Each row's cluster, in the table's own kind of column; -1 for a skipped row. None once loaded.
        dropped: For each column that was left out, why.
        filled: For each used column that had gaps, how many.
        wild: For each column whose wild values were capped, their rows: by pandas index, or else by position from 0.
        skipped: The number of rows that were skipped for their gaps.
        notes: What was assumed about the file, and what to look into. `warnings` has those that bear on the result.
        clusters: A record of each cluster; `profile` has them as a frame. `overall` is that of the whole table.
        choice: The scores of each k, if k was chosen.
        clustering: The fit of the encoded matrix, with its history, backend and kernels.
    """

    @cached_property
    def centers(self) -> "pandas.DataFrame":
        """Each cluster's centre in the table's units, with the commonest level of each category."""
        return _frame_by_cluster([cluster.center for cluster in self.clusters])

    @cached_property
    def typical(self) -> "pandas.DataFrame":
        """The used cells of the row nearest each centre."""
        return _frame_by_cluster([cluster.typical or {} for cluster in self.clusters])

    @property
    def names(self) -> list[str]:
        """A short name for each cluster, from its traits."""
        return [cluster.name or cluster.distinctive for cluster in self.clusters]

    @property
    def members(self) -> list[list[str]]:
        """For each cluster, the names of up to 300 of its rows, the most typical first."""
        return [list(cluster.members) for cluster in self.clusters]

    @property
    def stability(self) -> np.ndarray:
        """For each cluster, how well it comes back on resampled rows; see `xkmeans.stability`."""
        return np.array([cluster.stability for cluster in self.clusters], float)

    @cached_property
    def profile(self) -> "pandas.DataFrame":
        """A row for each cluster: `size`, `share`, its centre, the other columns' averages, what is `distinctive`,
        its `typical_row`, `name` and `stability`, and its `typical_name` if the rows have names.

        A column of the table that has one of those names keeps it, and the profile's gets a `cluster_` in front.
        """
        used = {*self.columns, *(feature.name for feature in self.described)}
        total = int(self.sizes.sum())

        def own(name: str) -> str:
            return unused_name(f"cluster_{name}", used) if name in used else name

        records = [
            {
                own("size"): cluster.size,
                own("share"): cluster.size / total,
                **cluster.center,
                **cluster.described,
                own("distinctive"): cluster.distinctive,
                own("typical_row"): cluster.typical_row,
                own("name"): name,
                own("stability"): cluster.stability,
                **({own("typical_name"): cluster.members[0]} if cluster.members else {}),
            }
            for cluster, name in zip(self.clusters, self.names, strict=True)
        ]
        return _frame_by_cluster(records)

    @own_error_state
    def predict(self, table: Any, *, distances: bool = False, **options: Any) -> Any:
        """The cluster of each row of a frame or file, whose columns are matched by name.

        The stored scaling and rule for gaps apply. A category that the fit never saw is equally far from all
        that it did. Options are `backend`, `kernels`, `n_threads`, `memory` and those for reading a file.

        With `distances`, it returns the labels and each row's distance to its centre, in the scaled space.

        Warns:
            UserWarning: If a column lies far outside the range that was fitted.
        """
        check_options("predict", options, ["distances", *Engine.__dataclass_fields__, *ReadOptions.names()])
        read_options, predict_options = ReadOptions.split_from(options)
        budget = memory_budget(predict_options.pop("memory", None))
        opened = open_table(table, read_options)
        labelling = Labelling(self, opened, read_options, predict_options, distances)
        columns = tuple(map(opened.as_column, labelling.whole_columns(budget), ("cluster", "distance")))
        for message in labelling.warnings:
            warnings.warn(message, stacklevel=3)
        return columns if distances else columns[0]

    @own_error_state
    def plot(self, kind: str = "clusters", *, columns: Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draw one picture and return its axes, or for "overview" four and return their figure.

        Args:
            kind: "clusters", "profile", "elbow", "silhouette", "silhouettes", "restarts", "convergence" or "overview".
            columns: The two columns on which clusters are drawn, in place of a projection.
            ax: Where to draw: matplotlib axes, or four of them for "overview".
        """
        from xkmeans._tables.report.pictures import draw  # matplotlib is slow to import.

        return draw(self, kind, columns, ax)

    @own_error_state
    def report(self, path: str | os.PathLike[str], *, columns: Sequence[str] | None = None, title: str = "") -> None:
        """Write one self-contained HTML page of the summary and the pictures."""
        from xkmeans._tables.report.page import write_page  # matplotlib is slow to import.

        write_page(self, path, columns, title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that `xkmeans.load` opens. It holds no row of the table."""
        write_model(path, vars(self.clustering), table_to_json(self))

    def __repr__(self) -> str:
        return summary(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"wild": {}} | state)
        if "glimpse" in state:  # the name of `sample` in pickles of version 0.1.0
            vars(self)["sample"] = vars(self).pop("glimpse")


def _frame_by_cluster(records: list[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(records, pandas.RangeIndex(len(records), name="cluster"))
