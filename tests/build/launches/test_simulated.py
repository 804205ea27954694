"""Runs the tests in simulated/ in a process whose driver is a stand-in with two GPUs."""

import os
import sys
from pathlib import Path

import pytest
from support.building import PLUGINS, compile_files
from support.launches import needs_nvrtc, needs_triton

pytestmark = [pytest.mark.posix, needs_nvrtc]


@pytest.mark.parametrize(
    "name", ["cuda", pytest.param("triton", marks=[needs_triton, pytest.mark.slow])]
)
def test_launches_reach_the_driver(project, tmp_path, name, request):
    flags = ("-std=gnu11", "-Wl,-soname,libcuda.so.1")
    compile_files(tmp_path / "libcuda.so.1", PLUGINS / "fake_launches.c", *flags, hidden=False)
    tests = Path(__file__).parent / "simulated" / f"{name}_launches.py"
    folders = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("LD_LIBRARY_PATH"))))
    command = sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", tests
    command += ("--slow",) * request.config.getoption("--slow")
    log = project.run(
        *command, LD_LIBRARY_PATH=folders, TRITON_CACHE_DIR=tmp_path / "triton"
    ).stdout
    assert " passed" in log.splitlines()[-1]
