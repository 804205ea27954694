"""Triton's kernels, compiled ahead of time. Nothing here needs Triton."""

from tiles.libtiles import matmul, softmax

__all__ = ["matmul", "softmax"]
