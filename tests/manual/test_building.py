"""Runs the code in the pages about building, in the order in which it stands."""

import re
import shlex
import shutil
import sys

import pytest
from support.building import run_python, run_tool
from support.pages import ROOT, blocks

from pyffiops.build.options import NAMES

PROGRAMS = {"python": [sys.executable], "pyffiops": [sys.executable, "-m", "pyffiops"]}


def follow(project, page, programs=PROGRAMS):
    """Write each block that begins with a file's name, and run the others."""
    written = 0
    for language, code in blocks(page):
        if named := re.match(r"(?://|#) (\S+\.\w+)\n", code):
            project.write(named[1], code)
            written += 1
        elif language == "python":
            project.run(sys.executable, "-P", "-c", code)  # finds the installed package, not ./
        elif language != "text":
            assert language == "sh"
            for program, *arguments in map(shlex.split, code.splitlines()):
                project.run(*programs.get(program, [program]), *arguments)
    assert written < len(blocks(page)), f"{page} has nothing to run"


@pytest.mark.parametrize("name", ["building", "wrapping", "migrating"])
def test_page(project, site, monkeypatch, name):
    monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "8.0")
    follow(project, ROOT / "docs" / f"{name}.md")


def test_the_scale_example(project, site, nvcc):
    shutil.copytree(ROOT / "examples" / "scale", project.root, dirs_exist_ok=True)
    follow(project, project.root / "README.md", {**PROGRAMS, "nvcc": [nvcc]})


def test_the_readme_wraps_an_nvcc_object(project, nvcc):
    shutil.copytree(ROOT / "examples" / "scale", project.root, dirs_exist_ok=True)
    source = project.root / "scale_kernel.cu"
    run_tool(nvcc, "-c", "-Xcompiler", "-fPIC", source, "-o", source.with_suffix(".o"))
    check = "assert [it.device for it in scale.description.kernels] == ['cuda']"
    run_python(dict(blocks("README.md"))["py"] + check, cwd=project.root)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bessel", "eigen", "fftw", "gsl", "lapack", "zstd"])
def test_a_wrapped_library_s_example(project, site, name):
    shutil.copytree(ROOT / "examples" / name, project.root, dirs_exist_ok=True)
    follow(project, project.root / "README.md")


def test_every_option_is_documented():
    text = (ROOT / "docs" / "building.md").read_text()
    assert [name for name in NAMES if f"`{name}`" not in text] == []
