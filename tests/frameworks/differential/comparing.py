"""Compares a framework's run of a program with torch's own operations, and counts what it did."""

import collections
import functools
import random
import re

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from frameworks.differential import programs, references

GENERATORS = [
    np.random.default_rng,
    random.Random,
    lambda seed: torch.Generator().manual_seed(seed),
]


def drawn(default, slow):
    """Give a test the default seeds, and under --slow `slow` more of each kind, in five lots.

    The default seeds were chosen so that between them they show each kind of fault in 0.1.0.
    """
    kinds = [range(slow), stateful(*range(slow)), derived(*range(slow // 10))]
    lots = [[seed for kind in kinds for seed in kind[lot::5]] for lot in range(5)]
    more = [pytest.param(lot, id=f"lot-{lot[0]}", marks=pytest.mark.slow) for lot in lots]
    return pytest.mark.parametrize("seeds", [pytest.param(default, id="default"), *more])


def stateful(*seeds):
    return [programs.STATEFUL + seed for seed in seeds]


def derived(*seeds):
    return [programs.DERIVED + seed for seed in seeds]


class Unrolled:
    """What a program's `t` has in every framework that runs Python's own loops."""

    def __init__(self, program):
        self.generator = GENERATORS[program.seed % len(GENERATORS)](program.seed)

    def scan(self, step, carry):
        carry, first = step(carry)
        carry, second = step(carry)
        return carry, self.stack([first, second])


class Torch(Unrolled):
    stack, cat = staticmethod(torch.stack), staticmethod(torch.cat)

    @staticmethod
    def checkpoint(function, x):
        return torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)

    @staticmethod
    def reenter(function, x):
        if not x.requires_grad:  # torch would warn
            return function(x)
        return torch.utils.checkpoint.checkpoint(function, x, use_reentrant=True)

    @staticmethod
    def vmap(function, rows):
        return torch.vmap(function, randomness="different")(rows)

    @staticmethod
    def jvp(function, x, tangent):
        return torch.func.jvp(function, (x,), (tangent,))[1]

    @staticmethod
    def grad(function, x):
        return torch.func.grad(function)(x)


def inputs(call):
    """Return x, y, w, c and flat, and the buffer of p and q."""
    n = call.n
    vectors = np.linspace(-1, 2, n), np.linspace(3, 1, n), np.ones(n), np.ones(n)
    return [a.astype(np.float32) for a in (*vectors, np.arange(2 * n + 2), -np.arange(2 * n + 1))]


def loss(values, draws):
    return (values * values).sum() + draws.sum()


def run_on_tape(tensor, function, program, call):
    """Run it in torch or in Paddle. `tensor(array, requires_grad)` makes that one's tensors."""
    wanted = [program.differentiated] * 3 + [False] * 3
    *arrays, both = map(tensor, inputs(call), wanted)
    p, q = (both[start : start + call.n] for start in call.offsets or (0, call.n))
    p, q = (p, q) if call.offsets else (p.clone(), q.clone())
    values, draws = function(*arrays, p, q, call.s, call.k)
    found = {"values": values, "draws": draws, "flat": arrays[4], "p": p, "q": q, "both": both}
    if program.differentiated:
        loss(values, draws).backward()
        for name, leaf in zip(("d_x", "d_y", "d_w"), arrays, strict=False):
            found[name] = leaf * 0 if leaf.grad is None else leaf.grad
    return {name: each.detach().numpy() for name, each in found.items()}


run_torch = functools.partial(
    run_on_tape, lambda array, grad: torch.tensor(array, requires_grad=grad)
)


def excuses_for(program):
    """Return a pattern for the message of each refusal that the manual allows in this program."""
    patterns = {
        "checkpointed draw": "PFO_RANDOM|own random state",
        "changed object": "which an op has changed since the call",
    }
    features = program.features if program.differentiated else ()
    return [patterns[feature] for feature in features if feature in patterns]


class Comparison:
    """Counts calls: all of them, those that gave the right answer, and those of each feature."""

    def __init__(self, run):
        self.run, self.counts = run, collections.Counter()

    def add(self, program, function):
        reference, seen = functools.partial(program.function(), references, Torch(program)), []
        self.counts["calls"] += len(program.calls)
        for call in program.calls:
            context = f"in {call} of {program}"
            try:
                wanted, excuses = run_torch(reference, program, call), excuses_for(program)
            except references.OverlapError:
                wanted, excuses = None, [r"drawn\.\w+\(\): .*overlap"]
            try:
                found = self.run(function, program, call)
            except Exception as error:
                if not any(re.search(excuse, str(error)) for excuse in excuses):
                    error.add_note(context)
                    raise
                self.counts["refused"] += 1
                continue
            assert wanted is not None, f"writes that overlap were accepted {context}"
            _compare(found, wanted, seen, context)
            self.counts.update(["compared", *program.features])
            self.counts.update(["draws"] * bool(seen) + ["gradients"] * program.differentiated)

    def require(self, *features):
        """A refusal, or an error of the framework's own, compares nothing."""
        print(dict(self.counts))
        assert self.counts["compared"] >= 2 / 3 * self.counts["calls"], self.counts
        assert all(self.counts[it] for it in ("draws", "gradients", *features)), self.counts


def _compare(found, wanted, seen, context):
    draws = found.pop("draws")
    assert draws.shape == wanted["draws"].shape, context
    seen += draws[:, 0].tolist()
    assert len(set(seen)) == len(seen), f"the draws {seen} repeat {context}"
    wanted["d_w"] = draws.sum(0)  # which another draw in the backward pass would change
    for name, array in found.items():
        size = 1e-5 * abs(wanted[name]).max()
        np.testing.assert_allclose(array, wanted[name], 0, size, err_msg=f"{name} {context}")
