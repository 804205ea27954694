"""`pyffiops doctor`."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from functools import partial

import pyffiops
from pyffiops.build import options, pipeline, runner
from pyffiops.build.cache import cleanup
from pyffiops.build.cache.store import Store
from pyffiops.build.recipe import Recipe
from pyffiops.build.targets import Target
from pyffiops.devices.cuda import nvrtc
from pyffiops.devices.gpus import Gpu, GpuOptions, gpus
from pyffiops.devices.toolkit import Finding, toolkit_class
from pyffiops.loading import search
from pyffiops.platforms import system
from pyffiops.toolchains import discovery, host

_KERNEL = """
static __global__ void store(int *y) { *y = 1; }
void launch(int *y) { store<<<1, 1>>>(y); }
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if there is a fault; a warning or an absent part is none."


def run(arguments: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "pyffiops": _installation,
        "Python headers": _python_headers,
        "C compiler": lambda: _compiler("c"),
        "C++ compiler": lambda: _compiler("c++"),
        "ccache": _ccache,
        "parallel jobs": _jobs,
    }
    for gpu in gpus().values():
        checks[f"{gpu.title} toolkit"] = partial(_toolkit, gpu)
        checks[f"{gpu.maker} driver"] = toolkit_class(gpu).report_driver
    checks |= {"NVRTC": _nvrtc, "cache": _cache, "search path": _search_path, "plugins": _plugins}
    verdicts = set()
    for subject, check in checks.items():
        for verdict, text in _findings(check):
            verdicts.add(verdict)
            print(f"{verdict:<8}{subject:<16}{textwrap.indent(text, ' ' * 24).lstrip()}")
    return int("fault" in verdicts)


def _findings(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except (pyffiops.Error, OSError) as error:
        yield "fault", str(error)


def _installation() -> Iterator[Finding]:
    python = f"Python {platform.python_version()}, {platform.machine()}"
    yield "ok", f"{pyffiops.__version__} in {pyffiops.__path__[0]} ({python})"
    try:
        importlib.import_module("pyffiops._core")
    except ImportError as error:
        yield "fault", f"its native core does not load ({error}). Install pyffiops again."


def _nvrtc() -> Iterator[Finding]:
    if (found := nvrtc.locate()) is None:
        yield "absent", f"for launches of CUDA source without nvcc, run {nvrtc.INSTALLATION}."
        return
    yield "ok", "{}.{} in {}".format(*nvrtc.load(found[0]).version, found[0])


def _python_headers() -> Iterator[Finding]:
    folder = sysconfig.get_path("include")
    if os.path.isfile(os.path.join(folder, "Python.h")):
        yield "ok", folder
    else:
        yield "absent", f"not in {folder}. To build wheels, install python3-dev."


def _compiler(language: str) -> Iterator[Finding]:
    if discovery.locate(language) is None:
        chosen = os.environ.get("CC" if language == "c" else "CXX")
        yield "fault" if chosen else "absent", discovery.lack(language)
        return
    yield "ok", str(host.find(language))
    yield from _trial(".c" if language == "c" else ".cpp", {})


def _trial(suffix: str, given: dict[str, object]) -> Iterator[Finding]:
    """Build a plugin, since a compiler that answers questions may still compile nothing."""
    header = "pyffiops.h" if suffix == ".c" else "pyffiops.hpp"
    text = f'#include <{header}>\nPFO_OP(trial, "()");\n{_KERNEL if given else ""}'
    recipe = Recipe("trial", (), (), options.read(given), ((f"trial{suffix}", text),))
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        with pipeline.build_context(recipe, store, pipeline.lock_key(recipe), Target()) as context:
            try:
                toolchain = pipeline.build(recipe, context, Target()).toolchain
            except pyffiops.BuildError as error:
                yield "fault", f"it cannot build a small plugin: {error}"
                return
    for toolkit in toolchain.toolkits.values():
        yield from toolkit.check_driver()


def _ccache() -> Iterator[Finding]:
    path = discovery.which("ccache")
    if path is None:
        yield "absent", "not on PATH. Install it to share objects between build folders."
    elif os.environ.get("CCACHE_DISABLE"):
        yield "ok", f"{path}, off by CCACHE_DISABLE"
    else:
        yield "ok", path


def _jobs() -> Iterator[Finding]:
    memory = cleanup.size_text(system.available_memory())
    yield "ok", f"up to {runner.job_limit(is_gpu=False)}, with {memory} of memory free"


def _toolkit(gpu: Gpu) -> Iterator[Finding]:
    if command := gpu.locate():
        yield from toolkit_class(gpu)(command[0], GpuOptions(), host.find("c++"), []).report()
        yield from _trial(gpu.suffix, {f"with_{gpu.name}": True})
    else:
        yield "absent", gpu.lack()


def _cache() -> Iterator[Finding]:
    store = Store()
    size = cleanup.size_text(sum(entry.size for entry in cleanup.entries(store)))
    yield "ok", f"{store.root}: {size} of {cleanup.size_text(cleanup.size_limit())}"
    nearest = store.folder
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    disk, fix = shutil.disk_usage(nearest), "Set PYFFIOPS_CACHE_DIR to another folder."
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK):
        yield "absent", f"it cannot be written, so only what it holds can load. {fix}"
    elif disk.total and disk.free < 32 << 20:
        yield "fault", f"its disk is nearly full. {fix}"
    if system.forbids_code(nearest):
        yield "fault", f"its disk is mounted noexec, so no library loads from it. {fix}"


def _search_path() -> Iterator[Finding]:
    for folder in search.search_path():
        if os.path.isdir(folder):
            yield "ok", folder
        else:
            yield "absent", f"{folder} is no folder. Correct PYFFIOPS_PATH."
    if not search.search_path():
        yield "ok", f"PYFFIOPS_PATH is not set, so only plugins installed in {sys.prefix}"


def _plugins() -> Iterator[Finding]:
    for name in sorted({"quant", *(name for name, _ in search.entry_points())}):
        path = None
        try:
            plugin = pyffiops.describe(path := search.find(name).path)
        except pyffiops.LoadError as error:
            yield "absent" if name == "quant" and path is None else "fault", str(error)
            continue
        devices = sorted({kernel.device for op in plugin.ops.values() for kernel in op.kernels})
        yield "ok", f"{name}: {len(plugin.ops)} ops for {', '.join(devices)} ({plugin.path})"
        if name == "quant" and devices == ["cpu"]:
            fix = "For its GPU kernels, install pyffiops again where there is a CUDA toolkit."
            yield "absent", f"quant was built without CUDA. {fix}"
