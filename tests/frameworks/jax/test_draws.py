"""A PFO_RANDOM op draws once for each time that the program says, under every transformation."""

import functools

import numpy as np
import pytest

import pyffiops

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
ONE = np.ones(1, np.float32)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    with jax.default_device(jax.devices("cpu")[0]):
        yield lambda function, *args: (jax.jit(function) if request.param == "jit" else function)(
            *args
        )


@pytest.fixture
def draw(sample):
    """Gives 1, 2, 3, ..."""
    ticket, start = pyffiops.to_jax(sample.ticket), sample.ticket(ONE)[0]
    return lambda: ticket(ONE)[0] - start


def scanned(step, w):
    return lax.scan(lambda total, _: (total + step(w), None), 0.0, None, 3)[0]


def looped(step, w):
    return lax.fori_loop(0, 3, lambda _, total: total + step(w), 0.0)


def mapped(step, w):
    return jax.vmap(lambda _: step(w))(jnp.arange(3)).sum()


def mapped_scan(step, w):
    return jax.vmap(lambda: lax.scan(lambda *_: (0, step(w)), 0, None, 1)[1], axis_size=3)().sum()


def unrolled(step, w):
    return step(w) + step(w) + step(w)


def nested_jit(step, w):
    return scanned(jax.jit(step), w)


def branching(step, w):
    return scanned(lambda w: lax.cond(w > 0, step, jnp.negative, w), w)


@pytest.mark.parametrize(
    "thrice", [scanned, looped, mapped, mapped_scan, unrolled, nested_jit, branching]
)
def test_three_steps_make_three_draws_and_the_gradient_sees_them(run, draw, thrice):
    total = functools.partial(thrice, lambda w: w * draw())
    assert run(total, 2.0) == 2 * (1 + 2 + 3)
    assert run(jax.value_and_grad(total), 2.0) == (2 * (4 + 5 + 6), 4 + 5 + 6)
    assert run(lambda w: jax.jvp(total, (w,), (1.0,)), 2.0) == (2 * (7 + 8 + 9), 7 + 8 + 9)
    assert draw() == 10


def test_a_custom_derivative_around_a_draw(run, draw):
    noisy = jax.custom_jvp(lambda w: w + draw())
    noisy.defjvp(lambda primals, tangents: (noisy(*primals), tangents[0]))
    assert run(jax.value_and_grad(lambda w: scanned(noisy, w)), 0.0) == (1 + 2 + 3, 3)
    fixed = functools.partial(scanned, lambda w: w * noisy(0.0))
    assert run(jax.value_and_grad(fixed), 1.0) == (4 + 5 + 6, 4 + 5 + 6)


def test_a_checkpoint_refuses_to_replay_a_draw(run, draw):
    step = jax.checkpoint(lambda w: w * draw())
    assert run(step, 2.0) == 2
    for function in (step, functools.partial(scanned, step)):
        with pytest.raises(NotImplementedError, match="PFO_RANDOM op, whose draw cannot be repl"):
            run(jax.grad(function), 2.0)


def test_an_exported_draw(run, draw):
    pytest.importorskip("flatbuffers")
    allowed = [jax.export.DisabledSafetyCheck.custom_call("pyffiops_call")]
    stored = jax.export.export(jax.jit(draw), platforms=["cpu"], disabled_checks=allowed)()
    program = jax.export.deserialize(stored.serialize())
    total = functools.partial(scanned, lambda w: w * program.call())
    assert run(jax.value_and_grad(total), 1.0) == (1 + 2 + 3, 1 + 2 + 3)
