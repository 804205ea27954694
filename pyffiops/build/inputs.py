"""Finds the files that a compiler read: those that it lists, and those that it leaves out."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from pyffiops.errors import BuildError
from pyffiops.platforms import system
from pyffiops.platforms.files import read
from pyffiops.toolchains import variables
from pyffiops.toolchains.compiler import decode

_DIRECTIVE = rb'(?i)\.inc(?:bin|lude)\b(?:\s|\\t)*(?:\\?"([^"\\]+))?'
_MAY_EMBED = rb"(?i)incbin|\.include\b(?!\()"  # every cffi module says ffi.include()
_RESPONSE = "(^|[,=])@|^-optf=|^--options-file="
_COMPILER_INPUT = r"--?(specs|config|f(pass-)?plugin|fauto-profile|f[\w-]+(use|list))="
_HAS_INCLUDE = rb'__has_(?:include(?:_next)?|embed)\s*\(\s*["<]([^">\r\n]+)'
_HAS_INCLUDE_OF_MACRO = rb"__has_(?:include(?:_next)?|embed)\s*\(\s*\w"
_NAME_IN_MACRO = rb'(?m)^[ \t]*#[ \t]*define\b[^"<\n]*["<]([^">\r\n\0]+)'
_QUOTED = rb'#[ \t]*include[ \t]*"([^"\r\n\0]+)'
_PASSED_ON = r"-W[alp],|(?:-Xcompiler|--compiler-options)="
_INCLUDE_FLAGS = r"[-/]I|-isystem|-iquote|-idirafter|--include-path|--include-directory(?:-after)?"


def first_missing(paths: Iterable[str]) -> set[str]:
    """Return the shortest part of each path that does not exist, which many paths share."""

    @functools.cache
    def missing(path: str) -> str | None:
        parent = os.path.dirname(path)
        above = missing(parent) if parent not in ("", path) else None
        return above or (None if os.path.exists(path) else path)

    return set(filter(None, map(missing, paths)))


def prerequisites(rule: str) -> list[str]:
    """Read the make rule that a compiler wrote."""
    text = decode(read(rule)).replace("\\\n", " ")
    target, colon, listed = text.partition("\n")[0].partition(":")
    if not colon or not target or not text.endswith("\n"):
        raise BuildError(
            "the compiler did not list the headers that it read. The disk may be full, or a flag "
            "such as -MF, -E or -fsyntax-only may be in the way."
        )
    words = re.findall(r"(?:(?:\\\\)*\\[ \t]|\\+(?![\\ \t])|(?:\\\\)+|[^\\ \t])+", listed)
    return [_with_backslashes(_unescaped(word)) for word in words]


def _unescaped(word: str) -> str:
    """Backslashes are doubled only where a space follows them."""
    word = re.sub(r"(\\*)\1\\([ \t])", r"\1\2", word)
    return re.sub(r"\\([#:])", r"\1", word).replace("$$", "$")


def _with_backslashes(path: str) -> str:
    """Undo clang's listing of each backslash in a file's name as a slash."""
    if os.path.lexists(path):
        return path
    found, *parts = path.split("/")
    for part in parts:
        found += ("/" if os.path.isdir(found or "/") else "\\") + part
    return found if os.path.lexists(found) else path


def anchored(path: str) -> str:
    """Return a path from the root, in one spelling. `link/..` keeps its meaning."""
    path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    return system.tidy(re.sub(r"(?<=.)/\.?(?=/|$)", "", path))


def expanded(flags: Sequence[str]) -> list[str]:
    """Return flags with those that they pass on to other tools, and those in response files."""
    return list(_expand(flags, ()))


def _expand(flags: Sequence[str], within: tuple[str, ...]) -> Iterator[str]:
    for before, flag in itertools.pairwise(("", *flags)):
        if flag in ("-Xcompiler", "--compiler-options", "-Xlinker", "-Xpreprocessor", "-Xclang"):
            continue
        if (prefix := re.match(_PASSED_ON, flag)) or before in ("-Xcompiler", "--compiler-options"):
            yield from _expand(flag[prefix.end() if prefix else 0 :].split(","), within)
        elif re.search(_RESPONSE, flag) or before in ("-optf", "--options-file"):
            names = (flag.removeprefix("@"), *re.split("[,=@]", flag))
            paths = [path for path in dict.fromkeys(names) if os.path.isfile(path)]
            yield from (f"@{path}" for path in paths) if paths else [flag]
            for path in (path for path in paths if path not in within):
                yield from _expand(_words_of(path), (*within, path))
        else:
            yield flag


def _words_of(response_file: str) -> Sequence[str]:
    text = os.fsdecode(read(response_file))
    try:
        return variables.split(text, response_file)
    except BuildError:  # the compiler may not mind an open quote
        return text.split()


def values_of(options: str, flags: Sequence[str]) -> list[str]:
    """Return the values that flags give to the options that match a pattern."""
    found = []
    for flag, following in itertools.pairwise((*expanded(flags), "")):
        if match := re.fullmatch(rf"(?:{options})=?(.*)", flag):
            found.append(match[1] or following)
    return found


def searched_folders(flags: Sequence[str]) -> list[str]:
    """Return the include folders that flags name."""
    return [anchored(folder) for folder in values_of(_INCLUDE_FLAGS, flags)]


def inherited_folders(*names: str) -> list[str]:
    """Return the folders in environment variables. An empty item is the working folder."""
    lists = filter(None, map(os.environ.get, names))
    return [anchored(folder) for text in lists for folder in text.split(os.pathsep)]


def named_by(flags: Sequence[str], *, for_compiler: bool = False) -> list[str]:
    """Return the files that flags name, and those that their response files name.

    Many of a compiler's flags name a file that it writes, so only its known inputs count.
    """
    names: list[str] = []
    for before, flag in itertools.pairwise(("", *expanded(flags))):
        is_input = flag.startswith("@") or before in ("-include-pch", "-specs", "--config")
        if is_input or not for_compiler or re.match(_COMPILER_INPUT, flag):
            names += (flag.removeprefix("@"), *re.split("[,=@]", flag))
            names += [flag[2:]] * flag.startswith("-T")
    return list(dict.fromkeys(map(anchored, filter(os.path.isfile, names))))


def for_one_processor(command: Sequence[str]) -> list[str]:
    """Drop each `-arch NAME` but the first, since clang preprocesses for only one at a time."""
    later = [index for index, word in enumerate(command) if word == "-arch"][1:]
    return [word for index, word in enumerate(command) if not {index, index - 1} & set(later)]


def may_embed(text: bytes) -> bool:
    """Return whether a source may have the assembler read a file."""
    return re.search(_MAY_EMBED, text) is not None


def probed(text: bytes, folders: Sequence[str], macros: Iterable[bytes]) -> list[str]:
    """Return the paths that `__has_include` may try, given the texts that may define macros."""
    names = re.findall(_HAS_INCLUDE, text)
    if re.search(_HAS_INCLUDE_OF_MACRO, text):
        names += [name for each in macros for name in re.findall(_NAME_IN_MACRO, each)]
    return _candidates(names, folders)


def quoted(text: bytes, folder: str, read: Sequence[str]) -> list[str]:
    """Return the paths that `#include "name"` tried first, in a file in that folder, for the
    names under which a file was read."""
    endings = {name: system.tidy("/" + os.fsdecode(name)) for name in re.findall(_QUOTED, text)}
    names = [
        name
        for name, ending in endings.items()
        if any(path.endswith(os.path.splitdrive(ending)[1]) for path in read)
    ]
    return _candidates(names, [folder])


def may_hide(candidates: Iterable[str], read: Iterable[str]) -> bool:
    """Return whether any candidate is a file, other than those that were read."""
    existing = set(map(os.path.realpath, filter(os.path.isfile, candidates)))
    return bool(existing) and not existing <= set(map(os.path.realpath, read))


def embedded(text: bytes, folders: Sequence[str]) -> list[str]:
    """Return the paths that `.incbin` and `.include` may try, in a preprocessed source."""
    texts, tried = [re.sub(rb'(?<!\\)"\s*"', b"", text)], []  # C joins adjacent strings
    for each in texts:
        names = [match[1] for match in re.finditer(_DIRECTIVE, each)]
        paths = [path for path in _candidates(names, folders) if path not in tried]
        tried += paths
        texts += [data for data in map(read, paths) if b"\0" not in data]
    # An assembler's macro gets the name as an argument, which any word may be.
    if any(re.search(rb'(?i)\.inc(bin|lude)\s+\\?"?\\+\w', each) for each in texts):
        words = {word for each in texts for word in re.findall(rb'[^\s",;\\\0]+', each)}
        words |= {word for each in texts for word in re.findall(rb'"([^"\n\\\0]+)\\?"', each)}
        tried += filter(os.path.isfile, _candidates(sorted(words), folders))
    return tried


def _candidates(names: Iterable[bytes | None], folders: Sequence[str]) -> list[str]:
    paths = (os.path.join(f, os.fsdecode(name)) for name in names if name for f in folders)
    return list(dict.fromkeys(paths))
