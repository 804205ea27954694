"""Quantize the matrices of a checkpoint with libquant, on the GPU if there is one.

GGUF formats are written as a .gguf file, and the others as a .safetensors file. This is
`pyffiops quantize --bare`: it writes tensors, not a model that another tool can run.
"""

import argparse
import signal
import sys
from pathlib import Path

import pyffiops
from pyffiops.quant.command import quantize
from pyffiops.quant.files.outputs import IfExists
from pyffiops.quant.layouts.bare import FORMATS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source",
        nargs="?",
        default="distilbert/distilgpt2",
        help="a .safetensors file or folder, or a Hugging Face model (default: %(default)s)",
    )
    parser.add_argument("--format", choices=FORMATS, default="q8_0", help="default: %(default)s")
    parser.add_argument("-o", "--output", type=Path, help="default: NAME-FORMAT in this folder")
    parser.add_argument("--force", action="store_true", help="replace an output that differs")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a partial file is removed
    try:
        arguments = options.source, options.format, options.output
        if_exists: IfExists = "replace" if options.force else "compare"
        print(quantize(*arguments, device=options.device, is_bare=True, if_exists=if_exists))
    except (OSError, pyffiops.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
