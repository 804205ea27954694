"""Takes a recipe to a library in the cache: choose devices, generate, compile, link."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pyffiops.build import compile_commands, compiling, dependencies, fortran, linking, objects
from pyffiops.build.cache import cleanup, locks, requests, snapshots
from pyffiops.build.cache.store import Store, key_of
from pyffiops.build.commands import Commands, Source, is_plain
from pyffiops.build.dependencies import Placement
from pyffiops.build.objects import Linkable
from pyffiops.build.recipe import Recipe, language_of
from pyffiops.build.runner import Runner
from pyffiops.build.steps import BuildContext, Product
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.gpus import Gpu, fingerprint, gpus
from pyffiops.errors import BuildError, LoadError
from pyffiops.platforms import system
from pyffiops.platforms.files import TABLE_SYMBOL
from pyffiops.toolchains import discovery
from pyffiops.toolchains.host import KEEP_LINKS

if TYPE_CHECKING:
    from pyffiops.build.shim.generator import Shim

_NOT_CXX = ("c", "assembler", "fortran")


class PythonGlue(NamedTuple):
    """The C file that makes a library an extension module."""

    text: str
    flags: tuple[str, ...]
    include_dirs: tuple[str, ...]
    entry_point: str


class Target(NamedTuple):
    """What a library is built as. The default is a plain plugin that stays in the cache."""

    placement: Placement = Placement()
    roots: tuple[tuple[str, str], ...] = ()
    """Folders that may move between builds, with the names that stand for them in the output."""
    glue: PythonGlue | None = None
    is_plugin: bool = True
    force: bool = False
    compile_commands: str | None = None
    """Where to list the commands, for editors."""


class Built(NamedTuple):
    product: Product
    """Its snapshot covers the whole build, and its path lasts as long as the context."""
    vendored: dict[str, str]
    toolchain: Toolchain
    commands: list[str]
    """The entries that went into `compile_commands`."""


class _Parts(NamedTuple):
    sources: list[Source]
    precompiled: list[Linkable]
    uses_cxx: bool


@contextlib.contextmanager
def build_context(recipe: Recipe, store: Store, key: str, target: Target) -> Iterator[BuildContext]:
    """Hold a key's lock and a scratch folder, and leave the cache within its limit."""
    runner = Runner(recipe.name, recipe.options.verbose)
    tracker = snapshots.FileTracker(
        [*target.roots, (store.folder, "generated")] if target.roots else []
    )
    limit = cleanup.size_limit()
    try:
        store.create()
        cleanup.sweep(store)
        parent = next(
            filter(is_plain, (store.folder, tempfile.gettempdir(), system.TEMPORARY_FOLDER))
        )
        with (
            locks.held(store, key, lambda: runner.show_progress("waiting for another process")),
            cleanup.scratch(parent) as scratch,
        ):
            context = BuildContext(store, tracker, runner, scratch, target.force)
            yield context
        cleanup.trim(store, limit, context.used)
    except OSError as error:
        if error.errno is None:
            raise
        raise _file_error(error, recipe, store) from None
    finally:
        runner.clear_progress()


def _file_error(error: OSError, recipe: Recipe, store: Store) -> BuildError:
    message = f"{recipe.name} cannot be built: {error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return BuildError(
            f"{message} Free some space (`pyffiops cache clean` empties {store.root}), or set "
            "PYFFIOPS_CACHE_DIR to a folder on another disk."
        )
    if not os.access(store.folder, os.W_OK):
        return BuildError(
            f"{message} The cache {store.root} cannot be written, and has no current build. "
            "Set PYFFIOPS_CACHE_DIR to a folder that can."
        )
    return BuildError(message)


def build_request(
    recipe: Recipe,
    store: Store,
    key: str,
    shim: Shim | None = None,
    on_wait: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """Build for `load`, and record the result so that the next one needs no compiler."""
    with build_context(recipe, store, key, Target()) as context:
        context.on_wait = on_wait
        if variant := requests.look_up(store, key):  # the last holder of the lock built it
            context.used |= {variant["output"], f"record.{key}.bin"}
            return variant
        target = Target(compile_commands=store.compile_commands)
        product, _, toolchain, commands = build(recipe, context, target, shim)
        asked_gpus = toolchain.asked_gpus or any(t.asked_gpus for t in toolchain.toolkits.values())
        variant = {
            "output": product.entry,
            "snapshot": product.snapshot,
            "tools": toolchain.consulted,
            "gpus": fingerprint() if asked_gpus else None,
            "notes": toolchain.notes,
            "commands": commands,
            "checked": _passes_describe(store.path(product.entry)),
        }
        context.remember(key, variant)
        return {**variant, "notes": [*toolchain.notes, *toolchain.driver_notes()]}


def _passes_describe(path: str) -> bool:
    """A library that does not is checked again as it is registered, which reports the fault."""
    from pyffiops.loading.description import describe  # imported while the compiler ran

    try:
        describe(path)
    except LoadError:
        return False
    return True


def build(recipe: Recipe, context: BuildContext, target: Target, shim: Shim | None = None) -> Built:
    for path in (*recipe.sources, *recipe.objects):
        if not os.path.isfile(path):
            raise BuildError(f"{path} {'is not a file' if os.path.exists(path) else 'is missing'}.")
    toolchain = Toolchain(recipe.options)
    try:
        return _build(recipe, context, target, shim, toolchain)
    except BuildError as error:  # what was left out is often the cause
        raise BuildError("\nNote: ".join((str(error), *toolchain.notes))) from None


def _build(
    recipe: Recipe, context: BuildContext, target: Target, shim: Shim | None, toolchain: Toolchain
) -> Built:
    seen = context.tracker.collect(recipe.objects)
    if shim and shim.has_launches:
        from pyffiops.build.launches import building

        is_all = not target.glue and shim.is_only_launches(recipe)
        shim, records, read = building.build(shim, context, toolchain, is_all=is_all)
        if is_all:
            return Built(building.keep_file(recipe.name, records, read, context), {}, toolchain, [])
        texts = [(f"{recipe.name}_launches.c", building.as_c(records))] if records else []
        recipe, seen = recipe._replace(texts=(*recipe.texts, *texts)), snapshots.merge([seen, read])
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


def lock_key(recipe: Recipe) -> str:
    return key_of(recipe.name, recipe.sources, recipe.objects)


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
