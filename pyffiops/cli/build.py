"""`pyffiops build`."""

import argparse
import os
import re
import sys

from pyffiops.build import install, options
from pyffiops.build.recipe import Recipe, sort_files
from pyffiops.devices.gpus import gpus
from pyffiops.loading.search import plugin_name
from pyffiops.platforms import binary
from pyffiops.toolchains.variables import split


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="SOURCE", help="C, C++, CUDA or HIP source, object or library")
    add("-o", "--output", required=True, metavar="LIB", help="the library to write")
    for flag, option, value, summary in (
        ("-I", "extra_include_paths", "FOLDER", "search a folder for headers"),
        ("-D", "define_macros", "NAME[=VALUE]", "define a macro"),
        ("-L", "library_dirs", "FOLDER", "search a folder for libraries"),
        ("-l", "libraries", "NAME", "link to a library"),
        ("--rpath", "runtime_library_dirs", "FOLDER", "search a folder when it is loaded"),
        ("--cflags", "extra_cflags", "FLAGS", "for C and C++; write --cflags='-O2 -g'"),
        ("--ldflags", "extra_ldflags", "FLAGS", "for the link"),
    ):
        add(flag, dest=option, action="append", default=[], metavar=value, help=summary)
    for name, gpu in gpus().items():
        flag, summary = f"--{gpu.language}-cflags", f"for {gpu.compiler}"
        add(flag, dest=gpu.flags_option, action="append", default=[], metavar="FLAGS", help=summary)
        add(f"--{name}-archs", metavar="LIST", help=f"such as '{gpu.example_archs}'")
        add(
            f"--{name}",
            dest=f"with_{name}",
            action=argparse.BooleanOptionalAction,
            help="require the toolkit, or leave its files out",
        )
    add(
        "--debug",
        action=argparse.BooleanOptionalAction,
        help="check every index, and add debugging information",
    )
    add(
        "--compile-commands", metavar="PATH", help="also write a compile_commands.json, for editors"
    )
    add("-v", "--verbose", action="store_true", help="show each command, and why it runs")


def run(arguments: argparse.Namespace) -> int:
    given = {k: value for k, value in vars(arguments).items() if k in options.NAMES}
    for name in [name for name in given if name.endswith("flags")]:
        given[name] = [flag for text in given[name] for flag in split(text, name)]
    macros = [text.partition("=") for text in given["define_macros"]]
    given["define_macros"] = [(name, body if equals else None) for name, equals, body in macros]
    file_name = os.path.basename(arguments.output)
    if not binary.is_library_name(file_name[1:]) or os.path.isdir(arguments.output):
        example = f"libops{binary.LIBRARY_SUFFIX}"
        raise ValueError(f"-o takes a file such as {example}, not {arguments.output!r}.")
    name = re.sub(r"\W", "_", plugin_name(file_name), flags=re.ASCII)[:100]
    files = sort_files(options.paths("sources", arguments.files))
    recipe = Recipe(name, *files, options.read(given))
    database = arguments.compile_commands and options.absolute(arguments.compile_commands)
    if database and (os.path.isdir(database) or arguments.compile_commands.endswith(("/", os.sep))):
        database = os.path.join(database, "compile_commands.json")
    target = install.BESIDE._replace(compile_commands=database)
    _, description, notes = install.build_at(recipe, options.absolute(arguments.output), target)
    for note in notes:
        print(f"pyffiops: {note}", file=sys.stderr)
    assert description is not None
    print(f"{arguments.output}: {', '.join(description.ops) or 'no ops'}")
    return 0
