"""What a call costs inside Numba's `njit`, beside the same call from Python."""

from pathlib import Path
from typing import Any

import numba
import numpy as np
from timing import report

import pyffiops

COUNT = 2000
HERE = Path(__file__).parent
axpy = pyffiops.load("calls_cpu", [HERE / "ours.cpp"]).axpy
mix = pyffiops.load_inline(
    "calls_scalar",
    cpp="""
    #include <pyffiops.hpp>
    PFO_OP(mix, "(a: float64[*A], b: float64[*B]) -> (y: float64[*broadcast(A, B)])");
    static double mix(double a, double b) { return (a + b) / 2; }
    PFO_ELEMENTWISE(mix, cpu, mix);
    """,
).mix


def allocating(count: int, x: Any) -> None:
    for _ in range(count):
        axpy(x, x, 2.0)


def with_out(count: int, x: Any, out: Any) -> None:
    for _ in range(count):
        axpy(x, x, 2.0, out=out)


def on_numbers(count: int, x: float) -> None:
    for _ in range(count):
        mix(x, 2.0)


if __name__ == "__main__":
    scope = {"COUNT": COUNT, "x": np.ones(4, "float32"), "out": np.ones(4, "float32")}
    for function, arguments in ((allocating, "x"), (with_out, "x, out"), (on_numbers, "1.0")):
        scope |= {"plain": function, "jitted": numba.njit(function)}
        calls = {"Python": f"plain(COUNT, {arguments})", "Numba": f"jitted(COUNT, {arguments})"}
        report(function.__name__.replace("_", " "), calls, scope, COUNT)
