import ctypes
import functools
import mmap

import numpy as np
import pytest
from quant import instruction_sets
from quant.backends import Cuda, assert_rounded, assert_same_bits
from quant.oracles import (
    bnb_dequantize,
    bnb_quantize,
    fp8_dequantize,
    gguf_dequantize,
    gguf_quantize,
)
from quant.samples import FLOATS, GGUF_PRODUCTS, any_blocks, any_fp8, block_size, sample

import pyffiops

FORMATS = [*GGUF_PRODUCTS, "nf4", "fp8"]
# rows, N, K: single rows, tiles with and without a remainder, and rows that end within a step.
SHAPES = [
    (1, 1, 32),
    (1, 70, 4352),
    (1, 5, 40032),
    (2, 33, 256),
    (8, 19, 2880),
    (9, 31, 768),
    (16, 97, 576),
    (53, 130, 512),
    (5, 19, 1120),
    (65, 35, 96),
    (531, 18, 288),
]


@pytest.fixture(params=[*instruction_sets.FEATURES, pytest.param("cuda", marks=pytest.mark.gpu)])
def quant(request, held_to):
    """Products have kernels for every instruction set."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else held_to(request.param)


@functools.cache
def weights(name, N, K, block=64, zeros=False):
    """The op's weight arguments, and the matrix that the oracle decodes from them.

    With `zeros`, column 5 is zero. In a format with a minimum, that cancels the code.
    """
    w = sample("gaussian", (N, K), seed=1) * np.float32(0.05)
    if zeros:
        top = 31 if name == "q5_1" else 15
        w[:, :32], w[:, 0], w[:, 1] = w[:, :32] / 64, -3 / 64, (top - 3) / 64
        w[:, 5] = 0
    if name == "nf4":
        packed, absmax = bnb_quantize(w, block)
        return (packed, absmax, N), bnb_dequantize(packed, absmax, (N, K), block).astype("f8")
    if name == "fp8":
        codes, scales = any_fp8(N, K)
        if zeros:
            codes[:, 5] = 0
        return (codes, scales), fp8_dequantize(codes, scales).astype("f8")
    blocks = any_blocks(name, N, K) if name.endswith("_k") else gguf_quantize(w, name)
    if zeros and name == "q6_k":
        blocks[:, 5], blocks[:, 133] = 0, 2  # the code 32
    elif zeros and name.endswith("_k"):
        blocks[:, 2:4], blocks[:, 4], blocks[:, 8] = blocks[:, :2], 7, 21  # 7 * code - 21
        blocks[:, 21] = 0
        blocks[:, 21 if name == "q4_k" else 53] = 3
    return (blocks,), gguf_dequantize(blocks, name).astype("f8")


def assert_product(quant, y, x, w, bias=0, *, gradient=False):
    """y is x @ w + bias. Where the manual allows it, w may first be rounded to x's dtype."""
    rows, narrow = x.size // x.shape[-1], x.dtype
    x, bias = x.astype("f8"), np.asarray(bias).astype("f8")
    size = abs(x) @ abs(w) + abs(bias)
    if isinstance(quant, Cuda):
        may_round = gradient or rows > 16
    else:
        most_exact_rows = 8 if gradient and quant.held_to == "amx" else 64
        may_round = narrow.name == "bfloat16" and rows > most_exact_rows
    if may_round:
        candidates = [x @ w + bias, x @ w.astype("f4").astype(narrow).astype("f8") + bias]
        nearest = min(candidates, key=lambda exact: abs(y.astype("f8") - exact).sum())
        return assert_rounded(y, nearest, size)
    return assert_rounded(y, x @ w + bias, size)


def in_8_bits(quant, x):
    """What linear_FORMAT_int8 multiplies."""
    if isinstance(quant, Cuda):
        return x
    groups = x.astype("f4").reshape(-1, 32)
    largest = abs(groups).max(1, keepdims=True)
    codes = np.rint(np.nan_to_num(groups * (np.float32(127) / largest)).clip(-128, 127))
    return (codes.astype("f8") * (largest / np.float32(127))).reshape(x.shape)


def check(quant, name, dtype, rows, N, K, **block):
    encoded, w = weights(name, N, K, **block)
    K = w.shape[1]  # whole blocks
    x, bias = sample("gaussian", (rows, K), dtype), sample("gaussian", (N,), dtype, seed=2)
    assert_product(quant, quant.call(f"linear_{name}", x, *encoded, **block), x, w.T)
    assert_product(quant, quant.call(f"linear_{name}", x, *encoded, bias, **block), x, w.T, bias)

    d_y = sample("gaussian", (rows, N), dtype, seed=3)
    leading = (d_y, x) if name == "nf4" else (d_y,)
    d_x, d_bias = quant.call(f"linear_{name}_backward", *leading, *encoded, **block)
    assert_product(quant, d_x, d_y, w, gradient=True)
    assert_rounded(d_bias, d_y.astype("f8").sum(0), abs(d_y.astype("f8")).sum(0))


@pytest.mark.parametrize(("name", "K"), [("q4_0", 64), ("nf4", 64), ("nf4", 33), ("fp8", 64)])
def test_the_bias_may_be_left_out_of_the_gradient(quant, name, K):
    encoded, w = weights(name, 24, K)
    d_y = sample("gaussian", (5, 24), np.float32)
    leading = (d_y, sample("gaussian", (5, K), np.float32)) if name == "nf4" else (d_y,)
    d_x, d_bias = quant.call(f"linear_{name}_backward", *leading, *encoded, out=(None, False))
    assert_product(quant, d_x, d_y, w, gradient=True)
    assert d_bias is None


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FORMATS)
def test_products_and_gradients_match_float64(quant, name, dtype):
    for shape in SHAPES:
        check(quant, name, dtype, *shape)


@pytest.mark.parametrize("name", GGUF_PRODUCTS)
def test_8_bit_products_match_float64_on_the_rounded_x(quant, name):
    for i, (rows, N, K) in enumerate(SHAPES):
        encoded, w = weights(name, N, K)
        x, bias = (sample("gaussian", size, FLOATS[i % 3]) for size in [(rows, w.shape[1]), (N,)])
        y = quant.call(f"linear_{name}_int8", x, *encoded, bias)
        assert_product(quant, y, in_8_bits(quant, x), w.T, bias)


def test_rounded_nf4_is_within_the_rounding_of_each_weight(quant):
    for rows, N, K in SHAPES:
        encoded, w = weights("nf4", N, K)
        x = sample("gaussian", (rows, K), "bfloat16")
        x[0], x[0, 7] = 0, 1  # which shows single weights
        y, x = quant.linear_nf4_rounded(x, *encoded), x.astype("f8")
        assert_rounded(y, x @ w.T, abs(x) @ abs(w.T), 2**-8)
        assert np.linalg.norm(y.astype("f8") - x @ w.T) <= 2**-7 * np.linalg.norm(x @ w.T)


@pytest.mark.parametrize("name", GGUF_PRODUCTS)
def test_the_largest_codes_do_not_overflow_8_bit_sums(quant, name):
    codes = np.uint8([0xFF, 0x80, 0x7F, 0x77, 0])
    weight = any_blocks(name, 5, 256)
    start, stop = {"mxfp4": (1, 17), "q6_k": (0, 208)}.get(name, (4, None))
    weight.reshape(5, -1, block_size(name)[1])[..., start:stop] = codes[:, None, None]
    w = gguf_dequantize(weight, name).astype("f8")
    for rows in (2, 16):
        x = np.resize(np.float32([[127] * 256, [-127] * 256]), (rows, 256))
        assert_product(quant, quant.call(f"linear_{name}_int8", x, weight), x, w.T)


@pytest.mark.parametrize("kind", ["zero", "tiny", "huge"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", FORMATS)
def test_x_may_be_subnormal_or_near_overflow(quant, name, dtype, kind):
    encoded, w = weights(name, 32, 256)
    for rows in (1, 3, 16, 70):
        # Huge values are too large for the codes' sums, but not for the weights'.
        factor = np.float32(2.0 ** -np.ceil(np.log2(abs(w).sum(1).max())) if kind == "huge" else 1)
        x = (sample(kind, (rows, 256), seed=rows) * factor).astype(dtype)
        y, exact = quant.call(f"linear_{name}", x, *encoded), x.astype("f8") @ w.T
        if kind != "tiny":
            assert_product(quant, y, x, w.T)
        elif not isinstance(quant, Cuda):  # each term may lose half of the smallest subnormal
            assert_rounded(y, exact, abs(x.astype("f8")) @ abs(w.T) + 128 * 2.0**-149 / 2e-6)


@pytest.mark.parametrize("op", ["linear_q4_0", "linear_q4_k", "linear_q8_0_int8"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_row(quant, op, value):
    encoded, w = weights(op[7:11], 32, 256)
    for rows in (3, 16):
        x = sample("gaussian", (rows, 256), "bfloat16")
        x[1, 77] = value
        y, others = quant.call(op, x, *encoded), np.arange(rows) != 1
        assert not np.isfinite(y[1]).any()
        x = in_8_bits(quant, x[others]) if op.endswith("int8") else x[others]
        assert_product(quant, y[others], x, w.T)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rows", [1, 3])
def test_more_features_than_a_gpu_takes_at_once(quant, name, rows):
    check(quant, name, "bfloat16", rows, 9001, 2304 if isinstance(quant, Cuda) else 32)


@pytest.mark.parametrize(("N", "K"), [(40, 8224), (8200, 32)])
def test_more_rows_than_the_workspace_holds(quant, N, K):
    check(quant, "q5_1", "bfloat16", 1100, N, K)


@pytest.mark.gpu
def test_one_row_through_nf4_with_more_sums_than_the_gpu_holds(cuda):
    N, K = 1_500_001, 32
    (packed, absmax, _), w = weights.__wrapped__("nf4", N, K)
    x = sample("gaussian", (K,))
    assert_rounded(cuda.linear_nf4(x, packed, absmax, N), w @ x, abs(w) @ abs(x))


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("name", FORMATS)
def test_an_infinite_scale_spoils_only_its_own_output(quant, name, rows):
    encoded, w = weights(name, 9, 704)  # which ends within a step
    encoded = [np.copy(item) if isinstance(item, np.ndarray) else item for item in encoded]
    if name == "nf4":
        encoded[1][4 * 704 // 64] = np.inf
    elif name == "fp8":
        encoded[1][4] = np.inf
    elif name == "mxfp4":
        encoded[0][4, 0] = 255
    else:
        at = 208 if name == "q6_k" else 0
        encoded[0][4, at : at + 2] = np.float16([np.inf]).view(np.uint8)
    x = sample("gaussian", (rows, w.shape[1]), "bfloat16")
    y, others = quant.call(f"linear_{name}", x, *encoded), np.arange(9) != 4
    assert not np.isfinite(y[:, 4]).any()
    assert_product(quant, y[:, others], x, w[others].T)


@pytest.mark.parametrize("rows", [1, 2, 5, 20])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_huge_x_that_meets_a_zero_weight_adds_nothing(quant, name, dtype, rows):
    encoded, w = weights(name, 40, 512, zeros=True)
    assert not w[:, 5].any()
    for huge in (1e9, 3e38):
        x = sample("gaussian", (rows, 512), dtype)
        x[:, 5] = huge
        assert_product(quant, quant.call(f"linear_{name}", x, *encoded), x, w.T)


@pytest.mark.parametrize("block", [32, 128, 4096])
def test_nf4_blocks_may_span_rows_of_any_length(quant, block):
    ragged = [(1, 7, 1), (1, 9, 77), (3, 40, 1031), (70, 21, 333)]
    for shape in [*ragged, (1, 50, 768), (1, 3001, 96), (12, 50, 800)]:
        check(quant, "nf4", "bfloat16", *shape, block=block)


def test_fp8_rows_may_have_any_length(quant):
    for shape in [(1, 7, 1), (1, 9, 77), (3, 40, 1031), (20, 5, 130), (70, 21, 333), (2, 3, 4100)]:
        check(quant, "fp8", "bfloat16", *shape)


@pytest.mark.parametrize("rows", [1, 12, 70])
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_fp8_code_has_its_value(quant, dtype, rows):
    """Both NaNs too, each of which spoils only its own output."""
    codes = np.zeros((256, 64), np.uint8)
    codes[np.arange(256), np.arange(256) % 64] = np.arange(256)
    codes, scales = codes.view("float8_e4m3fn"), np.full(256, 0.5, "f4")
    y = quant.linear_fp8(np.ones((rows, 64), dtype), codes, scales)
    np.testing.assert_array_equal(y.astype("f4"), [fp8_dequantize(codes, scales).sum(1)] * rows)


def test_an_fp8_scale_may_be_near_overflow(quant):
    codes, scales = np.full((3, 64), 2.0**-9).astype("float8_e4m3fn"), np.full(3, 2.0**127, "f4")
    for rows in (1, 20):
        assert (quant.linear_fp8(np.ones((rows, 64), "f4"), codes, scales) == 2.0**124).all()


@pytest.mark.parametrize("name", FORMATS)
def test_x_may_have_any_number_of_axes(quant, name):
    encoded, w = weights(name, 33, 256)
    for shape in [(256,), (2, 3, 256)]:
        x = sample("gaussian", shape)
        assert_rounded(quant.call(f"linear_{name}", x, *encoded), x @ w.T, abs(x) @ abs(w.T))


def test_empty_sums_are_zero(quant):
    bias = np.float32([1, 2, 3])
    y = quant.linear_q4_0(np.zeros((2, 0), np.float32), np.zeros((3, 0), np.uint8), bias)
    assert y.tolist() == [[1, 2, 3]] * 2
    d_x, _ = quant.linear_q4_0_backward(np.zeros((2, 0), np.float32), np.zeros((0, 18), np.uint8))
    assert d_x.tolist() == [[0] * 32] * 2
    _, d_bias = quant.linear_q4_0_backward(np.zeros((0, 3), "f4"), np.zeros((3, 18), np.uint8))
    assert d_bias.tolist() == [0, 0, 0]


def at_the_end_of_memory(array):
    """A copy after which the next page cannot be read."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(pages[size:].ctypes, mmap.PAGESIZE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("instructions", instruction_sets.FEATURES)
def test_nothing_past_an_array_is_read(held_to, instructions, name):
    quant = held_to(instructions)
    for rows, K in [(1, 96), (1, 512), (17, 512), (65, 288)]:
        encoded, w = weights(name, 5, K)
        x, d_y = (sample("gaussian", (rows, size), "bfloat16") for size in w.shape[::-1])
        calls = {"": (x,), "_backward": (d_y, x) if name == "nf4" else (d_y,)}
        calls |= {"_int8": (x,)} if name in GGUF_PRODUCTS else {}
        for suffix, leading in calls.items():
            op, args = getattr(quant.library, f"linear_{name}{suffix}"), (*leading, *encoded)
            placed = [at_the_end_of_memory(a) if isinstance(a, np.ndarray) else a for a in args]
            assert_same_bits(op(*placed)[0], op(*args)[0])


@pytest.mark.parametrize("instructions", instruction_sets.FEATURES)
def test_the_thread_count_changes_no_bit_of_many_rows(held_to, instructions, restored_threads):
    quant, ((weight,), _) = held_to(instructions), weights("q4_1", 200, 544)
    x, d_y = (sample("gaussian", (300, size), "bfloat16") for size in (544, 200))
    results = []
    for threads in (1, 5):
        pyffiops.set_num_threads(threads)
        forward = quant.linear_q4_1(x, weight), quant.linear_q4_1_int8(x, weight)
        results.append((*forward, *quant.linear_q4_1_backward(d_y, weight)))
    for one, many in zip(*results, strict=True):
        assert_same_bits(one, many)


def test_each_instruction_set_can_be_chosen(held_to, vector, portable, loaded_with, capfd):
    """Each sums in an order of its own, or rounds the weights, but NEON's extensions do neither."""
    (weight,), _ = weights("q4_1", 200, 544)
    inputs = sample("gaussian", (544,)), sample("gaussian", (70, 544), "bfloat16")

    def fingerprint(quant):
        return b"".join(quant.linear_q4_1(x, weight).tobytes() for x in inputs)

    names = list(filter(instruction_sets.is_supported, instruction_sets.FEATURES))
    found = [fingerprint(held_to(name)) for name in names]
    assert len(set(found)) == sum(not name.startswith("neon_") for name in names)
    assert [fingerprint(vector), fingerprint(portable)] == [found[0], found[-1]]
    assert fingerprint(loaded_with("PYFFIOPS_QUANT_ISA", "avx3")) == found[0]
    said = capfd.readouterr().err
    assert "ignoring PYFFIOPS_QUANT_ISA=avx3" in said
    assert f"using {names[0]}" == said.split("; ")[-1].strip()
