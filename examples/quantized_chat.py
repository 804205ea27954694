"""Quantizes a small chat model, runs it on libquant, and compares it with the original.

Needs `pip install 'pyffiops[models]'`.
"""

import argparse
import copy
import math
import signal
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

from pyffiops import quant
from pyffiops.quant.command import quantize
from pyffiops.quant.files.outputs import IfExists


def perplexity(model: Any, tokens: torch.Tensor, window: int = 256) -> float:
    total = 0.0
    for start in range(0, len(tokens) - 1, window):
        piece = tokens[start : start + window + 1]
        logits = model(piece[None, :-1]).logits[0].float()
        total += torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum").item()
    return math.exp(total / (len(tokens) - 1))


def tokens_a_second(model: Any, prompt: Any, count: int) -> float:
    start = time.perf_counter()
    quant.generate(model, **prompt, max_new_tokens=count, do_sample=False, eos_token_id=None).cpu()
    return count / (time.perf_counter() - start)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder")
    add("--format", default="nf4", help="nf4 and fp8 are saved; q8_0 and the like stay in memory")
    add(
        "-o", "--output", type=Path, help="default: NAME-nf4-calibrated or NAME-fp8, in this folder"
    )
    add(
        "--calibrate",
        type=Path,
        help="text for nf4 (default: Python's manual, less what is scored)",
    )
    add("--force", action="store_true", help="replace an output that differs")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--prompt", default="What is the capital of France, and what is it known for?")
    add("--text", type=Path, help="for perplexity (default: Python's own manual)")
    add("--tokens", type=int, default=1024, help="how much of the text to score")
    add("--generate", type=int, default=48, help="the length of the answer, in tokens")
    options = parser.parse_args()
    if options.tokens < 2 or options.generate < 1:
        parser.error("--tokens must be at least 2, and --generate at least 1")
    if options.output and options.format not in ("nf4", "fp8"):
        parser.error("--output needs --format nf4 or fp8")
    if options.calibrate and options.format != "nf4":
        parser.error("--calibrate needs --format nf4")
    if options.device == "auto":
        options.device = "cuda" if torch.cuda.is_available() else "cpu"
    return options


def save_quantized(options: argparse.Namespace, scored: str) -> Path:
    name = "nf4-calibrated" if options.format == "nf4" else options.format
    folder: Path = options.output or Path(f"{Path(options.model).resolve().name}-{name}")
    if_exists: IfExists = "replace" if options.force else "compare"
    settings: dict[str, Any] = {"device": options.device, "if_exists": if_exists}
    with tempfile.TemporaryDirectory() as scratch:
        if options.format == "nf4":
            paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
            manual = Path(scratch, "manual.txt")
            manual.write_text(
                "\n\n".join(each for each in paragraphs if each not in scored), "utf-8"
            )
            settings |= {"calibrate": options.calibrate or manual, "calibration_tokens": 4096}
        print(quantize(options.model, options.format, folder, **settings))
    return folder


def load_both(options: argparse.Namespace, scored: str) -> tuple[Any, Any]:
    load: Any = transformers.AutoModelForCausalLM.from_pretrained
    if options.format not in ("nf4", "fp8"):
        original = load(options.model).to(options.device)
        return original, quant.quantize_(copy.deepcopy(original), options.format)
    folder = save_quantized(options, scored)
    return load(options.model).to(options.device), quant.from_pretrained(folder).to(options.device)


def main(options: argparse.Namespace) -> None:
    text = options.text.read_text("utf-8-sig") if options.text else topics["execmodel"]
    original, packed = load_both(options, text)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    encoded = tokenizer(text, truncation=True, max_length=options.tokens)["input_ids"]
    if len(encoded) < 2:
        raise ValueError("the text must have at least two tokens")
    tokens, question = torch.tensor(encoded, device=options.device), options.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": question}]
        question = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    prompt = tokenizer(question, return_tensors="pt", add_special_tokens=False).to(options.device)

    models = {str(original.dtype).removeprefix("torch."): original, options.format: packed}
    rounds = [
        {name: tokens_a_second(model, prompt, options.generate) for name, model in models.items()}
        for _ in range(3)
    ]
    print(f"\n{'weights':9}{'MB':>8}{'tokens/s':>10}{'perplexity':>12}")
    for name, model in models.items():
        size, speed = model.get_memory_footprint() / 1e6, max(each[name] for each in rounds)
        print(f"{name:9}{size:8.1f}{speed:10.1f}{perplexity(model, tokens):12.2f}")
    print(f"\n> {options.prompt}")
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    quant.generate(
        packed, **prompt, max_new_tokens=options.generate, do_sample=False, streamer=streamer
    )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a partial folder is removed
    try:
        with torch.no_grad():
            main(parse_options())
    except (OSError, ValueError, quant.CheckpointError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
