"""`pyffiops quantize`."""

import argparse
import re
import signal
import sys
from pathlib import Path


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="MODEL", help="a folder, a Hugging Face name or a .gguf file")
    add(
        "--format",
        required=True,
        type=str.lower,
        help="nf4 or fp8 for a transformers model; q4_k_m, q5_k_m, q6_k, q8_0, q4_0, q4_1, q5_0, "
        "q5_1 or mxfp4 for a GGUF one",
    )
    add("-o", "--output", type=Path, help="default: NAME-FORMAT in this folder")
    add("--force", action="store_true", help="replace an existing output, but never the source")
    add("--exist-ok", action="store_true", help="accept an existing output if it is identical")
    add("--revision", help="a branch, tag or commit of a model on the Hub")
    add("--subfolder", metavar="PATH", help="where the model is in its folder or repository")
    add("--variant", metavar="NAME", help="read model.NAME.safetensors, for a NAME such as fp16")
    add("--gguf-file", metavar="NAME", help="read this GGUF file of the folder or repository")
    add(
        "--keep",
        metavar="REGEX",
        type=_pattern,
        action="append",
        default=[],
        help="leave alone the tensors whose names hold a match; may be repeated",
    )
    add("--imatrix", metavar="FILE", type=Path, help="llama-imatrix's output, for a GGUF model")
    add(
        "--calibrate",
        metavar="TEXT_FILE",
        type=Path,
        help="with nf4, round so that the model's results on this text change least",
    )
    add("--calibration-tokens", metavar="N", type=int, help="the most to use (default: 32768)")
    add("--double-quant", action="store_true", help="with nf4, quantize the scales too")
    add("--bare", action="store_true", help="write only tensors, from any .safetensors file")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")


def run(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a partial file is removed
    try:
        from pyffiops.quant.command import quantize

        summary = quantize(
            arguments.source,
            arguments.format,
            arguments.output,
            device=arguments.device,
            keep=arguments.keep,
            imatrix=arguments.imatrix,
            double_quant=arguments.double_quant,
            calibrate=arguments.calibrate,
            calibration_tokens=arguments.calibration_tokens,
            is_bare=arguments.bare,
            if_exists="replace"
            if arguments.force
            else "compare"
            if arguments.exist_ok
            else "refuse",
            revision=arguments.revision,
            subfolder=arguments.subfolder,
            variant=arguments.variant,
            gguf_file=arguments.gguf_file,
        )
    except ModuleNotFoundError as error:
        extra = "models" if error.name in ("torch", "transformers") else "quant"
        raise ImportError(f"{error}. It comes with: pip install 'pyffiops[{extra}]'") from error
    print(summary)
    return 0
