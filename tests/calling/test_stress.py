"""Many threads on the same ops at once. Without a GIL, they are truly inside the core together."""

import array
import random
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.building import PLUGINS, compile_files

import pyffiops

THREADS = 6


def together(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(random.Random(number))

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def test_the_gil_stays_off(language):
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("needs free-threaded Python")
    assert not sys._is_gil_enabled()


def test_first_calls_race_to_fill_every_cache(tmp_path):
    path = compile_files(tmp_path / "libfresh.so", PLUGINS / "plain.c")
    kinds = [type(f"Sub{i}", (np.ndarray,), {}) for i in range(100)]

    def work(_):
        axpy = pyffiops.register(path).axpy
        return axpy, {axpy(x := np.ones(2, "float32").view(kind), x)[1] for kind in kinds}

    ops, results = zip(*together(work), strict=True)
    assert (len(set(ops)), results) == (1, ({2},) * THREADS)


def test_calls_of_many_shapes_dtypes_and_kinds(language):
    shared = {n: np.arange(n, dtype="float32") for n in range(1, 100)}

    def work(choose):
        for _ in range(1500):
            size = choose.choice([4, 4, 4, choose.randrange(1, 9), choose.randrange(1, 100)])
            x, alpha = shared[size], float(choose.randrange(9))
            out = choose.choice([None, np.empty(size, "float32")])
            assert language.axpy(x, x, alpha, out=out)[-1] == (alpha + 1) * (size - 1)
            dtype = choose.choice(["int8", np.float16])
            assert language.convert(x[::-1], dtype=dtype)[0] == size - 1
            if size == 1:
                assert language.reverse(array.array("d", [1, 2])).tolist() == [2, 1]
                with pytest.raises(ValueError, match="shape"):
                    language.axpy(x, shared[2])
        return True

    assert all(together(work))


def test_objects_and_dynamic_outputs(wide):
    x = np.ones(3, "float32")
    bag = wide.bag(x)

    def work(_):
        for _ in range(200):
            with wide.bag(x) as other:
                bag.extend(other)
            assert len(wide.nonzero(x).at) == 3

    together(work)
    assert len(bag.items()) == 3 + 200 * THREADS


def test_libquant():
    quantize = pyffiops.register("libquant.so").quantize

    def work(choose):
        for _ in range(3000):
            size = choose.randrange(1, 12)
            assert quantize(np.full(size, size, "float32"), 0.5).tolist() == [2 * size] * size
        return True

    assert all(together(work))
