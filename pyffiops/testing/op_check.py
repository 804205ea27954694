"""Takes each kernel of an op through its generated calls, and shrinks those that fail."""

from __future__ import annotations

import importlib.util
import itertools
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random

from pyffiops.dtypes import DTYPES
from pyffiops.loading.description import Kernel, OpDescription
from pyffiops.loading.kernels import write_binding
from pyffiops.testing import cases, generating, isolation
from pyffiops.testing.cases import Case, Fault, Outcome
from pyffiops.testing.references import FAILED
from pyffiops.testing.report import Finding, Printer, Report
from pyffiops.testing.space import Choices, Space

_ATTEMPTS = 30
"""How often to draw for one call. The last third of them give up on its size."""
_FEWEST_ACCEPTED = 0.05
"""A kernel that takes a smaller share of the calls that it is given has hardly been tried."""
_PATIENCE = 6
"""How many calls in a row may find no valid draw."""
_SHRINK_STEPS = 40
_SHRINK_STEPS_FOR_HANGS = 3  # each costs the whole timeout
_SLOW_SHARE, _SLOW_SECONDS = 0.01, 0.02
"""A kernel that takes this share of the timeout, and at least this long, is slow at that size."""
_FORM_REFUSALS = 10
"""A form that is refused so often, and never accepted, is one that the kernel does not handle."""


@dataclass
class OpCheck:
    op: OpDescription
    space: Space
    ask: isolation.Ask
    report: Report
    printer: Printer
    title: str
    calls: int
    timeout: float
    blank: Case
    """What all its calls share."""
    accepted: list[Case] = field(default_factory=list)
    """The calls that a sanitizer may repeat."""
    is_sound: bool = False
    """Whether some kernel took a call that had data."""
    was_compared: bool = False
    """Whether the latest kernel agreed with the reference in some number."""
    refused: int = 0
    """How many calls the kernel has refused."""
    refusal: str = ""
    """Why the latest draw was no valid call."""
    forms: Counter[tuple[str, bool]] = field(default_factory=Counter)
    """How often the kernel accepted, and how often it refused, each alternative of an input."""
    form_refusals: dict[str, str] = field(default_factory=dict)

    def run(self, devices: list[str], unusable: Mapping[str, str]) -> None:
        for kernel in self.op.kernels:  # the CPU's come first
            if kernel.device not in devices:
                continue
            if kernel.device in unusable:
                self.skip(f"{kernel.device} kernels ({unusable[kernel.device]})")
            elif any(DTYPES[dtype].lanes > 1 for dtype in self._dtypes(kernel)):
                self.skip("kernels of packed dtypes, which NumPy lacks")
            elif self._lacks_dtypes(kernel):
                self.skip("bfloat16 and float8 kernels (pip install ml_dtypes)")
            else:
                self.is_sound |= self._check(kernel)
                self._require_comparison(_label(kernel))
        for need in self.op.skipped:
            self.skip(f"kernels that need {need} (upgrade pyffiops)")
        if not self.op.kernels:
            self.report.unchecked[self.op.name] = "it has no kernels"

    def conclude(self) -> None:
        name, report = self.op.name, self.report
        if self.is_sound and name not in report.unchecked and not self._failed():
            report.passed.append(name)
            report.compared += [name] * bool(self.blank.reference)
        self.printer.update()

    def ran_on(self, device: str) -> list[Case]:
        """Return the calls that were accepted, the smallest first."""
        calls = [case for case in self.accepted if case.device == device]
        return calls if self.blank.example else sorted(calls, key=self._size)

    def _size(self, case: Case) -> int:
        return sum(map(math.prod, cases.input_shapes(self.op.signature, case).values()))

    def _require_comparison(self, label: str) -> None:
        if self.blank.reference and not self.was_compared and label not in self._failed():
            reason = f"its reference gave no finite number for any call of [{label}]"
            self.report.unchecked.setdefault(self.op.name, reason)

    def _count(self, label: str, case: Case, outcome: Outcome) -> None:
        self.report.calls += 1
        self.was_compared |= outcome.was_compared
        if not outcome.fault or outcome.fault.kind != "hang":
            self.accepted.append(case)
        self.printer.progress(self.title, f"[{label}], call {self.report.calls}")

    def skip(self, what: str) -> None:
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
        blank = self.blank._replace(device=kernel.device, dtypes=kernel.dtypes, compare=compare)
        self.was_compared = False
        self.printer.progress(self.title, f"[{label}]")
        if blank.example:
            return self._check_examples(label, blank, random)
        if any(p.class_name and not p.optional for p in self.op.signature.parameters):
            self.report.unchecked[self.op.name] = "it takes an object, so give it examples."
            return False
        self.refused, before = 0, self.report.calls
        self.forms, self.form_refusals, largest = Counter(), {}, math.inf
        kinds: set[str] = set()
        skips: list[str] = []
        had_data, misses, self.refusal = False, 0, "every array was empty."
        for focus in itertools.islice(generator.plan(), self.calls):
            if misses >= _PATIENCE or kinds & {"crash", "hang", FAILED}:
                break
            if focus.size > largest:
                continue
            accepted = self._valid_call(generator, focus, blank)
            misses = 0 if accepted else misses + 1
            if accepted is None:
                continue
            case, choices, outcome = accepted
            is_late = outcome.fault and outcome.fault.kind == "hang"
            if is_late and (limit := self._slow_from(case, choices)):
                largest = limit
                self.skip("large calls, which are too slow (raise the timeout)")
                continue
            self._count(label, case, outcome)
            shapes = cases.input_shapes(self.op.signature, case).values()
            had_data |= not self.space.arrays or any(map(math.prod, shapes))
            skips.append(outcome.skipped or "")
            if outcome.fault and outcome.fault.kind not in kinds:
                kinds.add(outcome.fault.kind)
                self.record(*self._explained(*self._shrink(case, choices, outcome.fault)))
        if skips and all(skips):
            self.skip(skips[0])
        if not had_data and not kinds:
            reason = f"no valid call of [{label}] was found. The last try: {self.refusal}"
            self.report.unchecked.setdefault(self.op.name, reason)
        elif (taken := self.report.calls - before) < _FEWEST_ACCEPTED * self.refused and not kinds:
            reason = (
                f"[{label}] took only {taken} of {taken + self.refused} calls, so give it values "
                f"or examples. One refusal: {self.refusal}"
            )
            self.report.unchecked.setdefault(self.op.name, reason)
        for form, refusal in self.form_refusals.items() if not kinds else ():
            if self.forms[form, False] >= _FORM_REFUSALS and not self.forms[form, True]:
                reason = f"[{label}] refused every call in which {form}: {refusal}"
                self.report.unchecked.setdefault(self.op.name, reason)
        return had_data

    def _slow_from(self, case: Case, choices: Choices) -> int | None:
        """Return the size at which smaller calls show that one that timed out was only slow."""
        for limit, smaller in generating.growing(self.space, choices):
            try:
                outcome = self.ask(self._case(case, smaller), self.timeout)
            except ValueError:
                continue
            if outcome.fault:
                return None
            if outcome.seconds > max(_SLOW_SHARE * self.timeout, _SLOW_SECONDS):
                return limit
        return None

    def _count_forms(self, case: Case, outcome: Outcome) -> None:
        for parameter, forms in self.space.arrays.items():
            value = case.arguments[parameter.name]
            if value is None or not (parameter.number or len(forms) > 1):
                continue
            if cases.is_number(parameter, value):
                form = f"{parameter.name} is a number"
            elif len(forms) > 1:
                form = f"{parameter.name} has {len(value)} {'axis' if len(value) == 1 else 'axes'}"
            else:
                form = f"{parameter.name} is an array"
            self.forms[form, outcome.refusal is None] += 1
            if outcome.refusal:
                self.form_refusals[form] = outcome.refusal

    def _check_examples(self, label: str, blank: Case, random: Random) -> bool:
        for _ in range(self.calls):
            case = blank._replace(seed=random.getrandbits(32))
            outcome, call = self.ask(case, self.timeout), cases.show(self.op.signature, case)
            if outcome.refusal is not None:
                self.report.unchecked[self.op.name] = f"[{label}] refused {call}: {outcome.refusal}"
                return False
            self._count(label, case, outcome)
            if outcome.fault:
                self.record(*self._explained(case, outcome.fault))
                return True
        if outcome.skipped:
            self.skip(outcome.skipped)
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
            self._count_forms(case, outcome)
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

    def _explained(self, case: Case, fault: Fault) -> tuple[Case, Fault]:
        """Put guard pages around the arrays, to learn which one is overrun and by what line."""
        if case.device != "cpu" or not fault.kind.endswith("out of bounds"):
            return case, fault
        signature = self.op.signature
        if fault.message.startswith("it reads") and "of an array" in fault.message:
            labels = [] if case.example else cases.input_shapes(signature, case)
            labels = [*labels, *(output.name for output in signature.outputs)]
            alone = (self.ask(case._replace(fenced=label), self.timeout).fault for label in labels)
            return case, next((each for each in alone if each and each.kind == fault.kind), fault)
        fenced = self.ask(case._replace(only_fences=True), self.timeout).fault
        if fenced and "(at " not in fault.message and "(at " in fenced.message:
            place = fenced.message[fenced.message.index("(at ") :]
            fault = fault._replace(message=f"{fault.message} {place}")
        return case, fault

    def record(self, case: Case, fault: Fault) -> None:
        signature, arguments = self.op.signature, {}
        if not case.example:
            arguments = cases.arguments(signature, case, cases.inputs(signature, case))
        message = fault.message.replace(f" {os.path.join(os.getcwd(), '')}", " ")
        call = cases.show(signature, case)
        finding = Finding(self.op.name, _label(case), fault.kind, message, call, arguments)
        self.report.findings.append(finding)
        self.printer.update()


def _label(kernel: Kernel | Case) -> str:
    return f"{kernel.device} {write_binding(kernel.dtypes)}".strip()
