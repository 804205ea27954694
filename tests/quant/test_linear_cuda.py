"""What is particular to the products on a GPU: their many tilings, and which weights they round."""

import functools
import itertools

import gguf
import numpy as np
import pytest
import torch
from quant.oracles import bnb_dequantize, fp8_dequantize, gguf_dequantize, gguf_type
from quant.samples import any_fp8

pytestmark = pytest.mark.gpu

# Where each format keeps its float16 scales.
HALVES = {
    "q8_0": [0],
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "mxfp4": [],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}
FORMATS = [*HALVES, "nf4", "fp8"]
DTYPES = ["bfloat16", "float16", "float32"]
MOST_EXACT_ROWS = 16
# rows, N, K. K is rounded up to whole blocks.
SHAPES = [
    (1, 1, 32),
    (3, 577, 576),
    (8, 40, 8192),
    (9, 4500, 896),
    (16, 1000, 2880),
    (17, 33, 96),
    (64, 1024, 4096),
    (65, 9001, 512),
    (200, 264, 2880),
    (700, 2000, 1280),
    (2100, 136, 576),
]


def random_blocks(name, N, K):
    """Any codes, under scales of both signs."""
    random = np.random.default_rng(0)
    values, size = gguf.GGML_QUANT_SIZES[gguf_type(name)]
    blocks = random.integers(0, 256, (N, K // values, size), np.uint8)
    for at in HALVES[name]:
        scales = random.standard_normal((N, K // values, 1)) / (values * 4)
        blocks[..., at : at + 2] = scales.astype(np.float16).view(np.uint8)
    if name == "mxfp4":
        blocks[..., 0] = blocks[..., 0] % 8 + 118
    return blocks


def shifted(array, offset):
    """On the GPU, `offset` elements past the start of an allocation that ends with it."""
    array = torch.as_tensor(array)
    flat = torch.empty(array.numel() + offset, dtype=array.dtype, device="cuda")
    return flat[offset:].view(array.shape).copy_(array)


class Layer:
    def __init__(self, library, name, N, K, offset=0, block=64, blocks=None):
        self.name, self.N = name, N
        if name == "nf4":
            random = np.random.default_rng(0)
            packed = random.integers(0, 256, (N * K + 1) // 2, np.uint8)
            absmax = random.random(-(-N * K // block), np.float32)
            w = bnb_dequantize(packed, absmax, (N, K), block)
            self.encoded = shifted(packed, offset), shifted(absmax, offset), N
            options = {"block": block}
        elif name == "fp8":
            codes, scales = any_fp8(N, K)
            w, options = fp8_dequantize(codes, scales), {}
            codes = shifted(codes.view(np.uint8), offset).view(torch.float8_e4m3fn)
            self.encoded = codes, shifted(scales, offset)
        else:
            blocks = random_blocks(name, N, K + -K % self.values) if blocks is None else blocks
            w = gguf_dequantize(blocks.reshape(N, -1), name)
            self.encoded, options = (shifted(blocks.reshape(N, -1), offset),), {}
        self.w = torch.from_numpy(w).cuda()
        self.K = w.shape[1]
        self._forward = functools.partial(getattr(library, f"linear_{name}"), **options)
        self._backward = functools.partial(getattr(library, f"linear_{name}_backward"), **options)

    @property
    def values(self):
        return gguf.GGML_QUANT_SIZES[gguf_type(self.name)][0]

    def forward(self, x, bias=None):
        return self._forward(x, *self.encoded, bias)

    def backward(self, d_y):
        x = [d_y.new_empty(len(d_y), self.K)] if self.name == "nf4" else []
        return self._backward(d_y, *x, *self.encoded)

    def check(self, x, d_y, bias=None):
        y, may_round = self.forward(x, bias), len(x) > MOST_EXACT_ROWS
        assert_product(y, x, self.w.T, bias, may_round)
        assert torch.equal(y, self.forward(x, bias))
        d_x, d_bias = self.backward(d_y)
        assert_product(d_bias[None], torch.ones_like(d_y[:, :1].T), d_y, None, may_round=False)
        assert_product(d_x, d_y, self.w, None, may_round=True)
        assert all(map(torch.equal, (d_x, d_bias), self.backward(d_y)))

    def check_rows(self, rows, dtype, offset=0):
        shapes = (rows, self.K), (rows, self.N), (self.N,)
        self.check(*(shifted(gaussian(shape, dtype), offset) for shape in shapes))


def gaussian(shape, dtype):
    generator = torch.Generator("cuda").manual_seed(1)
    return torch.randn(shape, generator=generator, device="cuda").to(getattr(torch, dtype))


def assert_product(actual, x, w, bias, may_round):
    """A float32 sum with all of w as it is, or if allowed with all of it rounded to x's dtype."""
    limits, bias = torch.finfo(x.dtype), 0 if bias is None else bias.double()
    excesses = []
    for weights in [w, w.to(x.dtype)][: 1 + may_round]:
        exact = x.double() @ weights.double() + bias
        size = x.double().abs() @ weights.double().abs() + abs(bias)
        allowed = limits.eps / 2 * exact.abs() + 2e-6 * size + limits.tiny * limits.eps
        excesses.append(((actual.double() - exact).abs() / allowed).max().item())
    assert any(excess <= 1 for excess in excesses), f"{excesses} times the allowed error"


@pytest.mark.parametrize("rows, N, K", SHAPES)
@pytest.mark.parametrize("name", FORMATS)
def test_products_and_gradients_match_float64_and_repeat(library, name, rows, N, K):
    layer = Layer(library, name, N, K)
    for dtype in DTYPES:
        layer.check_rows(rows, dtype)


@pytest.mark.parametrize("offset", [1, 2, 4, 8])
@pytest.mark.parametrize("name", FORMATS)
def test_arrays_may_begin_anywhere(library, name, offset):
    layer = Layer(library, name, 72, 768, offset)
    for rows in (1, 12, 130):
        layer.check_rows(rows, "bfloat16", offset)


@pytest.mark.parametrize("blocks", [9, 10, 12])
@pytest.mark.parametrize("name", ["q4_0", "q5_1", "q8_0", "mxfp4", "q6_k"])
def test_rows_of_w_may_begin_anywhere(library, name, blocks):
    """With fewer rows than there are ways for them to begin, and with more."""
    values = gguf.GGML_QUANT_SIZES[gguf_type(name)][0]
    for N in (1, 3, 7, 8, 9, 67):
        layer = Layer(library, name, N, blocks * values)
        for rows in (1, 40, 300):
            layer.check_rows(rows, "bfloat16")


@pytest.mark.parametrize("block, K", [(32, 128), (32, 896), (64, 256), (64, 1280)])
def test_nf4_rows_of_whole_blocks(library, block, K):
    layer = Layer(library, "nf4", 150, K, block=block)
    for rows, dtype in itertools.product((2, 11, 40, 300), DTYPES):
        layer.check_rows(rows, dtype)


@pytest.mark.parametrize("block, K", [(32, 384), (64, 512), (64, 288), (128, 96)])
def test_nf4_with_many_outputs(library, block, K):
    """On Hopper x is interleaved for these."""
    layer = Layer(library, "nf4", 8200, K, block=block)
    for rows, dtype, offset in [(17, "bfloat16", 0), (100, "float16", 1), (256, "bfloat16", 0)]:
        layer.check_rows(rows, dtype, offset)


@pytest.mark.parametrize("block", [32, 128, 4096])
@pytest.mark.parametrize("K", [77, 96, 2880])
def test_nf4_blocks_may_span_rows(library, block, K):
    layer = Layer(library, "nf4", 150, K, block=block)
    for rows in (2, 40, 300):
        layer.check_rows(rows, "bfloat16")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("block, N, K", [(64, 4200, 4096), (64, 150, 2880), (32, 33, 896)])
def test_rounded_nf4_rounds_only_the_code_book(library, block, N, K, dtype):
    layer = Layer(library, "nf4", N, K, block=block)
    packed, absmax, _ = layer.encoded
    book = bnb_dequantize(packed.cpu().numpy(), np.ones(len(absmax), np.float32), (N, K), block)
    book = torch.from_numpy(book).cuda().to(getattr(torch, dtype)).float()
    rounded = (book.view(-1, block) * absmax[:, None]).view(N, K)
    for rows in (1, 5, 16):
        x = gaussian((rows, K), dtype)
        y = library.linear_nf4_rounded(x, *layer.encoded, block=block)
        is_exact = rows == 1 and N * K <= 2**24
        assert_product(y, x, (layer.w if is_exact else rounded).T, None, may_round=False)


@pytest.mark.parametrize("name", ["q4_0", "q6_k", "nf4", "fp8"])
def test_a_layer_of_a_real_size(library, name):
    layer = Layer(library, name, 14336, 2048)
    for rows in (1, 4, 16, 64, 256, 2048):
        layer.check_rows(rows, "bfloat16")


@pytest.mark.parametrize("name", FORMATS)
def test_more_tiles_than_multiprocessors(library, name):
    """From uneven bands, with a short last stage. On Hopper a thread block may take several."""
    for N, K, dtype, offset in [(1912, 288, "bfloat16", 0), (200, 1888, "float16", 2)]:
        Layer(library, name, N, K, offset).check_rows(4300, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_more_rows_than_the_workspace_holds(library, dtype):
    Layer(library, "q4_0", 4099, 4096).check_rows(9000, dtype)


@pytest.mark.parametrize("rows", [1, 16, 100])
@pytest.mark.parametrize("name", FORMATS)
def test_a_huge_x_that_meets_a_zero_weight_adds_nothing(library, name, rows):
    blocks = random_blocks(name, 1, 2048) if name in HALVES else None
    if name in ("q4_1", "q5_1"):  # the offset cancels code 4
        blocks[..., 2:4] = (blocks[..., :2].copy().view(np.float16) * -4).view(np.uint8)
    if name in ("q4_k", "q5_k"):
        blocks[..., 2:4] = (blocks[..., :2].copy().view(np.float16) * 4).view(np.uint8)
        blocks[..., 8:12], blocks[..., 12:16] = blocks[..., 4:8], 0x55
    layer = Layer(library, name, 1, 2048, blocks=blocks)
    zeros = layer.w[0] == 0
    assert zeros.any()
    for dtype, huge in [("bfloat16", 1e9), ("float16", 6e4), ("float32", 1e9)]:
        x = gaussian((rows, layer.K), dtype).masked_fill(zeros, huge)
        assert_product(layer.forward(x), x, layer.w.T, None, rows > MOST_EXACT_ROWS)


@pytest.mark.parametrize("rows", [5, 100])
@pytest.mark.parametrize("name", FORMATS)
def test_what_is_not_finite_spoils_only_its_own_row(library, name, rows):
    layer = Layer(library, name, 72, 576)
    for product, width in [(layer.forward, layer.K), (lambda d_y: layer.backward(d_y)[0], layer.N)]:
        x = gaussian((rows, width), "bfloat16")
        clean = product(x)
        x[2, 0], x[3, -1] = torch.inf, torch.nan
        spoilt = product(x)
        assert not spoilt[2:4].isfinite().any()
        spoilt[2:4] = clean[2:4]
        assert torch.equal(spoilt, clean)


def test_a_long_float32_sum_of_like_signs_does_not_drift(library):
    """Tensor cores truncate, so a sum that stayed in them would fall short."""
    blocks = random_blocks("q8_0", 64, 16384)
    blocks[..., 1:] &= 0x7F
    layer = Layer(library, "q8_0", 64, 16384, blocks=blocks)
    layer.check(gaussian((300, 16384), "float32").abs(), gaussian((300, 64), "float32"))


@pytest.mark.parametrize("rows", [1, 64])
def test_a_chain_of_layers_replays_from_a_graph(library, rows):
    """Each may start before the one that makes its x has ended."""
    layer = Layer(library, "q4_0", 1024, 1024)
    x = gaussian((rows, 1024), "bfloat16")
    expected = x
    for _ in range(6):
        expected = layer.forward(expected)
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = functools.reduce(lambda y, _: layer.forward(y), range(6), x)
    graph.replay()
    assert torch.equal(y, expected)
