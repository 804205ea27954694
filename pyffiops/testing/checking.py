"""Takes each kernel of a plugin through its generated calls, and shrinks those that fail."""

from __future__ import annotations

import importlib.util
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from types import ModuleType
from typing import Any

from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES
from pyffiops.loading.description import Description, Kernel, OpDescription, describe
from pyffiops.loading.kernels import write_binding
from pyffiops.testing import cases, generating, isolation
from pyffiops.testing.cases import Case, Fault, Outcome
from pyffiops.testing.examples import MakeArguments, pack
from pyffiops.testing.report import CheckError, Finding, Report
from pyffiops.testing.space import Choices, Space

CALLS = 60
TIMEOUT = 10.0

_ATTEMPTS = 30
"""How often to draw for one call. The last third of them give up on its size."""
_FEWEST_ACCEPTED = 0.05
"""A kernel that takes a smaller share of the calls that it is given has hardly been tried."""
_PATIENCE = 6
"""How many calls in a row may find no valid draw."""
_SHRINK_STEPS = 40
_SHRINK_STEPS_FOR_HANGS = 3  # each costs the whole timeout


def check(
    library: str | os.PathLike[str] | ModuleType,
    *,
    ops: Iterable[str] | None = None,
    devices: Iterable[str] | None = None,
    values: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    calls: int = CALLS,
    timeout: float = TIMEOUT,
    device_plugins: Iterable[str | os.PathLike[str]] = (),
    examples: Mapping[str, MakeArguments] | None = None,
) -> Report:
    """Test a plugin with calls generated from its signatures, in a process of its own.

    It finds stray reads and writes, unwritten outputs, wrong gradients, devices that disagree,
    crashes and hangs. It cannot know what an op should compute.

    Args:
        library: A registered library, or a path or a name as for `pyffiops.register`.
        ops: The names of the ops to check. By default, all.
        devices: The devices to check, such as `"cuda"`. By default, all that can be used here.
        values: The only values to try for an attribute or an axis, by `name` or `op.name`.
        seed: Chooses the calls and their data.
        calls: The number of calls for each kernel.
        timeout: The seconds after which one call counts as a hang.
        device_plugins: Plugins that bring custom devices, besides those that are registered.
        examples: For each op whose values matter, a function that takes a
            `numpy.random.Generator` and returns valid arguments.

    Raises:
        CheckError: The report is not `ok`. This is an `AssertionError`, so it fails a test.
    """
    __tracebackhide__ = True  # pytest shows the caller's line and the report
    if calls < 1 or not 0 < timeout < 1e9:
        raise ValueError(f"calls and timeout must be positive, not {calls} and {timeout}.")
    description = describe(library.__file__ or "" if isinstance(library, ModuleType) else library)
    chosen = [description.ops[name] for name in _choose("op", ops, description.ops)]
    used = dict.fromkeys(kernel.device for op in chosen for kernel in op.kernels)
    wanted = _choose("device", devices, runtime.KINDS | used)
    plugins = [describe(plugin).path for plugin in device_plugins]
    plugins += [kind.plugin for kind in runtime.KINDS.values() if kind.plugin]
    spaces = _spaces(description, values or {})
    packed = {
        name: pack((examples or {})[name])
        for name in _choose("op", examples or (), description.ops)
    }
    report = Report(description.name, seed)
    with isolation.worker(description.path, plugins) as ask:
        asked = [name for name in wanted if name != "cpu" and (name in used or devices is not None)]
        unusable = {name: why for name in asked if (why := ask(name, timeout).refusal)}
        for device, reason in unusable.items():
            if devices is not None:
                raise ValueError(f"{device} kernels cannot be checked here: {reason}.")
        for op in chosen:
            if op.refusal:
                report.unchecked[op.name] = op.refusal
                continue
            _OpCheck(
                op, spaces[op.name], ask, report, calls, timeout, packed.get(op.name, b"")
            ).run(wanted, unusable)
    if not report.ok:
        raise CheckError(report)
    return report


def _choose(noun: str, asked: Iterable[str] | None, known: Iterable[str]) -> list[str]:
    names = [asked] if isinstance(asked, str) else list(known if asked is None else asked)
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {noun} {name!r}; there are {', '.join(known)}.")
    return list(dict.fromkeys(names))


def _spaces(description: Description, values: Mapping[str, Sequence[Any]]) -> dict[str, Space]:
    for key, options in values.items():
        if isinstance(options, str) or not isinstance(options, Sequence) or not options:
            raise ValueError(f"the values of {key} must be a list of at least one: {options!r}.")
    spaces = {}
    for name, op in description.ops.items():
        own = {k.partition(".")[2]: v for k, v in values.items() if k.startswith(f"{name}.")}
        if not op.refusal:
            spaces[name] = Space(op.signature, {**values, **own})
    for key, options in values.items():
        op_name, _, name = key.rpartition(".")
        users = [s for n, s in spaces.items() if op_name in ("", n) and name in s.given]
        if not users:
            raise ValueError(f"values are given for {key}, which is no op's attribute or axis.")
        for space in users:
            if not all(space.accepts(name, option) for option in space.given[name]):
                raise ValueError(f"the values of {key} are not all of its type: {options!r}.")
    return spaces


@dataclass
class _OpCheck:
    op: OpDescription
    space: Space
    ask: isolation.Ask
    report: Report
    calls: int
    timeout: float
    example: bytes
    refused: int = 0
    """How many calls the kernel has refused."""
    refusal: str = ""
    """Why the latest draw was no valid call."""

    def run(self, devices: list[str], unusable: Mapping[str, str]) -> None:
        name, report = self.op.name, self.report
        sound = []
        for kernel in self.op.kernels:  # the CPU's come first
            if kernel.device not in devices:
                continue
            if kernel.device in unusable:
                self._skip(f"{kernel.device} kernels ({unusable[kernel.device]})")
            elif any(DTYPES[dtype].lanes > 1 for dtype in self._dtypes(kernel)):
                self._skip("kernels of packed dtypes, which NumPy lacks")
            elif self._lacks_dtypes(kernel):
                self._skip("bfloat16 and float8 kernels (pip install ml_dtypes)")
            elif self._check(kernel):
                sound.append(kernel)
        for need in self.op.skipped:
            self._skip(f"kernels that need {need} (upgrade pyffiops)")
        if not self.op.kernels:
            report.unchecked[name] = "it has no kernels"
        if sound and name not in report.unchecked and not self._failed():
            report.passed.append(name)

    def _skip(self, what: str) -> None:
        if self.op.name not in self.report.skipped.setdefault(what, []):
            self.report.skipped[what].append(self.op.name)

    def _failed(self) -> set[str]:
        return {finding.kernel for finding in self.report.findings if finding.op == self.op.name}

    def _dtypes(self, kernel: Kernel) -> list[str]:
        return [cases.dtype_name(p, kernel.dtypes) for p in self.op.signature.slots if p.array]

    def _lacks_dtypes(self, kernel: Kernel) -> bool:
        needs_them = any(DTYPES[name].needs_ml_dtypes for name in self._dtypes(kernel))
        return needs_them and not importlib.util.find_spec("ml_dtypes")

    def _check(self, kernel: Kernel) -> bool:
        """Run one kernel's calls, and return whether any that had data was valid."""
        label, on_host = _label(kernel), _label(kernel._replace(device="cpu"))
        compare = label != on_host and on_host in set(map(_label, self.op.kernels)) - self._failed()
        random = Random(f"{self.report.seed} {self.op.name} {label}")
        generator = generating.Generator(self.space, self.op.doc, random)
        blank = Case(self.op.name, kernel.device, kernel.dtypes, {}, 0, compare)
        if self.example:
            return self._check_examples(label, blank._replace(example=self.example), random)
        if any(p.class_name and not p.optional for p in self.op.signature.parameters):
            self.report.unchecked[self.op.name] = "it takes an object, so give it examples."
            return False
        self.refused, before = 0, self.report.calls
        kinds: set[str] = set()
        skips: list[str] = []
        had_data, misses, self.refusal = False, 0, "every array was empty."
        for focus in itertools.islice(generator.plan(), self.calls):
            if misses >= _PATIENCE or kinds & {"crash", "hang"}:
                break
            accepted = self._valid_call(generator, focus, blank)
            misses = 0 if accepted else misses + 1
            if accepted is None:
                continue
            case, choices, outcome = accepted
            self.report.calls += 1
            shapes = cases.input_shapes(self.op.signature, case).values()
            had_data |= not self.space.arrays or any(map(math.prod, shapes))
            skips.append(outcome.skipped or "")
            if outcome.fault and outcome.fault.kind not in kinds:
                kinds.add(outcome.fault.kind)
                self._record(label, *self._shrink(case, choices, outcome.fault))
        if skips and all(skips):
            self._skip(skips[0])
        if not had_data and not kinds:
            reason = f"no valid call of [{label}] was found. The last try: {self.refusal}"
            self.report.unchecked.setdefault(self.op.name, reason)
        elif (taken := self.report.calls - before) < _FEWEST_ACCEPTED * self.refused and not kinds:
            reason = (
                f"[{label}] took only {taken} of {taken + self.refused} calls, so give it values "
                f"or examples. One refusal: {self.refusal}"
            )
            self.report.unchecked.setdefault(self.op.name, reason)
        return had_data

    def _check_examples(self, label: str, blank: Case, random: Random) -> bool:
        for _ in range(self.calls):
            case = blank._replace(seed=random.getrandbits(32))
            outcome, call = self.ask(case, self.timeout), cases.show(self.op.signature, case)
            if outcome.refusal is not None:
                self.report.unchecked[self.op.name] = f"[{label}] refused {call}: {outcome.refusal}"
                return False
            self.report.calls += 1
            if outcome.fault:
                self.report.findings.append(Finding(self.op.name, label, *outcome.fault, call, {}))
                return True
        if outcome.skipped:
            self._skip(outcome.skipped)
        return True

    def _valid_call(
        self, generator: generating.Generator, focus: generating.Focus, blank: Case
    ) -> tuple[Case, Choices, Outcome] | None:
        """Draw and run calls until the kernel accepts one."""
        for attempt in range(_ATTEMPTS):
            loosened = focus._replace(alone=focus.alone and attempt < 3)
            choices = generator.draw(loosened if 3 * attempt < 2 * _ATTEMPTS else None)
            try:
                case = self._case(blank._replace(seed=generator.random.getrandbits(32)), choices)
            except ValueError as error:
                self.refusal = str(error)
                continue
            outcome = self.ask(case, self.timeout)
            if outcome.refusal is None:
                return case, choices, outcome
            self.refusal, self.refused = outcome.refusal, self.refused + 1
        return None

    def _case(self, like: Case, choices: Choices) -> Case:
        return like._replace(arguments=self.space.arguments(choices, like.dtypes))

    def _shrink(self, case: Case, choices: Choices, fault: Fault) -> tuple[Case, Fault]:
        tried = {repr(case.arguments)}
        for _ in range(_SHRINK_STEPS_FOR_HANGS if fault.kind == "hang" else _SHRINK_STEPS):
            for simpler in generating.smaller(self.space, choices):
                try:
                    candidate = self._case(case, simpler)
                except ValueError:
                    continue
                if repr(candidate.arguments) in tried:
                    continue
                tried.add(repr(candidate.arguments))
                found = self.ask(candidate, self.timeout).fault
                if found and found.kind == fault.kind:
                    case, choices, fault = candidate, simpler, found
                    break
            else:
                break
        return case, fault

    def _record(self, kernel: str, case: Case, fault: Fault) -> None:
        signature = self.op.signature
        if fault.kind == "read out of bounds" and case.device == "cpu":
            labels = [*cases.input_shapes(signature, case), *(o.name for o in signature.outputs)]
            alone = (self.ask(case._replace(fenced=label), self.timeout).fault for label in labels)
            fault = next((found for found in alone if found and found.kind == fault.kind), fault)
        arguments = cases.arguments(signature, case, cases.inputs(signature, case))
        call = cases.show(signature, case)
        self.report.findings.append(Finding(self.op.name, kernel, *fault, call, arguments))


def _label(kernel: Kernel) -> str:
    return f"{kernel.device} {write_binding(kernel.dtypes)}".strip()
