"""Quantization-aware training of a small LSTM, with one plugin under both torch and JAX.

The network reads a sequence of symbols and must repeat each one two steps later. Its weights and
gates are rounded to a few bits in every forward pass. Needs torch and jax.
"""

import argparse
from typing import Any

import jax
import numpy as np
import torch

import pyffiops

quant = pyffiops.register("quant")
SYMBOLS, HIDDEN, LENGTH, DELAY, BATCH = 4, 24, 8, 2, 32
WEIGHT_STEP, WEIGHT_LEVELS, GATE_BITS = 1 / 16, (-32, 31), 6
LEARNING_RATE, MOMENTUM = 0.5, 0.9

Weights = dict[str, Any]


def initial_weights() -> Weights:
    random = np.random.default_rng(0)
    shapes = {
        "input": (SYMBOLS, 4 * HIDDEN),
        "state": (HIDDEN, 4 * HIDDEN),
        "bias": (4 * HIDDEN,),
        "output": (HIDDEN, SYMBOLS),
    }
    return {name: 0.3 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def batch(step: int) -> Any:
    """Return one-hot symbols, as (time, batch, symbol)."""
    symbols = np.random.default_rng(step + 1).integers(SYMBOLS, size=(LENGTH, BATCH))
    return np.eye(SYMBOLS, dtype=np.float32)[symbols]


def loss_of(weights: Weights, x: Any, zeros: Any, matmul: Any, log_softmax: Any) -> Any:
    """The model, written once: the ops take either framework's arrays."""
    w = {k: quant.fake_quantize(v, WEIGHT_STEP, 0, *WEIGHT_LEVELS) for k, v in weights.items()}
    h, c, total = zeros, zeros, 0.0
    for t in range(LENGTH):
        xg, hg = matmul(x[t], w["input"]), matmul(h, w["state"])
        h, c, _ = quant.lstm_cell(xg, hg, c, w["bias"], bits=GATE_BITS)
        if t >= DELAY:
            total -= (log_softmax(matmul(h, w["output"]), -1) * x[t - DELAY]).sum()
    return total / (BATCH * (LENGTH - DELAY))


def torch_loss(weights: Weights, step: int, precision: torch.dtype) -> Any:
    def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a.to(precision) @ b.to(precision)).float()

    x = weights["bias"].new_tensor(batch(step))
    return loss_of(weights, x, x.new_zeros(BATCH, HIDDEN), matmul, torch.log_softmax)


@jax.jit
@jax.value_and_grad
def jax_loss_and_gradients(weights: Weights, x: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        zeros = jax.numpy.zeros((BATCH, HIDDEN))
        return loss_of(weights, x, zeros, jax.numpy.matmul, jax.nn.log_softmax)


def torch_weights(device: str) -> Weights:
    start = initial_weights()
    return {k: torch.tensor(v, device=device, requires_grad=True) for k, v in start.items()}


def gradient_difference(device: str) -> float:
    """Return the largest difference between the frameworks, relative to the largest gradient."""
    weights = torch_weights(device)
    torch_loss(weights, 0, torch.float32).backward()
    _, theirs = jax_loss_and_gradients(initial_weights(), batch(0))
    pairs = [(weights[name].grad.cpu().numpy(), np.asarray(theirs[name])) for name in weights]
    return float(max(abs(a - b).max() / abs(a).max() for a, b in pairs))


def train_with_torch(steps: int, device: str) -> tuple[list[float], int]:
    """Multiply in float16, with loss scaling. Return the losses, and how many steps overflowed."""
    weights = torch_weights(device)
    optimizer = torch.optim.SGD(weights.values(), LEARNING_RATE, MOMENTUM)
    losses, scale, skipped = [], 2.0**24, 0
    for step in range(steps):
        optimizer.zero_grad()
        loss = torch_loss(weights, step, torch.float16)
        (loss * scale).backward()
        found_inf = loss.new_zeros(1)
        quant.unscale_([w.grad for w in weights.values()], loss.new_tensor([1 / scale]), found_inf)
        if found_inf.item():
            scale, skipped = scale / 2, skipped + 1
        else:
            optimizer.step()
        losses.append(loss.item())
    return losses, skipped


def train_with_jax(steps: int) -> list[float]:
    weights, losses = initial_weights(), []
    velocity = jax.tree.map(np.zeros_like, weights)
    for step in range(steps):
        loss, gradients = jax_loss_and_gradients(weights, batch(step))
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
        weights = jax.tree.map(lambda w, v: w - LEARNING_RATE * v, weights, velocity)
        losses.append(float(loss))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    with jax.default_device(jax.devices(options.device)[0]):
        print(f"gradients differ by {gradient_difference(options.device):.1e}")
        losses, skipped = train_with_torch(options.steps, options.device)
        print(f"torch: loss {losses[0]:.3f} -> {losses[-1]:.3f}, {skipped} steps overflowed")
        losses = train_with_jax(options.steps)
        print(f"jax: loss {losses[0]:.3f} -> {losses[-1]:.3f}")


if __name__ == "__main__":
    main()
