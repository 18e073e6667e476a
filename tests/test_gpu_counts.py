"""How often GPU work launches and waits. A launch costs microseconds, and a wait leaves the card idle."""

import gpu_counts
import pytest
from gpus import REAL

pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(REAL, reason="only the stand-in counts")


@pytest.mark.parametrize(
    ("d", "metric"),
    [(3, "euclidean"), (16, "euclidean"), (16, "cosine"), pytest.param(132, "cosine", marks=pytest.mark.slow)],
)
def test_a_tuned_iteration(d, metric):
    launches, reads = gpu_counts.iteration(1000, d, 5, metric, "tuned")
    assert 0 < launches <= 8
    assert 0 < reads <= 1 / 4


@pytest.mark.parametrize(("d", "k"), [(3, 8), (16, 64), (200, 64), (16, 200)])
@pytest.mark.parametrize(("metric", "allowance"), [("euclidean", 1), ("cosine", 1.5)])
def test_a_portable_iteration(d, k, metric, allowance):
    launches, reads = gpu_counts.iteration(10_000, d, k, metric, "portable")
    assert 0 < launches <= 100 * allowance
    assert 0 < reads <= 5 * allowance


@pytest.mark.parametrize(("d", "metric"), [(3, "euclidean"), (16, "cosine"), (132, "euclidean"), (8, "manhattan")])
def test_predict(d, metric):
    launches, reads = gpu_counts.predict(d, metric)
    assert 0 < launches <= 6
    assert reads == 1


@pytest.mark.slow
def test_a_default_fit():
    launches, reads = gpu_counts.default_fit(40_000)
    assert 0 < launches <= 1000
    assert 0 < reads <= 150
