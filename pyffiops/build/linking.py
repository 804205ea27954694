"""Links objects into a library that exports only what it must."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyffiops.build import objects
from pyffiops.build.cache import requests
from pyffiops.build.cache.snapshots import Snapshot, is_within
from pyffiops.build.cache.store import key_of, write_whole
from pyffiops.build.commands import Commands
from pyffiops.build.inputs import anchored, named_by
from pyffiops.build.objects import Linkable
from pyffiops.build.steps import BuildContext, Links, Product, Step
from pyffiops.devices.toolkit import Toolkit
from pyffiops.errors import BuildError
from pyffiops.platforms import binary, files, libraries, linker, system
from pyffiops.platforms.files import TABLE_SYMBOL
from pyffiops.toolchains.host import Compiler
from pyffiops.toolchains.variables import SETTINGS, from_environment

# Compiler flags that the link needs too. Not -ffast-math, which would change the whole process.
_ALSO_FOR_LINKING = (
    *("-fopenmp", "-flto", "-fno-lto", "-fsanitize", "-fno-sanitize", "-fprofile-", "-fuse-ld"),
    *("--coverage", "-pthread", "-stdlib=", "--sysroot=", "--target=", "-ffile-prefix-map="),
    "-mmacos",
)


class Link(NamedTuple):
    name: str
    inputs: Sequence[Linkable]
    """Objects and archives."""
    digests: Mapping[str, str]
    """What stands for each input in the key, by its path."""
    shared: Sequence[Linkable]
    libraries: Sequence[str]
    """The flags that name them."""
    exports: Sequence[str]
    uses_cxx: bool
    is_shipped: bool
    precompiled: Snapshot
    """The user's objects, as they were when their digests were taken."""
    in_place: tuple[Sequence[str], Sequence[str]]
    watched: Sequence[str]
    """Both as in `Dependencies`."""
    python_inputs: Sequence[str] = ()
    """The inputs that use Python's symbols, which no library supplies."""


class _Flags(NamedTuple):
    own: list[str]
    user: list[str]
    libraries: list[str]
    exports: Sequence[str]


def _with_device_code(job: Link, device: str, toolkit: Toolkit, context: BuildContext) -> Link:
    """Add the object that joins the inputs' relocatable device code, if they have any."""
    code = {e.path: e.relocatable for e in job.inputs if e.relocatable and e.device == device}
    if not code:
        return job
    plan = toolkit.device_link(code, {name for each in job.inputs for name in each.defined})
    job = job._replace(libraries=[*plan.libraries, *job.libraries])
    if not plan.command:
        return job
    facts = {
        "the compiler": key_of(toolkit.compiler.identity),
        "its flags": key_of(plan.command),
        "its objects": key_of([job.digests[path] for path in code]),
    }
    file_name = f"device_code{binary.OBJECT_SUFFIX}"
    step = Step("the device code", key_of("device link", job.name), file_name, facts)
    if not (product := context.reuse(step)):
        folder = context.folder()
        links, output = Links(folder), os.path.join(folder, step.file_name)
        command = [*plan.command, *map(links.spell, code), "-o", output]
        (outcome,) = context.runner.parallel(
            [lambda: context.runner.run(step.label, command, folder, toolkit.host.environment)], 1
        )
        if outcome.status:
            outcome = outcome._replace(output=links.restore(outcome.output))
            raise outcome.error("linking the device code", plan.advice)
        _require_unchanged(job, context)
        product = context.record(step, output, context.tracker.collect([]))
    digests = {**job.digests, product.path: product.entry}
    return job._replace(inputs=[*job.inputs, objects.read(product.path)], digests=digests)


def link(job: Link, commands: Commands, context: BuildContext) -> Product:
    for device, toolkit in commands.toolkits.items():
        job = _with_device_code(job, device, toolkit, context)
    driver, flags = commands.toolchain.host("c++" if job.uses_cxx else "c"), _flags(job, commands)
    facts = {
        "the compiler": key_of(driver.identity),
        "its flags": key_of(
            flags._replace(libraries=[_portable(flag, context) for flag in flags.libraries]),
            [os.environ.get(name, "") for name in ("LIBRARY_PATH", *SETTINGS)],
            [context.tracker.portable(path) for paths in job.in_place for path in paths],
            requests.implicit_inputs(
                [*flags.user, *commands.options.extra_ldflags], context.tracker
            ),
        ),
        "its objects": key_of([job.digests[each.path] for each in (*job.inputs, *job.shared)]),
        "its libraries": key_of([job.digests[path] for path in job.watched]),
    }
    if job.shared or job.watched:  # a process with the old plugin must see that this one differs
        flags.own.append(linker.stamp_flag(key_of(facts)))
    file_name = f"lib{job.name}{binary.LIBRARY_SUFFIX}"
    step = Step(file_name, key_of("link", job.name), file_name, facts)
    flags.own.extend(linker.name_flags(file_name))
    if product := context.reuse(step):
        return product
    output = os.path.join(context.folder(), step.file_name)
    symbols = context.store.path(f"lib{job.name}.{key_of(facts)}.pdb")
    if has_pdb := driver.is_msvc and _is_debug(_compiling_flags(commands)) and not job.is_shipped:
        flags.own.extend(("/DEBUG", f"/PDB:{output}.pdb", f"/PDBALTPATH:{symbols}"))
    (trace,) = context.runner.parallel([lambda: _run(job, driver, flags, output, context)], 1)
    if has_pdb:  # a DLL only names the file that has its debugging information
        write_whole(symbols, files.read(f"{output}.pdb"), 0o644)
    libraries.bind(output, *job.in_place)
    known = {each.path for each in job.inputs}
    read = [
        path
        for path in _files_named(trace, [*flags.user, *commands.options.extra_ldflags])
        if path not in known and not is_within(path, context.scratch)
    ]
    own = [*driver.library_dirs, *system.LIBRARY_FOLDERS]
    own += [f for toolkit in commands.toolkits.values() for f in toolkit.compiler.library_dirs]
    _require_unchanged(job, context)
    absent = map(context.tracker.local, job.precompiled["absent"])
    return context.record(step, output, context.tracker.collect(read, absent, own))


def _compiling_flags(commands: Commands) -> list[str]:
    compiling = [*commands.options.extra_cflags, *["-g"] * commands.options.is_debug]
    compiling += [f for name in ("CFLAGS", "CXXFLAGS", "FFLAGS") for f in from_environment(name)]
    for flag in (flag for toolkit in commands.toolkits.values() for flag in toolkit.options.flags):
        compiling += re.findall(r"-fopenmp\b|-fsanitize=\w+", flag)
    return compiling


def _is_debug(flags: Sequence[str]) -> bool:
    return any(re.fullmatch(r"-g(?!0).*|-G|[-/]Z[7iI]", flag) for flag in flags)


def _flags(job: Link, commands: Commands) -> _Flags:
    compiling = _compiling_flags(commands)
    inherited = dict.fromkeys(f for f in compiling if f.startswith(_ALSO_FOR_LINKING))
    debug = _is_debug(compiling)
    return _Flags(
        own=[*linker.target_flags(), *linker.own_flags(strip=job.is_shipped and not debug)],
        user=[*inherited, *from_environment("LDFLAGS")],
        libraries=[*job.libraries, *linker.SYSTEM_LIBRARIES],
        exports=job.exports,
    )


def _run(job: Link, driver: Compiler, flags: _Flags, output: str, context: BuildContext) -> str:
    """Write the library, and return the linker's trace of the files that it read."""
    folder, label = os.path.split(output)
    exports = linker.export_flags(job.exports, folder, [*flags.user, *flags.libraries])
    # clang leaves a sanitizer's symbols for the program to supply.
    strict = () if any(flag.startswith("-fsanitize") for flag in flags.user) else linker.STRICT

    def run(inputs: Sequence[Linkable], checks: Sequence[str]) -> str:
        given = [*flags.own, *exports, *flags.user, linker.TRACE, *_input_flags(inputs), *checks]
        given = linker.finished([*given, *flags.libraries], folder)
        command = _command(driver, given, output)
        outcome = context.runner.run(label, command, folder, driver.environment)
        words = "\n".join(line for line in outcome.output.splitlines() if not linker.traced(line))
        if outcome.status:
            words = words.replace(context.scratch + os.sep, "")
            raise outcome._replace(output=words).error(f"linking {label}", [*_advice(words, job)])
        context.runner.say(words)
        return _trace(driver, given, outcome.output)

    searched = _searched(job.inputs)
    if searched and (others := [each for each in job.inputs if each.path not in searched]):
        run(others, ())  # only to learn of duplicates, which the whole link must allow
    if not job.python_inputs:
        return run(job.inputs, strict)
    if plugin := [each for each in job.inputs if each.path not in job.python_inputs]:
        run(plugin, strict)  # only to learn of undefined symbols, which Python's would hide
    return run(job.inputs, linker.FOR_PYTHON)


def _command(driver: Compiler, flags: Sequence[str], output: str) -> list[str]:
    if not driver.is_msvc:
        return [*driver.command, *driver.flags, *flags, "-o", output]
    from pyffiops.toolchains import msvc

    return msvc.link_command(driver, [*flags, "-o", output], os.path.dirname(output))


def _trace(driver: Compiler, flags: Sequence[str], output: str) -> str:
    if not driver.is_msvc:
        return output
    from pyffiops.toolchains import msvc

    return msvc.linked(driver, flags)


def _searched(inputs: Sequence[Linkable]) -> list[str]:
    """Each Rust archive holds all of Rust's library, so several cannot be linked in whole."""
    rust = [each for each in inputs if each.is_rust]
    return [each.path for each in rust if len(rust) > 1 and TABLE_SYMBOL not in each.defined]


def _input_flags(inputs: Sequence[Linkable]) -> list[str]:
    searched = _searched(inputs)
    whole = [each for each in inputs if each.path not in searched]
    flags = [word for each in whole for word in linker.whole(each.path, each.kind == "archive")]
    return [*flags, *linker.searched(searched)]


def _files_named(trace: str, flags: Sequence[str]) -> Iterator[str]:
    """Yield the archives and scripts that went into a library. Shared libraries stay outside it."""
    traced = filter(None, map(linker.traced, trace.splitlines()))
    for path in map(anchored, (*traced, *named_by(flags))):
        if not binary.is_library_name(os.path.basename(path)) or linker.is_script(path):
            yield path
            yield from objects.thin_members(path)


def _require_unchanged(job: Link, context: BuildContext) -> None:
    if reason := context.tracker.change(job.precompiled):
        raise BuildError(f"{reason} while it was being linked. Build again.")


def _portable(flag: str, context: BuildContext) -> str:
    prefix = "-L" if flag.startswith("-L") else ""
    return prefix + context.tracker.portable(flag.removeprefix(prefix))


def _advice(output: str, job: Link) -> Iterator[str]:
    everything = (*job.inputs, *job.shared)
    for wanted in linker.undefined(output)[:8]:
        name = wanted.partition("(")[0]
        mangled = re.compile(rf"_Z(N\w*?)?{len(name)}{re.escape(name)}|\?{re.escape(name)}@")
        if name != wanted and any(name in each.defined for each in everything):
            yield f'{name} is a C function, called as a C++ one. Declare it extern "C".'
        elif owners := [e.path for e in everything if any(map(mangled.match, e.defined))]:
            if name == wanted:
                yield (
                    f"{os.path.basename(owners[0])} defines {name} as a C++ function. Include its "
                    'header, or define it extern "C".'
                )
            else:
                yield f"{os.path.basename(owners[0])} defines {name} with other parameter types."
                if "pfo::v1::" in wanted:
                    yield "A debug build's arrays are other types: compile all files in one mode."
        else:
            yield f"Nothing defines {wanted}. Add its file to sources, objects or libraries."
    yield from linker.advice(output)
