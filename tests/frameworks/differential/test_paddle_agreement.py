"""Drawn programs give the same results in Paddle as in torch, or are clearly refused."""

import functools

import pytest
from frameworks.differential import programs

import pyffiops

paddle = pytest.importorskip("paddle")
pytest.importorskip("torch")

from frameworks.differential import comparing  # noqa: E402
from paddle.distributed.fleet.utils import recompute  # noqa: E402


class Paddle(comparing.Unrolled):
    stack, cat = staticmethod(paddle.stack), staticmethod(paddle.concat)
    is_inside = False

    def checkpoint(self, function, x):
        """Paddle cannot nest these, so only the outermost is recomputed."""

        def outermost(x):
            self.is_inside = True
            try:
                return function(x)
            finally:
                self.is_inside = False

        return function(x) if self.is_inside else recompute(outermost, x, use_reentrant=False)

    @staticmethod
    def reenter(function, x):
        return function(x) if x.stop_gradient else recompute(function, x, use_reentrant=True)

    @staticmethod
    def vmap(function, rows):
        return paddle.stack([function(row) for row in rows])


def tensor(array, requires_grad):
    return paddle.to_tensor(array, stop_gradient=not requires_grad)


def run(*arguments):
    with paddle.enable_grad():  # an error in a backward pass leaves it off
        return comparing.run_on_tape(tensor, *arguments)


@comparing.drawn(
    [*range(200), *comparing.stateful(*range(200)), *comparing.derived(*range(99))], 2000
)
def test_eager_paddle(ops, seeds):
    comparison = comparing.Comparison(run)
    for program in map(programs.draw, seeds):
        if program.features & {"jvp", "grad"}:
            continue
        function = functools.partial(program.function(), pyffiops.to_paddle(ops), Paddle(program))
        comparison.add(program, function)
    comparison.require("writes", "aliases", "objects", "generators")
