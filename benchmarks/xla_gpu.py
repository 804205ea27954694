"""What 100 ops in a row cost under `jax.jit` on a GPU, beside a hand-written handler.

`python xla_gpu.py [FOLDER]`, where the folder keeps the handler's build. Both launch one kernel on
8 elements, with and without XLA's CUDA graphs.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from frameworks import chain, report

import pyffiops

KERNEL = r"""
static __global__ void kernel(const float *x, const float *y, float alpha, float *result) {
    result[threadIdx.x] = alpha * x[threadIdx.x] + y[threadIdx.x];
}
"""

PLUGIN = r"""
static void axpy(pfo::Context context, pfo::Array<const float> x, pfo::Array<const float> y,
                 double alpha, pfo::Array<float> result) {
    auto stream = static_cast<cudaStream_t>(context.stream());
    kernel<<<1, x.size(), 0, stream>>>(x.data(), y.data(), alpha, result.data());
}
#define AXPY(name) \
    PFO_OP(name, "(x: float32[*S], y: float32[*S], alpha: float) -> (result: float32[*S])"); \
    PFO_KERNELS(name, cuda, axpy)
AXPY(plain);
AXPY(capturable);
PFO_CAPTURABLE(capturable);
"""

HANDLER = r"""
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
static ffi::Error Axpy(cudaStream_t stream, Input x, Input y, float alpha,
                       ffi::Result<Input> result) {
    kernel<<<1, x.element_count(), 0, stream>>>(x.typed_data(), y.typed_data(), alpha,
                                                result->typed_data());
    cudaError_t error = cudaGetLastError();
    return error ? ffi::Error::Internal(cudaGetErrorString(error)) : ffi::Error::Success();
}
#define BINDING ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>() \
    .Arg<Input>().Arg<Input>().Attr<float>("alpha").Ret<Input>()
XLA_FFI_DEFINE_HANDLER_SYMBOL(plain, Axpy, BINDING);
XLA_FFI_DEFINE_HANDLER_SYMBOL(capturable, Axpy, BINDING, {ffi::Traits::kCmdBufferCompatible});
"""


def build_handlers(folder: Path) -> ctypes.CDLL:
    source, library = folder / "handlers.cu", folder / "handlers.so"
    if not library.exists():
        source.write_text(KERNEL + HANDLER)
        flags = ["-std=c++17", "-O3", "-DNDEBUG", "-w", "-shared", "-Xcompiler=-fPIC"]
        include = f"-I{jax.ffi.include_dir()}"
        subprocess.run(["nvcc", *flags, "-arch=native", include, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def main(folder: Path) -> None:
    handlers, ffi = build_handlers(folder), jax.ffi
    ops: Any = pyffiops.load_inline("bench", cuda=KERNEL + PLUGIN)
    x = jax.numpy.ones(8)
    for name, title in (("plain", "launched one by one"), ("capturable", "in a CUDA graph")):
        capsule = ffi.pycapsule(getattr(handlers, name))  # type: ignore[no-untyped-call]
        ffi.register_ffi_target(name, capsule, platform="CUDA")

        def by_hand(x: Any, y: Any, alpha: float, target: str = name) -> Any:
            call: Any = ffi.ffi_call(target, x)
            return call(x, y, alpha=np.float32(alpha))

        hand, ours = chain(by_hand, 100), chain(getattr(ops, name), 100)
        assert ours(x).tolist() == hand(x).tolist() == [201] * 8
        statements = {
            "hand-written handler": "hand(x).block_until_ready()",
            "pyffiops": "ours(x).block_until_ready()",
        }
        scope = {"hand": hand, "ours": ours, "x": x}
        report(f"jax.jit, 100 in a row, {title}", statements, scope, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary))
