"""`check`: chooses the ops, devices and builds to test, and the processes that run them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyffiops.devices import runtime
from pyffiops.loading.description import Description, describe
from pyffiops.testing import asan, isolation, sources
from pyffiops.testing.cases import Case, Outcome
from pyffiops.testing.examples import MakeArguments, pack
from pyffiops.testing.op_check import OpCheck
from pyffiops.testing.references import Reference
from pyffiops.testing.report import CheckError, Printer, Report
from pyffiops.testing.space import Space

CALLS = 60
TIMEOUT = 10.0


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
            each = OpCheck(op, spaces[op.name], ask, report, printer, title, calls, timeout, blank)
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


def _sanitize_on_gpu(path: str, checks: list[OpCheck], printer: Printer, timeout: float) -> None:
    from pyffiops.testing import compute_sanitizer as sanitizer

    program = sanitizer.locate()
    if program is None or asan.is_instrumented(path):
        why = "it is not installed" if program is None else "the plugin has AddressSanitizer"
        for each in checks:
            each.skip(f"compute-sanitizer ({why})")
        return
    job, by_op = sanitizer.Job(program, path, timeout), {each.op.name: each for each in checks}
    calls = [case for each in checks for case in each.ran_on("cuda")]
    for tool in sanitizer.TOOLS:
        printer.progress(f"repeating {len(calls)} calls under compute-sanitizer's {tool}")
        try:
            for case, fault in sanitizer.faults(job, tool, calls):
                by_op[case.op].record(case, fault)
                # The next tool would only meet the same fault, and have to start again.
                calls = [each for each in calls if (each.op, each.dtypes) != (case.op, case.dtypes)]
        except sanitizer.SanitizerError as error:
            for each in checks:
                each.report.unchecked.setdefault(each.op.name, str(error))
            return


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
