"""Writes `compile_commands.json`, which tells editors and clang-tidy how files are compiled."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from pyffiops.build.cache.store import write_whole
from pyffiops.errors import BuildError
from pyffiops.platforms import files


def entry(file: str, command: Sequence[str]) -> str:
    """Return one source's entry, as a line of JSON."""
    import json

    return json.dumps({"directory": os.getcwd(), "file": file, "arguments": [*command, "-c", file]})


def write(path: str, entries: Iterable[str]) -> None:
    """Put entries into a database, in place of any that it has for the same files."""
    before, entries = files.read(path), list(entries)
    if all(each.encode() in before for each in entries):
        return
    import json

    try:
        rows = [*json.loads(before.strip() or "[]"), *map(json.loads, entries)]
        ours = {row["file"] for row in rows[-len(entries) :]}
        kept = [row for row in rows[: -len(entries)] if row["file"] not in ours]
    except (ValueError, TypeError, KeyError):
        raise BuildError(f"{path} is no compilation database, so it is left as it is.") from None
    lines = ",\n".join((*map(json.dumps, kept), *entries))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_whole(os.path.realpath(path), f"[\n{lines}\n]\n".encode(), 0o666)
