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
from xkmeans._tables.report.formatting import format_cell, format_center
from xkmeans._tables.report.pictures import draw
from xkmeans._tables.report.summary import SIZE_HEADS, facts, headline, size_cells
from xkmeans.plots._style import PICTURE_INCHES, colours

_PICTURE_DPI = 130  # sharp at the width that the page gives a picture
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d232b; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin: 2rem 0 .5rem; font-size: 1.2rem }
p, figcaption, dt { color: #57606a } p { margin: .25rem 0 }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e2e5e9; text-align: right; white-space: nowrap }
th:first-child, .words td:last-child, .words th:last-child { text-align: left }
.words td:last-child { white-space: normal; min-width: 14rem }
tbody th { font-weight: normal } i { display: inline-block; width: .7em; height: .7em; margin-right: .4em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3rem 1.2rem }
dd { margin: 0; overflow-wrap: anywhere }
.pictures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 } img { width: 100% }
"""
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
    tags = _cluster_tags(findings.k)
    sizes = _table(SIZE_HEADS, zip(tags, size_cells(findings), strict=True), style="words")
    centers = _table(["", *tags], _center_rows(findings))
    pictures = "".join(_figure(findings, kind, columns) for kind in _kinds_to_show(findings))
    typical = _table(["", *tags], _typical_rows(findings))
    method = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts(findings))
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{heading}</title><style>{_STYLE}</style></head><body>
<h1>{heading}</h1>
<h2>Clusters</h2>{sizes}
<h2>Centres</h2><p>In the table's own units. A category shows its commonest value.</p>{centers}
<h2>Pictures</h2><div class="pictures">{pictures}</div>
<h2>Typical rows</h2><p>The row nearest each centre. Positions count from 0.</p>{typical}
<h2>How it was made</h2><dl>{method}</dl>
</body></html>
"""
    with whole_file(path) as file:
        file.write(page.encode(errors="replace"))


def _cluster_tags(k: int) -> list[str]:
    """Each cluster's number, after a square of its colour."""
    return [f'<i style="background:{to_hex(colour)}"></i>{at}' for at, colour in enumerate(colours(np.arange(k)))]


def _center_rows(findings: Findings) -> Iterator[tuple[str, list[str]]]:
    for name in findings.columns:
        yield escape(name), [format_center(cluster, name) for cluster in findings.clusters]


def _typical_rows(findings: Findings) -> Iterator[tuple[str, list[str]]]:
    yield "(row)", [str(cluster.typical_row) for cluster in findings.clusters]
    for name in findings.columns:
        yield escape(name), [format_cell((cluster.typical or {}).get(name)) for cluster in findings.clusters]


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
