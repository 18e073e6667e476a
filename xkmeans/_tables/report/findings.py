"""What is known about a table's clusters, as plain data. The summary, the pictures and the page are made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xkmeans._api.choose_k import Choice
from xkmeans._api.result import Clustering
from xkmeans._core.guest import cached_property
from xkmeans._tables.encode.encoder import Encoder, Feature
from xkmeans._tables.report.profile import ClusterProfile
from xkmeans._tables.report.sample import RowSample
from xkmeans._tables.report.sweep import sweep_sample


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The data of a `TableClustering`, which documents the public fields and adds what a user can do with them."""

    clustering: Clustering
    encoder: Encoder
    clusters: Sequence[ClusterProfile] = ()
    labels: Any = None
    dropped: dict[str, str] = field(default_factory=dict)
    filled: dict[str, int] = field(default_factory=dict)
    skipped: int = 0
    notes: tuple[str, ...] = ()
    choice: Choice | None = None
    sample: RowSample | None = None  # None once loaded
    overall: ClusterProfile | None = None  # of the whole table. A model of format 1 has none.
    described: tuple[Feature, ...] = ()  # the columns that were not clustered, but are in the profile
    warnings: tuple[str, ...] = ()  # those of the notes that bear on the result
    wild: dict[str, list[Any]] = field(default_factory=dict)
    name_column: str | None = None
    # How the fitted table was written, which a later one may need to be read:
    na: tuple[str, ...] = ()
    decimal: str | None = None
    delimiter: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that were used."""
        return [feature.name for feature in self.encoder.features]

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.clustering.centers)

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each cluster."""
        return self.clustering.sizes

    @property
    def n_rows(self) -> int:
        """The number of rows in the table, skipped ones too."""
        return int(self.sizes.sum()) + self.skipped

    @property
    def inertia(self) -> float:
        """The cost of the clusters in the encoded, scaled matrix."""
        return self.clustering.inertia

    @property
    def with_overall(self) -> list[ClusterProfile]:
        """The clusters' profiles, and then the whole table's."""
        return [*self.clusters, *filter(None, [self.overall])]

    @cached_property
    def scores_by_k(self) -> Choice:
        """`choice`, or if k was given, the like of it for a sample of the rows."""
        return self.choice or sweep_sample(sample_of(self), self.clustering)


def sample_of(findings: Findings) -> RowSample:
    """The sample of rows, for a picture that cannot do without."""
    if findings.sample is None:
        raise ValueError("A model file holds no rows, so only 'profile', 'restarts' and 'convergence' can be drawn.")
    return findings.sample
