"""Compiles Fortran sources. They become one object, since one may need another's modules."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pyffiops.build import compiling, inputs
from pyffiops.build.cache import requests
from pyffiops.build.cache.store import key_of
from pyffiops.build.commands import Commands, Source
from pyffiops.build.objects import Linkable
from pyffiops.build.steps import BuildContext, Product, Step
from pyffiops.build.toolchain import Toolchain
from pyffiops.errors import BuildError
from pyffiops.platforms import binary, linker
from pyffiops.toolchains import discovery, host, variables


def compile_all(
    name: str, sources: Sequence[Source], commands: Commands, context: BuildContext
) -> list[Product]:
    if not sources:
        return []
    from pyffiops.build.fortran import stacks

    code, wrappers = _compile(name, sources, commands, context)
    if not os.path.getsize(wrappers.path):
        return [code]
    allocator = context.keep("stacks.c", stacks.ALLOCATOR.encode())
    generated = [
        Source(context.store.path(wrappers.entry), "assembler", "wrappers.s", own_flags=()),
        Source(context.store.path(allocator), "c", "stacks.c", own_flags=()),
    ]
    return [code, *compiling.compile_all(generated, commands, context)]


def _compile(
    name: str, sources: Sequence[Source], commands: Commands, context: BuildContext
) -> tuple[Product, Product]:
    """Return the object, and the source of its wrappers."""
    from pyffiops.build.fortran import stacks, units

    compiler, options = commands.toolchain.host("fortran"), commands.options
    flags = [f"-I{folder}" for folder in options.extra_include_paths]
    flags += [f"-D{macro}={body}" for macro, body in options.define_macros]
    flags += [flag for flag in variables.from_environment("FFLAGS") if flag != "-w"]
    flags += [*stacks.FLAGS, *["-g"] * options.is_debug]
    ordered = units.in_order([units.Unit(each, compiler.command, flags) for each in sources])
    # Run-time errors name a source as the command does, and a wheel names no folder of its builder.
    names = [os.path.join(os.curdir, unit.source.label) for unit in ordered]
    unseen = [os.environ.get(each, "") for each in (*variables.PATHS, *variables.SETTINGS)]
    implicit = requests.implicit_inputs(flags, context.tracker)
    facts = {
        "the compiler": key_of(compiler.identity),
        "its flags": key_of(flags, names, linker.target_flags(), unseen, implicit),
    }
    key = key_of("fortran", name, [context.tracker.portable(each.path) for each in sources])
    label = ", ".join(each.label for each in sources)
    step = Step(label, key, f"fortran{binary.OBJECT_SUFFIX}", facts)
    wrapping = Step(f"the wrappers of {label}", key_of(key, "wrappers"), "wrappers.s", facts)
    tried = [*units.tried_by(ordered), *inputs.named_by(flags, for_compiler=True)]
    if (code := context.reuse(step)) and (wrappers := context.reuse(wrapping)):
        return code, wrappers
    absent = inputs.first_missing(tried)
    snapshot = context.tracker.collect(list(filter(os.path.isfile, tried)), absent)
    folder = context.folder()
    output = os.path.join(folder, step.file_name)
    command = [*compiler.command, "-O3", *linker.COMPILE_FLAGS, *linker.target_flags()]
    command += [f"-J{folder}", f"-I{folder}", *flags, *linker.ONE_OBJECT, *names, "-o", output]
    (outcome,) = context.runner.parallel([lambda: context.runner.run(label, command, folder)], 1)
    if outcome.status:
        raise outcome.error(f"compiling {label}", [])
    if reason := context.tracker.change(snapshot):
        raise BuildError(f"{reason} while it was being compiled. Build again.")
    context.runner.say(outcome.output.strip())
    assembly = stacks.wrappers(output, outcome.output)
    with open(os.path.join(folder, wrapping.file_name), "w") as file:
        file.write(assembly)
    return context.record(step, output, snapshot), context.record(wrapping, file.name, snapshot)


def runtime(linked: Sequence[Linkable], toolchain: Toolchain) -> list[str]:
    """Return what Fortran objects need of the link: their wrappers, and gfortran's library."""
    flags = []
    if "fortran" in toolchain.consulted:
        from pyffiops.build.fortran import stacks

        flags += stacks.link_flags(linked)
    is_needed = any(name.startswith("_gfortran_") for each in linked for name in each.undefined)
    if is_needed and discovery.locate("fortran"):
        command = toolchain.host("fortran").command
        paths = (host.ask([*command, f"-print-file-name={n}"]) for n in linker.FORTRAN_LIBRARIES)
        flags += filter(os.path.isabs, map(str.strip, paths))
    return flags
