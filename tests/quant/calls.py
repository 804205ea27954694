"""One call of every op, at a chosen size, and how closely two results of it agree."""

import re
from typing import NamedTuple

import gguf
import numpy as np
from quant.backends import assert_same_bits
from quant.oracles import gguf_type
from quant.samples import GGUF_PRODUCTS, any_bits, any_blocks, any_fp8, block_size, hostile, sample


class Call(NamedTuple):
    op: str
    args: tuple
    kwargs: dict
    exact: bool
    """Whether every path gives the same bits; otherwise sums differ in their order."""

    def run(self, backend, **options):
        result = backend.call(self.op, *self.args, **self.kwargs, **options)
        return result if isinstance(result, tuple) else (result,)


def assert_agree(call, results, expected, *, exact):
    for result, wanted in zip(results, expected, strict=True):
        try:
            if exact:
                assert_same_bits(result, wanted)
            else:
                tolerance = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}[result.dtype.name]
                rounds_weights = re.fullmatch(r"linear_\w+_backward", call.op)  # on a GPU or AMX
                wanted = wanted.astype("f8")
                floor = max(1e-5, tolerance / 2 * bool(rounds_weights)) * abs(wanted).max(initial=0)
                np.testing.assert_allclose(result.astype("f8"), wanted, tolerance, floor)
        except AssertionError as error:
            error.add_note(f"in {call.op} with {call.kwargs}")
            raise


def exact(op, *args, **kwargs):
    return Call(op, args, kwargs, True)


def summed(op, *args, **kwargs):
    return Call(op, args, kwargs, False)


def affine_calls(rows, columns, dtype):
    x, d_y = hostile((rows, columns), dtype), hostile((rows, columns), dtype, 1)
    for q_type in ["int8", "uint8", "int16", "uint16", "float8_e4m3fn", "float8_e5m2"]:
        q = any_bits(x.shape, q_type)
        yield exact("quantize", x, 0.03, dtype=q_type)
        yield exact("dequantize", q, 0.03, dtype=dtype)
        for axis, count in enumerate(x.shape):
            scale = any_bits((count,), "float32", 2)
            scale[:4] = [0, np.inf, -0.5, 0.01][:count]
            zero = any_bits((count,), "int32") >> (np.arange(count, dtype=np.int32) % 32)
            yield exact("quantize_per_channel", x, scale, zero, axis=axis, dtype=q_type)
            yield exact("dequantize_per_channel", q, scale, zero, axis=axis, dtype=dtype)
            if q_type == "int8":
                yield exact("fake_quantize_per_channel", x, scale, zero, axis=axis)
                yield exact("fake_quantize_per_channel_backward", d_y, x, scale, zero, axis=axis)
        if q_type in ("int8", "float8_e4m3fn"):
            yield exact("quantize_rows", x, dtype=q_type)
            yield exact("dequantize_rows", q, hostile((rows,), "float32"), dtype=dtype)
    yield exact("fake_quantize", x, 0.03, 3)
    yield exact("fake_quantize_backward", d_y, x, 0.03, 3)


def block_calls(rows, columns, dtype):
    for name in ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4", "q4_k", "q5_k", "q6_k"]:
        values, size = gguf.GGML_QUANT_SIZES[gguf_type(name)]
        count = -(-columns // values)
        yield exact(f"dequantize_{name}", any_bits((rows, count * size), "uint8"), dtype=dtype)
        if values == 32:
            yield exact(f"quantize_{name}", hostile((rows, count * 32), dtype))
    size = rows * columns
    for block in (64, 2048):
        yield exact("quantize_nf4", hostile((rows, columns), dtype), block=block)
        encoded = any_bits((-(-size // 2),), "uint8"), hostile((-(-size // block),), "float32")
        yield exact("dequantize_nf4", *encoded, [rows, columns], block=block, dtype=dtype)


def search_calls(rows, columns, dtype):
    rows = min(rows, 40)
    for name in ["q4_k", "q5_k", "q6_k", "q4_0", "q4_1", "q5_0", "q5_1"]:
        values = block_size(name)[0]
        width = -(-min(columns, 8000) // values) * values
        op = f"quantize_{name}" if values == 256 else f"quantize_{name}_weighted"
        yield exact(op, hostile((rows, width), dtype), abs(sample("gaussian", (width,))))
    for name in ["q2_k", "q3_k", "iq4_nl", "iq4_xs"]:
        values, size = block_size(name)
        blocks = any_bits((rows, -(-columns // values) * size), "uint8")
        yield exact(f"dequantize_{name}", blocks, dtype=dtype)
    size = rows * columns
    yield exact("quantize_absmax", hostile((size,), "float32"), 0.1)
    nested = hostile((-(-size // 256),), "float32")
    yield exact("dequantize_absmax", any_bits((size,), "uint8"), nested, 0.1)


def linear_calls(rows, columns, dtype):
    for batch in (1, 11):
        d_y, bias = sample("gaussian", (batch, rows), dtype), sample("gaussian", (rows,), dtype)
        for name in GGUF_PRODUCTS:
            weight, values = any_blocks(name, rows, columns), block_size(name)[0]
            x = sample("gaussian", (batch, -(-columns // values) * values), dtype)
            yield summed(f"linear_{name}", x, weight, bias)
            yield summed(f"linear_{name}_int8", x, weight, bias)
            yield summed(f"linear_{name}_backward", d_y, weight)
        x, size = sample("gaussian", (batch, columns), dtype), rows * columns
        encoded = any_bits((-(-size // 2),), "uint8"), sample("gaussian", (-(-size // 64),))
        yield summed("linear_nf4", x, *encoded, rows, bias)
        yield summed("linear_nf4_rounded", x.astype("f4"), *encoded, rows)
        yield summed("linear_nf4_backward", d_y, x, *encoded, rows)
        encoded = any_fp8(rows, columns)
        yield summed("linear_fp8", x, *encoded, bias)
        yield summed("linear_fp8_backward", d_y, *encoded)


def training_calls(rows, columns, dtype):
    grads = [hostile((size,), dtype) for size in (rows * columns, rows, columns)]
    yield exact("unscale_", grads, np.float32([0.3]), np.float32([0]))
    v, g = sample("gaussian", (rows, columns), dtype), sample("gaussian", (rows,), dtype)
    yield summed("weight_norm", v, g)
    yield summed("weight_norm_backward", v[::-1], v, g, np.full(rows, 3, np.float32))
    if dtype != "float32":
        return
    H = -(-columns // 4)
    state = sample("gaussian", (rows, H))
    wide = {n: sample("gaussian", (rows, n * H), seed=n) for n in (3, 4, 5)}
    bias = {n: sample("gaussian", (n * H,)) for n in (3, 4)}
    yield exact("lstm_cell", hostile((rows, 4 * H), dtype), wide[4], state, None, bias[4])
    yield exact("gru_cell", hostile((rows, 3 * H), dtype), wide[3], state, bias[3])
    yield summed("lstm_cell_backward", state, state, state, state, wide[4])
    yield summed("gru_cell_backward", state, wide[5])


def every_call(rows, columns, dtype):
    for family in (affine_calls, block_calls, search_calls, linear_calls, training_calls):
        yield from family(rows, columns, dtype)
