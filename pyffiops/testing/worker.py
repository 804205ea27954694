"""The process that runs a plugin's code, so that a crash or a hang costs only one call.

A child of it answers requests. When the child dies it says why, and starts another. Only children
load the plugin or touch a GPU.
"""

from __future__ import annotations

import os
import pickle
import re
import sys
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

import numpy as np
import numpy.random

from pyffiops.arrays.device_array import to_device
from pyffiops.core import ffi, lib
from pyffiops.devices.runtime import device_count
from pyffiops.errors import Error, KernelError
from pyffiops.loading.registry import register
from pyffiops.platforms import processes
from pyffiops.testing import asan, locating, probes, references
from pyffiops.testing.cases import Fault, Outcome
from pyffiops.testing.running import PLAIN_CRASH

_TRACE_AT = 1 << 15  # in the note, after the fault that was announced
_NOT_THE_KERNEL = 120.0
"""The seconds allowed for loading, for starting a GPU and for a reference."""


def main(descriptor: int, path: str) -> NoReturn:
    np.seterr(all="ignore")
    connection = processes.connection(descriptor)
    while True:
        status, note = processes.run_isolated(_serve, connection, path)
        if note[0]:
            fault = asan.take_report() or _located(_cause(status, pickle.loads(note)), note)
            connection.send(Outcome(fault))
        elif status:
            sys.exit(status)


def _located(fault: Fault, note: bytes) -> Fault:
    trace = os.fsdecode(note[_TRACE_AT:].partition(b"\0")[0])
    frames = [(path, int(offset, 16)) for offset, path in re.findall(r"(?m)^(\w+) (.+)$", trace)]
    place = "" if fault.kind == references.FAILED else locating.place(frames)
    return fault._replace(message=f"{fault.message} ({place})") if place else fault


def _cause(status: int, announced: Fault) -> Fault:
    if announced.kind == references.FAILED:
        ending = "hangs" if status == processes.TIMED_OUT else processes.describe_status(status)
        return Fault(references.FAILED, f"the reference {ending}")
    if status == processes.TIMED_OUT:
        return Fault("hang", "it does not return within the timeout")
    if status == processes.BAD_ACCESS and announced.kind != "crash":
        return announced
    when = announced.message if announced.kind == "crash" else ""
    return Fault("crash", f"the process {processes.describe_status(status)} {when}".strip())


def _serve(note: bytearray, connection: Connection, path: str) -> NoReturn:
    """Answer requests. Exit with 0 to be replaced, and with 1 to end the worker.

    The parent reads in `note` what this process's death would mean.
    """
    timeout = 0.0

    def announce(crash: Fault) -> None:
        data = pickle.dumps(crash)
        note[: len(data)] = data
        is_reference = crash.kind == references.FAILED
        processes.end_after(max(timeout, _NOT_THE_KERNEL) if is_reference else timeout)

    trace = ffi.from_buffer(note)
    lib.pfo_trace_crashes(trace + _TRACE_AT, len(trace) - _TRACE_AT)
    library, started = None, set()
    try:
        while True:
            request, allowed, device_plugins = connection.recv()
            timeout = max(allowed, _NOT_THE_KERNEL)
            announce(PLAIN_CRASH)
            library = library or [register(each) for each in (*device_plugins, path)][-1]
            is_spoilt = False
            if request is None:
                answer = Outcome()
            elif isinstance(request, str):
                answer = Outcome(refusal=device_count(request)[1] or None)
            else:
                if request.device not in started and _works(request.device):
                    started.add(request.device)
                timeout = allowed
                answer = probes.examine(getattr(library, request.op), request, announce)
                is_spoilt = bool(answer.fault) and not _works(request.device)
            processes.end_after(0)
            note[0] = 0
            connection.send(answer)
            if is_spoilt:
                os._exit(0)
    except (EOFError, ConnectionError):
        pass
    except Error as error:
        connection.send(error)
    except BaseException:
        connection.send(Error(f"the check itself failed:\n{traceback.format_exc()}"))
    finally:
        note[0] = 0
        os._exit(1)


def _works(device: str) -> bool:
    """After a bad access, CUDA fails every call for the rest of the process's life."""
    try:
        if device != "cpu":
            to_device(np.zeros(1, np.uint8), device).numpy()
    except KernelError:
        return False
    return True


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
