"""Refuses launches that lack what a kernel's own host code would have prepared for it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyffiops.build.launches.sites import Code, Site
from pyffiops.devices.cuda import ptx, ptx_accesses
from pyffiops.errors import BuildError

_DYNAMIC_SHARED = r"\.extern\s+\.shared\b[^;]*?([\w$]+)\s*\[\s*\]"
_ZERO_VARIABLE = r"\.(const|global)\s+\.(?:align|attribute|[bsuf]\d)[^;=]*?([\w$]+)[\[\]\d ]*;"
_MOST_SLOTS = 64
_WITHOUT_VALUE = r"__(?:constant|device|managed)__([^;{}=]*);"


def check(sites: Sequence[Site]) -> None:
    """`sites` are the launches of one kernel of an op, in order."""
    op = sites[0].op
    unfilled = {
        each.name
        for each in (*op.signature.outputs, *op.scratch)
        if each.array and not each.array.zeros
    }
    if op.scratch and len(sites[0].slots) > _MOST_SLOTS:
        raise sites[0].error(f"it has over {_MOST_SLOTS} parameters, outputs and scratch arrays.")
    if len(sites) > 1 or len(sites[0].codes) > 1:
        _note_order(sites, unfilled)
    for site in sites:
        with site.blamed():
            for code in site.codes:
                _check_shared_memory(site, code)
                _check_variables(site, code)
            filled = [_fills(site, code, unfilled) for code in site.codes]
        unfilled -= set[str]().union(*filled) if filled else site.written


def _note_order(sites: Sequence[Site], unfilled: set[str]) -> None:
    """Say what each variant fills and needs, since a call may skip some launches."""
    uses = [_uses(site, unfilled) for site in sites]
    seen = set[str]().union(*(fills for each in uses for fills, _ in each))
    earlier: set[str] = set()
    for site, own in zip(sites, uses, strict=True):
        for variant, (fills, reads) in zip(site.variants, own, strict=True):
            variant["fills"] = sorted(fills | (site.written & unfilled) - seen)
            variant["needs"] = sorted(reads & earlier)
        earlier.update(*(fills for fills, _ in own))


def _uses(site: Site, unfilled: set[str]) -> list[tuple[set[str], set[str]]]:
    """Return, for each variant, which of these arrays it may fill, and which it may first read."""
    passed = unfilled & {each["value"] for v in site.variants for each in v["arguments"]}
    found: dict[int, tuple[set[str], set[str]]] = {}
    for codes in site.variant_codes:
        if id(codes) in found:
            continue
        fills, reads = (set(), set()) if codes else (set(passed), set(passed))
        for code in codes if passed else ():
            arrays = _arrays(code)
            accesses = ptx_accesses.find(code.entry, [parameter for _, parameter in arrays])
            fills |= {arrays[place][0] for place in accesses.filled}
            reads |= {arrays[place][0] for place in accesses.read_first}
        found[id(codes)] = fills & passed & site.written, reads & passed
    return [found[id(codes)] for codes in site.variant_codes]


def _count(text: str, symbol: str) -> int:
    if symbol not in text:  # which saves compiling a pattern
        return 0
    return len(re.findall(rf"{re.escape(symbol)}(?<![\w$%]{re.escape(symbol)})(?![\w$])", text))


def _check_shared_memory(site: Site, code: Code) -> None:
    if len(site.launch.configuration) == 2 and any(
        _count(code.entry.body, symbol) for symbol in re.findall(_DYNAMIC_SHARED, code.module)
    ):
        raise BuildError(
            f"{site.launch.name} uses extern __shared__ memory. Give its size in bytes after the "
            "block, as in <<<blocks, 256, 256 * sizeof(float)>>>."
        )


def _check_variables(site: Site, code: Code) -> None:
    for space, symbol in re.findall(_ZERO_VARIABLE, code.module):
        if not _count(code.entry.body, symbol):
            continue
        # PTX does not tell a variable that is given zeros from one that is given nothing.
        declared = re.findall(r"\w+", " ".join(re.findall(_WITHOUT_VALUE, code.source)))
        names = [n for n in declared if re.fullmatch(rf"{n}|_Z\w*{len(n)}{n}E?", symbol)]
        names += [symbol] * (space == "const" and not code.source)
        if names and (space == "const" or _is_only_read(symbol, code)):
            raise BuildError(
                f"{site.launch.name} reads the variable {names[0]}, which nothing sets: a launch "
                "runs no host code, such as cudaMemcpyToSymbol. Give the variable an initialiser, "
                "or make it a parameter of the kernel."
            )


def _is_only_read(symbol: str, code: Code) -> bool:
    entries = ptx.read(code.module, symbol).entries.values()
    if _count(code.module, symbol) > 1 + sum(_count(each.body, symbol) for each in entries):
        return False  # a function or another variable has its address
    accesses = (ptx_accesses.find(each, [symbol]) for each in entries if symbol in each.body)
    return not any(each.filled or each.updated for each in accesses)


def _arrays(code: Code) -> list[tuple[str, str]]:
    """Return the name of each array that is passed, with that of its parameter."""
    pairs = zip(code.values, code.entry.parameters, strict=False)  # Triton adds some
    return [(value.text, parameter.name) for value, parameter in pairs if value.kind == "array"]


def written(code: Code) -> set[str]:
    """Return the arrays that the code may change."""
    arrays = _arrays(code)
    accesses = ptx_accesses.find(code.entry, [parameter for _, parameter in arrays])
    return {arrays[place][0] for place in accesses.filled | accesses.updated}


def _fills(site: Site, code: Code, unfilled: set[str]) -> set[str]:
    """Return the arrays that the code may fill. It must read none of the other `unfilled`."""
    arrays = _arrays(code)
    if unfilled.isdisjoint(name for name, _ in arrays):
        return set()
    accesses = ptx_accesses.find(code.entry, [parameter for _, parameter in arrays])
    filled = {arrays[place][0] for place in accesses.filled}
    for place in sorted(accesses.read):
        if (name := arrays[place][0]) in unfilled - filled:
            advice = "Check the order of the arguments and of the launches."
            if place in accesses.updated:
                advice = "Fill it in an earlier launch"
                advice += "." if site.slots[name] in site.op.scratch else ", or declare it Zeros."
            raise BuildError(
                f"{site.launch.name} {'updates' if place in accesses.updated else 'reads'} {name}, "
                f"which is still uninitialised. {advice}"
            )
    return filled
