// Every op of libquant. The kernels are in cpu/ and cuda/; docs/libquant.md has the numerics.
#include <pyffiops.h>

PFO_PLUGIN(quant, "0.1.0");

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

PFO_OP(dequantize_rows,
       "(q: Q[*B, K], scale: float32[*B], *, dtype: type[F] = float32) -> (x: F[*B, K])",
       "Multiply each row of q by its scale.");

// Fake quantization

#define TENSOR_LEVELS "scale: float, zero_point: int = 0, qmin: int = -128, qmax: int = 127"
#define CHANNEL_LEVELS                                                                             \
    "scale: float32[C], zero_point: int32[C] | None = None, qmin: int = -128, qmax: int = 127, "   \
    "*, axis: int = 0"

PFO_OP(fake_quantize, "(x: F[*S], " TENSOR_LEVELS ") -> (y: F[*S])",
       "Round x to the levels qmin to qmax, as torch.fake_quantize_per_tensor_affine does.\n\n"
       "The gradient passes straight through wherever x was not clamped.");
PFO_OP(fake_quantize_backward, "(d_y: F[*S], x: F[*S], " TENSOR_LEVELS ") -> (d_x: F[*S])",
       "The gradient of fake_quantize.");
PFO_GRAD(fake_quantize, fake_quantize_backward);
PFO_STRAIGHT_THROUGH(fake_quantize);

PFO_OP(fake_quantize_per_channel, "(x: F[*S], " CHANNEL_LEVELS ") -> (y: F[*S]) where C == S[axis]",
       "Round x to the levels qmin to qmax, as torch.fake_quantize_per_channel_affine does.\n\n"
       "The gradient passes straight through wherever x was not clamped.");
PFO_OP(fake_quantize_per_channel_backward,
       "(d_y: F[*S], x: F[*S], " CHANNEL_LEVELS ") -> (d_x: F[*S]) where C == S[axis]",
       "The gradient of fake_quantize_per_channel.");
PFO_GRAD(fake_quantize_per_channel, fake_quantize_per_channel_backward);
PFO_STRAIGHT_THROUGH(fake_quantize_per_channel);

// GGUF blocks

#define GGUF_DECODER(name, values, bytes)                                                          \
    PFO_OP(dequantize_##name,                                                                      \
           "(blocks: uint8[*B, " #bytes "*G], *, dtype: type[F] = float32) -> (x: F[*B, " #values  \
           "*G])",                                                                                 \
           "Decode GGUF " #name " blocks: " #values " values from each " #bytes " bytes.")
#define GGUF_CODEC(name, bytes)                                                                    \
    PFO_OP(quantize_##name, "(x: F[*B, 32*G]) -> (blocks: uint8[*B, " #bytes "*G])",               \
           "Encode the last axis as GGUF " #name " blocks: " #bytes " bytes for each 32 values."); \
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
