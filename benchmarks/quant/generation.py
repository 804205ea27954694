"""Time `quant.generate` beside `model.generate` on a GPU, with Llama 8B's shapes."""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from pyffiops import quant


def llama_8b(layers: int) -> Any:
    sizes: Any = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
    config = transformers.LlamaConfig(num_hidden_layers=layers, num_key_value_heads=8, **sizes)
    auto: Any = transformers.AutoModelForCausalLM
    with torch.device("cuda"):
        return auto.from_config(config, dtype=torch.bfloat16).eval()


def timed(generate: Callable[..., torch.Tensor], count: int) -> tuple[torch.Tensor, float]:
    """Return the new tokens, and how many came in a second of the whole call."""
    prompt = torch.arange(3, 35, device="cuda")[None]
    torch.cuda.synchronize()
    start = time.perf_counter()
    tokens = generate(prompt, max_new_tokens=count, do_sample=False, eos_token_id=None).cpu()
    return tokens[0, 32:], count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=["nf4", "q4_0", "fp8", "dense"])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=512, help="to generate from a graph")
    parser.add_argument("--plain-tokens", type=int, default=64, help="to generate without one")
    options = parser.parse_args()
    dense = llama_8b(options.layers)
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}\n")
    print("| weights | model.generate, tokens/s | quant.generate | ratio | same first tokens |")
    print("|---|--:|--:|--:|--:|")
    for name in options.formats:
        model = dense
        if name != "dense":
            model = quant.quantize_(copy.deepcopy(dense), name, skip=["lm_head"])
        graphed = partial(quant.generate, model)
        for _ in range(2):  # cuDNN plans attention for each length when it first meets it
            theirs, slow = timed(model.generate, options.plain_tokens)
            ours, fast = timed(graphed, options.tokens)
        same = int((ours[: len(theirs)] == theirs).cumprod(0).sum())
        cells = f"{slow:.1f} | {fast:.1f} | {fast / slow:.2f} | {same} of {len(theirs)}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
