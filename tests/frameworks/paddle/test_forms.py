"""Types with alternatives, sizes from floats, strides and made lists, on Paddle's tensors."""

import numpy as np
import pytest

import pyffiops

paddle = pytest.importorskip("paddle")

X = np.arange(1, 13, dtype="float32")


def static(function, *shapes):
    specs = [paddle.static.InputSpec(shape, "float32") for shape in shapes]
    return paddle.jit.to_static(function, input_spec=specs, full_graph=True)


def test_eager_calls(forms):
    ops, x = pyffiops.to_paddle(forms), paddle.to_tensor(X.reshape(3, 4))
    assert ops.top(x, 1).sum(1).tolist() == [1, 5, 9]
    assert ops.top(x, paddle.to_tensor([0, 1, 2], "int32")).sum(1).tolist() == [0, 5, 19]
    assert ops.moments(x[0], True).low is None
    turned = paddle.to_tensor(X.reshape(2, 3, 2)).transpose([2, 0, 1])
    assert np.array_equal(ops.negate(turned).numpy(), -turned.numpy())
    images, _ = ops.decode([paddle.to_tensor(np.array([2, 5, 7], "uint8"))])
    assert (type(images[0]), images[0].shape) == (paddle.Tensor, [3, 2, 5])
    assert ops.runs(x[0]).starts == [0]


@pytest.mark.parametrize("is_static", [False, True])
def test_gradients_with_a_number_or_a_tensor(forms, is_static):
    times = pyffiops.to_paddle(forms.times)

    def function(s, x):
        return times(0, x) + times(3.0, x) + times(s, x)

    s, x = (paddle.to_tensor(it, stop_gradient=False) for it in (X[:2], X[2:4]))
    (static(function, [-1], [-1]) if is_static else function)(s, x).sum().backward()
    assert (s.grad.tolist(), x.grad.tolist()) == ([3, 4], [4, 5])


def test_a_static_graph_leaves_unknown_sizes_open(forms):
    ops = pyffiops.to_paddle(forms)

    def function(x, weight):
        y = ops.per_head(ops.arrange(x, weight, "NH", True), weight[:1]).y
        return ops.rows(ops.zoom(y, 0.5)), ops.resize(x, (1.5, 3.0))

    program = static(function, [-1, 2], [2])
    for n in (3, 5):
        zoomed, resized = program(paddle.ones([n, 2]), paddle.ones([2]))
        assert (zoomed.shape, resized.shape) == ([2, round(n / 2)], [n * 3 // 2, 1, 1, 4])


@pytest.mark.parametrize(("name", "output"), [("moments", "low"), ("runs", "parts")])
def test_a_static_graph_says_what_it_cannot_hold(forms, name, output):
    op = pyffiops.to_paddle(getattr(forms, name))

    def function(x):
        return op(x)

    with pytest.raises(TypeError, match=f"cannot hold {output}"):
        static(function, [4])(paddle.ones([4]))
