"""The cache's folder. A file's name states its content, and it appears whole or not at all.

    build-v1/NAME.DIGEST.SUFFIX   an object, a library or a generated source
    build-v1/record.KEY.bin       what was built for a key, and from what
    build-v1/lock.KEY.lock        held during a build, only to save work
    build-v1/scratch.*            a build in progress

Nothing is trusted: a file that fails its digest counts as absent, and is built again.
"""

from __future__ import annotations

import marshal
import os
from typing import Any

from pyffiops.errors import BuildError
from pyffiops.platforms import binary, system

try:
    from _blake2 import blake2b  # what hashlib gives, less the milliseconds of loading OpenSSL
except ImportError:
    from hashlib import blake2b

FORMAT = "build-v1"
_RECORD_VERSION = 2  # part of every key, so that a record of another form is never read
_MARSHAL_VERSION = 4  # which every Python reads. Importing json would be a tenth of a warm load
_VARIANTS = 12


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def key_of(*facts: object) -> str:
    return digest(ascii((_RECORD_VERSION, *facts)).encode())


def file_digest(path: str) -> str:
    state = blake2b(digest_size=16)
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            state.update(block)
    return state.hexdigest()


def default_root() -> str:
    if chosen := os.environ.get("PYFFIOPS_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    if base := system.cache_folder():
        return os.path.join(base, "pyffiops")
    raise BuildError("there is no home folder for the build cache. Set PYFFIOPS_CACHE_DIR.")


def write_whole(path: str, data: bytes, mode: int) -> None:
    """Replace a file by renaming, so that no reader or running program sees it change."""
    partial = os.path.join(os.path.dirname(path), f"partial.{os.urandom(16).hex()}.tmp")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        system.replace(partial, path)
    except BaseException:
        if os.path.lexists(partial):
            os.unlink(partial)
        raise


class Store:
    """Reading needs no write permission, and creates nothing."""

    def __init__(self, root: str | None = None) -> None:
        self.root = root or default_root()
        self.folder = os.path.join(self.root, FORMAT)
        self.compile_commands = root and os.path.join(root, "compile_commands.json")
        """Where `load` lists its commands, if the user chose this folder."""
        self._require_private()

    def _require_private(self) -> None:
        try:
            status = os.stat(self.folder)
        except OSError:
            return
        if system.others_can_write(status):
            raise BuildError(
                f"another user can write to the build cache {self.folder}, so its code is not "
                "safe to run. Delete that folder, or set PYFFIOPS_CACHE_DIR to one of your own."
            )

    def create(self) -> None:
        os.makedirs(self.root, 0o700, exist_ok=True)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self._require_private()

    def path(self, entry: str) -> str:
        return os.path.join(self.folder, entry)

    def has(self, entry: str) -> bool:
        try:
            return file_digest(self.path(entry)) == entry.split(".")[-2]
        except OSError:
            return False

    def get(self, entry: str) -> bytes | None:
        try:
            with open(self.path(entry), "rb") as file:
                data = file.read()
        except OSError:
            return None
        return data if digest(data) == entry.split(".")[-2] else None

    def put(self, file_name: str, data: bytes) -> str:
        """Keep data, and return its entry. An intact copy stays, since it may be loaded."""
        stem, suffix = os.path.splitext(file_name)
        entry = f"{stem}.{digest(data)}{suffix}"
        if not self.has(entry):
            self._write(entry, data, 0o755 if suffix == binary.LIBRARY_SUFFIX else 0o644)
        return entry

    def _write(self, entry: str, data: bytes, mode: int) -> None:
        self.create()  # again, in case the folder was deleted meanwhile
        write_whole(self.path(entry), data, mode)

    def variants(self, key: str) -> list[dict[str, Any]]:
        """Return what was built for a key, newest first. Each has an `output` entry."""
        try:
            with open(self.path(f"record.{key}.bin"), "rb") as file:
                checksum, _, body = file.read().partition(b"\n")
        except OSError:
            return []
        return marshal.loads(body) if checksum == digest(key.encode() + body).encode() else []

    def remember(self, key: str, variant: dict[str, Any]) -> None:
        """Add a variant. If two processes race, one variant is lost and later built again."""
        older = [v for v in self.variants(key) if v["id"] != variant["id"]]
        body = marshal.dumps([variant, *older][:_VARIANTS], _MARSHAL_VERSION)
        self._write(f"record.{key}.bin", digest(key.encode() + body).encode() + b"\n" + body, 0o644)

    def mark_used(self, key: str) -> None:
        try:  # noqa: SIM105 (a warm load does not import contextlib)
            os.utime(self.path(f"record.{key}.bin"))
        except OSError:
            pass
