"""`pyffiops check`."""

import argparse
from collections.abc import Callable
from typing import Any

from pyffiops.cli import arguments as shared
from pyffiops.loading.description import describe
from pyffiops.testing import CheckError, check
from pyffiops.testing.checking import CALLS, TIMEOUT
from pyffiops.testing.sources import library_of


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_plugin(parser)
    add("--op", action="append", help="check only this op; may be repeated")
    add("--device", action="append", help="check only this device's kernels; may be repeated")
    add(
        "--device-plugin",
        action="append",
        default=[],
        metavar="LIB",
        help="a plugin that brings a custom device; may be repeated",
    )
    add(
        "--value",
        action="append",
        default=[],
        metavar="[OP.]NAME=VALUE",
        help="a value, as JSON or plain text, for an attribute or an axis; may be repeated",
    )
    add(
        "--reference",
        action="append",
        default=[],
        metavar="[OP=]MODULE:FUNCTION",
        help="a NumPy function that gives an op's right results; may be repeated",
    )
    add(
        "--tolerance",
        type=float,
        default=0.0,
        help="the relative error that references allow, besides rounding (default: 0)",
    )
    add(
        "--sanitize",
        action="store_true",
        help="also use compute-sanitizer, and build sources with AddressSanitizer",
    )
    add("--seed", type=int, default=0, help="choose other calls (default: 0)")
    add("--calls", type=int, default=CALLS, help=f"calls for each kernel (default: {CALLS})")
    add("--timeout", type=float, default=TIMEOUT, help=f"seconds for a call (default: {TIMEOUT:g})")


def run(arguments: argparse.Namespace) -> int:
    try:
        check(
            arguments.library,
            ops=arguments.op,
            devices=arguments.device,
            values=shared.values(arguments.value),
            seed=arguments.seed,
            calls=arguments.calls,
            timeout=arguments.timeout,
            device_plugins=arguments.device_plugin,
            reference=_references(arguments),
            tolerance=arguments.tolerance,
            sanitize=arguments.sanitize,
            verbose=True,
        )
    except CheckError:
        return 1
    return 0


def _references(arguments: argparse.Namespace) -> dict[str, Callable[..., Any]]:
    """Without `OP=`, a reference is for the only op that is checked, or else the op of its name."""
    found = {}
    for text in arguments.reference:
        op, equals, target = text.partition("=")
        if not equals:
            checked = arguments.op or describe(library_of(arguments.library, debug=True)).ops
            op, target = next(iter(checked)) if len(checked) == 1 else text.rpartition(":")[2], text
            if op not in checked:
                raise ValueError(f"say which op the reference is for: --reference OP={text}")
        if op in found:
            raise ValueError(f"{op} is given two references.")
        found[op] = shared.function(target)
    return found
