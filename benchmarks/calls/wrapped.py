"""What a wrapped call and its build cost, beside a kernel written by hand and beside cffi.

python benchmarks/calls/wrapped.py [--released FOLDER]

It needs zstd's header. FOLDER holds another built pyffiops, whose `cdef` is then timed too.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import cffi
import numpy as np
from timing import report

from pyffiops.build import Plugin

HEADER = "void axpy(const float *x, const float *y, float alpha, float *result, int n);"
SOURCE = f"{HEADER[:-1]} {{ while (n--) result[n] = alpha * x[n] + y[n]; }}"
SIGNATURE = "(x: float32[N], y: float32[N], alpha: float) -> (result: float32[N])"
BY_HAND = f"""
#include <pyffiops.h>
{HEADER}
PFO_OP(by_hand, "{SIGNATURE}");
static int by_hand(const PfoCall *call) {{
    axpy(pfo_data(call, 0), pfo_data(call, 1), pfo_float(call, 2), pfo_data(call, 3),
         pfo_size(call, 0));
    return PFO_OK;
}}
PFO_KERNEL(by_hand, cpu, "", by_hand);
"""
BUILD = """
import sys, time, numpy
start = time.perf_counter()
import pyffiops
from pyffiops.build import Plugin
plugin = Plugin("bound", libraries=["zstd"])
{declare}
plugin.op("bound", "(n: int) -> (room: int)", cpu="ZSTD_compressBound(n)")
library = {load}
print(time.perf_counter() - start)
assert library.bound(1000) > 1000
"""
INCLUDE, CDEF = 'plugin.include("zstd.h")', 'plugin.cdef("size_t ZSTD_compressBound(size_t);")'
INLINE = """
import time, numpy
start = time.perf_counter()
import pyffiops
pyffiops.load_inline("bound", libraries=["zstd"], c='''
#include <zstd.h>
PFO_OP(bound, "(n: int) -> (room: int)");
static int bound(const PfoCall *call) {
    pfo_set_int(call, 1, ZSTD_compressBound(pfo_int(call, 0)));
    return PFO_OK;
}
PFO_KERNEL(bound, cpu, "", bound);''')
print(time.perf_counter() - start)
"""


def calls(folder: Path) -> None:
    for name, text in (("axpy.h", HEADER), ("axpy.c", SOURCE), ("by_hand.c", BY_HAND)):
        (folder / name).write_text(text)
    scope: dict[str, object] = {name: np.ones(4, "float32") for name in "xyo"}
    for language in ("c", "c++"):
        plugin = Plugin("timed", [folder / "axpy.c", folder / "by_hand.c"])
        plugin.include(folder / "axpy.h")
        if language == "c++":
            plugin.include("cstddef")
        plugin.op("wrapped", SIGNATURE, cpu="axpy(x, y, alpha, result, N)")
        library = plugin.load(build_directory=folder / "cache")
        scope |= {"by_hand": library.by_hand, language.replace("+", "x"): library.wrapped}
    builder = cffi.FFI()
    builder.cdef(HEADER)
    builder.set_source("with_cffi", HEADER, sources=[str(folder / "axpy.c")])
    builder.compile(str(folder))
    sys.path.append(str(folder))
    module = importlib.import_module("with_cffi")
    scope |= {"axpy": module.lib.axpy, "at": module.ffi.from_buffer}
    scope["floats"] = module.ffi.typeof("float[]")
    statements = {
        "PFO_KERNEL": "by_hand(x, y, 2.0, out=o)",
        "wrapped, C": "c(x, y, 2.0, out=o)",
        "wrapped, C++": "cxx(x, y, 2.0, out=o)",
        "cffi, with from_buffer": "axpy(at(floats, x), at(floats, y), 2.0, at(floats, o), 4)",
    }
    report("one call on NumPy arrays", statements, scope, 2000)


def builds(folder: Path, released: str | None) -> None:
    """Each time includes the imports. A cold build has an empty cache, and no ccache."""
    to_file = 'pyffiops.register(plugin.build("out"))'
    programs = {
        "include, load": (BUILD.format(declare=INCLUDE, load="plugin.load()"), ""),
        "include, build": (BUILD.format(declare=INCLUDE, load=to_file), ""),
    }
    if released:
        programs["released: cdef, build"] = BUILD.format(declare=CDEF, load=to_file), released
    programs[f"{'released: ' * bool(released)}load_inline"] = INLINE, released or ""
    times: dict[str, list[list[float]]] = {name: [] for name in programs}
    for _ in range(12):
        for name, (program, path) in programs.items():
            with tempfile.TemporaryDirectory() as cache:
                settings = {"PYFFIOPS_CACHE_DIR": cache, "CCACHE_DISABLE": "1"}
                settings |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}
                settings |= {"PYTHONPATH": os.path.abspath(path)} if path else {}
                command, environment = [sys.executable, "-c", program], os.environ | settings
                runs = (subprocess.check_output(command, env=environment, cwd=cache) for _ in "cw")
                times[name].append(list(map(float, runs)))
    print(f"{'one op from zstd, medians':30}{'cold':>10}{'warm':>10}")
    for name, rounds in times.items():
        cold, warm = (1e3 * statistics.median(column) for column in zip(*rounds[1:], strict=True))
        print(f"  {name:28}{cold:7.0f} ms{warm:7.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--released")
    with tempfile.TemporaryDirectory() as temporary:
        calls(Path(temporary))
        builds(Path(temporary), parser.parse_args().released)
