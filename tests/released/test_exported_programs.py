"""Programs that torch.export stored with commit 22bf695 open and run. See make_exported.py."""

import subprocess
from pathlib import Path

import pytest

import pyffiops

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def load(files, tmp_path_factory):
    """The programs know an installed plugin by its name and its calls, so any build opens them."""
    folder, source = tmp_path_factory.mktemp("installed"), Path(__file__).with_name("exported.c")
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", f"-I{pyffiops.get_include()}"]
    subprocess.run(["cc", *flags, source, "-o", folder / "libexported.so"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        ops = pyffiops.register("libexported")
    pyffiops.to_torch(ops), pyffiops.to_torch(ops, namespace="released")
    pyffiops.to_torch(pyffiops.register("quant"))

    def load(name, *named):
        program = torch.export.load(files / f"exported_{name}.pt2")
        assert all(text in program.graph_module.code for text in named)
        return program.module()

    return load


def test_a_named_tuple_of_libquant(load):
    rows = load("outputs", "pyffiops_quant_")(torch.tensor([[254.0, 2]]))
    assert (rows.q.tolist(), rows.scale.tolist()) == ([[127, 1]], [2])


def test_the_forms_of_arguments(load):
    program = load("forms", "pyffiops_libexported_", "_absent = 'more'")
    given, size, default = program(torch.tensor([0.5]))
    assert (given.tolist(), size.item()) == ([1, -2, 255, 2, 7], 2.5)
    assert default[:4].tolist() == [3, 0, ord("b"), -1]
    assert default[4] != program(torch.tensor([0.5]))[2][4]


def test_an_absent_output_and_a_chosen_namespace(load):
    program = load("gradient", "_absent = 'd_b'", "torch.ops.released.product")
    a, b, d_y = torch.tensor([[1.0, 2], [3, 4], [10, 100]])
    found = program(a, b, d_y)
    assert [it.tolist() for it in found] == [[3, 8], [30, 400], [1, 4]]


def test_a_functional_operator_and_its_check(load):
    program = load("functional", "swap___functional", "require_disjoint_views")
    flat = torch.tensor([1.0, 2, 30, 40])
    assert (program(flat).tolist(), flat.tolist()) == ([31, 42], [30, 40, 1, 2])
