"""Wheels, sdists and editable installs of plugins, through setuptools."""

import glob
import os
import re
import shutil
import subprocess
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.packages import CALL, PYPROJECT, SCRIPT, SO, backend, write_package
from support.pages import ROOT

import pyffiops
from pyffiops.platforms import binary
from pyffiops.platforms.linux.elf import ElfFile


def other_pythons():
    patterns = [f"{folder}/python3.1[1-9]" for folder in os.get_exec_path()]
    patterns += [os.path.join(sys.base_prefix, "..", "*", "bin", "python3.1[1-9]")]
    found = {}
    for path in (path for pattern in patterns for path in sorted(glob.glob(pattern))):
        name = os.path.basename(path)
        if name not in found and not subprocess.run([path, "-V"], capture_output=True).returncode:
            found[name] = path
    found.pop("python{}.{}".format(*sys.version_info), None)
    return list(found.values()) or pytest.skip("needs another version of Python")


@pytest.mark.posix
def test_an_sdist_builds_an_abi3_wheel_that_runs_with_no_compiler(project, site, tmp_path):
    write_package(project)
    sdist, _ = backend(project, "build_sdist", CC="no-compiler-may-run")
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path, filter="data")
    wheel, _ = backend(project, "build_wheel", cwd=tmp_path / "mypkg-1.0")
    assert "-cp311-abi3-linux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        libraries = [name for name in archive.namelist() if name.endswith(".so")]
    assert sorted(re.sub(r"libs/...", "libs/???", name) for name in libraries) == [
        "mypkg/libmine.abi3.so",
        "mypkg/libmine.libs/???dep.so",
        "mypkg/libmine.libs/???found.so",
    ]
    data = (site / "mypkg/libmine.abi3.so").read_bytes()
    assert ElfFile(data).search_path() == ([], ["$ORIGIN/libmine.libs"])
    for folder in (tmp_path, sys.prefix, sys.base_prefix, pyffiops.get_include()):
        assert os.fsencode(folder) + b"/" not in data
    shutil.rmtree("vendor"), shutil.rmtree(tmp_path / "mypkg-1.0")
    code = f"{CALL}; from mypkg.libmine import ffi, other; print(other() * ffi.sizeof('int8_t'))"
    assert project.python(code, cwd="/", PATH="/nowhere").split() == ["1123", "2"]
    pytest.importorskip("abi3audit")
    project.run(sys.executable, "-m", "abi3audit", "--strict", wheel)
    for python in other_pythons():  # each resolves every symbol; a slow test also makes the call
        project.run(
            python, "-I", "-c", f"import ctypes; ctypes.CDLL('{site}/mypkg/libmine.abi3.so')"
        )


def test_editable_installs_recompile_what_changed_and_clean_removes_them(project, site):
    write_package(project)
    for value, compiled in ((1000, 3), (2000, 1), (2000, 0)):
        project.write("tables/v.def", f"#define V {value}\n")
        wheel, log = backend(project, "build_editable")
        assert log.count(" -c -o ") == compiled
        zipfile.ZipFile(wheel).extractall(site)
        code = f"import site; site.addsitedir({str(site)!r}); {CALL}"
        assert project.python(code, cwd="/") == str(value + 123)
    project.run(sys.executable, "setup.py", "clean")
    left = [name for name in os.listdir("src/mypkg") if not name.endswith(".dll")]
    assert left == ["__init__.py"] and os.path.exists(f"vendor/libdep{SO}")


def test_a_copy_of_the_project_and_of_the_headers_compiles_nothing(project, tmp_path):
    """This is what pip's build isolation amounts to."""
    write_package(project)
    shutil.copytree(project.root, tmp_path / "copy")
    backend(project, "build_wheel")
    ignored = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(pyffiops.__path__[0], tmp_path / "overlay/pyffiops", ignore=ignored)
    path = f"{tmp_path / 'overlay'}{os.pathsep}{os.environ['PYTHONPATH']}"
    assert (
        " -c -o " not in backend(project, "build_wheel", cwd=tmp_path / "copy", PYTHONPATH=path)[1]
    )


def test_an_edited_cu_file_is_relinked_and_names_no_builder_path(project, nvcc, tmp_path):
    write_package(project)
    for name in ("first_kernel", "second_kernel"):
        project.write(
            "csrc/k.cu", f"#include <cassert>\n__global__ void {name}(int *x) {{ assert(*x); }}"
        )
        wheel, _ = backend(project, "build_wheel", NVCC_APPEND_FLAGS="--no-compress")
        data = zipfile.ZipFile(wheel).read("mypkg/libmine.abi3.so")
        assert name.encode() in data and b"csrc/k.cu" in data and bytes(tmp_path) not in data


@pytest.mark.posix
def test_a_cmdclass_table_and_an_ordinary_extension_work_beside_a_plugin(project, no_cuda):
    write_package(project)
    project.write("csrc/k.cu", "")
    project.write("pyproject.toml", PYPROJECT + 'cmdclass = { build_ext = "mypkg.Loud" }\n')
    loud = """
        from setuptools.command.build_ext import build_ext
        class Loud(build_ext):
            def run(self):
                print("my own command ran")
                super().run()
    """
    project.write("src/mypkg/__init__.py", loud)
    extension = "ext_modules=[setuptools.Extension('mypkg.plain', ['dep.c'])], cffi_modules="
    project.write("setup.py", Path("setup.py").read_text().replace("cffi_modules=", extension))
    wheel, log = backend(project, "build_wheel", PYFFIOPS_CACHE_DIR="setup.py/unwritable")
    assert (
        "my own command ran" in log
        and "built without CUDA, leaving out csrc/k.cu" in log.replace("\\", "/")
    )
    assert "abi3" not in wheel.name
    assert sum(map(binary.is_library_name, zipfile.ZipFile(wheel).namelist())) == 4


@pytest.mark.posix
def test_under_pip_the_lack_of_cuda_reaches_the_terminal(project, site, no_cuda):
    write_package(project)
    project.write("csrc/k.cu", "")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "."]
    screen = project.python(f"import pty; pty.spawn({install!r})")
    assert screen.count("built without CUDA, leaving out csrc/k.cu") == 1
    assert project.python(CALL, cwd="/") == "1123"


def test_build_ext_takes_its_usual_options_and_strict_flags(project):
    write_package(project)
    project.write("more/more.h", "#define MORE (40 + ONE)\n")
    project.op(
        "csrc/b.c", "MORE", "other", before="#include <more.h>\nint more(int n) { return n; }"
    )
    wrap = """
        plugin.cdef("int more(int n);")
        plugin.op("wrapped", "(n: int)", cpu="more(n / 2)")
        ffibuilder = plugin.ffibuilder()
        ffibuilder.cdef("int more(int n);")
    """
    script = SCRIPT.replace("ffibuilder = ", "plugin = ").replace(".ffibuilder()", "")
    project.write("build_cffi.py", script + textwrap.dedent(wrap))
    command = ("setup.py", "build_ext", "--inplace", "-I", "more", "-D", "ONE")
    project.run(sys.executable, *command, CFLAGS="-Wall -Wextra -Werror")
    code = "from mypkg.libmine import lib, other, wrapped; print(other(), lib.more(3), wrapped(1))"
    assert project.python(code, cwd="src") == "41 3 None"


def test_a_failure_stops_an_editable_install_with_the_linkers_words(project):
    write_package(project)
    project.op("csrc/b.c", "nowhere()", "other", before="int nowhere(void);")
    code = "import setuptools.build_meta as b; b.build_editable('dist')"
    result = project.run(sys.executable, "-c", code, check=False)
    assert result.returncode and "Nothing defines nowhere" in result.stdout


def test_torch_style_setup_makes_importable_modules(project, site):
    project.write("pkg/__init__.py", "")
    project.write("inc/v.h", "#define V 4\n")
    project.op("a.c", "V + W", "lib", before="#include <v.h>")
    script = """
        from pyffiops.build import CppExtension, setup
        options = dict(include_dirs=["inc"], extra_compile_args={"cxx": ["-DW=1"], "nvcc": ["-x"]})
        setup(name="pkg", packages=["pkg"], ext_modules=[
            CppExtension("pkg._C", ["a.c"], extra_link_args=["-s"], **options),
            CppExtension("top", ["a.c"], **options),
        ])
    """
    project.write("setup.py", script)
    wheel, _ = backend(project, "build_wheel")
    assert "-cp311-abi3-" in wheel.name
    zipfile.ZipFile(wheel).extractall(site)
    code = "from pkg._C import lib; import top; print(lib(), top.lib(), top.__all__)"
    assert project.python(code, cwd="/") == "5 5 ['lib']"
    pytest.importorskip("abi3audit")
    project.run(sys.executable, "-m", "abi3audit", "--strict", wheel)


def test_paddle_style_setup_makes_an_sdist_that_installs_in_place(project, site, tmp_path):
    project.write("v.h", "#define V 4\n")
    project.op("a.c", "V", before='#include "v.h"')
    call = "setup(name='my-ops', version='1', ext_modules=CppExtension(['a.c']))"
    project.write("setup.py", f"from pyffiops.build import CppExtension, setup\n{call}")
    with tarfile.open(backend(project, "build_sdist")[0]) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    (source,) = (tmp_path / "unpacked").iterdir()
    zipfile.ZipFile(backend(project, "build_editable", cwd=source)[0]).extractall(site)
    code = f"import site; site.addsitedir({str(site)!r}); from my_ops import value; print(value())"
    assert project.python(code, cwd="/") == "4"


@pytest.mark.parametrize(
    ("declared", "added"),
    [
        ("pyffiops @ git+https://example.invalid/p@1", ["pyffiops>=0.2"]),
        ("PyFFIops[torch]; os_name == 'posix'", ['pyffiops>=0.2; os_name == "posix"']),
        ("pyffiops-extras", []),
    ],
)
def test_a_wheel_asks_for_the_release_that_built_it(project, declared, added):
    project.op("a.c")
    extension = "ext_modules=[CppExtension('top', ['a.c'])]"
    project.write("setup.py", f"from pyffiops.build import *\nsetup({extension})")
    project.write(
        "pyproject.toml", f'[project]\nname="p"\nversion="1"\ndependencies=["{declared}"]'
    )
    text = zipfile.ZipFile(backend(project, "build_wheel")[0]).read("p-1.dist-info/METADATA")
    found = re.findall(r"Requires-Dist: ([^\r\n]*)", text.decode())[1:]
    assert [str(Requirement(each)) for each in found] == added


def checkout(project):
    """Copy the repository's files, as they are now, into a new git repository."""
    listing = project.run(project.tool("git"), "ls-files", "-co", "--exclude-standard", cwd=ROOT)
    folder = project.root / "checkout"
    for name in listing.stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Copy")):
        project.run("git", *command, cwd=folder)
    return folder


def environment(project, name, python=sys.executable):
    project.run(python, "-m", "venv", name)
    return project.root / name / "bin" / "python"


@pytest.mark.slow
def test_pyffiops_installs_from_a_wheel_an_sdist_git_and_in_place(project, no_cuda, monkeypatch):
    """Downloads the dependencies."""
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("CXXFLAGS", "-O0")  # optimising libquant would take most of the time
    source, python = checkout(project), environment(project, "venv")
    project.run(sys.executable, "-m", "build", "--outdir", "dist", source)
    (wheel,), (sdist,) = (list(project.root.glob(f"dist/*.{suffix}")) for suffix in ("whl", "gz"))
    assert "abi3" not in wheel.name
    code = """
import numpy, pyffiops
print(pyffiops.register("libquant.so").quantize(numpy.float32([1, 2]), 0.5).tolist())
print(pyffiops.load_inline("m", c=%r).value())
"""
    for origin in ([wheel], [sdist], [f"git+{source.as_uri()}"], ["-e", source], ["-e", source]):
        log = project.run(python, "-m", "pip", "install", "-v", *origin).stdout
        assert origin == [wheel] or "built without CUDA" in log
        assert " -c -o " not in log, "the first build's objects serve every later one"
        assert project.run(python, "-c", code % project.op_text(), cwd="/").stdout == "[2, 4]\n1\n"
        project.run(python, "-m", "pip", "uninstall", "-y", "pyffiops")


@pytest.mark.slow
def test_a_new_package_gets_pyffiops_from_git_under_pip_and_uv(project, no_cuda, monkeypatch):
    """Downloads the dependencies."""
    uv = project.tool("uv")
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("PYFFIOPS_QUANT", "0")
    monkeypatch.setenv("PIP_CACHE_DIR", str(project.root / "pip-cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(project.root / "uv-cache"))
    source, first = checkout(project), environment(project, "first")
    project.run(first, "-m", "pip", "install", "--no-compile", f"git+{source.as_uri()}")
    code = "import pyffiops; pyffiops.register('libquant.so')"
    assert "PYFFIOPS_QUANT=0" in project.run(first, "-c", code, check=False).stdout
    assert "PYFFIOPS_QUANT=0" in project.run(first, "-m", "pyffiops", "doctor").stdout
    project.run(first, "-m", "pyffiops", "new", "fresh")
    commit = project.run("git", "rev-parse", "HEAD", cwd=source).stdout.strip()
    url = f"git+file://localhost{source}@{commit}"
    assert Path("fresh/pyproject.toml").read_text().count(url) == 2

    second = environment(project, "second")
    project.run(second, "-m", "pip", "install", "--no-compile", "--log", "../log", ".", cwd="fresh")
    log = project.run(uv, "sync", "-vv", "--python", sys.executable, cwd="fresh").stdout
    for text in (log, Path("log").read_text()):
        assert re.search(r"https?://\S+/numpy/", text), "the log shows what was looked up"
        assert not re.search(r"https?://\S+/pyffiops/", text)
    code = "import fresh, numpy; print(fresh.axpy(numpy.ones(1), numpy.ones(1), alpha=2.0))"
    for python in (second, project.root / "fresh/.venv/bin/python"):
        assert project.run(python, "-c", code).stdout == "[3.]\n"


@pytest.mark.slow
def test_one_wheel_runs_on_every_other_python(project, no_cuda, monkeypatch):
    """Downloads the dependencies."""
    write_package(project)
    wheel, _ = backend(project, "build_wheel")
    monkeypatch.delenv("PYTHONPATH")
    source = checkout(project)
    for index, base in enumerate(other_pythons()):
        python = environment(project, f"venv{index}", base)
        project.run(python, "-m", "pip", "install", source)
        project.run(python, "-m", "pip", "install", "--no-index", "--no-deps", wheel)
        code = f"import mypkg.libmine; {CALL}"
        assert project.run(python, "-c", code, cwd="/", PATH="/nowhere").stdout == "1123\n"
