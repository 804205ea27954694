"""Programs that torch stores, and the names by which they know an op."""

import io
import pickle
import shutil
import subprocess
import sys

import pytest
from support.pages import ROOT

import pyffiops
from pyffiops.loading import registry

torch = pytest.importorskip("torch")

RELEASED = ROOT / "tests/released/files"
SOURCE = """
#include <pyffiops.h>
PFO_PLUGIN(kept, "1");
PFO_OP(add, "(x: float32[1], a: float = %s) -> (y: float32[1])");
static int add(const PfoCall *c) {
    *(float *)pfo_data(c, %d) = *(float *)pfo_data(c, 0) + (float)pfo_float(c, 1) + %d;
    return 0;
}
PFO_KERNEL(add, cpu, "", add);
"""
BUILDS = {
    "first": ("1.0", 2, 0),
    "later": ("1.0, b: int = 0", 3, 100),
    "other default": ("2.0", 2, 200),
}


def saved(function, *args):
    class Program(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    file = io.BytesIO()
    torch.export.save(torch.export.export(Program(), args), file)
    return io.BytesIO(file.getvalue())


def build(name):
    return pyffiops.load_inline("kept", c=SOURCE % BUILDS[name])


def test_a_program_of_the_release_opens_with_this_libquant(quant):
    pyffiops.to_torch(quant)
    program = torch.export.load(RELEASED / "libquant.pt2").module()
    x, state = torch.tensor([[127.0, -64, 3, 0.25]]), torch.tensor([2.0, 4])
    q, scale = torch.zeros(1, 4, dtype=torch.int8), torch.zeros(1)
    rounded = program(x, state, q, scale)
    assert rounded.tolist() == [[63.5, -64, 3, 0]]
    assert (state.tolist(), q.tolist(), scale.tolist()) == ([1, 2], [[127, -64, 3, 0]], [1])


def test_an_installed_plugin_is_known_by_its_name_and_its_calls(tmp_path):
    script = """
import sys, torch, pyffiops
from pyffiops.loading import registry
class Program(torch.nn.Module):
    def forward(self, x):
        return library.add(x)
library = registry.open_library(sys.argv[1], module="kept.libkept")
pyffiops.to_torch(library)
torch.export.save(torch.export.export(Program(), (torch.zeros(1),)), sys.argv[2])
"""
    paths = {name: shutil.copy(build(name).__file__, tmp_path / f"{name}.so") for name in BUILDS}
    subprocess.run([sys.executable, "-c", script, paths["first"], tmp_path / "p.pt2"], check=True)
    pyffiops.to_torch(registry.open_library(paths["other default"], module="kept.libkept"))
    with pytest.raises(RuntimeError), open(tmp_path / "p.pt2", "rb") as file:
        torch.export.load(file)
    pyffiops.to_torch(registry.open_library(paths["later"], module="kept.libkept"))
    assert torch.export.load(tmp_path / "p.pt2").module()(torch.zeros(1)).item() == 101


def test_a_namespace_names_a_plugin_for_good():
    ops = pyffiops.to_torch(build("later"), namespace="chosen")
    assert ops.add is torch.ops.chosen.add.default
    assert pickle.loads(pickle.dumps(ops)) is ops
    program = torch.export.load(saved(ops.add, torch.zeros(1)))
    assert "torch.ops.chosen.add.default" in program.graph_module.code
    assert program.module()(torch.ones(1)).item() == 102
    with pytest.raises(ValueError, match="chosen.add already belongs to"):
        pyffiops.to_torch(build("first"), namespace="chosen")
    with pytest.raises(ValueError, match="must be an ASCII identifier"):
        pyffiops.to_torch(build("first"), namespace="a.b")


def test_a_program_may_return_a_named_tuple(quant):
    x = torch.tensor([[254.0, 2]])
    rows = torch.export.load(saved(quant.quantize_rows, x)).module()(x)
    assert (rows.q.tolist(), rows.scale.tolist()) == ([[127, 1]], [2])


def test_symbolic_trace_records_the_operator(quant, sample):
    def program(x, state):
        sample.advance(state)
        return quant.quantize_rows(x).scale, sample.iota(x.shape[1], like=x), quant.quantize_rows(x)

    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(lambda x: quant.quantize(x, 2.0))))
    assert traced(torch.tensor([4.0])).item() == 2
    traced, state = torch.fx.symbolic_trace(program), torch.zeros(1).double()
    traced.graph.eliminate_dead_code()
    traced.recompile()
    scale, numbers, rows = traced(torch.tensor([[254.0, 2]]), state)
    assert (scale.item(), numbers.tolist(), rows.q.tolist()) == (2, [0, 1], [[127, 1]])
    assert state.item() == 1


@pytest.mark.usefixtures("fresh_compiler")
def test_a_parameter_may_have_any_name(wrap):
    source = SOURCE.replace("a: float", "*, ε: float").replace("x: f", "NoneType: f")
    add = wrap(pyffiops.load_inline("kept", c=source % BUILDS["first"]).add)
    x = torch.zeros(1)
    for run in (lambda f: f, lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")):
        assert run(lambda x: add(x) + add(NoneType=x, ε=0.5))(x).item() == 1.5
    assert torch.export.load(saved(lambda x: add(x, ε=0.5), x)).module()(x).item() == 0.5


def test_a_torch_that_is_too_old_is_named(quant, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0+cpu")
    with pytest.raises(ImportError, match=r"needs torch 2\.10 or later.* torch 2\.8\.0"):
        pyffiops.to_torch(quant.quantize, namespace="too_old")
