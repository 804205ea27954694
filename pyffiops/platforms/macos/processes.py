"""POSIX's locks and processes, with what only macOS knows of them."""

import signal

from pyffiops.platforms.posix.processes import *  # noqa: F403

BAD_ACCESS: int = -signal.SIGBUS
"""The exit status of a process that touches a guard of `guarded_memory`, which is mapped."""
