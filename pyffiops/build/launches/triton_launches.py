"""Kernels from Triton, compiled ahead of time."""

from __future__ import annotations

import ast
import copy
import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pyffiops.build.launches import constants, images, memory, triton_descriptors, triton_hints
from pyffiops.build.launches.images import Build
from pyffiops.build.launches.parameters import Type
from pyffiops.build.launches.sites import Code, Site, Stored, Value
from pyffiops.build.launches.triton_hints import Hints
from pyffiops.build.runner import job_limit
from pyffiops.build.shim import triton_functions
from pyffiops.devices.cuda import architectures, cubin, ptx, ptx_accesses
from pyffiops.devices.cuda.architectures import Architecture
from pyffiops.dtypes import DTYPES
from pyffiops.errors import BuildError

_TYPES = {"bool": "u1", "float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
_TYPES |= {f"{u}int{n}": f"{u or 'i'}{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
_TYPES |= {"float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
_DTYPES = {name: dtype for dtype, name in _TYPES.items()} | {"i1": "bool"}
_NUMBERS = (75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)
_OWN_CODE_FROM = 90
"""From this architecture on, Triton's code runs on one chip alone."""
_OUR_OPTIONS = ("arch", "backend_name", "warp_size", "ir_override", "extern_libs")
_MULTIPLE_OF_16 = [["tt.divisibility", 16]]


class _Form(NamedTuple):
    """A kernel as Triton compiles it."""

    site: Site
    function: Any
    when: list[str]
    constants: dict[str, Any]
    options: dict[str, Any]
    values: dict[str, Value]
    types: dict[str, Type]
    hints: Hints
    is_needed: bool
    """The others only add speed or range, and are left out if they do not compile."""
    codes: list[Code]
    """Those of the needed form, shared by all that differ from it only in their hints."""

    def untyped(self) -> dict[str, str]:
        """Return the text of each integer whose width no annotation decides, by parameter."""
        stated = {each.name for each in self.function.params if each.annotation_type}
        return {n: v.text for n, v in self.values.items() if v.kind == "int" and n not in stated}

    def sizes(self) -> set[str]:
        """Return the parameters that get 64 bits when an array is large."""
        return {n for n, text in self.untyped().items() if triton_hints.is_size(self.site, text)}

    def key(self) -> str:
        chosen = {k: v.__name__ if hasattr(v, "src") else v for k, v in self.constants.items()}
        return repr((self.function.__name__, chosen, self.options, self.types))


class TritonKernels:
    def __init__(self, functions: Mapping[str, Any], build: Build) -> None:
        self._build, self._triton = build, importlib.import_module("triton")
        if tuple(map(int, self._triton.__version__.split(".")[:2])) < (3, 6):
            raise BuildError(f"launches need Triton 3.6 or newer, not {self._triton.__version__}.")
        self._language = importlib.import_module("triton.language")
        self._compiler = importlib.import_module("triton.compiler")
        self._target = importlib.import_module("triton.backends.compiler").GPUTarget
        self._functions = {name: _renewed(function) for name, function in functions.items()}

    def add_variants(self, sites: Sequence[Site]) -> None:
        forms: list[_Form] = []
        for site in sites:
            with site.blamed():
                forms += self._forms(site)
        supported = architectures.supported_by((13, 0), _NUMBERS)
        chosen = self._build.architectures(supported, "Triton")
        numbers = sorted({each.number for each in chosen})
        numbers = numbers[1:] if numbers[0] < 80 <= numbers[-1] else numbers  # as Triton supports
        portable = max((n for n in numbers if n < _OWN_CODE_FROM), default=0)
        portable *= any(each.ptx for each in chosen)
        # Those that are needed come first, so that a fault in the kernel shows soon.
        distinct = {form.key(): form for form in sorted(forms, key=lambda form: form.is_needed)}
        order = sorted(distinct, key=lambda key: not distinct[key].is_needed)
        wanted = [(key, number) for key in order for number in reversed(numbers)]
        jobs = [partial(self._compile, distinct[key], number) for key, number in wanted]
        done = [jobs[0](), *self._build.context.runner.parallel(jobs[1:], job_limit(False))]
        compiled = dict(zip(wanted, done, strict=True))
        for form in forms:
            kernels = {number: compiled[form.key(), number] for number in reversed(numbers)}
            with form.site.blamed():
                if all(kernels.values()) and not _widening_shows(form, kernels):
                    self._add_variant(form, kernels, portable)
        for site in sites:  # Triton's pointers have no const that would tell
            site.written &= set[str]().union(*map(memory.written, site.codes))

    def _names(self, site: Site) -> dict[str, Any]:
        """Return what a constexpr argument may name, besides the op's parameters."""
        language = self._language
        found = {f"tl.{n}": v for n, v in vars(language).items() if isinstance(v, language.dtype)}
        for name, dtype in site.dtypes.items():
            if dtype in _TYPES:
                found[name] = language.int1 if dtype == "bool" else _dtype_object(language, dtype)
        return self._functions | found

    def _forms(self, site: Site) -> list[_Form]:
        launch, function = site.launch, self._functions[site.launch.name]
        if len(launch.configuration) > 1 or launch.template is not None:
            raise BuildError(
                "a Triton kernel is launched as name<<<grid>>>(arguments). Its block follows from "
                "num_warps=, and its types from its arguments."
            )
        parameters = {each.name: each for each in function.params}
        options = self._options(launch.keywords, parameters)
        named = {name: node for name, node in launch.keywords.items() if name in parameters}
        try:
            given = function.signature.bind(*launch.arguments, **named).arguments
        except TypeError as error:
            raise BuildError(f"{launch.name}{tuple(parameters)}: {error}.") from None
        defaults = {name: p.default for name, p in parameters.items() if name not in given}
        fixed = {
            name: getattr(v, "value", v)
            for name, v in defaults.items()
            if parameters[name].is_constexpr
        }
        given |= {name: ast.Constant(v) for name, v in defaults.items() if name not in fixed}
        folded = {name: node for name, node in given.items() if parameters[name].is_constexpr}
        values = {
            name: site.value(given[name]) for name in parameters if name not in folded | fixed
        }
        optional = [
            n for n, v in values.items() if v.text in site.slots and site.slots[v.text].optional
        ]
        absences = [
            ast.parse(f"{values[name].text} is None", mode="eval").body for name in optional
        ]
        nodes = [*folded.values(), *options.values(), *absences]
        forms = []
        for case in constants.cases(nodes, site.op.signature, self._names(site)):
            decided = iter(case.values)
            chosen = fixed | {name: next(decided) for name in folded}
            settings = {name: next(decided) for name in options}
            chosen |= {name: None for name in optional if next(decided)}
            chosen |= {name: None for name, value in values.items() if value.kind == "None"}
            passed = {name: value for name, value in values.items() if name not in chosen}
            start = _Form(
                site, function, case.conditions, chosen, settings, passed, {}, Hints(), True, []
            )
            untyped = set(start.untyped().values())
            listed, certain, plainest = triton_hints.variants(site, [*passed.values()], untyped)
            forms += [_specialised(start, each, certain, each == plainest) for each in listed]
        # Hints may come to the same, as where the kernel asks not to be specialised.
        return list({(form.key(), form.hints.is_wide, *form.when): form for form in forms}.values())

    def _options(
        self, keywords: Mapping[str, ast.expr], parameters: Mapping[str, Any]
    ) -> dict[str, ast.expr]:
        """As in Triton, only a keyword sets an option, and it may be an argument as well."""
        backend = self._compiler.make_backend(self._target("cuda", 80, 32))
        known = {field.name for field in dataclasses.fields(backend.parse_options({}))}
        known -= set(_OUR_OPTIONS)
        for name in keywords.keys() - known - parameters.keys():
            raise BuildError(
                f"{name} is neither a parameter of the kernel nor an option of Triton."
            )
        return {name: node for name, node in keywords.items() if name in known}

    def _compile(self, form: _Form, number: int) -> Any:
        names = [each.name for each in form.function.params]
        signature = {n: _spelled(form.types[n]) if n in form.types else "constexpr" for n in names}
        for each in form.function.params:
            if each.name in form.types and getattr(each, "is_const", False):
                signature[each.name] = signature[each.name].replace("*", "*k")
        hinted = {
            (names.index(n),): _MULTIPLE_OF_16 for n, t in form.types.items() if t.alignment > 1
        }
        source = self._compiler.ASTSource(form.function, signature, form.constants, hinted)
        is_debug = bool(form.function.debug) or self._build.options.is_debug
        try:
            return self._triton.compile(
                source, self._target("cuda", number, 32), {"debug": is_debug} | form.options
            )
        except Exception as error:  # Triton raises many kinds
            if not form.is_needed:
                return None
            cause = error
            while cause.__cause__ is not None and isinstance(cause.__cause__, Exception):
                cause = cause.__cause__
            reason = "\n".join(dict.fromkeys(str(each).strip() for each in (error, cause)))
            target = Architecture(number)
            raise form.site.error(f"Triton cannot compile it for {target}: {reason}") from None

    def _add_variant(self, form: _Form, kernels: dict[int, Any], portable: int) -> None:
        site, codes = form.site, []
        strides: dict[tuple[str, int], None] = {}
        values = [form.values[name] for name in form.types]
        arguments = site.match(values, list(form.types.values()))
        for argument, wanted in zip(arguments, form.types.values(), strict=True):
            argument["multiple"] = wanted.alignment
        for number, kernel in kernels.items():
            metadata = kernel.metadata
            found = cubin.read(kernel.asm["cubin"], site.launch.name)
            hidden = found.kernels[metadata.name][len(arguments) :]
            sizes = [each.size for each in form.types.values()] + [8] * len(hidden)
            if (
                found.kernels[metadata.name] != sizes
                or len(hidden) not in (1, 2)
                or getattr(metadata, "profile_scratch_size", 0) > 0
                or metadata.global_scratch_align > 256
            ):
                raise BuildError(
                    f"Triton {self._triton.__version__} gives it hidden parameters that "
                    "pyffiops does not know."
                )
            architecture = Architecture(number, "a" * (number >= _OWN_CODE_FROM))
            made = [images.cubin_image(kernel.asm["cubin"], architecture, found.release)]
            made += [images.ptx_image(kernel.asm["ptx"], architecture)] * (number == portable)
            needs = {"symbol": metadata.name, "threads": 32 * metadata.num_warps}
            needs |= {"shared": metadata.shared, "workspace": metadata.global_scratch_size}
            codes += [(image, needs) for image in made]
            intermediate = kernel.asm["ttir"]
            for place in triton_descriptors.addresses(intermediate):
                arguments[place]["multiple"] = triton_descriptors.ALIGNMENT
            texts = [value.text for value in values]
            strides |= dict.fromkeys(triton_descriptors.strides(intermediate, texts))
            if form.is_needed:
                entry = ptx.read(kernel.asm["ptx"], site.launch.name).entries[metadata.name]
                site.refuse_stores(values, entry.stores() | triton_descriptors.stores(intermediate))
                form.codes.append(Code(values, entry))
        codes.sort(key=lambda pair: images.best_first(pair[0]))
        ours: list[Stored] = [
            {"value": "its workspace", "type": "workspace"},
            {"value": "0", "type": "int64"},
        ]
        checked = [{"value": text, "type": "int64", "multiple": n} for text, n in strides]
        site.variant_codes.append(form.codes)
        site.variants.append(
            {
                "when": site.condition(form.when),
                "block": ["1", "1", "1"],
                "shared": "0",
                "cluster": metadata.num_ctas if metadata.num_ctas > 1 else 0,
                "cooperative": metadata.launch_cooperative_grid,
                "overlap": metadata.launch_pdl,
                "narrow": not form.hints.is_wide and bool(form.sizes()),
                "arguments": arguments + ours[: len(hidden)] + checked,
                "codes": [{"image": self._build.add(image), **needs} for image, needs in codes],
            }
        )


def _widening_shows(form: _Form, kernels: dict[int, Any]) -> bool:
    """Triton's JIT keeps a small size at 32 bits. Widening it may change only addresses."""
    if not form.hints.is_wide:
        return False
    kernel, sizes = next(iter(kernels.values())), form.sizes()
    entry = ptx.read(kernel.asm["ptx"], form.site.launch.name).entries[kernel.metadata.name]
    pairs = zip(form.types, entry.parameters, strict=False)
    return ptx_accesses.stores_products(entry, [each.name for n, each in pairs if n in sizes])


def _renewed(function: Any) -> Any:
    """Return a copy by which Triton's own cache goes by our fingerprint."""
    renewed = copy.copy(function)
    renewed.hash = triton_functions.fingerprint(function)
    return renewed


def _dtype_object(language: Any, dtype: str) -> Any:
    return language.dtype(dtype if "int" in dtype else _TYPES[dtype])


def _spelled(wanted: Type) -> str:
    return "*" * (wanted.kind == "pointer") + _TYPES[wanted.dtype]


def _specialised(form: _Form, hints: Hints, certain: frozenset[str], is_needed: bool) -> _Form:
    """Give each argument its type. For Triton, a type's alignment is also that of an integer."""
    when, chosen, types = list(form.when), dict(form.constants), {}
    when += [f"(({text}) < {-(2**31)} or ({text}) >= {2**31})" for text in sorted(hints.large)]
    wide = hints.large | {form.values[name].text for name in form.sizes() if hints.is_wide}
    floats = {v.dtype for v in form.values.values() if v.dtype and DTYPES[v.dtype].is_inexact}
    for parameter in form.function.params:
        if (value := form.values.get(parameter.name)) is None:
            continue
        is_free = not parameter.do_not_specialize
        stated = parameter.annotation_type
        if value.kind == "int" and value.text in hints.ones and is_free and not stated:
            chosen[parameter.name] = 1
            when += [f"{value.text} == 1"] * (value.text not in certain)
            continue
        dtype = _DTYPES.get(stated.lstrip("*k")) or _usual_dtype(value, wide, floats)
        if dtype not in _TYPES or value.cast:
            raise BuildError(
                f"Triton cannot take {value.text}, which is {'cast' if value.cast else dtype}."
            )
        is_pointer = stated.startswith("*") if stated else value.kind == "array"
        is_multiple = (
            hints.is_aligned if is_pointer else value.text in hints.multiples and "int" in dtype
        )
        alignment = (
            16 if is_multiple and is_free and not parameter.do_not_specialize_on_alignment else 1
        )
        is_const = value.kind == "array" and form.site.is_read_only(value.text)
        size = 8 if is_pointer else DTYPES[dtype].itemsize
        types[parameter.name] = Type(
            "pointer" if is_pointer else "number", size, dtype, is_const, alignment
        )
    return form._replace(when=when, constants=chosen, types=types, hints=hints, is_needed=is_needed)


def _usual_dtype(value: Value, wide: frozenset[str], floats: set[str]) -> str:
    if value.kind == "int":
        is_large = value.text.lstrip("-").isdecimal() and not -(2**31) <= int(value.text) < 2**31
        return "int64" if is_large or value.text in wide else "int32"
    if value.kind == "float":  # Triton's own float32 would spoil the precision of float64 arrays
        return "float64" if floats == {"float64"} else "float32"
    return value.dtype or value.kind
