"""The portable forms of the two hot loops over sparse rows. A *table* has a row for each of their columns."""

import numpy as np

from xkmeans._core.device import Array, Device, to_host
from xkmeans._core.sparse import CellRuns


def multiply(rows: CellRuns, table: np.ndarray) -> np.ndarray:
    """`rows @ table`, whose terms may be added in any order."""
    return rows.as_array(len(table)) @ table


def multiply_on(device: Device, rows: CellRuns, table: Array) -> np.ndarray:
    """The same for a table on any device. Rows of about one length go together, padded with zeros."""
    xp, width = device.xp, table.shape[1]
    lengths, products = np.diff(rows.edges), np.zeros((rows.n, width))
    octaves = np.frexp(lengths)[1]
    for octave in np.unique(octaves[lengths > 0]).tolist():
        alike = np.flatnonzero(octaves == octave)
        steps = np.arange(lengths[alike].max())
        for slab in device.slabs(len(alike), len(steps) * width):
            some = alike[slab]
            is_stored = steps < lengths[some, None]
            places = (rows.edges[some, None] + steps) * is_stored
            values = device.put(rows.values[places] * is_stored)
            met = xp.take(table, device.put(rows.columns[places].ravel(), device.index_dtype), axis=0)
            products[some] = to_host(xp.sum(xp.reshape(met, (*places.shape, width)) * values[:, :, None], axis=1))
    return products


def carry(rows: CellRuns, clusters: np.ndarray, weights: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Add each row, times its weight, to its cluster's column of a table of whole numbers.

    Returns each row's dot product with that column before all of it, plus that after.
    """
    cells = table.reshape(-1)
    places = rows.columns.astype(np.intp) * table.shape[1] + rows.spread(clusters)
    before = cells[places]
    np.add.at(cells, places, rows.values * rows.spread(weights))
    return rows.row_sums(rows.values * (before + cells[places]))
