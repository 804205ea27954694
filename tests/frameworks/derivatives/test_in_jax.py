"""Renamed gradient ops, forward mode and `Shape` in JAX."""

import functools
import itertools
import weakref

import numpy as np
import pytest
from frameworks.derivatives import functions
from frameworks.derivatives.functions import (
    FUNCTIONS,
    INDEX,
    NO_SECOND,
    WITHOUT_SECOND,
    X,
    Y,
    first,
    slow_unless,
)
from numpy.testing import assert_allclose

import pyffiops

jax = pytest.importorskip("jax")

from jax.test_util import check_grads  # noqa: E402

jnp = jax.numpy
ORDERS = list(itertools.product([jax.jacfwd, jax.jacrev], repeat=2))


@pytest.fixture
def ops(derived):
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        yield pyffiops.to_jax(derived)


@pytest.mark.parametrize(
    ("name", "way"),
    slow_unless(
        [(name, "jit") for name in ("gather", "scaled", "polar", "weigh", "twist", "hidden")],
        itertools.product(FUNCTIONS, ["eager", "jit"]),
    ),
)
def test_both_modes_match_finite_differences(ops, name, way):
    order, arrays, function = FUNCTIONS[name]
    function = functools.partial(function, ops, INDEX)
    check_grads(jax.jit(function) if way == "jit" else function, arrays, order, ("fwd", "rev"))


AROUND = {
    "nothing": lambda f: f,
    "vmap": lambda f: lambda x: jax.vmap(f)(jnp.stack([x, x * Y])).sum(),
    "scan": lambda f: lambda x: jax.lax.scan(lambda u, _: (u * f(u) / 9, f(x)), x, None, 2)[0][0],
    "vmap in a scan": lambda f: AROUND["scan"](AROUND["vmap"](f)),
    "checkpoint": jax.checkpoint,
    "cond": lambda f: lambda x: jax.lax.cond(x[0] > 0, f, jnp.sum, x),
}


@pytest.mark.parametrize("around", slow_unless(["nothing"], AROUND))
def test_every_order_of_modes_gives_the_hessian(ops, around):
    native = AROUND[around](functools.partial(functions.mixed_natively, jnp.exp, INDEX))
    wanted = jax.jit(jax.hessian(native))(X)
    for outer, inner in ORDERS:
        function = AROUND[around](functools.partial(functions.mixed, ops, INDEX))
        assert_allclose(jax.jit(outer(inner(function)))(X), wanted)


@pytest.mark.slow
def test_plain_ops_eagerly(derived, ops):
    wanted = jax.jit(jax.hessian(functools.partial(functions.mixed_natively, jnp.exp, INDEX)))(X)
    function = functools.partial(functions.mixed, derived, jnp.asarray(INDEX))
    assert_allclose(jax.hessian(function)(jnp.asarray(X)), wanted)


def test_an_input_that_a_batch_shares(ops):
    def function(cross, x):
        return jax.vmap(cross, (None, 0))(x, np.stack([X, Y]))

    for mode in (jax.jacfwd, jax.jacrev):
        wanted = jax.jit(mode(functools.partial(function, lambda a, b: a * b[::-1])))(X)
        assert_allclose(jax.jit(mode(functools.partial(function, ops.cross)))(X), wanted)


def test_a_linearization_can_be_called_transposed_and_differentiated(ops):
    _, linear = jax.linearize(ops.first_order, X)
    assert_allclose(linear(Y), 2 * X * Y)
    assert_allclose(jax.linear_transpose(linear, X)(Y)[0], 2 * X * Y)
    assert_allclose(jax.grad(lambda t: linear(t).sum())(Y), 2 * X)


@pytest.mark.parametrize("compiled", [lambda function: function, jax.jit])
def test_a_mode_that_is_not_declared_is_an_error(ops, compiled):
    for transform in (jax.jacfwd, jax.hessian):
        with pytest.raises(TypeError, match=r"x has a tangent, .*\(PFO_JVP\)"):
            compiled(transform(ops.only_reverse))(X)
    with pytest.raises(TypeError, match=r"x is being differentiated, .*\(PFO_GRAD\)"):
        compiled(jax.jacrev(ops.only_forward))(X)
    assert_allclose(compiled(jax.jacfwd(ops.only_forward))(X), np.diag(2 * X))


@pytest.mark.parametrize("name", WITHOUT_SECOND)
def test_a_second_derivative_that_is_not_declared_is_an_error(ops, name):
    for outer, inner in ORDERS:
        with pytest.raises(TypeError, match=NO_SECOND):
            jax.jit(outer(inner(lambda x: first(getattr(ops, name)(x)).sum()))).lower(X)


def test_what_is_written_or_constant(ops):
    y, state = jax.jvp(lambda x: ops.observe(x, 2 * x, Y), (X,), (Y,))[1]
    assert_allclose([y, state], [2 * X * Y, 0 * X])
    with pytest.raises(TypeError, match="writes state, whose new value has none"):
        jax.jvp(lambda x: ops.step(x, Y, Y), (X,), (Y,))


def test_a_derivative_of_another_shape_is_an_error(ops):
    for mode in (jax.jacfwd, jax.jacrev):
        with pytest.raises(TypeError, match=r"\(3,\).* one_more .*\(\(4,\)"):
            jax.jit(mode(ops.misfit)).lower(X)


def test_a_gradient_op_that_takes_a_shape_keeps_nothing_alive(ops):
    def is_kept(op):
        x = jnp.asarray(X) + 1
        reference, (y, backward) = weakref.ref(x), jax.vjp(op, x)
        del x
        residuals = [it for it in jax.tree.leaves(backward) if it.dtype == X.dtype]
        assert backward(y)[0].shape == X.shape
        return reference() is not None or bool(residuals)

    assert is_kept(ops.only_reverse)
    assert not is_kept(ops.total)
    assert not is_kept(lambda x: ops.gather(x, INDEX))
