"""Build scripts written for Paddle or torch, with only their imports changed."""

import os
import sys
import zipfile

import pytest

import pyffiops
from pyffiops import build


def test_load_takes_paddles_arguments_by_name_and_in_order(project, monkeypatch):
    project.write("inc/v.h", "#define V 100\n")
    project.run("cc", "-c", "-fPIC", project.write("lib/dep.c", "int dep(void) { return 20; }"))
    project.run("ar", "rcs", "lib/libdep.a", "dep.o")
    project.op("a.cc", "V + dep() + W", before='#include <v.h>\nextern "C" int dep();')
    monkeypatch.setenv("PADDLE_EXTENSION_DIR", str(project.root / "paddle"))
    library = build.load("m", ["a.cc"], ["-DW=3"], [], ["-ldep"], ["inc"], ["lib"], None, False)
    assert library.value() == 123
    assert library.__file__.startswith(build.get_build_directory()) and os.path.isdir("paddle")
    spelled = {
        "extra_cxx_cflags": ["-DW=4"],
        "extra_cflags": "-Iinc",
        "extra_library_paths": ["lib"],
    }
    assert pyffiops.load("m", ["a.cc"], libraries="dep", **spelled).value() == 124
    monkeypatch.delenv("PADDLE_EXTENSION_DIR")
    assert build.get_build_directory() == str(project.cache.parent)


def test_cuda_home_is_the_toolkits_folder_or_none(project, no_cuda):
    code = "from pyffiops.build import CUDA_HOME, IS_WINDOWS; print(CUDA_HOME, IS_WINDOWS)"
    assert project.python(code) == "None False"
    project.program("no-toolkit/bin/nvcc", "")
    assert project.python(code) == f"{project.root}/no-toolkit False"


@pytest.mark.parametrize(
    ("home", "options", "module", "file"),
    [
        ("pyffiops.build", "no_python_abi_suffix=True", "custom", "custom.so"),
        ("setuptools", "use_ninja=False", "a", "a.abi3.so"),
    ],
)
def test_build_extension_works_with_either_setup(project, site, home, options, module, file):
    project.write("inc/v.h", "#ifndef GONE\n#define V 4\n#endif\n")
    project.op("a.c", "V + W", before="#include <v.h>")
    script = f"""
        from pyffiops.build import BuildExtension, CppExtension
        from {home} import setup
        extension = CppExtension(["a.c"], ["inc"], [("W", "1"), ("GONE", None)], ["GONE"])
        commands = {{"build_ext": BuildExtension.with_options({options})}}
        setup(name="custom", py_modules=[], ext_modules=[extension], cmdclass=commands)
    """
    project.write("setup.py", script)
    project.python("import setuptools.build_meta as b; b.build_wheel('dist')")
    zipfile.ZipFile(*project.root.glob("dist/*.whl")).extractall(site)
    code = f"import {module} as m; print(m.value(), m.__file__)"
    assert project.python(code, cwd="/") == f"5 {site / file}"


def test_output_dir_is_where_the_library_goes(project):
    project.op("a.c", "6")
    script = """
        from pyffiops.build import BuildExtension, CppExtension, setup
        command = BuildExtension.with_options(output_dir="out", no_python_abi_suffix=True)
        extension = CppExtension(sources=["a.c"])
        setup(name="custom", ext_modules=extension, cmdclass={"build_ext": command})
    """
    project.run(sys.executable, project.write("setup.py", script), "build")
    assert pyffiops.register("out/custom.so").value() == 6


def test_a_module_is_generated_the_public_way_if_need_be(project, monkeypatch):
    monkeypatch.setattr("pyffiops.build.packaging.modules.make_c_source", None)
    build.Plugin("mine", project.op("a.c", "8")).ffibuilder().compile()
    assert project.python("import mine; print(mine.value())") == "8"
