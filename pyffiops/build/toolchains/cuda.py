"""A CUDA toolkit: its folders, its architectures, and a host compiler that it accepts."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from pyffiops.build import variables
from pyffiops.build.toolchains import discovery, host
from pyffiops.build.toolchains.host import Compiler
from pyffiops.errors import BuildError

LIBRARIES = frozenset(
    {"cuda", "cudart", "cudart_static", "cudadevrt", "cublas", "cublasLt", "cufft", "curand"}
    | {"cusolver", "cusparse", "nvrtc", "nvJitLink", "cudnn", "nccl"}
)
"""Libraries that make sense only with CUDA, and are left out with it."""


class Toolkit(NamedTuple):
    nvcc: Compiler
    host: Compiler | None
    """The compiler to give nvcc; None if the user's flags give one."""
    root: str
    architectures: tuple[int, ...]
    """Such as 90, in rising order."""


def examine(nvcc: str, cxx: Compiler, flags: Sequence[str] = ()) -> Toolkit:
    """Ask nvcc itself, since it may be a wrapper script far from its toolkit."""
    release = re.search(r"release (\d+)\.(\d+)", host.ask([nvcc, "--version"]))
    if release is None:
        raise BuildError(f"{nvcc} does not print a release for --version, so it is not nvcc.")
    version = (int(release[1]), int(release[2]))
    if version < (11, 2):
        raise BuildError(f"{nvcc} is of CUDA {release[1]}.{release[2]}. Install 11.2 or newer.")
    quiet = dict.fromkeys(variables.NVCC_FLAGS, "")
    plan = host.ask(
        [nvcc, "-ccbin", cxx.command[0], "--dryrun", "-E", "-x", "cu", os.devnull], quiet
    )
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", plan, re.MULTILINE))
    here = settings.get("_HERE_", os.path.dirname(nvcc))
    root = os.path.realpath(settings.get("TOP", f"{here}/.."))

    def folders(setting: str) -> list[str]:
        quoted = re.findall(r'"(?:-[IL])?(/[^"]*)"|-[IL](/\S+)', settings.get(setting, ""))
        return [a or b for a, b in quoted]

    includes = _existing(*folders("INCLUDES"), *folders("SYSTEM_INCLUDES"), f"{root}/include")
    libraries = _existing(*folders("LIBRARIES"), f"{root}/lib64", f"{root}/lib")
    libraries = tuple(sorted(libraries, key=lambda folder: folder.endswith("/stubs")))
    programs = host.stamps(nvcc, f"{here}/nvcc", f"{here}/ptxas", f"{root}/nvvm/bin/cicc")
    compiler = Compiler((nvcc,), "nvcc", version, programs, includes, libraries)
    if not _header("cuda_runtime.h", compiler, cxx):
        raise BuildError(
            f"{compiler} has no cuda_runtime.h in {', '.join(includes) or root}. Install the "
            "runtime too: pip's nvidia-cuda-runtime, or conda's cuda-cudart-dev."
        )
    codes = re.findall(r"sm_(\d+)", host.ask([nvcc, "--list-gpu-code"], quiet))
    architectures = tuple(sorted(set(map(int, codes))))
    return Toolkit(compiler, _host_for(compiler, cxx, flags), root, architectures)


def _existing(*folders: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(os.path.realpath(f) for f in folders if os.path.isdir(f)))


def _header(name: str, nvcc: Compiler, cxx: Compiler) -> str | None:
    paths = (os.path.join(folder, name) for folder in (*nvcc.include_dirs, *cxx.include_dirs))
    return next(filter(os.path.isfile, paths), None)


def newest_hosts(nvcc: Compiler, cxx: Compiler) -> dict[str, int]:
    """Return the newest major version of gcc and of clang that the toolkit's headers admit."""
    path = _header("crt/host_config.h", nvcc, cxx)
    if path is None:
        return {}
    with open(path, errors="replace") as file:
        text = file.read()
    limits = {}
    for family, macro in (("gcc", "__GNUC__"), ("clang", "__clang_major__")):
        if found := re.findall(rf"^#if \(?{macro} *(>=?) *(\d+)", text, re.MULTILINE):
            limits[family] = max(int(number) - (sign == ">=") for sign, number in found)
    return limits


def _host_for(nvcc: Compiler, cxx: Compiler, flags: Sequence[str]) -> Compiler | None:
    named = any(flag.startswith(("-ccbin", "--compiler-bindir")) for flag in flags)
    if named or os.environ.get("NVCC_CCBIN"):
        return None
    limits = newest_hosts(nvcc, cxx)
    newest = limits.get(cxx.family, cxx.version[0])
    if cxx.version[0] <= newest or any("-allow-unsupported-compiler" in flag for flag in flags):
        return cxx
    name = "g++" if cxx.family == "gcc" else "clang++"
    if not os.environ.get("CXX"):
        for major in range(newest, 6, -1):
            if older := discovery.which(f"{name}-{major}"):
                return host.examine([older], "c++")
    raise BuildError(
        f"{nvcc} accepts {cxx.family} up to version {newest}, but the C++ compiler is {cxx}. "
        f"Install {name}-{newest} and set CXX={name}-{newest}, or install a newer CUDA toolkit. "
        "To try anyway, add -allow-unsupported-compiler to extra_cuda_cflags."
    )
