"""Kernels from CUDA source, whose compiler tells their symbols and their parameters' types."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

from pyffiops.build import inputs
from pyffiops.build.launches import compilers, constants, images, includes, parameters, syntax
from pyffiops.build.launches.images import Build
from pyffiops.build.launches.parameters import Type
from pyffiops.build.launches.sites import Code, Site, Stored, Value
from pyffiops.build.runner import job_limit
from pyffiops.build.shim.gpu_sources import GpuSource
from pyffiops.devices.cuda import ptx
from pyffiops.devices.cuda.architectures import Architecture
from pyffiops.devices.cuda.nvrtc import Compiled, CompileError
from pyffiops.errors import BuildError
from pyffiops.loading.launches import GpuImage
from pyffiops.toolchains import discovery

_OURS = "pfo-launch"
_NEEDS_NVCC = r'open source file|"cuda[A-Z]\w*" is undefined|<<<|__host__'
_NEEDS_NVCC += (
    r'|namespace "std" has no member|"(U?[A-Z]+\d*_M(IN|AX)|M_\w+|HUGE_VALF?)" is undefined'
)
"""How NVRTC complains of host code, and of what it lacks of the standard library."""
_OUR_HEADERS = ["abi.h", "kernel.cuh", "parameters.cuh"]
_OUR_HEADERS += [f"{name}.hpp" for name in ("bounds", "floats", "limits", "nvrtc", "view")]


class Instance(NamedTuple):
    """A launch of a C++ kernel, with one choice of its template arguments."""

    site: Site
    template: list[str] | None
    when: str

    @property
    def kernel(self) -> str:
        name = self.site.launch.name
        return name if self.template is None else f"{name}<{', '.join(self.template)}>"

    def add_variant(self, arguments: list[Stored], codes: list[Stored], known: list[Code]) -> None:
        site = self.site
        site.variant_codes.append(known)
        block, *shared = site.launch.configuration[1:]
        site.variants.append(
            {
                "when": self.when,
                "block": site.sizes(block, "block"),
                "shared": site.integer(shared[0], "shared memory") if shared else "0",
                "cooperative": any(code.entry.is_cooperative for code in known),
                "arguments": arguments,
                "codes": codes,
            }
        )


def with_types(text: str, site: Site) -> str:
    """Put its C++ type in place of each dtype variable."""
    types = {name: parameters.cxx_name(dtype) for name, dtype in site.dtypes.items()}
    return re.sub(r"(?<![\w:])\w+", lambda word: types.get(word[0], word[0]), text)


def instances(site: Site) -> list[Instance]:
    launch = site.launch
    if len(launch.configuration) < 2:
        raise BuildError("give the size of a block after the grid, as in <<<blocks, 256>>>.")
    if launch.keywords:
        raise BuildError("only a Triton kernel takes arguments by name.")
    written = launch.template or []
    if unusual := [text for text in written if not re.fullmatch(r"[^;{}#\\]+", text)]:
        raise BuildError(f"{unusual[0]!r} is no template argument.")
    varying = {
        i: syntax.expression(t, site.dtypes) for i, t in enumerate(written) if _varies(t, site)
    }
    found = []
    for case in constants.cases(list(varying.values()), site.op.signature, {}):
        values = dict(zip(varying, map(_in_cxx, case.values), strict=True))
        template = [values.get(i) or with_types(text, site) for i, text in enumerate(written)]
        when = site.condition(case.conditions)
        found.append(Instance(site, None if launch.template is None else template, when))
    return found


def _varies(text: str, site: Site) -> bool:
    """Return whether a template argument uses the op's parameters or axes."""
    axes = (axis for each in site.slots.values() if each.array for axis in each.array.axes)
    names = {leaf.value for axis in axes for leaf in axis.leaves()} | site.slots.keys()
    return not names.isdisjoint(re.findall(r"(?<![\w:])\w+\b(?!::)", text))


def _in_cxx(value: object) -> str:
    if not isinstance(value, int):
        raise BuildError(f"a template argument is a type, an integer or a bool, not {value!r}.")
    return str(value).lower()


class CudaSource:
    def __init__(self, source: GpuSource, build: Build) -> None:
        self.label, self._path, self._build = source.label, source.path, build
        # Noting files before they are read means that an edit during the build is seen next time.
        build.snapshots.append(build.context.tracker.collect([source.path] if source.path else []))
        self._text = source.read().removeprefix(b"\xef\xbb\xbf")
        if b"\0" in self._text:
            raise BuildError(f"{self.label} holds a NUL character, so it is not CUDA source.")
        folder, searched = (
            source.path and os.path.dirname(source.path),
            compilers.searched_folders(build),
        )
        self._prelude = compilers.prelude(build)
        self._read = includes.scan(self._prelude + self._text, folder, searched[:-1])
        ours = (os.path.join(searched[-1], "pyffiops", name) for name in _OUR_HEADERS)
        absent = inputs.first_missing(self._read.absent)
        snapshot = build.context.tracker.collect([*self._read.files, *ours], absent)
        if not self._read.is_complete:  # so it is never taken to be up to date
            snapshot["absent"].append(os.path.dirname(__file__))
        build.snapshots.append(snapshot)

    def defines(self, name: str) -> bool:
        """Return whether its text shows such a kernel. A macro can make one that it does not."""
        own = re.escape(name.rpartition("::")[2])
        return re.search(rf"__global__[^;{{}}]*\b{own}\s*\([^;{{]*\{{", self._read.text) is not None

    def compiles(self, site: Site) -> bool:
        """Return whether it has the launch's kernel, by trying."""
        try:
            self._compile(
                self._compiler, instances(site)[:1], [], self._architectures(self._compiler)[0]
            )
        except CompileError as error:
            if _OURS not in _first_error(str(error)):
                raise self._explained(str(error), []) from None
            return False
        return True

    @cached_property
    def _compiler(self) -> compilers.Compiler:
        if (found := compilers.find(self._build)) is None:
            raise compilers.NoCompilerError()
        return found

    def _architectures(self, compiler: compilers.Compiler) -> list[Architecture]:
        return self._build.architectures(compiler.supported, compiler.name)

    def add_variants(self, sites: Sequence[Site]) -> None:
        wanted: list[Instance] = []
        values: dict[Site, list[Value]] = {}
        for site in sites:
            with site.blamed():
                wanted += instances(site)
                given = map(site.value, site.launch.arguments)
                values[site] = [v._replace(cast=v.cast and with_types(v.cast, site)) for v in given]
        casts = sorted({v.cast for given in values.values() for v in given if v.cast})
        distinct = list({each.kernel: each for each in reversed(wanted)}.values())[::-1]
        compiler, results = self._compile_all(distinct, casts)
        cast_types = dict(zip(casts, _types(results[0][1], len(distinct)), strict=True))
        made = sorted(
            (pair for result in results for pair in _images(compiler, *result)),
            key=lambda pair: images.best_first(pair[0]),
        )
        numbers = [(self._build.add(image), compiled) for image, compiled in made]
        places = {each.kernel: place for place, each in enumerate(distinct)}
        entries = [
            (compiled, ptx.read(compiled.ptx, self.label).entries) for _, compiled in results
        ]
        for each in wanted:
            place = places[each.kernel]
            with each.site.blamed():
                types = _checked_types(each.kernel, place, entries)
                codes = [{"image": number, "symbol": c.symbols[place]} for number, c in numbers]
                arguments = each.site.match(values[each.site], types, cast_types)
                known = [
                    Code(values[each.site], own[c.symbols[place]], c.ptx, self._read.text)
                    for c, own in entries
                ]
                each.add_variant(arguments, codes, known)

    def _compile_all(
        self, wanted: Sequence[Instance], casts: Sequence[str]
    ) -> tuple[compilers.Compiler, list[tuple[Architecture, Compiled]]]:
        compiler = self._compiler
        while True:
            chosen = self._architectures(compiler)
            jobs = [partial(self._compile, compiler, wanted, casts, each) for each in chosen]
            try:
                first = jobs[0]()  # by itself, so that a fault in the source stops no other job
                rest = (
                    self._build.context.runner.parallel(jobs[1:], job_limit(True))
                    if jobs[1:]
                    else []
                )
                return compiler, list(zip(chosen, [first, *rest], strict=True))
            except CompileError as error:
                other = None
                if compiler.name != "nvcc" and re.search(_NEEDS_NVCC, str(error)):
                    other = compilers.find_nvcc(self._build) if discovery.locate("c++") else None
                if other is None:
                    raise self._explained(str(error), wanted) from None
                compiler = other

    def _compile(
        self,
        compiler: compilers.Compiler,
        wanted: Sequence[Instance],
        casts: Sequence[str],
        architecture: Architecture,
    ) -> Compiled:
        kernels = [each.kernel for each in wanted]
        functions = [*(f"decltype(&{k})" for k in kernels), f"void (*)({', '.join(casts)})"]
        ending = ["\n"]  # the source may end in a backslash
        for place, function in enumerate(functions):
            described = f"pfo_launch_::Parameters<{function}> pfo_types_{place}"
            ending += [f'#line 1 "{_OURS}-{place}"', f'extern "C" {{ __device__ {described}; }}']
        # Our headers come first, where the user's macros, such as T or N, cannot reach them.
        uses_ours = re.search(r"\bpfo\b|pyffiops/", self._read.text + "".join(functions))
        beginning = b"#include <pyffiops/kernel.cuh>\n" * bool(uses_ours)
        beginning += b"#include <pyffiops/parameters.cuh>\n" + self._prelude
        beginning += b'#line 1 "%s"\n' % re.sub(rb'([\\"])', rb"\\\1", os.fsencode(self.label))
        text = beginning + self._text + "\n".join((*ending, "")).encode()
        return compiler.compile(text, self._path, architecture, kernels)

    def _explained(self, log: str, wanted: Sequence[Instance]) -> BuildError:
        first = _first_error(log)
        if place := re.match(rf"{_OURS}-(\d+)\(\d+\): [\w ]*error[^:]*: (.*)", first):
            if int(place[1]) == len(wanted):
                return BuildError(f"a cast in a launch names no type of {self.label}: {place[2]}")
            each = wanted[int(place[1])]
            if self.defines(each.site.launch.name):
                return each.site.error(
                    f"{each.kernel} is not one kernel of {self.label} ({place[2]}). Give its "
                    "namespace and all its template arguments, which a launch does not deduce. "
                    "Overloaded kernels need names of their own."
                )
            listed = f" It has {', '.join(self.names())}." if self.names() else ""
            return each.site.error(f"{self.label} has no kernel {each.site.launch.name}.{listed}")
        if place := re.match(r"__nv_name_map\((\d+)\)", first):
            each = wanted[min(int(place[1]) - 2, len(wanted) - 1)]
            return each.site.error(f"{each.kernel} is no __global__ function.")
        advice = ""
        if re.search('open source file|namespace "std" has no member', log):
            advice = (
                "\nNVRTC has no standard library. For CUDA's own headers, such as cuda_fp16.h or "
                "CUB, run pip install 'pyffiops[nvrtc]'. Give other folders in extra_include_paths."
            )
        consequences = rf"__nv_name_map|{_OURS}-\d+\(|\d+ .*errors? detected"
        lines = re.sub(rf"(?m)^({consequences}).*\n?(?:  .*\n)*", "", log).strip() or log
        return BuildError(f"compiling {self.label} failed:\n{lines.strip()}{advice}")

    def names(self) -> list[str]:
        known = re.findall(r"__global__[^;{}]*?(\w+)\s*\([^;{()]*\)\s*\{", self._read.text)
        return list(dict.fromkeys(known))


def _first_error(log: str) -> str:
    return next((line for line in log.splitlines() if re.search(r"\berror\b", line)), "")


def _types(compiled: Compiled, place: int) -> list[Type]:
    return parameters.from_compiler(ptx.variable(compiled.ptx, f"pfo_types_{place}"))


def _checked_types(
    kernel: str, place: int, results: Sequence[tuple[Compiled, dict[str, ptx.Entry]]]
) -> list[Type]:
    types = _types(results[0][0], place)
    for compiled, entries in results:
        if compiled.symbols[place] not in entries:
            raise BuildError(f"{kernel} is no __global__ function.")
        sizes = [each.size for each in entries[compiled.symbols[place]].parameters]
        if sizes != [each.size for each in _types(compiled, place)]:
            raise BuildError(f"{kernel} takes a reference, which a launch cannot pass.")
        if _types(compiled, place) != types:
            raise BuildError(f"the parameters of {kernel} differ between architectures.")
    return types


def _images(
    compiler: compilers.Compiler, architecture: Architecture, compiled: Compiled
) -> list[tuple[GpuImage, Compiled]]:
    found = [images.ptx_image(compiled.ptx, architecture)] * architecture.ptx
    if architecture.machine_code:
        found.append(images.cubin_image(compiled.cubin, architecture, compiler.release))
    return [(image, compiled) for image in found]
