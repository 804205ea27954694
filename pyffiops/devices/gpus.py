"""What is known of each kind of GPU without starting a process, so that a warm `load` can ask."""

import functools
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import NamedTuple

from pyffiops.devices import DEVICES
from pyffiops.platforms import system
from pyffiops.toolchains import discovery
from pyffiops.toolchains.discovery import is_program, listing, newest_first, which

USUAL_PARENTS = system.SOFTWARE_FOLDERS


class Gpu(SimpleNamespace):  # a named tuple would slow every warm `load`
    """The `GPU` of a device's `__init__.py`. Beside that, `toolkit.py` defines its `TOOLKIT`."""

    name: str
    title: str
    maker: str
    language: str
    """Of its sources. The names of its runtime's functions and types begin with it too."""
    suffix: str
    compiler: str
    installation: str
    example_archs: str
    home_variables: tuple[str, ...]
    arch_variables: tuple[str, ...]
    """The first that is set counts."""
    flag_variables: tuple[str, ...]
    visibility_variables: tuple[str, ...]
    device_files: tuple[str, ...]
    """How the names of its files in /dev begin."""
    headers: str
    """A pattern for the names of its headers."""
    libraries: frozenset[str]
    """Those that make sense only with the toolkit, and are left out with it."""
    streams: Mapping[str, str]
    """For `cdef`: its stream types, each with the struct that it points to."""
    statuses: tuple[str, ...]
    elements: Mapping[str, tuple[str, str]]
    """Each element type with its dtype, and a member of the same size and alignment."""
    narrow_floats: Mapping[str, tuple[str, str]]
    """The C++ type of each dtype for which it has one, and that type's header."""
    shim_flags: tuple[str, ...] = ()
    """For wrapped calls in its language."""
    host_only_flags: tuple[str, ...] = ()
    """They have its compiler preprocess a file once."""
    wheel_folder: str = ""
    """The toolkit's folder in site-packages, less the version at its end."""
    pci_folder: str = ""
    """Where its driver lists the GPUs' addresses."""
    relocatable_section: str | None = None
    windows_service: str = ""
    """Its driver's name on Windows, if pyffiops supports it there."""

    @property
    def switch(self) -> str:
        return f"PYFFIOPS_{self.name.upper()}"

    @property
    def flags_option(self) -> str:
        return f"extra_{self.language}_cflags"

    @property
    def option_names(self) -> tuple[str, ...]:
        """The build options that fill a `GpuOptions`."""
        name = self.name
        return self.flags_option, f"{name}_archs", f"default_{name}_archs", f"with_{name}"

    def places(self) -> Iterator[tuple[str, str]]:
        """Yield why and where the compiler may be. A variable that is set is never overruled."""
        program = os.path.join("bin", self.compiler + system.PROGRAM_SUFFIX)
        if chosen := [name for name in self.home_variables if os.environ.get(name)]:
            yield from ((n, os.path.abspath(os.path.join(os.environ[n], program))) for n in chosen)
            return
        yield "PATH", which(self.compiler) or ""
        for prefix in dict.fromkeys(filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix))):
            yield "conda or Python's prefix", os.path.join(prefix, system.CONDA_FOLDER, program)
        # pip hides the environment's packages from sys.path while it builds.
        own = os.path.join(sys.prefix, system.SITE_FOLDER)
        sites = dict.fromkeys((*filter(os.path.isabs, sys.path), own))
        for site in sites if self.wheel_folder else ():
            stem = os.path.join(site, *self.wheel_folder.split("/"))
            for folder in newest_first(stem) or [f"{stem}*"] * (site == own):  # for messages
                yield "pip's wheels", os.path.join(folder, program)
        for stem in (os.path.join(parent, self.name) for parent in USUAL_PARENTS):
            for folder in (stem, *newest_first(stem + system.VERSION_MARK)):
                yield "a usual folder", os.path.join(folder, program)

    def locate(self) -> list[str] | None:
        path = next((path for _, path in self.places() if is_program(path)), None)
        return [path] if path and not self._why_unusable() else None

    def _why_unusable(self) -> str:
        if not system.HAS_MSVC:
            return ""
        if not self.windows_service:
            return f"pyffiops does not support {self.title} on Windows."
        (cxx, *_) = discovery.locate("c++") or ["missing"]
        if os.path.basename(cxx).lower() == "cl.exe":
            return ""
        return (
            f"on Windows, {self.compiler} works only with MSVC, but the C++ compiler is {cxx}. "
            "Install Visual Studio's C++ Build Tools, and unset CC and CXX."
        )

    def lack(self) -> str:
        """Say that the toolkit is missing, where it was sought, and how to get one."""
        tried = list(self.places())
        if any(is_program(path) for _, path in tried) and (reason := self._why_unusable()):
            return reason
        listed = "".join(f"\n  {path or 'each folder'} ({why})" for why, path in tried)
        fix = f"Install one ({self.installation}), or set {self.home_variables[0]}."
        if tried[0][0] != "PATH":
            fix = f"Correct {tried[0][0]}, or unset it to search PATH and the usual folders."
        return f"no {self.title} toolkit was found. {self.compiler} is not in:{listed}\n{fix}"

    def fingerprint(self) -> list[str]:
        """Return something that changes when the visible GPUs do, without waking a driver."""
        files = [name for name in listing("/dev") if name.startswith(self.device_files)]
        models = system.devices_of(self.windows_service)
        if not files and not models:
            return []
        for address in listing(self.pci_folder):
            try:
                with open(f"/sys/bus/pci/devices/{address}/device") as file:
                    models.append(file.read())
            except OSError:
                break
        facts = [os.environ.get(name, "all") for name in self.visibility_variables]
        return [*facts, *(n for n in files if n[-1].isdigit()), *(models or [system.host_name()])]


class GpuOptions(NamedTuple):
    flags: tuple[str, ...] = ()
    archs: str = ""
    default_archs: str = ""
    enabled: bool | None = None


@functools.cache
def gpus() -> dict[str, Gpu]:
    return {n: importlib.import_module(f"pyffiops.devices.{n}").GPU for n in DEVICES if n != "cpu"}


def fingerprint() -> list[str]:
    return [fact for gpu in gpus().values() for fact in gpu.fingerprint()]
