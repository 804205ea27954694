"""Takes a plugin's launches to records: finds each one's kernel, has it compiled, and checks it."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pyffiops.build.cache import snapshots
from pyffiops.build.launches import memory, precompiled, syntax
from pyffiops.build.launches.compilers import NoCompilerError
from pyffiops.build.launches.cuda_sources import CudaSource
from pyffiops.build.launches.images import Build
from pyffiops.build.launches.precompiled import Precompiled
from pyffiops.build.launches.sites import Site
from pyffiops.build.shim.generator import Shim
from pyffiops.build.shim.gpu_sources import GpuSource, is_launch
from pyffiops.build.shim.ops import Kernel, Op
from pyffiops.build.steps import BuildContext, Product
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.cuda import GPU
from pyffiops.errors import BuildError
from pyffiops.loading import launches, launches_file, records
from pyffiops.loading.kernels import write_binding
from pyffiops.loading.search import LAUNCHES_SUFFIX


class Launches(NamedTuple):
    rest: Shim
    """What is left for the host compiler."""
    records: bytes
    snapshot: snapshots.Snapshot


class _Launched(NamedTuple):
    name: str
    op: Op
    kernel: Kernel
    sites: list[Site]


class _Kernels:
    """All that `Plugin.kernels` was given."""

    def __init__(self, given: Sequence[GpuSource], build: Build) -> None:
        for path in filter(None, (each.path for each in given)):
            if not os.path.isfile(path):
                raise BuildError(
                    f"{path} {'is not a file' if os.path.exists(path) else 'is missing'}."
                )
        self.build = build
        self.sources = [CudaSource(each, build) for each in given if each.kind == "cuda"]
        self.files = [Precompiled(each, build) for each in given if each.kind in ("ptx", "binary")]
        self.functions = {each.label: each.content for each in given if each.kind == "triton"}

    def homes(self, name: str) -> list[CudaSource | Precompiled]:
        given: list[CudaSource | Precompiled] = [*self.sources, *self.files]
        return [each for each in given if each.defines(name)]

    def add_variants(self, sites: Sequence[Site]) -> None:
        by_source: dict[CudaSource, list[Site]] = {}
        for site in sites:
            name = site.launch.name
            homes = self.homes(name)
            is_compiled = all(isinstance(each, Precompiled) for each in homes)
            with site.blamed():
                if len(homes) + (name in self.functions) > 1 and (
                    name in self.functions or not is_compiled
                ):
                    places = [
                        *(each.label for each in homes),
                        *["Triton"] * (name in self.functions),
                    ]
                    raise BuildError(f"there is a kernel {name} in {' and in '.join(places)}.")
                if homes and is_compiled:
                    precompiled.add_variants(site, self.files, self.build)
            if name not in self.functions and not site.variants:
                home = next((each for each in homes if isinstance(each, CudaSource)), None)
                by_source.setdefault(home or self._search(site), []).append(site)
        for source, own in by_source.items():
            source.add_variants(own)
        if own := [site for site in sites if site.launch.name in self.functions]:
            from pyffiops.build.launches.triton_launches import TritonKernels

            TritonKernels(self.functions, self.build).add_variants(own)

    def _search(self, site: Site) -> CudaSource:
        """Find a kernel that no source shows, since a macro may make it."""
        if len(self.sources) == 1 and not self.files and not self.functions:
            return self.sources[0]
        if len(site.launch.configuration) > 1:
            for source in self.sources:
                if source.compiles(site):
                    return source
        known = [*self.functions, *(name for file in self.files for name in file.names())]
        known += [name for source in self.sources for name in source.names()]
        listed = f" It has {', '.join(dict.fromkeys(known))}." if known else ""
        raise site.error(f"the plugin has no kernel {site.launch.name}.{listed}")


def build(shim: Shim, context: BuildContext, toolchain: Toolchain, *, is_all: bool) -> Launches:
    """`is_all` says that the plugin has nothing else, so that its ops are declared here too."""
    whole = Build(context, toolchain)
    kernels = _Kernels(shim.gpu_sources, whole)
    rest, launched = _split(shim, kernels)
    choice, origin = toolchain.choice(GPU)
    try:
        if choice is not False:
            kernels.add_variants([site for each in launched for site in each.sites])
    except NoCompilerError as error:
        if choice or is_all:
            raise BuildError(f"{origin}, but {error}" if choice else str(error)) from None
        names = ", ".join(dict.fromkeys(each.name for each in launched))
        toolchain.notes.append(
            f"built without CUDA, leaving out the launches of {names}, because {error} To choose "
            f"this and silence the notice, set {GPU.switch}=0."
        )
        choice = False
    parts = [*_declarations(rest, toolchain.options.is_debug)] if is_all else []
    if choice is not False:
        parts += [_kernel_record(each, toolchain.options.is_debug) for each in launched]
        parts += [launches.image_record(*each) for each in enumerate(whole.images)]
        parts += [] if toolchain.options.is_debug else _capturable(rest, launched)
    return Launches(rest, b"".join(parts), snapshots.merge(whole.snapshots))


def _split(shim: Shim, kernels: _Kernels) -> tuple[Shim, list[_Launched]]:
    """With a CUDA header, a wrapped call can launch that header's kernels too."""
    has_header = any(each.language == GPU.name for each in shim.headers)
    rest, launched = copy.copy(shim), []
    rest.ops = {}
    for name, op in shim.ops.items():
        others = []
        for kernel in op.kernels:
            first = kernel.call.partition("<")[0].strip()
            is_ours = not has_header or first in kernels.functions or kernels.homes(first)
            if kernel.device == GPU.name and is_launch(kernel.call) and is_ours:
                sites = [Site(name, op, kernel, text) for text in syntax.split(kernel.call)]
                launched.append(_Launched(name, op, kernel, sites))
            else:
                others.append(kernel)
        rest.ops[name] = op._replace(kernels=others)
    for each in launched:
        for slot in each.op.signature.outputs:
            if not slot.array or slot.array.dynamic or slot.array.host or slot.is_list:
                raise each.sites[0].error(
                    f"a launch cannot make the output {slot.name}: {slot.annotation}. It writes "
                    "single arrays on the GPU, whose shapes follow from the signature."
                )
    return rest, launched


def _declarations(shim: Shim, is_debug: bool) -> Iterator[bytes]:
    for name, op in shim.ops.items():
        yield records.encode(
            records.OP, 1, name, op.signature.text, op.doc, str(records.ABI_VERSION), ""
        )
        for macro, other, renames in op.derivatives:
            kind = (
                records.JVP
                if macro == "PFO_JVP"
                else records.RENAMED_GRAD
                if renames
                else records.GRAD
            )
            yield records.encode(kind, 1, name, other, renames, "")
        for trait in (*op.traits, *["debug"] * is_debug):
            yield records.encode(records.TRAIT, 1, name, trait, "")


def _capturable(rest: Shim, launched: Sequence[_Launched]) -> Iterator[bytes]:
    """XLA may replay an op from a CUDA graph if it allocates nothing."""
    for name in dict.fromkeys(each.name for each in launched):
        sites = [site for each in launched if each.name == name for site in each.sites]
        codes = [code for site in sites for variant in site.variants for code in variant["codes"]]
        op = rest.ops[name]
        allocates = op.scratch or any(code.get("workspace") for code in codes)
        if not allocates and all(kernel.device == "cpu" for kernel in op.kernels):
            yield records.encode(records.TRAIT, 1, name, "capturable", "")


def _kernel_record(launched: _Launched, is_debug: bool) -> bytes:
    name, op, kernel, sites = launched
    slots = {each.name for each in op.signature.slots}
    for output in op.signature.outputs:
        assert output.array
        if not output.array.zeros and not any(output.name in site.written for site in sites):
            raise sites[-1].error(f"the output {output.name} is never written.")
    memory.check(sites)
    stored = {
        "debug": is_debug,
        "scratch": [
            {
                "name": each.name,
                "dtype": each.array.dtype_in(kernel.dtypes),
                "shape": "("
                + "".join(f"{'*' * a.is_run}({a.text}), " for a in each.array.axes)
                + ")",
            }
            for each in op.scratch
            if each.array
        ],
        "launches": [
            {
                "name": site.launch.name,
                "grid": site.grid,
                "written": sorted(site.written & slots),
                "variants": site.variants,
            }
            for site in sites
        ],
    }
    with sites[0].blamed():
        for each in stored["scratch"]:  # type: ignore[attr-defined]
            sites[0].scope.read(each["shape"])
    text = json.dumps(stored, separators=(",", ":"))
    return launches.kernel_record(name, write_binding(kernel.dtypes), text)


def keep_file(
    name: str, content: bytes, read: snapshots.Snapshot, context: BuildContext
) -> Product:
    """Put the file of a plugin that has only launches into the cache."""
    data, path = launches_file.write(content), Path(context.scratch, f"lib{name}{LAUNCHES_SUFFIX}")
    path.write_bytes(data)
    return Product(context.keep(path.name, data), str(path), read)


def as_c(content: bytes) -> str:
    """Return a source file that puts records into a library. MSVC limits a string's length."""
    words = memoryview(content).cast("Q")
    lines = (",".join(map(hex, words[start : start + 16])) for start in range(0, len(words), 16))
    return (
        "#include <pyffiops.h>\nPFO_IN_RECORDS_ static const uint64_t pfo_launches[] = {\n"
        + ",\n".join(lines)
        + "};\nPFO_KEEP_(pfo_launches) PFO_SEMICOLON_;\n"
    )
