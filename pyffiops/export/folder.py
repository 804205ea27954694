"""Writes an export's files, and replaces or removes only what an earlier export wrote there."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from pyffiops.build.cache.store import write_whole
from pyffiops.errors import BuildError
from pyffiops.export.parts import FORMAT
from pyffiops.platforms.files import read


def write(folder: str, manifest: str, files: Mapping[str, bytes]) -> None:
    """Names are relative to the folder. `manifest` names the file that lists the others."""
    earlier = _listed(os.path.join(folder, manifest))
    for name, data in files.items():
        path = os.path.join(folder, name)
        if os.path.lexists(path) and name not in earlier and read(path) != data:
            raise BuildError(
                f"{path} exists and no export wrote it, so it was not replaced. Move it, or choose "
                "another folder."
            )

    def put(name: str, data: bytes) -> None:
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_whole(path, data, 0o777 if data.startswith(b"\x7fELF") else 0o666)

    def put_manifest(names: set[str]) -> None:
        put(manifest, json.dumps({"format": FORMAT, "files": sorted(names)}, indent=1).encode())

    put_manifest(earlier | set(files))  # first, so that an interrupted export can be repeated
    for name, data in files.items():
        put(name, data)
    for name in earlier - set(files):
        if os.path.lexists(path := os.path.join(folder, name)):
            os.unlink(path)
    put_manifest(set(files))


def _listed(path: str) -> set[str]:
    if not os.path.lexists(path):
        return set()
    try:
        manifest = json.loads(read(path))
        version, names = int(manifest["format"]), set(map(os.path.normpath, manifest["files"]))
    except (ValueError, TypeError, KeyError):
        raise BuildError(f"{path} is damaged. Remove the earlier export's files.") from None
    if version > FORMAT:
        raise BuildError(f"{path} was written by a newer pyffiops. Choose another folder.")
    homes = ("", os.path.basename(os.path.dirname(path)))
    return {name for name in names if os.path.dirname(name) in homes}
