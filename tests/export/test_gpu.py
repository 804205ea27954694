"""Exported libraries on a GPU."""

from pathlib import Path

import pytest
from export.driving import calls
from export.exporting import build_program, run_program
from export.replaying import replay
from support.launches import AXPY, AXPY_LAUNCH, AXPY_SIGNATURE

import pyffiops
from pyffiops.build import Plugin, options
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.cuda import GPU

pytestmark = [pytest.mark.posix, pytest.mark.gpu]

QUANT_OPS = ("quantize", "quantize_q4_0", "linear_q4_0", "dequantize_nf4", "unscale_", "lstm_cell")


@pytest.fixture(scope="module")
def launched(built):
    plugin = Plugin("launched")
    plugin.kernels(AXPY)
    plugin.op("axpy", AXPY_SIGNATURE, cuda={"T=float32|float64": AXPY_LAUNCH})
    return pyffiops.register(plugin.build(built))


@pytest.fixture(scope="module")
def cuda_runtime():
    toolchain = Toolchain(options.read({"with_cuda": True}))
    toolchain.consider(GPU, [])
    nvcc = toolchain.toolkits["cuda"].compiler
    folders = [*(f"-isystem{f}" for f in nvcc.include_dirs), *(f"-L{f}" for f in nvcc.library_dirs)]
    return *folders, "-lcudart_static", "-ldl", "-lrt", "-lstdc++"


@pytest.fixture(scope="module")
def quant_folder(deploy):
    return deploy("quant", *(f"--op={name}" for name in QUANT_OPS))


def quant_calls(**given):
    quant = pyffiops.register("quant")
    for name in QUANT_OPS:
        yield from calls(getattr(quant, name), 24, device="cuda", layouts=False, **given)


def test_streams_and_a_graph(kernels, launched, cuda_runtime, deploy, tmp_path):
    source, folders = Path(__file__).with_name("gpu_program.c"), (deploy(kernels), deploy(launched))
    assert (
        run_program(build_program(tmp_path / "program", source, folders, *cuda_runtime)) == "done\n"
    )


def test_generated_calls_from_c(launched, quant_folder, cuda_runtime, deploy, tmp_path):
    flags = ("-DGPU", *cuda_runtime)
    valid, invalid = replay(quant_folder, quant_calls(), tmp_path, *flags)
    assert valid > 60 and invalid > 15
    launches = calls(launched.axpy, 24, device="cuda", layouts=False)
    assert replay(deploy(launched), launches, tmp_path, *flags)[0] > 12


def test_generated_calls_from_libtorch(quant_folder, tmp_path):
    pytest.importorskip("torch")
    from export import test_libtorch

    generated = quant_calls(dtypes=test_libtorch.IN_TORCH)
    assert test_libtorch.replay(quant_folder, generated, tmp_path) > 60


def test_libtorch_s_streams_and_graphs(kernels, launched, deploy):
    torch = pytest.importorskip("torch")
    for library in (kernels, launched):
        torch.ops.load_library(*deploy(library, "--namespace", "on_gpu").glob("*.so"))
    ops, x = torch.ops.on_gpu, torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        ops.fill_(x, 2.0, 30)
        assert (ops.axpy(ops.add(x, x, 30), x, 10.0) == 42).all()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ops.axpy(ops.scratch_copy(x[:1].expand(1000)), x)
    x.fill_(5)
    graph.replay()
    assert (y == 10).all() and ops.empty(3, device="cuda").device == x.device
    with pytest.raises(RuntimeError, match="x and y are on different devices"):
        ops.add(x, x.cpu())
