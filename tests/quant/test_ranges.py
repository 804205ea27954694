"""Every op at every exponent of its dtype, against float64."""

import ml_dtypes
import numpy as np
import pytest
from quant import instruction_sets
from quant.backends import Cuda, assert_rounded
from quant.oracles import bnb_dequantize, fp8_dequantize, gguf_dequantize
from quant.samples import FLOATS, GGUF_PRODUCTS, any_blocks, any_fp8, block_size, sample

LEAST = 2.0**-149


@pytest.fixture(params=[*instruction_sets.FEATURES, pytest.param("cuda", marks=pytest.mark.gpu)])
def products(request, held_to):
    return request.getfixturevalue("cuda") if request.param == "cuda" else held_to(request.param)


def at_every_exponent(columns, dtype, seed=0):
    """A row for each exponent, whose largest value has it. The last holds the dtype's largest."""
    limits, rng = ml_dtypes.finfo(dtype), np.random.default_rng(seed)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    tops = np.append(2.0**exponents * rng.uniform(1, 1.99, len(exponents)), float(limits.max))
    x = rng.uniform(-1, 1, (len(tops), columns))
    x[:, 0], x[:, 1] = rng.choice([-1, 1], len(tops)), 0
    return (x * tops[:, None]).astype(dtype)


def largest(x):
    return abs(x.astype("f8")).max(-1, keepdims=True)


def assert_within(actual, expected, allowed):
    excess = abs(actual.astype("f8") - expected.astype("f8")) / allowed
    assert (excess <= 1).all(), f"{excess.max():.3g} times the allowed error"


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize(("dtype", "error"), [("int8", 1 / 253.9), ("float8_e4m3fn", 1 / 13)])
def test_rows_decode_to_within_half_a_level(quant, source, dtype, error):
    x = at_every_exponent(70, source)
    decoded = quant.dequantize_rows(*quant.quantize_rows(x, dtype=dtype))
    assert_within(decoded, x, error * largest(x) + LEAST)


@pytest.mark.parametrize("source", FLOATS)
def test_nf4_decodes_to_within_half_its_widest_gap(quant, source):
    x = at_every_exponent(64, source)
    for blocks in (x, x[5:6, :41]):
        decoded = quant.dequantize_nf4(*quant.quantize_nf4(blocks), list(blocks.shape))
        assert_within(decoded, blocks, 0.152 * largest(blocks) + LEAST)


def test_mxfp4_decodes_to_within_its_widest_gap(quant):
    x = at_every_exponent(32, "float32")
    decoded = quant.dequantize_mxfp4(quant.quantize_mxfp4(x))
    assert_within(decoded, x, np.maximum(0.26 * largest(x), 2.0**-129))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_affine_levels_are_the_nearest(quant, axis):
    rng = np.random.default_rng(0)
    scales = (2.0 ** np.arange(-149, 120) * rng.uniform(1, 2, 269)).astype("f4")
    levels = rng.integers(-128, 128, (269, 160))
    levels[:, ::7] = 0
    steps = scales.astype("f8")[:, None]
    x = levels * steps + np.trunc(rng.uniform(-0.4, 0.4, levels.shape) * steps / LEAST) * LEAST
    x, y = x.astype("f4"), (levels * steps).astype("f4")
    if axis is None:
        for i in [*range(0, 30, 3), 21, 22, 268]:
            scale = float(scales[i])
            assert (quant.quantize(x[i], scale) == levels[i]).all()
            assert (quant.fake_quantize(x[i], scale) == y[i]).all()
            assert (
                quant.fake_quantize_backward(np.ones(160, "f4"), x[i], scale, 0, -129, 128) == 1
            ).all()
        return
    x, y, levels = (array.T if axis else array for array in (x, y, levels))
    assert (quant.quantize_per_channel(x, scales, axis=axis) == levels).all()
    assert (quant.dequantize_per_channel(levels.astype("i1"), scales, axis=axis) == y).all()
    assert (quant.fake_quantize_per_channel(x, scales, axis=axis) == y).all()
    passed = quant.fake_quantize_per_channel_backward(
        np.ones_like(x), x, scales, None, -129, 128, axis=axis
    )
    assert (passed == 1).all()


@pytest.mark.parametrize("power", [-120, -100, 120])
def test_only_the_ratios_of_importance_matter(quant, power):
    x = sample("gaussian", (8, 256))
    importance = np.random.default_rng(0).uniform(0.05, 1, 256).astype("f4")
    scaled = quant.quantize_q4_k(x, importance * np.float32(2.0**power))
    assert (scaled == quant.quantize_q4_k(x, importance)).all()


def assert_rounded_or_infinite(actual, exact, size):
    """Results that come near overflow may be infinite, with the right sign."""
    overflows = np.isinf(actual) & (
        exact * np.sign(actual) > 0.99 * float(ml_dtypes.finfo(actual.dtype).max)
    )
    assert_rounded(
        actual[~overflows], exact[~overflows], np.broadcast_to(size, exact.shape)[~overflows]
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("columns", "stride"), [(5, 1), (200, 1), (4104, 7), (140000, 69)])
def test_weight_norm_and_its_gradient(quant, dtype, columns, stride):
    rng = np.random.default_rng(0)
    v = at_every_exponent(min(columns, 5000), dtype)[::stride]
    v = np.tile(v, -(-columns // v.shape[1]))
    exact_v = v.astype("f8")
    exact_norms = np.linalg.norm(exact_v, axis=1, keepdims=True)
    unit = exact_v / exact_norms
    ordinary = sample("gaussian", v.shape, dtype)
    for d_w, g in [
        (ordinary, ordinary[:, 0]),
        (rng.permutation(v), rng.permutation(v[:, 0])),
        (v * 0, v[:, 0]),
    ]:
        exact_g, exact_d_w = g.astype("f8")[:, None], d_w.astype("f8")
        w, norms = quant.weight_norm(v, g)
        assert_rounded_or_infinite(norms[:, None], exact_norms, exact_norms)
        assert_rounded_or_infinite(w, exact_g * unit, abs(exact_g * unit))
        d_v, d_g = quant.weight_norm_backward(d_w, v, g, norms)
        along = (exact_d_w * unit).sum(1, keepdims=True)
        size = np.linalg.norm(exact_d_w, axis=1, keepdims=True)
        assert_rounded_or_infinite(d_g[:, None], along, size)
        factor = exact_g / exact_norms
        assert_rounded_or_infinite(d_v, factor * (exact_d_w - along * unit), abs(factor) * size)


def weights_of(name, power=0):
    """The arguments for 19 by 256 weights, and their values. float16 scales take no power."""
    if name == "nf4":
        rng = np.random.default_rng(0)
        packed = rng.integers(0, 256, 19 * 128, np.uint8)
        absmax = (rng.uniform(0.01, 0.05, 19 * 4) * 2.0**power).astype("f4")
        return (packed, absmax, 19), bnb_dequantize(packed, absmax, (19, 256)).astype("f8")
    if name == "fp8":
        codes, scales = any_fp8(19, 256)
        scales *= np.float32(2.0**power)
        return (codes, scales), fp8_dequantize(codes, scales).astype("f8")
    blocks = any_blocks(name, 19, 256)
    if name == "mxfp4":
        exponents = blocks[:, :: block_size(name)[1]]
        exponents[...] = np.clip(exponents.astype(int) + power, 0, 252)
    return (blocks,), gguf_dequantize(blocks, name).astype("f8")


def check_products(quant, name, encoded, w, x):
    """Allows for rounded weights, and for a rounding of each term among the subnormals."""
    limits, wide = ml_dtypes.finfo(x.dtype), x.astype("f8")
    rounding, spacing = 2e-6 + 2 * float(limits.eps), float(limits.smallest_subnormal)

    def allowed(inputs, weights):
        of_terms = len(weights) * (2.0**-136 if x.dtype != "f4" else LEAST)
        coarse = abs(inputs).sum(1, keepdims=True) * (spacing if x.dtype != "f4" else LEAST)
        if isinstance(quant, Cuda) and x.dtype == "f4":  # its parts end at 2^-145
            coarse = 16 * (coarse + LEAST * abs(weights).sum(0))
        return rounding * abs(inputs) @ abs(weights) + of_terms + coarse + spacing

    assert_within(quant.call(f"linear_{name}", x, *encoded), wide @ w.T, allowed(wide, w.T))
    if name == "nf4":
        assert_within(quant.linear_nf4_rounded(x, *encoded), wide @ w.T, allowed(wide, w.T))
    elif name != "fp8":
        y = quant.call(f"linear_{name}_int8", x, *encoded)
        moved = (largest(x) / 253 + LEAST) * abs(w).sum(1) + 2.0**-133
        assert_within(y, wide @ w.T, allowed(wide, w.T) + moved)
    leading = (x[:, :19], x) if name == "nf4" else (x[:, :19],)
    d_x = quant.call(f"linear_{name}_backward", *leading, *encoded)[0]
    assert_within(d_x, wide[:, :19] @ w, allowed(wide[:, :19], w))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", [*GGUF_PRODUCTS, "nf4", "fp8"])
def test_products_take_x_of_any_size(products, name, dtype):
    encoded, w = weights_of(name)
    x = at_every_exponent(256, dtype)
    x = x[largest(x)[:, 0] * max(abs(w).sum(1).max(), 1) < 1e38]
    sizes = np.log2(largest(x)[:, 0])
    ordinary = x[(sizes > -88) & (sizes < 99)]
    for rows in (x, x[sizes > -128][:1], x[sizes > -130][:16], x[-3:], ordinary, ordinary[:12]):
        check_products(products, name, encoded, w, rows)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["mxfp4", "nf4", "fp8"])
def test_products_take_weights_of_any_size(products, name, dtype):
    for power, x_power in [(-122, 0), (-122, 60), (-60, -62), (-30, -80), (126, -60), (90, 20)]:
        encoded, w = weights_of(name, power)
        for rows in (1, 12, 70):
            x = (sample("gaussian", (rows, 256)) * np.float32(2.0**x_power)).astype(dtype)
            check_products(products, name, encoded, w, x)


def test_tiny_values_pass_through_an_8_bit_product(products):
    x = (np.arange(1, 33) * 1e-38).astype("f4")[None]
    y = products.linear_q8_0_int8(x, products.quantize_q8_0(np.eye(32, dtype="f4")))
    assert_within(y, x, largest(x) / 200)
