"""`cache=True` across processes, as plugins are rebuilt and swapped."""

import os

import pytest
from support.building import compile_text, run_python

pytest.importorskip("numba")
pytestmark = pytest.mark.slow

PLUGIN = """
#include <pyffiops.hpp>
PFO_PLUGIN(mine, "1");
PFO_OP(first, "(x: float64[*S], by: float = BY) -> (y: float64[*S])");
static double first(double x, double by) { return x * by + LIFT; }
PFO_ELEMENTWISE(first, cpu, first);
PFO_OP(second, "(x: float64[*S]) -> (y: float64[*S])");
static double second(double x) { return -x; }
PFO_ELEMENTWISE(second, cpu, second);
PFO_OP(both, "(word: str) -> (text: str, lift: int)");
static void both(std::string_view word, std::string &text, int64_t &lift) {
    text = word, lift = LIFT;
}
PFO_KERNELS(both, cpu, both);
"""

INNER = """
import os, numba, pyffiops
mine = pyffiops.register("./libmine.so")
pyffiops.register(os.environ.get("OTHER", "./libmine.so"))
op = getattr(mine, os.environ.get("OP", "first"))

@numba.njit(cache=True)
def inner(x):
    return op(x)
"""

OUTER = """
import numba
from inner import inner

@numba.njit(cache=True)
def outer(x):
    return inner(x)
"""

PARALLEL = """
import numba
from inner import mine

@numba.njit(cache=True, parallel=True)
def total(x):
    result = 0.0
    for i in numba.prange(len(x)):
        result += mine.first(x[i])
    return result

@numba.guvectorize(["float64[:], float64[:]"], "(n)->(n)", cache=True)
def rows(x, y):
    mine.first(x, out=y)

@numba.njit(cache=True)
def through_python(op, word):
    return op(word)
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in {"inner": INNER, "outer": OUTER, "parallel": PARALLEL}.items():
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def build(folder, by, lift, name="libmine.so"):
    text = PLUGIN.replace("BY", str(by)).replace("LIFT", str(lift))
    os.replace(compile_text(folder / "new.so", text, "-std=c++17", suffix=".cpp"), folder / name)


def run(folder, module, function, argument="1.0", **environment):
    code = f"""
        from {module} import {function} as function
        print(function({argument}), "hit" if function.stats.cache_hits else "miss")
    """
    return run_python(code, cwd=folder, **environment)


def test_an_entry_serves_only_the_ops_that_it_was_compiled_for(folder):
    build(folder, 2, 0)
    assert run(folder, "inner", "inner") == "2.0 miss"
    assert run(folder, "outer", "outer") == "2.0 miss"  # around code that came from the cache
    assert run(folder, "outer", "outer") == "2.0 hit"
    assert run(folder, "outer", "outer", OP="second") == "-1.0 miss"
    assert run(folder, "outer", "outer") == "2.0 miss"

    os.replace(folder / "libmine.so", folder / "libold.so")
    build(folder, 3, 10)
    assert run(folder, "outer", "outer", OTHER="./libold.so") == "13.0 miss"
    assert run(folder, "outer", "outer") == "13.0 hit"


def test_parallel_loops_ufuncs_and_ops_as_arguments(folder):
    code = """
        from parallel import mine, rows, through_python, total
        print(*through_python(mine.both, "a"), len(through_python.stats.cache_hits), end=" ")
        print(total(np.ones(4)), rows(np.ones(1))[0], len(total.stats.cache_hits))
    """
    build(folder, 2, 0)
    assert run_python(code, cwd=folder) == "a 0 0 8.0 2.0 0"
    assert run_python(code, cwd=folder) == "a 0 1 8.0 2.0 1"
    build(folder, 2, 1)
    assert run_python(code, cwd=folder) == "a 1 0 12.0 3.0 0"
