"""The size of the thread pool behind `pfo_parallel_for`, and OpenMP's pools at a fork."""

from __future__ import annotations

import functools
import operator
import os

from pyffiops.core import lib
from pyffiops.platforms import system

MAX_THREADS = 4096

system.at_fork(before=lib.pfo_openmp_before_fork)


def get_num_threads() -> int:
    """Return the most threads that one kernel uses, counting the caller's."""
    configure()
    return int(lib.pfo_pool_size())


def set_num_threads(count: int) -> None:
    """Set the most threads that one kernel uses, counting the caller's.

    All plugins share one pool. Until this is called, its size is `PYFFIOPS_NUM_THREADS`, else
    `OMP_NUM_THREADS`, else the number of cores that the process may use.
    """
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads is an int, not {type(count).__name__}.")
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads is between 1 and {MAX_THREADS}, not {count}.")
    configure()
    lib.pfo_pool_resize(operator.index(count))


@functools.cache
def configure() -> None:
    """Size the pool from the environment, once."""
    own = os.environ.get("PYFFIOPS_NUM_THREADS", "").strip()
    if own and not _count(own):
        raise ValueError(
            f"PYFFIOPS_NUM_THREADS is {own!r}, but must be a number from 1 to {MAX_THREADS}."
        )
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    lib.pfo_pool_resize(_count(own) or _count(openmp) or system.usable_cores())


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 9 and int(text) <= MAX_THREADS else 0
