"""`pyffiops inspect`."""

import argparse
import json
import textwrap
from typing import Any

from pyffiops.loading.description import Description, OpDescription, describe
from pyffiops.loading.kernels import write_binding
from pyffiops.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", metavar="LIB", help="a plugin's path or name")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    description = describe(arguments.library)
    if arguments.json:
        print(json.dumps(_as_json(description), indent=2))
    else:
        text = "\n\n".join([_heading(description), *map(_as_text, description.ops.values())])
        print(printable(text))
    return 0


def _as_json(description: Description) -> dict[str, Any]:
    ops = [
        {
            "name": op.name,
            "signature": op.signature_text,
            "doc": op.doc,
            "kernels": [{"device": k.device, "dtypes": k.dtypes} for k in op.kernels],
            "gradient": op.gradient,
            **_derivatives(op),
            "traits": sorted(op.traits),
            **({"refusal": op.refusal} if op.refusal else {}),
            **({"skipped": op.skipped} if op.skipped else {}),
        }
        for op in description.ops.values()
    ]
    plugin = {"name": description.name, "version": description.version, "ops": ops}
    return {**plugin, "path": description.path, "devices": list(description.devices)}


def _derivatives(op: OpDescription) -> dict[str, str]:
    found = {
        "gradient_renames": op.derivative("PFO_GRAD")[1],
        "tangent": op.tangent,
        "tangent_renames": op.derivative("PFO_JVP")[1],
    }
    return {key: value for key, value in found.items() if value}


def _heading(description: Description) -> str:
    title = f"{description.name} {description.version}".rstrip() + f" ({description.path})"
    return "\n    ".join([title, *(f"brings the device {name}" for name in description.devices)])


def _as_text(op: OpDescription) -> str:
    lines = op.doc.splitlines()
    for device in dict.fromkeys(kernel.device for kernel in op.kernels):
        bindings = "; ".join(write_binding(k.dtypes) for k in op.kernels if k.device == device)
        line = f"{device}: {bindings}" if bindings else device
        lines += textwrap.wrap(line, 96, subsequent_indent="    ")
    if not op.kernels:
        lines.append(op.refusal or "no kernels")
    if op.skipped:
        lines.append(f"skipped: kernels that need {' or '.join(op.skipped)}")
    lines += op.derivative_lines
    if op.traits:
        lines.append(f"traits: {', '.join(sorted(op.traits))}")
    return "\n    ".join([op.declaration, *lines])
