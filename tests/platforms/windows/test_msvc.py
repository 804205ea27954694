"""Builds with a stand-in for Visual Studio: clang, reading the code that is meant for MSVC."""

import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import ziglang
from fuzz.foreign import link_pe
from platforms.windows import studio
from platforms.windows.launchers import add_tool
from support.building import PLUGINS
from support.pages import ROOT

import pyffiops
from pyffiops import BuildError, load
from pyffiops.build import Plugin, options
from pyffiops.build.commands import Commands, Source
from pyffiops.build.runner import Runner
from pyffiops.build.toolchain import Toolchain
from pyffiops.toolchains import host
from pyffiops.toolchains.msvc import compile_arguments


def test_it_is_preferred_to_mingw_unless_that_is_named(msvc, monkeypatch):
    compiler = host.find("c++")
    assert (compiler.family, compiler.version[:2]) == ("msvc", (19, 39))
    assert compiler.command == (str(msvc / "cl.exe"),)
    assert str(studio.MINGW / "include") in compiler.include_dirs
    monkeypatch.setenv("CXX", "g++")
    assert host.find("c++").family == "gcc"


def test_options_are_translated_and_headers_tracked(project, msvc):
    project.write("In c/V.h", "#define V 1\n")
    project.op("a.c", "V + W + _MSC_VER", before="#include <V.h>")
    given = {"extra_include_paths": "In c", "define_macros": {"W": 10}, "verbose": True}
    given["extra_cflags"] = ["-O0", "-std=c17", "-Wall", "-fPIC", "-fno-math-errno", "/GS-"]
    assert load("m", "a.c", **given).value() == 1950
    assert " /Od /std:c17 /W3 /GS- " in project.output()
    assert load("m", "a.c", **given).value() == 1950 and not project.rebuilt()
    project.write("In c/V.h", "#define V 2\n")
    assert load("m", "a.c", **given).value() == 1951
    assert project.rebuilt()["a.c"] == f"{project.root / 'In c/V.h'} changed"


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("({ 1; })", "GNU statement expression"),
        ("(__int128)1", "poisoned"),
        ("__builtin_expect(1, 1)", "poisoned"),
        ("nowhere()", "Nothing defines nowhere"),
    ],
)
def test_the_stand_in_refuses_what_msvc_would(project, msvc, value, complaint):
    with pytest.raises(BuildError, match=complaint):
        load("m", project.op("a.c", value, before="int nowhere(void);"))


def test_archives_and_dlls_are_linked(project, msvc):
    link_pe("member.obj", "-c")
    project.run("ar", "rcs", "ops.lib", "member.obj")
    project.write("deep.c", "__declspec(dllexport) int deep(void) { return 5; }")
    link_pe("deep_one.dll", source="deep.c")
    project.op("a.c", "deep()", before="int deep(void);")
    path = Plugin("m", "a.c", objects=["ops.lib", "deep_one.dll"]).build("out")
    library = pyffiops.register(path)
    assert (sorted(library.__all__), library.value()) == (["bare", "value"], 5)
    os.unlink("deep_one.lib")
    with pytest.raises(BuildError, match="without its .lib file"):
        load("n", "a.c", objects="deep_one.dll")


def test_a_changed_static_library_is_linked_again(project, msvc):
    project.op("a.c", "deep()", before="int deep(void);")
    for value in (1, 2):
        link_pe(
            "deep.obj", "-c", source=project.write("deep.c", f"int deep() {{ return {value}; }}")
        )
        project.run("ar", "rcs", "deep.lib", "deep.obj")
        assert load("m", "a.c", libraries=["deep", "m"], library_dirs=".").value() == value


def run_tests(project, *arguments):
    command = (sys.executable, "-m", "pytest", "-qp", "no:cacheprovider", "--basetemp=nested")
    command += ("--tb=short",)
    project.run(*command, *arguments)


def test_the_tests_of_wrapped_calls_pass(project, msvc):
    """Those are left out that expect gcc's words or more than 64 bits, or that the stand-in cannot
    serve: it links no C++, knows no drive letters, and reads <math.h> before all else."""
    names = ("narrowing", "wrapping_by_reference", "blocks")
    files = (ROOT / f"tests/build/shim/test_{name}.py" for name in names)
    left_out = (
        "clang or fault or cut_to_zero or foreign or cdef_may or is_warm or own_function or c++"
    )
    run_tests(project, *files, "-k", f"not ({left_out})")


def test_wrapped_arithmetic_is_exact_or_fails(project, msvc):
    most = 2**63 - 1
    cases = [
        ("a + b", (most - 1, 1), most, (most, 1)),
        ("a - b", (-most, 1), -most - 1, (-most, 2)),
        ("a * b", (-(2**31), 2**32), -most - 1, (2**31, 2**32)),
        ("a / b", (-most, -1), most, (-most - 1, -1)),
        ("cdiv(a, b)", (-most - 1, 3), -(2**63 // 3), (-most - 1, -1)),
        ("-a", (-most, 0), most, (-most - 1, 0)),
        ("a << b", (1, 62), 2**62, (2, 62)),
        ("a * sizeof(int) - b", (-1, 1), -5, (2**61, 0)),
        ("a + (size_t)b", (-1, 1), 0, (0, -1)),
    ]
    plugin = Plugin("exact")
    plugin.cdef("typedef int unused;")
    for index, (call, *_) in enumerate(cases):
        plugin.op(f"f{index}", "(a: int, b: int) -> (r: int)", cpu=f"r = {call}")
    plugin.op("product", "(k: list[int]) -> (r: int)", cpu="prod(k)")
    library = pyffiops.register(plugin.build("out"))
    for index, (call, fitting, result, other) in enumerate(cases):
        assert getattr(library, f"f{index}")(*fitting) == result, call
        with pytest.raises(ValueError, match="is too large"):
            getattr(library, f"f{index}")(*other)
    assert library.product([2**40, 2**40, 0]) == 0
    with pytest.raises(ValueError, match="too large"):
        library.product([2**40, 2**40])


def test_the_core_builds_and_passes_the_tests_of_calls(project, msvc, monkeypatch):
    built = shutil.ignore_patterns("_core*", "__pycache__")
    shutil.copytree(pyffiops.__path__[0], "pyffiops", ignore=built)
    shutil.copytree(ROOT / "pyffiops/native", "pyffiops/native", dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    project.run(sys.executable, ROOT / "build_cffi.py", "core", CFLAGS="-Wall -Werror")
    assert b"api-ms-win-crt" in next(project.root.glob("pyffiops/_core*")).read_bytes()
    tests = [ROOT / f"tests/calling/test_{name}.py" for name in ("calls", "threads")]
    where = "import pyffiops; print(pyffiops.__file__)"
    assert project.python(where).startswith(str(project.root))
    run_tests(project, *tests)


def test_the_cxx_headers_and_libquant_compile(project, msvc, monkeypatch):
    """Nothing stands in for Microsoft's C++ runtime, so these cannot be linked."""
    monkeypatch.chdir(ROOT)
    kernels = runpy.run_path("kernels/sources.py")
    paths = [ROOT / name for name in kernels["SOURCES"] if name.endswith(".cpp")]
    paths += [
        PLUGINS / "language.cpp",
        PLUGINS / "wide.cpp",
        ROOT / "tests/elementwise/scalars.cpp",
    ]
    toolchain = Toolchain(options.read({"extra_cflags": [*kernels["CFLAGS"], "/Zs"]}))
    compiler, runner = toolchain.host("c++"), Runner("libquant", verbose=False)
    for path in map(str, paths):
        command = Commands(toolchain, []).compile(Source(path, "c++", path), str)
        command += compile_arguments(compiler, "c++", path, str(project.root / "a.obj"))
        outcome = runner.run(path, command, str(project.root), compiler.environment)
        assert outcome.status == 0, outcome.output


def test_clang_cl_builds_on_another_drive_with_spaces_and_other_scripts(project, msvc, monkeypatch):
    """This compiler and its linker are Windows programs."""
    zig = f'"{Path(ziglang.__file__).with_name("zig.exe")}"'
    own = "-Xclang -fgnuc-version=12.2 -DAS_CLANG_CL /FIas_msvc.h"
    own += f' -imsvc "{Path(ziglang.__file__).with_name("lib") / "include"}"'
    add_tool(project.root / "lld-link.exe", f"{zig} lld-link")
    compiler = add_tool(project.root / "clang-cl.exe", f"{zig} clang --driver-mode=cl {own}")
    monkeypatch.setenv("CC", str(compiler))
    folder = Path(tempfile.mkdtemp(dir="C:/"), "проба 试 #é")
    monkeypatch.setenv("PYFFIOPS_CACHE_DIR", str(folder / "кэш"))
    source = project.op(folder / "ядро.c", "V + __clang__", before='#include "значение.h"')
    for value in (1, 2):
        project.write(folder / "значение.h", f"#define V {value}\n")
        assert load("m", source).value() == value + 1
    assert host.find("c").family == "clang-cl"
    many = [f"/LIBPATH:{folder}\\{number:0100}" for number in range(300)]  # for no command line
    assert load("m", source, extra_ldflags=many).value() == 3


def test_wrapped_calls_in_cxx_compile(project, msvc):
    """The stand-in has no C++ library, so the build gets as far as the link."""
    blocks = runpy.run_path(str(ROOT / "tests/build/shim/test_blocks.py"))

    plugin = blocks["wrapper"](project.root, "c++")
    for name, (signature, call) in blocks["CALLS"].items():
        plugin.op(name, signature, cpu=call)
    with pytest.raises(BuildError, match=r"^linking libblocks\.dll failed"):
        plugin.load()
