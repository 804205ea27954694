"""Kernels from PTX, cubins and fatbins."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.build.launches import cuda_sources, images, parameters
from pyffiops.build.launches.cuda_sources import Instance
from pyffiops.build.launches.images import Build
from pyffiops.build.launches.parameters import Type
from pyffiops.build.launches.sites import Code, Site
from pyffiops.build.shim.gpu_sources import GpuSource
from pyffiops.devices.cuda import ptx
from pyffiops.devices.cuda.architectures import Architecture
from pyffiops.errors import BuildError, LoadError
from pyffiops.loading.launches import GpuImage
from pyffiops.platforms.files import check_span, damaged


class Kernel(NamedTuple):
    types: list[Type]
    entry: ptx.Entry | None = None
    module: str = ""


class Precompiled:
    def __init__(self, source: GpuSource, build: Build) -> None:
        from pyffiops.devices.cuda import fatbin  # which a plugin of source does not need

        self.label = source.label
        self.kernels: dict[str, Kernel] = {}
        """By symbol."""
        build.snapshots.append(build.context.tracker.collect([source.path] if source.path else []))
        data = source.read()
        try:
            if data.startswith(fatbin.MAGIC):
                self.image = self._read_fatbin(data)
            elif source.kind == "ptx" or re.search(rb"(?m)^\s*\.version\s+\d", data[:4096]):
                self.image = self._read_ptx(data)
            elif data.startswith(b"\x7fELF"):
                self.image = self._read_cubin(data)
            else:
                raise LoadError(f"{self.label} is neither a cubin, a fatbin nor PTX.")
        except LoadError as error:
            raise BuildError(str(error)) from None

    def _add(self, symbol: str, kernel: Kernel) -> None:
        known = self.kernels.get(symbol, kernel)
        if [each.size for each in known.types] != [each.size for each in kernel.types]:
            raise BuildError(f"in {self.label}, the parameters of {symbol} differ between images.")
        self.kernels[symbol] = kernel if kernel.entry else known

    def _read_ptx(self, data: bytes) -> GpuImage:
        text = data.rstrip(b"\0").decode(errors="surrogateescape").removeprefix("\ufeff")
        module = ptx.read(text, self.label)
        for symbol, entry in module.entries.items():
            types = list(map(parameters.from_ptx, entry.parameters))
            for number in entry.pointers():
                types[number] = Type("address", 8)
            self._add(symbol, Kernel(types, entry, text))
        return images.ptx_image(text, _architecture(module.architecture))

    def _read_cubin(self, data: bytes) -> GpuImage:
        from pyffiops.devices.cuda import cubin

        found = cubin.read(data, self.label)
        for symbol, sizes in found.kernels.items():
            self._add(symbol, Kernel([Type("unknown", size) for size in sizes]))
        return images.cubin_image(data, Architecture(found.capability), found.release)

    def _read_fatbin(self, data: bytes) -> GpuImage:
        """The driver chooses among its images."""
        from pyffiops.devices.cuda import fatbin

        check_span(data, self.label, 0, size := fatbin.stated_size(data))
        if data[size:].strip(b"\0"):
            raise BuildError(f"{self.label} holds more than one fatbin. Give each by itself.")
        titles, releases, lacking = [], [], set()
        for each in fatbin.images(data):
            if each.kind not in (fatbin.PTX, fatbin.CUBIN):
                continue
            titles.append(
                str(_architecture(each.architecture)) + " as PTX" * (each.kind == fatbin.PTX)
            )
            try:
                content = each.unpacked()
            except ImportError:
                lacking.add(each.packing)
                continue
            except Exception as error:  # each package has its own
                raise damaged(self.label, f"an image cannot be unpacked ({error})") from None
            read = self._read_ptx if each.kind == fatbin.PTX else self._read_cubin
            releases.append(read(content).release)
        if lacking and not releases:
            raise BuildError(
                f"{self.label} is compressed. To read its kernels' parameters, run pip install "
                f"{min(lacking)}. Or make it with nvcc's --no-compress."
            )
        if not releases:
            raise damaged(self.label, "it has neither a cubin nor PTX")
        return GpuImage(data, ", ".join(titles), 0, images.ANY_LATER, max(releases))

    def defines(self, name: str) -> bool:
        return name in self.kernels or name in self.names()

    def names(self) -> Iterator[str]:
        for symbol in self.kernels:
            yield found.name if (found := parameters.declaration(symbol)) else symbol

    def symbols_of(self, wanted: Instance) -> list[str]:
        name = wanted.site.launch.name
        if wanted.template is None and name in self.kernels:
            return [name]
        declared = {symbol: parameters.declaration(symbol) for symbol in self.kernels}
        return [
            symbol
            for symbol, found in declared.items()
            if found and found.name == name and _agree(wanted.template, found.template)
        ]


def _architecture(text: str) -> Architecture:
    return Architecture(int(text.rstrip("af")), text.lstrip("0123456789"))


def _agree(given: list[str] | None, actual: list[str] | None) -> bool:
    """A launch may leave template arguments out, if only one kernel then fits."""

    def plain(text: str) -> str:
        number = re.fullmatch(r"(?:\([\w: ]+\))?(-?\d+)[ul]*", text)
        truths = {"false": "0", "true": "1"}
        return parameters.dtype_named(text) or (number[1] if number else truths.get(text, text))

    given, actual = given or [], actual or []
    return list(map(plain, given)) == list(map(plain, actual[: len(given)]))


def add_variants(site: Site, files: Sequence[Precompiled], build: Build) -> None:
    """Several files may have one kernel, each for other GPUs."""
    values = list(map(site.value, site.launch.arguments))
    for wanted in cuda_sources.instances(site):
        found = [(file, symbol) for file in files for symbol in file.symbols_of(wanted)]
        found.sort(key=lambda pair: images.best_first(pair[0].image))
        if not found:
            names = ", ".join(symbol for file in files for symbol in file.kernels)
            raise BuildError(f"{wanted.kernel} is none of the compiled kernels, which are {names}.")
        if len({file.image.title for file, _ in found}) < len(found):
            listed = " and ".join(f"{symbol} in {file.label}" for file, symbol in found)
            raise BuildError(f"{wanted.kernel} could be {listed}. Give a symbol that only one has.")
        matched = []
        for file, symbol in found:
            kernel = file.kernels[symbol]
            matched.append(site.match(values, _types(symbol, kernel)))
            site.refuse_stores(values, kernel.entry.stores() if kernel.entry else ())
        if any(each != matched[0] for each in matched):
            raise BuildError(f"the files that have {wanted.kernel} disagree about its parameters.")
        codes = [{"image": build.add(file.image), "symbol": symbol} for file, symbol in found]
        kernels = (file.kernels[symbol] for file, symbol in found)
        known = [Code(values, each.entry, each.module) for each in kernels if each.entry]
        wanted.add_variant(matched[0], codes, known)


def _types(symbol: str, kernel: Kernel) -> list[Type]:
    declared = parameters.declaration(symbol)
    if declared is None or len(declared.parameters) != len(kernel.types):
        return kernel.types
    return list(map(parameters.from_text, declared.parameters, kernel.types))
