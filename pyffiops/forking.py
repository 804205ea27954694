"""Keeps a forked child clear of what other threads of its parent were in the middle of.

A fork waits for short steps that cannot be done twice: registering, defining a framework's
operator, and importing a module of ours. Any other lock that Python held for a thread that the
child lacks is dropped there. The native core looks after its own locks.
"""

import os
import sys
import time
from _thread import RLock, get_ident

setup_lock = RLock()
"""Held for each step that a child must find either finished or not begun."""

_PATIENCE_S = 30.0
"""The import may itself be waiting for the thread that forks."""


def _imports_of_other_threads() -> list[str]:
    """Python has no public way to list them."""
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    return [
        name
        for name, reference in locks.copy().items()
        if (lock := reference()) is not None and lock.owner not in (None, get_ident())
    ]


def _before_fork() -> None:
    deadline = time.monotonic() + _PATIENCE_S
    setup_lock.acquire()
    while time.monotonic() < deadline and any(
        name.startswith("pyffiops.") for name in _imports_of_other_threads()
    ):
        setup_lock.release()  # the import may need it
        time.sleep(0.001)
        setup_lock.acquire()


def _release() -> bool:
    try:
        setup_lock.release()
    except RuntimeError:  # Ctrl-C ended the wait for it, and Python forked all the same
        return False
    return True


def _in_child() -> None:
    if not _release():
        setup_lock._at_fork_reinit()  # type: ignore[attr-defined]
    for name in _imports_of_other_threads():
        _abandon_import(name)
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _abandon_import(name: str) -> None:
    """Leave a module as an exception in its import would have, so that the next one starts over."""
    sys.modules["_frozen_importlib"]._module_locks.pop(name, None)
    module = sys.modules.get(name)
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        del sys.modules[name]


def _unlock_cached_properties() -> None:
    """Each holds one lock, for all instances, while it computes."""
    from functools import cached_property

    modules = [module for name, module in sys.modules.items() if name.startswith("pyffiops.")]
    found = [value for module in modules if module for value in vars(module).values()]
    for owner in (value for value in found if issubclass(type(value), type)):
        for member in vars(owner).values():
            if type(member) is cached_property:
                member.lock = RLock()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_in_child)
