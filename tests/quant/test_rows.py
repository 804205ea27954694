import numpy as np
import pytest
from quant.backends import assert_same_bits
from quant.samples import FLOATS, KINDS, sample

QUANTIZED = ["int8", "float8_e4m3fn"]


def by_definition(x, dtype):
    x = x.astype(np.float32)
    largest = abs(x).max(axis=-1, keepdims=True)
    if dtype == "int8":
        scale = largest / np.float32(127)
        q = np.clip(np.rint(np.where(x == 0, 0, x * (np.float32(127) / largest))), -128, 127)
    else:
        scale = np.maximum(largest / np.float32(448), np.float32(1 / (448 * 512)))
        q = np.clip(x / scale, -448, 448)
    return q.astype(dtype), scale[..., 0]


def check(quant, x, dtype):
    q, scale = quant.quantize_rows(x, dtype=dtype)
    expected_q, expected_scale = by_definition(x, dtype)
    # test_ranges.py has the rows that the definition spoils.
    largest = abs(x.astype(np.float32)).max(axis=-1)
    if dtype == "int8":
        sound = np.isfinite(np.float32(127) / largest) & np.isfinite(expected_scale * 127)
    else:
        sound = largest >= 2**-24
    sound |= largest == 0
    assert_same_bits(scale[sound], expected_scale[sound])
    assert_same_bits(q[sound], expected_q[sound])
    decoded = (q.astype(np.float32) * scale[..., None]).astype(x.dtype)
    assert_same_bits(quant.dequantize_rows(q, scale, dtype=x.dtype.name), decoded)


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_every_kind_of_data(quant, source, dtype):
    check(quant, np.stack([sample(kind, (60, 200), source) for kind in KINDS]), dtype)


@pytest.mark.parametrize(("source", "dtype"), [("float32", "int8"), ("bfloat16", "float8_e4m3fn")])
@pytest.mark.parametrize(
    "shape",
    [(1,), (300, 1), (77, 8), (9, 33), (5, 1024), (3, 4099), (3, 11008), (2, 40000), (1, 300008)],
)
def test_rows_of_any_length(quant, source, dtype, shape):
    check(quant, sample("gaussian", shape, source), dtype)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_a_row_that_is_not_finite_decodes_to_nan(quant, dtype):
    x = np.ones((3, 70), np.float32)
    x[0, 5], x[1, 69] = np.nan, -np.inf
    decoded = quant.dequantize_rows(*quant.quantize_rows(x, dtype=dtype))
    assert np.isnan(decoded[:2]).all()
    np.testing.assert_allclose(decoded[2], 1, rtol=1e-6)


def test_empty_rows_have_the_scale_of_zero_rows(quant):
    assert quant.quantize_rows(np.zeros((3, 0), np.float32))[1].tolist() == [0, 0, 0]
