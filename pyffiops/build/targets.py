"""What a library is built as, and what its build gives."""

from __future__ import annotations

from typing import NamedTuple

from pyffiops.build.steps import Product
from pyffiops.build.toolchain import Toolchain


class Placement(NamedTuple):
    """Where a library will live."""

    vendored: str | None = None
    """The folder for copies of its shared objects, from `$ORIGIN`. None leaves them in place."""
    project: str | None = None
    """For a package, its root. Libraries inside it travel with the plugin."""
    site: str | None = None
    """For a wheel, the way from `$ORIGIN` to site-packages. It gets no path of this machine."""


class PythonGlue(NamedTuple):
    """The C file that makes a library an extension module."""

    text: str
    flags: tuple[str, ...]
    include_dirs: tuple[str, ...]
    entry_point: str


class Target(NamedTuple):
    """What a library is built as. The default is a plain plugin that stays in the cache."""

    placement: Placement = Placement()
    roots: tuple[tuple[str, str], ...] = ()
    """Folders that may move between builds, with the names that stand for them in the output."""
    glue: PythonGlue | None = None
    is_plugin: bool = True
    force: bool = False
    compile_commands: str | None = None
    """Where to list the commands, for editors."""


class Built(NamedTuple):
    product: Product
    """Its snapshot covers the whole build, and its path lasts as long as the context."""
    vendored: dict[str, str]
    toolchain: Toolchain
    commands: list[str]
    """The entries that went into `compile_commands`."""
