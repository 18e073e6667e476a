"""A table's clustering in words, for a terminal and for the report."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xkmeans._tables.profile import ClusterProfile
from xkmeans._tables.wording import counted

if TYPE_CHECKING:
    from xkmeans._tables.model import TableClustering

_SCALED = {
    "standard": "standardised",
    "minmax": "scaled from 0 to 1",
    "robust": "scaled by median and interquartile range",
    "log": "logarithms, standardised",
    "none": "unscaled",
}
_MOST_NAMES = 30
_MOST_LINES = 40


def printable(text: str) -> str:
    """A user's text without the control characters that a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def number(value: float) -> str:
    """About four digits, and no exponent for an everyday amount."""
    if value == 0 or not 1e-3 <= abs(value) < 1e15:
        return f"{value:.4g}"
    return f"{value:,.{0 if value == round(value) else max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def center_cell(cluster: ClusterProfile, name: str) -> str:
    value = cluster.center[name]
    return f"{value} {cluster.shares[name]:.0%}" if isinstance(value, str) else "" if value is None else number(value)


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_NAMES]) + f" and {len(items) - _MOST_NAMES:,} more" * (len(items) > _MOST_NAMES)


def headline(model: "TableClustering") -> str:
    return f"{counted(model.k, 'cluster')} in {counted(model.n_rows, 'row')}"


def facts(model: "TableClustering") -> list[tuple[str, str]]:
    """What was used, filled and left out, and how the fit went: a heading and a sentence each."""
    fit, features = model.clustering, model.encoder.features
    lines = []
    if numbers := [each.name for each in features if not each.levels]:
        lines.append(("Numbers", f"{_some(numbers)} ({_SCALED[model.encoder.scale]})"))
    if categories := [f"{each.name} ({len(each.levels)})" for each in features if each.levels]:
        lines.append(("Categories", _some(categories)))
    fills = {each.name: "no category" if each.levels else f"the median, {number(each.fill)}" for each in features}
    if model.filled:
        lines.append(("Filled", _some([f"{name} ({n:,} with {fills[name]})" for name, n in model.filled.items()])))
    if model.skipped:
        lines.append(("Skipped", f"{counted(model.skipped, 'row')} with missing cells, labelled -1"))
    reasons: dict[str, list[str]] = {}
    for name, reason in model.dropped.items():
        reasons.setdefault(reason, []).append(name)
    lines += [("Left out", f"{_some(names)} ({reason})") for reason, names in reasons.items()]
    if choice := model.choice:
        score = next(each.silhouette for each in choice.scores if each.k == choice.k)
        tried = f"{choice.k}, of {choice.scores[0].k} to {choice.scores[-1].k}"
        tried += f", has the highest silhouette ({score:.2f})" * (score == score)
        lines.append(("Chosen k", tried + f"; the elbow is at {choice.elbow}" * (choice.elbow is not None)))
    outcome = f"{fit.metric.name} inertia {number(fit.inertia)} after {counted(fit.n_iter, 'iteration')}"
    lines.append(("Fit", f"{outcome} ({fit.stop_reason}); {fit.backend} backend, {fit.kernels} kernels"))
    return lines + [("Note", note) for note in model.notes]


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Rows in columns, of which only number `left` is aligned on the left."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[at]) if at == left else cell.rjust(widths[at]) for at, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def summary(model: "TableClustering", width: int = 100) -> str:
    lines = [headline(model), ""]
    total = int(model.sizes.sum())
    rows = [[str(j), f"{c.size:,}", f"{c.size / total:.1%}", c.distinctive] for j, c in enumerate(model.clusters)]
    lines += [*aligned([["cluster", "rows", "share", "what sets it apart"], *rows], left=3), ""]
    lines += _centers(model, width)
    for heading, text in facts(model):
        lines += textwrap.wrap(printable(text), width, initial_indent=f"{heading:12}", subsequent_indent=" " * 12)
    return "\n".join(lines)


def _centers(model: "TableClustering", width: int) -> list[str]:
    """A column for each cluster, in as many tables as the width calls for."""
    names = model.columns[:_MOST_LINES]
    if model.k > _MOST_LINES:
        return ["The centres of so many clusters are in --json, the report and .profile.", ""]
    columns = [
        [f"cluster {j}", *(textwrap.shorten(center_cell(cluster, name), 30, placeholder="...") for name in names)]
        for j, cluster in enumerate(model.clusters)
    ]
    first = ["centre", *(name[:40] for name in names)]
    across = max(1, (width - max(map(len, first))) // (2 + max(len(cell) for each in columns for cell in each)))
    lines = []
    for start in range(0, model.k, across):
        lines += [*aligned(list(zip(first, *columns[start : start + across], strict=True)), left=0), ""]
    more = len(model.columns) - len(names)
    return lines + [f"--json, the report and .profile have {counted(more, 'more column')}.", ""] * bool(more)
