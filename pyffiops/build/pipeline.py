"""Takes a recipe to a library in the cache. One of only launches needs no host compiler."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pyffiops.build.cache import cleanup, locks, requests, snapshots
from pyffiops.build.cache.store import Store, key_of
from pyffiops.build.recipe import Recipe
from pyffiops.build.runner import Runner
from pyffiops.build.steps import BuildContext, is_plain
from pyffiops.build.targets import Built, Target
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.gpus import fingerprint
from pyffiops.errors import BuildError, LoadError
from pyffiops.platforms import system

if TYPE_CHECKING:
    from pyffiops.build.shim.generator import Shim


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
    from pyffiops.build import host_code

    return host_code.build(recipe, context, target, shim, toolchain, seen)


def lock_key(recipe: Recipe) -> str:
    return key_of(recipe.name, recipe.sources, recipe.objects)
