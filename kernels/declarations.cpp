// Every op of libquant. The kernels are in cpu/ and cuda/; docs/libquant.md has the numerics.
#include <pyffiops.h>

PFO_PLUGIN(quant, "0.2.0");

// Affine quantization

PFO_OP(quantize,
       "(x: F[*S], scale: float, zero_point: int = 0, *, dtype: type[Q] = int8) -> (q: Q[*S])",
       "Return clamp(round(x / scale) + zero_point), as ONNX QuantizeLinear does.\n\n"
       "Ties round to even. Float8 saturates, and its zero point must be 0.");

PFO_OP(dequantize,
       "(q: Q[*S], scale: float, zero_point: int = 0, *, dtype: type[F] = float32) -> (x: F[*S])",
       "Return (q - zero_point) * scale, as ONNX DequantizeLinear does.");

PFO_OP(quantize_per_channel,
       "(x: F[*S], scale: float32[C], zero_point: int32[C] | None = None, *, axis: int = 0, "
       "dtype: type[Q] = int8) -> (q: Q[*S]) where C == S[axis]",
       "Quantize with one scale and zero point for each index of an axis.\n\n"
       "Float8 has no zero point, and ignores one.");

PFO_OP(dequantize_per_channel,
       "(q: Q[*S], scale: float32[C], zero_point: int32[C] | None = None, *, axis: int = 0, "
       "dtype: type[F] = float32) -> (x: F[*S]) where C == S[axis]",
       "Dequantize with one scale and zero point for each index of an axis.\n\n"
       "Float8 has no zero point, and ignores one.");

PFO_OP(quantize_rows,
       "(x: F[*B, K], *, dtype: type[Q] = int8) -> (q: Q[*B, K], scale: float32[*B])",
       "Quantize each row symmetrically, with a scale from its own largest magnitude.");

PFO_OP(dequantize_rows,
       "(q: Q[*B, K], scale: float32[*B], *, dtype: type[F] = float32) -> (x: F[*B, K])",
       "Multiply each row of q by its scale.");

PFO_BATCHED(quantize, S);
PFO_BATCHED(dequantize, S);
PFO_BATCHED(quantize_rows, B);
PFO_BATCHED(dequantize_rows, B);

// quantize_rows, weight_norm and the products are not capturable: they may use scratch memory.
PFO_CAPTURABLE(quantize);
PFO_CAPTURABLE(dequantize);
PFO_CAPTURABLE(quantize_per_channel);
PFO_CAPTURABLE(dequantize_per_channel);
PFO_CAPTURABLE(dequantize_rows);

// Fake quantization

// For an op whose gradient op multiplies d_y by a mask. That gives every other derivative too.
#define MASKED_DERIVATIVES(op)                                                                     \
    PFO_GRAD(op, op##_backward);                                                                   \
    PFO_JVP(op, op##_backward, "d_y=t_x, t_y=d_x");                                                \
    PFO_GRAD(op##_backward, op##_backward, "d_y=d_d_x, d_d_y=d_x");                                \
    PFO_JVP(op##_backward, op##_backward, "d_y=t_d_y, t_d_x=d_x")

#define TENSOR_LEVELS "scale: float, zero_point: int = 0, qmin: int = -128, qmax: int = 127"
#define CHANNEL_LEVELS                                                                             \
    "scale: float32[C], zero_point: int32[C] | None = None, qmin: int = -128, qmax: int = 127, "   \
    "*, axis: int = 0"

PFO_OP(fake_quantize, "(x: F[*S], " TENSOR_LEVELS ") -> (y: F[*S])",
       "Round x to the levels qmin to qmax, as torch.fake_quantize_per_tensor_affine does.\n\n"
       "The gradient passes straight through wherever x was not clamped.");
PFO_OP(fake_quantize_backward, "(d_y: F[*S], x: NoGrad[F[*S]], " TENSOR_LEVELS ") -> (d_x: F[*S])",
       "The gradient of fake_quantize.");
MASKED_DERIVATIVES(fake_quantize);
PFO_STRAIGHT_THROUGH(fake_quantize);
PFO_BATCHED(fake_quantize, S);
PFO_BATCHED(fake_quantize_backward, S);
PFO_CAPTURABLE(fake_quantize);
PFO_CAPTURABLE(fake_quantize_backward);

PFO_OP(fake_quantize_per_channel, "(x: F[*S], " CHANNEL_LEVELS ") -> (y: F[*S]) where C == S[axis]",
       "Round x to the levels qmin to qmax, as torch.fake_quantize_per_channel_affine does.\n\n"
       "The gradient passes straight through wherever x was not clamped.");
PFO_OP(fake_quantize_per_channel_backward,
       "(d_y: F[*S], x: NoGrad[F[*S]], " CHANNEL_LEVELS ") -> (d_x: F[*S]) where C == S[axis]",
       "The gradient of fake_quantize_per_channel.");
MASKED_DERIVATIVES(fake_quantize_per_channel);
PFO_STRAIGHT_THROUGH(fake_quantize_per_channel);
PFO_CAPTURABLE(fake_quantize_per_channel);
PFO_CAPTURABLE(fake_quantize_per_channel_backward);

// GGUF blocks

#define GGUF_DECODER(name, values, bytes)                                                          \
    PFO_OP(dequantize_##name,                                                                      \
           "(blocks: uint8[*B, " #bytes "*G], *, dtype: type[F] = float32) -> (x: F[*B, " #values  \
           "*G])",                                                                                 \
           "Decode GGUF " #name " blocks: " #values " values from each " #bytes " bytes.");        \
    PFO_CAPTURABLE(dequantize_##name);                                                             \
    PFO_BATCHED(dequantize_##name, B)
#define GGUF_CODEC(name, bytes)                                                                    \
    PFO_OP(quantize_##name, "(x: F[*B, 32*G]) -> (blocks: uint8[*B, " #bytes "*G])",               \
           "Encode the last axis as GGUF " #name " blocks: " #bytes " bytes for each 32 values."); \
    PFO_CAPTURABLE(quantize_##name);                                                               \
    PFO_BATCHED(quantize_##name, B);                                                               \
    GGUF_DECODER(name, 32, bytes)

GGUF_CODEC(q8_0, 34);
GGUF_CODEC(q4_0, 18);
GGUF_CODEC(q4_1, 20);
GGUF_CODEC(q5_0, 22);
GGUF_CODEC(q5_1, 24);
GGUF_CODEC(mxfp4, 17);
GGUF_DECODER(q4_k, 256, 144);
GGUF_DECODER(q5_k, 256, 176);
GGUF_DECODER(q6_k, 256, 210);
GGUF_DECODER(q2_k, 256, 84);
GGUF_DECODER(q3_k, 256, 110);
GGUF_DECODER(iq4_nl, 32, 18);
GGUF_DECODER(iq4_xs, 256, 136);

#define GGUF_SEARCH(op, name, values, bytes, optional)                                             \
    PFO_OP(op,                                                                                     \
           "(x: F[*B, " #values "*G], importance: float32[" #values "*G]" optional                 \
           ") -> (blocks: uint8[*B, " #bytes "*G])",                                               \
           "Encode the last axis as GGUF " #name " blocks, searching for the least error.\n\n"     \
           "importance weighs each column's squared error.");                                      \
    PFO_CAPTURABLE(op);                                                                            \
    PFO_BATCHED(op, B)

GGUF_SEARCH(quantize_q4_k, q4_k, 256, 144, " | None = None");
GGUF_SEARCH(quantize_q5_k, q5_k, 256, 176, " | None = None");
GGUF_SEARCH(quantize_q6_k, q6_k, 256, 210, " | None = None");
GGUF_SEARCH(quantize_q4_0_weighted, q4_0, 32, 18, "");
GGUF_SEARCH(quantize_q4_1_weighted, q4_1, 32, 20, "");
GGUF_SEARCH(quantize_q5_0_weighted, q5_0, 32, 22, "");
GGUF_SEARCH(quantize_q5_1_weighted, q5_1, 32, 24, "");

// NF4

PFO_OP(quantize_nf4,
       "(x: F[*S], *, block: int = 64) -> "
       "(packed: uint8[cdiv(prod(S), 2)], absmax: float32[cdiv(prod(S), block)])",
       "Encode the flattened array as 4-bit NormalFloat, as bitsandbytes does.\n\n"
       "block is a power of two from 32 to 4096.");

PFO_OP(dequantize_nf4,
       "(packed: uint8[P], absmax: float32[A], shape: list[int], *, block: int = 64, "
       "dtype: type[F] = float32) -> (x: F[*shape]) "
       "where P == cdiv(prod(shape), 2) and A == cdiv(prod(shape), block)",
       "Decode 4-bit NormalFloat into an array of the given shape.");

PFO_OP(quantize_absmax,
       "(absmax: float32[A], offset: float) -> (codes: uint8[A], nested_absmax: float32[cdiv(A, "
       "256)])",
       "Encode NF4's absmax, less an offset, in a byte each, as bitsandbytes' double quantization "
       "does.\n\n"
       "bitsandbytes takes the mean of absmax as the offset.");

PFO_OP(dequantize_absmax,
       "(codes: uint8[A], nested_absmax: float32[N], offset: float) -> (absmax: float32[A]) where "
       "N == cdiv(A, 256)",
       "Decode a double-quantized absmax, for dequantize_nf4 and linear_nf4.");

PFO_CAPTURABLE(quantize_nf4);
PFO_CAPTURABLE(dequantize_nf4);
PFO_CAPTURABLE(quantize_absmax);
PFO_CAPTURABLE(dequantize_absmax);

// Products with quantized weights

// Autocast leaves x and bias alone if they agree, so that such calls keep their dtype.
#define PRODUCT_TRAITS(op)                                                                         \
    PFO_AUTOCAST(op, mixed);                                                                       \
    PFO_BATCHED(op, B)
// A product is linear in x and bias, so it is its own tangent op, and its gradient op's gradient
// op.
#define PRODUCT_TANGENT(op, exact) PFO_JVP(op, exact, "x=t_x, bias=t_bias, t_y=y")
#define PRODUCT_DERIVATIVES(op)                                                                    \
    PFO_GRAD(op, op##_backward);                                                                   \
    PRODUCT_TANGENT(op, op);                                                                       \
    PFO_GRAD(op##_backward, op, "x=d_d_x, bias=d_d_bias, d_d_y=y");                                \
    PFO_JVP(op##_backward, op##_backward, "d_y=t_d_y, t_d_x=d_x, t_d_bias=d_bias")
#define GGUF_PRODUCT(values, bytes)                                                                \
    "(x: F[*B, " #values "*G], weight: uint8[N, " #bytes                                           \
    "*G], bias: F[N] | None = None) -> (y: F[*B, N])"
#define GGUF_LINEAR(name, values, bytes)                                                           \
    PFO_OP(linear_##name, GGUF_PRODUCT(values, bytes),                                             \
           "Return x @ W.T + bias, where weight is quantize_" #name "(W).");                       \
    PFO_OP(linear_##name##_int8, GGUF_PRODUCT(values, bytes),                                      \
           "As linear_" #name                                                                      \
           ", but faster: the CPU first rounds each 32 values of x to 8 bits.\n\n"                 \
           "A GPU leaves x as it is. The gradient passes straight through the rounding.");         \
    PFO_OP(linear_##name##_backward,                                                               \
           "(d_y: F[*B, N], weight: uint8[N, " #bytes "*G]) -> (d_x: F[*B, " #values               \
           "*G], d_bias: F[N] | None)",                                                            \
           "The gradient of linear_" #name ".");                                                   \
    PRODUCT_DERIVATIVES(linear_##name);                                                            \
    PFO_GRAD(linear_##name##_int8, linear_##name##_backward);                                      \
    PRODUCT_TANGENT(linear_##name##_int8, linear_##name);                                          \
    PRODUCT_TRAITS(linear_##name);                                                                 \
    PRODUCT_TRAITS(linear_##name##_int8);                                                          \
    PFO_APPROXIMATE(linear_##name##_int8);                                                         \
    PFO_STRAIGHT_THROUGH(linear_##name##_int8)

GGUF_LINEAR(q8_0, 32, 34);
GGUF_LINEAR(q4_0, 32, 18);
GGUF_LINEAR(q4_1, 32, 20);
GGUF_LINEAR(q5_0, 32, 22);
GGUF_LINEAR(q5_1, 32, 24);
GGUF_LINEAR(mxfp4, 32, 17);
GGUF_LINEAR(q4_k, 256, 144);
GGUF_LINEAR(q5_k, 256, 176);
GGUF_LINEAR(q6_k, 256, 210);

#define NF4_WEIGHTS "packed: uint8[P], absmax: float32[A], features: int"
#define NF4_SIZES "where P == cdiv(features * K, 2) and A == cdiv(features * K, block)"

#define NF4_PRODUCT                                                                                \
    "(x: F[*B, K], " NF4_WEIGHTS ", bias: F[features] | None = None, *, block: int = 64) -> "      \
    "(y: F[*B, features]) " NF4_SIZES

PFO_OP(linear_nf4, NF4_PRODUCT,
       "Return x @ W.T + bias, where packed and absmax are quantize_nf4(W) and W has `features` "
       "rows.");
PFO_OP(linear_nf4_rounded, NF4_PRODUCT,
       "As linear_nf4, but faster: weights may have only x's precision, as in bitsandbytes.");
PFO_OP(linear_nf4_backward,
       "(d_y: F[*B, features], x: Shape[F[*B, K]], " NF4_WEIGHTS ", *, block: int = 64) -> "
       "(d_x: F[*B, K], d_bias: F[features] | None) " NF4_SIZES,
       "The gradient of linear_nf4.");
PRODUCT_DERIVATIVES(linear_nf4);
PRODUCT_TRAITS(linear_nf4);
PRODUCT_TRAITS(linear_nf4_rounded);
PFO_APPROXIMATE(linear_nf4_rounded);
PFO_GRAD(linear_nf4_rounded, linear_nf4_backward);
PRODUCT_TANGENT(linear_nf4_rounded, linear_nf4);

#define FP8_WEIGHTS "weight: float8_e4m3fn[N, K], scale: float32[N]"

PFO_OP(linear_fp8, "(x: F[*B, K], " FP8_WEIGHTS ", bias: F[N] | None = None) -> (y: F[*B, N])",
       "Return x @ W.T + bias, where weight and scale are quantize_rows(W, dtype=float8_e4m3fn).");
PFO_OP(linear_fp8_backward,
       "(d_y: F[*B, N], " FP8_WEIGHTS ") -> (d_x: F[*B, K], d_bias: F[N] | None)",
       "The gradient of linear_fp8.");
PRODUCT_DERIVATIVES(linear_fp8);
PRODUCT_TRAITS(linear_fp8);

// Mixed-precision training

PFO_OP(unscale_, "(grads: list[Mut[F[...]]], inv_scale: float32[1], found_inf: Mut[float32[1]])",
       "Multiply every gradient by inv_scale in place, and set found_inf to 1 if any was not "
       "finite.");
PFO_CAPTURABLE(unscale_);

PFO_OP(weight_norm, "(v: F[N, *S], g: F[N]) -> (w: F[N, *S], norms: float32[N])",
       "Return w = g * v / norm(v) for each slice of axis 0, and the norms.");
PFO_OP(weight_norm_backward,
       "(d_w: F[N, *S], v: F[N, *S], g: F[N], norms: float32[N]) -> (d_v: F[N, *S], d_g: F[N])",
       "The gradient of weight_norm.");
PFO_GRAD(weight_norm, weight_norm_backward);
PFO_BATCH_AXIS(weight_norm, N);
PFO_BATCH_AXIS(weight_norm_backward, N);

// Recurrent cells

PFO_OP(lstm_cell,
       "(xg: T[B, 4*H], hg: T[B, 4*H], c: T[B, H], bias_x: T[4*H] | None = None, "
       "bias_h: T[4*H] | None = None, *, bits: int = 8) -> "
       "(h_next: T[B, H], c_next: T[B, H], gates: T[B, 4*H])",
       "One LSTM step on the projected input and state, with gates quantized to `bits` bits.\n\n"
       "bits is from 1 to 32, and 32 turns quantization off. The gradient is straight-through.");
PFO_OP(lstm_cell_backward,
       "(d_h_next: T[B, H], d_c_next: T[B, H], c: T[B, H], c_next: T[B, H], gates: T[B, 4*H]) -> "
       "(d_xg: T[B, 4*H], d_hg: T[B, 4*H], d_c: T[B, H], d_bias_x: T[4*H], d_bias_h: T[4*H])",
       "The gradient of lstm_cell.");
PFO_GRAD(lstm_cell, lstm_cell_backward);
PFO_STRAIGHT_THROUGH(lstm_cell);
PFO_AUTOCAST(lstm_cell, mixed);
PFO_BATCH_AXIS(lstm_cell, B);
PFO_CAPTURABLE(lstm_cell);
PFO_CAPTURABLE(lstm_cell_backward);

PFO_OP(gru_cell,
       "(xg: T[B, 3*H], hg: T[B, 3*H], h: T[B, H], bias_x: T[3*H] | None = None, "
       "bias_h: T[3*H] | None = None) -> (h_next: T[B, H], saved: T[B, 5*H])",
       "One GRU step on the projected input and state, as torch.nn.GRUCell takes it.");
PFO_OP(gru_cell_backward,
       "(d_h_next: T[B, H], saved: T[B, 5*H]) -> "
       "(d_xg: T[B, 3*H], d_hg: T[B, 3*H], d_h: T[B, H], d_bias_x: T[3*H], d_bias_h: T[3*H])",
       "The gradient of gru_cell.");
PFO_GRAD(gru_cell, gru_cell_backward);
PFO_AUTOCAST(gru_cell, mixed);
PFO_BATCH_AXIS(gru_cell, B);
PFO_CAPTURABLE(gru_cell);
PFO_CAPTURABLE(gru_cell_backward);
