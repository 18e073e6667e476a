"""The first pass over a table: it settles which columns are used. Later passes take their blocks from here."""

import difflib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._core.device import HOST
from xkmeans._core.inputs import as_weights
from xkmeans._data.budget import Store
from xkmeans._tables.columns import Column, Reader, level_key
from xkmeans._tables.table import Reading, Table
from xkmeans._tables.wording import counted


@dataclass(frozen=True)
class Selection:
    """The columns that a user named, for one purpose or another."""

    columns: Any = None
    exclude: Any = ()
    categorical: Any = ()
    weight: str | None = None

    def apply(self, table: Table) -> list[Column]:
        """A record for each column of a table."""
        names = table.names
        columns = [Column(name, at) for at, name in enumerate(names)]
        if self.columns is not None:
            for column in columns:
                column.dropped = "not among the columns asked for"
            for at in locate(self.columns, names):
                columns[at].dropped, columns[at].named = None, True
        for at in locate(self.categorical, names):
            columns[at].kind, columns[at].named, columns[at].keeps_na = "category", True, True
        for column in columns:
            if not column.named and re.fullmatch(r"cluster(_\d+)?", column.name, re.IGNORECASE):
                column.dropped = column.dropped or "labels from an earlier clustering"
            elif not column.named and column.name in table.index_names:
                column.dropped = "the index"
        for at in locate(self.exclude, names):
            columns[at].dropped = "excluded"
        return columns


def locate(wanted: Any, names: list[str]) -> list[int]:
    """Where each wanted name stands. Case and padding count only where they tell two columns apart."""
    exact = {name: at for at, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        loose.setdefault(level_key(name), []).append(at)
    places = []
    for name in map(str, [wanted] if isinstance(wanted, str) else wanted):
        found = [exact[name]] if name in exact else loose.get(level_key(name), [])
        if len(found) != 1:
            near = difflib.get_close_matches(name, names, 1)
            listed = ", ".join(map(repr, names[:30])) + ", ..." * (len(names) > 30)
            hint = f"Did you mean {near[0]!r}?" if near else f"It has {listed}."
            raise ValueError(f"The table has no column {name!r}. {hint}")
        places += found
    return list(dict.fromkeys(places))


class Ranges:
    """For each column, over the blocks so far: its cells' count, least and greatest, and signs of an id."""

    def __init__(self, width: int) -> None:
        self.count, self.total = np.zeros(width, np.int64), np.zeros(width)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.distinct = np.ones(width, bool)  # whole numbers, no two alike within a block

    def add(self, block: np.ndarray) -> None:
        self.count += block.shape[1] - np.isnan(block).sum(1)
        self.low, self.high = np.fmin(self.low, np.fmin.reduce(block, 1)), np.fmax(self.high, np.fmax.reduce(block, 1))
        for at in np.flatnonzero(self.distinct):
            values = np.sort(block[at][~np.isnan(block[at])])
            whole = (values == np.floor(values)).all() and (np.abs(values) < 1e30).all()
            self.distinct[at] = whole and (values[1:] != values[:-1]).all()
            self.total[at] += values.sum() if whole else 0

    def id_reason(self, at: int) -> str | None:
        count, low, high = int(self.count[at]), float(self.low[at]), float(self.high[at])
        if not self.distinct[at] or count < 3:
            return None
        consecutive = high - low + 1 == count and np.isclose(self.total[at], (low + high) / 2 * count, 1e-12)
        if consecutive and (low in (0, 1) or count >= 20):
            return "an id: it counts the rows"
        if count >= 20 and low >= 1e7 and len(f"{low:.0f}") == len(f"{high:.0f}") and (low >= 1e9 or high < 1.1 * low):
            return "an id: long whole numbers, all different"
        return None


class Survey:
    """A table's used columns. Their blocks are kept while they fit the budget, and otherwise read again."""

    def __init__(self, table: Table, selection: Selection, reading: Reading, store: Store, progress: bool) -> None:
        self.table, self.store, self.progress = table, store, progress
        self.all_columns = selection.apply(table)
        candidates = self.all_columns
        if selection.columns is not None:
            candidates = [self.all_columns[at] for at in locate(selection.columns, table.names)]
        self._weight = None
        if selection.weight is not None:
            (at,) = locate(selection.weight, table.names)
            self._weight = Column(table.names[at], at, named=True, kind="number", role="the weights")
            if not self.all_columns[at].named:
                self.all_columns[at].dropped = "the weights"
        self.reader = Reader(table, [*candidates, *filter(None, [self._weight])], reading)
        self.n = 0
        self.hints: list[str] = []
        self._held: list[np.ndarray] | None = []
        self._given_weights: np.ndarray | None = None
        self._missing_codes: dict[str, float | None] = {}  # by column, as the first batch suggests
        self._settle(self._first_pass())

    def _first_pass(self) -> Ranges:
        reader, ranges = self.reader, None
        for batch in shown(self.table.batches(), "reading", self.progress):
            block = reader.read(batch, self.n)
            if ranges is None:
                live = [at for at, column in enumerate(reader.columns) if not column.dropped]
                reader.columns, block, ranges = [reader.columns[at] for at in live], block[live], Ranges(len(live))
                self._missing_codes = {
                    column.name: _likely_missing_code(values)
                    for column, values in zip(reader.columns, block, strict=True)
                    if column.kind == "number"
                }
            ranges.add(block)
            self.n += block.shape[1]
            if self._held is not None and block.nbytes <= self.store.left:
                self._held.append(self._kept(block))
            else:
                self._held = None
        if ranges is None:
            raise ValueError("The table has no rows.")
        return ranges

    def _kept(self, block: np.ndarray) -> np.ndarray:
        kept = self.store.empty(block.shape, block.dtype)
        kept[...] = block
        return kept

    def _settle(self, ranges: Ranges) -> None:
        columns = self.reader.columns
        for at, column in enumerate(columns):
            if column is not self._weight:
                column.dropped = column.dropped or self._reason_to_drop(column, ranges, at)
        live = [at for at, column in enumerate(columns) if not column.dropped]
        self.reader.columns = [columns[at] for at in live]
        self.columns = [column for column in self.reader.columns if column is not self._weight]
        self.dropped = {column.name: column.dropped for column in self.all_columns if column.dropped}
        if not self.columns:
            reasons = ", ".join(f"{name!r} ({reason})" for name, reason in list(self.dropped.items())[:8])
            raise ValueError(f"No column can be clustered: {reasons}. Name the columns to use (--columns).")
        self.gaps = self.n - ranges.count[live][: len(self.columns)]
        recodings = {at: _sort_levels(column) for at, column in enumerate(self.columns) if column.kind == "category"}
        for index, block in enumerate(held := self._held or []):
            if len(live) < len(block):
                held[index] = block = self._kept(block[live])
            for at, recoding in recodings.items():
                block[at] = recoding[np.nan_to_num(block[at], nan=-1).astype(np.intp)]
        self._hint_at_missing_codes()

    def _hint_at_missing_codes(self) -> None:
        suspects: dict[float, list[str]] = {}
        for column in self.columns:
            if code := self._missing_codes.get(column.name):
                suspects.setdefault(code, []).append(column.name)
        for code, names in suspects.items():
            where = repr(names[0]) + f" and {counted(len(names) - 1, 'more column')}" * (len(names) > 1)
            self.hints.append(
                f"{code:.0f} in {where} looks like a code for missing. "
                f"If so, pass --na={code:.0f} (in Python, na=[{code:.0f}])."
            )

    def _reason_to_drop(self, column: Column, ranges: Ranges, at: int) -> str | None:
        if not ranges.count[at]:
            if column.named:
                raise ValueError(f"Column {column.name!r} is empty.")
            return "empty"
        if column.named:
            return None
        if ranges.low[at] == ranges.high[at]:
            if ranges.count[at] == self.n:
                return "constant"
            value = next(iter(column.levels.values()), f"{ranges.low[at]:g}")
            return f"only {value!r} and missing cells" + "; name it as categorical to use it" * bool(column.levels)
        if column.suspect and ranges.high[at] >= column.suspect[1]:
            return column.suspect[0]
        if column.kind == "category":
            return "an id or name: all different" if len(column.levels) == ranges.count[at] > 2 else None
        if self.table.plain_matrix:
            return None
        unnamed = column.position == 0 and self.table.header is not None and not self.table.header[0].strip()
        if ranges.distinct[at] and (unnamed or re.fullmatch(r"Unnamed: 0(\.\d+)*", column.name)):
            return "a saved index"
        return ranges.id_reason(at)

    def weigh(self, weights: Any) -> None:
        """Give the rows weights from outside the table."""
        self._given_weights = as_weights(weights, getattr(self.table, "frame", None), self.n, HOST)

    @property
    def weighted(self) -> bool:
        return self._weight is not None or self._given_weights is not None

    def blocks(self, task: str) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
        """For each batch: its first row's index, the used columns, and the weights if there are any."""
        start = stop = 0
        source: Iterable[Any] = self.table.batches() if self._held is None else self._held
        for item in shown(source, task, self.progress and self._held is None):
            block = self.reader.read(item, start) if self._held is None else item
            stop = start + block.shape[1]
            if stop > self.n:
                break
            weights = None if self._given_weights is None else self._given_weights[start:stop]
            if self._weight is not None:
                block, weights = block[:-1], block[-1]
            if weights is not None and len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
                place = self.table.place(start + int(bad[0]))
                raise ValueError(f"The weight of {place} is {weights[bad[0]]:g}; it cannot be negative or missing.")
            yield start, block, weights
            start = stop
        if stop != self.n:
            raise ValueError("The table changed while it was being read.")


def _sort_levels(column: Column) -> np.ndarray:
    """Number a category's levels alphabetically, whatever the order of the rows. Returns each old code's new one."""
    ranks = {key: rank for rank, key in enumerate(sorted(column.levels))}
    recoding = np.array([*(ranks[key] for key in column.levels), np.nan])
    column.levels, column.closed = dict(sorted(column.levels.items())), True
    return recoding


def _likely_missing_code(values: np.ndarray) -> float | None:
    """A round extreme, such as -200 or 9999, that is repeated and stands far from the other values."""
    values = values[~np.isnan(values)]
    for code in (values.min(), values.max()) if len(values) else ():
        if code == np.floor(code) and re.fullmatch(r"-?9{3,}|-9+|-[1-9]00+", f"{code:.0f}"):
            rest = values[values != code]
            if len(values) - len(rest) >= 2 and len(np.unique(rest)) > 2:
                gap = np.abs(rest - code).min()
                if (code < 0 <= rest.min() and code < -9) or gap > np.ptp(rest) / 2:
                    return float(code)
    return None


def shown(
    batches: Iterable[Any], task: str, progress: bool, rows: Callable[[Any], int] = lambda batch: len(batch[0])
) -> Iterator[Any]:
    """Pass batches on, counting their rows on standard error once that has taken a second."""
    if not progress:
        yield from batches
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watcher thread would outlive the call.

    with Bar(desc=task, unit=" rows", unit_scale=True, delay=1, leave=False, file=sys.stderr) as bar:
        for batch in batches:
            yield batch
            bar.update(rows(batch))
