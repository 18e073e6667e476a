"""The options of `kmeans` that steer a fit, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._algorithms.seeding import INITS
from xkmeans._core.checks import check_amount, check_choice, check_count
from xkmeans._data.rows import Rows

MOST_CLUSTERS = 1 << 22  # Screens carry a label in a float32.
_USUAL_PASSES = 20  # Bounds make the passes after these nearly free.
_CENTERS_IN_OVERHEAD = 8  # Reading a row and moving it costs about as much as comparing it with this many centres.


@dataclass(frozen=True)
class Options:
    """`kmeans` describes each; `k` is its `n_clusters`."""

    k: int
    init: Any = "k-means++"
    n_init: int = 1
    refine: Any = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    progress: bool = False

    def __post_init__(self) -> None:
        if check_count("n_clusters", self.k) > MOST_CLUSTERS:
            raise ValueError(f"n_clusters is {self.k:,}; the limit is {MOST_CLUSTERS:,}.")
        object.__setattr__(self, "k", int(self.k))
        if isinstance(self.init, str) or self.init is None:
            check_choice("init", self.init, INITS)
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_amount("tol", self.tol)
        if isinstance(self.refine, str):
            check_choice("refine", self.refine, ("auto",))
        elif not isinstance(self.refine, bool | np.bool_):
            check_amount("refine", self.refine)

    @property
    def effort(self) -> float:
        """How hard to search past the first local optimum; 1 is the default."""
        if isinstance(self.refine, str):
            return 0.0 if self.given_start else 1.0
        return float(self.refine)

    @property
    def given_start(self) -> bool:
        """Whether `init` is the centres themselves."""
        return not isinstance(self.init, str) and not callable(self.init)

    @property
    def comparisons(self) -> float:
        """Roughly how many centres the whole fit compares each row with. It only sizes the job."""
        passes = self.n_init * min(self.max_iter, _USUAL_PASSES) * (1 + self.effort)
        return (self.k + _CENTERS_IN_OVERHEAD) * passes


def check_fittable(rows: Rows, k: int) -> None:
    if rows.n < k:
        raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}: there are more clusters than rows.")
    rows.survey.check_for_fit(rows.metric)
