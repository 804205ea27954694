import numpy as np
import pytest
import torch
from quant.backends import assert_same_bits
from quant.oracles import to_numpy
from quant.samples import FLOATS, KINDS, sample


def by_torch(function, x, d_y, *args):
    """torch's result and gradient, from float32 arithmetic."""
    wide = torch.tensor(x.astype(np.float32), requires_grad=True)
    y = function(wide, *args)
    y.backward(torch.tensor(d_y.astype(np.float32)))
    return to_numpy(y).astype(x.dtype), to_numpy(wide.grad).astype(x.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("levels", [(0, -128, 127), (7, 0, 15), (-100, -32768, 32767)])
def test_per_tensor_matches_torch(quant, dtype, levels):
    x = np.concatenate([sample(kind, (40, 67), dtype, step=0.0371).ravel() for kind in KINDS])
    d_y = sample("gaussian", x.shape, dtype)
    y, d_x = by_torch(torch.fake_quantize_per_tensor_affine, x, d_y, 0.0371, *levels)
    assert_same_bits(quant.fake_quantize(x, 0.0371, *levels), y)
    np.testing.assert_array_equal(quant.fake_quantize_backward(d_y, x, 0.0371, *levels), d_x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "axis"), [((9, 256), 0), ((40, 136), 1), ((3, 50, 9), 1)])
def test_per_channel_matches_torch(quant, dtype, shape, axis):
    rng = np.random.default_rng(0)
    scale = rng.uniform(0.01, 0.1, shape[axis]).astype(np.float32)
    zero = rng.integers(-20, 20, shape[axis], np.int32)
    steps = scale.reshape(-1, *[1] * (len(shape) - axis - 1))
    x, d_y = sample("near_tie", shape, dtype, step=steps), sample("gaussian", shape, dtype)
    channels = torch.tensor(scale), torch.tensor(zero), axis
    y, d_x = by_torch(torch.fake_quantize_per_channel_affine, x, d_y, *channels, -90, 100)
    assert_same_bits(quant.fake_quantize_per_channel(x, scale, zero, -90, 100, axis=axis), y)
    np.testing.assert_array_equal(
        quant.fake_quantize_per_channel_backward(d_y, x, scale, zero, -90, 100, axis=axis), d_x
    )


def test_non_finite_values_are_clamped_and_pass_no_gradient(quant):
    x = np.resize(np.float32([np.nan, np.inf, -np.inf]), 39)
    assert (quant.fake_quantize(x, 0.5) == np.resize([-64, 63.5, -64], 39)).all()
    assert (quant.fake_quantize_backward(x, x, 0.5) == 0).all()


@pytest.mark.parametrize(
    ("levels", "message"),
    [((0, 5, 4), "qmax is 4"), ((16, 0, 15), "zero_point is 16"), ((0, -(2**40), 1), "qmin is")],
)
def test_impossible_levels_are_refused(quant, levels, message):
    x = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match=message):
        quant.fake_quantize(x, 1.0, *levels)
    with pytest.raises(ValueError, match=message):
        quant.fake_quantize_backward(x, x, 1.0, *levels)
