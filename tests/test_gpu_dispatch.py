"""Choosing a GPU, and what happens where it is missing, unsuitable, wrong or full."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gpus import REAL, open_gpu

import oracle
import xkmeans
from xkmeans._core.device import HOST
from xkmeans._core.metrics import Metric
from xkmeans._kernels import background, cuda, dispatch
from xkmeans._kernels.triton.tiles import Variant
from xkmeans._kernels.urgency import Urgency

X = oracle.blobs(40, 3, 2, dtype=np.float32)
ROOT = Path(__file__).parents[1]


def fit(**options):
    return xkmeans.kmeans(X, 2, init=X[:2], **{"backend": "cupy"} | options)


@pytest.fixture
def card():
    pytest.importorskip("triton")
    with open_gpu(checked=True) as (_, card):
        yield card


def cupy_that_fails(status):
    def fail():
        error = RuntimeError("cudaError")
        error.status = status
        raise error

    return SimpleNamespace(ndarray=SimpleNamespace, cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=fail)))


@pytest.mark.parametrize(
    ("module", "advice"),
    [(None, "cuda12 or cuda13"), (cupy_that_fails(35), "driver"), (cupy_that_fails(100), "CUDA_VISIBLE_DEVICES")],
)
def test_without_a_gpu_auto_runs_on_the_cpu_and_cupy_says_what_to_do(monkeypatch, module, advice):
    assert fit(backend="numpy").backend == "numpy"
    monkeypatch.setitem(sys.modules, "cupy", module)
    assert dispatch.Engine("auto").place(X, work=1e18) is HOST
    with pytest.raises(RuntimeError, match=advice):
        dispatch.Engine("cupy").place(X, work=1)
    status = xkmeans.backends()
    assert status["numpy"].available
    assert not status["cupy"].available
    assert advice in status["cupy"].detail


def test_real_cupy_without_a_driver_or_a_device():
    pytest.importorskip("cupy")
    code = "import xkmeans; xkmeans.kmeans([[0], [1]], 2, backend='cupy')"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code], env=hidden, capture_output=True, text=True)
    assert "backend='cupy' cannot run. " + ("No GPU is visible" if REAL else "") in done.stderr
    assert "NVIDIA driver" in done.stderr or "CUDA_VISIBLE_DEVICES" in done.stderr


def test_auto_takes_the_gpu_only_where_it_pays_and_fits(card, monkeypatch):
    auto, large = dispatch.Engine("auto"), np.broadcast_to(X[0], (10**8, 3))
    monkeypatch.setattr(cuda, "free_bytes", lambda: 8 << 30)
    assert auto.place(large, work=1e13).name == "cupy"
    assert auto.place(large, work=1e10) is auto.place(X, work=1e6) is HOST
    assert dispatch.Engine().place(large, work=1e13) is HOST
    monkeypatch.setattr(cuda, "free_bytes", lambda: large.nbytes)
    assert auto.place(large, work=1e13) is HOST


def test_kernels_that_pass_their_check_run_and_are_checked_once(card, monkeypatch):
    first = fit()
    assert first.kernels == "triton"
    oracle.assert_consistent(X, first)
    assert list(card.verdicts.values()) == [None]
    monkeypatch.setattr("xkmeans._kernels.triton.trial._disagreements", lambda *_: ["labels"])
    assert fit(kernels="tuned").kernels == "triton"


def test_a_pass_under_one_metric_does_not_vouch_for_another(card, monkeypatch):
    monkeypatch.setattr(
        "xkmeans._kernels.triton.trial._disagreements", lambda kernels, _: ["labels"] * kernels.metric.unit_rows
    )
    assert fit(kernels="tuned").kernels == "triton"
    with pytest.raises(RuntimeError, match="got the labels wrong"):
        fit(kernels="tuned", metric="cosine")


def sabotage(card, monkeypatch, name, instead=lambda arguments: None):
    """Do something else with a kernel's arguments, wherever it would be launched."""
    bind = card.bind

    def faulty(kernel, *rest):
        return (lambda **_: instead(rest[-1])) if kernel.__name__ == name else bind(kernel, *rest)

    monkeypatch.setattr(card, "bind", faulty)


def no_compiler(arguments):
    raise RuntimeError("Failed to find C compiler.")


def zeros_in(name):
    return lambda arguments: arguments[name].__setitem__(..., 0)


@pytest.mark.parametrize(
    ("kernel", "fault", "reason"),
    [
        ("pack_centers", no_compiler, "C compiler"),
        ("sweep", lambda arguments: None, "check"),
        ("fold_copies", lambda arguments: None, "steps"),
        ("update_centers", zeros_in("Shifts"), "steps"),
        ("find_positions", zeros_in("Positions"), "positions"),
        ("screen_runners_up", zeros_in("Found"), "runners-up"),
        ("add_digits", zeros_in("Digits"), "totals"),
        ("flag_drawn", zeros_in("Flags"), "draws"),
        ("flag_closer", zeros_in("Flags"), "seeds"),
        ("all_costs", zeros_in("Costs"), "distances"),
    ],
)
def test_faulty_kernels_are_reported_once_and_never_used(card, monkeypatch, kernel, fault, reason):
    if REAL and reason == "check":
        pytest.skip("labels that were never written would send later kernels outside their arrays")
    sabotage(card, monkeypatch, kernel, fault)
    with pytest.warns(UserWarning, match=f"{reason}.*portable kernels run instead") as said:
        fits = [fit(), fit()]
    assert len(said) == 1
    for each in fits:
        assert (each.backend, each.kernels) == ("cupy", "portable")
        oracle.assert_consistent(X, each)
    with pytest.raises(RuntimeError, match=f"kernels='tuned' cannot run.*{reason}"):
        fit(kernels="tuned")


@pytest.mark.parametrize("works", [True, False])
def test_backends_tries_the_kernels(card, monkeypatch, works):
    if not works:
        sabotage(card, monkeypatch, "pack_centers", no_compiler)
    status = xkmeans.backends()
    assert status["cupy"].available
    assert status["triton"].available == works
    assert (card.specs.name if works else "C compiler") in status["triton"].detail


def test_dask_tasks_fall_back_too_unless_tuned_kernels_are_required(card, monkeypatch):
    dask = pytest.importorskip("dask")
    chunks = pytest.importorskip("dask.array").from_array(X, chunks=(25, 3))
    sabotage(card, monkeypatch, "sweep", no_compiler)
    with dask.config.set(scheduler="synchronous"):
        with pytest.warns(UserWarning, match="The portable kernels run instead"):
            found = xkmeans.kmeans(chunks, 2, init=X[:2], backend="cupy")
        assert found.labels.compute().tolist() == fit(backend="numpy").labels.tolist()
        assert found.kernels == "portable"
        with pytest.raises(RuntimeError, match="kernels='tuned' cannot run"):
            xkmeans.kmeans(chunks, 2, init=X[:2], backend="cupy", kernels="tuned")


def test_a_full_gpu_is_no_verdict_on_the_kernels(card, monkeypatch):
    def full(arguments):
        raise RuntimeError("Triton Error [CUDA]: out of memory")

    with monkeypatch.context() as patch:
        sabotage(card, patch, "sweep", full)
        with pytest.raises((MemoryError, RuntimeError), match="memory"):
            fit()
    assert fit().kernels == "triton"


def test_what_counts_as_a_full_gpu():
    assert cuda.is_out_of_memory(type("OutOfMemoryError", (MemoryError,), {})())
    assert cuda.is_out_of_memory(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"))
    assert not any(map(cuda.is_out_of_memory, [None, MemoryError(), ValueError("out of memory")]))


@pytest.mark.parametrize("lack", ["8.0", "Triton cannot be loaded"])
def test_an_old_card_or_no_triton_is_quietly_portable(card, monkeypatch, lack):
    if lack == "8.0":
        monkeypatch.setattr(cuda, "specs_of", lambda device: cuda.Specs("Tesla T4", 75, 64 << 10, 40))
    else:
        monkeypatch.setitem(sys.modules, "triton", None)
    assert fit().kernels == "portable"
    with pytest.raises(ValueError, match=lack):
        fit(kernels="tuned")


@pytest.mark.parametrize("start", [X[:2], X[:2] * np.nan])
def test_the_device_is_current_for_the_whole_call_and_no_longer(card, monkeypatch, start):
    events = []

    @contextmanager
    def made_current(device):
        events.append("enter")
        yield
        events.append("leave")

    def init(X, k, random_state):
        assert events.count("enter") == events.count("leave") + 1
        return start

    monkeypatch.setattr(cuda, "made_current", made_current)
    with pytest.raises(ValueError, match="NaN") if np.isnan(start).any() else nullcontext():
        xkmeans.kmeans(X, 2, init=init, backend="cupy", kernels="portable")
    assert events.count("enter") == events.count("leave") > 0


def run(*arguments):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


CHANGES_TO_TRITON = {
    "has moved": "del triton.compiler.ASTSource",
    "no option maxnreg": "del CUDAOptions.__dataclass_fields__['maxnreg']",
    "hints of alignment": "BaseBackend.parse_attr = lambda _: [['tt.multiple_of', 16]]",
    "'target'": "triton.compile = lambda source, options=None: None",
}


@pytest.mark.parametrize("reason", CHANGES_TO_TRITON)
def test_a_triton_whose_internals_have_changed_gives_way_to_the_portable_kernels(reason):
    code = f"""
        import sys, triton, numpy as np, xkmeans
        from triton.backends.compiler import BaseBackend
        from triton.backends.nvidia.compiler import CUDAOptions
        sys.path.append("tests")
        import cupy_stand_in

        {CHANGES_TO_TRITON[reason]}
        X = np.array([[0.0], [1], [10], [11]])
        with cupy_stand_in.installed():
            fit = xkmeans.kmeans(X, 2, init=X[:2], backend="cupy")
            print(fit.backend, fit.kernels, fit.labels.tolist())
            try:
                xkmeans.kmeans(X, 2, backend="cupy", kernels="tuned")
            except ValueError as error:
                print(error)
    """
    outcome, refusal = run("-W", "error::UserWarning", "-c", textwrap.dedent(code)).splitlines()
    assert outcome == "cupy portable [0, 0, 1, 1]"
    assert reason in refusal


@pytest.mark.slow
def test_the_kernels_compile_for_real_cards():
    reports = [json.loads(line) for line in run("tests/compile_for_cards.py").splitlines()]
    assert len({report["kernel"] for report in reports}) == 14
    assert {report["form"] for report in reports} == {"half", "split", "direct"}


@pytest.mark.skipif(REAL, reason="the benchmark itself runs there")
def test_the_benchmark_runs_in_its_tiny_mode(tmp_path):
    said = run("-m", "bench", "gpu", "--tiny", "--no-parity", "--out", tmp_path / "gpu.json")
    assert ("flashlib is not installed" in said) == (find_spec("flashlib") is None)
    rows = json.loads((tmp_path / "gpu.json").read_text())["rows"]
    assert not [row for row in rows if "error" in row]
    kinds = {row["case"].split()[0] for row in rows}
    assert kinds == {"ceilings", "lloyd", "pass", "small", "fit", "table", "formats", "index"}
    assert [row["same_labels"] for row in rows if "same_labels" in row] == [True] * 4


def test_the_benchmark_names_a_module_that_it_cannot_start_without():
    code = "import runpy, sys; sys.modules['platformdirs'] = None; runpy.run_module('bench', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, "gpu", "--count"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("This needs platformdirs")


def test_until_its_kernels_are_compiled_a_gpu_runs_the_portable_ones_and_orders_them(card, monkeypatch):
    orders, looks = [], iter(range(10**6))
    monkeypatch.setattr(dispatch, "Urgency", lambda work, waits: Urgency(1e12, waits))
    monkeypatch.setattr(background, "order", orders.append)
    monkeypatch.setattr(card, "has_compiled", lambda variant: False)
    first = fit()
    assert (first.kernels, card.verdicts) == ("portable", {})
    assert set(orders) == {card.name_of(Variant.of("float32", 2.0, 3, False))}

    monkeypatch.setattr(card, "has_compiled", lambda variant: next(looks) > 3)  # in the middle of the fit
    second = fit()
    assert (second.kernels, second.inertia) == ("triton", first.inertia)


@pytest.mark.parametrize(("p", "d"), [(2.0, 16), (1.0, 7)])
def test_the_compiler_makes_every_kernel_that_a_trial_runs(card, monkeypatch, p, d):
    from xkmeans._kernels.triton import offline, trial
    from xkmeans._kernels.triton.card import _key, _passed

    def noted(kernel, programs, device, arguments):
        launched.add(repr(_key(kernel, arguments, list(_passed(kernel, arguments)))))
        return bind(kernel, programs, device, arguments)

    launched, compiled, bind, variant = set(), set(), card.bind, Variant.of("float32", p, d, d == 16)
    monkeypatch.setattr(card, "bind", noted)
    assert trial.verdict(card, cuda.cupy_device(), Metric.named("minkowski", p), variant) is None
    monkeypatch.setattr(
        offline.AbsentCard,
        "_from_cache",
        lambda _, key, __: compiled.add(repr(key)) or SimpleNamespace(spare_parameters=0),
    )
    offline.compile_named(card.name_of(variant))
    assert len(launched) > 10
    assert launched <= compiled
