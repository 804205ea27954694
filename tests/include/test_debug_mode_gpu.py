"""Debug builds on a GPU."""

from pathlib import Path

import numpy as np
import pytest
from support.building import run_python

import pyffiops
from pyffiops import KernelError

pytestmark = pytest.mark.gpu
SOURCE = Path(__file__).with_name("debugged.cu")


def place(mark):
    lines = SOURCE.read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"// {mark}")]
    return rf" \(at .*debugged.cu:{number}\)"


@pytest.fixture(scope="module")
def debug():
    return pyffiops.load("debugged", [SOURCE], debug=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((2,), "index 2 is out of bounds for axis 0 of y, whose size is 2" + place("view")),
        ((0, 1), r"z\[100\] is out of bounds.*" + place("array")),
        ((0, 0, 2), "y has no axis 2: its rank is 2" + place("view")),
    ],
)
def test_a_bad_access_is_named_and_the_gpu_still_works(debug, arguments, words):
    y = pyffiops.to_device(np.zeros((2, 100), "float32"))
    for _ in range(2):
        with pytest.raises(KernelError, match=words):
            debug.mark(y, *arguments)
        assert debug.mark(y, 0).numpy().tolist() == [2] * 100


def test_scratch_memory_is_guarded(debug):
    x = pyffiops.to_device(np.zeros(4, "float32"))
    debug.workspace(x, 3)
    with pytest.raises(KernelError, match="at byte 16 of scratch memory that has 16 bytes"):
        debug.workspace(x, 4)


def test_a_fault_is_reported_by_the_op_that_made_it(debug):
    code = """
    ops, x = pyffiops.register(sys.argv[1]), pyffiops.to_device(np.zeros(4, "float32"))
    try:
        ops.workspace(x, 1 << 40)
    except pyffiops.KernelError as error:
        print(error, flush=True)
    os._exit(0)
    """
    printed = run_python(code, debug.__file__)
    assert "workspace(): running the kernel failed" in printed
    assert "illegal" in printed


def test_other_streams_and_graphs_work(debug):
    torch = pytest.importorskip("torch")
    y, graph = torch.zeros(2, 8, device="cuda"), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(KernelError, match="axis 0 of y"):
        debug.mark(y, 2)
    with torch.cuda.graph(graph):
        z = debug.mark(y, 0)
        debug.workspace(z, 0)
    graph.replay()
    assert z.tolist() == [2] * 8
