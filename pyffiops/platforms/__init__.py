"""What differs between operating systems. Each is a folder here, and a line in `PLATFORMS`.

`from pyffiops.platforms import system` gives that module of a system's folder, and `interfaces.py`
says what each must have. `loader`, `processes` and `system` are those of the RUNNING system.
`binary`, `libraries` and `linker` are those of the TARGET of builds, and work on every system.
`posix/` has what Linux and macOS share.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from pyffiops.errors import LoadError
from pyffiops.platforms.files import Bytes, refusal


class Platform:
    """`tag` is how its wheels' tags begin, `suffix` how its libraries' names end, `magics` how its
    binaries begin, and `native` the core's files for it, in `native/platforms/`."""

    def __init__(
        self,
        title: str,
        folder: str,
        *,
        tag: str,
        suffix: str,
        magics: tuple[bytes, ...],
        native: tuple[str, ...],
    ) -> None:
        self.title, self.folder, self.tag = title, folder, tag
        self.suffix, self.magics, self.native = suffix, magics, native

    def part(self, name: str) -> Any:
        return importlib.import_module(f"{__name__}.{self.folder}.{name}")


PLATFORMS = {
    "linux": Platform(
        "Linux",
        "linux",
        tag="linux",
        suffix=".so",
        magics=(b"\x7fELF",),
        native=("posix.c", "linux.c"),
    ),
    "darwin": Platform(
        "macOS",
        "macos",
        tag="macosx",
        suffix=".dylib",
        magics=(b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"),
        native=("posix.c", "darwin.c"),
    ),
    "win32": Platform(
        "Windows",
        "windows",
        tag="win",
        suffix=".dll",
        magics=(b"MZ", b"\x64\x86", b"\x64\xaa", b"\x4c\x01", b"\0\0\xff\xff"),
        native=("win32.c",),
    ),
}
"""By `sys.platform`."""

TARGET_VARIABLE = "_PYTHON_HOST_PLATFORM"
"""By which Python's own tools are told to build for another system, as `macosx-11.0-arm64`."""

_MACHINES = {"arm64": "aarch64", "amd64": "x86_64", "x86_64": "x86_64", "aarch64": "aarch64"}


def _choose() -> tuple[Platform, Platform]:
    if sys.platform not in PLATFORMS:
        titles = ", ".join(each.title for each in PLATFORMS.values())
        raise ImportError(f"pyffiops runs on {titles}, not on {sys.platform}.")
    running, tag = PLATFORMS[sys.platform], os.environ.get(TARGET_VARIABLE, "")
    return running, next((each for each in PLATFORMS.values() if tag.startswith(each.tag)), running)


RUNNING, TARGET = _choose()
_PARTS = dict.fromkeys(("loader", "processes", "system"), RUNNING)
_PARTS |= dict.fromkeys(("binary", "libraries", "linker"), TARGET)

__all__ = ["binary", "libraries", "linker", "loader", "processes", "system"]

if TYPE_CHECKING:
    from pyffiops.platforms import interfaces

    binary: interfaces.Binary
    libraries: interfaces.Libraries
    linker: interfaces.Linker
    loader: interfaces.Loader
    processes: interfaces.Processes
    system: interfaces.System
else:

    def __getattr__(name: str) -> Any:
        if name not in _PARTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = _PARTS[name].part(name)
        return globals()[name]


def target_machine() -> str:
    """Return the processor that builds are for, as Linux's `uname` names it."""
    named = os.environ.get(TARGET_VARIABLE, "").rpartition("-")[2]
    return _MACHINES.get(named) or str(RUNNING.part("system").machine())


def format_of(data: Bytes, name: str, required: Platform | None = None) -> Any:
    """Return the `binary` that reads a file, which may have to be one system's."""
    start = data[0:256]
    for platform in PLATFORMS.values():
        if start and any(magic.startswith(start[: len(magic)]) for magic in platform.magics):
            if required and platform is not required:
                raise LoadError(
                    f"{name} was built for another system, {platform.title}. "
                    f"Rebuild it for {required.title}."
                )
            return platform.part("binary")
    raise LoadError(f"{name} {refusal(start)}.")
