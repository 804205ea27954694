"""What `bench` counts, and what it gives to the op and the reference. No test asserts a speed."""

import json
import sys

import numpy as np
import pytest

import pyffiops
from pyffiops.build import Plugin
from pyffiops.cli import main
from pyffiops.testing import bench, clocks

SOURCE = """
#include <pyffiops.hpp>
using pfo::Array;

PFO_OP(add, "(x: T[*A], y: T[*B], alpha: float = 1.0) -> (z: T[*broadcast(A, B)])");
template <class T> static T add(T x, T y, double alpha) { return T(alpha) * x + y; }
PFO_ELEMENTWISE(add, cpu, add<float>, add<double>);

PFO_OP(count_down, "(x: Mut[int32[N]], like_this: Shape[float32[M]] | None = None)");
static void count_down(Array<int32_t> x, std::optional<pfo::Shape<float>>) {
    for (int32_t &value : x)
        if (value-- != 1) throw std::runtime_error("the input has drifted");
}
PFO_KERNELS(count_down, cpu, count_down);

PFO_OP(take, "(xs: list[float32[N]], at: int64[M], k: int) -> (y: Dynamic[float32[K]], n: int)");
static void take(pfo::List<Array<const float>> xs, Array<const int64_t> at, int64_t k,
                 pfo::Dynamic<float> y, int64_t &) {
    for (int64_t index : at)
        if (index >= xs[0].size()) throw std::runtime_error("an index is out of range");
    for (float &value : y.allocate({k})) value = 0;
}
PFO_KERNELS(take, cpu, take);

PFO_OP(touch, "(x: float32[N] | float32[B, N], bias: float32[K] | None = None)");
static void touch(Array<const float>, std::optional<Array<const float>>) {}
PFO_KERNELS(touch, cpu, touch);
"""
X = np.ones((10, 100), "float32")


@pytest.fixture(scope="module")
def ops():
    return pyffiops.load_inline("timed", SOURCE)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(clocks, "_BUDGET", 0.002)


@pytest.mark.parametrize(
    ("y", "elements"),
    [
        (X.copy(), 1000),
        (X, 1000),
        (X[0], 100),
        (np.broadcast_to(X[0], X.shape), 100),
        (np.ones((20, 200), "float32")[::-2, ::2], 1000),
        (np.lib.stride_tricks.sliding_window_view(np.ones(109, "float32"), 100), 109),
        (0.5, 0),
    ],
)
def test_bytes_are_those_of_distinct_elements(ops, y, elements):
    measured = bench(ops.add, X, y, alpha=2.0)
    assert measured.bytes == 4 * (2000 + elements)
    assert measured.bandwidth == measured.bytes / measured.seconds
    assert measured.share == measured.copy_seconds / measured.seconds
    assert measured.reference_seconds is measured.speedup is None


def test_lists_and_dynamic_outputs_count_and_scalars_do_not(ops):
    assert bench(ops.take, [X[0], X[1]], np.arange(3), 7).bytes == 800 + 24 + 28
    assert bench(ops.add, X[:0], X[:0]).share is None


def test_every_call_gets_the_first_contents_of_a_written_array(ops):
    seen = []

    def reference(x, like_this):
        seen.append(int(x[0]))
        x -= 1

    x = np.ones(50, "int32")
    assert bench(ops.count_down, x, X[0], reference=reference).bytes == 2 * 200
    assert len(seen) > 1
    assert set(seen) == set(x) == {1}


def test_a_call_in_place_does_not_drift_either(ops):
    seen, x = [], X.copy()

    def reference(x, y, alpha, out):
        seen.append((out is x, float(x[0, 0])))
        np.add(x, y, out=out)

    assert bench(ops.add, x, 1.0, out=x, reference=reference).bytes == 8000
    assert set(seen) == {(True, 1)}
    assert (x == 1).all()


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_the_reference_gets_the_callers_kind_of_array(ops, name):
    module, kinds = pytest.importorskip(name), set()
    x = module.from_dlpack(X.copy())
    x = x.requires_grad_() if name == "torch" else x
    measured = bench(ops.add, x, x, reference=lambda x, y, alpha: kinds.add(type(x)) or x + y)
    assert (measured.bytes, kinds) == (12000, {type(x)})
    assert measured.speedup == measured.reference_seconds / measured.allocating_seconds


def test_the_command_has_a_row_for_each_size_and_dtype(ops, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "peers.py").write_text("def add(x, y, alpha):\n    return alpha * x + y\n")
    command = ["bench", ops.__file__, "--op", "add", "--reference", f"{tmp_path}/peers.py:add"]
    command += ["--value", "A=8", "--value", "A=[2,8]", "--value", "B=8"]
    assert main([*command, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["dtypes"]["T"], row["values"]["A"], row["bytes"]) for row in rows] == [
        ("float32", [8], 96),
        ("float32", [2, 8], 160),
        ("float64", [8], 192),
        ("float64", [2, 8], 320),
    ]
    assert all(row["reference_seconds"] > 0 for row in rows)
    pytest.importorskip("matplotlib")
    assert main([*command, "--dtype", "float64", "--plot", str(tmp_path / "add.svg")]) == 0
    heading, first, second, *_ = capsys.readouterr().out.splitlines()
    assert heading.startswith("add [cpu T=float64]")
    assert ("192 B" in first, "A=[2,8] B=[8]" in second) == (True, True)
    assert "<svg" in (tmp_path / "add.svg").read_text()


def test_sizes_that_are_not_given_are_swept_and_indices_are_valid(ops, capsys, monkeypatch):
    monkeypatch.setattr("pyffiops.testing.sweeps._ELEMENTS", (16, 256))
    assert (
        main(["bench", ops.__file__, "--op", "take", "--value", "k=2", "--value", "N=5", "--json"])
        == 0
    )
    rows = json.loads(capsys.readouterr().out)
    assert [row["values"] for row in rows] == [{"N": 5, "M": m, "k": 2} for m in (16, 256)]


@pytest.mark.parametrize(
    ("sizes", "elements"), [({"N": 5}, 5), ({"N": 5, "B": 3}, 15), ({"N": 5, "K": 2}, 7)]
)
def test_a_row_shows_the_axes_that_its_arrays_have(ops, capsys, sizes, elements):
    values = [f"--value={name}={size}" for name, size in sizes.items()]
    assert main(["bench", ops.__file__, "--op", "touch", *values, "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["values"] == sizes and row["bytes"] == 4 * elements


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "--op must name one of add, count_down, take"),
        (["--op", "take", "--op", "add"], "give --op once"),
        (["--op", "take"], "needs --value k=VALUE"),
        (["--op", "add", "--value", "N=3"], "no axis or attribute N"),
        (["--op", "add", "--value", "A=3", "--value", "B=4"], "Give its sizes"),
        (["--op", "add", "--dtype", "int8"], "no such kernel"),
        (["--op", "add", "--plot", "ops.cpp"], "ends in .png"),
    ],
)
def test_what_cannot_be_timed_is_refused(ops, capsys, options, words):
    assert main(["bench", ops.__file__, *options]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pyffiops", "torch", "cupy", "jax.numpy"])
def test_arrays_on_a_gpu(name):
    quant, module, kinds = pyffiops.register("quant"), pytest.importorskip(name), set()
    x = pyffiops.to_device(np.ones((64, 64), "float32"))
    x = x if name == "pyffiops" else module.from_dlpack(x)
    measured = bench(
        quant.quantize, x, 0.5, reference=lambda x, *_, **__: kinds.add(type(x)) or x * 2
    )
    assert (measured.device, measured.bytes) == ("cuda:0", 5 * 4096)
    assert kinds == {np.ndarray if name == "pyffiops" else type(x)}
    assert min(measured.seconds, measured.copy_seconds, measured.reference_seconds) > 0
    if name in ("torch", "cupy"):
        assert bench(quant.quantize, x.T[::2], 0.5).bytes == 5 * 2048


@pytest.mark.gpu
@pytest.mark.parametrize("arrays", ["numpy", "torch", "cupy"])
def test_the_command_on_a_plugin_of_launches(tmp_path, capsys, arrays):
    """The kernel stops the GPU if its input has drifted."""
    pytest.importorskip(arrays)
    plugin = Plugin("launched")
    plugin.kernels("__global__ void flip(float *x) { if ((x[blockIdx.x] *= -1) > 0) __trap(); }")
    plugin.op("flip", "(x: Mut[float32[N]])", cuda="flip<<<N, 1>>>(x)")
    command = ["bench", str(plugin.build(tmp_path)), "--value", "N=100", "--json"]
    assert main([*command, "--arrays", arrays, "--reference", "operator:neg"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["device"], row["bytes"], row["speedup"] > 0) == ("cuda:0", 800, True)
