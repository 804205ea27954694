"""Builds a library and puts it, with the shared objects that it needs, where it is wanted."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pyffiops.build import pipeline
from pyffiops.build.cache.store import Store
from pyffiops.build.outputs import Output, place
from pyffiops.build.recipe import Recipe
from pyffiops.build.targets import Placement, Target
from pyffiops.errors import BuildError, LoadError
from pyffiops.loading.description import Description, describe
from pyffiops.platforms import libraries

if TYPE_CHECKING:
    from pyffiops.build.shim.generator import Shim

BESIDE = Target(Placement(vendored="$ORIGIN"))


class Installed(NamedTuple):
    files: list[str]
    """The library, then its shared objects."""
    description: Description | None
    notes: list[str]


def build_at(
    recipe: Recipe,
    path: str,
    target: Target = BESIDE,
    shim: Shim | None = None,
    store: Store | None = None,
) -> Installed:
    """Write the library at `path`. If anything fails, an earlier one there stays as it was."""
    store = store or Store()
    folder = libraries_folder(path, target.placement.vendored or "$ORIGIN")
    entry_point = target.glue.entry_point if target.glue else None
    inputs = [*recipe.sources, *recipe.objects]
    Output(path, folder, entry_point, inputs, store).require_replaceable()
    with pipeline.build_context(recipe, store, pipeline.lock_key(recipe), target) as context:
        product, needed, toolchain, _ = pipeline.build(recipe, context, target, shim)
        description = _checked(product.path, path) if target.is_plugin else None
        if source := folder == os.path.dirname(path) and needed.get(os.path.basename(path)):
            raise BuildError(f"{path} is also the name of {source}. Rename the plugin.")
        inputs += [context.tracker.local(row[0]) for row in product.snapshot["files"] if not row[3]]
        output = Output(path, folder, entry_point, inputs, store)
        built = Path(product.path).read_bytes()
        output.write(files := libraries.copies(path, built, folder, needed, output.is_our_copy))
    notes = [*toolchain.notes, *toolchain.driver_notes()]
    if recipe.options.debug is None and recipe.options.is_debug:
        notes.append("PYFFIOPS_DEBUG=1 made this a debug build, which is slow.")
    return Installed(list(reversed(files)), description, notes)


def libraries_folder(path: str, vendored: str) -> str:
    """Return where a library's shared objects go, given that folder from `$ORIGIN`."""
    return os.path.dirname(path) + vendored.removeprefix("$ORIGIN")


def _checked(built: str, path: str) -> Description:
    named = os.path.join(os.path.dirname(built), "named", os.path.basename(path))
    place(Path(built).read_bytes(), named)  # the file's name may be the plugin's
    try:
        return describe(named).changed(path=path)
    except LoadError as error:
        raise BuildError(str(error).replace(named, os.path.basename(path))) from None
