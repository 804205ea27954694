"""What one call costs on tiny arrays, beside the peers: `python overhead.py [cpu|gpu|getters]`.

Needs torch and apache-tvm-ffi; nanobind for the CPU, and CuPy for the GPU.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tvm_ffi.cpp
from timing import report

import pyffiops

HERE = Path(__file__).parent.resolve()
EIGHT = range(1, 9)
MANY = range(1, 501)  # far more than an op remembers


def build_nanobind(folder: str) -> Any:
    import nanobind

    root, target = Path(nanobind.include_dir()).parent, f"{folder}/nano.so"
    includes = [root / "include", root / "ext/robin_map/include", sysconfig.get_paths()["include"]]
    flags = ["-std=c++17", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"]
    sources = [HERE / "nano.cpp", root / "src/nb_combined.cpp"]
    subprocess.run(
        ["c++", *flags, *(f"-I{i}" for i in includes), *sources, "-o", target], check=True
    )
    spec = importlib.util.spec_from_file_location("nano", target)
    assert spec
    return importlib.util.module_from_spec(spec)


def on_cpu() -> None:
    with tempfile.TemporaryDirectory() as folder:
        nano = build_nanobind(folder)
        nano.__spec__.loader.exec_module(nano)
    scope = {
        "ours": pyffiops.load("calls_cpu", [HERE / "ours.cpp"]).axpy,
        "tvm": tvm_ffi.cpp.load("calls_cpu", sources=[str(HERE / "tvm.cpp")]).axpy,
        "nano": nano.axpy,
    }
    for title, framework in (("NumPy", np), ("torch", torch)):
        x, y, o = (framework.ones(4, dtype=framework.float32) for _ in range(3))
        scope.update(x=x, y=y, o=o, add=framework.add)
        assert scope["ours"](x, y, 2.0).tolist() == [3] * 4
        writing = {
            "add(x, y, out=o)": "add(x, y, out=o)",
            "pyffiops": "ours(x, y, 2.0, out=o)",
            "tvm-ffi": "tvm(x, y, 2.0, o)",
            "nanobind": "nano(x, y, 2.0, o)",
        }
        report(f"{title}, with out=", writing, scope, 2000)
        allocating = {"add(x, y)": "add(x, y)", "pyffiops": "ours(x, y, 2.0)"}
        report(f"{title}, allocating", allocating, scope, 2000)
        changing = {name: f"for x, y, o in arrays: {code}" for name, code in writing.items()}
        for label, shapes in (("eight shapes in turn", EIGHT), ("a new shape in each call", MANY)):
            scope["arrays"] = [[framework.ones(s, dtype=x.dtype) for _ in "xyo"] for s in shapes]
            number = 2000 // len(shapes)
            report(f"{title}, with out= and {label}", changing, scope, number, calls=len(shapes))
    sys.stdout.flush()
    subprocess.run([sys.executable, __file__, "getters"], check=True)


def by_getters() -> None:
    """As on Windows, or in a torch whose layout the probe does not find."""
    os.environ["PYFFIOPS_TORCH_FAST_PATH"] = "0"  # read at the first tensor
    scope: dict[str, Any] = {name: torch.ones(4) for name in "xyo"}
    scope["add"] = torch.add
    scope["ours"] = pyffiops.load("calls_cpu", [HERE / "ours.cpp"]).axpy
    for title, out in (("with out=", ", out=o"), ("allocating", "")):
        statements = {f"add(x, y{out})": f"add(x, y{out})", "pyffiops": f"ours(x, y, 2.0{out})"}
        report(f"torch without the probe, {title}", statements, scope, 2000)


def on_gpu() -> None:
    import cupy

    print(torch.cuda.get_device_name(), "(host time; the queue is empty before each 200 calls)")
    ours = pyffiops.load("calls_gpu", [HERE / "ours.cpp", HERE / "ours.cu"])
    tvm = tvm_ffi.cpp.load_inline(
        "calls_gpu", cuda_sources=(HERE / "tvm.cpp").read_text(), extra_include_paths=[str(HERE)]
    )
    scope = {"ours": ours.axpy, "bare": ours.bare, "tvm": tvm.axpy, "COUNT": 200}
    scope.update(torch=torch, cupy=cupy)
    ones = np.ones(4, "float32")
    makers: dict[str, Any] = {
        "torch": lambda: torch.ones(4, device="cuda"),
        "cupy": lambda: cupy.asarray(ones),
        "DeviceArray": lambda: pyffiops.to_device(ones),
    }
    for kind, make in makers.items():
        scope.update(x=make(), y=make(), o=make())
        statements = {
            "bare launch, from C++": "bare(x, COUNT, out=o)",
            "pyffiops": "ours(x, y, 2.0, out=o)",
            "pyffiops, allocating": "ours(x, y, 2.0)",
        }
        if kind != "DeviceArray":
            statements["tvm-ffi"] = "tvm(x, y, 2.0, o)"
            statements[f"{kind}.add"] = f"{kind}.add(x, y, out=o)"
        report(kind, statements, scope, 200, torch.cuda.synchronize)


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["cpu"], ["gpu"], ["getters"]):
        sys.exit(__doc__)
    {"gpu": on_gpu, "getters": by_getters}.get(sys.argv[-1], on_cpu)()
