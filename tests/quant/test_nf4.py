import numpy as np
import pytest
from quant.backends import assert_same_bits
from quant.oracles import bnb_dequantize, bnb_quantize
from quant.samples import FLOATS, KINDS, nudged, sample


def check(quant, x, block):
    packed, absmax = quant.quantize_nf4(x, block=block)
    expected_packed, expected_absmax = bnb_quantize(x, block)
    assert_same_bits(absmax, expected_absmax)
    assert_same_bits(packed, expected_packed)
    decoded = quant.dequantize_nf4(packed, absmax, list(x.shape), block=block, dtype=x.dtype.name)
    assert_same_bits(decoded, bnb_dequantize(packed, absmax, x.shape, block).astype(x.dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_matches_bitsandbytes(quant, kind, dtype):
    x = sample(kind, (301, 128), dtype).reshape(-1, 64)
    x[abs(x.astype("f4")).max(1) < 1e-38] = 0  # which bitsandbytes shrinks; see test_ranges.py
    check(quant, x, 64)


@pytest.mark.parametrize("block", [32, 64, 128, 256, 512, 1024, 2048, 4096])
def test_every_block_size_with_short_and_odd_ends(quant, block):
    for size in [1, 31, block + 1, 3 * block - 2, 8192, 20001]:
        check(quant, sample("gaussian", (size,), FLOATS[size % 3]), block)


@pytest.mark.parametrize("size", [4096 * 8, 4095])
def test_values_beside_the_midpoints(quant, size):
    rng = np.random.default_rng(0)
    book = bnb_dequantize(np.arange(16, dtype=np.uint8), np.ones(1, np.float32), (32,), 32)[1::2]
    for largest in [1, 0.37, 211.3]:
        x = nudged(rng.choice((book[1:] + book[:-1]) / 2, size) * np.float32(largest), rng)
        x[::4096] = -largest
        check(quant, x, 4096)


def test_degenerate_blocks(quant):
    x = np.ones(64 * 4 + 3, np.float32)
    x[5], x[100], x[128:192], x[256:] = np.nan, -np.inf, 0, 0
    packed, absmax = quant.quantize_nf4(x)
    assert_same_bits(absmax, np.float32([np.nan, np.inf, 0, 1, 1e-38]))
    expected = np.repeat([np.nan, np.nan, 0, 1, 0], 64)[: x.size]
    np.testing.assert_array_equal(quant.dequantize_nf4(packed, absmax, [x.size]), expected)


@pytest.mark.parametrize("block", [1, 16, 48, 8192])
def test_other_block_sizes_are_refused(quant, block):
    x, packed = np.zeros(64, np.float32), np.zeros(32, np.uint8)
    absmax = np.zeros(-(-64 // block), np.float32)
    message = f"block is {block}, but must be a power of two from 32 to 4096"
    with pytest.raises(ValueError, match=message):
        quant.quantize_nf4(x, block=block)
    with pytest.raises(ValueError, match=message):
        quant.dequantize_nf4(packed, absmax, [64], block=block)
    with pytest.raises(ValueError, match=message):
        quant.linear_nf4(x, packed, absmax, 1, block=block)
