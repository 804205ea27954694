"""Takes each kernel of a plugin through its generated calls, and shrinks those that fail."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES
from pyffiops.loading.description import Description, Kernel, OpDescription, describe
from pyffiops.loading.kernels import write_binding
from pyffiops.testing import asan, cases, generating, isolation, sources
from pyffiops.testing.cases import Case, Fault, Outcome
from pyffiops.testing.examples import MakeArguments, pack
from pyffiops.testing.references import FAILED, Reference
from pyffiops.testing.report import CheckError, Finding, Printer, Report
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
    library: sources.Subject,
    *,
    ops: Iterable[str] | None = None,
    devices: Iterable[str] | None = None,
    values: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    calls: int = CALLS,
    timeout: float = TIMEOUT,
    device_plugins: Iterable[str | os.PathLike[str]] = (),
    examples: Mapping[str, MakeArguments] | None = None,
    reference: Mapping[str, Reference] | None = None,
    tolerance: float = 0.0,
    sanitize: bool = False,
    verbose: bool = False,
) -> Report:
    """Test a plugin with calls generated from its signatures, in a process of its own.

    It finds stray reads and writes, unwritten outputs, wrong gradients, devices that disagree,
    crashes and hangs. Given a reference, it also finds wrong results.

    Args:
        library: A registered library, or a path or a name as for `pyffiops.register`. Or one or
            more source files, which are then built in debug mode.
        ops: The names of the ops to check. By default, all.
        devices: The devices to check, such as `"cuda"`. By default, all that can be used here.
        values: The only values to try for an attribute or an axis, by `name` or `op.name`.
        seed: Chooses the calls and their data.
        calls: The number of calls for each kernel.
        timeout: The seconds after which one call counts as a hang.
        device_plugins: Plugins that bring custom devices, besides those that are registered.
        examples: For each op whose values matter, a function that takes a
            `numpy.random.Generator` and returns valid arguments.
        reference: For each op that has one, a function that takes its arguments with NumPy arrays,
            and returns the right outputs.
        tolerance: The relative error that the references allow, besides rounding.
        sanitize: Whether to repeat CUDA calls under compute-sanitizer, and to build source files
            with AddressSanitizer.
        verbose: Whether to print progress, and the report as it grows.

    Raises:
        CheckError: The report is not `ok`. This is an `AssertionError`, so it fails a test.
    """
    __tracebackhide__ = True  # pytest shows the caller's line and the report
    if calls < 1 or not 0 < timeout < 1e9:
        raise ValueError(f"calls and timeout must be positive, not {calls} and {timeout}.")
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and below 1, not {tolerance}.")
    description = describe(sources.library_of(library, debug=True))
    chosen = [description.ops[name] for name in _choose("op", ops, description.ops)]
    used = dict.fromkeys(kernel.device for op in chosen for kernel in op.kernels)
    wanted = _choose("device", devices, runtime.KINDS | used)
    plugins = [describe(plugin).path for plugin in device_plugins]
    plugins += [kind.plugin for kind in runtime.KINDS.values() if kind.plugin]
    spaces = _spaces(description, values or {})
    packed_examples = _packed("examples", examples, description)
    packed_references = _packed("reference", reference, description)
    host_path = description.path
    if sanitize and "cpu" in wanted and "cpu" in used and os.name == "posix":
        host_path = describe(sources.library_of(library, debug=True, with_asan=True)).path
    report = Report(description.name, seed)
    printer = Printer(report, verbose)
    with _workers(description.path, host_path, plugins) as ask:
        asked = [name for name in wanted if name != "cpu" and (name in used or devices is not None)]
        unusable = {name: why for name in asked if (why := ask(name, timeout).refusal)}
        for device, reason in unusable.items():
            if devices is not None:
                raise ValueError(f"{device} kernels cannot be checked here: {reason}.")
        checks = []
        for number, op in enumerate(chosen, 1):
            if op.refusal:
                report.unchecked[op.name] = op.refusal
                continue
            blank = Case(op.name, "", {}, {}, 0, tolerance=tolerance)._replace(
                example=packed_examples.get(op.name, b""),
                reference=packed_references.get(op.name, b""),
            )
            title = f"checking {op.name} ({number} of {len(chosen)})"
            each = _OpCheck(op, spaces[op.name], ask, report, printer, title, calls, timeout, blank)
            each.run(wanted, unusable)
            if sanitize and each.ran_on("cpu") and not asan.is_instrumented(host_path):
                each.skip("AddressSanitizer (give the sources, or build with -fsanitize=address)")
            if sanitize and each.ran_on("cuda"):
                checks.append(each)
            else:
                each.conclude()
    if checks:
        _sanitize_on_gpu(description.path, checks, printer, timeout)
    for each in checks:
        each.conclude()
    printer.update(is_final=True)
    if not report.ok:
        raise CheckError(report)
    return report


def _packed(
    name: str, functions: Mapping[str, Callable[..., Any]] | None, description: Description
) -> dict[str, bytes]:
    functions = {} if functions is None else functions
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise TypeError(f'{name} takes a function for each op, as in {{"op": function}}.')
    return {op: pack(functions[op]) for op in _choose("op", functions, description.ops)}


@contextlib.contextmanager
def _workers(path: str, host_path: str, plugins: list[str]) -> Iterator[isolation.Ask]:
    """The CPU's kernels may come from another build, which AddressSanitizer watches."""
    with contextlib.ExitStack() as stack:
        asks = {
            each: stack.enter_context(isolation.worker(each, plugins)) for each in {path, host_path}
        }

        def ask(request: Case | str | None, timeout: float) -> Outcome:
            is_host = isinstance(request, Case) and request.device == "cpu"
            return asks[host_path if is_host else path](request, timeout)

        yield ask


def _sanitize_on_gpu(path: str, checks: list[_OpCheck], printer: Printer, timeout: float) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from pyffiops.testing import compute_sanitizer as sanitizer

    program = sanitizer.locate()
    if program is None or asan.is_instrumented(path):
        why = "it is not installed" if program is None else "the plugin has AddressSanitizer"
        for each in checks:
            each.skip(f"compute-sanitizer ({why})")
        return
    job, by_op = sanitizer.Job(program, path, timeout), {each.op.name: each for each in checks}
    calls = [case for each in checks for case in each.ran_on("cuda")]
    with ThreadPoolExecutor() as pool:
        runs = {
            tool: pool.submit(list, sanitizer.faults(job, tool, calls)) for tool in sanitizer.TOOLS
        }
        for tool, run in runs.items():
            printer.progress(f"repeating {len(calls)} calls under compute-sanitizer's {tool}")
            try:
                for case, fault in run.result():
                    by_op[case.op].record(case, fault)
            except sanitizer.SanitizerError as error:
                for each in checks:
                    each.report.unchecked.setdefault(each.op.name, str(error))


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
        kinds: set[str] = set()
        skips: list[str] = []
        had_data, misses, self.refusal = False, 0, "every array was empty."
        for focus in itertools.islice(generator.plan(), self.calls):
            if misses >= _PATIENCE or kinds & {"crash", "hang", FAILED}:
                break
            accepted = self._valid_call(generator, focus, blank)
            misses = 0 if accepted else misses + 1
            if accepted is None:
                continue
            case, choices, outcome = accepted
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
        return had_data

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
