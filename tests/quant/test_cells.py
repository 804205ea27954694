import numpy as np
import pytest
import torch
from quant.backends import assert_rounded
from quant.oracles import to_numpy

ERRORS = {"float32": 1e-6, "float64": 2e-15}
BIASES = [(True, True), (True, False), (False, True), (False, False)]


def arguments(gates, dtype, biases, B=37, H=75):
    rng = np.random.default_rng(0)
    shapes = [(B, gates * H), (B, gates * H), (B, H), (gates * H,), (gates * H,)]
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    return [a if given else None for a, given in zip(arrays, (1, 1, 1, *biases), strict=True)]


def torch_cell(function, args):
    """Runs torch's cell in float64, with weights that pass the projections through.

    The state has no room for its projection, so that enters as a bias, one row at a time.
    """
    width, H = args[0].shape[1], args[2].shape[1]
    leaves = [np.zeros(width) if array is None else array.astype("f8") for array in args]
    xg, hg, state, bias_x, bias_h = leaves = [torch.tensor(a, requires_grad=True) for a in leaves]
    weights = torch.eye(width, dtype=torch.float64), torch.zeros(width, H, dtype=torch.float64)
    rows = []
    for x, h, s in zip(xg.split(1), hg, state.split(1), strict=True):
        rows.append(function(x, (s, s) if width == 4 * H else s, *weights, bias_x, bias_h + h))
    return leaves, rows


def assert_close(actual, exact, size=4):
    assert_rounded(actual, exact, size, ERRORS[actual.dtype.name])


def assert_gradients(gradients, leaves):
    for gradient, leaf in zip(gradients, leaves, strict=True):
        assert_close(gradient, to_numpy(leaf.grad), 4 if leaf.ndim == 2 else 20)


@pytest.mark.parametrize("biases", BIASES)
@pytest.mark.parametrize("dtype", ERRORS)
def test_lstm_with_32_bits_is_torchs(quant, dtype, biases):
    args = arguments(4, dtype, biases)
    leaves, rows = torch_cell(torch.lstm_cell, args)
    exact = [torch.cat(parts) for parts in zip(*rows, strict=True)]
    h, c, gates = quant.lstm_cell(*args, bits=32)
    assert_close(h, to_numpy(exact[0]))
    assert_close(c, to_numpy(exact[1]))
    d_h, d_c = np.random.default_rng(1).standard_normal((2, *h.shape)).astype(dtype)
    torch.autograd.backward(exact, [torch.tensor(d.astype("f8")) for d in (d_h, d_c)])
    assert_gradients(quant.lstm_cell_backward(d_h, d_c, args[2], c, gates), leaves)


@pytest.mark.parametrize("biases", BIASES)
@pytest.mark.parametrize("dtype", ERRORS)
def test_gru_is_torchs(quant, dtype, biases):
    args = arguments(3, dtype, biases)
    leaves, rows = torch_cell(torch.gru_cell, args)
    h, saved = quant.gru_cell(*args)
    assert_close(h, to_numpy(torch.cat(rows)))
    d_h = np.random.default_rng(1).standard_normal(h.shape).astype(dtype)
    torch.cat(rows).backward(torch.tensor(d_h.astype("f8")))
    assert_gradients(quant.gru_cell_backward(d_h, saved), leaves)


def assert_on_grid(actual, exact, bits):
    """A multiple of 2^-bits below 1, and the nearest one unless `exact` is all but a tie."""
    levels = actual.astype("f8") * 2**bits
    assert (levels == np.rint(levels)).all()
    wanted = np.minimum(exact, 1 - 2.0**-bits) * 2**bits
    assert (abs(levels - wanted) <= 0.5 + ERRORS[actual.dtype.name] * 2**bits).all()


@pytest.mark.parametrize("bits", [1, 4, 8, 16])
@pytest.mark.parametrize("dtype", ERRORS)
def test_quantized_lstm_follows_its_definition(quant, dtype, bits):
    args = arguments(4, dtype, (True, True))
    h_next, c_next, gates = quant.lstm_cell(*args, bits=bits)
    xg, hg, c, bias_x, bias_h = (array.astype("f8") for array in args)
    inputs = np.split(xg + hg + bias_x + bias_h, 4, axis=1)
    for index, gate in enumerate(np.split(gates, 4, axis=1)):
        if index == 2:
            assert_on_grid(gate, np.tanh(inputs[index]), bits - 1)
        else:
            assert_on_grid(gate, 1 / (1 + np.exp(-inputs[index])), bits)
    i, f, g, o = np.split(gates.astype("f8"), 4, axis=1)
    assert_close(c_next, f * c + i * g)
    t, step = np.tanh(c_next.astype("f8")), 2.0 ** (1 - bits)
    levels = np.rint(h_next[o > 0] / o[o > 0] / step) * step
    assert_on_grid(levels.astype(dtype), t[o > 0], bits - 1)
    assert (h_next[o > 0] == (o[o > 0] * levels).astype(dtype)).all()

    d_h, d_c = np.random.default_rng(1).standard_normal((2, *c.shape)).astype(dtype)
    D = d_h * o * (1 - t**2) + d_c
    parts = [D * g * i * (1 - i), D * c * f * (1 - f), D * i * (1 - g**2), d_h * t * o * (1 - o)]
    d_a = np.concatenate(parts, axis=1)
    gradients = quant.lstm_cell_backward(d_h, d_c, args[2], c_next, gates)
    for gradient, exact in zip(gradients, [d_a, d_a, D * f, d_a.sum(0), d_a.sum(0)], strict=True):
        assert_close(gradient, exact, 20)


def test_float32_gates_are_accurate_over_the_whole_range(quant):
    a = np.geomspace(1e-30, 200, 20000)
    a = np.concatenate([a, -a, [0, np.inf, -np.inf]]).astype(np.float32)[None]
    gates = quant.lstm_cell(np.tile(a, 4), np.zeros((1, 4 * a.size), "f4"), a, bits=32)[2]
    i, _, g, _ = np.split(gates, 4, axis=1)
    np.testing.assert_allclose(i, 1 / (1 + np.exp(-a.astype("f8"))), rtol=3e-7, atol=2e-38)
    np.testing.assert_allclose(g, np.tanh(a.astype("f8")), rtol=3e-7)


@pytest.mark.parametrize("bits", [8, 32])
def test_nan_is_not_hidden(quant, bits):
    xg = np.full((2, 80), np.nan, np.float32)
    for result in quant.lstm_cell(xg, xg, np.zeros((2, 20), np.float32), bits=bits):
        assert np.isnan(result).all()


@pytest.mark.parametrize("bits", [0, -1, 33])
def test_impossible_bit_counts_are_refused(quant, bits):
    with pytest.raises(ValueError, match=f"bits is {bits}, but must be from 1 to 32"):
        quant.lstm_cell(*arguments(4, "float32", (False, False)), bits=bits)
