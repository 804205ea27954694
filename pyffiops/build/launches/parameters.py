"""The types of a kernel's parameters, as far as its source, its symbol or its code tells them."""

from __future__ import annotations

import ctypes
import functools
import re
import struct
from typing import NamedTuple

from pyffiops.build.launches.syntax import template_arguments
from pyffiops.devices.cuda import GPU, ptx
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE

_KINDS = ("other", "number", "pointer", "view")  # as in <pyffiops/parameters.cuh>
_DESCRIBED = struct.Struct("<6i")
_ANY_DTYPE = 63

_CXX_NAMES = {"bool": "bool", "float32": "float", "float64": "double"}
_CXX_NAMES |= {"complex64": "float2", "complex128": "double2", "float4_e2m1fn_x2": "uint8_t"}
_DTYPES = {"signed char": "int8", "char": "int8", "short": "int16", "int": "int32"}
_DTYPES |= {"long": "int64", "long long": "int64"}
_DTYPES |= {f"unsigned {name}": f"u{dtype}" for name, dtype in _DTYPES.items()}
_DTYPES |= {name: dtype for dtype, name in _CXX_NAMES.items() if name != "uint8_t"}
_DTYPES |= {name: dtype for dtype, (name, _) in GPU.narrow_floats.items()} | {"void": "void"}


class Type(NamedTuple):
    kind: str
    """`number`, `pointer`, `view` or `other`; or for code without types, `address`, `word` for
    an integer or a pointer, or `unknown`."""
    size: int
    dtype: str = ""
    """Of a number or of the elements; `void` for any, and empty for a type that is no dtype."""
    is_const: bool = False
    alignment: int = 1
    """Of the elements."""
    rank: int = 0

    def __str__(self) -> str:
        element = "const " * self.is_const + (self.dtype or "a type that is no dtype")
        return {
            "number": f"a number of type {self.dtype}",
            "pointer": f"a pointer to {element}",
            "view": f"a pfo::View of {element} with {self.rank} axes",
            "address": "a pointer",
            "other": f"a struct or class of {self.size} bytes",
            "word": f"an integer of {self.size} bytes" + " or a pointer" * (self.size == 8),
        }.get(self.kind, f"{self.size} byte{'s' * (self.size > 1)} long")


def cxx_name(dtype: str) -> str:
    """Return the type that a dtype variable stands for in CUDA."""
    return _CXX_NAMES.get(dtype) or (f"{dtype}_t" if "int" in dtype else f"pfo::{dtype}")


def from_compiler(described: bytes) -> list[Type]:
    """Read a `pfo_launch_::Parameters`."""
    rows = list(_DESCRIBED.iter_unpack(described[4:]))[:-1]
    names = NAMES_BY_CODE | {_ANY_DTYPE: "void"}
    return [
        Type(_KINDS[kind], size, names.get(code, ""), bool(is_const), alignment, rank)
        for kind, size, code, is_const, alignment, rank in rows
    ]


def from_ptx(parameter: ptx.Parameter) -> Type:
    if parameter.kind == "f":
        return Type("number", parameter.size, f"float{8 * parameter.size}")
    return Type("word" if parameter.kind in "su" else "unknown", parameter.size)


class Declaration(NamedTuple):
    """A C++ kernel, as its symbol spells it."""

    name: str
    template: list[str] | None
    parameters: list[str]


def declaration(symbol: str) -> Declaration | None:
    """Return None for a C kernel, and where no C++ library is there to read the symbol."""
    text = _demangled(symbol).replace("(anonymous namespace)::", "").removeprefix("void ")
    if not text.endswith(")") or not (name := re.match(r"[\w:]+", text)):
        return None
    depth, start = 0, len(text)
    while depth or start == len(text):
        start -= 1
        depth += (text[start] == ")") - (text[start] == "(")
    template = template_arguments(text[name.end() + 1 : start - 1]) if start > name.end() else None
    return Declaration(name[0], template, template_arguments(text[start + 1 : -1]))


@functools.cache
def _cxx_library() -> ctypes.CDLL | None:
    for name in ("libstdc++.so.6", "libc++abi.dylib", "libstdc++-6.dll"):
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def _demangled(symbol: str) -> str:
    if not symbol.startswith("_Z") or (library := _cxx_library()) is None:
        return ""
    demangle, free = library["__cxa_demangle"], library["_ZdlPv"]  # operator delete calls free
    demangle.restype = ctypes.c_void_p
    address = demangle(symbol.encode(), None, None, None)
    text = ctypes.string_at(address).decode(errors="replace") if address else ""
    free(ctypes.c_void_p(address))
    return text


def dtype_named(text: str) -> str:
    """Return the dtype of a C++ type, however it is spelled, or nothing."""
    if narrow := re.match(r"pfo::v1::Narrow<\(PfoDType\)(\d+)", text):
        return NAMES_BY_CODE.get(int(narrow[1]), "")
    plain = text.removeprefix("pfo::").removeprefix("std::").removesuffix("_t")
    return _DTYPES.get(text) or (plain if plain in DTYPES else "")


def from_text(text: str, known: Type) -> Type:
    """Read a demangled type. `known` is what the code tells of it."""
    text = text.removesuffix(" restrict").removesuffix(" __restrict")
    view = re.fullmatch(r"pfo::v1::(?:\w+::)?View<(.*), (\d+)>", text)
    if not view and not text.endswith("*"):
        dtype = dtype_named(text)
        is_sound = dtype in DTYPES and DTYPES[dtype].itemsize == known.size
        return Type("number", known.size, dtype) if is_sound else known
    words = (view[1] if view else text[:-1]).split(" ")
    element = " ".join(word for word in words if word not in ("const", "volatile"))
    dtype, is_const = dtype_named(element), "const" in words[-2:]
    if view:
        return Type("view", known.size, dtype, is_const, rank=int(view[2]))
    vector = re.fullmatch(
        r"(u?char|u?short|u?int|float|double|__half|__nv_bfloat16)([24])", element
    )
    each = dtype_named(re.sub("^u", "unsigned ", vector[1])) if vector else ""
    alignment = min(DTYPES[each].itemsize * int(vector[2]), 16) if vector else 1
    return Type("pointer", known.size, dtype, is_const, alignment)
