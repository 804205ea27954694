"""Measures, trims and empties the cache, touching only the files that it made."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pyffiops.build.cache.store import Store, digest
from pyffiops.devices.gpus import gpus
from pyffiops.errors import BuildError
from pyffiops.platforms import PLATFORMS, binary, processes, system

DEFAULT_LIMIT = "2G"
_OUTPUTS = (binary.OBJECT_SUFFIX, *(each.suffix for each in PLATFORMS.values()), ".bin")
_SUFFIXES = "|".join(suffix[1:] for suffix in (*_OUTPUTS, *(g.suffix for g in gpus().values())))
_ENTRY = re.compile(rf"\w+\.[0-9a-f]{{32}}\.(h|c|cpp|s|pdb|json|lock|tmp|{_SUFFIXES})")
_SCRATCH = re.compile(r"scratch\.([0-9a-f]{8})\.\w{8}")
_DAY_S = 86400


class Entry(NamedTuple):
    name: str
    size: int
    modified: float


def size_limit() -> int:
    text = os.environ.get("PYFFIOPS_CACHE_SIZE", "").strip() or DEFAULT_LIMIT
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.upper())
    if not match:
        raise BuildError(f"PYFFIOPS_CACHE_SIZE is {text!r}. Give a size such as 500M or 4G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def size_text(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"


def _listing(store: Store) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(store.folder))
    except FileNotFoundError:
        return []


def entries(store: Store) -> list[Entry]:
    found = []
    for item in _listing(store):
        if _ENTRY.fullmatch(item.name) and item.is_file(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError):
                status = item.stat(follow_symlinks=False)
                found.append(Entry(item.name, status.st_size, status.st_mtime))
    return found


def _remove(store: Store, entry: Entry) -> int:
    try:
        os.unlink(store.path(entry.name))
    except OSError as error:
        if isinstance(error, FileNotFoundError) or system.is_in_use(error):
            return 0
        raise
    return entry.size


def clean(store: Store) -> int:
    """Empty the cache, and return the bytes freed. Builds in progress keep their scratch."""
    sweep(store, grace_s=2)
    fresh = time.time() - 2
    return sum(
        _remove(store, entry)
        for entry in entries(store)
        if not entry.name.endswith(".tmp") or entry.modified < fresh
    )


def trim(store: Store, limit: int, keep: Collection[str]) -> None:
    """Remove what was used least recently, until the cache is within its limit."""
    now, stored = time.time(), []
    for entry in entries(store):
        if not entry.name.endswith((".tmp", ".lock")):
            stored.append(entry)
        elif now - entry.modified > _DAY_S:
            _remove(store, entry)
    excess = sum(entry.size for entry in stored) - limit
    if excess <= 0:
        return
    used = {entry.name: entry.modified for entry in stored}
    for entry in stored:
        if entry.name.startswith("record."):  # using a file touches its record, never the file
            for age, variant in enumerate(store.variants(entry.name.split(".")[1])):
                output = variant["output"]
                used[output] = max(used.get(output, 0), entry.modified - age * 60)
    for entry in sorted(stored, key=lambda entry: used[entry.name]):
        is_source = not entry.name.endswith(_OUTPUTS)
        may_be_compiling = is_source and now - entry.modified < 3600
        if excess > 0 and entry.name not in keep and not may_be_compiling:
            _remove(store, entry)
            excess -= entry.size


def _host() -> str:
    return digest(os.fsencode(system.host_name()))[:8]


@contextlib.contextmanager
def scratch(parent: str) -> Iterator[str]:
    """Yield an empty folder, locked so that `sweep` can tell it from a killed build's."""
    folder = tempfile.mkdtemp(prefix=f"scratch.{_host()}.", dir=parent)
    with processes.folder_lock(folder, wait=True):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def sweep(store: Store, grace_s: float = 30) -> None:
    """Remove the scratch folders of builds that were killed."""
    for item in _listing(store):
        if (match := _SCRATCH.fullmatch(item.name)) and item.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                age = time.time() - item.stat().st_mtime
                with processes.folder_lock(item.path, wait=False) as is_free:
                    # Another machine's lock may not show here.
                    if age > _DAY_S or (match[1] == _host() and age > grace_s and is_free):
                        shutil.rmtree(item.path)
