"""Lets one of several racing builders do the work. Nothing breaks where locks do not work.

Importing filelock for this would add about 15% to a small build.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from pyffiops.build.cache.store import Store
from pyffiops.platforms import processes, system

_PATIENCE_S = 600.0

# A file's lock may not tell threads apart.
_threads: dict[str, threading.Lock] = {}
system.at_fork(after_in_child=_threads.clear)


@contextlib.contextmanager
def held(store: Store, key: str, waiting: Callable[[], None]) -> Iterator[None]:
    """Hold a key's lock, or go on without it if its holder seems stuck."""
    path = store.path(f"lock.{key}.lock")
    with _threads.setdefault(path, threading.Lock()):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            deadline, pause = time.monotonic() + _PATIENCE_S, 0.01
            while not processes.try_lock(descriptor) and time.monotonic() < deadline:
                waiting()
                time.sleep(pause)
                pause = min(pause * 1.5, 0.1)
            yield
        finally:
            os.close(descriptor)
