"""`load` and `load_inline`: compile, cache and register in one call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Unpack

from pyffiops.build import options as build_options
from pyffiops.build.cache import requests
from pyffiops.build.cache.store import Store
from pyffiops.build.recipe import Recipe, check_name, sort_files
from pyffiops.errors import LoadError

if TYPE_CHECKING:
    from pyffiops.build.options import OptionArguments, Paths, StrPath
    from pyffiops.build.shim.generator import Shim
    from pyffiops.loading.library import Library


def load(
    name: str,
    sources: Paths = (),
    *,
    objects: Paths | None = None,
    build_directory: StrPath | None = None,
    **options: Unpack[OptionArguments],
) -> Library:
    """Compile C, C++, Fortran, CUDA or HIP files into a plugin, and register it.

    Builds are cached, so only what has changed is compiled. Call it again after an edit to get the
    new code; ops from earlier calls keep working.

    Args:
        name: The plugin's name.
        sources: The files to compile. Paths are relative to the working folder.
        objects: Precompiled `.o`, `.a` and `.so` files to link.
        build_directory: A folder to use in place of the user's cache. It also gets a
            `compile_commands.json`, for editors.
        **options: `extra_cflags`, `extra_cuda_cflags`, `extra_hip_cflags`, `extra_ldflags`,
            `extra_include_paths`, `define_macros`, `libraries`, `library_dirs`,
            `runtime_library_dirs`, `cuda_archs`, `default_cuda_archs`, `rocm_archs`,
            `default_rocm_archs`, `with_cuda`, `with_rocm`, `verbose` and `debug`. With
            `debug=True`, a bad index or axis is a `KernelError` that names the array and the line.

    Raises:
        BuildError: Compiling or linking failed.
        LoadError: The plugin declares something wrongly.

    Example:
        mine = pyffiops.load("mine", ["ops.cpp", "ops.cu"])
    """
    check_name(name)
    files = (*build_options.paths("sources", sources), *build_options.paths("objects", objects))
    return load_recipe(
        Recipe(name, *sort_files(files), build_options.read(options)), build_directory
    )


def load_inline(
    name: str,
    cpp: str | Iterable[str] | None = None,
    cuda: str | Iterable[str] | None = None,
    *,
    c: str | Iterable[str] | None = None,
    hip: str | Iterable[str] | None = None,
    objects: Paths | None = None,
    build_directory: StrPath | None = None,
    **options: Unpack[OptionArguments],
) -> Library:
    """Compile source text into a plugin, and register it, as `pyffiops.load` does for files.

    `cpp`, `cuda`, `c` and `hip` are each a string or several, and each becomes one source file.
    Text that uses pyffiops' header need not include it. The other arguments are those of
    `pyffiops.load`.
    """
    check_name(name)
    texts = tuple(
        (f"{name}.{suffix}", _as_file(f"{name}.{suffix}", text))
        for suffix, text in (("c", c), ("cpp", cpp), ("cu", cuda), ("hip", hip))
        if text is not None and text != ""
    )
    files = sort_files(build_options.paths("objects", objects))
    return load_recipe(Recipe(name, *files, build_options.read(options), texts), build_directory)


def _as_file(file_name: str, text: str | Iterable[str]) -> str:
    pieces = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
    if not all(isinstance(piece, str) for piece in pieces):
        raise TypeError(f"load_inline takes source text, not {text!r:.60}. For files, use load.")
    joined = "\n".join(piece.removeprefix("\ufeff") for piece in pieces) + "\n"
    if "pyffiops.h" in joined or "pfo" not in joined.lower():
        return joined
    return f"#include <pyffiops.{'h' if file_name.endswith('.c') else 'hpp'}>\n{joined}"


def load_recipe(
    recipe: Recipe, build_directory: StrPath | None, shim: Shim | None = None
) -> Library:
    store = Store(os.path.abspath(build_directory) if build_directory else None)
    path, checked = library_for(recipe, store, shim, meanwhile=_import_loader)
    from pyffiops.loading.registry import open_library

    try:
        return open_library(path, stable=True, checked=checked)
    except LoadError:
        if os.path.exists(path):
            raise
    return open_library(library_for(recipe, store, shim)[0], stable=True)  # evicted under our hands


def _import_loader() -> None:
    try:  # noqa: SIM105 (a warm load does not import contextlib)
        __import__("pyffiops.loading.registry")
    except ImportError:
        pass  # raised again where it is needed


def library_for(
    recipe: Recipe,
    store: Store,
    shim: Shim | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> tuple[str, bool]:
    """Return the path of a current library, and whether its declarations are known to be sound.

    If it must be built, `meanwhile` fills the wait.
    """
    key = requests.key_for(recipe, shim and shim.key())
    variant = requests.look_up(store, key)
    if variant is None:
        from threading import Thread

        from pyffiops.build.pipeline import build_request

        thread = Thread(target=meanwhile)

        def start() -> None:
            try:  # noqa: SIM105
                thread.start()
            except RuntimeError:
                pass  # it has begun already, or Python is exiting and starts no more threads

        # NVRTC is so quick that sharing the GIL until it begins would show.
        if not (shim and shim.gpu_sources):
            start()
        try:
            variant = build_request(recipe, store, key, shim, start)
        finally:
            if thread.ident:
                thread.join()
    else:
        if recipe.options.verbose:
            print(f"pyffiops: {recipe.name} is up to date: {store.path(variant['output'])}")
        if store.compile_commands and os.access(store.root, os.W_OK):
            from pyffiops.build import compile_commands

            compile_commands.write(store.compile_commands, variant.get("commands", ()))
    for note in variant["notes"]:
        warnings.warn(f"{recipe.name}: {note}", stacklevel=4)
    return store.path(variant["output"]), variant.get("checked", False)
