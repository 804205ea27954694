"""Time libquant's products on the CPU, beside ggml, bitsandbytes and torch.

To hold both libquant and ggml to AVX2, set PYFFIOPS_QUANT_ISA=avx2 and give ggml's avx2 build.
"""

import argparse
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from cpu import gaussian, keep_freed_memory
from cpu_peers import Ggml, Layer, bnb_layer, torch_int4_layer
from results import OURS, Work, argument_parser

import pyffiops

FORMATS = ["q4_0", "nf4", "nf4_rounded", "q8_0", "q4_k", "q6_k", "fp8"]
OTHER_FORMATS = ["q4_1", "q5_0", "q5_1", "mxfp4", "q5_k"]
BESIDE_BNB = FORMATS[:3]
REPACKED = ["q4_0", "q4_k", "mxfp4"]  # the ones that ggml repacks on x86
MODES = ["int8", "bfloat16", "backward", "float32"]


class Products:
    """The contenders for one shape of W. Each of MODES is a method."""

    def __init__(self, quant: Any, ggml: Ggml, N: int, K: int) -> None:
        self.quant, self.ggml, self.N, self.K = quant, ggml, N, K
        self.w = torch.from_numpy(gaussian(N, K))
        self.encoded = cache(self.encode)
        self.bnb = cache(lambda training: bnb_layer(self.w.bfloat16(), training=training))
        self.torch_int4 = torch_int4_layer(N, K)

    def encode(self, name: str) -> Any:
        if name == "fp8":
            return self.quant.quantize_rows(self.w, dtype=torch.float8_e4m3fn)
        return getattr(self.quant, f"quantize_{name}")(self.w)

    def arguments(self, name: str, features: object) -> tuple[Any, ...]:
        if name.startswith("nf4"):
            return (*self.encoded("nf4"), features)
        return tuple(self.encoded(name)) if name == "fp8" else (self.encoded(name),)

    def fused(self, name: str) -> Layer:
        weights = self.arguments(name, self.N)
        op: Callable[..., torch.Tensor] = getattr(self.quant, f"linear_{name}")
        return lambda x: op(x, *weights)

    def decoded(self, name: str, dtype: torch.dtype) -> Layer:
        """libquant's decoder, into memory that it has used before, and torch's dense product."""
        op = getattr(
            self.quant, "dequantize_" + name.removesuffix("_rounded").replace("fp8", "rows")
        )
        w = self.w.to(dtype, copy=True)
        decode = partial(op, *self.arguments(name, [self.N, self.K]), dtype=dtype, out=w)
        return lambda x: torch.nn.functional.linear(x, decode())

    def int8(self, name: str, x: torch.Tensor) -> dict[str, Work]:
        weight = self.encoded(name).numpy()
        work = {OURS: partial(getattr(self.quant, f"linear_{name}_int8"), x.numpy(), weight)}
        peers = {"ggml": False} | ({"ggml repacked": True} if name in REPACKED else {})
        exact = self.fused(name)(x).numpy()
        product = partial(self.ggml.product, name, x.numpy(), weight)
        contenders = work | {peer: product(repacked=peers[peer]) for peer in peers}
        for who, run in contenders.items():
            assert np.linalg.norm(run() - exact) < 0.02 * np.linalg.norm(exact), f"{who} is wrong"
        return dict(contenders)

    def float32(self, name: str, x: torch.Tensor) -> dict[str, Work]:
        layers = {OURS: self.fused(name), "decoded": self.decoded(name, x.dtype)}
        if name == "fp8":
            layers["dense"] = partial(torch.nn.functional.linear, weight=self.w.to(x.dtype))
        return {who: partial(layer, x) for who, layer in layers.items()}

    def bfloat16(self, name: str, x: torch.Tensor) -> dict[str, Work]:
        x = x.bfloat16()
        peers = {"bnb": self.bnb(False), "torch int4": self.torch_int4}
        peers = peers if name in BESIDE_BNB else {}
        return self.float32(name, x) | {who: partial(layer, x) for who, layer in peers.items()}

    def backward(self, name: str, x: torch.Tensor) -> dict[str, Work]:
        """Forward and backward in bfloat16. torch's int4 product has no gradient."""
        x, d_y = x.bfloat16().requires_grad_(), torch.randn(len(x), self.N).bfloat16()
        layers = {OURS: self.fused(name), "decoded": self.decoded(name, x.dtype)}
        layers |= {"bnb": self.bnb(True)} if name in BESIDE_BNB else {}

        def step(layer: Layer) -> object:
            return torch.autograd.grad(layer(x), x, d_y)

        return {who: partial(step, layer) for who, layer in layers.items()}

    def contests(self, options: argparse.Namespace) -> Iterator[tuple[str, dict[str, Work]]]:
        for mode in options.modes:
            for name in options.formats:
                kind = gguf.GGMLQuantizationType.__members__.get(name.upper())
                if self.K % gguf.GGML_QUANT_SIZES[kind][0] if kind else mode == "int8":
                    continue
                for rows in options.rows:
                    if re.search(options.only, title := f"{mode} | {name} | {rows}"):
                        x = torch.from_numpy(gaussian(rows, self.K))
                        yield title, getattr(self, mode)(name, x)


def best_times(work: dict[str, Work], options: argparse.Namespace) -> dict[str, float]:
    """Each contender's least time, as they take turns. On one thread that is its CPU time."""
    clock = time.thread_time if options.threads == 1 else time.perf_counter
    other_layers = torch.ones(2**25 if options.cold else 1)
    best = dict.fromkeys(work, float("inf"))
    for _ in range(options.rounds):
        for who, run in work.items():
            if options.threads > 1:  # lets the last contender's threads stop spinning
                time.sleep(0.02)
            turn_ends = time.perf_counter() + 0.02
            while time.perf_counter() < turn_ends:
                other_layers.max()
                start = clock()
                run()
                best[who] = min(best[who], clock() - start)
    return best


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--ggml", type=Path, required=True, help="a folder from build_ggml.sh")
    parser.add_argument("--threads", type=int, default=1, help="for every contender")
    parser.add_argument("--shape", type=int, nargs=2, default=[4096, 4096], metavar=("N", "K"))
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 512])
    parser.add_argument("--formats", nargs="+", choices=FORMATS + OTHER_FORMATS, default=FORMATS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--cold", action="store_true", help="evict the weights before each call")
    options = parser.parse_args()
    keep_freed_memory()
    pyffiops.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    ggml = Ggml(options.ggml, options.threads)
    products = Products(pyffiops.register(options.library), ggml, *options.shape)
    load = os.getloadavg()[0]
    print(f"W is {products.N} x {products.K}, threads: {options.threads}, load: {load:.1f}\n")
    print("| x | format | rows | ms | peer's time / libquant's |\n|---|---|--:|--:|---|")
    results = {}
    for title, work in products.contests(options):
        results[title] = seconds = best_times(work, options)
        peers = sorted(set(seconds) - {OURS}, key=seconds.__getitem__)
        ratios = ", ".join(f"{who} {seconds[who] / seconds[OURS]:.2f}" for who in peers)
        print(f"| {title} | {seconds[OURS] * 1e3:.3g} | {ratios} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
