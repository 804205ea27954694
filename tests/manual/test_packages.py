"""Runs the code in the pages that a kernel's author starts from."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support.pages import ROOT


def copy_example(shell, name):
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "*.so")
    shutil.copytree(ROOT / "examples" / name, shell.folder, ignore=leftovers, dirs_exist_ok=True)
    return shell.folder / "README.md"


def test_getting_started(shell):
    shell.follow(ROOT / "docs" / "getting-started.md")
    (wheel,) = shell.folder.glob("dist/myops-0.1.0-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "myops/py.typed" in archive.namelist()
        assert b"def softplus(" in archive.read("myops/libmyops.pyi")


def test_checking(shell):
    shell.follow(ROOT / "docs" / "checking.md")


def test_debugging(shell):
    pytest.importorskip("torch")
    shell.follow(ROOT / "docs" / "debugging.md")


def test_the_cmake_example(shell):
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    shell.environment["PATH"] = f"{Path(sys.executable).parent}:{shell.environment['PATH']}"
    shell.follow(copy_example(shell, "cmake"))


@pytest.mark.parametrize("cuda", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_the_arrayops_example(shell, cuda):
    shell.environment["PYFFIOPS_CUDA"] = cuda
    shell.follow(copy_example(shell, "arrayops"))


def test_the_special_example(shell):
    shell.environment["PYFFIOPS_CUDA"] = "0"
    shell.follow(copy_example(shell, "special"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolution", "searching", "training"])
def test_the_examples_of_wider_signatures(shell, name):
    shell.follow(copy_example(shell, name))
