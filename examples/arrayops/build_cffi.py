import os

from pyffiops.build import Plugin

libraries = os.environ.get("ARRAYOPS_LIBRARIES", "").replace(",", " ").split()
if unknown := set(libraries) - {"openblas", "cublas"}:
    raise SystemExit(f"ARRAYOPS_LIBRARIES takes openblas and cublas, not {', '.join(unknown)}.")

plugin = Plugin(
    "arrayops.libarrayops",
    sources=["kernels/declarations.c", "kernels/cpu.cpp", "kernels/cuda.cu"],
    libraries=libraries,
    define_macros={f"WITH_{name.upper()}": 1 for name in libraries},
    extra_cuda_cflags=["--extended-lambda"],
)
ffibuilder = plugin.ffibuilder()
