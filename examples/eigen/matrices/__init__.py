"""Linear systems solved by Eigen, and an elliptic integral from Boost.Math."""

import pyffiops

_ops = pyffiops.register("matrices.libeigen")
cholesky = _ops.cholesky
ellint = _ops.ellint
solve_lower = _ops.solve_lower

__all__ = ["cholesky", "ellint", "solve_lower"]
