"""The tools of one build, each found when it is first needed."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from pyffiops.build.options import Options
from pyffiops.devices.gpus import Gpu
from pyffiops.errors import BuildError
from pyffiops.toolchains import discovery

if TYPE_CHECKING:  # a plugin of only launches needs neither
    from pyffiops.devices.toolkit import Toolkit
    from pyffiops.toolchains.host import Compiler

_SWITCH = {"0": False, "false": False, "off": False, "1": True, "true": True, "on": True, "": None}


class Toolchain:
    """It remembers what it looked for, since finding something else later means a rebuild."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.notes: list[str] = []
        self.consulted: dict[str, dict[str, Any]] = {}
        self.toolkits: dict[str, Toolkit] = {}
        """Those in use, by their device's name."""
        self.packages: list[str] = []
        """The folders, each with `include` and `lib`, in which pip put libraries for them."""
        self.asked_gpus = False
        """Whether this machine's GPUs chose the architectures of launches."""
        self._hosts: dict[str, Compiler] = {}

    def _consult(self, name: str, command: list[str] | None, *compilers: Compiler) -> None:
        programs = {path: stamp for each in compilers for path, stamp in each.programs.items()}
        self.consulted[name] = {"command": command, "programs": programs}

    def host(self, language: str) -> Compiler:
        """Return the compiler for `c`, `c++` or `fortran`."""
        from pyffiops.toolchains import host

        if language not in self._hosts:
            self._hosts[language] = compiler = host.find(language)
            self._consult(language, discovery.locate(language), compiler)
        return self._hosts[language]

    def choice(self, gpu: Gpu) -> tuple[bool | None, str]:
        """Return whether a kind of GPU is demanded, refused or neither, and by which setting."""
        if (enabled := self.options.for_gpu(gpu).enabled) is not None:
            return enabled, f"with_{gpu.name}={enabled}"
        text = os.environ.get(gpu.switch, "").strip()
        if text.lower() not in _SWITCH:
            raise BuildError(f"{gpu.switch} is {text!r}. Set it to 0 or 1, or unset it.")
        return _SWITCH[text.lower()], f"{gpu.switch}={text}"

    def toolkit_for(self, gpu: Gpu, command: list[str]) -> Toolkit:
        """Return the toolkit of a GPU's compiler, without linking the plugin to its runtime."""
        from pyffiops.devices.toolkit import toolkit_class

        options = self.options.for_gpu(gpu)
        toolkit = toolkit_class(gpu)(command[0], options, self.host("c++"), self.notes)
        self._consult(gpu.name, command, toolkit.compiler, toolkit.host)
        return toolkit

    def consider(self, gpu: Gpu, needed_by: list[str]) -> None:
        """Add a GPU's toolkit if it is wanted and there, given the parts that need it."""
        choice, origin = self.choice(gpu)
        if choice is False or not (needed_by or self.options.for_gpu(gpu).enabled):
            return
        if command := gpu.locate():
            self.toolkits[gpu.name] = self.toolkit_for(gpu, command)
            self._find_packages(self.toolkits[gpu.name])
        elif choice:
            raise BuildError(f"{origin}, but {gpu.lack()}")
        else:
            self._consult(gpu.name, None)
            self.notes.append(
                f"built without {gpu.title}, leaving out {', '.join(needed_by)}, because "
                f"{gpu.lack()} To choose this and silence the notice, set {gpu.switch}=0."
            )

    def _find_packages(self, toolkit: Toolkit) -> None:
        """Look for the libraries, such as cuDNN, that neither the user nor the toolkit has."""
        from pyffiops.platforms import libraries

        flags = [flag[2:] for flag in self.options.extra_ldflags if flag.startswith("-l")]
        chosen = [*self.options.library_dirs, *toolkit.compiler.library_dirs]
        for name in (*self.options.libraries, *flags):
            if any(map(os.path.exists, libraries.candidates(name, chosen))):
                continue
            homes = toolkit.wheel_folders(name)
            installed = [os.path.abspath(os.path.join(s, home)) for s in sys.path for home in homes]
            folder = os.path.dirname(libraries.find(name, [*chosen, *installed]) or "")
            if folder not in chosen and folder and os.path.dirname(folder) not in self.packages:
                self.packages.append(os.path.dirname(folder))

    def driver_notes(self) -> list[str]:
        """Return warnings of this machine as it is now. Unlike `notes`, they are not cached."""
        return [text for toolkit in self.toolkits.values() for _, text in toolkit.check_driver()]
