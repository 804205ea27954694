"""What a host is given, and what it adds to an exported library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from pyffiops.export import text
from pyffiops.loading.description import Description, OpDescription

FORMAT = 1
"""The version of the folder, and of the calling convention that its header describes."""


class Job(NamedTuple):
    description: Description
    module: str | None
    """The module name of an installed plugin."""
    digest: str
    """The SHA-256 of the plugin's file, in hexadecimal."""
    namespace: str | None
    """The one that the user chose for the operators."""

    @property
    def name(self) -> str:
        """The plugin's, as C and file names can hold it."""
        return text.identifier(self.description.name)

    def plan(self, op: OpDescription) -> str:
        """Return a constant C expression for the op's `const Plan *`."""
        return f"&plan_memory[{list(self.description.ops).index(op.name)}]"


class Parts(NamedTuple):
    sources: Mapping[str, str] = MappingProxyType({})
    """C files to compile, by name."""
    files: Mapping[str, str] = MappingProxyType({})
    """Files to put in the folder, by name."""
    symbols: Sequence[str] = ()
    """What the library exports. `name@version` gives a symbol a version."""


class Host(Protocol):
    """A package in `hosts/`. The C files in its folder are compiled too."""

    __file__: str

    def refusal(self, op: OpDescription) -> str | None:
        """Return why it cannot express an op, such as "it takes an object"."""

    def generate(self, job: Job, ops: list[OpDescription]) -> Parts: ...
