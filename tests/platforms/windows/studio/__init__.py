"""Lays out a stand-in for Visual Studio: clang and lld, with MinGW's headers and libraries."""

import re
import shutil
import sys
from pathlib import Path

from platforms.windows.launchers import add_script, add_tool, on_linux
from platforms.windows.studio import intrinsics
from support.building import run_tool

HERE = Path(__file__).parent
MINGW = Path("Z:/usr/x86_64-w64-mingw32")
TOOLS = "14.39.33519"

_VSWHERE = """
import sys
assert "Microsoft.VisualStudio.Component.VC.Tools.x86.x64" in sys.argv and "-utf8" in sys.argv
import pathlib
for home in sorted(pathlib.Path(__file__).parent.glob("Microsoft Visual Studio/*/BuildTools")):
    sys.stdout.buffer.write(str(home).encode() + b"\\r\\n")
"""
_VCVARSALL = r"""@echo off
if not "%1"=="x64" exit /b 1
if defined VSINSTALLDIR exit /b 1
set "INCLUDE=%~dp0..\..\include;{mingw}\include"
set "PATH=%~dp0..\..\Tools\MSVC\{tools}\bin\Hostx64\x64;%PATH%"
set "LIB=%~dp0..\..\lib"
"""


def install(programs):
    """Fill what stands for `Program Files (x86)`, and return the folder of cl.exe."""
    home = programs / "Microsoft Visual Studio/2022/BuildTools"
    build, tools = home / "VC/Auxiliary/Build", home / f"VC/Tools/MSVC/{TOOLS}/bin/Hostx64/x64"
    for folder in (build, home / "VC/include", home / "VC/lib"):
        folder.mkdir(parents=True)
    (script := programs / "vswhere.py").write_text(_VSWHERE, "utf-8")
    vswhere = programs / "Microsoft Visual Studio/Installer/vswhere.exe"
    add_tool(vswhere, f'"{sys.executable}" -IS "{script}"')
    (build / "Microsoft.VCToolsVersion.default.txt").write_text(f"{TOOLS}\n")
    (build / "vcvarsall.bat").write_text(_VCVARSALL.format(mingw=MINGW, tools=TOOLS))
    add_tool(tools / "cl.exe", on_linux(HERE / "cl.py"))
    add_tool(tools / "link.exe", "/usr/bin/lld-link")
    (build / "Microsoft.VCRedistVersion.default.txt").write_text(f"{TOOLS}\n")
    _write_headers(home / "VC/include")
    _write_libraries(home / "VC/lib")
    return tools


def add_2026(programs):
    """Add a newer installation, which can only say its version, and return its cl.exe."""
    home, version = programs / "Microsoft Visual Studio/18/BuildTools", "14.50.35717"
    build, tools = home / "VC/Auxiliary/Build", home / f"VC/Tools/MSVC/{version}/bin/Hostx64/x64"
    build.mkdir(parents=True)
    (build / "Microsoft.VCToolsVersion.default.txt").write_text(f"{version}\n")
    (build / "vcvarsall.bat").write_text(_VCVARSALL.format(mingw=MINGW, tools=version))
    add_tool(tools / "link.exe", "/usr/bin/lld-link")
    script = f'exec {on_linux(HERE / "cl.py")} "$@" -fms-compatibility-version=19.50'
    return add_script(tools / "cl", f"#!/bin/sh\n{script}\n")


def _write_headers(folder):
    root = HERE.parents[3]
    sources = [*(root / "pyffiops").rglob("*.[ch]*"), *(root / "kernels").rglob("*.[ch]pp")]
    sources = [path for path in sources if path.suffix in (".c", ".h", ".cpp", ".hpp")]
    text = b"".join(map(Path.read_bytes, (*sources, *(root / "pyffiops/build/shim").glob("*.py"))))
    built_in = b" ".join(sorted(set(re.findall(rb"\b__(?:builtin|atomic|sync)_\w+", text))))
    poison = b"#ifndef AS_CLANG_CL\n#pragma GCC poison %s\n#endif\n" % built_in
    (folder / "as_msvc.h").write_bytes((HERE / "as_msvc.h").read_bytes() + poison)
    intrinsics.write_headers(folder / "intrinsics")


def _write_libraries(folder):
    """On Linux, lld-link needs each in the case in which objects ask for it."""
    for name in ("ucrt", "mingwex", "kernel32", "uuid", "Shell32", "Advapi32"):
        shutil.copy(MINGW / f"lib/lib{name.lower()}.a", folder / f"{name}.lib")
    shutil.copy(run_tool("gcc", "-print-libgcc-file-name").strip(), folder / "gcc.lib")
    compile_as_msvc = ("clang", "--target=x86_64-pc-windows-msvc", "-c")
    run_tool(*compile_as_msvc, HERE / "runtime.c", "-o", folder / "runtime.obj")
    for name in ("msvcrt", "oldnames", "OLDNAMES", "LIBCMT"):
        run_tool("ar", "rcs", folder / f"{name}.lib", folder / "runtime.obj")
