"""A table's clustering, handed to `xkmeans.plots`. Pictures draw on the sample that the fit kept."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from xkmeans import plots
from xkmeans._api.choose_k import Choice, choose_k
from xkmeans._api.model_file import whole_file
from xkmeans._api.result import ConvergenceWarning
from xkmeans._api.scores import sampled_silhouettes
from xkmeans._core.checks import check_choice
from xkmeans._tables.profile import Glimpse
from xkmeans._tables.survey import locate
from xkmeans.plots._curves import mark_used

if TYPE_CHECKING:
    from xkmeans._tables.model import TableClustering

KINDS = ("clusters", "profile", "elbow", "silhouette", "silhouettes", "restarts", "convergence", "overview")
_SWEPT_ROWS = 2500
_SILHOUETTES = 1000


def draw(model: "TableClustering", kind: str, columns: Sequence[str] | None, ax: Any) -> Any:
    check_choice("kind", kind, KINDS)
    if kind in ("restarts", "convergence"):
        return getattr(plots, kind)(model.clustering, ax)
    if kind in ("elbow", "silhouette"):
        return mark_used(getattr(plots, kind)(model.scores_by_k, ax), model.k)
    if kind == "profile":
        names = list(dict.fromkeys(name for cluster in model.clusters for name in cluster.effects))
        return plots.profile([[each.effects.get(name, 0.0) for name in names] for each in model.clusters], names, ax)
    glimpse = _glimpse(model)
    if kind == "silhouettes":
        which, values = sampled_silhouettes(glimpse.encoded, glimpse.labels, _SILHOUETTES, **_measure(model))
        return plots.silhouettes(values, glimpse.labels[which], ax)
    points, centers, names = _coordinates(model, glimpse, columns)
    options: dict[str, Any] = {"names": names, "n_rows": int(model.sizes.sum())}
    if kind == "overview":
        return plots.overview(points, glimpse.labels, centers, model.scores_by_k, axes=ax, **options)
    return plots.clusters(points, glimpse.labels, centers, ax=ax, **options)


def _glimpse(model: "TableClustering") -> Glimpse:
    if model.glimpse is None:
        raise ValueError("A model file holds no rows, so only 'profile', 'restarts' and 'convergence' can be drawn.")
    return model.glimpse


def _measure(model: "TableClustering") -> dict[str, Any]:
    """Options for further work on the sample. A fit that did without a compile is not followed by one."""
    fit = model.clustering
    kernels = "portable" if fit.kernels == "portable" else "auto"
    return {"metric": fit.metric.name, "p": fit.metric.p, "kernels": kernels, "random_state": 0}


def _coordinates(model: "TableClustering", glimpse: Glimpse, columns: Sequence[str] | None) -> tuple[Any, Any, Any]:
    """One or two number columns in their own units, or else the encoded rows, to be projected."""
    features = model.encoder.features
    numbers = [at for at, feature in enumerate(features) if not feature.levels]
    if columns is not None:
        try:
            places = [numbers[at] for at in locate(columns, [features[at].name for at in numbers])]
        except ValueError:
            places = []
        if len(places) != 2:
            names = [features[at].name for at in numbers]
            raise ValueError(f"A plot needs two of the number columns that were used, {names}; got {columns!r}.")
    elif len(numbers) == len(features) <= 2:
        places = numbers
    else:
        rows, metric = glimpse.encoded.astype(np.float64), model.clustering.metric
        return metric.positions(rows, np), model.clustering.centers, model.columns if rows.shape[1] <= 2 else None
    values, names = glimpse.values[:, places], [features[at].name for at in places]
    centers = np.array([[cluster.center[name] for name in names] for cluster in model.clusters], float)
    return np.where(np.isnan(values), [features[at].fill for at in places], values), centers, names


def sweep_sample(model: "TableClustering") -> Choice:
    """Scores for the ks up to and somewhat past the model's, on all rows if they are few and else on a sample."""
    glimpse, k = _glimpse(model), model.k
    weighty = np.flatnonzero(glimpse.weights)
    # At random: every second row of a table in which two groups alternate would show only one.
    drawn = np.sort(np.random.default_rng(0).permutation(weighty)[: max(_SWEPT_ROWS, 4 * k)])
    weights = glimpse.weights[drawn] * (glimpse.weights.sum() / glimpse.weights[drawn].sum())
    ks = {*range(1, max(10, k + 3) + 1)} if k <= 12 else {k, *np.linspace(1, 1.5 * k, 12).astype(int).tolist()}
    metric = model.clustering.metric
    searched_centers = metric.center == "auto" and metric.p not in (1, 2)  # Refining those is too slow for a picture.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The user's own fit has had its say.
        choice = choose_k(
            glimpse.encoded[drawn],
            ks,
            sample_weight=weights,
            center=metric.center,
            refine=False if k > 12 or searched_centers else "auto",
            **_measure(model),
        )
    sampled = len(drawn) < len(weighty) or len(glimpse.labels) < int(model.sizes.sum())
    return replace(choice, sampled=choice.sampled or sampled)


def save_overview(model: "TableClustering", path: str | os.PathLike[str], columns: Sequence[str] | None) -> None:
    figure = Figure((11, 8.5), layout="constrained")
    draw(model, "overview", columns, figure.subplots(2, 2))
    with whole_file(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=110)
