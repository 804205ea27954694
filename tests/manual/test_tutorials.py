"""Follows the tutorials and runs the demo, as a new user would."""

import zipfile

import pytest
from support.pages import ROOT

TUTORIALS = ROOT / "docs" / "tutorials"


def test_the_cuda_tutorial_without_a_toolkit(shell):
    pytest.importorskip("torch")
    shell.environment |= {"PYFFIOPS_CUDA": "0", "CUDA_VISIBLE_DEVICES": ""}
    shell.follow(TUTORIALS / "cuda-kernel.md")

    source = shell.folder / "swiglu.cpp"
    source.write_text(source.read_text().replace("d_y[i] * up[i]", "d_y[i]"))
    assert "wrong gradient" in shell.python("check.py", status=1)


@pytest.mark.gpu
def test_the_cuda_tutorial_on_a_gpu(shell):
    pytest.importorskip("torch")
    shell.environment["PYFFIOPS_CUDA"] = "1"
    del shell.environment["PYFFIOPS_CUDA_ARCH_LIST"]
    shell.follow(TUTORIALS / "cuda-kernel.md")
    assert "step 200 on cuda" in shell.python("train.py")


def test_the_wrapping_tutorial(shell):
    shell.follow(TUTORIALS / "wrap-an-object.md")
    (wheel,) = shell.folder.glob("smoothing-project/dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert b"def moving_average(" in archive.read("smoothing/libsmooth.pyi")

    shell.folder /= "smoothing-project"
    script = shell.folder / "build_cffi.py"
    script.write_text(script.read_text().replace("float32", "float64"))
    assert "BuildError" in shell.python("try_it.py", status=1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo(shell, device):
    if device == "cpu":
        shell.environment["CUDA_VISIBLE_DEVICES"] = ""
    lines = shell.python(ROOT / "examples" / "demo.py").splitlines()
    checked = [line.split()[0] for line in lines if f" {device} " in line and "agrees" in line]
    assert checked == ["quantize", "dequantize", "quantize_q8_0", "linear_q8_0", "scale"]
    assert list(shell.folder.iterdir()) == []
