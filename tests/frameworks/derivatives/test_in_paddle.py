"""Renamed gradient ops and `Shape` in Paddle, whose forward mode is two backward passes."""

import weakref

import numpy as np
import pytest
from frameworks.derivatives.functions import INDEX, NO_SECOND, WITHOUT_SECOND, X, Y, first
from numpy.testing import assert_allclose

import pyffiops

paddle = pytest.importorskip("paddle")


@pytest.fixture
def ops(derived):
    with paddle.enable_grad():  # an error in a backward pass leaves it off
        yield pyffiops.to_paddle(derived)


def leaf():
    return paddle.to_tensor(X, stop_gradient=False)


@pytest.mark.parametrize("is_static", [False, True])
def test_a_renamed_gradient_op(ops, is_static):
    def function(x, index):
        return ops.total(ops.gather(x, index)) + ops.total(ops.grow(x))

    run = paddle.jit.to_static(function, full_graph=True) if is_static else function
    run(x := leaf(), paddle.to_tensor(INDEX)).backward()
    assert_allclose(x.grad.numpy(), np.bincount(INDEX) + np.exp(X))


def test_a_gradient_op_that_takes_a_shape_keeps_nothing_alive(ops):
    def is_kept(op):
        memory = weakref.ref(array := X.copy())
        x = paddle.from_dlpack(array)
        x.stop_gradient = False
        y = op(x)
        del x, array
        return not y.stop_gradient and memory() is not None

    assert is_kept(ops.only_reverse)
    assert not is_kept(ops.total)


def test_forward_mode_from_a_second_derivative(ops):
    index, tangent = paddle.to_tensor(INDEX), paddle.to_tensor(Y)
    _, found = paddle.incubate.autograd.jvp(lambda x: ops.gather(x, index), leaf(), tangent)
    assert_allclose(found.numpy(), Y[INDEX])


@pytest.mark.parametrize("name", ["only_reverse", "only_forward", "total", *WITHOUT_SECOND])
def test_forward_mode_is_otherwise_an_error(ops, name):
    with pytest.raises(Exception, match=NO_SECOND):
        paddle.incubate.autograd.jvp(lambda x: first(getattr(ops, name)(x)), leaf())
