"""Registers plugins, each file once."""

from __future__ import annotations

import copyreg
import os
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from pyffiops import ops
from pyffiops.calling.op import Op
from pyffiops.devices import runtime
from pyffiops.errors import LoadError
from pyffiops.forking import setup_lock
from pyffiops.loading import records, search, table
from pyffiops.loading.description import from_records
from pyffiops.loading.image import Image
from pyffiops.loading.library import Library
from pyffiops.platforms import loader, system
from pyffiops.platforms.files import FileBytes, opened

if TYPE_CHECKING:
    from pyffiops.bundled import Quant

_by_inode: dict[tuple[int, ...], Library] = {}
_by_path: dict[str, Library] = {}


@overload
def register(library: Literal["libquant.so", "quant", "pyffiops.libquant"]) -> Quant: ...
@overload
def register(library: str | os.PathLike[str]) -> Library: ...
def register(library: str | os.PathLike[str]) -> Library:
    """Load a plugin and return it, as a module whose attributes are its ops.

    Loading a library runs its code; `pyffiops.describe` does not. Registering an unchanged file
    again returns the same `Library`, and after a relink it returns the new code.

    Args:
        library: A `PathLike`, or a string with a `/`, is that file. A name such as `"quant"` or
            `"mypkg.libscale"` is looked up in the folders of `PYFFIOPS_PATH`, and then among the
            installed plugins. `"libquant.so"` is that file in the working folder if there is one,
            and otherwise means `"quant"`.

    Raises:
        LoadError: The library cannot be found or loaded, or declares something wrongly.

    Example:
        quant = pyffiops.register("libquant.so")
        q = quant.quantize(np.ones(4, "float32"), 0.5)
    """
    found = search.find(library)
    return open_library(found.path, module=found.module)


def open_library(
    path: str | os.PathLike[str],
    *,
    stable: bool = False,
    checked: bool = False,
    module: str | None = None,
    alias: str | None = None,
) -> Library:
    """Register the file at `path`.

    `stable` promises that it is never overwritten in place, and `checked` that these very bytes
    have passed `describe`. `module` is the name under which it is installed. `alias` is the path
    to report in place of `path`.
    """
    path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else os.fspath(path)
    with setup_lock, opened(path) as descriptor:
        inode = system.identity(os.fstat(descriptor))
        library = _by_inode.get(inode)
        if library and not library.__image__.matches(descriptor):
            raise LoadError(
                f"{path} was overwritten in place after it was loaded, so the dynamic linker "
                "would take it for the old code. Write the new build under another name and "
                "rename it over this one (mv or a relink, but not cp), or use a new process."
            )
        library = library or _by_path.get(path)
        if not library or not library.__image__.matches(descriptor):
            library = _load(path, descriptor, module, alias, stable=stable, checked=checked)
            # The dynamic linker never sees a file of launches, and its inode is free to be reused.
            is_linked = not library.__image__.is_launches
            _by_inode[inode if is_linked else (id(library),)] = _by_path[path] = library
        setattr(ops, library.__name__, library)
        return library


def loaded_libraries() -> list[Library]:
    """Return every library that was ever registered."""
    with setup_lock:
        return list(_by_inode.values())


def restore_library(version: int, state: dict[str, Any]) -> Library:
    from pyffiops.loading import pickles

    return pickles.restore(version, state, loaded_libraries(), open_library)


def _reduce(source: Library | Op) -> tuple[Any, ...]:
    from pyffiops.loading import pickles

    return pickles.reduce(source, restore_library)


restore_library.__module__ = "pyffiops.pickling"  # the name by which pickles know it
copyreg.pickle(Library, _reduce)
copyreg.pickle(Op, _reduce)


def _load(
    path: str,
    descriptor: int,
    module: str | None,
    alias: str | None,
    *,
    stable: bool,
    checked: bool,
) -> Library:
    checked = checked or search.is_bundled(module)
    data = FileBytes(descriptor)
    declared, file = records.read(data, path, to_run=True)
    description = from_records(declared, alias or path, checked=checked)
    image = Image(path, descriptor, module, None if module else data[:])
    if file is None:
        table.check_code(description, {}, {})
        image.is_launches = True
        return Library(description, image, {})
    loader.check(file, may_be_damaged=not checked)
    matches_file = partial(table.has_records, declared)
    runtime.prepare_for(file.needed)
    loaded = loader.load(file, descriptor, matches_file, detach=not (stable or module))
    code = table.read_code(loaded, description)
    for name, record in description.devices.items():
        runtime.add(name, code.get(record, 0), description.path)
    return Library(description, image, code)
