"""The cost of an exported op: from C beside a call from Python, and in an AOTInductor package
beside the same kernel registered by hand. `--no-torch` leaves the second out.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import report

import pyffiops
from pyffiops.export.exporting import export

HERE = Path(__file__).parent
CHAIN = 50
"""The ops in one package."""


def compile_library(compiler: str, source: str, folder: Path, *options: str) -> str:
    path = f"{folder}/{source}.so"
    flags = ["-O2", "-shared", "-fPIC", *options]
    subprocess.run([compiler, str(HERE / source), *flags, "-o", path], check=True)
    return path


def from_c(ours: pyffiops.Library, folder: Path) -> None:
    options = f"-I{folder}", f"-L{folder}", "-lours_ops", f"-Wl,-rpath,{folder}"
    loops = ctypes.CDLL(compile_library("cc", "from_c.c", folder, *options))
    x, y, out = (np.ones(4, "float32") for _ in range(3))
    scope = {"axpy": ours.axpy, "loops": loops, "x": x, "y": y, "out": out, "COUNT": 20000}
    scope |= {
        name: ctypes.c_void_p(a.ctypes.data) for name, a in zip("abc", (x, y, out), strict=True)
    }
    calls = {"from Python": "axpy(x, y, 2.0)", "from C": "loops.allocating(a, b, COUNT)"}
    report("axpy on four elements, allocating", calls, scope, 20000)
    calls = {"from Python": "axpy(x, y, 2.0, out=out)", "from C": "loops.with_out(a, b, c, COUNT)"}
    report("the same with an output supplied", calls, scope, 20000)


def in_packages(folder: Path) -> None:
    import torch

    home = Path(torch.__file__).parent
    options = "-std=c++20", f"-I{home}/include", f"-L{home}/lib", "-ltorch_cpu"
    ctypes.CDLL(compile_library("c++", "stable.cpp", folder, *options))
    ctypes.CDLL(str(folder / "libours_ops.so"))
    x = torch.ones(4)

    def package(namespace: str) -> Callable[..., Any]:
        axpy = getattr(torch.ops, namespace).axpy.default
        torch.library.register_fake(axpy, lambda x, y, alpha=1.0: torch.empty_like(x))

        class Chain(torch.nn.Module):
            def forward(self, x: torch.Tensor) -> torch.Tensor:
                y = x
                for _ in range(CHAIN):
                    y = axpy(x, y, 2.0)
                return y

        path = torch._inductor.aoti_compile_and_package(
            torch.export.export(Chain(), (x,)), package_path=f"{folder}/{namespace}.pt2"
        )
        run: Callable[..., Any] = torch._inductor.aoti_load_package(path).loader.run
        assert run([x])[0].tolist() == [2 * CHAIN + 1] * 4
        return run

    scope = {"x": x, "by_hand": package("by_hand"), "exported": package("exported")}
    calls = {"by hand, stable ABI": "by_hand([x])", "pyffiops export": "exported([x])"}
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            report(f"an op in a package, under {mode.__name__}", calls, scope, 50, calls=CHAIN)


def main() -> None:
    ours = pyffiops.load("ours", [HERE / "ours.cpp"])
    with tempfile.TemporaryDirectory() as name:
        export(str(ours.__file__), name, namespace="exported")
        export("quant", name)
        for plugin in ("ours", "quant"):
            print(f"lib{plugin}_ops.so: {os.path.getsize(f'{name}/lib{plugin}_ops.so') // 1000} KB")
        if "--no-torch" not in sys.argv:  # first, since torch must be loaded before the library
            in_packages(Path(name))
        from_c(ours, Path(name))


if __name__ == "__main__":
    main()
