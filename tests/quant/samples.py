"""Seeded data of the kinds that tell rounding rules apart."""

import gguf
import ml_dtypes
import numpy as np

FLOATS = ["float32", "float16", "bfloat16"]
GGUF_PRODUCTS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4", "q4_k", "q5_k", "q6_k"]
KINDS = ["gaussian", "near_tie", "bfloat16_valued", "zero", "tiny", "huge"]


def nudged(values, rng):
    """Each value moved by up to two float32 steps."""
    values = np.asarray(values, np.float32)
    steps = rng.integers(-2, 3, values.shape, dtype=np.int32)
    steps *= (abs(values) > 1e-44) & np.isfinite(values)
    return (values.view(np.int32) + steps).view(np.float32)


def sample(kind, shape, dtype="float32", *, step=None, levels=127, seed=0):
    """Finite values. Near ties lie by multiples of `step` / 2, up to `levels` steps.

    Without a `step` each row has its own, and holds both ends of the range.
    """
    rng = np.random.default_rng(seed)
    rows = (*shape[:-1], 1)
    limits = ml_dtypes.finfo(dtype)
    x = rng.standard_normal(shape, np.float32)
    if kind == "near_tie":
        halves = rng.integers(-2 * levels, 2 * levels + 1, shape) / 2
        if step is None:
            step = rng.uniform(0.01, 2, rows) ** rng.integers(0, 2, rows)
            halves[..., 3], halves[..., -2] = levels, -levels
        x = np.where(rng.random(shape) < 0.5, halves * step, nudged(halves * step, rng))
    elif kind == "bfloat16_valued":
        x = x.astype("bfloat16")
    elif kind == "zero":
        x = np.where(rng.random(shape) < rng.choice([0.5, 0.97, 1], rows), 0, x)
    elif kind == "tiny":
        x = x * float(limits.smallest_subnormal) * 2 ** rng.uniform(0, 36, rows)
    elif kind == "huge":
        x = x * float(limits.max) / 2 ** rng.uniform(0, 12, rows)
    x = np.clip(x.astype(np.float64), -float(limits.max), float(limits.max))
    return x.astype(np.float32).astype(dtype)


def any_bits(shape, dtype, seed=0):
    """Random bit patterns: every exponent, infinities and NaNs."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def block_size(name):
    """The values and the bytes in a block of a GGUF format."""
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]


def any_blocks(name, rows, columns):
    """Random GGUF blocks with small scales of either sign, for at least `columns` values."""
    values, size = block_size(name)
    count = -(-columns // values)
    blocks = any_bits((rows, count, size), "uint8")
    if name == "mxfp4":
        blocks[..., 0] = 115 + blocks[..., 0] % 8
    else:
        for top_byte in {"q8_0": [1], "q4_0": [1], "q5_0": [1], "q6_k": [209]}.get(name, [1, 3]):
            blocks[..., top_byte] &= 0x9F if values == 32 else 0x8F
    return blocks.reshape(rows, count * size)


def any_fp8(rows, columns):
    """Every finite float8 code, and a small scale of either sign for each row."""
    codes = any_bits((rows, columns), "uint8")
    codes[codes % 128 == 127] = 0
    return codes.view("float8_e4m3fn"), sample("gaussian", (rows,), seed=4) / np.float32(4096)


def hostile(shape, dtype, seed=0):
    """Stretches of every kind of data, with non-finite values and zeros of both signs between."""
    rng = np.random.default_rng(seed)
    count = int(np.prod(shape))
    stretches = (count // 320 + 1, 320)
    kinds = [sample(kind, stretches, dtype, seed=seed) for kind in KINDS]
    kinds += [any_bits(stretches, dtype, seed), np.copysign(0, kinds[0]).astype(dtype)]
    x = np.stack(kinds)[rng.integers(0, len(kinds), stretches[0]), np.arange(stretches[0])]
    x = x.reshape(-1)[:count]
    rare = rng.random(count) < 0.0005
    x[rare] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], rare.sum()).astype(dtype)
    return x.reshape(shape)
