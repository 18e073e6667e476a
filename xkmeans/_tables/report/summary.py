"""A table's clustering in words, for a terminal and for the report."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from xkmeans._api.choose_k import Choice
from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Feature
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.formatting import aligned, format_center, format_number, printable
from xkmeans._tables.wording import counted

HEADING_WIDTH = 12  # holds the longest heading, "Categories", and two spaces
DEFAULT_WIDTH = 100  # of a line, where no terminal says otherwise
SIZE_HEADS = ["cluster", "rows", "share", "what sets it apart"]

_SCALE_WORDINGS = {
    "standard": "standardised",
    "minmax": "scaled from 0 to 1",
    "robust": "scaled by median and interquartile range",
    "log": "logarithms, standardised",
    "none": "unscaled",
}
# These keep the summary to a few screens. The rest is in the JSON, the report and `.profile`.
_MOST_LISTED = 30
_MOST_CENTER_COLUMNS = 40
_MOST_CENTERS = 40
_MOST_NAME_CHARACTERS = 40
_MOST_CELL_CHARACTERS = 30


def summary(findings: Findings, width: int = DEFAULT_WIDTH) -> str:
    """The text that `print` and the command line show: sizes, centres, and how they were found."""
    sizes = [[str(cluster), *cells] for cluster, cells in enumerate(size_cells(findings))]
    lines = [headline(findings), ""]
    lines += [*aligned([SIZE_HEADS, *sizes], left=3), ""]
    lines += _center_lines(findings, width)
    for heading, text in facts(findings):
        indent = heading.ljust(HEADING_WIDTH)
        lines += textwrap.wrap(printable(text), width, initial_indent=indent, subsequent_indent=" " * HEADING_WIDTH)
    return "\n".join(lines)


def headline(findings: Findings) -> str:
    return f"{counted(findings.k, 'cluster')} in {counted(findings.n_rows, 'row')}"


def size_cells(findings: Findings) -> list[list[str]]:
    """For each cluster, its cells under `SIZE_HEADS` but for the first."""
    total = int(findings.sizes.sum())
    return [[f"{each.size:,}", f"{each.size / total:.1%}", each.distinctive] for each in findings.clusters]


def facts(findings: Findings) -> Iterator[tuple[str, str]]:
    """What was used, filled and left out, and how the fit went: a heading and a sentence each."""
    features = findings.encoder.features
    numbers = [feature.name for feature in features if not feature.levels]
    if numbers:
        yield "Numbers", f"{_listed(numbers)} ({_SCALE_WORDINGS[findings.encoder.scale]})"
    categories = [f"{feature.name} ({len(feature.levels)})" for feature in features if feature.levels]
    if categories:
        yield "Categories", _listed(categories)
    filled = [_about_filling(each, findings.filled[each.name]) for each in features if each.name in findings.filled]
    if filled:
        yield "Filled", _listed(filled)
    if findings.skipped:
        yield "Skipped", f"{counted(findings.skipped, 'row')} with missing cells, labelled -1"
    for reason, names in _by_reason(findings.dropped).items():
        yield "Left out", f"{_listed(names)} ({reason})"
    if findings.choice:
        yield "Chosen k", _about_choice(findings.choice)
    yield "Fit", _about_fit(findings.clustering)
    for note in findings.notes:
        yield "Note", note


def _listed(items: Sequence[str]) -> str:
    text = ", ".join(items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        text += f" and {len(items) - _MOST_LISTED:,} more"
    return text


def _about_filling(feature: Feature, count: int) -> str:
    filler = "no category" if feature.levels else f"the median, {format_number(feature.fill)}"
    return f"{feature.name} ({count:,} with {filler})"


def _by_reason(dropped: dict[str, str]) -> dict[str, list[str]]:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in dropped.items():
        names_by_reason.setdefault(reason, []).append(name)
    return names_by_reason


def _about_choice(choice: Choice) -> str:
    text = f"{choice.k}, of {choice.scores[0].k} to {choice.scores[-1].k}"
    silhouette = next(score.silhouette for score in choice.scores if score.k == choice.k)
    if not math.isnan(silhouette):
        text += f", has the highest silhouette ({silhouette:.2f})"
    if choice.elbow is not None:
        text += f"; the elbow is at {choice.elbow}"
    return text


def _about_fit(fit: Clustering) -> str:
    outcome = f"{fit.metric.name} inertia {format_number(fit.inertia)} after {counted(fit.n_iter, 'iteration')}"
    return f"{outcome} ({fit.stop_reason}); {fit.backend} backend, {fit.kernels} kernels"


def _center_lines(findings: Findings, width: int) -> list[str]:
    """The centres, with a column for each cluster, in as many tables as the width calls for."""
    if findings.k > _MOST_CENTERS:
        return ["The centres of so many clusters are in --json, the report and .profile.", ""]
    names = findings.columns[:_MOST_CENTER_COLUMNS]
    name_column = ["centre", *(name[:_MOST_NAME_CHARACTERS] for name in names)]
    columns = []
    for number, cluster in enumerate(findings.clusters):
        cells = [format_center(cluster, name) for name in names]
        shortened = [textwrap.shorten(cell, _MOST_CELL_CHARACTERS, placeholder="...") for cell in cells]
        columns.append([f"cluster {number}", *shortened])

    room = width - max(map(len, name_column))
    column_width = max(len(cell) for column in columns for cell in column) + len("  ")
    per_table = max(1, room // column_width)
    lines = []
    for start in range(0, findings.k, per_table):
        rows = list(zip(name_column, *columns[start : start + per_table], strict=True))
        lines += [*aligned(rows, left=0), ""]
    n_hidden = len(findings.columns) - len(names)
    if n_hidden:
        lines += [f"--json, the report and .profile have {counted(n_hidden, 'more column')}.", ""]
    return lines
