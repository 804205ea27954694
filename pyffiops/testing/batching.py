"""Tests the promise of `PFO_BATCHED` or `PFO_BATCH_AXIS`: half a batch gives the same results."""

from __future__ import annotations

import numpy as np

from pyffiops.frameworks import arguments, splitting
from pyffiops.frameworks.inference import Layout
from pyffiops.testing import cases
from pyffiops.testing.cases import Array
from pyffiops.testing.comparing import Results, disagreement
from pyffiops.testing.running import FaultError, Runner


def check(runner: Runner, results: Results) -> None:
    """Call the op on the second half of each batch axis."""
    op, case, signature = runner.op, runner.case, runner.signature
    described = {label: Layout(it.dtype.name, it.shape) for label, it in runner.inputs.items()}
    values = arguments.check_attributes(op, cases.arguments(signature, case, described))
    split = splitting.check(op, values, [case.device]).split
    if all(size < 2 for size in split.sizes):
        return
    axes = {str(place): own for place, own in split.axes.items()}

    def half(label: str, array: Array) -> Array:
        starts = [0 if axis is None else split.sizes[axis] // 2 for axis in axes[label]]
        return np.array(array[tuple(slice(start, None) for start in starts)])

    inputs = {label: half(label, array) for label, array in runner.inputs.items()}
    shapes = cases.arguments(signature, case, {label: it.shape for label, it in inputs.items()})
    part = Runner(op, case._replace(arguments=shapes, example=b""), runner.announce, inputs)
    halved = {label: half(label, array) for label, array in results.items()}
    if differing := disagreement(part, part.run(), halved):
        where, alone, together = differing
        raise FaultError(
            "items not independent",
            f"on the second half of the batch {where} is {alone!s}, but with the first half it is "
            f"{together!s}, so the op must not be declared as batched",
        )
