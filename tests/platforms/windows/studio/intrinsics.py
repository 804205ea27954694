"""Declares x86's intrinsics as MSVC has them: on structs, which have no operators or casts."""

import re

from support.building import run_tool

_FUNCTION = (
    r"extern __inline(?:__)? ([\w ]+?)\s+__attribute__ ?\(\([^;{}]*?\)\)\s+(_\w+ ?\([^()]*\))"
)
_OTHERS = """
extern "C" {
void __cpuidex(int[4], int, int);
unsigned long long _xgetbv(unsigned);
void _mm_prefetch(const char *, int);
unsigned char _BitScanForward(unsigned long *, unsigned long);
void _tile_loadd(int, const void *, int);
void _tile_stream_loadd(int, const void *, int);
void _tile_stored(int, void *, int);
void _tile_dpbf16ps(int, int, int);
}
"""


def write_headers(folder):
    """The names and types come from the header of the installed gcc."""
    folder.mkdir()
    (source := folder / "intrin.h").write_text("#include <immintrin.h>\n")
    text = run_tool("gcc", "-E", "-P", "-O2", "-dD", "-xc", source)
    lines = ["#pragma once", "#ifdef __cplusplus", _OTHERS]
    for bits in (64, 128, 256, 512):
        for kind, member in (("", f"float m{bits}_f32"), ("i", "int i"), ("d", "int d")):
            lines.append(f"struct __m{bits}{kind} {{ {member}[{bits // 32}]; }};")
            lines.append(f"using __m{bits}{kind}_u = __m{bits}{kind};")
        lines += [
            f"using __m{bits}bh = __m{bits}i;",
            f"using __mmask{bits // 8} = uint{bits // 8}_t;",
        ]
    lines += re.findall(r"(?m)^#define _(?:MM_|CMP_|mm\d*_(?:ceil|floor)).*", text)
    lines += re.findall(r"enum _mm_hint\s*{[^}]*};|typedef enum\s*{[^}]*}\s*_MM_\w+;", text)
    functions = (f"{result} {rest};" for result, rest in re.findall(_FUNCTION, text))
    lines += [
        each
        for each in functions
        if not re.search(r"_Float16|__m\d+h|__v\d|__bf|_xgetbv|_mm_prefetch", each)
    ]
    (folder / "immintrin.h").write_text("\n".join((*lines, "#endif\n")))
