"""The C core's layers: the lowest without Python, the check that holds them, and the way back."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.building import WARNINGS, run_python, run_tool
from support.pages import ROOT

import pyffiops
from pyffiops.calling import callbacks
from pyffiops.platforms import TARGET

NATIVE = ROOT / "pyffiops/native"
VALID = {"x": "float32:0:3,4", "w": "float32:20:4", "total": "float32:40:3", "mode": "sum"}


@pytest.fixture(scope="module")
def plain_host(tmp_path_factory):
    """Neither Python's headers nor its library are given to the compiler."""
    program = tmp_path_factory.mktemp("plain") / "host"
    sources = [
        c for name in ("devices", "runtime", "check", "xla") for c in NATIVE.glob(f"{name}/*.c")
    ]
    sources += [NATIVE / "platforms" / name for name in TARGET.native]
    sources.append(Path(__file__).with_name("plain_host.c"))
    includes = ("-I", pyffiops.get_include(), "-I", NATIVE)
    run_tool("gcc", *WARNINGS, *includes, *sources, "-pthread", "-lm", "-ldl", "-o", program)
    return lambda **changes: run_tool(program, *(VALID | changes).values())


@pytest.mark.posix
@pytest.mark.parametrize(
    ("changes", "x"),
    [
        ({}, np.arange(12).reshape(3, 4)),
        ({"x": "float32:0:3,4:1,3"}, np.arange(12).reshape(4, 3).T),
        ({"total": "float32:4:3:-1"}, np.arange(12).reshape(3, 4)),
        ({"y": "float32:1:3,4"}, np.arange(12).reshape(3, 4)),
        ({"y": "float32:60:3,4", "total": "float32:58:3:14"}, np.arange(12).reshape(3, 4)),
    ],
)
def test_a_host_without_python_makes_valid_calls(plain_host, changes, x):
    y = x * np.arange(20, 24)
    assert list(map(int, plain_host(**changes).split())) == [*y.flat, *y.sum(axis=1)]


@pytest.mark.posix
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w": "float64:20:4"}, "w is float64, which does not fit its signature."),
        (
            {"x": "int32:0:3,4", "w": "int32:20:4", "total": "int32:40:3"},
            "x is int32, for which it has no kernel.",
        ),
        ({"w": "float32:20:5"}, "w has shape (5,), which does not fit its signature."),
        ({"x": "float32:0:2,3,4"}, "x has shape (2, 3, 4), which does not fit its signature."),
        ({"x": "float32:0:3,3", "w": "float32:20:3"}, "the condition K % 2 == 0 fails."),
        ({"x": "float32:0:-3,4"}, "x has a negative or impossibly large size."),
        ({"mode": "mean"}, 'mode is "mean", which is none of its choices.'),
        ({"y": "float32:60:4,3"}, "out has shape (4, 3), but the output has shape (3, 4)."),
        ({"y": "int8:60:3,4"}, "out is int8, but the output is float32."),
        ({"y": "float32:60:3,4:8,2"}, "out is written, so it must be dense"),
        ({"total": "float32:40:3:0"}, "total is written, but its own elements may overlap"),
        ({"y": "float32:42:3,4"}, "total and out are both written, but overlap in memory."),
    ],
)
def test_a_host_without_python_refuses_invalid_calls(plain_host, changes, message):
    assert plain_host(**changes).startswith(f"2 demo.scale(): {message}")


@pytest.mark.posix
@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("call/new.c", '#include "../check/low.h"\nint new(void) { return low(); }', None),
        ("check/new.h", '#include "../call/high.h"', "check/new.h includes ../call/high.h"),
        ("check/new.h", "#include <call/high.h>", "check/new.h includes call/high.h"),
        ("xla/new.h", "#include <Python.h>", "xla/new.h includes Python.h"),
        ("check/new.c", "int high(void); int new(void) { return high(); }", "high of call/high.c"),
        (
            "check/new.c",
            "int PyErr_Occurred(void); int new(void) { return PyErr_Occurred(); }",
            "of Python",
        ),
        ("call/new.c", "int high(void); int next(void) { return high(); }", "a circle"),
        ("other/new.c", "", "other/new.c is in no layer"),
    ],
)
def test_lint_finds_each_break_of_the_layers(tmp_path, name, text, fault):
    files = {
        "check/low.h": "int low(void);",
        "call/high.h": "int high(void);",
        "call/high.c": "int next(void); int high(void) { return next(); }",
        name: text,
    }
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(content)
    command = [sys.executable, ROOT / "scripts/check_layers.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == bool(fault)
    assert (fault or "") in done.stderr


def test_c_passes_what_each_callback_is_declared_to_take():
    formats = dict(
        re.findall(r'X\((\w+), "\((.*)\)"\)', (NATIVE / "python/callbacks.h").read_text())
    )
    declared = inspect.get_annotations(callbacks)
    assert sorted(formats) == sorted(declared)
    plain = {"i": "int", "n": "int", "K": "int", "s": "str", "y": "bytes", "(sii)": "Place"}
    for name, codes in formats.items():
        given = re.sub(r"(?<=\w)\[[^][]*(\[[^][]*\])?\]", "", declared[name].removeprefix("Finds"))
        types = re.findall(r"[^, ][^,]*", given[2 : given.index("]")])
        for code, kind in zip(re.findall(r"\(.*?\)|.", codes), types, strict=True):
            assert code in "ON" or plain[code] == kind, name
        if not name.startswith(("cupy", "paddle", "torch")):
            assert callable(getattr(callbacks, name)())


def test_a_plain_call_asks_python_nothing():
    code = """
        pyffiops.register("libquant.so").quantize(np.ones(4, "float32"), 0.1)
        print("pyffiops.calling.callbacks" in sys.modules)
    """
    assert run_python(code) == "False"
