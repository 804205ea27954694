"""An op that updates an array with another, which is broadcast to it."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyffiops
import pyffiops.testing

SHAPES = [(), (1,), (5,), (3, 1), (3, 5), (2, 1, 1), (2, 3, 5)]


def numbers(shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
def test_it_agrees_with_numpy(on_cpu, dtype):
    for shape in SHAPES * 2:
        for x in (numbers((2, 3, 5), dtype), numbers((5, 3, 4), dtype).T[::-2]):
            wanted = x + numbers(shape, dtype)
            assert on_cpu.add_(x, numbers(shape, dtype)) is None
            assert_array_equal(x, wanted)


def test_the_other_array_may_be_a_number_or_a_view_of_the_first(on_cpu):
    for other in (lambda x: 2, lambda x: x, lambda x: x.T, lambda x: x[0], lambda x: x[::-1, :1]):
        x = numbers((200, 200))
        wanted = x + other(x)
        on_cpu.add_(x, other(x))
        assert_array_equal(x, wanted)


@pytest.mark.parametrize("shape", [(2, 5), (1, 1, 5), (4,)])
def test_the_written_array_cannot_grow(on_cpu, shape):
    x = numbers((1, 5))
    with pytest.raises(ValueError, match="broadcast"):
        on_cpu.add_(x, numbers(shape))
    assert_array_equal(x, numbers((1, 5)))


def test_check_finds_calls_for_it_and_for_objects(on_cpu):
    def example(generator, path=on_cpu.__file__):
        return pyffiops.register(path).parabola(2, 1), generator.random((2, 3))

    options = {"ops": ["add_", "height", "pick"], "examples": {"height": example}, "calls": 10}
    report = pyffiops.testing.check(on_cpu, **options)
    assert (report.passed, report.skipped) == (options["ops"], {})


def test_torch(on_cpu):
    torch = pytest.importorskip("torch")

    def model(x, y):
        on_cpu.add_(x[:, 1:], y)
        return x * 2

    y = torch.arange(4.0)
    for run in (model, torch.compile(model, backend="aot_eager", fullgraph=True)):
        x = torch.ones(3, 5)
        assert run(x, y).tolist() == [[2, 2, 4, 6, 8]] * 3
        assert x.tolist() == [[1, 1, 2, 3, 4]] * 3
    for axis, ys in [(None, y), (0, torch.arange(8.0).reshape(2, 4))]:
        x = torch.zeros(2, 3, 5)
        torch.vmap(model, in_dims=(0, axis))(x, ys)
        assert torch.equal(x[..., 1:], ys.reshape(-1, 1, 4).expand(2, 3, 4))
    with pytest.raises(TypeError, match="y requires grad"):
        on_cpu.add_(torch.zeros(4), y.requires_grad_())


def test_jax(on_cpu):
    jax = pytest.importorskip("jax")
    add = pyffiops.to_jax(on_cpu.add_)
    x, y = jax.numpy.asarray(numbers((2, 3, 5))), jax.numpy.asarray(numbers((2, 5)))
    assert_array_equal(jax.jit(add)(x, y[0]), x + y[0])
    assert_array_equal(jax.vmap(add)(x, y), x + y[:, None])
    assert_array_equal(jax.vmap(add, (0, None))(x, y[0]), x + y[0])
    assert_array_equal(jax.vmap(add, (None, 0))(x[0], y), x[0] + y[:, None])
    assert_array_equal(x, numbers((2, 3, 5)))


@pytest.mark.gpu
def test_on_a_gpu(on_gpu):
    for shape in SHAPES:
        x = pyffiops.to_device(numbers((2, 3, 5)), "cuda")
        on_gpu.add_(x, pyffiops.to_device(numbers(shape), "cuda"))
        on_gpu.add_(x, x)
        assert_array_equal(x.numpy(), 2 * (numbers((2, 3, 5)) + numbers(shape)))
