import contextlib
import runpy

import pytest
from support.pages import ROOT

import pyffiops


@pytest.fixture(scope="session")
def build_example(tmp_path_factory):
    def build(name, device="cpu"):
        with contextlib.chdir(ROOT / "examples" / name), pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYFFIOPS_CUDA", str(int(device == "cuda")))
            plugin = runpy.run_path("build_cffi.py")["plugin"]
            return pyffiops.register(plugin.build(tmp_path_factory.mktemp(name)))

    return build


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.fixture
def jax_gpu(jax):
    """JAX, with new arrays on the GPU."""
    try:
        gpu = jax.devices("cuda")[0]
    except RuntimeError as error:
        pytest.skip(f"needs JAX's CUDA plugin: {error}")
    with jax.default_device(gpu):
        yield jax


@pytest.fixture
def capture(torch):
    """Record a function in a CUDA graph, after one call. Return the graph and its result."""

    def capture(function):
        function()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            return graph, function()

    return capture


@pytest.fixture(params=["eager", "compiled"])
def prepare(request, torch):
    """Return a function as it is, or as torch.compile makes it."""
    if request.param == "eager":
        return lambda function: function
    torch.compiler.reset()
    return torch.compile(fullgraph=True, backend="aot_eager")


@pytest.fixture
def export(torch):
    def export(function, *arguments, **options):
        class Module(torch.nn.Module):
            def forward(self, *tensors):
                return function(*tensors)

        return torch.export.export(Module(), arguments, **options).module()

    return export
