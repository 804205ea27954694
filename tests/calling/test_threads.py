from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.building import run_python

import pyffiops
from pyffiops.platforms import system


def test_the_gil_is_released(language):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(language.callers_meet, [3] * 3)) == [None] * 3


def test_the_pool_has_as_many_threads_as_asked_for(language, threads):
    threads(6)
    assert pyffiops.get_num_threads() == 6
    assert language.workers_meet(6) is None
    for wrong, error in ((0, ValueError), (10**6, ValueError), (2.0, TypeError), (True, TypeError)):
        with pytest.raises(error, match="number of threads"):
            threads(wrong)


@given(st.integers(0, 3000), st.integers(1, 70), st.integers(1, 3), st.integers(1, 7))
def test_nested_loops_visit_each_index_once(language, threads, size, grain, depth, count):
    threads(count)
    counts = np.zeros(size, "int32")
    language.visit(counts, grain, depth)
    assert (counts == 1).all()


def test_many_python_threads_share_one_op_and_one_pool(language, threads):
    threads(4)

    def work(size):
        counts, x = np.zeros(500 * size, "int32"), np.full(size % 3 + 1, size, "float32")
        for _ in range(100):
            language.visit(counts, 7, 2)
            assert (language.axpy(x, x, 2.0) == 3 * size).all()
        return set(counts)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(1, 9))) == [{100}] * 8


@pytest.mark.parametrize("at", [0, 517, 999])
def test_a_failure_in_a_worker_reaches_the_caller(language, plain, threads, at):
    threads(4)
    for what, error in (("invalid", ValueError), ("other", pyffiops.KernelError)):
        with pytest.raises(error, match=r"a bad value|C\+\+ exception"):
            language.visit(np.zeros(1000, "int32"), 1, 3, at, what)
    with pytest.raises(ValueError, match=f"at {at}$"):
        plain.fails_in_loop(1000, at)
    assert language.workers_meet(4) is None


@pytest.mark.posix
@pytest.mark.parametrize("moment", ["after_work", "amid_work"])
def test_a_forked_child_has_a_working_pool(language, moment):
    printed = run_python(
        """
        import threading, warnings
        warnings.simplefilter("ignore")
        lib = pyffiops.register(sys.argv[1])
        pyffiops.set_num_threads(3)
        def work():
            while True:
                lib.visit(np.zeros(5000, "int32"), 1, 2)
        lib.workers_meet(3)
        if sys.argv[2] == "amid_work":
            threading.Thread(target=work, daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                pyffiops.register(sys.argv[1]).workers_meet(3)
                os._exit(7)
            print(os.waitstatus_to_exitcode(os.wait()[1]), end="")
        result, op = lib.split(np.ones(2, "float32")), lib.split  # alive, and working, at exit
        del lib
        """,
        language.__file__,
        moment,
    )
    assert printed == "7" * 10


def test_the_environment_sizes_the_pool():
    code = "try: print(pyffiops.get_num_threads())\nexcept ValueError as error: print(error)"
    assert run_python(code, PYFFIOPS_NUM_THREADS="5", OMP_NUM_THREADS="3") == "5"
    assert run_python(code, PYFFIOPS_NUM_THREADS="", OMP_NUM_THREADS="3,2") == "3"
    assert "PYFFIOPS_NUM_THREADS is 'many'" in run_python(code, PYFFIOPS_NUM_THREADS="many")


@pytest.mark.posix
def test_a_containers_quota_sizes_the_pool(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert system.usable_cores(tmp_path) == 1
