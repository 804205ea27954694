"""`pyffiops doctor`."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyffiops
from pyffiops.build import runner
from pyffiops.build.cache import upkeep
from pyffiops.build.cache.store import Store
from pyffiops.build.options import Options
from pyffiops.build.toolchains import discovery, gpus, host, rocm
from pyffiops.build.toolchains.architectures import Architecture
from pyffiops.build.toolchains.selection import Toolchain
from pyffiops.loading import search


class Finding(NamedTuple):
    text: str
    verdict: str = "ok"
    """`ok`, `absent` for what is optional, or `fault`. The text of the last two gives the fix."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if there is a fault; an absent optional part is none."


def run(arguments: argparse.Namespace) -> int:
    survey = gpus.survey()
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "pyffiops": _installation,
        "Python headers": _python_headers,
        "C compiler": lambda: _compiler("c"),
        "C++ compiler": lambda: _compiler("c++"),
        "ccache": _ccache,
        "parallel jobs": _jobs,
        "CUDA toolkit": lambda: _cuda(survey),
        "NVIDIA driver": lambda: _driver(survey),
        "ROCm toolkit": _rocm,
        "cache": _cache,
        "search path": _search_path,
        "plugins": _plugins,
    }
    verdicts = set()
    for subject, check in checks.items():
        for text, verdict in _findings(check):
            verdicts.add(verdict)
            print(f"{verdict:<7}{subject:<16}{textwrap.indent(text, ' ' * 23).lstrip()}")
    return int("fault" in verdicts)


def _findings(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except (pyffiops.Error, OSError) as error:
        yield Finding(str(error), "fault")


def _installation() -> Iterator[Finding]:
    python = f"Python {platform.python_version()}, {platform.machine()}"
    yield Finding(f"{pyffiops.__version__} in {pyffiops.__path__[0]} ({python})")
    try:
        importlib.import_module("pyffiops._core")
    except ImportError as error:
        yield Finding(f"its native core does not load ({error}). Install pyffiops again.", "fault")


def _python_headers() -> Iterator[Finding]:
    folder = sysconfig.get_path("include")
    if os.path.isfile(os.path.join(folder, "Python.h")):
        yield Finding(folder)
    else:
        yield Finding(f"not in {folder}. To build wheels, install python3-dev.", "absent")


def _compiler(language: str) -> Iterator[Finding]:
    if discovery.locate(language) is None:
        chosen = os.environ.get("CC" if language == "c" else "CXX")
        yield Finding(discovery.lack(language), "fault" if chosen else "absent")
        return
    compiler = host.find(language)
    if host.accepts(compiler):
        yield Finding(str(compiler))
    else:
        fix = "Install binutils and the C library's development package (libc6-dev)."
        yield Finding(f"{compiler} cannot build a shared library. {fix}", "fault")


def _ccache() -> Iterator[Finding]:
    path = discovery.which("ccache")
    if path is None:
        yield Finding("not on PATH. Install it to share objects between build folders.", "absent")
    elif os.environ.get("CCACHE_DISABLE"):
        yield Finding(f"{path}, off by CCACHE_DISABLE")
    else:
        yield Finding(path)


def _jobs() -> Iterator[Finding]:
    memory = upkeep.size_text(runner.available_memory())
    yield Finding(f"up to {runner.job_limit(is_gpu=False)}, with {memory} of memory free")


def _cuda(survey: gpus.Survey) -> Iterator[Finding]:
    if discovery.locate("cuda") is None:
        yield Finding(discovery.lack("cuda"), "absent")
        return
    toolchain = Toolchain(Options(with_cuda=True))
    toolchain.enables("cuda", [])
    toolkit = toolchain.cuda
    yield Finding(f"{toolkit.nvcc} in {toolkit.root}, with {toolkit.host or 'its own choice'}")
    chosen = ";".join(map(str, toolchain.cuda_architectures)) or "what nvcc's flags name"
    supported = ", ".join(str(Architecture(number)) for number in toolkit.architectures)
    yield Finding(f"builds for {chosen}; supports {supported}")
    yield from (Finding(note, "absent") for note in toolchain.notes)
    if 0 < survey.driver // 1000 < toolkit.nvcc.version[0]:
        yield Finding(
            f"its code needs a driver for CUDA {toolkit.nvcc.version[0]}. Update the driver, or "
            f"set CUDA_HOME to a CUDA {survey.driver // 1000} toolkit.",
            "fault",
        )


def _driver(survey: gpus.Survey) -> Iterator[Finding]:
    if survey.fault:
        yield Finding(f"{survey.fault}. Check it with nvidia-smi, or install it again.", "fault")
    elif not survey.driver:
        fix = "For GPU kernels install NVIDIA's driver; start a container with --gpus all."
        yield Finding(f"no driver (libcuda.so.1), so no GPUs. {fix}", "absent")
    else:
        yield Finding(f"runs CUDA up to {survey.driver // 1000}.{survey.driver % 1000 // 10}")
        for index, (name, capability) in enumerate(survey.gpus):
            yield Finding(f"GPU {index}: {name}, compute capability {Architecture(capability)}")
        if not survey.gpus:
            yield Finding("no GPU is visible. Check CUDA_VISIBLE_DEVICES and nvidia-smi.", "absent")


def _rocm() -> Iterator[Finding]:
    command = discovery.locate("hip")
    if command is None:
        yield Finding(discovery.lack("hip"), "absent")
    else:
        visible = ", ".join(rocm.visible_architectures()) or "none"
        yield Finding(f"{rocm.examine(command[0])}; AMD GPUs: {visible}")


def _cache() -> Iterator[Finding]:
    store = Store()
    size = upkeep.size_text(sum(entry.size for entry in upkeep.entries(store)))
    yield Finding(f"{store.root}: {size} of {upkeep.size_text(upkeep.size_limit())}")
    nearest = store.folder
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    disk, fix = os.statvfs(nearest), "Set PYFFIOPS_CACHE_DIR to another folder."
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK):
        yield Finding(f"it cannot be written, so only what it holds can load. {fix}", "absent")
    elif disk.f_blocks and disk.f_bavail * disk.f_frsize < 32 << 20:
        yield Finding(f"its disk is nearly full. {fix}", "fault")
    if disk.f_flag & os.ST_NOEXEC:
        yield Finding(f"its disk is mounted noexec, so no library loads from it. {fix}", "fault")


def _search_path() -> Iterator[Finding]:
    for folder in search.search_path():
        if os.path.isdir(folder):
            yield Finding(folder)
        else:
            yield Finding(f"{folder} is no folder. Correct PYFFIOPS_PATH.", "absent")
    if not search.search_path():
        yield Finding(f"PYFFIOPS_PATH is not set, so only plugins installed in {sys.prefix}")


def _plugins() -> Iterator[Finding]:
    for name in sorted({"quant", *(name for name, _ in search.entry_points())}):
        try:
            plugin = pyffiops.describe(name)
        except pyffiops.LoadError as error:
            yield Finding(str(error), "fault")
            continue
        devices = sorted({kernel.device for op in plugin.ops.values() for kernel in op.kernels})
        yield Finding(f"{name}: {len(plugin.ops)} ops for {', '.join(devices)} ({plugin.path})")
        if name == "quant" and "cuda" not in devices:
            fix = "For its GPU kernels, install pyffiops again where there is a CUDA toolkit."
            yield Finding(f"quant was built without CUDA. {fix}", "absent")
