"""Finds the modules and files that Fortran sources need, which gfortran cannot list in advance."""

from __future__ import annotations

import graphlib
import os
import re
from collections.abc import Iterator, Sequence

from pyffiops.build import inputs
from pyffiops.build.commands import Source
from pyffiops.errors import BuildError
from pyffiops.platforms import files
from pyffiops.toolchains import host, variables

_INCLUDE = re.compile(
    r"""(?im)^[ \t]*(?:[!c*]\$)?[ \t]*(#?)[ \t]*include[ \t]*['"<]([^'">\r\n]+)"""
)
_LINE_MARKER = re.compile(r'(?m)^# \d+ "([^"]+)"')
_STRING_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|!.*""")
# These match statements without their blanks, which mean nothing in fixed form.
_MODULE = re.compile(r"\d*module([\w$]+)")
_SUBMODULE = re.compile(r"\d*submodule\(([\w$]+)(?::([\w$]+))?\)([\w$]+)")
_USE = re.compile(r"\d*use(?:,non_intrinsic)?(?:::)?([\w$]+)(?:,.*)?")


class Unit:
    """A source with the files that it includes. A submodule's name is `ancestor@name`."""

    def __init__(self, source: Source, compiler: Sequence[str], flags: Sequence[str]) -> None:
        self.source, self._flags = source, inputs.expanded(flags)
        self.folders = [os.getcwd(), os.path.dirname(source.path)]
        self.folders += inputs.searched_folders(flags)
        self.folders += inputs.inherited_folders(*variables.INCLUDE_PATHS)
        self.tried = [source.path]
        self.defines: set[str] = set()
        self.uses: set[str] = set()
        for text in self._texts([*compiler, *flags]):
            for statement in self._statements(text):
                self._note(statement)
        self.uses -= self.defines

    def _texts(self, command: Sequence[str]) -> list[str]:
        """Return the text that is compiled, and note each path that it may come from."""
        texts = {}
        for path in filter(os.path.isfile, self.tried):
            texts[path] = _read(path)
            names = [name for _, name in _INCLUDE.findall(texts[path])]
            self._try(names, [os.path.dirname(path), *self.folders])
        suffix = os.path.splitext(self.source.path)[1]
        if not self._is_on("-cpp", "-nocpp", suffix.isupper()):
            return list(texts.values())
        try:
            preprocessed = [host.ask([*command, "-E", self.source.path])]
        except BuildError:  # which compiling will report
            return list(texts.values())
        self._try(_LINE_MARKER.findall(preprocessed[0]), [os.getcwd()])
        included: list[str] = []
        for text in preprocessed:
            for name in (name for mark, name in _INCLUDE.findall(text) if not mark):
                paths = self._try([name], self.folders)
                new = [path for path in paths if os.path.isfile(path) and path not in included]
                included += new
                preprocessed += map(_read, new)
        return preprocessed

    def _try(self, names: Sequence[str], folders: Sequence[str]) -> list[str]:
        paths = [
            inputs.anchored(os.path.join(folder, name)) for name in names for folder in folders
        ]
        # Files that include each other through `..` have no end of names.
        self.tried += [p for p in dict.fromkeys(paths) if p not in self.tried and p.count("..") < 9]
        return paths

    def _is_on(self, on: str, off: str, default: bool) -> bool:
        return next((f == on for f in reversed(self._flags) if f in (on, off)), default)

    def _statements(self, text: str) -> list[str]:
        suffix = os.path.splitext(self.source.path)[1].lower()
        is_fixed = self._is_on("-ffixed-form", "-ffree-form", suffix in (".f", ".for"))
        if self._is_on("-fopenmp", "-fno-openmp", False):  # whose lines begin like comments
            text = re.sub(
                r"(?im)^[!c*]\$(?=[\s\d])" if is_fixed else r"(?m)^ *!\$(?=[ &])", "  ", text
            )
        lines = [line for line in text.lower().splitlines() if not line.startswith("#")]
        if is_fixed:
            widths = inputs.values_of("-ffixed-line-length-", self._flags) or ["72"]
            parts = _fixed_form(lines, int(widths[-1]) if widths[-1].isdigit() else 0)
        else:
            parts = _free_form(lines)
        return "".join("".join(parts).split()).split(";")

    def _note(self, statement: str) -> None:
        if found := _MODULE.fullmatch(statement):
            self.defines.add(found[1])
        elif found := _SUBMODULE.fullmatch(statement):
            self.defines.add(f"{found[1]}@{found[3]}")
            self.uses.add(f"{found[1]}@{found[2]}" if found[2] else found[1])
        elif found := _USE.fullmatch(statement):
            self.uses.add(found[1])


def _read(path: str) -> str:
    return os.fsdecode(files.read(path).removeprefix(b"\xef\xbb\xbf"))


def _code(line: str) -> str:
    return _STRING_OR_COMMENT.sub("", line).strip()


def _free_form(lines: Sequence[str]) -> Iterator[str]:
    """Yield each line's code, with a semicolon after each statement."""
    for code in filter(None, map(_code, lines)):
        yield code.strip("&") + ("" if code.endswith("&") else ";")


def _fixed_form(lines: Sequence[str], width: int) -> Iterator[str]:
    """Yield each line's code, with a semicolon before each statement."""
    for line in lines:
        if tab := re.match(r"[ \d]{0,5}\t([1-9]?)", line):
            line = f"{tab[1]:>6}{line[tab.end() :]}"
        line = line[: width or None]
        if (
            line[:1] in "cd*"
            or not line.strip()
            or (line.lstrip()[0] == "!" and line[:6] != "     !")
        ):
            continue
        yield ("" if line[5:6].strip(" 0") else ";") + _code(line[6:])


def in_order(units: Sequence[Unit]) -> list[Unit]:
    homes = {name: unit for unit in units for name in unit.defines}
    needs = {unit: [homes[name] for name in sorted(unit.uses) if name in homes] for unit in units}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        labels = " and ".join(unit.source.label for unit in error.args[1][1:])
        raise BuildError(f"{labels} use each other's modules.") from None


def tried_by(units: Sequence[Unit]) -> list[str]:
    """Return every path that the compiler may read."""
    own = {name for unit in units for name in unit.defines}
    found = []
    for unit in units:
        found += unit.tried
        for name in unit.uses:
            folders = unit.folders[:2] if name in own else unit.folders
            paths = [
                os.path.join(f, name + suffix) for f in folders for suffix in (".mod", ".smod")
            ]
            stale = next(filter(os.path.isfile, paths), None)
            if stale and name in own:
                raise BuildError(f"{stale} would hide the sources' module {name}. Remove it.")
            found += paths
    return sorted(set(found))
