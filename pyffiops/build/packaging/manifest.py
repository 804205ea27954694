"""Lists the files that an sdist needs in order to build a module, without running a compiler."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence

from pyffiops.build.dependencies import belongs_to
from pyffiops.build.inputs import named_by, searched_folders
from pyffiops.build.packaging.modules import Module
from pyffiops.build.recipe import HEADER_SUFFIXES
from pyffiops.platforms import libraries

_INCLUDE = re.compile(rb'[#.][ \t]*(?:include|incbin|embed)[ \t]*\\?["<]([^">\\\r\n\0]+)')


def source_files(module: Module) -> list[str]:
    """Return paths from the working folder, which is the project's root."""
    recipe, project = module.recipe, os.getcwd()
    options, flags = recipe.options, recipe.options.compiler_flags
    folders = [*options.extra_include_paths, *map(os.path.normpath, searched_folders(flags))]
    folders = [folder for folder in folders if belongs_to(project, folder)]
    pending = list(recipe.sources)
    pending += [each.path for each in (module.shim.headers if module.shim else ()) if each.path]
    pending += [each.path for each in (module.shim.gpu_sources if module.shim else ()) if each.path]
    # A macro can name a header, so those near the sources go in even if no line names them.
    for folder in {*folders, *map(os.path.dirname, recipe.sources)}:
        pending += _headers(folder, deep=folder in folders and folder != project)
    found: set[str] = set()
    while pending:
        path = pending.pop()
        if path not in found and belongs_to(project, path) and os.path.isfile(path):
            found.add(path)
            pending += _included(path, folders)
    others = [
        *recipe.objects,
        *module.depends,
        *_libraries(options.libraries, options.library_dirs),
    ]
    others += libraries.needed_beside(others, True, []) + named_by((*flags, *options.extra_ldflags))
    found.update(path for path in others if belongs_to(project, path) and os.path.isfile(path))
    return sorted(os.path.relpath(path, project) for path in found)


def _headers(folder: str, deep: bool) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (
            os.path.join(parent, name) for name in names if name.lower().endswith(HEADER_SUFFIXES)
        )
        if not deep:
            return


def _included(path: str, folders: Sequence[str]) -> Iterator[str]:
    with open(path, "rb") as file:
        names = [os.fsdecode(name) for name in _INCLUDE.findall(file.read())]
    for folder in (os.path.dirname(path), *folders, os.getcwd()):
        yield from (os.path.normpath(os.path.join(folder, name)) for name in names)


def _libraries(names: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
    for name in names:  # with the versioned files that they may link to
        for path in libraries.candidates(name, folders):
            yield from glob.glob(f"{glob.escape(path)}*")
