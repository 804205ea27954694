"""The tools of one build, each found when it is first needed."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

from pyffiops.build import variables
from pyffiops.build.options import Options, from_environment
from pyffiops.build.toolchains import architectures, cuda, discovery, gpus, host, rocm
from pyffiops.build.toolchains.host import Compiler
from pyffiops.errors import BuildError

ROLES = {"cuda": "cuda", "rocm": "hip"}
"""Each kind of GPU, with the language of its sources."""
_SWITCH = {"0": False, "false": False, "off": False, "1": True, "true": True, "on": True, "": None}


class Toolchain:
    """It remembers what it looked for, since finding something else later means a rebuild."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.notes: list[str] = []
        self.consulted: dict[str, dict[str, Any]] = {}
        self.gpu_fingerprint: list[str] | None = None

    def _consult(self, role: str, *compilers: Compiler | None) -> None:
        programs = {p: s for each in compilers if each for p, s in each.programs.items()}
        self.consulted[role] = {"command": discovery.locate(role), "programs": programs}

    @cached_property
    def c(self) -> Compiler:
        compiler = host.find("c")
        self._consult("c", compiler)
        return compiler

    @cached_property
    def cxx(self) -> Compiler:
        compiler = host.find("c++")
        self._consult("c++", compiler)
        return compiler

    def enables(self, device: str, needed_by: list[str]) -> bool:
        """Decide on `cuda` or `rocm`, given the parts of the plugin that need it."""
        option: bool | None = getattr(self.options, f"with_{device}")
        variable, choice, origin = variables.SWITCHES[device], option, f"with_{device}=True"
        if option is None:
            text = os.environ.get(variable, "").strip()
            if text.lower() not in _SWITCH:
                raise BuildError(f"{variable} is {text!r}. Set it to 0 or 1, or unset it.")
            choice, origin = _SWITCH[text.lower()], f"{variable}={text}"
        if choice is False or not (needed_by or option):
            return False
        role = ROLES[device]
        self._consult(role)
        if self.consulted[role]["command"]:
            return True
        if choice:
            raise BuildError(f"{origin}, but {discovery.lack(role)}")
        self.notes.append(
            f"built without {'CUDA' if device == 'cuda' else 'ROCm'}, leaving out "
            f"{', '.join(needed_by)}, because {discovery.lack(role)} "
            f"To choose this and silence the notice, set {variable}=0."
        )
        return False

    @property
    def _nvcc_flags(self) -> tuple[str, ...]:
        added = [flag for name in variables.NVCC_FLAGS for flag in from_environment(name)]
        return (*self.options.extra_cuda_cflags, *added)

    @cached_property
    def cuda(self) -> cuda.Toolkit:
        toolkit = cuda.examine(self.consulted["cuda"]["command"][0], self.cxx, self._nvcc_flags)
        self._consult("cuda", toolkit.nvcc, toolkit.host)
        return toolkit

    @cached_property
    def hipcc(self) -> Compiler:
        compiler = rocm.examine(self.consulted["hip"]["command"][0])
        self._consult("hip", compiler)
        return compiler

    @cached_property
    def cuda_architectures(self) -> list[architectures.Architecture]:
        """Empty if the user's own flags choose them."""
        if architectures.in_flags(self._nvcc_flags) and not self.options.cuda_archs:
            return []
        supported = self.cuda.architectures
        chosen = architectures.requested(self.options.cuda_archs, supported, self.notes)
        if not chosen:
            self.gpu_fingerprint = discovery.gpu_fingerprint()
            found = [capability for _, capability in gpus.survey().gpus]
            default = self.options.default_cuda_archs or architectures.DEFAULT
            chosen = architectures.for_gpus(found, supported, default, self.notes)
        return chosen

    @cached_property
    def rocm_arch_flags(self) -> list[str]:
        given = ("--offload-arch", "--amdgpu-target")
        names = rocm.requested(self.options.rocm_archs)
        if any(f.startswith(given) for f in self.options.extra_hip_cflags):
            names = names if self.options.rocm_archs else []
        elif not names:
            self.gpu_fingerprint = discovery.gpu_fingerprint()
            names = rocm.visible_architectures() or list(rocm.DEFAULT)
        return [f"--offload-arch={name}" for name in dict.fromkeys(names)]
