"""Times cold and warm builds of one op, beside tvm-ffi's, each in a new process.

python benchmarks/build_times.py [--rounds N]
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CPP = """
#include <pyffiops.hpp>
PFO_OP(add_one, "(x: float32[N]) -> (y: float32[N])");
static void add_one(pfo::Array<const float> x, pfo::Array<float> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] + 1;
}
PFO_KERNELS(add_one, cpu, add_one);
"""
C = """
#include <pyffiops.h>
PFO_OP(add_one, "(x: float32[N]) -> (y: float32[N])");
static int add_one(const PfoCall *call) {
    const float *x = pfo_data(call, 0);
    float *y = pfo_data(call, 1);
    for (int64_t i = 0; i < pfo_size(call, 0); i++) y[i] = x[i] + 1;
    return PFO_OK;
}
PFO_KERNEL(add_one, cpu, "", add_one);
"""
TVM = """
void add_one(tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
    for (int64_t i = 0; i < x.size(0); ++i)
        static_cast<float *>(y.data_ptr())[i] = static_cast<float *>(x.data_ptr())[i] + 1;
}
"""
BYTECODE = tempfile.TemporaryDirectory()
PROGRAM = """
import time
import numpy as np
x, y = np.zeros(4, "float32"), np.zeros(4, "float32")
start = time.perf_counter()
import {module}
imported = time.perf_counter()
library = {load}
end = time.perf_counter()
library.add_one(x, {out}y)
assert y.tolist() == [1] * 4
print(imported - start, end - imported)
"""


def ours(load: str) -> str:
    return PROGRAM.format(module="pyffiops", load=f"pyffiops.{load}", out="out=")


CONTENDERS = {
    "pyffiops, C++": ours(f"load_inline('m', cpp={CPP!r})"),
    "pyffiops, C": ours(f"load_inline('m', c={C!r})"),
}
if importlib.util.find_spec("tvm_ffi"):
    CONTENDERS["tvm-ffi"] = PROGRAM.format(
        module="tvm_ffi.cpp",
        load=f"tvm_ffi.cpp.load_inline('m', cpp_sources={TVM!r}, functions=['add_one'])",
        out="",
    )


def run(program: str, folder: str) -> tuple[tuple[float, ...], str]:
    """Return the seconds that the import and the load took. All caches are in `folder`."""
    names = ("PYFFIOPS_CACHE_DIR", "TVM_FFI_CACHE_DIR", "CCACHE_DIR")
    environment = {**os.environ, **{name: os.path.join(folder, name) for name in names}}
    environment["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    # Python's own bytecode is kept, as it is for any installed package.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": BYTECODE.name}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    return tuple(map(float, output.splitlines()[-1].split())), output


def one_of_twenty() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"op{n}.cpp") for n in range(20)]
        for n, path in enumerate(paths):
            path.write_text(CPP.replace("add_one", f"op{n}") if n else CPP)
        program = ours(f"load('m', {list(map(str, paths))!r}, verbose=True)")
        for title in ("20 C++ files, cold", "one of them changed"):
            (_, seconds), output = run(program, folder)
            compiles, links = output.count(" -c -o "), output.count(" -shared ")
            print(f"{title}: {seconds:.2f} s; compiles: {compiles}, links: {links}")
            paths[7].write_text(paths[7].read_text().replace("+ 1", "+ 2"))
        warm = [sum(run(program, folder)[0]) for _ in range(7)]
        print(f"20 C++ files, warm, with the import: {1e3 * statistics.median(warm):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    cold: dict[str, list[tuple[float, ...]]] = {name: [] for name in CONTENDERS}
    warm: dict[str, list[tuple[float, ...]]] = {name: [] for name in CONTENDERS}
    for round_ in range(1 + parser.parse_args().rounds):
        for name, program in CONTENDERS.items():
            with tempfile.TemporaryDirectory() as folder:
                first = run(program, folder)[0]
                if round_:  # the first round only writes bytecode
                    cold[name].append(first)
                    warm[name] += [run(program, folder)[0] for _ in range(3)]
    print(f"{'medians':<16}{'cold load':>12}{'of tvm-ffi':>12}{'warm load':>12}{'with import':>14}")
    loads = {name: statistics.median(load for _, load in cold[name]) for name in CONTENDERS}
    for name, seconds in loads.items():
        ratio = seconds / loads.get("tvm-ffi", float("nan"))
        load = 1e3 * statistics.median(load for _, load in warm[name])
        whole = 1e3 * statistics.median(map(sum, warm[name]))
        print(f"{name:<16}{seconds:>10.3f} s{ratio:>12.3f}{load:>9.1f} ms{whole:>11.1f} ms")
    one_of_twenty()


if __name__ == "__main__":
    main()
