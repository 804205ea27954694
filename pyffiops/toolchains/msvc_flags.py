"""Translates gcc's options for MSVC, so that one build script works on every system.

MSVC's own options pass as they are. Of gcc's `-f` and `-m` options, which may change what a program
means, those that are not known here are refused.
"""

import os
import re
from collections.abc import Iterator, Sequence

from pyffiops.errors import BuildError

_ALWAYS = ("/nologo", "/MD", "/utf-8", "/bigobj", "/Brepro")
# /EHsc would take a C function never to throw, and drop the handlers around a wrapped call.
_FOR_CXX = ("/EHsc-", "/permissive-")
# With /Zc:__cplusplus, CUDA 13 aligns a CUtensorMap more than cl can align a kernel's parameter.
_ONLY_FOR_CL = {"c": ("/experimental:c11atomics",), "c++": ("/Zc:lambda", "/Zc:__cplusplus")}
_ARCHITECTURES = ("/arch:AVX", "/arch:AVX2", "/arch:AVX512")

# Each pattern with what takes its place. The first that matches counts.
_COMPILING = (
    (r"-O0", "/Od"),
    (r"-O[1gsz]", "/O1"),
    (r"-O[23]?", "/O2"),
    (r"-Ofast", "/O2 /fp:fast"),
    (r"-ffast-math", "/fp:fast"),
    (r"-ffp-contract=off", "/fp:precise"),
    (r"-std=(?:c|gnu)(?:89|9[09]|11)", "/std:c11"),
    (r"-std=(?:c|gnu)1[78]", "/std:c17"),
    (r"-std=(?:c|gnu)2.", "/std:clatest"),
    (r"-std=(?:c|gnu)\+\+1[14]", "/std:c++14"),
    (r"-std=(?:c|gnu)\+\+(17|20)", r"/std:c++\1"),
    (r"-std=(?:c|gnu)\+\+2.", "/std:c++latest"),
    (r"-g(?:[123]|gdb|dwarf.*)?", "/Z7"),
    (r"-fopenmp", "/openmp"),
    (r"-fsanitize=address", "/fsanitize=address"),
    (r"-fno-exceptions", "/EHs-c-"),
    (r"-fno-rtti", "/GR-"),
    (r"-funsigned-char", "/J"),
    (r"-ffunction-sections", "/Gy"),
    (r"-fpack-struct", "/Zp1"),
    (r"-fpack-struct=(\d+)", r"/Zp\1"),
    (r"-Wall", "/W3"),  # /Wall is every warning that there is
    (r"-Wextra", "/W4"),
    (r"-Werror", "/WX"),
    (r"-Werror=implicit-function-declaration", "/we4013"),
    (r"-g0|-pipe|-pthread|-fPIC|-fexceptions|-fvisibility.*|-W[a-z].*|-pedantic.*", ""),
)
_TUNING = (
    "align-|asynchronous-unwind|builtin|color-diag|common|data-sections|debug-prefix|diagnostics"
    "|file-prefix|finite-math|fp-contract|inline|ipa-|loop-|macro-prefix|math-errno|merge-|omit-"
    "|openmp-simd|peel-|pic|plt|prefetch|schedule-|semantic-|signed-zeros|slp-|stack-protector"
    "|strict-|trapping-math|tree-|unroll|unsafe-math|unswitch|unwind-|vectorize"
)
"""How those of gcc's options begin without which a program means the same."""
_FOR_CL = (
    (r"-flto.*", "/GL"),
    (r"-mavx512.*|-march=(?:x86-64-v4|skylake-avx512)", "/arch:AVX512"),
    (r"-mavx2|-mfma|-mf16c|-mbmi2?|-march=(?:x86-64-v3|haswell)", "/arch:AVX2"),
    (r"-mavx", "/arch:AVX"),
    (r"-m(?:sse|ssse|tune=|arch=).*|-m64|-mpopcnt", ""),
    (r"-fsigned-char|-frtti|-fno-(?:fast-math|strict-aliasing|short-enums|lto)", ""),  # as cl is
    (rf"-f(?:no-)?(?:{_TUNING}).*", ""),
)
_FOR_CLANG_CL = ((r"-flto.*", r"\g<0>"), (r"-f[a-z][\w+-]+(?:=.*)?|-mtune=.*", r"/clang:\g<0>"))
_WITH_A_PATH = {
    "-I": "/I",
    "-isystem": "/I",
    "-iquote": "/I",
    "-idirafter": "/I",
    "-include": "/FI",
}

_LINKING = (
    (r"-shared", "/DLL"),
    (r"--no-insert-timestamp", "/Brepro"),
    (r"--allow-multiple-definition", "/FORCE:MULTIPLE"),
    (r"--gc-sections", "/OPT:REF"),
    (r"-static.*|-B\w+|--(?:start|end)-group|--trace|--strip-\w+|--disable-auto-image-base", ""),
    (r"-s|-f[a-z].*|-pthread|--(?:no-)?as-needed|--target=.*|-l(?:m|dl|rt|pthread|stdc\+\+)", ""),
)


def _replaced(flag: str, table: Sequence[tuple[str, str]]) -> list[str]:
    for pattern, words in table:
        if match := re.fullmatch(pattern, flag):
            return [match.expand(word) for word in words.split()]
    return [flag]


def for_compiler(flags: Sequence[str], language: str, family: str) -> list[str]:
    """Return the flags for `c`, `c++` or `cuda`, and for `msvc` or `clang-cl`."""
    is_cl = family == "msvc"
    found = [*_ALWAYS, *(() if language == "c" else _FOR_CXX)]
    found += ["/Zc:preprocessor", *_ONLY_FOR_CL.get(language, ())] if is_cl else ()
    words = (w for f in flags for w in (f.split(",")[1:] if f.startswith("-Wp,") else [f]))
    wanted = set()
    for flag in (rest := iter(words)):
        if prefix := next(filter(flag.startswith, _WITH_A_PATH), None):
            found.append(_WITH_A_PATH[prefix] + (flag.removeprefix(prefix) or next(rest, "")))
        else:
            new = _replaced(flag, (*_COMPILING, *(_FOR_CL if is_cl else _FOR_CLANG_CL)))
            if (
                is_cl
                and new == [flag]
                and re.fullmatch(r"-(?!fastfail|fsanitize)[fm][a-z][\w+.-]+(?:=.*)?", flag)
            ):
                raise BuildError(
                    f"MSVC has no option like {flag}, and the code may be wrong without it. "
                    "Leave it out on Windows, or set CC and CXX to clang-cl."
                )
            if new != [flag] and set(new) & set(_ARCHITECTURES):
                wanted.update(new)  # gcc's add up, but cl takes only its last
            else:
                found += new
    found[len(_ALWAYS) : len(_ALWAYS)] = [a for a in _ARCHITECTURES if a in wanted][-1:]
    # With these, the linker could drop a C file's records. See <pyffiops/pe.h>.
    return [flag for flag in found if flag[1:] not in ("GL", "Gw") or language == "c++"]


def _linker_words(flags: Sequence[str]) -> Iterator[str]:
    for flag in flags:
        if flag != "-Xlinker":
            yield from flag.split(",")[1:] if flag.startswith("-Wl,") else [flag]


def for_linker(flags: Sequence[str], own_folders: Sequence[str]) -> list[str]:
    """Return link.exe's flags, with the path of each library that is found."""
    found, is_whole = ["/nologo", "/INCREMENTAL:NO"], False
    folders = [re.sub(r"(?i)^(-L|[-/]LIBPATH:)", "", flag) for flag in flags if _is_folder(flag)]
    for flag in (rest := _linker_words(flags)):
        if flag in ("--whole-archive", "--no-whole-archive"):
            is_whole = flag == "--whole-archive"
        elif flag == "-o":
            found.append(f"/OUT:{next(rest, '')}")
        elif flag.startswith("-L") and not flag.upper().startswith(("-LIBPATH:", "-LTCG")):
            found.append(f"/LIBPATH:{flag[2:]}")
        elif flag.lower().endswith(".dll") and os.path.isfile(flag):
            raise BuildError(
                f"MSVC cannot link to {flag} without its .lib file. Put that beside it."
            )
        else:
            for word in _replaced(flag, _LINKING):
                is_library = word.startswith("-l") and ":" not in word
                word = _library(word[2:], [*folders, *own_folders]) if is_library else word
                found.append(f"/WHOLEARCHIVE:{word}" if is_whole else word)
    return found


def _is_folder(flag: str) -> bool:
    return flag.startswith("-L") or flag[1:].upper().startswith("LIBPATH:")


def _library(name: str, folders: Sequence[str]) -> str:
    paths = (os.path.join(f, f"{prefix}{name}.lib") for f in folders for prefix in ("", "lib"))
    return next(filter(os.path.isfile, paths), f"{name}.lib")
