"""`pyffiops export`."""

import argparse
import os
import sys

from pyffiops.export.exporting import export


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("library", metavar="LIB", help="a path or a name, as for pyffiops.register")
    add("-o", "--output", required=True, metavar="FOLDER", help="the folder to write into")
    add("--op", action="append", default=[], metavar="NAME", help="export only this op; repeatable")
    add("--namespace", metavar="NAME", help="define torch.ops.NAME.*, in place of to_torch's names")


def run(arguments: argparse.Namespace) -> int:
    exported = export(arguments.library, arguments.output, arguments.op, arguments.namespace)
    for host, op, reason in exported.left_out:
        print(f"pyffiops: {op} is left out of {host}: {reason.rstrip('.')}.", file=sys.stderr)
    for name in exported.files:
        print(os.path.join(arguments.output, name))
    for host, ops in exported.ops.items():
        print(f"{host}: {', '.join(ops) or 'no ops'}")
    return 0
