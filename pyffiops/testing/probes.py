"""Looks for each kind of fault in one case, inside the worker."""

from __future__ import annotations

from pyffiops.calling.op import Op
from pyffiops.testing import batching, gradients, references
from pyffiops.testing.cases import Case, Fault, Outcome
from pyffiops.testing.comparing import Results, bytes_of, disagreement, element, first_changed
from pyffiops.testing.memory import Layout
from pyffiops.testing.running import FIRST, SECOND, Announce, FaultError, Runner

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
        return _probe(runner, results)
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
    repeats = [(FIRST, first)] * 3 + [(SECOND, second)] * 3
    if any(first_changed(results, runner.run(poison)) for poison, results in repeats):
        message = f"{changed} differs between equal calls; if it should, declare PFO_RANDOM"
        return FaultError("varying result", message)
    if first_changed(first, runner.run(FIRST._replace(outputs=SECOND.outputs))):
        message = f"{changed} depends on what an output held before the call"
        return FaultError("unwritten output", message)
    if first_changed(first, runner.run(FIRST._replace(scratch=SECOND.scratch))):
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
        if expected and (differing := disagreement(runner, expected, found)):
            where, usual, odd = differing
            raise FaultError("wrong on a view", f"{where} is {odd!s}, not {usual!s}, {when}")


def _check_devices(runner: Runner, results: Results) -> None:
    try:
        on_host = runner.run(device="cpu")
    except ValueError:  # only the CPU can afford to check the values in arrays
        return
    if differing := disagreement(runner, results, on_host):
        where, on_gpu, on_cpu = differing
        message = f"{where} is {on_cpu!s} on the CPU, but {on_gpu!s} on the GPU"
        raise FaultError("devices disagree", message)
