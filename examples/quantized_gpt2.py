"""Runs distilgpt2 on quantized weights, and compares its size, speed and perplexity with float32.

Needs torch and transformers. `python quantized_gpt2.py -h` lists the options.
"""

import argparse
import copy
import math
import statistics
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

import pyffiops

quant = pyffiops.register("quant")
FORMATS = ("q8_0", "q4_0", "nf4")


class QuantizedLinear(torch.nn.Module):
    """A linear layer that keeps only the encoded weights. `weight` has a row for each output."""

    blocks: torch.Tensor
    absmax: torch.Tensor

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, encoding: str) -> None:
        super().__init__()
        self.encoding, self.features, self.bias = encoding, len(weight), bias
        if encoding == "nf4":
            blocks, absmax = quant.quantize_nf4(weight.detach())
            self.register_buffer("absmax", absmax)
        else:
            blocks = getattr(quant, f"quantize_{encoding}")(weight.detach())
        self.register_buffer("blocks", blocks)

    def forward(self, x: torch.Tensor) -> Any:
        if self.encoding == "nf4":
            return quant.linear_nf4(x, self.blocks, self.absmax, self.features, self.bias)
        return getattr(quant, f"linear_{self.encoding}")(x, self.blocks, self.bias)


class TiedEmbedding(torch.nn.Module):
    """Looks tokens up in the output layer's q8_0 rows, as GPT-2 shares the two matrices."""

    def __init__(self, head: QuantizedLinear) -> None:
        super().__init__()
        self.head = head

    def forward(self, tokens: torch.Tensor) -> Any:
        return quant.dequantize_q8_0(self.head.blocks[tokens])


def quantized(model: Any, encoding: str) -> Any:
    """Return a copy whose layers are in `encoding`. The vocabulary is always q8_0."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Conv1D):
                setattr(parent, name, QuantizedLinear(layer.weight.T, layer.bias, encoding))
    model.lm_head = QuantizedLinear(model.lm_head.weight, None, "q8_0")
    model.transformer.wte = TiedEmbedding(model.lm_head)
    return model


def perplexity(model: Any, tokens: torch.Tensor, window: int = 256) -> float:
    total, count = 0.0, 0
    for start in range(0, len(tokens) - 1, window):
        piece = tokens[start : start + window + 1]
        logits = model(piece[None, :-1]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum").item()
        count += len(piece) - 1
    return math.exp(total / count)


def tokens_a_second(model: Any, prompt: torch.Tensor, count: int) -> float:
    """Decode greedily, one token at a time."""
    step = model(prompt[None])
    token = int(step.logits[0, -1].argmax())
    start = time.perf_counter()
    for _ in range(count):
        step = model(prompt.new_tensor([[token]]), past_key_values=step.past_key_values)
        token = int(step.logits[0, -1].argmax())
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2, or its folder")
    parser.add_argument("--text", type=Path, help="for perplexity (default: Python's own manual)")
    parser.add_argument("--tokens", type=int, default=2048, help="how much of the text to score")
    parser.add_argument("--generate", type=int, default=32, help="tokens to decode in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.tokens < 2 or options.generate < 1 or options.rounds < 1:
        parser.error("--tokens must be at least 2, and --generate and --rounds at least 1")

    text = options.text.read_text() if options.text else topics["execmodel"] + topics["objects"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    encoded = tokenizer(text, truncation=True, max_length=options.tokens)["input_ids"]
    if len(encoded) < 2:
        parser.error("the text must have at least two tokens")
    tokens = torch.tensor(encoded, device=options.device)
    original: Any = transformers.GPT2LMHeadModel.from_pretrained(options.model)
    models = {"float32": original.float().eval().to(options.device)}
    models |= {encoding: quantized(original, encoding) for encoding in FORMATS}

    with torch.inference_mode():
        speeds: dict[str, list[float]] = {name: [] for name in models}
        for _ in range(options.rounds):
            for name, model in models.items():
                speeds[name].append(tokens_a_second(model, tokens[:8], options.generate))
        print(f"{'weights':8}{'MB':>8}{'tokens/s':>10}{'perplexity':>12}")
        for name, model in models.items():
            size = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) / 1e6
            speed = statistics.median(speeds[name])
            print(f"{name:8}{size:8.1f}{speed:10.1f}{perplexity(model, tokens):12.2f}")


if __name__ == "__main__":
    main()
