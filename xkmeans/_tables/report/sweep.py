"""Scores against k for the pictures of a fit whose k was given, from further fits of its sample."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._api.choose_k import Choice, choose_k
from xkmeans._api.result import Clustering, ConvergenceWarning
from xkmeans._tables.report.sample import RowSample

_SWEPT_ROWS = 2500  # enough for the shape of the curves, and few enough to fit a dozen times for a picture
_LEAST_ROWS_PER_CLUSTER = 4
# Up to this k, every count is tried and refined. Above it, so many counts are spread over the range.
_SMALL_K = 12
# The curves go past the k that was used, so that a bend there shows.
_LEAST_LAST_K = 10
_STEPS_PAST_SMALL_K = 3
_FACTOR_PAST_LARGE_K = 1.5


def sample_options(fit: Clustering) -> dict[str, Any]:
    """Options for further work on a fit's sample. A fit on the portable kernels may have been told to use no others."""
    kernels = "portable" if fit.kernels == "portable" else "auto"
    return {"metric": fit.metric.name, "p": fit.metric.p, "kernels": kernels, "random_state": 0}


def sweep_sample(sample: RowSample, fit: Clustering) -> Choice:
    """Scores for the ks up to and somewhat past the fit's, on all rows if they are few and else on a sample."""
    k = len(fit.centers)
    with_weight = np.flatnonzero(sample.weights)
    # At random: every second row of a table in which two groups alternate would show only one.
    shuffled = np.random.default_rng(0).permutation(with_weight)
    drawn = np.sort(shuffled[: max(_SWEPT_ROWS, _LEAST_ROWS_PER_CLUSTER * k)])
    weights = sample.weights[drawn] * (sample.weights.sum() / sample.weights[drawn].sum())
    centers_need_search = fit.metric.center == "auto" and fit.metric.p not in (1, 2)
    too_slow_to_refine = k > _SMALL_K or centers_need_search
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The user's own fit has had its say.
        choice = choose_k(
            sample.encoded[drawn],
            _ks_around(k),
            sample_weight=weights,
            center=fit.metric.center,
            refine=False if too_slow_to_refine else "auto",
            **sample_options(fit),
        )
    rows_left_out = len(drawn) < len(with_weight) or len(sample.labels) < int(fit.sizes.sum())
    return replace(choice, sampled=choice.sampled or rows_left_out)


def _ks_around(k: int) -> set[int]:
    if k <= _SMALL_K:
        return set(range(1, max(_LEAST_LAST_K, k + _STEPS_PAST_SMALL_K) + 1))
    return {k, *np.linspace(1, _FACTOR_PAST_LARGE_K * k, _SMALL_K).astype(int).tolist()}
