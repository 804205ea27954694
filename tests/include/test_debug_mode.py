"""What debug builds check, and what even ordinary builds must."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from support.building import WARNINGS

import pyffiops
from pyffiops import KernelError
from pyffiops.build import Plugin

SOURCES = [Path(__file__).with_name(name) for name in ("debugged.cpp", "debugged.c")]
X = np.arange(6, dtype="float32").reshape(2, 3)


def place(mark):
    """Return a pattern for the file and line whose comment is `mark`."""
    for source in SOURCES:
        for number, line in enumerate(source.read_text().splitlines(), 1):
            if line.endswith(f"// {mark}"):
                return rf"\(at .*{re.escape(source.name)}:{number}\)"
    raise LookupError(mark)


@pytest.fixture(scope="module")
def ordinary():
    return pyffiops.load("debugged", SOURCES, extra_cflags=WARNINGS, debug=False)


@pytest.fixture(scope="module")
def debug(ordinary):
    return pyffiops.load("debugged", SOURCES, extra_cflags=WARNINGS, debug=True)


@pytest.fixture(params=["ordinary", "debug"])
def either(request):
    return request.getfixturevalue(request.param)


def test_the_two_builds_live_side_by_side(ordinary, debug):
    assert debug.__file__ != ordinary.__file__
    assert all("debug" in op.traits for op in debug.__description__.ops.values())
    assert not any(op.traits for op in ordinary.__description__.ops.values())
    assert ordinary.offset(X[0], 3) == 3  # the next row's
    with pytest.raises(KernelError):
        debug.offset(X[0], 3)


def test_the_environment_decides_unless_the_option_does(ordinary, debug, monkeypatch):
    plugin = Plugin("debugged", SOURCES, extra_cflags=WARNINGS)
    assert plugin.load(debug=True) is debug
    monkeypatch.setenv("PYFFIOPS_DEBUG", "1")
    assert plugin.load() is debug
    assert plugin.load(debug=False) is ordinary
    monkeypatch.setenv("PYFFIOPS_DEBUG", "0")
    assert plugin.load() is ordinary
    monkeypatch.setenv("PYFFIOPS_DEBUG", "no")
    with pytest.raises(pyffiops.BuildError, match="Set it to 0 or 1"):
        plugin.load()


def test_valid_accesses_are_the_same_in_both(either):
    y = np.zeros((2, 3), "float32")
    either.store("float32", y, 1, 2)
    either.store("float32", y, 0, 1, by_rows=True)
    assert y.tolist() == [[0, 7, 0], [0, 0, 7]]
    assert [either.offset(X[::-1, ::2], i) for i in (-3, 0, 2)] == [0, 3, 5]
    assert either.c_element(X.T[::-1], 0, 1) == 5
    assert [either.size_of(X, X, -2, which) for which in range(4)] == [2, 3, 2, 3]
    assert either.c_size(X, -1) == (3, 1)
    assert either.workspace(4, 0) == 1


@pytest.mark.parametrize("axis", [2, -3, 1000])
def test_a_missing_axis_fails_the_call_in_both(either, axis):
    for which in range(4):
        with pytest.raises(KernelError, match=f"axis {axis}"):
            either.size_of(X, X, axis, which)
    with pytest.raises(KernelError, match="axis"):
        either.c_size(X, axis)
    with pytest.raises(KernelError, match="axis"):
        either.c_size(np.zeros((), "float32"), -1)


def test_standard_algorithms_take_arrays_and_lists(either):
    x = np.float32([[3, 1], [0, 2]])
    assert either.sorted(x).tolist() == [[0, 1], [2, 3]]
    assert either.sorted(x[:0]).size == 0
    assert either.sorted(x[::-1][:1]).tolist() == [[0, 2]]
    assert either.summary([1, 4, 6, 9], [X[0], X, X[1]]) == (20, 2, 1)
    for strided in (x.T, x[:, :1], np.broadcast_to(x[0], (2, 2))):
        with pytest.raises(KernelError, match="need a dense row-major array"):
            either.sorted(strided)


@pytest.mark.parametrize(
    ("op", "arguments", "words"),
    [
        ("offset", (X, 6), rf"x\[6\] is out of bounds.* below 6 {place('offset')}"),
        ("offset", (X, -1), r"x\[-1\] is out of bounds"),
        ("offset", (X[:0], 0), r"x\[0\] is out of bounds"),
        ("offset", (X[::-1], 3), "from -3 to 2"),
        ("size_of", (X, X, 2, 2), "v has no axis 2: its rank is 2"),
        ("item", ([X, X[0]], 1, 3), r"xs\[1\]\[3\] is out of bounds"),
        ("item", ([X], 1, 0), r"xs\[1\] is out of bounds"),
        ("item", ([], 0, 0), r"xs\[0\] is out of bounds"),
        ("threaded", (np.ones(999, "float32"), False), r"x\[999\] is out of bounds"),
        ("find_negative", (X[0],), r"x\[3\] is out of bounds"),
        ("grown", (2, 2), r"y\[2\] is out of bounds"),
        ("workspace", (4, 5), "at byte 20 of scratch memory that has 16 bytes"),
        ("workspace", (4, -1), "at byte -4 of scratch"),
        ("c_element", (X, 0, 3), f"index 3 .* axis 1 of x, whose size is 3 {place('element')}"),
        ("c_element", (X[0], 0, 0), "slot 0 is no array of rank 2"),
        ("c_size", (X, 2), f"x has no axis 2: its rank is 2 {place('size')}"),
        ("c_size", (X, 0, 5), "slot 5, but has only 5"),
        ("c_confused", (1,), "read slot 0 as a float"),
    ],
)
def test_a_bad_access_is_named(debug, op, arguments, words):
    with pytest.raises(KernelError, match=words):
        getattr(debug, op)(*arguments)


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize(("i", "j", "axis"), [(0, 3, 1), (2, 0, 0), (1, -1, 1)])
def test_a_bad_write_changes_nothing(debug, by_rows, i, j, axis):
    memory = np.zeros((4, 3), "float32")
    words = f"index {(i, j)[axis]} is out of bounds for axis {axis} of y, .*"
    with pytest.raises(KernelError, match=words + place("by rows" if by_rows else "at once")):
        debug.store("float32", memory[:2], i, j, by_rows)
    assert not memory.any()


def test_a_repeated_call_is_checked_too(debug):
    x = np.float32([1, -1])
    assert [debug.find_negative(x) for _ in range(3)] == [1, 1, 1]
    with pytest.raises(KernelError, match=r"x\[2\]"):
        debug.find_negative(abs(x))
    assert debug.find_negative(x) == 1


def test_scratch_memory_begins_as_nan(debug):
    assert np.isnan(debug.workspace(4, 1))


@pytest.mark.skipif(os.name == "nt", reason="needs OpenMP's library")
def test_a_bad_index_in_an_openmp_loop_is_an_error_too():
    ops = pyffiops.load("openmp", SOURCES[:1], extra_cflags=["-fopenmp"], debug=True)
    with pytest.raises(KernelError, match=r"x\[99\] is out of bounds"):
        ops.threaded(np.ones(99, "float32"), True)


def test_the_array_is_named_under_jit(debug):
    jax = pytest.importorskip("jax")
    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(Exception, match=r"x\[3\] is out"),
    ):
        jax.jit(lambda x: debug.threaded(x, False))(X[0]).block_until_ready()


def test_wrapped_calls_build_in_debug_mode():
    plugin = Plugin("wrapped", debug=True)
    call = "{ double *work = scratch(8 * N); work[N] = x[0] * dim(x, 0); y[0] = work[N]; }"
    plugin.op("spill", "(x: float64[N]) -> (y: float64[1])", cpu=call)
    with pytest.raises(KernelError, match="at byte 16 of scratch memory that has 16 bytes"):
        plugin.load().spill(np.ones(2))
