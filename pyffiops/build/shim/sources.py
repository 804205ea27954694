"""Writes the shim's source files.

The compiler's preprocessor first reads the headers, and expands the macros in the calls. Each call
is then parsed and rewritten with its checks, and compiled after the same headers.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from pyffiops.build.shim import built_ins, kernels, prelude, syntax, text
from pyffiops.build.shim.declarations import Declarations
from pyffiops.build.shim.diagnostics import Site, Sites
from pyffiops.build.shim.generator import Shim
from pyffiops.build.shim.in_c import C, like
from pyffiops.build.shim.in_cxx import Cxx
from pyffiops.build.shim.kernels import Definition
from pyffiops.build.shim.ops import NARROW_FLOATS, Kernel
from pyffiops.build.shim.scope import Class, Scope, own_names
from pyffiops.build.shim.statements import Translator
from pyffiops.build.shim.text import CallError, literal
from pyffiops.devices.gpus import gpus
from pyffiops.dtypes import DTYPES
from pyffiops.errors import BuildError
from pyffiops.loading.kernels import write_binding

_SUFFIXES = {"c": ".c", "c++": ".cpp"} | {name: gpu.suffix for name, gpu in gpus().items()}
_LEFT_OUT_FLAGS = re.compile(
    r"[-/]W(?![lpa],)|-w$|-pedantic|-ansi|-fno-exceptions|-fpermissive"
    r"|-std=(c|gnu)(89|9\d|\+\+(98|03|0x|11|1y|14))"
)


class File(NamedTuple):
    name: str
    text: str
    adapt_flags: Callable[[Sequence[str]], list[str]]
    explain: Callable[[str], str | None]


class _Call(NamedTuple):
    name: str
    kernel: Kernel
    marked: str

    @property
    def where(self) -> str:
        key = "each" if self.kernel.is_elementwise else self.kernel.device
        return f"op {self.name}, {key} {write_binding(self.kernel.dtypes)}".strip() + " call"

    def site(self, lines: range, names: Sequence[str] = ()) -> Site:
        written = text.clean(self.kernel.call).split("\n")
        return Site(self.where, written[lines.start : lines.stop] if lines else written, names)

    def error(self, fault: BuildError) -> BuildError:
        return BuildError(self.site(getattr(fault, "lines", range(0))).message(str(fault)))


def files(
    shim: Shim,
    devices: Collection[str],
    uses_cxx: bool,
    preprocess: Callable[[File], str],
    defines: Callable[[str], bool],
) -> list[File]:
    """Return the calls, with the declarations that register them.

    `devices` have toolkits, and `defines` says whether the plugin's own files may define a name.
    Beside C++ objects the declarations are C++, so that an exception through a C call is caught.
    """
    if not shim.ops and not shim.classes:
        return []
    writer = _Writer(shim, devices, defines)
    writer.read(writer.preprocessed(preprocess))
    definitions = [*writer.classes(), *writer.kernels()]
    calls = writer.whole([each.text for each in definitions])
    records = list(_records(shim, definitions))
    if writer.is_cxx or not uses_cxx:
        return [writer.file("calls", "\n".join((calls, *records, "")))]
    heads = [f'extern "C" {head};' for each in definitions for head in each.heads]
    declarations = "\n".join(
        ("#include <pyffiops/wrapped/common.h>", *writer.runtimes(), *heads, *records, "")
    )
    return [writer.file("calls", calls), writer.file("ops", declarations, "c++")]


def _records(shim: Shim, definitions: Sequence[Definition]) -> Iterator[str]:
    yield '#line 1 "pfo-site-of-declarations"'
    for name, op in shim.ops.items():
        yield f"PFO_OP({name}, {literal(op.signature.text)}, {literal(op.doc)});"
        for macro, other, renames in op.derivatives:
            yield f"{macro}({name}, {other}{f', {literal(renames)}' if renames else ''});"
        for trait in op.traits:
            yield f'PFO_DECLARE_(1, PFO_RECORD_TRAIT, "{name}\\0" "{trait}");'
    yield from (each.declaration for each in definitions)


class _Writer:
    def __init__(
        self, shim: Shim, devices: Collection[str], defines: Callable[[str], bool]
    ) -> None:
        self.shim, self.devices = shim, {"cpu", *devices}
        self.headers = [each for each in shim.headers if each.language in ("c", "c++", *devices)]
        self.cdef = prelude.as_c(shim.declarations)
        is_cxx = any(each.language != "c" for each in shim.headers)
        is_cxx |= any(each.cxx_class for each in shim.classes.values())
        of_gpus = {each.language for each in self.headers} & gpus().keys()
        if len(of_gpus) > 1:
            raise BuildError("one plugin cannot include headers in the languages of two GPUs.")
        self.is_cxx, self.language = is_cxx, next(iter(of_gpus), "c++" if is_cxx else "c")
        self.sites = Sites(is_cxx)
        self.standard = list(prelude.standard_headers("" if is_cxx else self.cdef, defines))
        # One that is left out is checked all the same, unless its headers may be missing.
        self.calls = [
            self._marked(name, kernel)
            for name, op in shim.ops.items()
            for kernel in op.kernels
            if kernel.device in self.devices or not shim.headers
        ]
        if not self.calls:
            self.headers = []
        self.texts = list(dict.fromkeys(each.marked for each in self.calls))
        self.texts += [f"{each.destroy}(0)" for each in shim.classes.values() if not each.cxx_class]
        self.names = list(
            dict.fromkeys(name for each in self.texts for name in text.kept_names(each))
        )
        self.texts += [f"{name};" for name in self.names if f"{name};" not in self.texts]
        self.expanded: dict[str, str] = {}
        self.in_extern_c: set[int] = set()
        self.types: dict[str, Class] = {}

    def _marked(self, name: str, kernel: Kernel) -> _Call:
        call, opaque = (
            _Call(name, kernel, ""),
            (*built_ins.COUNTS, *built_ins.STANDARD_MACROS, "__device__", "__host__"),
        )
        try:
            written = text.clean(kernel.call)
            marked = text.mark(written, own_names(self.shim.ops[name]), kernel.dtypes, opaque)
        except CallError as fault:
            raise call.error(fault) from None
        return call._replace(marked=marked)

    def file(self, stem: str, contents: str, language: str | None = None) -> File:
        gpu = gpus().get(language := language or self.language)
        added = gpu.shim_flags if gpu else ("-fexceptions",)
        added += gpu.host_only_flags if gpu and stem == "headers" else ()

        def adapt(flags: Sequence[str]) -> list[str]:
            """The user's flags hold for their headers, but their warnings not for our code."""
            return [*(f for f in flags if gpu or not _LEFT_OUT_FLAGS.match(f)), *added]

        name = f"{self.shim.plugin}_{stem}{_SUFFIXES[language]}"
        return File(
            name, contents if self.is_cxx else prelude.portable(contents), adapt, self.sites.explain
        )

    def _includes(self) -> Iterator[str]:
        names = list(dict.fromkeys(each.name for each in self.calls))
        users = f"op{'s' * (len(names) > 1)} {', '.join(names[:3])}{', ...' * (len(names) > 3)}"
        for index, header in enumerate(self.headers):
            site = Site(f"a header of {users}", [header.call], is_header=True)
            directive = self.sites.add(site) + header.directive
            yield f'extern "C" {{{directive}\n}}' if index in self.in_extern_c else directive
            yield f'#line 1 "pfo-after-{index}"\n;'

    def _element_headers(self) -> Iterator[str]:
        """Yield what C++ needs for the dtypes in use, and no more, since each takes time."""
        needed = set()
        for call in self.calls if self.is_cxx else ():
            op, gpu = self.shim.ops[call.name], gpus().get(call.kernel.device)
            dtypes = {*call.kernel.dtypes.values()}
            for each in (*op.signature.slots, *op.scratch):
                dtypes.add(each.array.dtype_in(call.kernel.dtypes) if each.array else each.kind)
            needed |= {"complex" for dtype in dtypes if dtype.startswith("complex")}
            for dtype in dtypes.intersection(NARROW_FLOATS):
                is_native = gpu and dtype in gpu.narrow_floats
                needed.add(
                    gpu.narrow_floats[dtype][1] if gpu and is_native else "pyffiops/floats.hpp"
                )
        return (f"#include <{name}>" for name in sorted(needed))

    def preprocessed(self, preprocess: Callable[[File], str]) -> str:
        """A header that needs a missing toolkit is left out, as that GPU's calls are."""
        missing = [
            gpu for n, gpu in gpus().items() if n not in self.devices and self.shim.parts_on(n)
        ]
        while True:
            try:
                return preprocess(self.file("headers", self._probe()))
            except BuildError as error:
                reason, _, rest = str(error).partition("\n")
                needing = [each for each in self.headers if each.call in rest]
                if not (
                    needing and any(re.search(rf"\b{g.headers}\.h\b", reason) for g in missing)
                ):
                    raise
                self.headers.remove(needing[0])

    def _probe(self) -> str:
        lines = ["#undef __CUDA_ARCH__", *self.standard, *self._element_headers()]
        lines += [
            '#line 1 "pfo-after-standard"\n;',
            *self._includes(),
            '#line 1 "pfo-cdef"',
            self.cdef,
        ]
        lines += [f'#line 1 "pfo-text-{index}"\n{each}\n' for index, each in enumerate(self.texts)]
        return "\n".join(lines)

    def read(self, preprocessed: str) -> None:
        """Take the declarations and the expanded calls from the preprocessor's output."""
        known, since_last = [], 0
        lines: dict[int, dict[int, str]] = collections.defaultdict(dict)
        for file, first, stretch in text.sections(preprocessed):
            if found := re.search(r"pfo-text-(\d+)$", file):
                own = lines[int(found[1])]
                for number, line in enumerate(stretch.split("\n"), first):
                    own[number] = f"{own[number]} {line}" if number in own else line
                continue
            known.append(stretch)
            if found := re.search(r"pfo-after-(\d+|standard)$", file):
                is_c = found[1].isdecimal() and self.headers[int(found[1])].language == "c"
                if (
                    self.is_cxx
                    and is_c
                    and ";" in stretch
                    and prelude.needs_c_linkage("".join(known[since_last:]))
                ):
                    self.in_extern_c.add(int(found[1]))
                since_last = len(known) if ";" in stretch else since_last
        for index, each in enumerate(self.texts):
            numbers = range(1, max(lines[index], default=0) + 1)
            self.expanded[each] = "\n".join(lines[index].get(n, "") for n in numbers)
        macros = {
            name: " ".join(self.expanded[f"{name};"].split()).removesuffix(";")
            for name in self.names
        }
        self.expanded = {each: text.unmarked(code, macros) for each, code in self.expanded.items()}
        declarations = "".join(known)
        self.gpu_types = prelude.gpu_types(self.cdef, Declarations(declarations).is_type)
        self.declared = Declarations(self.gpu_types + declarations)

    def runtimes(self) -> list[str]:
        """A call on the host may return a GPU's status too, whose text needs the runtime."""
        used, lines = {call.kernel.device for call in self.calls}, []
        for name, gpu in gpus().items():
            runtime = f'PFO_GPU_RUNTIME_({name}, "{gpu.language}")'
            no_words = f"#define pfo_{name}_words_(status) ((const char *)0)"
            if_linked = [f"#ifdef PFO_WITH_{name.upper()}", runtime, "#else", no_words, "#endif"]
            lines += [runtime] if name in used else if_linked
        return lines

    def whole(self, definitions: Sequence[str]) -> str:
        lines = [*self.standard, *self._element_headers()]
        lines.append(f"#include <pyffiops/wrapped/checks.{'hpp' if self.is_cxx else 'h'}>")
        lines += self.runtimes()
        for name in () if self.is_cxx else NARROW_FLOATS:
            lines.append(f"struct pfo_{name} {{ uint{8 * DTYPES[name].itemsize}_t bits; }};")
        lines += [*self._includes(), self.gpu_types]
        written = text.clean("\n".join(self.shim.declarations)).split("\n")
        cdef = self.sites.add(Site("cdef", written, is_numbered=True)) + self.cdef
        lines.append(f'extern "C" {{{cdef}}}' if self.is_cxx else cdef)
        lines += ["#include <pyffiops/wrapped/strict.h>", *definitions]
        return "\n".join(lines)

    def classes(self) -> Iterator[Definition]:
        makers: dict[str | None, set[str]] = collections.defaultdict(set)
        for op in self.shim.ops.values():
            for output in op.signature.outputs:
                makers[output.class_name] |= {kernel.device for kernel in op.kernels}
        for name, each in self.shim.classes.items():
            # If only calls that are left out make its objects, their library is not there.
            is_left_out = bool(makers[name]) and not makers[name] & self.devices
            site = Site(f"class {name}", [f"type({name!r}, {each.destroy!r})"])
            own = f"pfo_class_{name}"
            self.types[name] = Class(own, own, each.destroy)
            if is_left_out and self.shim.headers:
                pointer, action = "void *", ""
            elif each.cxx_class:
                pointer, action = f"{each.cxx_class} *", f"delete ({own})pfo_object"
                self.types[name] = Class(own, f"const {each.cxx_class} *", "delete")
            else:
                function = self.expanded[f"{each.destroy}(0)"].strip().removesuffix("(0)").strip()
                pointer = self._destroyed_by(function, site)
                action = f"(void){each.destroy}(({own})pfo_object)"
            head = f"void pfo_destroy_{name}(void *pfo_object)"
            body = f"{{ (void)pfo_object; {'' if is_left_out else action}; }}"
            definition = f"{self.sites.add(site)}typedef {pointer} {own}; {head} {body}"
            declaration = f"PFO_TYPE({name}, pfo_destroy_{name}, {literal(each.doc)});"
            yield Definition(definition, [head], declaration)

    def _destroyed_by(self, name: str, site: Site) -> str:
        """Return the type of pointer that a function takes."""
        if self.is_cxx:
            return f"decltype(pfo_::destroyed_by({name}))"
        function = self.declared.function(name) if name.isidentifier() else None
        if function is None:
            raise BuildError(site.message(f"no header or cdef declares a function {name}."))
        kinds = [self.declared.resolved(each).as_parameter.kind for each in function.parameters]
        if kinds != ["pointer"] or function.is_variadic:
            raise BuildError(site.message(f"{name} must take one pointer, and nothing else."))
        return f"PFO_TYPEOF_({like(function.parameters[0])})"

    def kernels(self) -> Iterator[Definition]:
        for number, call in enumerate(self.calls):
            try:
                yield self._kernel(number, call)
            except BuildError as fault:
                raise call.error(fault) from None
            except RecursionError:
                raise call.error(BuildError("it is nested too deeply.")) from None

    def _kernel(self, number: int, call: _Call) -> Definition:
        op, expanded = self.shim.ops[call.name], self.expanded[call.marked]
        scope = Scope(op, call.kernel, self.types, self.is_cxx)
        declared = Declarations(expanded, self.declared)

        def is_type(name: str) -> bool:
            return name.removeprefix(text.OWN) in call.kernel.dtypes or declared.is_type(name)

        is_expanded = True
        try:
            root = syntax.parse_call(expanded, self.is_cxx, is_type)
        except CallError as fault:  # a macro may expand to what only its own compiler reads
            root = syntax.parse_call(text.unmarked(call.marked), self.is_cxx, is_type)
            is_expanded = False
            if self.is_cxx:  # in C, that macro's integers then need casts
                advice = (
                    "a macro here expands to code that cannot be checked. Use it in a function."
                )
                raise CallError(advice, fault.lines) from None
        declared.read_call(root, is_expanded=is_expanded)

        def locate(lines: range) -> str:
            return self.sites.add(call.site(lines, own_names(op)))

        body = Translator(scope, declared, Cxx if self.is_cxx else C, locate).body(root)
        is_left_out, is_exported = call.kernel.device not in self.devices, self.language in gpus()
        return kernels.define(
            call.name, number, scope, body, is_left_out=is_left_out, is_exported=is_exported
        )
