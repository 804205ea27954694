"""Runs the code in the page on launches."""

import pytest
from support.launches import needs_nvrtc, needs_triton
from support.pages import ROOT, code

import pyffiops

PAGE = "docs/launches.md"


@pytest.fixture(autouse=True)
def one_architecture(project, monkeypatch):
    if not pyffiops.cuda_available():
        monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "9.0")


@needs_nvrtc
@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_cuda_source(project, has_gpu):
    check = f"assert pyffiops.cuda_available() or not {has_gpu}"
    assert project.python("".join(code(PAGE, "python")) + check) == "libheads.pfo"


@needs_nvrtc
def test_the_rms_norm_example_builds(project):
    program = "import norms; print(len(norms.rms_norm.description.kernels))"
    assert (
        project.python(program, cwd=ROOT / "examples" / "rms_norm", PYTHONDONTWRITEBYTECODE=1)
        == "3"
    )


@needs_triton
@pytest.mark.slow
def test_triton(project):
    project.write("page.py", code(PAGE, "py")[0])
    program = "import page; print(len(page.tiled.add.description.kernels))"
    assert project.python(program, TRITON_CACHE_DIR=project.root / "triton") == "2"
