"""What a check found."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from pyffiops.errors import Error
from pyffiops.terminal import printable


@dataclass(frozen=True)
class Finding:
    """A fault in one kernel.

    Attributes:
        op: The op's name.
        kernel: The device and dtypes, such as `cpu T=float32`.
        kind: The kind of fault, such as `unwritten output`.
        message: What was seen.
        call: The smallest call found to show it, with each array as its dtype and shape.
        arguments: That call's arguments by name, with NumPy arrays.
    """

    op: str
    kernel: str
    kind: str
    message: str
    call: str
    arguments: dict[str, Any] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"FAILED {self.op} [{self.kernel}] {self.kind}: {self.message}\n    {self.call}"


@dataclass
class Report:
    """The outcome for each op. `str` gives what `pyffiops check` prints.

    Attributes:
        plugin: The plugin's name.
        seed: The seed that chose the calls.
        calls: How many generated calls the kernels accepted.
        passed: The ops that showed no fault.
        compared: Those of them that agreed with a reference.
        findings: The faults.
        unchecked: Ops with a kernel for which no valid call was found, and why.
        skipped: What could not run here, such as CUDA kernels without a GPU, and for which ops.
    """

    plugin: str
    seed: int
    calls: int = 0
    passed: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, list[str]] = field(default_factory=dict)
    compared: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether something passed, and nothing failed or went unchecked."""
        return bool(self.passed) and not self.findings and not self.unchecked

    def _lines(self) -> list[str]:
        agrees = dict.fromkeys(self.compared, ", and agrees with its reference")
        lines = [f"passed {op}{agrees.get(op, '')}" for op in self.passed]
        lines += [f"skipped {what}: {_some(ops)}" for what, ops in self.skipped.items()]
        lines += [f"UNCHECKED {op}: {reason}" for op, reason in self.unchecked.items()]
        lines += map(str, self.findings)
        failed = {finding.op for finding in self.findings}
        lines.append(
            f"{self.plugin}: {len(self.passed)} passed, {len(failed)} failed, "
            f"{len(self.unchecked)} unchecked ({self.calls} calls, seed {self.seed})"
        )
        return list(map(printable, lines))

    def __str__(self) -> str:
        return "\n".join(self._lines())


class Printer:
    """Prints a report while it grows: progress to stderr, and each settled line to stdout."""

    def __init__(self, report: Report, is_on: bool) -> None:
        self._report, self._is_on = report, is_on
        self._printed: set[str] = set()
        self._status = ""

    def progress(self, step: str, detail: str = "") -> None:
        """A terminal has one line that changes. A log gets a line for each step."""
        if not self._is_on:
            return
        if sys.stderr.isatty():
            print(f"\r\033[K{printable(f'{step} {detail}')[:79]}", end="", file=sys.stderr)
        elif step != self._status:
            print(printable(step), file=sys.stderr)
        self._status = step
        sys.stderr.flush()

    def update(self, *, is_final: bool = False) -> None:
        if not self._is_on:
            return
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)
        *lines, summary = self._report._lines()
        lines = [*lines, summary] if is_final else [x for x in lines if not x.startswith("skipped")]
        for line in lines:
            if line not in self._printed:
                print(line, flush=True)
        self._printed.update(lines)


class CheckError(Error, AssertionError):
    """A plugin did not pass its check.

    Attributes:
        report: The `Report`, with the findings.
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _some(ops: list[str]) -> str:
    return ", ".join(ops[:4]) + (f" and {len(ops) - 4} more" if len(ops) > 4 else "")
