"""Chooses a layout for a source and a format, and writes it."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyffiops.quant import plans
from pyffiops.quant.calibration import text
from pyffiops.quant.encoders import Encoders
from pyffiops.quant.files.checkpoints import (
    ADAPTER_CONFIG,
    Checkpoint,
    is_gguf,
    open_checkpoint,
    open_tensors,
)
from pyffiops.quant.files.outputs import IfExists
from pyffiops.quant.files.tensors import BLOCKS, CheckpointError
from pyffiops.quant.layouts import bare, llama_cpp

FOLDER_FORMATS = ["nf4", "fp8"]


def quantize(
    source: str,
    format_name: str,
    output: Path | None = None,
    *,
    device: str = "auto",
    keep: Sequence[re.Pattern[str]] = (),
    imatrix: Path | None = None,
    double_quant: bool = False,
    calibrate: Path | None = None,
    calibration_tokens: int | None = None,
    is_bare: bool = False,
    if_exists: IfExists = "refuse",
    **choice: str | None,
) -> str:
    """Quantize a checkpoint, and return a summary. `choice` holds any of `HUB_OPTIONS`."""
    formats = bare.FORMATS if is_bare else [*FOLDER_FORMATS, *llama_cpp.FORMATS]
    if format_name not in formats:
        hint = " (it needs --bare)" if format_name in bare.FORMATS else ""
        raise CheckpointError(f"unknown format {format_name!r}{hint}; use {', '.join(formats)}")
    if imatrix and (is_bare or format_name in FOLDER_FORMATS):
        raise CheckpointError("--imatrix is only for GGUF models")
    if double_quant and (is_bare or format_name != "nf4"):
        raise CheckpointError("--double-quant is only for nf4 models")
    if calibrate and (is_bare or format_name != "nf4"):
        raise CheckpointError("--calibrate is only for nf4 models; GGUF ones take --imatrix")
    if calibration_tokens is not None and not calibrate:
        raise CheckpointError("--calibration-tokens needs --calibrate")
    sample = text.read(calibrate, calibration_tokens) if calibrate else None
    if choice.get("revision") and Path(source).expanduser().exists():
        raise CheckpointError(f"--revision is for a model on the Hub, but {source} is local")
    if not is_bare:
        _check_kind(source, format_name, bool(choice.get("gguf_file")))

    encoders = Encoders(device)
    checkpoint = (open_tensors if is_bare else open_checkpoint)(source, **choice)
    _refuse_quantized(checkpoint)
    for pattern in keep:
        if not any(pattern.search(tensor.name) for tensor in checkpoint.tensors):
            raise CheckpointError(f"--keep {pattern.pattern} matches no tensor of {source}")
    request = plans.Request(checkpoint, format_name, encoders, keep)
    if is_bare:
        plan = bare.plan(request)
    elif format_name in FOLDER_FORMATS:
        from pyffiops.quant.layouts import folders  # which imports torch

        _check_adapter(checkpoint, format_name)
        plan = folders.plan(request, double_quant, sample)
    else:
        plan = llama_cpp.plan(request, imatrix)
    output = output or Path(f"{checkpoint.name}-{format_name}{plan.suffix}")
    inputs = [path for path in (imatrix, calibrate) if path]
    return plans.carry_out(request, plan, output, if_exists, inputs)


def _check_kind(source: str, format_name: str, names_gguf_file: bool) -> None:
    """Refuse a format that does not suit the source, before anything is downloaded."""
    if names_gguf_file or is_gguf(source):
        if format_name in FOLDER_FORMATS:
            raise CheckpointError(
                f"{format_name} needs a transformers model, but {source} is GGUF; "
                f"use {', '.join(llama_cpp.FORMATS)}"
            )
    elif format_name not in FOLDER_FORMATS:
        if source.endswith(".gguf") and not Path(source).expanduser().exists():
            raise CheckpointError(f"{source} does not exist")
        raise CheckpointError(
            f"{format_name} needs a GGUF file, and {source} is not one. Name one inside it with "
            "--gguf-file, or make one with llama.cpp's convert_hf_to_gguf.py. For a model that "
            "transformers runs, use nf4 or fp8."
        )


def _check_adapter(checkpoint: Checkpoint, format_name: str) -> None:
    """An adapter is copied with the other files, if transformers then applies it as before."""
    if not (checkpoint.folder() / ADAPTER_CONFIG).exists():
        return
    if checkpoint.repository:
        raise CheckpointError(
            f"{checkpoint.source} holds both weights and an adapter. From the Hub, transformers "
            "ignores those weights and applies the adapter to its base model. Quantize that model."
        )
    if format_name == "fp8":
        raise CheckpointError(
            f"{checkpoint.source} has an adapter, which transformers cannot apply to fp8 layers. "
            "Merge it into the model first, or use nf4."
        )


def _refuse_quantized(checkpoint: Checkpoint) -> None:
    for tensor in checkpoint.tensors:
        if tensor.kind in BLOCKS or tensor.kind.startswith("float8"):
            raise CheckpointError(f"{tensor.name} is already quantized, as {tensor.kind}")
        if tensor.name.endswith((".absmax", ".SCB", ".qweight", ".weight_packed")):
            raise CheckpointError(f"{checkpoint.source} is already quantized: it has {tensor.name}")
