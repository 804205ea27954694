/* Every op of arrayops. All checking of shapes and sizes is here, and none is in the kernels. */
#include <pyffiops.h>

PFO_PLUGIN(arrayops, "0.1.0");

#define BROADCASTING "(a: T[*A], b: T[*B]) -> (c: T[*broadcast(A, B)])"
PFO_OP(add, BROADCASTING, "Return a + b, broadcast as NumPy does.");
PFO_JVP(add, add, "a=t_a, b=t_b, t_c=c");
PFO_OP(multiply, BROADCASTING, "Return a * b, broadcast as NumPy does.");

PFO_OP(sum, "(x: T[*S], axis: int = -1) -> (total: T[*drop(S, axis)])", "Sum over an axis.");
PFO_JVP(sum, sum, "x=t_x, t_total=total");
PFO_OP(argmax, "(x: T[*S], axis: int = -1) -> (at: int64[*drop(S, axis)]) where S[axis] > 0",
       "Return the index of the first largest element along an axis. NaN is the largest.");

PFO_OP(matmul, "(a: T[M, K], b: T[K, N]) -> (c: T[M, N])", "Return a @ b.");
PFO_BATCH_AXIS(matmul, M);

#define SEEDED "(shape: list[int], seed: int, *, dtype: type[T] = float32) -> (x: T[*shape])"
PFO_OP(uniform, SEEDED, "Return numbers from [0, 1). A seed gives the same bits on every device.");
PFO_OP(normal, SEEDED, "Return standard normal numbers, the same on every device to rounding.");

#define CONV_INPUTS "x: T[N, C, H, W], weight: T[O, C, KH, KW]"
#define CONV_OPTIONS "*, stride: int = 1, padding: int = 0"
#define CONV_RESULT                                                                                \
    "T[N, O, (H + 2*padding - KH) // stride + 1, (W + 2*padding - KW) // stride + 1]"
#define CONV_LIMITS                                                                                \
    "where stride > 0 and padding >= 0 and 0 < KH <= H + 2*padding and 0 < KW <= W + 2*padding"
PFO_OP(conv2d,
       "(" CONV_INPUTS ", bias: T[O] | None = None, " CONV_OPTIONS ") -> (y: " CONV_RESULT
       ") " CONV_LIMITS,
       "Correlate images with filters, as torch.nn.functional.conv2d does.");
PFO_OP(conv2d_backward,
       "(d_y: " CONV_RESULT ", " CONV_INPUTS ", " CONV_OPTIONS ") -> "
       "(d_x: T[N, C, H, W], d_weight: T[O, C, KH, KW], d_bias: T[O]) " CONV_LIMITS,
       "The gradient of conv2d.");
PFO_GRAD(conv2d, conv2d_backward);
PFO_JVP(conv2d, conv2d, "x=t_x, bias=t_bias, t_y=y"); /* for fixed weights, it is linear */
PFO_BATCH_AXIS(conv2d, N);

#define POOL_INPUTS "x: T[*B, H, W], size: int = 2, stride: int = 2"
#define POOL_RESULT "T[*B, (H - size) // stride + 1, (W - size) // stride + 1]"
#define POOL_LIMITS "where stride > 0 and 0 < size <= H and size <= W"
PFO_OP(max_pool2d, "(" POOL_INPUTS ") -> (y: " POOL_RESULT ") " POOL_LIMITS,
       "Return the largest element of each square window.");
PFO_OP(max_pool2d_backward,
       "(d_y: " POOL_RESULT ", " POOL_INPUTS ") -> (d_x: T[*B, H, W]) " POOL_LIMITS,
       "The gradient of max_pool2d. The first largest element of a window takes all of it.");
PFO_GRAD(max_pool2d, max_pool2d_backward);
PFO_BATCHED(max_pool2d, B);
PFO_BATCHED(max_pool2d_backward, B);

#define NORM_INPUTS                                                                                \
    "x: T[N, C, *S], size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0"
PFO_OP(local_response_norm, "(" NORM_INPUTS ") -> (y: T[N, C, *S]) where size > 0",
       "Return x / (k + alpha * m) ** beta, where m is the mean square of `size` nearby channels.");
PFO_OP(local_response_norm_backward,
       "(d_y: T[N, C, *S], " NORM_INPUTS ") -> (d_x: T[N, C, *S]) where size > 0",
       "The gradient of local_response_norm.");
PFO_GRAD(local_response_norm, local_response_norm_backward);
PFO_BATCH_AXIS(local_response_norm, N);

PFO_OP(resize_bilinear,
       "(x: T[*B, H, W], height: int, width: int) -> (y: T[*B, height, width]) "
       "where H > 0 and W > 0",
       "Rescale images, as torch.nn.functional.interpolate does with mode='bilinear'.");
PFO_JVP(resize_bilinear, resize_bilinear, "x=t_x, t_y=y");
PFO_BATCHED(resize_bilinear, B);

/* The kernels of these only launch. The others use cuBLAS or scratch memory. */
PFO_CAPTURABLE(sum);
PFO_CAPTURABLE(argmax);
PFO_CAPTURABLE(uniform);
PFO_CAPTURABLE(normal);
PFO_CAPTURABLE(conv2d);
PFO_CAPTURABLE(conv2d_backward);
PFO_CAPTURABLE(max_pool2d);
PFO_CAPTURABLE(local_response_norm);
PFO_CAPTURABLE(resize_bilinear);
