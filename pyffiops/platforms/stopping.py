"""Ends a process with those that it started, on any system."""

import contextlib
import os
import signal


def stop_tree(pid: int) -> None:
    import psutil

    family = [pid]
    with contextlib.suppress(psutil.Error, OSError):  # it has ended, or /proc is not mounted
        family += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    for member in family:
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGTERM)
