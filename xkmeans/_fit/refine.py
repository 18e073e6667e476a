"""The search past a local optimum."""


import numpy as np

from xkmeans._fit.lloyd import Limits
from xkmeans._fit.partition import Partition
from xkmeans._rows.memory import MemoryRows


def refined(
    rows: MemoryRows, partition: Partition, limits: Limits, effort: float, table_rows: int, rng: np.random.Generator
) -> np.ndarray | None:
    return None


def settle(partition: Partition, limits: Limits, cost: float, tol: float) -> Limits:
    return limits
