"""Starts the worker process, asks it to run cases, and ends it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Pipe

from pyffiops.errors import Error, LoadError
from pyffiops.platforms import processes
from pyffiops.testing import asan
from pyffiops.testing.cases import Case, Outcome

Ask = Callable[[Case | str | None, float], Outcome]
"""Runs a case, allowing each of its calls so many seconds. Given a device's name instead, it is
refused if there is no such device. Given None, it only loads."""


@contextlib.contextmanager
def worker(path: str, device_plugins: list[str]) -> Iterator[Ask]:
    """Load the plugin at `path` in a process of its own. Raises `LoadError`."""
    with (
        tempfile.TemporaryDirectory() as reports,
        _started(path, device_plugins, asan.environment(path, reports)) as ask,
    ):
        yield ask


@contextlib.contextmanager
def _started(path: str, device_plugins: list[str], settings: dict[str, str]) -> Iterator[Ask]:
    ours, theirs = Pipe()
    with theirs:
        environment = os.environ | settings
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        module = "pyffiops.testing.worker"
        process = processes.start_worker(module, theirs.fileno(), path, environment)

    def ask(request: Case | str | None, timeout: float) -> Outcome:
        try:
            ours.send((request, timeout, device_plugins))
            answer: Outcome | Error = ours.recv()
        except (EOFError, ConnectionError):
            raise Error(f"the process that runs {path} ended unexpectedly.") from None
        if isinstance(answer, Error):
            raise answer
        return answer

    try:
        if fault := ask(None, 0).fault:
            raise LoadError(f"{path} cannot be loaded: {fault.message}.")
        yield ask
    finally:
        ours.close()  # which ends a worker that is not inside a call
        try:
            process.wait(1)
        except subprocess.TimeoutExpired:
            processes.kill_worker(process.pid)
            process.wait()
