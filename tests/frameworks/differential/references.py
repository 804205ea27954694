"""What the ops of ops.c mean, in torch's own operations."""

import collections
import itertools

import torch

Mixed = collections.namedtuple("Mixed", "gap product")
Jittered = collections.namedtuple("Jittered", "y factor")


class OverlapError(Exception):
    """The call writes the same memory twice, so pyffiops must refuse it."""


def _require_disjoint(written):
    if not torch.compiler.is_compiling():
        for a, b in itertools.combinations(written, 2):
            if max(a.data_ptr(), b.data_ptr()) < min(t.data_ptr() + t.nbytes for t in (a, b)):
                raise OverlapError


def affine(x, by, add=0):
    return x * by + add


def mix(a, b, out=None):
    results = a - b, a * b / 8
    if out:
        _require_disjoint(out)
        results = [target.copy_(result) for target, result in zip(out, results, strict=True)]
    return Mixed(*results)


def scaled(xs, by):
    return [x * factor for x, factor in zip(xs, by, strict=True)]


def scale_(xs, by):
    _require_disjoint(xs)
    for x in xs:
        x.mul_(by)


def swap_(a, b):
    _require_disjoint([a, b])
    kept = a.clone()
    a.copy_(b)
    b.copy_(kept)


def advance(state, step):
    before = state.clone()
    state.add_(step)
    return before


def noise(x):
    return torch.rand_like(x)


def jitter(x):
    factor = torch.rand_like(x)
    return Jittered(x * factor, factor)


def blend(x, w, state):
    y = x * w.clone() / 8
    state.add_(1)
    return y


def add_(y, x):
    y.add_(x.clone())


def gain(factor):
    return [factor]


def put(gain, factor):
    gain[0] = factor


def amplify(x, gain):
    return x * gain[0]


def sprinkle(x, seed):
    return x * torch.rand_like(x)


def roll(x, by):
    return x.roll(1) * by


def total(x):
    return x.sum()


def spread(model, x):
    return x.expand(model.shape) * 1


def weigh(x, w):
    return x * w.detach() / 4
