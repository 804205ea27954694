"""What precedes the calls in the generated source: the C library, `cdef` and the GPUs' types."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from pyffiops.build.shim.headers import Header
from pyffiops.build.shim.text import clean, without_comments
from pyffiops.devices.gpus import gpus

_STANDARD = ("math.h", "stdlib.h", "string.h")
_ONLY_IN_CXX = r'\b(?:template\s*<|namespace\s+\w+\s*[{_]|operator\s*[^\w\s,;)])|extern\s*"C\+\+"'


def as_c(declarations: Sequence[str]) -> str:
    """Join what `cdef` was given, without what C lacks. Each line stays where it was."""
    text = "\n".join(without_comments(clean(each)) for each in declarations)
    text = re.sub(r'extern\s*"C"\s*\{(.*)\}', r"\1", text, flags=re.DOTALL)
    text = re.sub(r'extern\s*"C"|\b(__restrict__|__restrict|__host__|noexcept)\b', "", text)
    # In cffi, `...` asks for the value that a header gives.
    text = re.sub(r"(?m)^[ \t]*#[ \t]*(pragma\s+once|define\s+\w+\s+\.\.\.)[ \t]*$", "", text)
    return re.sub(r"\b_Float16\b", "pfo_Float16", text) + "\n"


def portable(code: str) -> str:
    """Return C with its complex types under names that MSVC has too."""
    pattern = r'"(?:\\.|[^"\\\n])*"|\b(?<!long )(float|double)\s+_Complex\b'
    return re.sub(pattern, lambda m: f"Pfo{m[1].title()}Complex_" if m[1] else m[0], code)


def gpu_types(cdef: str, is_declared: Callable[[str], bool]) -> str:
    """Return the types of CUDA and HIP that `cdef` uses, and that nothing else defines."""
    known = {"pfo_Float16": "struct { uint16_t bits; } pfo_Float16"}
    for gpu in gpus().values():
        known |= {name: f"struct {tag} *{name}" for name, tag in gpu.streams.items()}
        known |= {n: f"enum {{ pfo_{n}_limit = 0x7fffffff }} {n}" for n in gpu.statuses}
        known |= {n: f"struct {{ {member}; }} {n}" for n, (_, member) in gpu.elements.items()}
    return "".join(
        f"typedef {definition};\n"
        for name, definition in known.items()
        if re.search(rf"\b{name}\s*[\w*{'' if name == 'half' else '),'}]", cdef)
        and not is_declared(name)
    )


def standard_headers(cdef: str, defines: Callable[[str], bool]) -> Iterator[str]:
    """Yield the lines that bring in the C library, against which `cdef` is then checked too.

    A function that the plugin defines itself may have one of its names, such as `gamma`.
    """
    functions = sorted(set(re.findall(r"\b([A-Za-z]\w*)\s*\(", cdef)) - {"void", "int", "sizeof"})
    own = [
        name for name in functions if not re.search(rf"\b{name}\s*\(\s*\*", cdef) and defines(name)
    ]
    yield "#ifndef _USE_MATH_DEFINES\n#define _USE_MATH_DEFINES\n#endif\n#include <pyffiops.h>"
    yield from (f"#define {name} pfo_hidden_{name}" for name in own)
    yield from (f"#include <{name}>" for name in _STANDARD)
    yield from (f"#undef {name}" for name in own)


def needs_c_linkage(preprocessed: str) -> bool:
    """Return whether C++ may read a C header inside `extern "C"`, in case it has none itself."""
    return not re.search(_ONLY_IN_CXX, preprocessed)


def for_cffi(included: Sequence[Header], declarations: Sequence[str]) -> str:
    """Return the C that declares what a build script names in its `ffibuilder`'s own `cdef`."""
    lines = [each.directive for each in included if each.language == "c"]
    cdef = as_c(declarations)

    def is_declared(name: str) -> bool:
        return bool(lines or re.search(rf"\btypedef\b(?:[^;{{}}]|{{[^{{}}]*}})*\b{name}\s*;", cdef))

    return "\n".join(("#include <stdbool.h>", *lines, gpu_types(cdef, is_declared), cdef))
