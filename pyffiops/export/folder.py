"""Writes an export's files, and replaces or removes only what an earlier export wrote there."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping

from pyffiops.build.cache.store import write_whole
from pyffiops.errors import BuildError
from pyffiops.export.parts import FORMAT
from pyffiops.platforms.files import read


def write(folder: str, manifest: str, files: Mapping[str, bytes]) -> None:
    """Names are relative to the folder. `manifest` names the file that lists the others."""
    earlier, digests = _listed(os.path.join(folder, manifest))
    for name, data in files.items():
        path = os.path.join(folder, name)
        if not os.path.lexists(path) or (found := read(path)) == data:
            continue
        if name not in earlier or (_is_source(name) and _digest(found) not in digests):
            fault = (
                "has changed since its export"
                if name in earlier
                else "exists and no export wrote it"
            )
            raise BuildError(
                f"{path} {fault}, so it was not replaced. Move it, or choose another folder."
            )
    written = {_digest(data) for name, data in files.items() if _is_source(name)}

    def put(name: str, data: bytes) -> None:
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_whole(path, data, 0o777 if data.startswith(b"\x7fELF") else 0o666)

    def put_manifest(names: set[str], sources: set[str]) -> None:
        content = {"format": FORMAT, "files": sorted(names), "sha256": sorted(sources)}
        put(manifest, json.dumps(content, indent=1).encode())

    # First, so that an interrupted export can be repeated.
    put_manifest(earlier | set(files), digests | written)
    for name, data in files.items():
        put(name, data)
    for name in earlier - set(files):
        if os.path.lexists(path := os.path.join(folder, name)):
            os.unlink(path)
    put_manifest(set(files), written)


def _is_source(name: str) -> bool:
    """Changes to these are someone's work. A library that was stripped or signed is replaced."""
    return name.endswith((".h", ".rs"))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _listed(path: str) -> tuple[set[str], set[str]]:
    """Return the names of an earlier export's files, and the digests of its sources."""
    if not os.path.lexists(path):
        return set(), set()
    try:
        manifest = json.loads(read(path))
        version, names = int(manifest["format"]), set(map(os.path.normpath, manifest["files"]))
        digests = set(manifest.get("sha256", ()))
    except (ValueError, TypeError, KeyError):
        raise BuildError(f"{path} is damaged. Remove the earlier export's files.") from None
    if version > FORMAT:
        raise BuildError(f"{path} was written by a newer pyffiops. Choose another folder.")
    homes = ("", os.path.basename(os.path.dirname(path)))
    return {name for name in names if os.path.dirname(name) in homes}, digests
