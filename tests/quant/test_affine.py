import functools

import numpy as np
import pytest
from quant.backends import assert_same_bits
from quant.oracles import onnx_dequantize, onnx_quantize
from quant.samples import FLOATS, KINDS, any_bits, nudged, sample

ZERO_POINTS = {"int8": -3, "uint8": 127, "int16": 5, "uint16": 32001}
FLOAT8 = {"float8_e4m3fn": 448, "float8_e5m2": 57344}
QUANTIZED = [*ZERO_POINTS, *FLOAT8]
LAYOUTS = [
    ((5, 1024), 0),
    ((70, 264), 1),
    ((1001, 24), 1),
    ((7, 1032), 1),
    ((3, 7, 40), 1),
    ((67, 131), 0),
    ((2, 301, 131), -1),
    ((9, 3001, 3), -1),
    ((301, 3, 3), 0),
    ((4, 1, 33), 1),
]


def ties(scale, dtype):
    """Values at and beside every boundary between two codes."""
    codes = np.arange(256 ** np.dtype(dtype).itemsize).astype(f"u{np.dtype(dtype).itemsize}")
    levels = codes.view(dtype).astype(np.float64) - ZERO_POINTS.get(dtype, 0)
    levels = np.unique(levels[np.isfinite(levels)])
    middles = np.resize((levels[1:] + levels[:-1]) / 2, 2**16 + 5)
    return nudged(middles * np.float32(scale), np.random.default_rng(0))


@functools.cache
def per_tensor_case(source, dtype):
    x = np.concatenate([sample(kind, (30, 67), source, step=0.0371).ravel() for kind in KINDS])
    return x, onnx_quantize(x, 0.0371, ZERO_POINTS.get(dtype, 0), dtype)


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_matches_onnxruntime(quant, source, dtype):
    x, expected = per_tensor_case(source, dtype)
    assert_same_bits(quant.quantize(x, 0.0371, ZERO_POINTS.get(dtype, 0), dtype=dtype), expected)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_near_ties_are_divided_not_multiplied(quant, dtype):
    zero = ZERO_POINTS.get(dtype, 0)
    for scale in [1, 0.05, 1 - 2**-24, 1 + 2**-23, 3e-41, 1.3e-12, 7e-13, 1.2e12, 3e33]:
        x = ties(scale, dtype)
        expected = onnx_quantize(x, scale, zero, dtype)
        assert_same_bits(quant.quantize(x, scale, zero, dtype=dtype), expected)


@pytest.mark.parametrize("dtype", ["int16", "float8_e4m3fn"])
def test_near_ties_under_many_scales(quant, dtype):
    rng = np.random.default_rng(1)
    scale = (2 ** rng.uniform(-140, 110, 2048)).astype(np.float32)
    x = nudged(rng.choice(ties(1, dtype), (2048, 256)) * scale[:, None], rng)
    expected = onnx_quantize(x, scale, np.zeros(2048), dtype)
    assert_same_bits(quant.quantize_per_channel(x, scale, dtype=dtype), expected)


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_dequantize_matches_onnxruntime(quant, dtype, target):
    q, zero = any_bits((5003,), dtype), ZERO_POINTS.get(dtype, 0)
    for scale in [0.0371, 1e-42, 3e36]:
        expected = onnx_dequantize(q, scale, zero).astype(target)
        assert_same_bits(quant.dequantize(q, scale, zero, dtype=target), expected)


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize(("source", "dtype"), list(zip(FLOATS * 2, QUANTIZED, strict=True)))
def test_per_channel_matches_onnxruntime(quant, shape, axis, source, dtype):
    rng = np.random.default_rng(2)
    scale = rng.uniform(0.005, 0.1, shape[axis]).astype(np.float32)
    zero = rng.integers(0, 1 if dtype in FLOAT8 else 100, shape[axis], np.int32)
    x = sample("gaussian", shape, source)
    q = quant.quantize_per_channel(x, scale, zero, axis=axis, dtype=dtype)
    assert_same_bits(q, onnx_quantize(x, scale, zero, dtype, axis))
    y = quant.dequantize_per_channel(q, scale, None, axis=axis, dtype=source)
    assert_same_bits(y, onnx_dequantize(q, scale, 0 * zero, axis).astype(source))
    y = quant.dequantize_per_channel(q, scale, zero, axis=axis)
    assert_same_bits(y, onnx_dequantize(q, scale, zero, axis))


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_non_finite_values_saturate(quant, dtype):
    x = np.resize(np.float32([np.inf, -np.inf, np.nan, -np.nan, 3e38, -3e38]), 70)
    q = quant.quantize(x, 1e-3, dtype=dtype)
    if dtype in FLOAT8:
        high, low, nan = FLOAT8[dtype], -FLOAT8[dtype], np.nan
        assert set(q.view(np.uint8)[np.isnan(x)]) == {0x7F}
    else:
        high, low, nan = np.iinfo(dtype).max, np.iinfo(dtype).min, np.iinfo(dtype).min
    expected = np.resize([high, low, nan, nan, high, low], 70)
    np.testing.assert_array_equal(q.astype(np.float64), expected)


def test_extreme_zero_points_in_an_array_never_wrap(quant):
    zero, scale = np.int32([2**31 - 1, -(2**31), 1000]), np.ones(3, np.float32)
    q = quant.quantize_per_channel(np.full((3, 160), -990, np.float32), scale, zero)
    assert (q == [[127], [-128], [10]]).all()
    x = quant.dequantize_per_channel(np.full((3, 160), 10, np.int8), scale, zero)
    assert (x == [[-(2**31)], [2**31], [-990]]).all()


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, 1e39, 1e-46])
def test_a_bad_scale_is_refused(quant, scale):
    for op, dtype in [("quantize", "f4"), ("dequantize", "i1"), ("fake_quantize", "f4")]:
        for size in (0, 4):
            with pytest.raises(ValueError, match="scale is .* positive and finite"):
                quant.call(op, np.zeros(size, dtype), float(scale))


@pytest.mark.parametrize(
    ("dtype", "zero"),
    [("int8", 128), ("int8", -129), ("uint8", -1), ("uint16", 65536), ("float8_e5m2", 1)],
)
def test_a_zero_point_outside_the_dtype_is_refused(quant, dtype, zero):
    with pytest.raises(ValueError, match=f"zero_point is {zero}, but must be"):
        quant.quantize(np.zeros(4, np.float32), 1.0, zero, dtype=dtype)
    with pytest.raises(ValueError, match=f"zero_point is {zero}, but must be"):
        quant.dequantize(np.zeros(4, dtype), 1.0, zero)


@pytest.mark.parametrize("axis", [2, -3, 1])
def test_an_axis_that_does_not_fit_is_refused(vector, axis):
    with pytest.raises(ValueError):
        vector.quantize_per_channel(np.zeros((3, 4), "f4"), np.ones(3, "f4"), axis=axis)
