# Below this line is the output of `pyffiops stubs quant`. A test keeps it current.
import typing as _typing

# An array of NumPy, torch, CuPy or JAX, or anything with DLPack or a buffer.
_Array: _typing.TypeAlias = _typing.Any

def dequantize(
    q: _Array,
    scale: float,
    zero_point: int = 0,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return (q - zero_point) * scale, as ONNX DequantizeLinear does.

    dequantize(q: Q[*S], scale: float, zero_point: int = 0, *, dtype: type[F] = float32) -> (x:
    F[*S])

    It may be split along *S, between devices or chunks.
    """

def dequantize_absmax(
    codes: _Array,
    nested_absmax: _Array,
    offset: float,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode a double-quantized absmax, for dequantize_nf4 and linear_nf4.

    dequantize_absmax(codes: uint8[A], nested_absmax: float32[N], offset: float) -> (absmax:
    float32[A]) where N == cdiv(A, 256)
    """

def dequantize_iq4_nl(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF iq4_nl blocks: 32 values from each 18 bytes.

    dequantize_iq4_nl(blocks: uint8[*B, 18*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_iq4_xs(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF iq4_xs blocks: 256 values from each 136 bytes.

    dequantize_iq4_xs(blocks: uint8[*B, 136*G], *, dtype: type[F] = float32) -> (x: F[*B,
    256*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_mxfp4(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF mxfp4 blocks: 32 values from each 17 bytes.

    dequantize_mxfp4(blocks: uint8[*B, 17*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_nf4(
    packed: _Array,
    absmax: _Array,
    shape: list[int] | tuple[int, ...],
    *,
    block: int = 64,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode 4-bit NormalFloat into an array of the given shape.

    dequantize_nf4(packed: uint8[P], absmax: float32[A], shape: list[int], *, block: int = 64,
    dtype: type[F] = float32) -> (x: F[*shape]) where P == cdiv(prod(shape), 2) and A ==
    cdiv(prod(shape), block)
    """

def dequantize_per_channel(
    q: _Array,
    scale: _Array,
    zero_point: _Array | None = None,
    *,
    axis: int = 0,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Dequantize with one scale and zero point for each index of an axis.

    Float8 has no zero point, and ignores one.

    dequantize_per_channel(q: Q[*S], scale: float32[C], zero_point: int32[C] | None = None, *,
    axis: int = 0, dtype: type[F] = float32) -> (x: F[*S]) where C == S[axis]
    """

def dequantize_q2_k(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q2_k blocks: 256 values from each 84 bytes.

    dequantize_q2_k(blocks: uint8[*B, 84*G], *, dtype: type[F] = float32) -> (x: F[*B, 256*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q3_k(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q3_k blocks: 256 values from each 110 bytes.

    dequantize_q3_k(blocks: uint8[*B, 110*G], *, dtype: type[F] = float32) -> (x: F[*B, 256*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q4_0(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q4_0 blocks: 32 values from each 18 bytes.

    dequantize_q4_0(blocks: uint8[*B, 18*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q4_1(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q4_1 blocks: 32 values from each 20 bytes.

    dequantize_q4_1(blocks: uint8[*B, 20*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q4_k(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q4_k blocks: 256 values from each 144 bytes.

    dequantize_q4_k(blocks: uint8[*B, 144*G], *, dtype: type[F] = float32) -> (x: F[*B, 256*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q5_0(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q5_0 blocks: 32 values from each 22 bytes.

    dequantize_q5_0(blocks: uint8[*B, 22*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q5_1(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q5_1 blocks: 32 values from each 24 bytes.

    dequantize_q5_1(blocks: uint8[*B, 24*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q5_k(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q5_k blocks: 256 values from each 176 bytes.

    dequantize_q5_k(blocks: uint8[*B, 176*G], *, dtype: type[F] = float32) -> (x: F[*B, 256*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q6_k(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q6_k blocks: 256 values from each 210 bytes.

    dequantize_q6_k(blocks: uint8[*B, 210*G], *, dtype: type[F] = float32) -> (x: F[*B, 256*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_q8_0(
    blocks: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Decode GGUF q8_0 blocks: 32 values from each 34 bytes.

    dequantize_q8_0(blocks: uint8[*B, 34*G], *, dtype: type[F] = float32) -> (x: F[*B, 32*G])

    It may be split along *B, between devices or chunks.
    """

def dequantize_rows(
    q: _Array,
    scale: _Array,
    *,
    dtype: object = "float32",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Multiply each row of q by its scale.

    dequantize_rows(q: Q[*B, K], scale: float32[*B], *, dtype: type[F] = float32) -> (x: F[*B,
    K])

    It may be split along *B, between devices or chunks.
    """

def fake_quantize(
    x: _Array,
    scale: float,
    zero_point: int = 0,
    qmin: int = -128,
    qmax: int = 127,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Round x to the levels qmin to qmax, as torch.fake_quantize_per_tensor_affine does.

    The gradient passes straight through wherever x was not clamped.

    fake_quantize(x: F[*S], scale: float, zero_point: int = 0, qmin: int = -128, qmax: int =
    127) -> (y: F[*S])

    It may be split along *S, between devices or chunks.

    gradient: fake_quantize_backward
    tangent: fake_quantize_backward with d_y=t_x, t_y=d_x
    """

def fake_quantize_backward(
    d_y: _Array,
    x: _Array,
    scale: float,
    zero_point: int = 0,
    qmin: int = -128,
    qmax: int = 127,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """The gradient of fake_quantize.

    fake_quantize_backward(d_y: F[*S], x: NoGrad[F[*S]], scale: float, zero_point: int = 0,
    qmin: int = -128, qmax: int = 127) -> (d_x: F[*S])

    It may be split along *S, between devices or chunks.

    gradient: fake_quantize_backward with d_y=d_d_x, d_d_y=d_x
    tangent: fake_quantize_backward with d_y=t_d_y, t_d_x=d_x
    """

def fake_quantize_per_channel(
    x: _Array,
    scale: _Array,
    zero_point: _Array | None = None,
    qmin: int = -128,
    qmax: int = 127,
    *,
    axis: int = 0,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Round x to the levels qmin to qmax, as torch.fake_quantize_per_channel_affine does.

    The gradient passes straight through wherever x was not clamped.

    fake_quantize_per_channel(x: F[*S], scale: float32[C], zero_point: int32[C] | None = None,
    qmin: int = -128, qmax: int = 127, *, axis: int = 0) -> (y: F[*S]) where C == S[axis]

    gradient: fake_quantize_per_channel_backward
    tangent: fake_quantize_per_channel_backward with d_y=t_x, t_y=d_x
    """

def fake_quantize_per_channel_backward(
    d_y: _Array,
    x: _Array,
    scale: _Array,
    zero_point: _Array | None = None,
    qmin: int = -128,
    qmax: int = 127,
    *,
    axis: int = 0,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """The gradient of fake_quantize_per_channel.

    fake_quantize_per_channel_backward(d_y: F[*S], x: NoGrad[F[*S]], scale: float32[C],
    zero_point: int32[C] | None = None, qmin: int = -128, qmax: int = 127, *, axis: int = 0) ->
    (d_x: F[*S]) where C == S[axis]

    gradient: fake_quantize_per_channel_backward with d_y=d_d_x, d_d_y=d_x
    tangent: fake_quantize_per_channel_backward with d_y=t_d_y, t_d_x=d_x
    """

class _Outputs_gru_cell(_typing.NamedTuple):
    h_next: _Array
    saved: _Array

def gru_cell(
    xg: _Array,
    hg: _Array,
    h: _Array,
    bias_x: _Array | None = None,
    bias_h: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_gru_cell:
    """One GRU step on the projected input and state, as torch.nn.GRUCell takes it.

    gru_cell(xg: T[B, 3*H], hg: T[B, 3*H], h: T[B, H], bias_x: T[3*H] | None = None, bias_h:
    T[3*H] | None = None) -> (h_next: T[B, H], saved: T[B, 5*H])

    It may be split along B, between devices or chunks.

    gradient: gru_cell_backward
    """

class _Outputs_gru_cell_backward(_typing.NamedTuple):
    d_xg: _Array
    d_hg: _Array
    d_h: _Array
    d_bias_x: _Array
    d_bias_h: _Array

def gru_cell_backward(
    d_h_next: _Array,
    saved: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_gru_cell_backward:
    """The gradient of gru_cell.

    gru_cell_backward(d_h_next: T[B, H], saved: T[B, 5*H]) -> (d_xg: T[B, 3*H], d_hg: T[B, 3*H],
    d_h: T[B, H], d_bias_x: T[3*H], d_bias_h: T[3*H])
    """

def linear_fp8(
    x: _Array,
    weight: _Array,
    scale: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight and scale are quantize_rows(W, dtype=float8_e4m3fn).

    linear_fp8(x: F[*B, K], weight: float8_e4m3fn[N, K], scale: float32[N], bias: F[N] | None =
    None) -> (y: F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_fp8_backward
    tangent: linear_fp8 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_fp8_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_fp8_backward(
    d_y: _Array,
    weight: _Array,
    scale: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_fp8_backward:
    """The gradient of linear_fp8.

    linear_fp8_backward(d_y: F[*B, N], weight: float8_e4m3fn[N, K], scale: float32[N]) -> (d_x:
    F[*B, K], d_bias: F[N] | None)

    gradient: linear_fp8 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_fp8_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_mxfp4(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_mxfp4(W).

    linear_mxfp4(x: F[*B, 32*G], weight: uint8[N, 17*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_mxfp4_backward
    tangent: linear_mxfp4 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_mxfp4_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_mxfp4_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_mxfp4_backward:
    """The gradient of linear_mxfp4.

    linear_mxfp4_backward(d_y: F[*B, N], weight: uint8[N, 17*G]) -> (d_x: F[*B, 32*G], d_bias:
    F[N] | None)

    gradient: linear_mxfp4 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_mxfp4_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_mxfp4_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_mxfp4, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_mxfp4_int8(x: F[*B, 32*G], weight: uint8[N, 17*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_mxfp4_backward
    tangent: linear_mxfp4 with x=t_x, bias=t_bias, t_y=y
    """

def linear_nf4(
    x: _Array,
    packed: _Array,
    absmax: _Array,
    features: int,
    bias: _Array | None = None,
    *,
    block: int = 64,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where packed and absmax are quantize_nf4(W) and W has `features`
    rows.

    linear_nf4(x: F[*B, K], packed: uint8[P], absmax: float32[A], features: int, bias:
    F[features] | None = None, *, block: int = 64) -> (y: F[*B, features]) where P ==
    cdiv(features * K, 2) and A == cdiv(features * K, block)

    It may be split along *B, between devices or chunks.

    gradient: linear_nf4_backward
    tangent: linear_nf4 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_nf4_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_nf4_backward(
    d_y: _Array,
    x: _Array,
    packed: _Array,
    absmax: _Array,
    features: int,
    *,
    block: int = 64,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_nf4_backward:
    """The gradient of linear_nf4.

    linear_nf4_backward(d_y: F[*B, features], x: Shape[F[*B, K]], packed: uint8[P], absmax:
    float32[A], features: int, *, block: int = 64) -> (d_x: F[*B, K], d_bias: F[features] |
    None) where P == cdiv(features * K, 2) and A == cdiv(features * K, block)

    gradient: linear_nf4 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_nf4_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_nf4_rounded(
    x: _Array,
    packed: _Array,
    absmax: _Array,
    features: int,
    bias: _Array | None = None,
    *,
    block: int = 64,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_nf4, but faster: weights may have only x's precision, as in bitsandbytes.

    linear_nf4_rounded(x: F[*B, K], packed: uint8[P], absmax: float32[A], features: int, bias:
    F[features] | None = None, *, block: int = 64) -> (y: F[*B, features]) where P ==
    cdiv(features * K, 2) and A == cdiv(features * K, block)

    It may be split along *B, between devices or chunks.

    gradient: linear_nf4_backward
    tangent: linear_nf4 with x=t_x, bias=t_bias, t_y=y
    """

def linear_q4_0(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q4_0(W).

    linear_q4_0(x: F[*B, 32*G], weight: uint8[N, 18*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q4_0_backward
    tangent: linear_q4_0 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q4_0_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q4_0_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q4_0_backward:
    """The gradient of linear_q4_0.

    linear_q4_0_backward(d_y: F[*B, N], weight: uint8[N, 18*G]) -> (d_x: F[*B, 32*G], d_bias:
    F[N] | None)

    gradient: linear_q4_0 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q4_0_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q4_0_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q4_0, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q4_0_int8(x: F[*B, 32*G], weight: uint8[N, 18*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q4_0_backward
    tangent: linear_q4_0 with x=t_x, bias=t_bias, t_y=y
    """

def linear_q4_1(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q4_1(W).

    linear_q4_1(x: F[*B, 32*G], weight: uint8[N, 20*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q4_1_backward
    tangent: linear_q4_1 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q4_1_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q4_1_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q4_1_backward:
    """The gradient of linear_q4_1.

    linear_q4_1_backward(d_y: F[*B, N], weight: uint8[N, 20*G]) -> (d_x: F[*B, 32*G], d_bias:
    F[N] | None)

    gradient: linear_q4_1 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q4_1_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q4_1_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q4_1, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q4_1_int8(x: F[*B, 32*G], weight: uint8[N, 20*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q4_1_backward
    tangent: linear_q4_1 with x=t_x, bias=t_bias, t_y=y
    """

def linear_q4_k(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q4_k(W).

    linear_q4_k(x: F[*B, 256*G], weight: uint8[N, 144*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q4_k_backward
    tangent: linear_q4_k with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q4_k_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q4_k_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q4_k_backward:
    """The gradient of linear_q4_k.

    linear_q4_k_backward(d_y: F[*B, N], weight: uint8[N, 144*G]) -> (d_x: F[*B, 256*G], d_bias:
    F[N] | None)

    gradient: linear_q4_k with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q4_k_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q4_k_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q4_k, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q4_k_int8(x: F[*B, 256*G], weight: uint8[N, 144*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q4_k_backward
    tangent: linear_q4_k with x=t_x, bias=t_bias, t_y=y
    """

def linear_q5_0(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q5_0(W).

    linear_q5_0(x: F[*B, 32*G], weight: uint8[N, 22*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q5_0_backward
    tangent: linear_q5_0 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q5_0_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q5_0_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q5_0_backward:
    """The gradient of linear_q5_0.

    linear_q5_0_backward(d_y: F[*B, N], weight: uint8[N, 22*G]) -> (d_x: F[*B, 32*G], d_bias:
    F[N] | None)

    gradient: linear_q5_0 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q5_0_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q5_0_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q5_0, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q5_0_int8(x: F[*B, 32*G], weight: uint8[N, 22*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q5_0_backward
    tangent: linear_q5_0 with x=t_x, bias=t_bias, t_y=y
    """

def linear_q5_1(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q5_1(W).

    linear_q5_1(x: F[*B, 32*G], weight: uint8[N, 24*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q5_1_backward
    tangent: linear_q5_1 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q5_1_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q5_1_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q5_1_backward:
    """The gradient of linear_q5_1.

    linear_q5_1_backward(d_y: F[*B, N], weight: uint8[N, 24*G]) -> (d_x: F[*B, 32*G], d_bias:
    F[N] | None)

    gradient: linear_q5_1 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q5_1_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q5_1_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q5_1, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q5_1_int8(x: F[*B, 32*G], weight: uint8[N, 24*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q5_1_backward
    tangent: linear_q5_1 with x=t_x, bias=t_bias, t_y=y
    """

def linear_q5_k(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q5_k(W).

    linear_q5_k(x: F[*B, 256*G], weight: uint8[N, 176*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q5_k_backward
    tangent: linear_q5_k with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q5_k_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q5_k_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q5_k_backward:
    """The gradient of linear_q5_k.

    linear_q5_k_backward(d_y: F[*B, N], weight: uint8[N, 176*G]) -> (d_x: F[*B, 256*G], d_bias:
    F[N] | None)

    gradient: linear_q5_k with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q5_k_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q5_k_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q5_k, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q5_k_int8(x: F[*B, 256*G], weight: uint8[N, 176*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q5_k_backward
    tangent: linear_q5_k with x=t_x, bias=t_bias, t_y=y
    """

def linear_q6_k(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q6_k(W).

    linear_q6_k(x: F[*B, 256*G], weight: uint8[N, 210*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q6_k_backward
    tangent: linear_q6_k with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q6_k_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q6_k_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q6_k_backward:
    """The gradient of linear_q6_k.

    linear_q6_k_backward(d_y: F[*B, N], weight: uint8[N, 210*G]) -> (d_x: F[*B, 256*G], d_bias:
    F[N] | None)

    gradient: linear_q6_k with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q6_k_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q6_k_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q6_k, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q6_k_int8(x: F[*B, 256*G], weight: uint8[N, 210*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q6_k_backward
    tangent: linear_q6_k with x=t_x, bias=t_bias, t_y=y
    """

def linear_q8_0(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return x @ W.T + bias, where weight is quantize_q8_0(W).

    linear_q8_0(x: F[*B, 32*G], weight: uint8[N, 34*G], bias: F[N] | None = None) -> (y: F[*B,
    N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q8_0_backward
    tangent: linear_q8_0 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_linear_q8_0_backward(_typing.NamedTuple):
    d_x: _Array
    d_bias: _Array

def linear_q8_0_backward(
    d_y: _Array,
    weight: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_linear_q8_0_backward:
    """The gradient of linear_q8_0.

    linear_q8_0_backward(d_y: F[*B, N], weight: uint8[N, 34*G]) -> (d_x: F[*B, 32*G], d_bias:
    F[N] | None)

    gradient: linear_q8_0 with x=d_d_x, bias=d_d_bias, d_d_y=y
    tangent: linear_q8_0_backward with d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias
    """

def linear_q8_0_int8(
    x: _Array,
    weight: _Array,
    bias: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """As linear_q8_0, but faster: the CPU first rounds each 32 values of x to 8 bits.

    A GPU leaves x as it is. The gradient passes straight through the rounding.

    linear_q8_0_int8(x: F[*B, 32*G], weight: uint8[N, 34*G], bias: F[N] | None = None) -> (y:
    F[*B, N])

    It may be split along *B, between devices or chunks.

    gradient: linear_q8_0_backward
    tangent: linear_q8_0 with x=t_x, bias=t_bias, t_y=y
    """

class _Outputs_lstm_cell(_typing.NamedTuple):
    h_next: _Array
    c_next: _Array
    gates: _Array

def lstm_cell(
    xg: _Array,
    hg: _Array,
    c: _Array,
    bias_x: _Array | None = None,
    bias_h: _Array | None = None,
    *,
    bits: int = 8,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_lstm_cell:
    """One LSTM step on the projected input and state, with gates quantized to `bits` bits.

    bits is from 1 to 32, and 32 turns quantization off. The gradient is straight-through.

    lstm_cell(xg: T[B, 4*H], hg: T[B, 4*H], c: T[B, H], bias_x: T[4*H] | None = None, bias_h:
    T[4*H] | None = None, *, bits: int = 8) -> (h_next: T[B, H], c_next: T[B, H], gates: T[B,
    4*H])

    It may be split along B, between devices or chunks.

    gradient: lstm_cell_backward
    """

class _Outputs_lstm_cell_backward(_typing.NamedTuple):
    d_xg: _Array
    d_hg: _Array
    d_c: _Array
    d_bias_x: _Array
    d_bias_h: _Array

def lstm_cell_backward(
    d_h_next: _Array,
    d_c_next: _Array,
    c: _Array,
    c_next: _Array,
    gates: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_lstm_cell_backward:
    """The gradient of lstm_cell.

    lstm_cell_backward(d_h_next: T[B, H], d_c_next: T[B, H], c: T[B, H], c_next: T[B, H], gates:
    T[B, 4*H]) -> (d_xg: T[B, 4*H], d_hg: T[B, 4*H], d_c: T[B, H], d_bias_x: T[4*H], d_bias_h:
    T[4*H])
    """

def quantize(
    x: _Array,
    scale: float,
    zero_point: int = 0,
    *,
    dtype: object = "int8",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Return clamp(round(x / scale) + zero_point), as ONNX QuantizeLinear does.

    Ties round to even. Float8 saturates, and its zero point must be 0.

    quantize(x: F[*S], scale: float, zero_point: int = 0, *, dtype: type[Q] = int8) -> (q:
    Q[*S])

    It may be split along *S, between devices or chunks.
    """

class _Outputs_quantize_absmax(_typing.NamedTuple):
    codes: _Array
    nested_absmax: _Array

def quantize_absmax(
    absmax: _Array,
    offset: float,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_quantize_absmax:
    """Encode NF4's absmax, less an offset, in a byte each, as bitsandbytes' double quantization
    does.

    bitsandbytes takes the mean of absmax as the offset.

    quantize_absmax(absmax: float32[A], offset: float) -> (codes: uint8[A], nested_absmax:
    float32[cdiv(A, 256)])
    """

def quantize_mxfp4(
    x: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF mxfp4 blocks: 17 bytes for each 32 values.

    quantize_mxfp4(x: F[*B, 32*G]) -> (blocks: uint8[*B, 17*G])

    It may be split along *B, between devices or chunks.
    """

class _Outputs_quantize_nf4(_typing.NamedTuple):
    packed: _Array
    absmax: _Array

def quantize_nf4(
    x: _Array,
    *,
    block: int = 64,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_quantize_nf4:
    """Encode the flattened array as 4-bit NormalFloat, as bitsandbytes does.

    block is a power of two from 32 to 4096.

    quantize_nf4(x: F[*S], *, block: int = 64) -> (packed: uint8[cdiv(prod(S), 2)], absmax:
    float32[cdiv(prod(S), block)])
    """

def quantize_per_channel(
    x: _Array,
    scale: _Array,
    zero_point: _Array | None = None,
    *,
    axis: int = 0,
    dtype: object = "int8",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Quantize with one scale and zero point for each index of an axis.

    Float8 has no zero point, and ignores one.

    quantize_per_channel(x: F[*S], scale: float32[C], zero_point: int32[C] | None = None, *,
    axis: int = 0, dtype: type[Q] = int8) -> (q: Q[*S]) where C == S[axis]
    """

def quantize_q4_0(
    x: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q4_0 blocks: 18 bytes for each 32 values.

    quantize_q4_0(x: F[*B, 32*G]) -> (blocks: uint8[*B, 18*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q4_0_weighted(
    x: _Array,
    importance: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q4_0 blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q4_0_weighted(x: F[*B, 32*G], importance: float32[32*G]) -> (blocks: uint8[*B,
    18*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q4_1(
    x: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q4_1 blocks: 20 bytes for each 32 values.

    quantize_q4_1(x: F[*B, 32*G]) -> (blocks: uint8[*B, 20*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q4_1_weighted(
    x: _Array,
    importance: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q4_1 blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q4_1_weighted(x: F[*B, 32*G], importance: float32[32*G]) -> (blocks: uint8[*B,
    20*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q4_k(
    x: _Array,
    importance: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q4_k blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q4_k(x: F[*B, 256*G], importance: float32[256*G] | None = None) -> (blocks:
    uint8[*B, 144*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q5_0(
    x: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q5_0 blocks: 22 bytes for each 32 values.

    quantize_q5_0(x: F[*B, 32*G]) -> (blocks: uint8[*B, 22*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q5_0_weighted(
    x: _Array,
    importance: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q5_0 blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q5_0_weighted(x: F[*B, 32*G], importance: float32[32*G]) -> (blocks: uint8[*B,
    22*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q5_1(
    x: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q5_1 blocks: 24 bytes for each 32 values.

    quantize_q5_1(x: F[*B, 32*G]) -> (blocks: uint8[*B, 24*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q5_1_weighted(
    x: _Array,
    importance: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q5_1 blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q5_1_weighted(x: F[*B, 32*G], importance: float32[32*G]) -> (blocks: uint8[*B,
    24*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q5_k(
    x: _Array,
    importance: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q5_k blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q5_k(x: F[*B, 256*G], importance: float32[256*G] | None = None) -> (blocks:
    uint8[*B, 176*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q6_k(
    x: _Array,
    importance: _Array | None = None,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q6_k blocks, searching for the least error.

    importance weighs each column's squared error.

    quantize_q6_k(x: F[*B, 256*G], importance: float32[256*G] | None = None) -> (blocks:
    uint8[*B, 210*G])

    It may be split along *B, between devices or chunks.
    """

def quantize_q8_0(
    x: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Array:
    """Encode the last axis as GGUF q8_0 blocks: 34 bytes for each 32 values.

    quantize_q8_0(x: F[*B, 32*G]) -> (blocks: uint8[*B, 34*G])

    It may be split along *B, between devices or chunks.
    """

class _Outputs_quantize_rows(_typing.NamedTuple):
    q: _Array
    scale: _Array

def quantize_rows(
    x: _Array,
    *,
    dtype: object = "int8",
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_quantize_rows:
    """Quantize each row symmetrically, with a scale from its own largest magnitude.

    quantize_rows(x: F[*B, K], *, dtype: type[Q] = int8) -> (q: Q[*B, K], scale: float32[*B])

    It may be split along *B, between devices or chunks.
    """

def unscale_(
    grads: list[_Array] | tuple[_Array, ...],
    inv_scale: _Array,
    found_inf: _Array,
    *,
    stream: object = None,
    like: object = None,
) -> None:
    """Multiply every gradient by inv_scale in place, and set found_inf to 1 if any was not finite.

    unscale_(grads: list[Mut[F[...]]], inv_scale: float32[1], found_inf: Mut[float32[1]])
    """

class _Outputs_weight_norm(_typing.NamedTuple):
    w: _Array
    norms: _Array

def weight_norm(
    v: _Array,
    g: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_weight_norm:
    """Return w = g * v / norm(v) for each slice of axis 0, and the norms.

    weight_norm(v: F[N, *S], g: F[N]) -> (w: F[N, *S], norms: float32[N])

    It may be split along N, between devices or chunks.

    gradient: weight_norm_backward
    """

class _Outputs_weight_norm_backward(_typing.NamedTuple):
    d_v: _Array
    d_g: _Array

def weight_norm_backward(
    d_w: _Array,
    v: _Array,
    g: _Array,
    norms: _Array,
    *,
    out: object = None,
    stream: object = None,
    like: object = None,
) -> _Outputs_weight_norm_backward:
    """The gradient of weight_norm.

    weight_norm_backward(d_w: F[N, *S], v: F[N, *S], g: F[N], norms: float32[N]) -> (d_v: F[N,
    *S], d_g: F[N])

    It may be split along N, between devices or chunks.
    """
