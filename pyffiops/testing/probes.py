"""Looks for each kind of fault in one case, inside the worker."""

from __future__ import annotations

import numpy as np

from pyffiops.calling.op import Op
from pyffiops.testing import batching, gradients, references
from pyffiops.testing.cases import Case, Fault, Outcome
from pyffiops.testing.comparing import Results, bytes_of, disagreement, element, first_changed
from pyffiops.testing.memory import Layout
from pyffiops.testing.running import DENSE, FIRST, SECOND, Announce, FaultError, Runner

_VIEWS = {
    Layout(offset=True): "when arrays start one element past an aligned address",
    Layout(strided=True): "when Strided arrays are not dense",
    Layout(strided=True, padded=True): "when Strided arrays have gaps between their rows",
}
_FENCES = {"end": "past the end", "start": "before the start"}


def examine(op: Op, case: Case, announce: Announce) -> Outcome:
    try:
        try:
            runner = Runner(op, case, announce)
            if case.only_fences:
                _check_fences(runner)
                return Outcome()
            results = runner.run()
        except (TypeError, ValueError) as error:
            return Outcome(refusal=str(error))
        return _probe(runner, results)._replace(seconds=runner.seconds)
    except FaultError as error:
        return Outcome(fault=error.fault)
    except (TypeError, ValueError) as error:
        return Outcome(fault=Fault("error", f"it accepts the call once, and then says: {error}"))


def _probe(runner: Runner, results: Results) -> Outcome:
    description = runner.op.description
    is_repeatable = "random" not in description.traits
    again = runner.run(SECOND)
    _check_written(runner, results, again)
    if is_repeatable and (changed := first_changed(results, again)):
        raise _why_it_changed(runner, results, again, changed)
    _check_views(runner, results if is_repeatable else None)
    if runner.case.device == "cpu":
        _check_fences(runner)
        _check_steps(runner, results if is_repeatable else None)
    _check_omissions(runner, results if is_repeatable else None)
    was_compared = bool(runner.case.reference) and references.check(runner, results)
    is_batched = description.batched or description.batch_axis
    if is_batched and runner.case.device == "cpu" and "approximate" not in description.traits:
        batching.check(runner, results)
    if runner.case.compare and is_repeatable and "approximate" not in description.traits:
        _check_devices(runner, results)
    if is_repeatable:
        return Outcome(skipped=gradients.check(runner, results), was_compared=was_compared)
    return Outcome(was_compared=was_compared)


def _check_fences(runner: Runner) -> None:
    for side, where in _FENCES.items():
        # Guard bytes have shown no stray write, so what reaches a guard page is a read.
        message = f"it reads {where} of {runner.case.fenced or 'an array'}"
        runner.run(layout=Layout(fence=side), crash=Fault("read out of bounds", message))


def _check_written(runner: Runner, first: Results, second: Results) -> None:
    for label in runner.outputs:
        untouched = (bytes_of(first[label]) == FIRST.outputs) & (
            bytes_of(second[label]) == SECOND.outputs
        )
        if untouched.any() and (elements := untouched.all(axis=1)).any():
            where = element(label, first[label], int(elements.argmax()))
            count = f"{elements.sum()} of {elements.size} elements"
            raise FaultError("unwritten output", f"it does not write {where} ({count})")


def _why_it_changed(runner: Runner, first: Results, second: Results, changed: str) -> FaultError:
    """Tell chance from a dependence on the bytes that differed between two runs."""
    dynamic = {o.name for o in runner.signature.outputs if o.array and o.array.dynamic}
    is_dynamic = changed.split("[")[0] in dynamic
    repeats = [(FIRST, first)] * 3 + [(SECOND, second)] * 3
    if any(first_changed(results, runner.run(poison)) for poison, results in repeats):
        message = f"{changed} differs between equal calls; if it should, declare PFO_RANDOM"
        # On a GPU, or under a sanitizer, such an array starts with whatever its memory held.
        return FaultError("varying result", message + ". It may also be unwritten" * is_dynamic)
    if first_changed(first, runner.run(FIRST._replace(outputs=SECOND.outputs))):
        message = f"{changed} depends on what an output held before the call"
        return FaultError("unwritten output", message)
    if first_changed(first, runner.run(FIRST._replace(scratch=SECOND.scratch))):
        # An array that the kernel allocates starts with the same bytes as its scratch memory.
        if is_dynamic:
            message = f"it does not write {changed}, or computes it from unwritten memory"
            return FaultError("unwritten output", message)
        message = f"{changed} depends on scratch memory that was not written, or is out of bounds"
        return FaultError("unwritten scratch", message)
    return FaultError("read out of bounds", f"{changed} depends on bytes outside the inputs")


def _check_views(runner: Runner, expected: Results | None) -> None:
    for layout, when in _VIEWS.items():
        if layout.strided and not any(array.strided for array in runner.types.values()):
            continue
        if layout.padded and not runner.signature.reads_strides:  # or the other view tells as much
            continue
        try:
            found = runner.run(layout=layout, crash=Fault("crash", when))
        except ValueError as error:
            conditions = [c for c in runner.signature.conditions if "stride(" in c.text]
            if not any(f"condition {each.text} fails" in str(error) for each in conditions):
                raise
            continue
        _require_same(runner, expected, found, "wrong on a view", when)


def _check_steps(runner: Runner, expected: Results | None) -> None:
    """Reverse one axis of the Strided arrays, and then broadcast along it."""
    axis = runner.case.seed
    if any(array.strided for array in runner.types.values()):
        when = "when Strided arrays have a negative stride"
        _try_variant(runner, expected, "wrong on a view", when, Layout(step=-1, axis=axis))
    repeated = {
        label: np.repeat(values.take([0], at), values.shape[at], at)
        for label, values in runner.inputs.items()
        if runner.may_broadcast(label) and values.size > 1
        for at in [axis % values.ndim]
    }
    if not repeated or runner.case.example:  # whose data may be valid only as it is
        return
    other = Runner(runner.op, runner.case, runner.announce, runner.inputs | repeated)
    try:
        dense = other.run()
    except ValueError:
        return
    when = "when Strided inputs have a stride of 0"
    _try_variant(other, expected and dense, "wrong on a view", when, Layout(step=0, axis=axis))


def _check_omissions(runner: Runner, expected: Results | None) -> None:
    """Leave out each `X | None` output, as autograd does with gradients that nothing needs."""
    for output in runner.signature.outputs:
        if output.optional and not output.switch and runner.shapes[output.name] is not None:
            when = f"when out= leaves out {output.name}"
            _try_variant(runner, expected, "wrong result", when, DENSE, (output.name,))


def _try_variant(
    runner: Runner,
    expected: Results | None,
    kind: str,
    when: str,
    layout: Layout,
    without: tuple[str, ...] = (),
) -> None:
    """Repeat the call in a way that the op may refuse, but that must not change its results."""
    try:
        found = runner.run(layout=layout, crash=Fault("crash", when), without=without)
    except ValueError:
        return
    except FaultError as error:
        raise FaultError(error.fault.kind, f"{error}, {when}") from None
    _require_same(runner, expected, found, kind, when)


def _require_same(
    runner: Runner, expected: Results | None, found: Results, kind: str, when: str
) -> None:
    if expected and (differing := disagreement(runner, expected, found)):
        where, usual, odd = differing
        raise FaultError(kind, f"{where} is {odd!s}, not {usual!s}, {when}")


def _check_devices(runner: Runner, results: Results) -> None:
    try:
        on_host = runner.run(device="cpu")
    except ValueError:  # only the CPU can afford to check the values in arrays
        return
    if differing := disagreement(runner, results, on_host):
        where, on_gpu, on_cpu = differing
        message = f"{where} is {on_cpu!s} on the CPU, but {on_gpu!s} on the GPU"
        raise FaultError("devices disagree", message)
