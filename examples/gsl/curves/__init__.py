"""GSL's gamma function and cubic splines."""

import pyffiops

_ops = pyffiops.register("curves.libgsl")
gamma = _ops.gamma
spline = _ops.spline

__all__ = ["gamma", "spline"]
