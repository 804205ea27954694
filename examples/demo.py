"""Show pyffiops' two main jobs: call a plugin's ops, and turn a compiled object into a wheel.

Each result is checked against NumPy. A GPU is used if there is one. All files go to a temporary
folder. `scripts/demo` installs pyffiops and then runs this.
"""

import argparse
import importlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyffiops
import pyffiops.build

Array = NDArray[Any]

BUILD_SCRIPT = """\
from pyffiops.build import Plugin

plugin = Plugin("scaling.libscale", objects={objects})
{includes}
plugin.op(
    "scale",
    "(x: float32[*S], s: float) -> (y: float32[*S])",
{calls}
)
ffibuilder = plugin.ffibuilder()
"""


def heading(text: str) -> None:
    print(f"\n{text}\n{'-' * len(text)}")


def devices_of(op: pyffiops.Op) -> list[str]:
    return sorted({kernel.device for kernel in op.description.kernels})


def microseconds(function: Callable[[], object], device: str = "cpu") -> float:
    """Return the time of one call, in the fastest of a few rounds."""
    marker = pyffiops.to_device(np.zeros(1)) if device == "cuda" else None
    calls = 5 if marker is None else 200
    rounds = []
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(calls):
            function()
        if marker is not None:
            marker.numpy()  # a copy waits for the kernels that were queued before it
        rounds.append(time.perf_counter() - start)
    return min(rounds) / calls * 1e6


def compare(
    op: pyffiops.Op, reference: Callable[..., Array], *arguments: Any, tolerance: float = 0
) -> None:
    """Check an op against NumPy code on each device that can run it, and print the times."""
    expected = reference(*arguments)
    numpy_time = microseconds(lambda: reference(*arguments))

    def run_on(device: str, arguments: list[Any]) -> None:
        result = op(*arguments)
        result = result if device == "cpu" else result.numpy()
        if result.dtype != expected.dtype:
            sys.exit(f"{op.__name__} gave {result.dtype} on {device}, and NumPy {expected.dtype}.")
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)
        op_time = microseconds(lambda: op(*arguments), device)
        print(
            f"{op.__name__:<14} {device:<4} {op_time:>9,.1f} us   "
            f"agrees with NumPy, which takes {numpy_time:,.1f} us"
        )

    run_on("cpu", list(arguments))
    if "cuda" in devices_of(op) and pyffiops.cuda_available():
        moved = [pyffiops.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments]
        run_on("cuda", moved)


def encode_q8_0(x: Array) -> Array:
    """GGUF's q8_0: each 32 values become a float16 scale and 32 signed bytes."""
    groups = x.reshape(len(x), -1, 32)
    scales = np.abs(groups).max(axis=-1, keepdims=True) / np.float32(127)
    scaled = (groups * (1 / scales)).astype("float64")
    codes = np.trunc(scaled + np.copysign(0.5, scaled)).astype("int8")
    parts = [scales.astype("float16").view("uint8"), codes.view("uint8")]
    return np.concatenate(parts, axis=-1).reshape(len(x), -1)


def decode_q8_0(blocks: Array) -> Array:
    groups = blocks.reshape(len(blocks), -1, 34)
    scales = groups[..., :2].copy().view("float16").astype("float32")
    values: Array = scales * groups[..., 2:].view("int8")
    return values.reshape(len(blocks), -1)


def show_libquant(x: Array) -> None:
    heading('1. pyffiops.register("libquant.so")')
    start = time.perf_counter()
    quant = pyffiops.register("libquant.so")
    elapsed = time.perf_counter() - start
    ops = [getattr(quant, name) for name in quant.__description__.ops]
    width = max(len(op.__name__) for op in ops)
    for op in ops:
        summary = textwrap.shorten(op.description.doc, 88 - width, placeholder="...")
        print(f"{op.__name__:<{width}}  {' '.join(devices_of(op)):<8}  {summary}")
    print(f"\nRegistered {len(ops)} ops in {elapsed * 1e3:.0f} ms.")

    heading(f"2. Its ops, on an array of shape {x.shape}")
    if not pyffiops.cuda_available():
        print("There is no GPU, so everything runs on the CPU.")
    elif "cuda" not in devices_of(quant.quantize):
        print("libquant was built without CUDA, so it runs on the CPU. See `pyffiops doctor`.")
    step = float(np.float32(0.03))
    compare(quant.quantize, lambda x, s: np.rint(x / s).clip(-128, 127).astype("int8"), x, step)
    compare(quant.dequantize, lambda q, s: q.astype("float32") * s, quant.quantize(x, step), step)
    compare(quant.quantize_q8_0, encode_q8_0, x)
    blocks = quant.quantize_q8_0(x)
    compare(quant.linear_q8_0, lambda x, w: x @ decode_q8_0(w).T, x[:1], blocks, tolerance=1e-2)

    print("\nEvery call is checked against the op's signature:")
    try:
        quant.quantize(x.astype("float64"), step)
    except TypeError as error:
        print(textwrap.indent(f"TypeError: {error}", "    "))


def run(folder: Path, program: list[str], arguments: str) -> None:
    """Show a command and its time. Its output is shown only if it fails."""
    print(f"$ {Path(program[-1]).name} {arguments}", end="", flush=True)
    start = time.perf_counter()
    command = [*program, *arguments.split()]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    print(f"   ({time.perf_counter() - start:.1f} s)")
    if result.returncode:
        sys.exit(result.stdout + result.stderr)


def show_wrapping(x: Array, folder: Path) -> None:
    heading("3. Compile code that knows nothing of pyffiops (examples/scale)")
    leftovers = shutil.ignore_patterns("build", "dist", "*.egg-info", "*.o", "*.so", "*.pyi")
    shutil.copytree(Path(__file__).parent / "scale", folder, ignore=leftovers, dirs_exist_ok=True)
    run(folder, shlex.split(os.environ.get("CC") or "cc"), "-c -O3 -fPIC scale_cpu.c")
    objects, headers = ["scale_cpu.o"], ["scale_cpu.h"]
    calls = {"cpu": "scale_cpu(x, y, prod(S), s)"}
    if pyffiops.cuda_available():
        if pyffiops.build.CUDA_HOME:
            nvcc = os.path.join(pyffiops.build.CUDA_HOME, "bin", "nvcc")
            run(folder, [nvcc], "-c -O3 -arch=native -Xcompiler -fPIC scale_kernel.cu")
            objects.append("scale_kernel.o")
            headers.append("scale_kernel.hpp")
            calls["cuda"] = "launch_scale(x, y, prod(S), s, stream)"
        else:
            print("There is no CUDA toolkit, so the GPU's kernel is left out.")

    heading("4. Describe the op in build_cffi.py, from which pyffiops generates the shim")
    script = BUILD_SCRIPT.format(
        objects=objects,
        includes="\n".join(f'plugin.include("{header}")' for header in headers),
        calls="\n".join(f'    {device}="{call}",' for device, call in calls.items()),
    ).replace("'", '"')
    (folder / "build_cffi.py").write_text(script)
    print(textwrap.indent(script, "    "), end="")

    heading("5. Link them into a wheel, install it, and call it")
    pip = [sys.executable, "-m", "pip"]
    run(folder, pip, "wheel --no-index --no-deps --no-build-isolation -w dist .")
    (wheel,) = folder.glob("dist/*.whl")
    run(folder, pip, f"install --no-index --no-deps --target installed dist/{wheel.name}")
    sys.path.insert(0, str(folder / "installed"))
    print(">>> from scaling import scale")
    compare(importlib.import_module("scaling").scale, lambda x, s: x * s, x, 3.0)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    x = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    show_libquant(x)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        show_wrapping(x, Path(folder))
    print("\nAll results agree with NumPy. To write your own op, begin with docs/tutorials.")


if __name__ == "__main__":
    main()
