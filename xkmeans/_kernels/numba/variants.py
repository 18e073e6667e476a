"""What the Numba kernels are compiled for. This module does not import Numba."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkmeans._core.metrics import Metric
from xkmeans._core.storage import storage_of

NAME_PREFIX = "numba"

# What is compiled together.
FIT = "fit"  # all that fits and `predict` need
PAIRS = "pairs"  # distances between all pairs, which read a table in any order alike
SKETCH = "sketch"  # what a default fit of many clusters needs besides
SHORTLISTS = "shortlists"  # each row's nearest few centres
SPARSE = "sparse"  # the loops over sparse rows, which are the same for all tables

# How a table lies in memory.
BY_ROW = "rows"  # Each row is contiguous, though the rows may lie apart, as in a slice of the columns.
STRIDED = "strided"  # any other way; column-major, as frames are, is the quickest

Entries: TypeAlias = dict[Any, Callable[..., Any]]  # for each kernel of a variant, the function that runs it


class CpuVariant(NamedTuple):
    """The numbers of rows, columns and clusters play no part, nor do weights. Cosine shares Euclidean's."""

    job: str
    dtype: str  # the name of a `StorageType`
    order: str
    p: float
    gaps: bool = False

    @classmethod
    def of(cls, job: str, X: np.ndarray, metric: Metric) -> "CpuVariant":
        is_by_row = X.strides[1] == X.itemsize or X.shape[1] == 1
        return cls(job, storage_of(X).name, BY_ROW if is_by_row and job != PAIRS else STRIDED, metric.p, metric.gaps)

    @classmethod
    def named(cls, name: str) -> "CpuVariant":
        _, job, dtype, order, p, gaps = name.split("_")
        return cls(job, dtype, order, float(p), gaps == "True")

    @property
    def name(self) -> str:
        return "_".join(map(str, (NAME_PREFIX, *self)))


SPARSE_VARIANT = CpuVariant(SPARSE, "float64", BY_ROW, 2.0)
