"""Turns a compiler's complaint about generated code into one about the line that the user wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from pyffiops.build.shim.text import OWN

_SITE = re.compile(r"pfo-site-(\d+)(?:[:(](\d+))?")
_ERROR = re.compile(r"^(.*?)\b(?:fatal |catastrophic )?error(?: [A-Z#]\d+(?:-D)?)? ?: (.*)")
_ASSERTION = re.compile(r'static[ _]assert\w* failed.*?["\']((?:\\.|[^"\\])*)["\']\s*$')
_NOTE = re.compile(
    r"note: +(candidate|no known|cannot convert|previous|expected|mismatched|deduced)"
)
_ADVICE = {
    r"No such file|not found|[Cc]annot open (source|include) file": (
        "Install the library's headers, which are often in a package that ends in -dev, or add "
        "their folder to extra_include_paths."
    ),
    r"conflicting|redefin|redeclar|ambiguating|different basic types|C2373": (
        "A header declares it already, and otherwise. Leave it out of cdef."
    ),
    r"invalid operands|C2296": "An integer may be needed there, not a float or a pointer.",
    r"lvalue required as unary|address of an rvalue": "To pass a constant, write &+NAME.",
    r"variable.length array": "A large one would overflow the stack. Use scratch(bytes).",
    r"(namespace|class|template)\b|<?\b[a-z_]+>?'?:? (No such file|file not found)": (
        'If the header is C++, give include language="c++".'
    ),
}


class Site(NamedTuple):
    where: str
    lines: Sequence[str]
    names: Sequence[str] = ()
    """The op's own, for a name that is not declared."""
    is_header: bool = False
    is_numbered: bool = False
    """Whether the compiler's line numbers are those of `lines`."""

    def message(self, reason: str, line: int | None = None) -> str:
        lines = self.lines[line - 1 : line] if line and self.is_numbered else self.lines
        shown = [*(each.strip()[:200] for each in lines[:6]), *["..."] * (len(lines) > 6)]
        return "\n    ".join((f"{self.where}: {reason}", *filter(None, shown)))


class Sites:
    """Each piece of the user's text is compiled under a file name that leads back to it."""

    def __init__(self, is_cxx: bool) -> None:
        self._sites: list[Site] = []
        self._is_cxx = is_cxx

    def add(self, site: Site) -> str:
        self._sites.append(site)
        return f'\n#line 1 "pfo-site-{len(self._sites) - 1}"\n'

    def explain(self, output: str) -> str | None:
        """Return a message for the first error, if it can be traced to a site."""
        lines = output.splitlines()
        first = next((n for n, line in enumerate(lines) if _ERROR.match(line)), None)
        mentions = [(n, found) for n, line in enumerate(lines) if (found := _SITE.search(line))]
        error = _ERROR.match(lines[first]) if first is not None else None
        if first is None or error is None or not mentions:
            return None
        end = next((n for n in range(first + 1, len(lines)) if _ERROR.match(lines[n])), len(lines))
        # gcc names a template's user before the error, and other compilers after it.
        found = min(
            mentions,
            key=lambda m: (
                not first <= m[0] < end or "required from" in lines[m[0]],
                abs(m[0] - first),
            ),
        )[1]
        if (
            before := [f for n, f in mentions if n < first and "required from" in lines[n]]
        ) and "pfo-site" not in error[1]:
            found = before[-1]
        site, reason = self._sites[int(found[1])], error[2]
        if assertion := _ASSERTION.search(reason):
            reason = re.sub(r"\\(.)", r"\1", assertion[1])
        reason = re.sub(r" \[-[Wf][^\]]*\]$|^static assertion failed: ", "", reason)
        is_elsewhere = error[1].strip() and not re.search(
            r"pfo-site|pyffiops[/\\]wrapped", error[1]
        )
        notes = [
            line.strip()[:300]
            for line in lines[first:end]
            if _NOTE.search(line) and "pfo_" not in line.replace(OWN, "")
        ]
        parts = [
            site.message(f"{error[1]}{reason}" if is_elsewhere else reason, int(found[2] or 0))
        ]
        parts += [_SITE.sub("", note).lstrip(":0123456789 ") for note in notes[:6]]
        if site.names and re.search("undeclared|not declared|is undefined", reason):
            parts.append(f"The op's own names are: {', '.join(site.names)}.")
        patterns = list(_ADVICE)[: None if site.is_header and not self._is_cxx else -1]
        parts += [_ADVICE[pattern] for pattern in patterns if re.search(pattern, reason)]
        return "\n".join(parts).replace(OWN, "")
