"""Builds a shared library: choose devices, generate, compile, link."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pyffiops.build import compile_commands, compiling, dependencies, fortran, linking, objects
from pyffiops.build.cache import snapshots
from pyffiops.build.commands import Commands, Source
from pyffiops.build.objects import Linkable
from pyffiops.build.recipe import Recipe, language_of
from pyffiops.build.steps import BuildContext
from pyffiops.build.targets import Built, Target
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.gpus import Gpu, gpus
from pyffiops.errors import BuildError
from pyffiops.platforms.files import TABLE_SYMBOL
from pyffiops.toolchains import discovery
from pyffiops.toolchains.host import KEEP_LINKS

if TYPE_CHECKING:
    from pyffiops.build.shim.generator import Shim


_NOT_CXX = ("c", "assembler", "fortran")


class _Parts(NamedTuple):
    sources: list[Source]
    precompiled: list[Linkable]
    uses_cxx: bool


def build(
    recipe: Recipe,
    context: BuildContext,
    target: Target,
    shim: Shim | None,
    toolchain: Toolchain,
    seen: snapshots.Snapshot,
) -> Built:
    """`seen` has the files that the build has read so far."""
    sources, given, uses_cxx = _choose_parts(recipe, context, shim, toolchain)
    exports = [TABLE_SYMBOL] if target.is_plugin else []
    if glue := target.glue:
        source = _generated(f"{recipe.name}_module.c", glue.text, context)
        sources.append(source._replace(own_flags=glue.flags, include_dirs=glue.include_dirs))
        exports.append(glue.entry_point)
    commands = Commands(toolchain, context.tracker.roots)
    listed = _list_commands(sources, commands, target.compile_commands)
    compiled = [
        *fortran.compile_all(
            recipe.name, [each for each in sources if each.language == "fortran"], commands, context
        ),
        *compiling.compile_all([e for e in sources if e.language != "fortran"], commands, context),
    ]
    shared = [each.path for each in given if each.kind == "shared"]
    needed = dependencies.resolve(shared, toolchain, target.placement)
    inputs = [objects.read(product.path) for product in compiled]
    python_inputs = inputs[-1:] if target.is_plugin else inputs
    digests = {product.path: product.entry for product in compiled}
    found = [path for path in needed.shared if path not in shared]
    seen = snapshots.merge(
        [seen, context.tracker.collect([*found, *needed.watched], needed.absent)]
    )
    digests |= {context.tracker.local(row[0]): row[1] for row in seen["files"]}
    job = linking.Link(
        name=recipe.name,
        inputs=[*inputs, *(each for each in given if each.kind != "shared")],
        digests=digests,
        shared=[*(each for each in given if each.kind == "shared"), *map(objects.read, found)],
        libraries=[*needed.flags, *fortran.runtime([*inputs, *given], toolchain)],
        exports=exports,
        uses_cxx=uses_cxx,
        is_shipped=target.placement.site is not None,
        precompiled=seen,
        in_place=needed.in_place,
        watched=needed.watched,
        python_inputs=[each.path for each in python_inputs] if glue else (),
    )
    product = linking.link(job, commands, context)
    if target.is_plugin and TABLE_SYMBOL not in objects.read(product.path).defined:
        raise BuildError(
            f"{recipe.name} declares no ops: none of its files includes <pyffiops.h> or "
            "<pyffiops.hpp>. Declare ops with PFO_OP, or wrap functions with Plugin.op."
        )
    whole = snapshots.merge([seen, *(each.snapshot for each in (*compiled, product))])
    return Built(product._replace(snapshot=whole), needed.vendored, toolchain, listed)


def _list_commands(sources: Sequence[Source], commands: Commands, path: str | None) -> list[str]:
    """This comes before compiling, since an editor is most use on code that does not compile."""
    if not path:
        return []
    entries = [
        # clangd complains of this flag of gcc's, which changes no code.
        compile_commands.entry(
            each.path, [word for word in commands.compile(each, str) if KEEP_LINKS not in word]
        )
        for each in sources
        if each.language not in ("assembler", "fortran")
    ]
    compile_commands.write(path, entries)
    return entries


def _choose_parts(
    recipe: Recipe, context: BuildContext, shim: Shim | None, toolchain: Toolchain
) -> _Parts:
    """Leave out what needs a missing toolkit, and add the shim's files."""
    given = [objects.read(path) for path in recipe.objects]
    sources = [Source(path, _language(path), _label(path)) for path in recipe.sources]
    sources += [_generated(name, text, context) for name, text in recipe.texts]
    for gpu in gpus().values():
        toolchain.consider(gpu, _needs(gpu, recipe, sources, given, shim))
    missing = gpus().keys() - toolchain.toolkits.keys()
    sources = [each for each in sources if each.language not in missing]
    given = [each for each in given if each.device not in missing]
    uses_cxx = any(each.language not in _NOT_CXX for each in sources) or any(
        each.uses_cxx and (each.kind != "shared" or discovery.locate("c++")) for each in given
    )
    if shim:
        sources += _wrapping(shim, _Parts(sources, given, uses_cxx), toolchain, context)
        uses_cxx |= any(each.language not in _NOT_CXX for each in sources)
    if not sources and all(each.kind == "shared" for each in given):
        raise BuildError(
            f"{recipe.name} has nothing to build. Give it sources or objects; those for a GPU do "
            "not count without its toolkit, and a shared library adds no ops."
        )
    return _Parts(sources, given, uses_cxx)


def _wrapping(
    shim: Shim, parts: _Parts, toolchain: Toolchain, context: BuildContext
) -> list[Source]:
    """Return the sources of the wrapped calls."""
    from pyffiops.build.shim import sources

    def source(file: sources.File) -> Source:
        generated = _generated(file.name, file.text, context)
        return generated._replace(adapt_flags=file.adapt_flags, explain=file.explain)

    def preprocess(file: sources.File) -> str:
        return compiling.preprocess(
            source(file), Commands(toolchain, context.tracker.roots), context
        )

    @functools.cache
    def own_names() -> set[str]:
        texts = (Path(each.path).read_text(errors="replace") for each in parts.sources)
        names = {name for text in texts for name in re.findall(r"(\w+)\s*\([^;{}]*\)\s*\{", text)}
        return names.union(*(each.defined for each in parts.precompiled))

    files = sources.files(
        shim, toolchain.toolkits, parts.uses_cxx, preprocess, lambda n: n in own_names()
    )
    return list(map(source, files))


def _language(path: str) -> str:
    language = language_of(path)
    assert language is not None
    return language


def _label(path: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    return path


def _generated(name: str, text: str, context: BuildContext) -> Source:
    entry = context.keep(name, text.encode(errors="surrogateescape"))
    return Source(context.store.path(entry), _language(name), name)


def _needs(
    gpu: Gpu,
    recipe: Recipe,
    sources: Sequence[Source],
    given: Sequence[Linkable],
    shim: Shim | None,
) -> list[str]:
    """Name the parts of a plugin that need a kind of GPU's toolkit."""
    return [
        *(each.label for each in sources if each.language == gpu.name),
        *(_label(each.path) for each in given if each.device == gpu.name),
        *(n for n in recipe.options.libraries if n in gpu.libraries),
        *(shim.parts_on(gpu.name) if shim else ()),
    ]
