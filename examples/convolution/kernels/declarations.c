/* Every op of convolution. All checking of shapes is here, and none is in the kernels. */
#include <pyffiops.h>

PFO_PLUGIN(convolution, "0.1.0");

#define IMAGES "T[*B, C, H, W]"
#define FILTERS "T[O, G, KH, KW]"

/* The places for a window that spans `span` pixels along axis `i`, which has `length` of them. */
#define PLACES(length, span, i) "(" length " + 2*padding[" #i "] - " span ") // stride[" #i "] + 1"
#define FITS(length, span, i)                                                                      \
    length " > 0 and stride[" #i "] > 0 and padding[" #i "] >= 0 and " span " <= " length          \
           " + 2*padding[" #i "]"

#define HEIGHT "(dilation[0] * (KH - 1) + 1)"
#define WIDTH "(dilation[1] * (KW - 1) + 1)"
#define FEATURES "T[*B, O, " PLACES("H", HEIGHT, 0) ", " PLACES("W", WIDTH, 1) "]"
#define CONV_OPTIONS                                                                               \
    "stride: tuple[int, int] = (1, 1), padding: tuple[int, int] = (0, 0), "                        \
    "dilation: tuple[int, int] = (1, 1), groups: int = 1"
#define CONV_LIMITS                                                                                \
    "where groups > 0 and C == groups * G and O % groups == 0 and O > 0 and G > 0 and KH > 0 and " \
    "KW > 0 and dilation[0] > 0 and dilation[1] > 0 and " CONV_FITS
#define CONV_FITS FITS("H", HEIGHT, 0) " and " FITS("W", WIDTH, 1)

PFO_OP(conv2d,
       "(x: " IMAGES ", weight: " FILTERS ", bias: T[O] | None = None, " CONV_OPTIONS ") -> "
       "(y: " FEATURES ") " CONV_LIMITS,
       "Correlate images with filters, as torch.nn.functional.conv2d does.");
PFO_OP(conv2d_backward,
       "(d_y: " FEATURES ", x: " IMAGES ", weight: " FILTERS ", " CONV_OPTIONS ") -> "
       "(d_x: " IMAGES " | None, d_weight: " FILTERS " | None, d_bias: T[O] | None) " CONV_LIMITS,
       "The gradient of conv2d. What nothing needs is left out.");
PFO_GRAD(conv2d, conv2d_backward);
PFO_JVP(conv2d, conv2d, "x=t_x, bias=t_bias, t_y=y"); /* for fixed weights, it is linear */
PFO_AUTOCAST(conv2d, lower);
PFO_BATCHED(conv2d, B);

#define POOLED "T[*B, C, " PLACES("H", "size[0]", 0) ", " PLACES("W", "size[1]", 1) "]"
#define POOL_OPTIONS                                                                               \
    "kind: Literal['max', 'average'] = 'max', size: tuple[int, int] = (2, 2), "                    \
    "stride: tuple[int, int] = (2, 2), padding: tuple[int, int] = (0, 0)"
#define POOL_LIMITS                                                                                \
    "where size[0] > 0 and size[1] > 0 and 2*padding[0] <= size[0] and 2*padding[1] <= size[1] "   \
    "and " POOL_FITS
#define POOL_FITS FITS("H", "size[0]", 0) " and " FITS("W", "size[1]", 1)

PFO_OP(pool2d, "(x: " IMAGES ", " POOL_OPTIONS ") -> (y: " POOLED ") " POOL_LIMITS,
       "Return each window's largest element, or its average, in which padding counts as zeros.");
PFO_OP(pool2d_backward,
       "(d_y: " POOLED ", y: " POOLED ", x: " IMAGES ", " POOL_OPTIONS ") -> "
       "(d_x: " IMAGES ") " POOL_LIMITS,
       "The gradient of pool2d.");
PFO_GRAD(pool2d, pool2d_backward);
PFO_BATCHED(pool2d, B);
PFO_BATCHED(pool2d_backward, B);
