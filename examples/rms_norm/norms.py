"""A fused RMS norm with its gradient, from CUDA text and no toolkit."""

from pathlib import Path

from pyffiops.build import Plugin

DTYPES = "T=float32|float16|bfloat16"
ROWS = "<<<prod(B), 256 if N <= 4096 else 512, N * sizeof(float)>>>"

plugin = Plugin("norms")
plugin.kernels(Path(__file__).with_name("rms_norm.cu"))
plugin.op(
    "rms_norm",
    "(x: T[*B, N], weight: T[N], eps: float = 1e-6) -> (y: T[*B, N])",
    "Divide each row by its root mean square, and multiply by weight.",
    cuda={DTYPES: f"forward<T>{ROWS}(x, weight, eps, y, N)"},
    grad="rms_norm_backward",
)
plugin.op(
    "rms_norm_backward",
    "(x: T[*B, N], weight: T[N], eps: float, d_y: T[*B, N]) -> (d_x: T[*B, N], d_weight: T[N])",
    scratch={"scales": "float32[*B]"},
    cuda={
        DTYPES: f"""
            backward_rows<T>{ROWS}(x, weight, eps, d_y, d_x, scales, N);
            backward_columns<T><<<cdiv(N, 32), (32, 32)>>>(x, d_y, scales, d_weight, prod(B), N)
        """
    },
)
rms_norm = plugin.load().rms_norm
