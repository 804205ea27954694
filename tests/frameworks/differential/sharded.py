"""Draws programs whose arrays are sharded or chunked at random, and laid out anew between ops.

They call the ops of tests/frameworks/splitting/ops.cpp. A layout has, for each axis of a mesh of
two by two, the axis of the array that is split over it, or None.
"""

from dataclasses import dataclass
from random import Random

import numpy as np

SHAPES = [(4, 6), (2, 4, 6), (6,), (1, 6), (4, 1), (2, 1, 6), (), (3, 4, 6)]
WEIGHTS, BIAS = (6, 6), (6,)


def references(library):
    """The ops in NumPy's, torch's or JAX's own operations."""
    return {
        "times": lambda a, b: a * b,
        "dense": lambda x, w, bias: library.tanh(x @ w.T + bias),
        "center": lambda x: x - x.mean(),
    }


@dataclass(frozen=True)
class Program:
    seed: int
    shapes: list
    layouts: list
    steps: list
    """Each is an op's name and the numbers of its arguments, or "move", an array and a layout."""

    def inputs(self):
        random = np.random.default_rng(self.seed)
        return [np.asarray(random.normal(size=shape)) for shape in self.shapes]

    def run(self, ops, move, *arrays):
        """Return each array that an op made."""
        arrays, made = list(arrays), []
        for name, *given in self.steps:
            if name == "move":
                arrays[given[0]] = move(arrays[given[0]], given[1])
            else:
                made.append(ops[name](*(arrays[at] for at in given)))
                arrays.append(made[-1])
        return made


def draw(seed, *, even=False):
    """With `even`, only axes that divide equally are split, which is all that JAX allows."""
    random = Random(seed)

    def layout(shape):
        axes = [random.choice([None, *range(len(shape))]) for _ in range(2)]
        fits = [axis is None or shape[axis] % 2 ** axes.count(axis) == 0 for axis in axes]
        return tuple(
            axis if fit or not even else None for axis, fit in zip(axes, fits, strict=True)
        )

    inputs = [WEIGHTS, BIAS, *random.choices(SHAPES, k=3)]
    shapes, steps = list(inputs), []
    while len(shapes) < len(inputs) + 4:
        first, second = random.choices(range(1, len(shapes)), range(1, len(shapes)), k=2)
        name = random.choice(["times", "times", "dense", "dense", "center", "move"])
        a, b = shapes[first], shapes[second]
        if name == "move":
            steps.append((name, first, layout(a)))
        elif name == "center" or (name == "dense" and a[-1:] == BIAS):
            steps.append((name, first, *(0, 1)[: 2 * (name == "dense")]))
            shapes.append(a)
        elif name == "times" and all(
            1 in n or n[0] == n[1] for n in zip(a[::-1], b[::-1], strict=False)
        ):
            steps.append((name, first, second))
            shapes.append(np.broadcast_shapes(a, b))
    return Program(seed, inputs, [layout(shape) for shape in inputs], steps)


def loss(made):
    return sum((array * array).sum() for array in made)


def compare(program, found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, err_msg=str(program))
