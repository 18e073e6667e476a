"""From a finished fit to the fields of `Findings`."""

from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from xkmeans._api.choose_k import Choice
from xkmeans._api.result import Clustering
from xkmeans._core.metrics import filled
from xkmeans._tables.encode.encoder import Encoder, Feature
from xkmeans._tables.encode.missing_codes import about_codes
from xkmeans._tables.encode.scaling import Measures
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.selection import Selection
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.report.cautions import about_unstable, about_wild, caps_matter, stabilities
from xkmeans._tables.report.describe import describe
from xkmeans._tables.report.others import name_column, names_of, scan_others, with_others


class Fitted(NamedTuple):
    """A fit of a table, and what led to it."""

    scan: ScannedTable
    selection: Selection
    read_options: ReadOptions
    encoder: Encoder
    measures: Measures
    fit: Clustering
    n_with_weight: int


def fields_of(fitted: Fitted, choice: Choice | None, options: dict[str, Any], finds_names: bool) -> dict[str, Any]:
    """`options` are those of the fit."""
    scan, selection, read_options, encoder, measures, fit, n_with_weight = fitted
    table, others = scan.table, scan_others(scan, selection, read_options)
    column = (selection.name or name_column(scan, others)) if finds_names else None
    has_names = column is not None or (finds_names and isinstance(table.row_key(0), str))
    profiles, sample, labels, members = describe(scan, encoder, fit, n_with_weight, has_names)
    described: tuple[Feature, ...] = ()
    if others is not None and others.columns:
        profiles, described = with_others(profiles, others, scan, labels)

    wild_rows = [each.rows for each in measures.wild.values()]
    names = names_of(table, column, list(chain(*members, *wild_rows))) if has_names else {}
    steadiness = stabilities(sample, fit, options)
    clusters = [
        replace(profile, stability=value, members=tuple(names[row] for row in rows))
        for profile, value, rows in zip(profiles[:-1], steadiness, members, strict=True)
    ]

    notes = list(choice.notes) if choice else []
    warnings = [notes.pop(0)] if choice and not choice.clear else []
    warnings += about_unstable(steadiness)
    for feature in encoder.features:
        if feature.name in measures.wild:
            text = about_wild(feature, measures.wild[feature.name], table, names if column else {})
            (warnings if caps_matter(feature) else notes).append(text)
    warnings += about_codes(scan.missing_codes)
    gaps = {each.name: count for each, count in zip(scan.columns, scan.gaps.tolist(), strict=True) if count}
    return {
        "clustering": fit,
        "encoder": encoder,
        "clusters": clusters,
        "overall": profiles[-1],
        "described": described,
        "labels": table.as_column(labels, "cluster"),
        "dropped": scan.dropped,
        "filled": gaps if encoder.missing in ("ignore", "median") else {},
        "skipped": scan.n - measures.n_rows + fit.skipped,
        "wild": {name: [table.row_key(row) for row in each.rows] for name, each in measures.wild.items()},
        "name_column": column,
        "warnings": tuple(warnings),
        "notes": (*scan.reader.assumptions(), *warnings, *notes),
        "choice": choice,
        "sample": replace(sample, encoded=filled(sample.encoded, fit.centers[sample.labels])),
        "na": read_options.na,
        "decimal": scan.reader.decimal,
        "delimiter": table.delimiter,
    }
