"""What the steps of one build share: the cache, the scratch folder and the runner."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyffiops.build.cache.snapshots import FileTracker, Snapshot
from pyffiops.build.cache.store import Store, key_of
from pyffiops.build.runner import Runner
from pyffiops.platforms import binary, system

_PLAIN = re.compile(r"[\w./+=@-]*", re.ASCII)


class Step(NamedTuple):
    """One output, as the cache knows it."""

    label: str
    key: str
    file_name: str
    facts: Mapping[str, str]
    """A digest of each thing that it depends on besides files, under that thing's name."""


class Product(NamedTuple):
    entry: str
    path: str
    """A copy in the scratch folder, which no other process can evict."""
    snapshot: Snapshot


class BuildContext:
    def __init__(
        self, store: Store, tracker: FileTracker, runner: Runner, scratch: str, force: bool
    ) -> None:
        self.store, self.tracker, self.runner = store, tracker, runner
        self.scratch, self._force = scratch, force
        self.used: set[str] = set()
        self.on_wait: Callable[[], None] | None = None
        """To call before a compiler runs in this process, without the GIL."""

    def folder(self) -> str:
        return tempfile.mkdtemp(prefix="", dir=self.scratch)

    def keep(self, file_name: str, data: bytes) -> str:
        entry = self.store.put(file_name, data)
        self.used.add(entry)
        if not entry.endswith(binary.LIBRARY_SUFFIX):  # a loaded library must not seem to change
            os.utime(self.store.path(entry))
        return entry

    def reuse(self, step: Step) -> Product | None:
        """Return an earlier output that is still current, or else say why there is none."""
        reasons = []
        for variant in () if self._force else self.store.variants(step.key):
            reason = self._staleness(step, variant)
            data = None if reason else self.store.get(variant["output"])
            if data is not None:
                path = os.path.join(self.folder(), step.file_name)
                with open(path, "wb") as file:
                    file.write(data)
                self.store.mark_used(step.key)
                self.used |= {variant["output"], f"record.{step.key}.bin"}
                self.runner.say(f"pyffiops: {step.label} is up to date")
                return Product(variant["output"], path, variant["snapshot"])
            reasons.append(reason or "its cached output is missing or damaged")
        fallback = "a rebuild was asked for" if self._force else "it is not in the cache"
        self.runner.say(f"pyffiops: building {step.label}: {reasons[0] if reasons else fallback}")
        return None

    def _staleness(self, step: Step, variant: dict[str, Any]) -> str | None:
        for name, fact in step.facts.items():
            if variant["facts"].get(name) != fact:
                return f"{name} changed"
        return self.tracker.change(variant["snapshot"])

    def record(self, step: Step, path: str, snapshot: Snapshot) -> Product:
        with open(path, "rb") as file:
            entry = self.keep(step.file_name, file.read())
        self.remember(step.key, {"output": entry, "facts": dict(step.facts), "snapshot": snapshot})
        return Product(entry, path, snapshot)

    def remember(self, key: str, variant: dict[str, Any]) -> None:
        contents = [row[:2] for row in variant["snapshot"]["files"]]
        rest = {
            name: value for name, value in variant.items() if name not in ("snapshot", "output")
        }
        self.store.remember(key, {**variant, "id": key_of(contents, rest)})
        self.used.add(f"record.{key}.bin")


class Links:
    """Gives plain names to paths that nvcc or hipcc would mangle, by linking to them."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._links: dict[str, str] = {}

    def spell(self, path: str) -> str:
        if is_plain(path):
            return path
        folder, name = os.path.split(path)
        if name and is_plain(name):
            return os.path.join(self.spell(folder), name)
        if path not in self._links:
            suffix = "" if os.path.isdir(path) else os.path.splitext(name)[1]
            self._links[path] = os.path.join(self._folder, f"link{len(self._links)}_{suffix}")
            system.link(path, self._links[path])
        return self._links[path]

    def forward(self, source: str) -> str:
        """Return a file to compile in a source's place. nvcc would follow a link to its name."""
        if is_plain(source) and is_plain(os.path.realpath(source)):
            return source
        with open(os.path.join(self._folder, f"source{os.path.splitext(source)[1]}"), "w") as file:
            file.write(f'#include "{self.spell(source)}"\n')
        return file.name

    @property
    def are_used(self) -> bool:
        return bool(self._links)

    def restore(self, text: str) -> str:
        for path, link in self._links.items():
            text = text.replace(link, path)
        return text


def survives(text: str) -> bool:
    """Return whether text survives GPU compilers, which split at commas and use a shell."""
    return _PLAIN.fullmatch(text) is not None


def is_plain(path: str) -> bool:
    return survives(path.translate(dict.fromkeys(map(ord, system.PLAIN_IN_PATHS))))
