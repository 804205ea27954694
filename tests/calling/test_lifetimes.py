"""Each of fork, exit and Ctrl-C against each kind of call in flight."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.building import PLUGINS, WARNINGS, compile_files, compile_text, run_python, run_tool

import pyffiops

CALLS = [
    *("Plain", "ParallelFor", "Elementwise", "Dynamic"),
    *("Reading", "Writing", "Waiting", "WaitingToClose", "Closing"),
    *("FirstCall", "FirstCallParsing", "ImportingAnother", "Register"),
    pytest.param("Load", marks=pytest.mark.posix),
]


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    for name, flags in (("gated", []), ("slow", ["-DHOLD_WHILE_LOADING"])):
        source = PLUGINS / "gated.cpp"
        compile_files(folder / f"lib{name}.so", source, "-std=c++17", *flags, *WARNINGS)
    return folder


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "event", [pytest.param("fork", marks=pytest.mark.posix), "exit", "interrupt"]
)
def test_a_call_in_flight(plugins, tmp_path, event, call):
    script = Path(__file__).with_name("in_flight.py")
    done = subprocess.run(
        [sys.executable, "-P", script, event, call, plugins],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=120,
    )
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "passed", "")


def run_beside_the_table(code, plugins, folder):
    prelude = f"""
        sys.path.append({str(Path(__file__).parent)!r})
        from in_flight import *
        sys.setswitchinterval(1000)
        gated = pyffiops.register(PLUGINS / "libgated.so")"""
    return run_python(prelude + code, plugins, cwd=folder)


@pytest.mark.parametrize("held", [0, 1])
def test_a_signal_handler_can_use_the_objects_that_a_call_waits_for(plugins, tmp_path, held):
    code = f"""
        pair = gated.counter(), gated.counter()
        def handle(*_):
            set_flag("open")
            pair[0].step(), pair[1].step()
        signal.signal(signal.SIGINT, handle)
        pair[0].step()
        start(pair[{held}].step, True), wait_for("inside")
        begun = threading.Event()
        start(lambda: begun.wait() and signal.raise_signal(signal.SIGINT))
        begun.set(), pair[0].step(other=pair[1])
        print(pair[0].get(), pair[1].get())
        """
    assert run_beside_the_table(code, plugins, tmp_path) == f"{4 - held} {1 + held}"


def test_a_call_inside_another_may_read_its_object_but_not_wait_for_it(
    plugins, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    outcomes = []

    @ctypes.CFUNCTYPE(None)
    def inside():
        for use in (counter.get, counter.step, counter.close):
            try:
                outcomes.append(use())
            except RuntimeError as error:
                outcomes.append("same thread" in str(error))

    with pyffiops.register(plugins / "libgated.so").counter() as counter:
        counter.step(), counter.step()
        counter.call_back(ctypes.cast(inside, ctypes.c_void_p).value)
        assert (outcomes, counter.get()) == ([2, True, True], 2)


def test_exit_while_torch_runs_a_kernel_on_a_daemon_thread(plugins, tmp_path):
    pytest.importorskip("torch")
    code = """
        import torch
        call, op = Plain(), pyffiops.to_torch(gated.plain)
        call.begin = lambda: op(torch.ones(2, dtype=torch.float64), True)
        exit_(call)
        """
    assert run_beside_the_table(code, plugins, tmp_path) == "passed"


OPENMP = """
#include <omp.h>
#include <pyffiops.h>
PFO_OP(team, "() -> (size: int)");
static int team(const PfoCall *call) {
    int size = 0;
#pragma omp parallel num_threads(3) reduction(+ : size)
    size++;
    pfo_set_int(call, 0, size);
    return PFO_OK;
}
PFO_KERNEL(team, cpu, "", team);
"""


@pytest.mark.skipif(sys.platform != "linux", reason="is about GNU OpenMP on Linux")
def test_every_copy_of_gnu_openmp_works_after_a_fork_from_any_thread(tmp_path):
    usual = compile_text(tmp_path / "libusual.so", OPENMP, "-fopenmp")
    runtime = run_tool("gcc", "-print-file-name=libgomp.so.1").strip()
    renamed = Path(shutil.copy(runtime, tmp_path / "libgomp-a.so"))  # as wheels have it
    renamed.write_bytes(renamed.read_bytes().replace(b"libgomp.so.1", b"libgomp-a.so"))
    flags = "-fopenmp", renamed, "-Wl,--as-needed,-rpath,$ORIGIN"
    other = compile_text(tmp_path / "libother.so", OPENMP, *flags)
    code = """
        import signal, threading, warnings
        warnings.simplefilter("ignore")
        teams = [pyffiops.register(path).team for path in sys.argv[1:]]
        def work():
            return sum(team() for team in teams)
        def fork(after_work):
            if after_work:
                work()
            if os.fork() == 0:
                signal.alarm(100)
                os._exit(work())
            print(os.waitstatus_to_exitcode(os.wait()[1]), work(), end=" ")
        fork(True)
        for after_work in (False, True):
            (thread := threading.Thread(target=fork, args=[after_work])).start()
            thread.join()
        print("libgomp-a.so" in open("/proc/self/maps").read())
        """
    assert run_python(code, usual, other) == "6 " * 6 + "True"
