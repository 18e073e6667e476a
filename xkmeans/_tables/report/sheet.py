"""The profile as the cells of a spreadsheet."""

from collections.abc import Iterable
from typing import Any

from xkmeans._tables.encode.encoder import Feature
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.formatting import format_center, format_number
from xkmeans._tables.report.profile import ClusterProfile


def sheet_rows(findings: Findings) -> list[list[Any]]:
    """The profile with a column for each cluster. A number comes with its format."""
    profiles, total = findings.with_overall, int(findings.sizes.sum())

    def rows_of(features: Iterable[Feature]) -> list[list[Any]]:
        return [[feature.name, *(_cell(each, feature) for each in profiles)] for feature in features]

    rows: list[list[Any]] = [
        ["cluster", *range(findings.k), "all rows"],
        ["name", *(each.name for each in findings.clusters)],
        ["rows", *((each.size, "#,##0") for each in profiles)],
        ["share", *((each.size / total, "0.0%") for each in profiles)],
        ["stability", *((each.stability, "0.00") for each in findings.clusters if each.stability is not None)],
        *rows_of(findings.encoder.features),
    ]
    if findings.described:
        rows += [["(not clustered)"], *rows_of(findings.described)]
    if any(each.members for each in findings.clusters):
        rows.append(["typical", *(next(iter(each.members), "") for each in findings.clusters)])
    return rows + [["warning", text] for text in findings.warnings]


def _cell(cluster: ClusterProfile, feature: Feature) -> Any:
    """A number is shown as the summary shows it, but keeps all its digits."""
    value = cluster.value_of(feature.name)
    if not isinstance(value, float):
        return format_center(cluster, feature)
    if feature.levels:
        return value, "0.0%"
    if feature.is_year:
        return value, "0"
    shown = format_number(value)
    if "e" in shown:
        return value, "General"
    decimals = len(shown.partition(".")[2])
    return value, f"#,##0.{'0' * decimals}".removesuffix(".")
