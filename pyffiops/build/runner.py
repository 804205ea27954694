"""Runs compilers: in parallel, within the machine's memory, with progress on a terminal."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pyffiops.errors import BuildError
from pyffiops.forking import setup_lock
from pyffiops.platforms import processes, system
from pyffiops.platforms.stopping import stop_tree

Result = TypeVar("Result")

_QUIET_S = 1.0
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated|^Killed$|: Killed|signal 9|out of memory|memory exhausted"
    r"|annot allocate memory",
    re.MULTILINE,
)


class Outcome(NamedTuple):
    command: Sequence[str]
    status: int
    output: str

    @property
    def lacked_memory(self) -> bool:
        killed = self.status in processes.KILLED
        return killed or bool(self.status and _OUT_OF_MEMORY.search(self.output))

    def error(self, action: str, advice: Sequence[str] = ()) -> BuildError:
        """Return an error with the tool's own words, the command, and what may help."""
        how = f"signal {-self.status}" if self.status < 0 else f"exit status {self.status}"
        if self.lacked_memory:
            advice = [*advice, "It seems to have run out of memory: free some, or split the file."]
        command = f"The command was: {shlex.join(self.command)}"
        lines = [f"{action} failed ({how}):", self.output.strip(), command, *advice]
        return BuildError("\n".join(filter(None, lines)))


def job_limit(is_gpu: bool) -> int:
    """Return how many compilers may run at once: 1 GiB each, or 2 GiB for a GPU's.

    psutil does not see a container's memory limit, and importing it adds 6% to a small build.
    """
    text = os.environ.get("MAX_JOBS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise BuildError(f"MAX_JOBS is {text!r}. Set it to a whole number above 0, or unset it.")
    memory_each = (2 if is_gpu else 1) << 30
    return max(1, min(int(text or system.usable_cores()), system.available_memory() // memory_each))


class Runner:
    """The processes and the progress line of one build."""

    def __init__(self, name: str, verbose: bool) -> None:
        self.name, self.verbose = name, verbose
        self._began = time.monotonic()
        self._lock = threading.RLock()
        self._running: dict[subprocess.Popen[bytes], str] = {}
        self._cancelled = self._line_shown = False

    def say(self, text: str) -> None:
        """Print a line of a verbose build."""
        if self.verbose and text:
            with self._lock:
                self.clear_progress()
                encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
                print(text.encode(encoding, "replace").decode(encoding), flush=True)

    def show_progress(self, text: str) -> None:
        seconds = time.monotonic() - self._began
        if seconds < _QUIET_S or sys.stderr is None or not sys.stderr.isatty():
            return
        columns = 80
        with contextlib.suppress(OSError, ValueError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or columns
        with self._lock:
            line = f"pyffiops: building {self.name}, {seconds:.0f} s: {text}"
            print(f"\r{line[: columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
            self._line_shown = True

    def clear_progress(self) -> None:
        with self._lock:
            if self._line_shown:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
                self._line_shown = False

    def run(
        self, label: str, command: Sequence[str], folder: str, variables: Mapping[str, str] = {}
    ) -> Outcome:
        """Run a command to its end. Its temporary files go in `folder`."""
        self.say(shlex.join(command))
        temporary = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), folder)
        environment = {**os.environ, "LC_ALL": "C", **temporary, **variables}
        with setup_lock, self._lock:  # a child forked meanwhile would hold the pipe open
            if self._cancelled:
                raise BuildError("the build was stopped.")
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,  # a file would lose the message on a full disk
                    stderr=subprocess.STDOUT,
                    env=environment,
                )
            except OSError as error:
                raise BuildError(f"{command[0]} cannot be run: {error}") from None
            self._running[process] = label
        try:
            output = process.communicate()[0]
        finally:
            with self._lock:
                del self._running[process]
        return Outcome(
            command, process.returncode, output.decode(errors="replace").replace("\r\n", "\n")
        )

    def parallel(self, jobs: Sequence[Callable[[], Result]], limit: int) -> list[Result]:
        """Run jobs on threads. The first failure, or an interrupt, stops the rest.

        concurrent.futures takes no jobs once Python is exiting, as in an atexit handler.
        """
        waiting = collections.deque(enumerate(jobs))
        results: dict[int, Result] = {}
        failures: list[BaseException] = []

        def work() -> None:
            while True:
                with self._lock:
                    if self._cancelled or not waiting:
                        return
                    index, job = waiting.popleft()
                try:
                    results[index] = job()
                except BaseException as error:
                    failures.append(error)
                    self._cancel()

        threads = [threading.Thread(target=work) for _ in range(min(limit, len(jobs)))]
        try:
            for thread in threads:
                try:
                    thread.start()
                except RuntimeError:  # as when Python is exiting
                    work()
            for thread in threads:
                while thread.is_alive():
                    with self._lock:
                        active = ", ".join(self._running.values())
                    self.show_progress(f"{len(results)}/{len(jobs)} done; {active}")
                    thread.join(0.25)
        except BaseException:
            self._cancel()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            raise
        if failures:
            raise failures[0]
        return [results[index] for index in range(len(jobs))]

    def _cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for process in self._running:
                if process.returncode is None:
                    stop_tree(process.pid)
