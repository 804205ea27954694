"""What an op costs in torch, JAX and Paddle, beside each one's usual way.

`python frameworks.py [torch] [jax] [paddle]`. It runs on the CPU with tiny arrays, which show the
overhead alone.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import timeit
from typing import Any

import pyffiops

ROUNDS = 501
"""Many short rounds, so that the median is of rounds that nothing interrupted."""

PLUGIN = r"""
PFO_OP(axpy, "(x: float32[*S], y: float32[*S], alpha: float = 1.0) -> (result: float32[*S])", "");
static int axpy(const PfoCall *call) {
    const float *x = pfo_data(call, 0), *y = pfo_data(call, 1);
    float alpha = (float)pfo_float(call, 2), *result = pfo_data(call, 3);
    for (int64_t i = 0; i < pfo_size(call, 0); i++) result[i] = alpha * x[i] + y[i];
    return PFO_OK;
}
PFO_KERNEL(axpy, cpu, "", axpy);
"""

HANDLER = r"""
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
static ffi::Error Axpy(Input x, Input y, float alpha, ffi::Result<Input> result) {
    const float *a = x.typed_data(), *b = y.typed_data();
    float *c = result->typed_data();
    for (size_t i = 0, n = x.element_count(); i < n; i++) c[i] = alpha * a[i] + b[i];
    return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    axpy, Axpy, ffi::Ffi::Bind().Arg<Input>().Arg<Input>().Attr<float>("alpha").Ret<Input>());
"""


def report(title: str, statements: dict[str, str], scope: dict[str, Any], number: int) -> None:
    """Time the contenders in turn. Ratios refer to the first."""
    timers = {name: timeit.Timer(code, globals=scope) for name, code in statements.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            times[name].append(timer.timeit(number) / number * 1e6)
    print(title)
    reference = statistics.median(next(iter(times.values())))
    for name, samples in times.items():
        median = statistics.median(samples)
        print(f"  {name:24}{median:8.2f} us {median / reference:6.2f} x")


def with_torch(axpy: pyffiops.Op) -> None:
    import torch

    quant: Any = pyffiops.register("quant")
    schema = "(Tensor x, Tensor y, float alpha) -> Tensor"
    custom = torch.library.custom_op(
        "bench::axpy", lambda x, y, alpha: axpy(x, y, alpha), mutates_args=(), schema=schema
    )
    custom.register_fake(lambda x, y, alpha: torch.empty_like(x))
    scope = {"custom": custom, "ours": pyffiops.to_torch(axpy), "plain": axpy, "x": torch.ones(8)}
    names = {"custom_op": "custom", "to_torch": "ours", "plain op": "plain"}
    report("torch, no grad", {k: f"{v}(x, x, 2.0)" for k, v in names.items()}, scope, 30)

    def keep(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    def backward(ctx: Any, d_y: Any) -> Any:
        return quant.fake_quantize_backward(d_y, *ctx.saved_tensors, ctx.scale), None

    custom = torch.library.custom_op(
        "bench::fake_quantize",
        lambda x, scale: quant.fake_quantize(x, scale),
        mutates_args=(),
        schema="(Tensor x, float scale) -> Tensor",
    )
    custom.register_autograd(backward, setup_context=keep)
    plain, x = quant.fake_quantize, torch.ones(8, requires_grad=True)
    scope = {"custom": custom, "ours": pyffiops.to_torch(plain), "plain": plain, "x": x}
    scope["d_y"] = torch.ones(8)

    def forward(ctx: Any, x: Any, scale: float) -> Any:
        ctx.save_for_backward(x)
        ctx.scale = scale
        return plain(x, scale)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("ByHand", (torch.autograd.Function,), methods)
    statements = {"autograd.Function": "by_hand(x, 0.1)", "plain op": "plain(x, 0.1)"}
    report("torch, recording", statements, {**scope, "by_hand": function.apply}, 30)
    statements = {k: f"{v}(x, 0.1).backward(d_y)" for k, v in names.items()}
    statements["torch's own x * y"] = "(x * d_y).backward(d_y)"
    report("torch, forward and backward", statements, scope, 5)


def chain(op: Any, length: int) -> Any:
    import jax

    def run(x: Any) -> Any:
        y = x
        for _ in range(length):
            y = op(x, y, 2.0)
        return y

    return jax.jit(run)


def with_jax(axpy: pyffiops.Op) -> None:
    import jax
    import numpy as np

    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O3", "-DNDEBUG", "-w", "-shared", "-fPIC"]
        command = [
            "c++",
            *flags,
            f"-I{jax.ffi.include_dir()}",
            "-xc++",
            "-",
            "-o",
            f"{folder}/h.so",
        ]
        subprocess.run(command, input=HANDLER, text=True, check=True)
        handler = jax.ffi.pycapsule(ctypes.CDLL(f"{folder}/h.so").axpy)  # type: ignore[no-untyped-call]
    jax.ffi.register_ffi_target("axpy", handler)

    def by_hand(x: Any, y: Any, alpha: float) -> Any:
        call: Any = jax.ffi.ffi_call("axpy", x)
        return call(x, y, alpha=np.float32(alpha))

    x = jax.numpy.ones(8)
    for length in (1, 100):
        hand, ours = chain(by_hand, length), chain(axpy, length)
        assert ours(x).tolist() == hand(x).tolist() == [1 + 2 * length] * 8
        statements = {
            "hand-written handler": "hand(x).block_until_ready()",
            "pyffiops": "ours(x).block_until_ready()",
        }
        report(f"jax.jit, {length} in a row", statements, {"hand": hand, "ours": ours, "x": x}, 20)
    statements = {
        "hand-written handler": "hand(x, x, 2.0).block_until_ready()",
        "plain op": "plain(x, x, 2.0).block_until_ready()",
        "to_jax": "ours(x, x, 2.0).block_until_ready()",
    }
    scope = {"hand": by_hand, "plain": axpy, "ours": pyffiops.to_jax(axpy), "x": x}
    report("jax, eager", statements, scope, 5)


def with_paddle(axpy: pyffiops.Op) -> None:
    import paddle

    scope = {"paddle": paddle, "ours": pyffiops.to_paddle(axpy), "plain": axpy}
    statements = {
        "paddle.add": "paddle.add(x, x)",
        "to_paddle": "ours(x, x, 2.0)",
        "plain op": "plain(x, x, 2.0)",
    }
    report("Paddle, no grad", statements, {**scope, "x": paddle.ones([8])}, 30)


if __name__ == "__main__":
    plugin = pyffiops.load_inline("bench", c=PLUGIN)
    for framework in sys.argv[1:] or ["torch", "jax"]:
        {"torch": with_torch, "jax": with_jax, "paddle": with_paddle}[framework](plugin.axpy)
