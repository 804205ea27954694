"""Where the compilers are. Nothing here starts a process, so that a warm `load` can ask."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from pyffiops.build.options import from_environment

_HOST = {"c": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}
_CUDA_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_PREFIX")
_ROCM_VARIABLES = ("ROCM_HOME", "ROCM_PATH")
USUAL_PARENTS = ("/usr/local", "/opt", "/usr/lib")

Place = tuple[str, str]
"""Why a path is tried, and the path."""


def is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def which(name: str) -> str | None:
    folders = [""] if "/" in name else filter(None, os.get_exec_path())
    paths = (os.path.abspath(os.path.join(folder, name)) for folder in folders)
    return next(filter(is_program, paths), None)


def locate(role: str) -> list[str] | None:
    """Return the command for `c`, `c++`, `cuda` or `hip`, or None if there is none."""
    if role not in _HOST:
        return next(([path] for _, path in places(role) if is_program(path)), None)
    variable, *names = _HOST[role]
    chosen = list(from_environment(variable))
    if len(chosen) > 1 and os.path.basename(chosen[0]) == "ccache":
        del chosen[0]  # it is added anyway, and nvcc needs the compiler itself
    path = next(filter(None, map(which, chosen[:1] or names)), None)
    return [path, *chosen[1:]] if path else None


def places(role: str) -> Iterator[Place]:
    """Yield where nvcc or hipcc may be. A variable that is set is never overruled."""
    program, variables = ("nvcc", _CUDA_VARIABLES) if role == "cuda" else ("hipcc", _ROCM_VARIABLES)
    chosen = [(name, os.environ[name]) for name in variables if os.environ.get(name)]
    for name, folder in chosen:
        yield name, os.path.abspath(os.path.join(folder, "bin", program))
    if chosen:
        return
    yield "PATH", which(program) or ""
    for prefix in dict.fromkeys(filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix))):
        yield "conda or Python's prefix", os.path.join(prefix, "bin", program)
    if role == "cuda":
        yield from _pip_places()
    stem = "cuda" if role == "cuda" else "rocm"
    for parent in USUAL_PARENTS:
        for name in (stem, *_newest_first(parent, f"{stem}-")):
            yield "a usual folder", os.path.join(parent, name, "bin", program)


def _pip_places() -> Iterator[Place]:
    # pip hides the environment's packages from sys.path while it builds.
    own = f"{sys.prefix}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    for folder in dict.fromkeys((*filter(os.path.isabs, sys.path), own)):
        parent = os.path.join(folder, "nvidia")
        expected = ["cu13"] if folder == own else []  # so that errors name the place
        for name in _newest_first(parent, "cu") or expected:
            yield "pip's nvidia-cuda-nvcc", os.path.join(parent, name, "bin", "nvcc")


def _newest_first(parent: str, prefix: str) -> list[str]:
    def version(name: str) -> list[int]:
        parts = name.removeprefix(prefix).split(".")
        return list(map(int, parts)) if all(map(str.isdecimal, parts)) else []

    names = [name for name in _listing(parent) if name.startswith(prefix) and version(name)]
    return sorted(names, key=version, reverse=True)


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def lack(role: str) -> str:
    """Say that a compiler is missing, where it was sought, and how to get one."""
    if role in _HOST:
        variable, *names = _HOST[role]
        if chosen := os.environ.get(variable, "").strip():
            return f"{variable} is {chosen!r}, but there is no such program. Correct or unset it."
        return (
            f"no {role.upper()} compiler was found: none of {', '.join(names)} is on PATH. Install "
            f"one (on Debian or Ubuntu: apt install g++), or set {variable}."
        )
    tried = list(places(role))
    listed = "".join(f"\n  {path or 'each folder'} ({why})" for why, path in tried)
    if role == "cuda":
        missing = "no CUDA toolkit was found. nvcc"
        fix = "Install one (pip install 'cuda-toolkit[nvcc,cudart,cccl]'), or set CUDA_HOME."
    else:
        missing = "no ROCm toolkit was found. hipcc"
        fix = "Install one (on Debian or Ubuntu: apt install hipcc), or set ROCM_HOME."
    if tried[0][0] != "PATH":
        fix = f"Correct {tried[0][0]}, or unset it to search PATH and the usual folders."
    return f"{missing} is not in:{listed}\n{fix}"


def gpu_fingerprint() -> list[str]:
    """Return something that changes when the visible GPUs do, without waking a driver."""
    facts = [os.environ.get(f"{kind}_VISIBLE_DEVICES", "all") for kind in ("CUDA", "HIP", "ROCR")]
    nodes = [name for name in _listing("/dev") if name.startswith(("nvidia", "kfd", "dxg"))]
    if not nodes:
        return []
    models = []
    for address in _listing("/proc/driver/nvidia/gpus"):
        try:
            with open(f"/sys/bus/pci/devices/{address}/device") as file:
                models.append(file.read())
        except OSError:
            break
    numbered = [name for name in nodes if name[-1].isdigit()]
    return [*facts, *numbered, *(models or [os.uname().nodename])]


def cpu_fingerprint() -> list[str]:
    """Return what `-march=native` depends on."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).partition("\n\n")[0].splitlines()
    except OSError:
        return [os.uname().nodename]
    return [line for line in first if line.startswith(("model", "flags", "Features", "CPU part"))]
