"""Ops on Numba's threads, which drop an exception unless pyffiops carries it back."""

import sys
import textwrap

import numpy as np
import pytest
from support.building import run_python

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.slow

PRELUDE = """
import numba, pytest, threading
from numba import njit, prange
jitted = pyffiops.register(sys.argv[1])
"""


def run(jitted, code, layer="default"):
    text = PRELUDE + textwrap.dedent(code)
    run_python(text, jitted.__file__, NUMBA_NUM_THREADS="4", NUMBA_THREADING_LAYER=layer)


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_a_failure_on_any_thread_is_raised(jitted, layer):
    code = """
        @njit
        def inner(x):
            return jitted.positive(x)

        @njit(parallel=True)
        def total(x, y):
            result = 0.0
            for i in prange(len(x)):
                result += inner(x[i])
            for i in prange(len(y)):
                result += jitted.positive(y[i])
            return result

        @njit
        def caught(x):
            try:
                return total(x, x)
            except Exception:
                return -1.0

        good = np.ones(8)
        for place in range(8):
            bad = np.where(np.arange(8) == place, 0.0, 1.0)
            references = sys.getrefcount(bad)
            for arguments in (bad, good), (good, bad):
                with pytest.raises(ValueError, match=r"positive\\(\\): x must be above 0"):
                    total(*arguments)
            del arguments
            assert sys.getrefcount(bad) == references
            assert caught(bad) == -1 and total(good, good) == 16
    """
    run(jitted, code, layer)


def test_parallel_ufuncs_raise_too(jitted):
    code = """
        @numba.vectorize(["float64(float64)"], target="parallel")
        def each(x):
            return jitted.positive(x)

        @numba.guvectorize(["float64[:], float64[:]"], "(n)->(n)", target="parallel")
        def rows(x, y):
            jitted.positive(x, out=y)

        for function in each, rows:
            x = np.ones((8, 2))
            assert function(x).tolist() == x.tolist()
            x[-1, -1] = 0
            with pytest.raises(ValueError, match="x must be above 0"):
                function(x)
    """
    run(jitted, code)


def test_a_failure_stays_with_its_own_launch(jitted):
    code = """
        @njit(parallel=True, nogil=True)
        def total(x):
            result = 0.0
            for i in prange(len(x)):
                result += jitted.positive(x[i])
            return result

        def repeat(x, outcomes):
            for _ in range(100):
                try:
                    outcomes.add(total(x))
                except ValueError:
                    outcomes.add("raised")

        good, bad = np.ones(999), np.arange(999.0)[::-1].copy()
        total(good)
        if numba.threading_layer() != "workqueue":  # which takes one launch at a time
            outcomes = set(), set()
            jobs = zip((good, bad), outcomes)
            threads = [threading.Thread(target=repeat, args=job) for job in jobs]
            [each.start() for each in threads], [each.join() for each in threads]
            assert outcomes == ({999}, {"raised"})
    """
    run(jitted, code)


def test_rows_indices_and_objects(jitted, language):
    @numba.njit(parallel=True)
    def fill(x, line):
        y, z = np.empty_like(x), np.empty(len(x))
        for i in numba.prange(len(x)):
            language.reverse(x[i], out=y[i])
            z[i] = jitted.divide(i, 2).quotient + line.height(x[i].astype(np.float64)).sum()
        return y, z

    x, line = np.arange(12, dtype="float32").reshape(4, 3), jitted.line(2)
    references = sys.getrefcount(line)
    y, z = fill(x, line)
    assert y.tolist() == x[:, ::-1].tolist() and z.tolist() == [6, 24, 43, 61]
    assert sys.getrefcount(line) == references


def test_a_write_to_the_returned_out_is_kept(language):
    @numba.njit(parallel=True)
    def write(x, out):
        returned = language.reverse(x + x, out=out)
        returned[0] = -1

    out = np.zeros(2, "float32")
    write(np.float32([1, 2]), out)
    assert out.tolist() == [-1, 2]
