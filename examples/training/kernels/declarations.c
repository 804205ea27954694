/* Every op of training. */
#include <pyffiops.h>

PFO_PLUGIN(training, "0.1.0");

PFO_OP(
    batch_norm,
    "(x: T[*S], running_mean: NoGrad[Mut[T[C]]], running_var: NoGrad[Mut[T[C]]], weight: T[C], "
    "bias: T[C], training: bool = False, momentum: float = 0.1, eps: float = 1e-5, *, "
    "axis: int = 1) -> (y: T[*S], mean: T[C], inverse_std: T[C]) "
    "where C == S[axis] and (not training or prod(S) > C)",
    "Normalise each channel. In training, use the batch's statistics and update the running ones.");
PFO_OP(batch_norm_backward,
       "(d_y: T[*S], x: T[*S], weight: T[C], mean: T[C], inverse_std: T[C], training: bool, "
       "axis: int) -> (d_x: T[*S] | None, d_weight: T[C] | None, d_bias: T[C] | None) "
       "where C == S[axis]",
       "The gradient of batch_norm. What nothing needs is left out.");
PFO_GRAD(batch_norm, batch_norm_backward);
PFO_AUTOCAST(batch_norm, float32);

PFO_OP(dropout, "(x: T[*S], p: float = 0.5, *, seed: Seed) -> (y: T[*S]) where 0 <= p <= 1",
       "Zero each element with probability p, and divide the others by 1 - p.");
PFO_OP(dropout_backward, "(d_y: T[*S], p: float, *, seed: Seed) -> (d_x: T[*S]) where 0 <= p <= 1",
       "The gradient of dropout.");
PFO_GRAD(dropout, dropout_backward);
/* With the same seed, each further derivative is one more dropout. */
PFO_JVP(dropout, dropout, "x=t_x, t_y=y");
PFO_GRAD(dropout_backward, dropout, "x=d_d_x, d_d_y=y");
PFO_JVP(dropout_backward, dropout, "x=t_d_y, t_d_x=y");

/* The count of steps is an array, so that a compiled step does not hold it as a constant. */
PFO_OP(adamw,
       "(params: list[Mut[T[*S]]], grads: list[T[*S]], means: list[Mut[T[*S]]], "
       "squares: list[Mut[T[*S]]], step: Mut[int32[()]], *, lr: float = 1e-3, beta1: float = 0.9, "
       "beta2: float = 0.999, eps: float = 1e-8, weight_decay: float = 0.01) "
       "where lr >= 0 and 0 <= beta1 < 1 and 0 <= beta2 < 1 and eps >= 0 and weight_decay >= 0",
       "Take one step of AdamW. Before the first, means, squares and step are zeros.");
