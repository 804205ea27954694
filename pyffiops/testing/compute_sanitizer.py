"""Repeats a check's CUDA calls under NVIDIA's compute-sanitizer.

Run as a module, this is the program that the sanitizer watches.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.errors import Error
from pyffiops.testing import locating
from pyffiops.testing.cases import Case, Fault

TOOLS = {
    "memcheck": ("--track-stream-ordered-races", "use-after-free", "--report-api-errors", "no"),
    "racecheck": (),
    "synccheck": (),
}

_BEGINS, _SPOILT, _DONE = "pyffiops: call ", "pyffiops: spoilt: ", "pyffiops: done"
_KINDS = {
    r"Invalid \S+ read": "read out of bounds",
    r"Invalid \S+ (write|atomic)": "write out of bounds",
    r"(Error|Warning): Race reported": "race",
    r"Barrier error": "wrong barrier",
    r"Use-after-free": "use after free",
}
_IN_KERNEL = re.compile(r"\bat \S.*\+0x[0-9a-f]+|\bat 0x[0-9a-f]+ in |^Use-after-free")


class SanitizerError(Error):
    """The sanitizer did not work, so its silence means nothing."""


class Job(NamedTuple):
    program: str
    plugin: str
    timeout: float
    """For each call, without the sanitizer."""


def locate() -> str | None:
    from pyffiops.devices.cuda import GPU

    folders = [os.path.dirname(os.path.realpath(path)) for _, path in GPU.places() if path]
    path = os.pathsep.join((os.environ.get("PATH", ""), *folders))
    return shutil.which("compute-sanitizer", path=path)


def faults(job: Job, tool: str, calls: Sequence[Case]) -> Iterator[tuple[Case, Fault]]:
    """Yield each kernel's first call in which the tool finds a fault, or the GPU has one."""
    while calls:
        at, fault = _run(job, tool, calls)
        if fault is None:
            return
        case = calls[at]
        yield case, fault
        calls = [each for each in calls[at:] if (each.op, each.dtypes) != (case.op, case.dtypes)]


def _run(job: Job, tool: str, calls: Sequence[Case]) -> tuple[int, Fault | None]:
    command = [job.program, "--tool", tool, *TOOLS[tool], "--print-limit", "4"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "calls"), "wb") as file:
            pickle.dump(list(calls), file)
        try:
            output = subprocess.run(
                [*command, sys.executable, "-P", "-m", __name__, job.plugin, file.name],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                timeout=min(120 + job.timeout * len(calls), 1e6),
                check=False,
            ).stdout
        except subprocess.TimeoutExpired:
            raise SanitizerError(f"compute-sanitizer's {tool} took too long") from None
    return read(tool, output.decode(errors="replace"))


def read(tool: str, output: str) -> tuple[int, Fault | None]:
    """Return the first fault that a tool printed, and the call that made it.

    A report is printed before the wait for its kernel ends, and so before the next call begins.
    """
    for report in re.finditer(r"(?m)^========= (\S.*(?:\n=========  .*)*)", output):
        lines = [line.removeprefix("=========").strip() for line in report[1].splitlines()]
        lines = [line for line in lines if not line.startswith("Host Frame")]
        if any(map(_IN_KERNEL.search, lines)):
            begun = re.findall(rf"{_BEGINS}(\d+)", output[: report.start()])
            return int(begun[-1]) if begun else 0, _fault(tool, lines)
    if spoilt := re.search(rf"{_SPOILT}(\d+) (.*)", output):  # by a fault for another tool
        return int(spoilt[1]), Fault("crash", f"under {tool}, the GPU fails: {spoilt[2].strip()}")
    if _DONE not in output or not re.search(r"SUMMARY: 0 (errors|hazards)", output):
        words = [line for line in output.splitlines() if not line.startswith(_BEGINS)]
        errors = [line.strip("= ") for line in words if "Error" in line] or words[-3:]
        raise SanitizerError(f"compute-sanitizer's {tool} failed: {' '.join(errors[:3])}")
    return 0, None


def _fault(tool: str, lines: list[str]) -> Fault:
    kind = next((kind for start, kind in _KINDS.items() if re.match(start, lines[0])), "crash")
    found = re.findall(r"(?m) in (\S.*?):(\d+)(?: \[\d+ hazards?\])?$", "\n".join(lines))
    places = [f"{file}:{line}" for file, line in dict.fromkeys(found) if locating.is_users(file)]
    words = re.sub(r" at 0x\w+$", "", lines[0]).rstrip(".")
    if kind == "race":
        words = "threads use the same shared memory with no barrier between them"
    elif any("misaligned" in line for line in lines):
        kind, words = "crash", f"{words}, at a misaligned address"
    where = " and ".join(places[: 2 if kind == "race" else 1])
    where = f"at {where}" if where else "build it with debug=True to see the line"
    return Fault(kind, f"{tool} reports: {words} ({where})")


def _main(plugin: str, path: str) -> None:
    import numpy as np

    from pyffiops.arrays.device_array import to_device
    from pyffiops.errors import KernelError
    from pyffiops.loading.registry import register
    from pyffiops.testing.running import Runner

    library, probe = register(plugin), to_device(np.zeros(1, np.uint8))
    with open(path, "rb") as file:
        calls = pickle.load(file)
    for number, case in enumerate(calls):
        print(f"{_BEGINS}{number}", flush=True)
        with contextlib.suppress(KernelError, ValueError, MemoryError):  # the check has seen these
            Runner(getattr(library, case.op), case, lambda _: None).run_unguarded()
        try:
            probe.numpy()  # waits for the call
        except KernelError as error:
            print(f"{_SPOILT}{number} {str(error).partition(': ')[2]}", flush=True)
            return
    print(_DONE, flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
