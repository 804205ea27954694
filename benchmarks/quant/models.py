"""Times a model in transformers on NF4 weights: libquant beside bitsandbytes, in bfloat16.

On the CPU it is SmolLM2-135M, on one thread. On the GPU it is random, in Llama 8B's shapes.
"""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import bitsandbytes
import peft
import torch
import transformers
from generation import llama_8b
from results import interleaved

import pyffiops
from pyffiops import quant


def original(device: str, layers: int) -> Any:
    auto: Any = transformers.AutoModelForCausalLM
    if device == "cpu":
        return auto.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.bfloat16)
    return llama_8b(layers)


def in_bitsandbytes(model: Any) -> Any:
    """What transformers makes with load_in_4bit, without the trip through a file."""
    modules: Any = bitsandbytes.nn
    for name, layer in list(model.model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            sizes, weight = (layer.in_features, layer.out_features), layer.weight.data
            options = {"quant_type": "nf4", "compress_statistics": False}
            packed = modules.Linear4bit(*sizes, False, torch.bfloat16, device="meta", **options)
            packed.weight = modules.Params4bit(weight, False, module=packed, **options)
            model.model.set_submodule(name, packed.to(weight.device))
    model.is_loaded_in_4bit = True
    return model.eval()


def process_prompt(model: Any, tokens: torch.Tensor) -> None:
    with torch.no_grad():
        model(tokens, logits_to_keep=1)


def generate(model: Any, tokens: torch.Tensor) -> None:
    model.generate(tokens[:, :1], min_new_tokens=16, max_new_tokens=16, do_sample=False)


def train(model: Any, optimizer: Any, tokens: torch.Tensor) -> None:
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def seconds(work: Callable[[torch.Tensor], None], tokens: torch.Tensor) -> float:
    clock = time.perf_counter if tokens.is_cuda else time.thread_time
    start = clock()
    work(tokens)
    if tokens.is_cuda:
        torch.cuda.synchronize()
    return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--layers", type=int, default=32, help="on the GPU")
    parser.add_argument("--tokens", type=int, nargs="+", default=[256], help="in a prompt or step")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    pyffiops.set_num_threads(1)
    dense = original(options.device, options.layers)
    makers: dict[str, Callable[[Any], Any]] = {
        "libquant": partial(quant.quantize_, format="nf4", skip=["lm_head"]),
        "bitsandbytes": in_bitsandbytes,
    }

    def race(task: str, work: dict[str, Any], count: int) -> None:
        tokens = torch.randint(3, 40000, (1, count), device=options.device)
        times = interleaved(
            {name: partial(seconds, each, tokens) for name, each in work.items()}, options.rounds
        )
        cells = ", ".join(f"{name} {each * 1e3:,.1f} ms" for name, each in times.items())
        print(f"| {task} | {cells} | {times['bitsandbytes'] / times['libquant']:.2f} |", flush=True)

    models = {name: make(copy.deepcopy(dense)) for name, make in makers.items()} | {"dense": dense}
    race("generating 16 tokens", {k: partial(generate, m) for k, m in models.items()}, 1)
    for count in options.tokens:
        race(
            f"a prompt of {count}",
            {k: partial(process_prompt, m) for k, m in models.items()},
            count,
        )
    steps = {}
    for name, make in makers.items():  # afresh, since inference repacks bitsandbytes' weights
        settings = peft.LoraConfig(r=16, target_modules="all-linear")
        model = peft.get_peft_model(make(copy.deepcopy(dense)), settings).train()
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
        steps[name] = partial(train, model, optimizer)
    for count in options.tokens:
        race(f"a QLoRA step on {count}", steps, count)


if __name__ == "__main__":
    main()
