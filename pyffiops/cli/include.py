"""`pyffiops include`."""

import argparse

import pyffiops


def configure(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    print(pyffiops.get_include())
    return 0
