"""Chooses the NVIDIA architectures to build for."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from pyffiops.devices.cuda import GPU
from pyffiops.devices.gpus import GpuOptions
from pyffiops.errors import BuildError

DEFAULT = "7.5;8.0;9.0+PTX"
_FAMILIES = {
    "kepler": "3.5+PTX",
    "kepler+tesla": "3.7",
    "maxwell": "5.0 5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
    "turing": "7.5+PTX",
    "ampere": "8.0 8.6+PTX",
    "ampere+tegra": "8.7",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0 12.0+PTX",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+PTX",
}
_TEGRA = {53, 62, 72, 87, 88, 101, 110}
"""These neither run other chips' machine code, nor have any that other chips run."""
_RENAMED = {101: 110, 110: 101}  # one chip, before and since CUDA 13
_ITEM = re.compile(r"(sm_?|compute_)?([1-9]\d?)\.?(\d)([af]?)(?:\(\d+\.\d\))?(\+ptx)?")
_FLAGS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")


class Architecture(NamedTuple):
    number: int
    """90 for compute capability 9.0."""
    suffix: str = ""
    """`a` or `f` for code that uses one chip's or one family's own instructions."""
    ptx: bool = False
    machine_code: bool = True

    def __str__(self) -> str:
        ptx = "+PTX" * self.ptx if self.machine_code else " as PTX"
        return f"{self.number // 10}.{self.number % 10}{self.suffix}{ptx}"

    @property
    def flag(self) -> str:
        name = f"{self.number}{self.suffix}"
        codes = [f"sm_{name}"] * self.machine_code + [f"compute_{name}"] * self.ptx
        code = f"[{','.join(codes)}]" if len(codes) > 1 else codes[0]
        return f"-gencode=arch=compute_{name},code={code}"

    @property
    def is_general(self) -> bool:
        """Whether later chips can use its code."""
        return not self.suffix and self.number not in _TEGRA

    def runs_on(self, capability: int) -> bool:
        """Return whether a GPU runs its machine code."""
        if capability in (self.number, _RENAMED.get(self.number)):
            return self.machine_code
        is_later = capability // 10 == self.number // 10 and capability > self.number
        is_apart = self.suffix == "a" or {self.number, capability} & _TEGRA
        return self.machine_code and is_later and not is_apart


def supported_by(release: tuple[int, ...], numbers: Iterable[int]) -> list[Architecture]:
    """Return all that nvcc builds for. The numbers that it lists leave out the suffixes."""
    since = {"": ((0, 0), 0), "a": ((12, 0), 90), "f": ((12, 9), 100)}
    return [
        Architecture(number, suffix)
        for number in sorted(set(numbers))
        for suffix, (first_release, first_number) in since.items()
        if release >= first_release and number >= first_number
    ]


def parse(text: str, origin: str, supported: Sequence[Architecture] = ()) -> list[Architecture]:
    """Read a list such as `8.0;9.0+PTX`, `80,90`, `sm_90a`, `Ampere Hopper` or `All`."""
    general = [each for each in supported if each.is_general]
    major = list({each.number // 10: each for each in reversed(general)}.values())[::-1]
    groups = {"all": general, "all-major": major, "common": major}
    names = _FAMILIES | {name: " ".join(map(str, groups[name])) + "+PTX" for name in groups}
    known = {each.number for each in supported}
    found: dict[tuple[int, str], bool] = {}
    for word in re.findall(r"[^;,\s]+", re.sub(r"\s*\+\s*", "+", text.lower())):
        members = names.get(word.removesuffix("+ptx"), word).lower().split()
        for item in members:
            if not (match := _ITEM.fullmatch(item)):
                raise BuildError(
                    f"{origin} holds {word!r}, which is no CUDA architecture. "
                    "Write the list like 8.0;9.0+PTX or 80,90a."
                )
            name = (_as_known(int(match[2] + match[3]), known), match[4])
            ptx = match[5] or match[1] == "compute_" or (len(members) == 1 and "+ptx" in word)
            found[name] = found.get(name, False) or bool(ptx)
    return [Architecture(*name, ptx) for name, ptx in sorted(found.items())]


def _as_known(number: int, known: Collection[int]) -> int:
    return _RENAMED[number] if number not in known and _RENAMED.get(number) in known else number


def in_flags(flags: Sequence[str]) -> bool:
    return any(flag.partition("=")[0] in _FLAGS for flag in flags)


def requested(
    options: GpuOptions, supported: Sequence[Architecture], notes: list[str], compiler: str = "nvcc"
) -> list[Architecture]:
    """Return what the option or the environment asks for; nothing if neither does."""
    settings = [(name, os.environ.get(name, "")) for name in GPU.arch_variables]
    for origin, text in (("cuda_archs", options.archs), *settings):
        if text.strip().lower() in ("native", "auto"):
            break
        if not (wanted := parse(text, origin, supported)):
            continue
        # Container images set the frameworks' variables for every GPU there ever was.
        is_frameworks = origin in GPU.arch_variables[1:]
        usable = [each for each in wanted if each._replace(ptx=False) in supported]
        if refused := [each for each in wanted if each not in usable]:
            complaint = (
                f"{origin} asks for {_listed(refused)}, but this {compiler} builds only for "
                f"{_listed(supported)}."
            )
            if not usable or not is_frameworks:
                raise BuildError(f"{complaint} Choose among those, or use another CUDA toolkit.")
            notes.append(f"{complaint} The others were built.")
            usable = _with_ptx(usable) if any(each.ptx for each in refused) else usable
        return _specialised(usable, _default(options, supported)) if is_frameworks else usable
    return []


def for_gpus(
    capabilities: Sequence[int],
    options: GpuOptions,
    supported: Sequence[Architecture],
    notes: list[str],
    compiler: str = "nvcc",
) -> list[Architecture]:
    """Return the best for these GPUs, or else the default. The newest gets PTX, for later cards."""
    chosen: dict[int, bool] = {}
    known = {each.number for each in supported}
    for capability in sorted(set(capabilities)):
        own = _as_known(capability, known)
        older = [each.number for each in supported if each.is_general and each.number < capability]
        gpu = f"the GPU of compute capability {Architecture(capability)}"
        if own not in known and not older:
            notes.append(
                f"{gpu} is too old for this {compiler}. To use it, install an older toolkit."
            )
            continue
        best = Architecture(own if own in known else max(older))
        chosen[best.number] = chosen.get(best.number, False) or not best.runs_on(capability)
        if not best.runs_on(capability):
            notes.append(
                f"{gpu} is newer than this {compiler}, so the driver will compile PTX for {best} "
                "on first use. A newer toolkit avoids that."
            )
    default = _default(options, supported)
    exact = [Architecture(number, "", ptx) for number, ptx in sorted(chosen.items())]
    # One chip's own code would not run on a later GPU that has no architecture of its own.
    shared = {n for n in chosen for c in capabilities if n < c and c not in known and not chosen[n]}
    special = [each for each in default if each.number not in shared]
    return _with_ptx(_specialised(exact, special) or default or [supported[0]])


def _default(options: GpuOptions, supported: Sequence[Architecture]) -> list[Architecture]:
    """Return the default, less what nvcc lacks, and with a suffix only where nvcc has it."""
    listed = parse(options.default_archs or DEFAULT, "default_cuda_archs", supported)
    return [
        each if each._replace(ptx=False) in supported else each._replace(suffix="")
        for each in listed
        if Architecture(each.number) in supported
    ]


def _specialised(chosen: list[Architecture], default: list[Architecture]) -> list[Architecture]:
    """A plugin whose default names 9.0a has code for it, and so gets that in place of 9.0."""
    special = {each.number: each._replace(ptx=False) for each in default if each.suffix}
    found = []
    for each in chosen:
        if each.suffix or each.number not in special:
            found.append(each)
        else:
            found += [each._replace(machine_code=False)] * each.ptx + [special[each.number]]
    return list(dict.fromkeys(found))


def _with_ptx(chosen: list[Architecture]) -> list[Architecture]:
    """Give PTX to the newest architecture whose PTX another chip could use."""
    plain = [each for each in chosen if not each.suffix]
    newest = max(plain, key=lambda each: (each.is_general, each.number), default=None)
    return [each._replace(ptx=True) if each == newest else each for each in chosen]


def _listed(architectures: Sequence[Architecture]) -> str:
    return ", ".join(map(str, architectures))
