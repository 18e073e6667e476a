"""One HTML page with nothing outside it: no script, and its pictures inline."""

import base64
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from xkmeans._core.files import whole_file
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.formatting import format_center, format_value
from xkmeans._tables.report.pictures import draw
from xkmeans._tables.report.summary import facts, headline, segment_rows
from xkmeans._tables.wording import listed
from xkmeans.plots._style import PICTURE_INCHES, colours

_PICTURE_DPI = 130  # sharp at the width that the page gives a picture
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d232b; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin: 2rem 0 .5rem; font-size: 1.2rem }
p, figcaption, dt { color: #57606a } p { margin: .25rem 0 }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e2e5e9; text-align: right; white-space: nowrap }
th:first-child, .words :is(td, th):is(:last-child, :nth-child(2)) { text-align: left }
.warning { color: #1d232b; background: #fff4d6; border-left: 4px solid #e0a100; padding: .5rem .8rem; margin: .6rem 0 }
.words td:last-child { white-space: normal; min-width: 14rem }
tbody th { font-weight: normal } i { display: inline-block; width: .7em; height: .7em; margin-right: .4em }
dl { display: grid; grid-template-columns: fit-content(35%) 1fr; gap: .3rem 1.2rem }
dd { margin: 0; overflow-wrap: anywhere }
.pictures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 1.5rem;
  margin-top: 1.5rem }
figure { margin: 0 } img { width: 100% }
"""
_OF_SEGMENTS = ("clusters", "profile")  # The other pictures are diagnostics.
_CAPTIONS = {
    "clusters": "Each dot is a row, and each ring the centre of a cluster.",
    "profile": "Red is above the whole table's mean, and blue below it.",
    "elbow": "The cost always falls as k grows. An elbow is where it stops falling fast.",
    "silhouette": "Higher is better. Below about 0.25, clusters overlap a good deal.",
    "silhouettes": "A row near 1 lies well within its cluster; one below 0 is closer to another.",
    "convergence": "The cost after each iteration of the last descent.",
    "restarts": "The cost that each start reached.",
}


def write_page(findings: Findings, path: str | os.PathLike[str], columns: Sequence[str] | None, title: str) -> None:
    """Write the report. `columns` are the two on which the clusters are drawn, or None for a projection."""
    heading = escape(f"{title}: {headline(findings)}" if title else headline(findings))
    tags, kinds = _cluster_tags(findings.k), _kinds_to_show(findings)
    heads, *segments = segment_rows(findings)
    sizes = _table(heads, zip(tags, (row[1:] for row in segments), strict=True), style="words")
    warnings = "".join(f'<p class="warning">{escape(text)}</p>' for text in findings.warnings)
    profile_heads = ["", *tags, "all rows"][: 1 + len(findings.with_overall)]
    profile = _table(profile_heads, _profile_rows(findings))
    pictures = "".join(_figure(findings, kind, columns) for kind in kinds if kind in _OF_SEGMENTS)
    diagnostics = "".join(_figure(findings, kind, columns) for kind in kinds if kind not in _OF_SEGMENTS)
    method = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts(findings))
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{heading}</title><style>{_STYLE}</style></head><body>
<h1>{heading}</h1>
<h2>Segments</h2>{sizes}
<p>Stability says how well a segment comes back on resampled rows. From 0.75 on it is reliable.</p>{warnings}
<h2>Profile</h2><p>Averages in the table's own units. A category shows its commonest value.</p>{profile}
<div class="pictures">{pictures}</div>
{_members(findings, tags)}{_typical(findings, tags)}
<h2>How it was made</h2><dl>{method}</dl>
<h2>Diagnostics</h2><div class="pictures">{diagnostics}</div>
</body></html>
"""
    with whole_file(path) as file:
        file.write(page.encode(errors="replace"))


def _cluster_tags(k: int) -> list[str]:
    """Each cluster's number, after a square of its colour."""
    return [f'<i style="background:{to_hex(colour)}"></i>{at}' for at, colour in enumerate(colours(np.arange(k)))]


def _profile_rows(findings: Findings) -> Iterator[tuple[str, list[str]]]:
    profiles = findings.with_overall
    for at, feature in enumerate((*findings.encoder.features, *findings.described)):
        if at == len(findings.encoder.features):
            yield "<b>Not clustered</b>", [""] * len(profiles)
        yield escape(feature.name), [format_center(each, feature) for each in profiles]


def _members(findings: Findings, tags: list[str]) -> str:
    entries = "".join(
        f"<dt>{tag} {escape(each.name)}</dt><dd>{escape(listed(each.members, len(each.members), each.size))}</dd>"
        for tag, each in zip(tags, findings.clusters, strict=True)
        if each.members
    )
    return entries and f"<h2>Members</h2><p>The most typical come first.</p><dl>{entries}</dl>"


def _typical(findings: Findings, tags: list[str]) -> str:
    clusters = findings.clusters
    if not any(each.typical for each in clusters):
        return ""
    rows = [("", [each.members[0] if each.members else f"row {each.typical_row}" for each in clusters])]
    for feature in findings.encoder.features:
        cells = [format_value((each.typical or {}).get(feature.name), feature) for each in clusters]
        rows.append((escape(feature.name), cells))
    return (
        f"<h2>Typical rows</h2><p>The row nearest each centre. Positions count from 0.</p>{_table(['', *tags], rows)}"
    )


def _table(heads: list[str], rows: Iterable[tuple[str, list[str]]], style: str = "") -> str:
    """An HTML table. Heads, of columns and of rows, are HTML already; cells are text."""
    top = "".join(f"<th>{head}</th>" for head in heads)
    body = "".join(_table_row(head, cells) for head, cells in rows)
    return f'<div class="wide"><table class="{style}"><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table></div>'


def _table_row(head: str, cells: list[str]) -> str:
    data = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
    return f"<tr><th>{head}</th>{data}</tr>\n"


def _kinds_to_show(findings: Findings) -> list[str]:
    """The pictures that have something to show."""
    sample = findings.sample
    kinds = ["clusters", "profile", "elbow", "silhouette"] if sample else ["profile"]
    if sample and 1 < len(np.unique(sample.labels)) < len(sample.labels):
        kinds.append("silhouettes")
    if len(findings.clustering.history) > 1:
        kinds.append("convergence")
    if len(findings.clustering.restarts) > 1:
        kinds.append("restarts")
    return kinds


def _figure(findings: Findings, kind: str, columns: Sequence[str] | None) -> str:
    """One picture with its caption, as HTML."""
    figure = Figure(PICTURE_INCHES, layout="constrained")
    draw(findings, kind, columns, figure.subplots())
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_PICTURE_DPI, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<figure><img alt="{kind}" src="{source}"><figcaption>{escape(_CAPTIONS[kind])}</figcaption></figure>\n'
