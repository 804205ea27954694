"""Functions of the ops in ops.cpp, for any framework, with their inputs."""

import numpy as np
import pytest

X, Y = np.array([0.5, -1.25, 2.0]), np.array([1.5, 0.75, -0.5])
INDEX = np.int32([2, 0, 2, 1])

# By name: the order to which it can be differentiated, its inputs, and function(ops, index, ...).
FUNCTIONS = {
    "gather": (2, [X], lambda ops, index, x: ops.gather(x * x, index)),
    "scatter": (2, [X, Y], lambda ops, index, x, y: ops.scatter(x * y, index[:3], y)),
    "scaled": (2, [X, Y[:2]], lambda ops, _, x, y: tuple(ops.scaled([x * x, y], by=1.5))),
    "cross": (2, [X, Y], lambda ops, _, x, y: ops.cross(x, y * y)),
    "cross itself": (2, [X], lambda ops, _, x: ops.cross(x, x)),
    "grow": (2, [X], lambda ops, _, x: ops.grow(x)),
    "polar": (1, [X[:, None], Y[:2]], lambda ops, _, r, angle: tuple(ops.polar(r, angle))),
    "number": (1, [X], lambda ops, _, angle: ops.polar(2.0, angle)[1]),
    "weigh": (1, [np.outer(Y[:2], X), Y], lambda ops, _, a, b: ops.weigh(a, b)),
    "twist": (1, [X + 1j * Y, Y], lambda ops, _, z, x: tuple(ops.twist(z, x))),
    "by name": (1, [X], lambda ops, _, x: ops.first_order(x)),
    "hidden": (1, [X], lambda ops, _, x: ops.hidden(x)[0]),
    "hidden_each": (1, [X], lambda ops, _, x: ops.hidden_each(x)[0]),
}

WITHOUT_SECOND = ["first_order", "partial", "hidden", "lossy", "hidden_each"]
NO_SECOND = "no second derivative|PFO_GRAD|PFO_JVP|returns no d_x|takes no t_x"


def slow_unless(quick, cases):
    """Return parameters, of which all but the quick ones are marked slow."""
    rows = [(it, it if isinstance(it, tuple) else (it,)) for it in cases]
    return [pytest.param(*row, marks=[pytest.mark.slow] * (it not in quick)) for it, row in rows]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def mixed(ops, index, x):
    return ops.gather(ops.grow(ops.cross(x, x) / 4), index).sum()


def mixed_natively(exp, index, x):
    return exp(x * x[np.array([2, 1, 0])] / 4)[index].sum()
