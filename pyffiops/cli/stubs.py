"""`pyffiops stubs`."""

import argparse
import sys

from pyffiops import stubs
from pyffiops.loading.description import describe


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", metavar="LIB", help="a plugin's path or name")


def run(arguments: argparse.Namespace) -> int:
    sys.stdout.write(stubs.render(describe(arguments.library)))
    return 0
