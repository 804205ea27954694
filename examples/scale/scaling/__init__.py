"""Multiply float32 arrays by a number, on the CPU or an NVIDIA GPU."""

import pyffiops

scale = pyffiops.register("scaling.libscale").scale

__all__ = ["scale"]
