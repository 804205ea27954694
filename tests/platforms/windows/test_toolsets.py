"""Developers' prompts, clang for MSVC's ABI, debugging information and redistributed runtimes."""

import os
import re
import zipfile
from pathlib import Path

from fuzz.foreign import link_pe
from platforms.windows import studio
from platforms.windows.launchers import add_tool
from support.packages import backend

from pyffiops import load
from pyffiops.toolchains import host


def test_a_prompt_for_32_bit_x86_builds_for_this_python(project, msvc, monkeypatch):
    toolset = msvc.parents[2]
    other = add_tool(toolset / "bin/HostX86/x86/cl.exe", "/bin/false")
    monkeypatch.setenv("PATH", f"{other.parent};{os.environ['PATH']}")
    prompt = {"VCToolsInstallDir": f"{toolset}\\", "VSCMD_ARG_TGT_ARCH": "x86"}
    for name, value in {**prompt, "VSINSTALLDIR": "x", "INCLUDE": "x86", "LIB": "x86"}.items():
        monkeypatch.setenv(name, value)
    assert load("m", project.op("a.c", "sizeof(void *)")).value() == 8
    monkeypatch.setenv("CC", "cl")
    assert host.find("c").command == (str(msvc / "cl.exe"),)


def test_records_of_several_c_files_survive_the_removal_of_unused_statics(project, msvc):
    sources = [project.op("a.c", "1", "one"), project.op("b.c", "M_PI", "two", "#include <math.h>")]
    library = load(
        "m", sources, extra_cflags=["/Zc:inline", "/Gy", "/Gw"], extra_ldflags="/OPT:REF"
    )
    assert (library.one(), library.two()) == (1, 3)


def test_clang_for_msvcs_abi_links_all_of_an_archive(project, msvc, monkeypatch):
    own = "--target=x86_64-pc-windows-msvc -Xclang -fgnuc-version=12.2 -DAS_CLANG_CL"
    script = f"""
        case "$*" in *--driver-mode=cl*" /c "*) set -- "$@" /FIas_msvc.h;; esac
        exec /usr/bin/clang {own} "$@"
    """
    monkeypatch.setenv("CC", project.program("clang", script))
    add_tool(project.root / "lld-link.exe", "/usr/bin/lld-link")
    link_pe("member.obj", "-c")
    project.run("ar", "rcs", "ops.lib", "member.obj")
    assert sorted(load("m", project.op("a.c"), objects="ops.lib").__all__) == ["bare", "value"]
    load("m", "a.c", objects="ops.lib", verbose=True)
    assert project.output().startswith("pyffiops: m is up to date")


def test_debugging_information_is_kept_where_the_dll_says(project, msvc):
    library = load("m", project.op("a.c", before="int landmark;"), extra_cflags="-g")
    (path,) = re.findall(rb"(?s)RSDS.{20}([^\0]+)", Path(library.__file__).read_bytes())
    assert b"landmark" in Path(os.fsdecode(path)).read_bytes()


def test_a_wheel_carries_the_runtimes_that_it_needs_and_python_lacks(project, msvc, tmp_path):
    folder = msvc.parents[5] / f"Redist/MSVC/{studio.TOOLS}/x64/Microsoft.VC143.CRT"
    folder.mkdir(parents=True)
    source = project.write("r.c", "__declspec(dllexport) int runtime(void) { return 6; }")
    for name in ("msvcp140", "msvcp140_2", "vcruntime140"):
        link_pe(folder / f"{name}.dll", source=source)
    project.op("a.c", "runtime()", before="int runtime(void);")
    extension = f"CppExtension(['a.c'], extra_link_args=[{str(folder / 'msvcp140.lib')!r}])"
    call = f"setup(name='carried', version='1', ext_modules={extension})"
    project.write("setup.py", f"from pyffiops.build import CppExtension, setup\n{call}")
    with zipfile.ZipFile(backend(project, "build_wheel")[0]) as wheel:
        wheel.extractall(tmp_path / "site")
    assert [path.name[3:] for path in tmp_path.glob("site/*.dll")] == ["cp140.dll"]
    assert project.python("import carried; print(carried.value())", cwd=tmp_path / "site") == "6"
