"""A ROCm toolkit, and the AMD architectures to build for."""

from __future__ import annotations

import glob
import os
import re

from pyffiops.build import variables
from pyffiops.build.cache.store import key_of
from pyffiops.build.toolchains import host
from pyffiops.build.toolchains.host import Compiler
from pyffiops.errors import BuildError

DEFAULT = ("gfx908", "gfx90a", "gfx1030")
LIBRARIES = frozenset({"amdhip64", "hipblas", "hipfft", "hiprand", "hipsparse", "rocblas", "rccl"})
ENVIRONMENT = {"HIP_PLATFORM": "amd"}
"""With no AMD GPU in sight, hipcc would hand its work to any nvcc that it finds."""


def examine(hipcc: str) -> Compiler:
    command = [hipcc, f"--offload-arch={DEFAULT[0]}", "-v", "-###", "-c", "-x", "hip", os.devnull]
    plan = host.ask(command, ENVIRONMENT)
    found = re.search(r"Found HIP installation: (.*), version (\d+)\.(\d+)", plan)
    root = found[1] if found else os.path.dirname(os.path.dirname(os.path.realpath(hipcc)))
    resources = re.findall(r'"-resource-dir" "([^"]+)"', plan)
    own = [] if root == "/usr" else [f"{root}/include"]
    return Compiler(
        (hipcc,),
        "hipcc",
        (int(found[2]), int(found[3])) if found else (0,),
        host.stamps(hipcc, *host.inner_programs(plan.replace('"-cc1"', "-cc1"))),
        tuple(dict.fromkeys((*own, *resources))),
        tuple(f for f in (f"{root}/lib", f"{root}/lib64") if own and os.path.isdir(f)),
        key_of(re.findall(r"clang version .*", plan)),
    )


def visible_architectures(nodes: str = "/sys/class/kfd/kfd/topology/nodes") -> list[str]:
    found = []
    for path in sorted(glob.glob(f"{glob.escape(nodes)}/*/properties")):
        try:
            with open(path) as file:
                match = re.search(r"^gfx_target_version (\d+)$", file.read(), re.MULTILINE)
        except OSError:
            continue  # a GPU that this container may not use
        if match and (version := int(match[1])):
            found.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return found


def requested(option: str) -> list[str]:
    """Return the architectures that the option or the environment asks for."""
    settings = [(name, os.environ.get(name, "")) for name in variables.ROCM_ARCHS]
    for origin, text in (("rocm_archs", option), *settings):
        if names := re.findall(r"[^;,\s]+", text):
            for name in names:
                if not re.fullmatch(r"gfx[0-9a-z-]+(:\w+[+-])*", name):
                    raise BuildError(f"{origin} holds {name!r}. Write it like gfx90a;gfx1100.")
            return names
    return []
