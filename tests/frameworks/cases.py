"""One small call of each differentiable libquant op, and of others that frameworks must handle."""

import sys

import numpy as np

DIFFERENTIABLE = [
    "fake_quantize",
    "fake_quantize_per_channel",
    "gru_cell",
    "linear_fp8",
    "linear_nf4",
    "linear_q4_0",
    "linear_q8_0",
    "lstm_cell",
    "weight_norm",
]


def call_of(quant, name):
    """Return NumPy arguments, keywords, and the positions of the differentiable arguments."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    weight, scales = normal(4, 64), np.float32([0.1, 0.2, 0.3])
    fp8 = quant.quantize_rows(weight, dtype="float8_e4m3fn") if name == "linear_fp8" else ()
    return {
        "fake_quantize": ([normal(3, 4), 0.1, 0, -8, 7], {}, [0]),
        "fake_quantize_per_channel": ([normal(4, 3), scales, None, -4, 3], {"axis": 1}, [0]),
        "gru_cell": ([normal(2, 9), normal(2, 9), normal(2, 3), None, normal(9)], {}, [0, 1, 2, 4]),
        "linear_fp8": ([normal(2, 64), *fp8, normal(4)], {}, [0, 3]),
        "linear_nf4": ([normal(2, 64), *quant.quantize_nf4(weight), 4, normal(4)], {}, [0, 4]),
        "linear_q4_0": ([normal(2, 64), quant.quantize_q4_0(weight)], {}, [0]),
        "linear_q8_0": ([normal(2, 64), quant.quantize_q8_0(weight), normal(4)], {}, [0, 2]),
        "lstm_cell": (
            [normal(2, 12), normal(2, 12), normal(2, 3), normal(12), normal(12)],
            {"bits": 32},
            [0, 1, 2, 3, 4],
        ),
        "weight_norm": ([normal(3, 2, 2), normal(3)], {}, [0, 1]),
        "quantize_rows": ([normal(3, 8)], {}, []),
        "dequantize_nf4": ([*quant.quantize_nf4(weight), [4, 64]], {}, []),
    }[name]


def converted(args, convert):
    def one(array):
        if array.dtype.name != "float8_e4m3fn":
            return convert(array)
        codes = convert(array.view(np.uint8))  # torch and Paddle do not read NumPy's float8
        framework = sys.modules[type(codes).__module__.partition(".")[0]]
        return codes.view(getattr(framework, array.dtype.name, array.dtype))

    return [one(arg) if isinstance(arg, np.ndarray) else arg for arg in args]


def differentiable_outputs(name, result):
    if not isinstance(result, tuple):
        return (result,)
    return tuple(result[: 2 if name == "lstm_cell" else 1])
