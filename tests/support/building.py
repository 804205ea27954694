"""Builds test plugins with a bare compiler, as the manual says anyone may."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pyffiops

PLUGINS = Path(__file__).parent / "plugins"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]

# An op that returns NUMBER, to tell builds apart.
NUMBER = """
#include <pyffiops.h>
PFO_OP(number, "() -> (n: int64[()])");
static int number(const PfoCall *call) { *(int64_t *)pfo_data(call, 0) = NUMBER; return PFO_OK; }
PFO_KERNEL(number, cpu, "", number);
"""


def run_tool(*command):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_files(target, *arguments, compiler=None, hidden=True):
    is_cpp = any(str(argument).endswith(".cpp") for argument in arguments)
    compiler = compiler or ("g++" if is_cpp else "gcc")
    flags = ["-shared", "-fPIC", *["-fvisibility=hidden"] * hidden]
    flags += ["-static"] * (os.name == "nt")  # MinGW's own libraries
    run_tool(compiler, *flags, "-I", pyffiops.get_include(), *arguments, "-o", target)
    return target


def compile_text(target, text, *flags, suffix=".c", **options):
    source = target.with_suffix(suffix)
    source.write_text(text)
    return compile_files(target, source, *flags, **options)


def compile_cuda(target, source, *flags):
    run_tool(
        *("nvcc", "-std=c++17", "-shared", "-Xcompiler", "-fPIC,-Wall,-Wextra,-Werror"),
        *("-Werror", "all-warnings", "-I", pyffiops.get_include(), *flags, source, "-o", target),
    )
    return target


def run_python(code, *arguments, cwd=None, **environment):
    """Run code in a new process, which must exit cleanly, and return what it prints."""
    prelude = "import os, sys, numpy as np, pyffiops\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **environment},
        timeout=200,
    )
    assert done.returncode == 0, (done.returncode, done.stdout, done.stderr)
    return done.stdout.strip()
