"""A table's clustering in words, for a terminal and for the report."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from xkmeans._api.choose_k import Choice
from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Feature
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.formatting import aligned, format_center, format_number, format_value, printable
from xkmeans._tables.report.profile import ClusterProfile
from xkmeans._tables.wording import counted, listed

HEADING_WIDTH = 12  # holds the longest heading, "Categories", and two spaces
DEFAULT_WIDTH = 100  # of a line, where no terminal says otherwise

_SCALE_WORDINGS = {
    "auto": "standardised",
    "standard": "standardised",
    "minmax": "scaled from 0 to 1",
    "robust": "scaled by median and interquartile range",
    "log": "logarithms, standardised",
    "none": "unscaled",
}
_CHOICE_WORDINGS = {  # Each is followed by the silhouette.
    "silhouette": "has the best silhouette",
    "elbow": "is where the cost stops falling fast, and has a fair silhouette",
    "stable": "is the finest stable split, though of no high silhouette",
    "least unstable": "is the least unstable split, and of no high silhouette",
}
# These keep the summary to a few screens. The rest is in the JSON, the report and `.profile`.
_MOST_LISTED = 30
_MOST_CENTER_COLUMNS = 40
_MOST_CENTERS = 40
_MOST_MEMBERS = 6
_MOST_NAME_CHARACTERS = 40
_MOST_CELL_CHARACTERS = 30


def summary(findings: Findings, width: int = DEFAULT_WIDTH) -> str:
    """The text that `print` and the command line show: the clusters, any warning, and how they were found."""

    def paragraphs(headed: Iterable[tuple[str, str]]) -> list[str]:
        lines = []
        for heading, text in headed:
            indents = {"initial_indent": heading.ljust(HEADING_WIDTH), "subsequent_indent": " " * HEADING_WIDTH}
            lines += textwrap.TextWrapper(width, **indents).wrap(printable(text))  # type: ignore[arg-type]
        return [*lines, ""] if lines else []

    segments = segment_rows(findings)
    words = [at for at, head in enumerate(segments[0]) if head in ("name", "what sets it apart")]
    lines = [headline(findings), "", *aligned(segments, left=words), ""]
    lines += paragraphs(("Warning", text) for text in findings.warnings)
    lines += _center_lines(findings, width)
    named = [(number, each) for number, each in enumerate(findings.clusters[:_MOST_CENTERS]) if each.members]
    lines += paragraphs((f"Cluster {at}", listed(each.members, _MOST_MEMBERS, each.size)) for at, each in named)
    return "\n".join(lines + paragraphs(facts(findings))).rstrip()


def headline(findings: Findings) -> str:
    return f"{counted(findings.k, 'cluster')} in {counted(findings.n_rows, 'row')}"


def segment_rows(findings: Findings) -> list[list[str]]:
    """A row of heads, and one for each cluster. A column with nothing in it is left out."""
    clusters, total = findings.clusters, int(findings.sizes.sum())
    columns = [
        ["cluster", *map(str, range(len(clusters)))],
        ["name", *(each.name for each in clusters)],
        ["rows", *(f"{each.size:,}" for each in clusters)],
        ["share", *(f"{each.size / total:.1%}" for each in clusters)],
        ["stability", *("" if each.stability is None else f"{each.stability:.2f}" for each in clusters)],
        ["what sets it apart", *(each.distinctive for each in clusters)],
    ]
    return [list(row) for row in zip(*(column for column in columns if any(column[1:])), strict=True)]


def facts(findings: Findings) -> Iterator[tuple[str, str]]:
    """What was used, missing and left out, and how the fit went: a heading and a sentence each."""
    encoder = findings.encoder
    if numbers := [each.name for each in encoder.features if not (each.levels or each.log_unit or each.vector)]:
        yield "Numbers", f"{_listed(numbers)} ({_SCALE_WORDINGS[encoder.scale]})"
    if widths := Counter(each.vector for each in encoder.features if each.vector):
        scaling = (
            "each scaled as a whole"
            if any(each.vector and each.spread != 1 for each in encoder.features)
            else "unscaled"
        )
        yield "Vectors", f"{_listed([f'{name} ({width:,} numbers)' for name, width in widths.items()])}, {scaling}"
    if amounts := [each.name for each in encoder.features if each.log_unit]:
        yield "Log scale", f"{_listed(amounts)} (skewed amounts: logarithms, standardised)"
    categories = [each for each in encoder.features if each.levels and not each.is_flag]
    if categories:
        yield "Categories", _listed([f"{each.name} ({len(each.levels or ())})" for each in categories])
    if flags := [each.name for each in encoder.features if each.is_flag]:
        yield "Yes/no", f"{_listed(flags)} (written as 0 and 1)"
    yield from _about_gaps(findings)
    for reason, names in _by_reason(findings.dropped).items():
        yield "Left out", f"{_listed(names)} ({reason})"
    if findings.name_column:
        yield "Names", f"from {findings.name_column}"
    if findings.choice:
        yield "Chosen k", _about_choice(findings.choice)
    yield "Fit", _about_fit(findings.clustering)
    for note in findings.notes:
        if note not in findings.warnings:
            yield "Note", note


def _listed(items: Sequence[str]) -> str:
    return listed(items, _MOST_LISTED)


def _about_gaps(findings: Findings) -> Iterator[tuple[str, str]]:
    gaps = [(each, findings.filled[each.name]) for each in findings.encoder.features if each.name in findings.filled]
    is_ignored = findings.encoder.missing == "ignore"
    if gaps and is_ignored:
        counts = _listed([f"{feature.name} ({count:,})" for feature, count in gaps])
        yield "Missing", f"{counts}; each row is compared over the cells that it has"
    elif gaps:
        yield "Filled", _listed([_about_filling(*each) for each in gaps])
    if findings.skipped:
        why = "no cell to compare" if is_ignored else "missing cells"
        if findings.clustering.metric.unit_rows:
            why += " or no direction"
        yield "Skipped", f"{counted(findings.skipped, 'row')} with {why}, labelled -1"


def _about_filling(feature: Feature, count: int) -> str:
    filler = "no category" if feature.levels else f"the median, {format_value(feature.fill, feature)}"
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
        text += f", {_CHOICE_WORDINGS[choice.reason]} ({silhouette:.2f})"
    if choice.elbow is not None and choice.reason != "elbow":
        text += f"; the elbow is at {choice.elbow}"
    if choice.runners_up:
        text += f"; next best: {' and '.join(map(str, choice.runners_up))}"
    return text


def _about_fit(fit: Clustering) -> str:
    """`n_iter` counts only the last of a search's many descents, so it would mislead."""
    outcome = f"{fit.metric.name} inertia {format_number(fit.inertia)} ({fit.stop_reason})"
    return f"{outcome}; {fit.backend} backend, {fit.kernels} kernels"


def _center_lines(findings: Findings, width: int) -> list[str]:
    """The centres, with a column for each cluster, in as many tables as the width calls for."""
    if findings.k > _MOST_CENTERS:
        return ["The centres of so many clusters are in --json, the report and .profile.", ""]
    used = [feature for feature in findings.encoder.features if not feature.vector][:_MOST_CENTER_COLUMNS]
    others = findings.described[:_MOST_CENTER_COLUMNS]
    if not used and not others:
        return []

    def column(head: str, cell: Callable[[Feature], str], subhead: str = "") -> list[str]:
        return [head, *map(cell, used), *([subhead, *map(cell, others)] if others else [])]

    def shortened(cluster: ClusterProfile, feature: Feature) -> str:
        return textwrap.shorten(format_center(cluster, feature), _MOST_CELL_CHARACTERS, placeholder="...")

    name_column = column("centre", lambda feature: feature.name[:_MOST_NAME_CHARACTERS], "(not clustered)")
    heads = [*(f"cluster {number}" for number in range(findings.k)), "all rows"]
    columns = [column(head, partial(shortened, each)) for head, each in zip(heads, findings.with_overall, strict=False)]

    room = width - max(map(len, name_column))
    column_width = max(len(cell) for column in columns for cell in column) + len("  ")
    per_table = max(1, room // column_width)
    lines = []
    for start in range(0, len(columns), per_table):
        rows = list(zip(name_column, *columns[start : start + per_table], strict=True))
        lines += [*aligned(rows, left=[0]), ""]
    n_hidden = len(findings.columns) + len(findings.described) - len(used) - len(others)
    if n_hidden:
        lines += [f"--json, the report and .profile have {counted(n_hidden, 'more column')}.", ""]
    return lines
