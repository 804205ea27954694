"""Building Triton's kernels. scripts/test-on launches installs Triton, and runs these."""

import importlib
import shutil
import sys
import zipfile

import pytest
from support.launches import needs_triton, plugin_of
from support.packages import backend
from support.pages import ROOT

from pyffiops import BuildError
from pyffiops.build import Plugin

pytestmark = [needs_triton, pytest.mark.slow]

SIGNATURE = "(x: float32[N], y: float32[N], z: complex64[N]) -> (result: float32[N])"


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return importlib.import_module("support.triton_kernels")


@pytest.mark.parametrize(
    ("launch", "complaint"),
    [
        ("add<<<1, 128>>>(x, y, result, N)", "Its block follows from num_warps="),
        ("add<<<1>>>(x, y, result)", "missing a required argument: 'n'"),
        ("add<<<1>>>(x, y, result, N, BLOK=4)", "BLOK is neither a parameter of the kernel nor"),
        ("add<<<1>>>(x, y, result, N, BLOCK=N)", "N must be known when the kernel is compiled"),
        ("add<<<1>>>(x, y, result, N, BLOCK=next_power_of_2(N))", "where N <= 8192"),
        ("add<<<1>>>(x, y, result, N, num_warps=3)", "num_warps must be a power of 2"),
        ("add<<<1>>>(x, z, result, N)", "Triton cannot take z, which is complex64"),
        ("add<<<1>>>(x, result, y, N)", "add writes to y, which is an input"),
        ("add<<<1>>>(x, N, result, N)", r"Triton cannot compile it for 9.0: .*tl.load\(y \+ i"),
        ("by_descriptor<<<1>>>(result, x, N, 32)", "by_descriptor writes to x"),
        ("accumulate<<<1>>>(x, result, N, True)", "updates result, which is still uninitialised"),
        ("accumulate<<<1>>>(x, result, N, False)", "updates result, which is still uninitialised"),
        ("ignoring<<<1>>>(result, False)", "the output result is never written"),
        ("faulty<<<1>>>(result)", r"tl.arange\(0, 3\).*power of 2"),
    ],
)
def test_refusals(kernels, launch, complaint):
    given = [
        kernels.add,
        kernels.accumulate,
        kernels.by_descriptor,
        kernels.faulty,
        kernels.ignoring,
    ]
    with pytest.raises(BuildError, match=f"(?s)^op op, cuda launch: .*{complaint}"):
        plugin_of(given, SIGNATURE, launch).load()


def test_wrappers_that_run_python_are_refused(kernels):
    import triton

    tuned = triton.autotune([triton.Config({"BLOCK": 64})], ["n"], do_bench=print)(kernels.add)
    for wrapper in (tuned, triton.heuristics({"BLOCK": len})(kernels.add)):
        with pytest.raises(BuildError, match="run Python on each call.*their `.fn`"):
            Plugin("mine").kernels(wrapper)


def test_a_change_to_anything_that_a_kernel_uses_rebuilds(project, kernels, monkeypatch):
    project.write("settings.py", "import triton.language as tl\nFAR = tl.constexpr(100)")
    text = """
    import settings, triton, triton.language as tl
    NEAR = tl.constexpr(10)
    @triton.jit
    def first(): return 7001
    @triton.jit
    def second(): return 7002
    helper = first
    @triton.jit
    def fill(y): tl.store(y, helper() + NEAR + settings.FAR)
    """
    project.write("edited.py", text)
    monkeypatch.syspath_prepend(project.root)
    module = importlib.import_module("edited")

    def value():
        assert module.fill.cache_key  # as it is once Triton has launched it
        plugin = plugin_of(
            module.fill, "() -> (y: int32[1])", "fill<<<1>>>(y)", cuda_archs="8.0+PTX"
        )
        images = plugin.load().op.description.gpu_images.values()
        code = next(each.data for each in images if "PTX" in each.title).decode()
        return next(n - 7000 for n in range(7000, 7999) if f", {n};" in code)

    assert value() == 111
    module.helper = module.second
    assert value() == 112
    module.NEAR = module.tl.constexpr(20)
    assert value() == 122
    module.settings.FAR = module.tl.constexpr(200)
    assert value() == 222
    del sys.modules["edited"], sys.modules["settings"]


def test_the_examples_wheel_needs_no_triton(project, kernels, monkeypatch):
    monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "9.0")
    shutil.copytree(ROOT / "examples" / "triton_tiles", project.root, dirs_exist_ok=True)
    wheel, _ = backend(project, "build_wheel")
    zipfile.ZipFile(wheel).extractall("installed")
    code = """
    import sys
    sys.modules["triton"] = None
    import tiles
    print([len(op.description.kernels) for op in (tiles.softmax, tiles.matmul)])
    """
    assert project.python(code, cwd=project.root / "installed") == "[2, 1]"
