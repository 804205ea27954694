"""Compiles Fortran sources. They become one object, since one may need another's modules."""

from __future__ import annotations

import graphlib
import os
import re
from collections.abc import Sequence

from pyffiops.build import inputs
from pyffiops.build.cache import requests
from pyffiops.build.cache.store import key_of
from pyffiops.build.commands import Commands, Source
from pyffiops.build.objects import Linkable
from pyffiops.build.steps import BuildContext, Product, Step
from pyffiops.build.toolchain import Toolchain
from pyffiops.errors import BuildError
from pyffiops.platforms import binary, files, linker
from pyffiops.toolchains import discovery, host, variables

_INCLUDE = re.compile(rb"""(?im)^[ \t]*#?[ \t]*include[ \t]*['"<]([^'">\r\n]+)""")
_MODULE = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*module[ \t]+(\w+)[ \t]*(?:[!;\r]|$)")
_USE = re.compile(
    rb"(?im)(?:^|;)[ \t]*(?:use\b(?:[ \t]*,[ \t]*\w+)?[ \t:]*|submodule\s*\(\s*)(\w+)"
)


class _Unit:
    """A source with the files that it includes. gfortran lists those only if it preprocesses."""

    def __init__(self, source: Source, include_dirs: Sequence[str]) -> None:
        self.source = source
        self.tried = [source.path]
        folders = [os.getcwd(), os.path.dirname(source.path), *include_dirs]
        text = b""
        for path in filter(os.path.isfile, self.tried):
            text += (own := files.read(path)) + b"\n"
            names = map(os.fsdecode, _INCLUDE.findall(own))
            paths = (os.path.join(f, n) for n in names for f in (os.path.dirname(path), *folders))
            self.tried += {os.path.normpath(each) for each in paths}.difference(self.tried)
        self.defines = {name.decode().lower() for name in _MODULE.findall(text)}
        self.uses = {name.decode().lower() for name in _USE.findall(text)} - self.defines
        self.module_dirs = folders


def _in_order(units: Sequence[_Unit]) -> list[_Unit]:
    homes = {name: unit for unit in units for name in unit.defines}
    needs = {unit: [homes[name] for name in sorted(unit.uses) if name in homes] for unit in units}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        labels = " and ".join(unit.source.label for unit in error.args[1][1:])
        raise BuildError(f"{labels} use each other's modules.") from None


def _tried(units: Sequence[_Unit]) -> list[str]:
    """Return every path that the compiler may read."""
    own = {name for unit in units for name in unit.defines}
    found = []
    for unit in units:
        found += unit.tried
        for name in unit.uses:
            folders = unit.module_dirs[:2] if name in own else unit.module_dirs
            paths = [os.path.join(folder, f"{name}.mod") for folder in folders]
            if name in own and (stale := next(filter(os.path.isfile, paths), None)):
                raise BuildError(f"{stale} would hide the sources' module {name}. Remove it.")
            found += paths
    return sorted(set(found))


def compile_all(
    name: str, sources: Sequence[Source], commands: Commands, context: BuildContext
) -> list[Product]:
    if not sources:
        return []
    compiler, options = commands.toolchain.host("fortran"), commands.options
    flags = [f"-I{folder}" for folder in options.extra_include_paths]
    flags += [f"-D{macro}={body}" for macro, body in options.define_macros]
    flags += variables.from_environment("FFLAGS")
    units = _in_order([_Unit(source, inputs.searched_folders(flags)) for source in sources])
    # Run-time errors name a source as the command does, and a wheel names no folder of its builder.
    names = [os.path.join(os.curdir, unit.source.label) for unit in units]
    facts = {
        "the compiler": key_of(compiler.identity),
        "its flags": key_of(
            flags, names, linker.target_flags(), requests.implicit_inputs(flags, context.tracker)
        ),
    }
    key = key_of("fortran", name, [context.tracker.portable(each.path) for each in sources])
    label = ", ".join(each.label for each in sources)
    step, tried = Step(label, key, f"fortran{binary.OBJECT_SUFFIX}", facts), _tried(units)
    if product := context.reuse(step):
        return [product]
    absent = inputs.first_missing(tried)
    snapshot = context.tracker.collect(list(filter(os.path.isfile, tried)), absent)
    folder = context.folder()
    output = os.path.join(folder, step.file_name)
    # Without -frecursive, large local arrays are static, and so shared between threads.
    command = [*compiler.command, "-O3", "-frecursive", *linker.COMPILE_FLAGS]
    command += linker.target_flags()
    command += [f"-J{folder}", f"-I{folder}", *flags, *linker.ONE_OBJECT, *names, "-o", output]
    (outcome,) = context.runner.parallel([lambda: context.runner.run(label, command, folder)], 1)
    if outcome.status:
        raise outcome.error(f"compiling {label}", [])
    if reason := context.tracker.change(snapshot):
        raise BuildError(f"{reason} while it was being compiled. Build again.")
    context.runner.say(outcome.output.strip())
    return [context.record(step, output, snapshot)]


def runtime(linked: Sequence[Linkable], toolchain: Toolchain) -> list[str]:
    """Return gfortran's library, if the objects need it and there is one."""
    is_needed = any(name.startswith("_gfortran_") for each in linked for name in each.undefined)
    if not is_needed or not discovery.locate("fortran"):
        return []
    question = f"-print-file-name=libgfortran{binary.LIBRARY_SUFFIX}"
    path = host.ask([*toolchain.host("fortran").command, question]).strip()
    return [path] if os.path.isabs(path) else []
