"""One HTML page with nothing outside it: no script, and its pictures inline."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from xkmeans._api.model_file import whole_file
from xkmeans._tables.pictures import draw
from xkmeans._tables.summary import center_cell, facts, headline, number
from xkmeans.plots._style import colours

if TYPE_CHECKING:
    from xkmeans._tables.model import TableClustering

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


def write_report(
    model: "TableClustering", path: str | os.PathLike[str], columns: Sequence[str] | None, title: str
) -> None:
    heading = escape(f"{title}: " * bool(title) + headline(model))
    total = int(model.sizes.sum())
    tags = [f'<i style="background:{to_hex(paint)}"></i>{j}' for j, paint in enumerate(colours(np.arange(model.k)))]
    pairs = list(zip(tags, model.clusters, strict=True))
    sizes = ((tag, [f"{each.size:,}", f"{each.size / total:.1%}", each.distinctive]) for tag, each in pairs)
    centers = ((escape(name), [center_cell(each, name) for each in model.clusters]) for name in model.columns)
    typical = [("(row)", [str(each.typical_row) for each in model.clusters])]
    typical += [
        (escape(name), [_cell((each.typical or {}).get(name)) for each in model.clusters]) for name in model.columns
    ]
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{heading}</title><style>{_STYLE}</style></head><body>
<h1>{heading}</h1>
<h2>Clusters</h2>{_table(["cluster", "rows", "share", "what sets it apart"], sizes, "words")}
<h2>Centres</h2><p>In the table's own units. A category shows its commonest value.</p>{_table(["", *tags], centers)}
<h2>Pictures</h2><div class="pictures">{"".join(_figure(model, kind, columns) for kind in _kinds(model))}</div>
<h2>Typical rows</h2><p>The row nearest each centre. Positions count from 0.</p>{_table(["", *tags], typical)}
<h2>How it was made</h2><dl>{"".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts(model))}</dl>
</body></html>
"""
    with whole_file(path) as file:
        file.write(page.encode(errors="replace"))


def _cell(value: float | str | None) -> str:
    return value if isinstance(value, str) else "" if value is None else number(value)


def _table(heads: list[str], rows: Iterable[tuple[str, list[str]]], style: str = "") -> str:
    """Heads, of columns and of rows, are HTML. Cells are text."""
    top = "".join(f"<th>{head}</th>" for head in heads)
    body = "".join(
        f"<tr><th>{head}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>\n" for head, cells in rows
    )
    return f'<div class="wide"><table class="{style}"><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table></div>'


def _kinds(model: "TableClustering") -> list[str]:
    """The pictures that have something to show."""
    fit, glimpse = model.clustering, model.glimpse
    kinds = ["clusters", "profile", "elbow", "silhouette"] if glimpse else ["profile"]
    kinds += ["silhouettes"] * bool(glimpse and 1 < len(np.unique(glimpse.labels)) < len(glimpse.labels))
    return kinds + ["convergence"] * (len(fit.history) > 1) + ["restarts"] * (len(fit.restarts) > 1)


def _figure(model: "TableClustering", kind: str, columns: Sequence[str] | None) -> str:
    figure, picture = Figure((6.4, 4.8), layout="constrained"), io.BytesIO()
    draw(model, kind, columns, figure.subplots())
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<figure><img alt="{kind}" src="{source}"><figcaption>{escape(_CAPTIONS[kind])}</figcaption></figure>\n'
