"""The `pyffiops` command. Each subcommand is a module here, with `configure` and `run`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import pyffiops

_COMMANDS = {
    "include": "print the folder that holds the C and C++ headers",
    "inspect": "list a plugin's ops without running its code",
    "build": "compile sources and objects into a plugin",
    "check": "test a plugin with calls generated from its signatures",
    "bench": "time an op, beside a copy and a reference",
    "export": "write a library of a plugin's ops for programs without Python",
    "stubs": "print a .pyi file for a plugin",
    "new": "write a small package to start from",
    "quantize": "quantize a model for transformers, llama.cpp or libquant",
    "doctor": "report compilers, toolkits, GPUs, the cache and the search path",
    "cache": "show or empty the build cache",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="pyffiops", description="Native kernels for Python.")
    parser.add_argument("--version", action="version", version=pyffiops.__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # the others stay unimported
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # On Windows, a pipe or a file would get a code page that few scripts fit in.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (pyffiops.Error, OSError, ValueError, ImportError) as error:
        print(f"pyffiops: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
