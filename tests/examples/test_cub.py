"""examples/cub, as a wheel: built wherever there is nvcc, and run where there is a GPU."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.pages import ROOT, code

import pyffiops
from pyffiops.devices.cuda import GPU as CUDA


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Build the sdist, and from it the wheel, and unpack that."""
    (nvcc,) = CUDA.locate() or pytest.skip("needs a CUDA toolkit")
    folder = tmp_path_factory.mktemp("cub")
    shutil.copytree(ROOT / "examples/cub", folder, dirs_exist_ok=True)
    chosen = {} if pyffiops.cuda_available() else {"PYFFIOPS_CUDA_ARCH_LIST": "8.0"}
    for command in (
        [nvcc, "-c", "-Xcompiler", "-fPIC", "center.cu"],
        [sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"],
    ):
        subprocess.run(command, cwd=folder, env=os.environ | chosen, check=True)
    zipfile.ZipFile(*folder.glob("dist/*.whl")).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def ops(site):
    return pyffiops.register(*site.glob("primitives/libprimitives.*so"))


@pytest.mark.parametrize(
    "where",
    [pytest.param("here", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)],
)
def test_the_wheel_has_every_kernel_and_its_readme_runs(site, ops, where):
    kernels = {name: len(op.kernels) for name, op in pyffiops.describe(ops.__file__).ops.items()}
    assert kernels == {"center": 3, "sort": 2, "cumsum": 2}
    subprocess.run(
        [sys.executable, "-c", *code("examples/cub/README.md", "python")], cwd=site, check=True
    )


@pytest.mark.gpu
@pytest.mark.parametrize("count", [0, 1, 1000, 3_000_001])
def test_against_torch(ops, torch, count):
    x, whole = (
        torch.randn(count, device="cuda"),
        torch.randint(-(2**40), 2**40, (count,), device="cuda"),
    )
    for each in (x, whole):
        assert torch.equal(ops.sort(each), each.sort().values)
    assert torch.equal(ops.cumsum(whole), whole.cumsum(0))
    torch.testing.assert_close(ops.cumsum(x).double(), x.double().cumsum(0), rtol=0, atol=0.05)
    for each in ((x + 3).half(), x + 3, x.double() + 3):
        torch.testing.assert_close(
            ops.center(each), (each.double() - each.double().mean()).to(each.dtype)
        )


@pytest.mark.gpu
def test_on_a_side_stream_and_in_a_graph(ops, torch, capture):
    x = torch.zeros(100_000, device="cuda")
    values = torch.randint(-9, 10, x.shape, device="cuda").float()
    values -= values.flip(0)  # whose mean is exactly 0
    expected = values.sort().values.cumsum(0)
    graph, y = capture(lambda: ops.cumsum(ops.sort(ops.center(x))))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(values)
        assert torch.equal(ops.cumsum(ops.sort(ops.center(x))), expected)
    graph.replay()
    assert torch.equal(y, expected)


@pytest.mark.gpu
def test_a_count_that_the_object_cannot_take(ops, torch):
    with pytest.raises(ValueError, match="N is 2147483648, which does not fit int32_t"):
        ops.center(torch.empty(2**31, dtype=torch.float16, device="cuda"))
