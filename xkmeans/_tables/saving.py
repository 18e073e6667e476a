"""The part of a model file that says how a table becomes the matrix. docs/model-file.md has its keys."""

from dataclasses import asdict, replace
from typing import Any

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Encoder, Feature
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.profile import ClusterProfile


def table_to_json(findings: Findings) -> dict[str, Any]:
    """What is stored beside the fit. It holds no row of the table."""
    return {
        **asdict(findings.encoder),
        "clusters": [asdict(replace(each, typical_row=None, typical=None)) for each in findings.clusters],
        "dropped": findings.dropped,
        "filled": findings.filled,
        "skipped": findings.skipped,
        "na": findings.na,
        "decimal": findings.decimal,
        "delimiter": findings.delimiter,
    }


def fields_from_json(clustering: Clustering, table: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Findings`, from a fit and what `table_to_json` stored beside it."""
    features = tuple(map(_feature, table["features"]))
    encoder = Encoder(features, table["scale"], table["missing"], table["dtype"])
    if encoder.width != clustering.centers.shape[1]:
        raise ValueError("its columns do not match its centres")
    return {
        "clustering": clustering,
        "encoder": encoder,
        "clusters": [ClusterProfile(**each) for each in table["clusters"]],
        "dropped": table["dropped"],
        "filled": table["filled"],
        "skipped": table["skipped"],
        "na": tuple(table["na"]),
        "decimal": table["decimal"],
        "delimiter": table.get("delimiter"),
    }


def _feature(stored: dict[str, Any]) -> Feature:
    return Feature(
        name=str(stored["name"]),
        levels=None if stored["levels"] is None else tuple(map(str, stored["levels"])),
        fill=float(stored["fill"]),
        shift=float(stored["shift"]),
        spread=float(stored["spread"]),
        height=float(stored["height"]),
    )
