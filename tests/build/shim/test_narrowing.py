"""An integer in a wrapped call arrives as it was, or the call fails."""

import shutil

import numpy as np
import pytest

import pyffiops
from pyffiops.build import Plugin

TYPES = """
#pragma once
struct pair { short a; long b; };
typedef struct { struct pair pairs[2]; unsigned flag : 3; const char *name; float w; } options;
typedef union { signed char small; long large; } either;
"""
FUNCTIONS = """
long at(const int *v, int i) { return v[i]; }
long unsigned_at(const unsigned *v) { return *v; }
long a_of(struct pair p) { return p.a; }
long sum(const options *o) { return o->pairs[0].a + o->pairs[1].a + o->pairs[1].b + o->flag; }
long small(either e) { return e.small; }
struct pair make(long b) { return (struct pair){0, b}; }
long echo(long v) { return v; }
int same(int v) { return v; }
unsigned same_unsigned(unsigned v) { return v; }
double half(long v) { return v / 2.0; }
"""
# A call, an n that fits with the result that it gives, and an n that does not.
CASES = [
    ("*y = at(&(int){n}, 0)", -5, -5, 2**32 + 5),
    ("*y = at((const int[]){1, n + 1}, 1)", 2**31 - 2, 2**31 - 1, 2**31 - 1),
    ("*y = at((int[3]){[1] = 7, n}, 2)", 4, 4, 2**40),
    ("*y = unsigned_at(&(unsigned){n})", 9, 9, -1),
    ("*y = a_of((struct pair){n, n})", 32767, 32767, 32768),
    ("*y = a_of((struct pair){.b = 1, .a = n})", -32768, -32768, -32769),
    ("*y = sum(&(options){{{0, 0}, {n, 0}}})", 3, 3, 70000),
    ("*y = sum(&(options){0, n * n, n})", 30000, 30000, 70000),
    ('*y = sum(&(options){.pairs[1].b = 70000, n, "x", 0.5})', 7, 70007, 8),
    ("*y = sum(&(options){make(1), make(70000), n})", 1, 70001, -1),
    ("*y = small((either){n})", 127, 127, 128),
    ("*y = n", -(2**31), -(2**31), 2**31),
    ("*y = echo(n)", 6, 6, 2**32 + 5),
    ("*y = half(n)", 6, 3, 7),
    ("*y = 5, y[0] += n", 1, 6, 2**31 - 5),
    ("*y = 5, *y <<= n", 2, 20, 29),
    ("*y = same(same(n) * same(n))", 46340, 46340**2, 2**16),
    ("*y = same(-same(n))", 3, -3, -(2**31)),
    ("*y = same(1 << n)", 30, 2**30, 32),
    ("*y = same(n >> n)", 1, 0, 128),
    ("*y = same(n * n * n)", -3, -27, 2**43),
    ("*y = same(n * (same_unsigned(2147483648) * 2 + 1))", 8, 8, 2**31),
]


@pytest.fixture(scope="module", params=["default", "clang"])
def wrapped(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrowing")
    (folder / "f.c").write_text(TYPES.replace("#pragma once", "") + FUNCTIONS)
    plugin = Plugin("narrowing", folder / "f.c")
    prototypes = "".join(line.partition(" {")[0] + ";\n" for line in FUNCTIONS.strip().split("\n"))
    plugin.cdef("\ufeff" + (TYPES + "#define ONE 1\n" + prototypes).replace("\n", "\r\n"))
    for index, (call, *_) in enumerate(CASES):
        plugin.op(f"f{index}", "(n: int) -> (y: int32[()])", cpu=call)
    plugin.op("status", "(n: int)", cpu="n * n")
    plugin.op("cast", "(n: int) -> (y: int32[()])", cpu="*y = (int)n")
    plugin.op("real", "(x: float32[1], s: float) -> (y: float32[1])", cpu="y[0] = x[0] * s")
    plugin.op("truth", "(n: int) -> (y: bool[()])", cpu="*y = echo(n)")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "clang":
            patch.setenv("CC", shutil.which("clang") or pytest.skip("needs clang"))
        return pyffiops.register(plugin.build(folder))


def test_each_place_takes_what_fits_and_refuses_the_rest(wrapped):
    for index, (call, fitting, result, other) in enumerate(CASES):
        op = getattr(wrapped, f"f{index}")
        assert op(fitting) == result, call
        with pytest.raises(ValueError, match="does not fit|too large|shifts by"):
            print(call, op(other))


def test_a_status_is_not_cut_to_zero(wrapped):
    with pytest.raises(pyffiops.KernelError, match=str(2**64)):
        wrapped.status(2**32)


def test_casts_floats_and_truth_values_keep_their_meaning(wrapped):
    assert wrapped.cast(2**32 + 5) == 5
    assert np.signbit(wrapped.real(np.float32([-0.0]), 2.0)[0])
    assert wrapped.real(np.float32([3]), 0.5) == 1.5
    assert (wrapped.truth(256), wrapped.truth(0)) == (True, False)
