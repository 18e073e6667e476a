"""The part of a model file that says how a table becomes the matrix. docs/model-file.md has its keys."""

import math
from dataclasses import asdict, replace
from typing import Any

from xkmeans._api.result import Clustering
from xkmeans._core.checks import check_choice
from xkmeans._tables.encode.encoder import MISSING_RULES, SCALES, Encoder, Feature
from xkmeans._tables.report.findings import Findings
from xkmeans._tables.report.profile import ClusterProfile


def table_to_json(findings: Findings) -> dict[str, Any]:
    """What is stored beside the fit. It holds no row of the table, and no row's name."""
    profiles = [asdict(replace(each, typical_row=None, typical=None, members=())) for each in findings.with_overall]
    return {
        **asdict(findings.encoder),
        "clusters": profiles[: findings.k],
        "overall": profiles[-1] if findings.overall else None,
        "described": [asdict(feature) for feature in findings.described],
        "dropped": findings.dropped,
        "filled": findings.filled,
        "skipped": findings.skipped,
        "na": findings.na,
        "decimal": findings.decimal,
        "delimiter": findings.delimiter,
    }


def fields_from_json(clustering: Clustering, table: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Findings`, from a fit and what `table_to_json` stored beside it. Format 1 lacks some keys."""
    choices = {"scale": SCALES, "missing": MISSING_RULES, "dtype": ("float32", "float64"), "decimal": (None, ".", ",")}
    for key, allowed in choices.items():
        check_choice(f"its {key}", table[key], allowed)
    encoder = Encoder(tuple(map(_feature, table["features"])), table["scale"], table["missing"], table["dtype"])
    if (len(table["clusters"]), encoder.width) != clustering.centers.shape:
        raise ValueError("its clusters or columns do not match its centres")
    return {
        "clustering": clustering,
        "encoder": encoder,
        "clusters": [_profile(each) for each in table["clusters"]],
        "overall": _profile(table["overall"]) if table.get("overall") else None,
        "described": tuple(map(_feature, table.get("described", ()))),
        "dropped": {name: str(reason) for name, reason in table["dropped"].items()},
        "filled": {name: int(count) for name, count in table["filled"].items()},
        "skipped": int(table["skipped"]),
        "na": tuple(map(str, table["na"])),
        "decimal": table["decimal"],
        "delimiter": table.get("delimiter"),
    }


def _profile(stored: dict[str, Any]) -> ClusterProfile:
    effects = {name: float(effect) for name, effect in stored["effects"].items()}
    return replace(ClusterProfile(**stored), effects=effects, members=())


def _feature(stored: dict[str, Any]) -> Feature:
    feature = Feature(
        name=str(stored["name"]),
        levels=None if stored["levels"] is None else tuple(map(str, stored["levels"])),
        fill=_finite(stored["fill"]),
        shift=_finite(stored["shift"]),
        spread=_finite(stored["spread"]),
        height=_finite(stored["height"]),
        log_unit=_finite(stored.get("log_unit", 0)),
        caps=_range(stored.get("caps")),
        extent=_range(stored.get("extent")),
        missing_codes=tuple(map(_finite, stored.get("missing_codes", ()))),
        is_flag=bool(stored.get("is_flag")),
        is_year=bool(stored.get("is_year")),
        vector=stored.get("vector") and str(stored["vector"]),
    )
    if feature.spread <= 0 or feature.height <= 0 or feature.log_unit < 0 or feature.levels == ():
        raise ValueError(f"its column {feature.name!r} has no scale")
    return feature


def _finite(stored: Any) -> float:
    if not math.isfinite(number := float(stored)):
        raise ValueError(f"it scales a column by {number}")
    return number


def _range(stored: Any) -> tuple[float, float] | None:
    if stored is None:
        return None
    low, high = sorted(map(_finite, stored))
    return low, high
