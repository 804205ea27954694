"""onnxruntime gives the same bytes as Python, and refuses the same calls."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from export.driving import calls, every_call, in_python, require_agreement
from export.exporting import export_moved
from support.building import WARNINGS, compile_text, run_tool

import pyffiops
from pyffiops.frameworks import onnx_nodes

pytest.importorskip("onnxruntime")
from export.onnx_models import DTYPES, ERRORS, OneNode, options_for, run, session_of
from export.onnxruntime_stand_in import Refused, StandIn

pytestmark = pytest.mark.posix
X = np.arange(6, dtype="float32")


def in_columns(call):
    """ONNX's tensors have no layout, so it takes for `Fortran` what Python would only read."""
    parameters = call.op.description.signature.parameters
    names = [p.name for p in parameters if p.array and p.array.fortran and p.array.mutable]
    changed = {name: np.array(call.arguments[name], order="F") for name in names}
    return in_python(call.op, call.arguments | changed, call.device) if names else call


def in_onnxruntime(folder):
    options = options_for(folder)
    return lambda node: node.run(options)


def in_stand_in(folder, device):
    return StandIn(next(folder.glob("lib*_ops.so")), device).run


def replay(run_node, made):
    counts = [0, 0]
    for call in made:
        arrays = [it for v in call.arguments.values() for it in (v if isinstance(v, list) else [v])]
        if onnx_nodes.refusal(call.op.description) or any(
            isinstance(it, np.ndarray) and it.dtype.name not in DTYPES for it in arrays
        ):
            continue
        node = OneNode(call := in_columns(call))
        if not node.outputs or not {dtype for _, dtype in node.outputs} <= set(DTYPES):
            continue
        try:
            require_agreement(call, run_node(node))
        except (*ERRORS, Refused) as error:
            assert "the node" not in str(error), (call, error)  # the op's own check refused it
            require_agreement(call, None, str(error))
        counts[call.results is None] += 1
    return counts


@pytest.mark.parametrize("plugin", ["language", "wide", "forms"])
def test_every_form_of_signature(plugin, request, deploy):
    library = request.getfixturevalue(plugin)
    made = every_call(library, 24, dtypes=DTYPES, layouts=False)
    valid, invalid = replay(in_onnxruntime(deploy(library)), made)
    assert valid > 100 and invalid > 15


@pytest.mark.slow
def test_libquant(deploy):
    made = every_call(pyffiops.register("quant"), 24, dtypes=DTYPES, layouts=False)
    valid, invalid = replay(in_onnxruntime(deploy("quant")), made)
    assert valid > 1000 and invalid > 300


def test_the_oldest_api(wide, deploy):
    made = every_call(wide, 9, dtypes=DTYPES, layouts=False)
    valid, invalid = replay(in_stand_in(deploy(wide), "cpu"), made)
    assert valid > 40 and invalid > 5


@pytest.mark.gpu
def test_the_cuda_operators(kernels, deploy):
    run_node = in_stand_in(deploy(kernels), "cuda")
    options = {"device": "cuda", "dtypes": DTYPES, "layouts": False, "values": {"delay": [0]}}
    ops = kernels.reverse, kernels.add, kernels.fill_, kernels.shift
    valid, invalid = replay(run_node, (call for op in ops for call in calls(op, 12, **options)))
    assert valid > 25 and invalid > 4


@pytest.mark.gpu
def test_libquant_s_cuda_operators(deploy):
    quant, names = pyffiops.register("quant"), ("quantize", "dequantize_q4_0", "linear_q4_0")
    run_node = in_stand_in(deploy("quant", *(f"--op={name}" for name in names)), "cuda")
    options = {"device": "cuda", "dtypes": DTYPES, "layouts": False}
    made = (call for name in names for call in calls(getattr(quant, name), 12, **options))
    valid, invalid = replay(run_node, made)
    assert valid > 15 and invalid > 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_format": 2}, "has format 2, but this library reads up to 1"),
        ({"_key": "00000000"}, "does not take the same calls"),
        ({"_key": ""}, "does not take the same calls"),
        ({"alpha": 0.5}, "no attribute alpha of the right type"),
        ({"_inputs": "x"}, "_inputs does not fit"),
        ({"_inputs": "x x"}, "_inputs does not fit"),
        ({"_inputs": "x y:float64"}, "float32 cannot be read as float64"),
        ({"_inputs": "x alpha"}, "y is missing"),
        ({"_outputs": "x"}, "_outputs does not fit"),
    ],
)
def test_a_malformed_node_is_refused(language, deploy, changes, message):
    call = in_python(language.axpy, {"x": X, "y": X, "alpha": 2.0})
    with pytest.raises(ERRORS, match=message):
        OneNode(call, **changes).run(options_for(deploy(language)))


def test_an_output_of_the_wrong_type_is_never_written(language, deploy):
    node = OneNode(in_python(language.axpy, {"x": X, "y": X, "alpha": 2.0}))
    node.outputs = [("result", "int8")]
    with pytest.raises(ERRORS, match="is int8 in the model, but the op gives float32"):
        node.run(options_for(deploy(language)))


def test_a_written_array_is_a_copy_and_threads_share_a_session(language, deploy):
    node = OneNode(in_python(language.swap, {"a": X, "b": -X}))
    session = session_of(node.model, options_for(deploy(language)))

    def swap(number):
        a, b = np.full(99, number, "float32"), np.zeros(99, "float32")
        new_a, new_b = session.run(None, {"in0": a, "in1": b})
        return (a == number).all() and not b.any() and not new_a.any() and (new_b == number).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(swap, range(1, 400)))


SHIFT = """
#include <pyffiops.hpp>
PFO_PLUGIN(shifting, "1");
PFO_OP(shift, "(x: float32[N], by: float%s) -> (y: float32[%s])");
static void shift(pfo::Array<const float> x, double by, %s pfo::Array<float> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] + by %s;
}
PFO_KERNELS(shift, cpu, shift);
"""


@pytest.mark.slow
def test_a_later_build_serves_only_if_it_takes_the_same_calls(tmp_path):
    def build(name, *parts):
        (tmp_path / name).mkdir()
        target = tmp_path / name / "libshifting.so"
        return compile_text(target, SHIFT % parts, "-std=c++17", suffix=".cpp")

    first = pyffiops.register(build("first", "", "N", "", ""))
    node = OneNode(in_python(first.shift, {"x": X, "by": 1.0}))
    added = (
        ", *, more: list[float] = (0.5, 10), tag: str = 'abc', xs: list[float32[N]] | None = None"
    )
    types = "pfo::List<double> more, std::string_view tag,"
    types += " std::optional<pfo::List<pfo::Array<const float>>> xs,"
    grown = build("grown", added, "N", types, "+ more[1] + tag.size() + (xs ? 100 : 0)")
    options = options_for(export_moved(grown.parent, grown))
    assert run(session_of(node.model, options), [X])[0].tolist() == (X + 14).tolist()

    changed = build("changed", "", "N + 1", "", "")
    with pytest.raises(ERRORS, match=r"exported for shift\(.*\[N\]\), but .* has .*\[N \+ 1\]"):
        node.run(options_for(export_moved(changed.parent, changed)))


@pytest.mark.slow
def test_the_declarations_are_those_of_onnxruntime_s_header(onnxruntime_prefix):
    host = Path(pyffiops.__file__).parent / "export/hosts/onnxruntime"
    headers = onnxruntime_prefix / "include/onnxruntime/core/session"
    source = Path(__file__).with_name("onnxruntime_abi.c")
    run_tool(
        "gcc", "-std=gnu11", *WARNINGS, f"-I{host}", f"-I{headers}", "-c", source, "-o", os.devnull
    )
