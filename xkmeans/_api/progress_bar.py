"""A fit's progress, as a bar on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xkmeans._algorithms.progress import Progress

# The shares of a fit at which each stage begins and ends. They are those of a long one.
_STAGES = {"sampling": (0.0, 0.05), "seeding": (0.05, 0.1), "searching": (0.1, 0.6), "finishing": (0.6, 1.0)}
_HALFWAY_ITERATIONS = 5  # Nobody knows how long a descent will be, so the bar slows down as it goes on.
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class _Shown(Progress):
    """With several starts or ks, the bar begins again for each."""

    def __init__(self, bar: Any) -> None:
        self._bar, self._stage, self._iterations = bar, "sampling", 0
        self.tick = self._count

    def begin(self, stage: str) -> None:
        self._stage, self._iterations = stage, 0
        self._bar.n = _STAGES[stage][0]
        self._bar.set_postfix_str("", refresh=False)
        self._bar.set_description_str(f"k-means: {stage}")

    def reach(self, share: float) -> None:
        start, end = _STAGES[self._stage]
        self._bar.n = min(end, start + share * (end - start))
        self._bar.update(0)

    def _count(self, moved: int) -> None:
        if self._stage == "finishing":
            self._iterations += 1
            self._bar.set_postfix_str(f"iteration {self._iterations}, {moved:,} rows moved", refresh=False)
            self.reach(self._iterations / (self._iterations + _HALFWAY_ITERATIONS))


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress]:
    if not shown:
        yield Progress()
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watcher thread would outlive the fit.

    with Bar(desc="k-means", total=1, bar_format=_FORMAT, miniters=0) as bar:
        yield _Shown(bar)
        bar.n = 1
