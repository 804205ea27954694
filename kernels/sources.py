"""What libquant is built from. Paths are relative to the repository's root."""

SOURCES: list[str] = [
    # The slowest to compile come first, so that a parallel build ends evenly.
    "kernels/cuda/affine.cu",
    "kernels/cuda/linear.cu",
    "kernels/cuda/gguf.cu",
    "kernels/cpu/affine.cpp",
    "kernels/cpu/gguf.cpp",
    "kernels/cuda/rows.cu",
    "kernels/cpu/linear.cpp",
    "kernels/cuda/training.cu",
    "kernels/cuda/nf4.cu",
    "kernels/cpu/rows.cpp",
    "kernels/cpu/cells.cpp",
    "kernels/cpu/nf4.cpp",
    "kernels/cpu/unscale.cpp",
    "kernels/cpu/runtime.cpp",
    "kernels/declarations.cpp",
]

# The formats round after every step, so neither compiler may fuse a multiply with an add.
CFLAGS: list[str] = ["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
CUDA_CFLAGS: list[str] = ["-O3", "-fmad=false"]
