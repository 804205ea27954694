"""Time what a quantized layer's Python adds to its op's call, beside what nn.Linear adds."""

import argparse
import timeit
from typing import Any

import torch

import pyffiops
from pyffiops import quant

CALLS = 200
OP_CALLS = {
    "dense": "linear(x, weight, bias)",
    "q4_0": "ops.linear_q4_0(x, weight, bias)",
    "nf4": "ops.linear_nf4_rounded(x, weight, scales, 8, bias)",
    "fp8": "ops.linear_fp8(x, weight, scales, bias)",
}


def timers(name: str, device: str) -> list[timeit.Timer]:
    """For the layer, and for its op on plain tensors."""
    layer: Any = torch.nn.Linear(64, 8, device=device)
    names = {"x": torch.ones(1, 64, device=device), "bias": layer.bias, "weight": layer.weight}
    if name != "dense":
        layer = quant.Linear.from_linear(layer, name)
        weight = layer.packed.clone()
        weight = weight.view(torch.float8_e4m3fn).view(8, 64) if name == "fp8" else weight
        names |= {"weight": weight, "scales": layer.scales}
    ops, linear = pyffiops.register("libquant.so"), torch.nn.functional.linear
    scope = names | {"layer": layer, "ops": ops, "linear": linear}
    return [timeit.Timer(call, globals=scope) for call in ("layer(x)", OP_CALLS[name])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=101)
    options = parser.parse_args()
    contenders = {name: timers(name, options.device) for name in OP_CALLS}
    with torch.no_grad():
        rounds = [
            [[timer.timeit(CALLS) for timer in pair] for pair in contenders.values()]
            for _ in range(options.rounds)
        ]
    least = (torch.tensor(rounds).amin(0) * 1e6 / CALLS).tolist()
    print("| weights | layer, µs | op, µs | added |\n|---|--:|--:|--:|")
    for name, (layer, op) in zip(contenders, least, strict=True):
        print(f"| {name} | {layer:.2f} | {op:.2f} | {layer - op:.2f} |")


if __name__ == "__main__":
    main()
