"""A plan says what becomes of each tensor. Carrying it out holds one tensor at a time."""

import collections
import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pyffiops.quant.encoders import Encoders
from pyffiops.quant.files import companions
from pyffiops.quant.files.checkpoints import Checkpoint
from pyffiops.quant.files.outputs import IfExists, Output
from pyffiops.quant.files.tensors import FLOATS, Array, CheckpointError, Entry, Header, Tensor

_WEIGHTS = "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Request:
    checkpoint: Checkpoint
    format: str
    encoders: Encoders
    keep: Sequence[re.Pattern[str]] = ()

    def reason_to_keep(self, tensor: Tensor, ranks: Sequence[int] = (2,)) -> str:
        """Return why no layout would quantize a tensor, or nothing."""
        if len(tensor.shape) not in ranks or tensor.size == 0:
            return "not a matrix"
        if tensor.kind not in FLOATS:
            return f"of type {tensor.kind}"
        if any(pattern.search(tensor.name) for pattern in self.keep):
            return "matched by --keep"
        return ""


@dataclasses.dataclass(frozen=True)
class Step:
    tensor: Tensor
    entries: list[Entry]
    encode: Callable[[Array], Sequence[Array]] | None
    """Gives an array for each entry. None if the tensor is left unquantized."""
    remark: str = ""
    """Why it is left, or is not in the format that was asked for."""
    check: Callable[[Array, Sequence[Array]], None] | None = None
    """Sees the tensor and its encoding, outside the timing."""


def kept(tensor: Tensor, reason: str, kind: str | None = None) -> Step:
    return Step(tensor, [Entry(tensor.name, kind or tensor.kind, tensor.shape)], None, reason)


@dataclasses.dataclass(frozen=True)
class Plan:
    steps: list[Step]
    header: Callable[[list[Entry]], Header]
    suffix: str
    """Of the output's default name."""
    companions: dict[str, bytes] = dataclasses.field(default_factory=dict)
    """If there are any, the output is the source's folder, with these files and new weights."""
    error: Callable[[], float] | None = None
    """Gives the relative error at the end, where the steps measure it."""
    advice: str = ""
    calibrate: Callable[[Callable[[str, Sequence[Array]], None]], str] | None = None
    """Runs first, and writes some steps' arrays by their tensors' names. It returns a summary."""


def carry_out(
    request: Request, plan: Plan, path: Path, if_exists: IfExists, other_inputs: list[Path]
) -> str:
    """Write the output, and return a summary."""
    checkpoint = request.checkpoint
    if not any(step.encode for step in plan.steps):
        problem = f"{checkpoint.name} has no matrix that {request.format} can hold"
        raise CheckpointError("\n".join([problem, *_remarks(plan.steps)]))
    header = plan.header([entry for step in plan.steps for entry in step.entries])
    others = companions.find(checkpoint) if plan.companions else companions.Companions()
    names = {*others.paths, *plan.companions, _WEIGHTS} if plan.companions else set()
    inputs = [*checkpoint.files, *others.paths.values(), *other_inputs]
    total, seconds = sum(step.tensor.size for step in plan.steps), 0.0
    calibration = ""
    with (
        Output(path, if_exists, inputs, checkpoint.home, names).written() as new,
        (new / _WEIGHTS if names else new).open("wb") as file,
        tqdm(total=total, desc=request.format, unit=" weights", unit_scale=True) as progress,
    ):
        others.copy_to(new)
        for name, contents in plan.companions.items():
            (new / name).write_bytes(contents)
        file.write(header.data)
        waiting = {step.tensor.name: step for step in plan.steps}

        def write(name: str, arrays: Sequence[Array]) -> None:
            step = waiting.pop(name)
            for entry, array in zip(step.entries, arrays, strict=True):
                assert array.nbytes == entry.nbytes, entry
                file.seek(header.offsets[entry.name])
                file.write(array.reshape(-1).view(np.uint8).data)
            progress.update(step.tensor.size)

        if plan.calibrate:
            calibration = plan.calibrate(write)
        for name, step in list(waiting.items()):
            arrays, taken = _run(step)
            write(name, arrays)
            del arrays  # before the next tensor is read
            seconds += taken
        file.truncate(header.file_size)
    summary = _summary(request, plan, path, header.file_size, seconds, calibration)
    return f"{summary}\nnot copied: {', '.join(others.left)}" if others.left else summary


def _run(step: Step) -> tuple[Sequence[Array], float]:
    array = step.tensor.read()
    if not step.encode:
        return [array.astype(step.entries[0].kind, copy=False)], 0
    start = time.perf_counter()
    arrays = step.encode(array)
    seconds = time.perf_counter() - start
    if step.check:
        step.check(array, arrays)
    return arrays, seconds


def not_finite(name: str, array: Array) -> CheckpointError:
    """Return the error for a tensor whose encoding holds NaN or infinity."""
    if np.isfinite(array).all():
        return CheckpointError(f"{name} has values too large for this format")
    return CheckpointError(f"{name} holds NaN or infinity")


def _remarks(steps: list[Step]) -> list[str]:
    groups = collections.defaultdict(list)
    for step in steps:
        if step.remark:
            groups["other" if step.encode else "kept", step.remark].append(step.tensor)
    lines = []
    for (label, remark), tensors in sorted(groups.items()):
        largest = max(tensors, key=lambda tensor: tensor.nbytes).name
        which = largest if len(tensors) == 1 else f"{largest} and {len(tensors) - 1} more"
        lines.append(f"{label:7}{which}: {remark}")
    return lines


def _summary(
    request: Request, plan: Plan, output: Path, size: int, seconds: float, calibration: str
) -> str:
    encoded = [step for step in plan.steps if step.encode]
    weights = sum(step.tensor.size for step in encoded)
    bits = 8 * sum(entry.nbytes for step in encoded for entry in step.entries) / weights
    before = sum(tensor.nbytes for tensor in request.checkpoint.tensors)
    where = "the GPU, with the copies there and back" if request.encoders.on_gpu else "the CPU"
    speed = (
        calibration or f"speed  {weights / seconds / 1e6:,.0f} million weights a second on {where}"
    )
    lines = [
        f"Wrote {output}: {len(encoded)} matrices quantized, "
        f"{len(plan.steps) - len(encoded)} other tensors kept",
        f"size   {before / 1e6:,.1f} MB -> {size / 1e6:,.1f} MB ({bits:.2f} bits a weight)",
        plan.error and f"error  {plan.error():.3%} (root mean square, relative to the weights')",
        speed,
    ]
    return "\n".join(filter(None, [*lines, *_remarks(plan.steps), plan.advice]))
