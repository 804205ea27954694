"""Lets `check` and `bench` take source files in place of a library."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from pyffiops.build import jit, options
from pyffiops.build.cache.store import Store
from pyffiops.build.recipe import Recipe, language_of, sort_files

Subject = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | ModuleType
"""A registered library, a path or a name as for `pyffiops.register`, or source files."""


def files_of(subject: Subject) -> list[Any]:
    if isinstance(subject, ModuleType):
        return [subject.__file__ or ""]
    return [subject] if isinstance(subject, (str, os.PathLike)) else list(subject)


def are_sources(subject: Subject) -> bool:
    """A plugin's name may look like a file's, as `mypkg.c` does."""
    files = files_of(subject)
    return len(files) != 1 or bool(language_of(os.fspath(files[0])) and os.path.isfile(files[0]))


def library_of(subject: Subject, *, debug: bool, with_asan: bool = False) -> Any:
    """Return the library's path or name. Sources are built in the cache first."""
    if not are_sources(subject):
        return files_of(subject)[0]
    sources, objects = sort_files(options.paths("sources", files_of(subject)))
    if not sources:
        raise ValueError("give one library, or the source files of one.")
    stem = os.path.splitext(os.path.basename(sources[0]))[0]
    name = re.sub(r"\W|^(?=\d)", "_", stem, flags=re.ASCII)[:100]
    given: dict[str, Any] = {"debug": debug}
    if with_asan:
        given["extra_cflags"] = "-fsanitize=address -fno-omit-frame-pointer"
        given["extra_cuda_cflags"] = "-Xcompiler=-fsanitize=address"
    with warnings.catch_warnings():
        if with_asan:  # the other build has said the same
            warnings.simplefilter("ignore")
        return jit.library_for(Recipe(name, sources, objects, options.read(given)), Store())[0]
