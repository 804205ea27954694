"""The flags that make a DLL, and what linkers' output means.

They are MinGW's. `toolchains/msvc_flags.py` translates them for Microsoft's linker.
"""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence

from pyffiops.platforms import target_machine
from pyffiops.platforms.files import read
from pyffiops.platforms.posix.linker import ONE_OBJECT as ONE_OBJECT
from pyffiops.platforms.posix.linker import traced as traced
from pyffiops.platforms.windows import coff, libraries, pe

_IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
COMPILE_FLAGS: tuple[str, ...] = (
    "-DMS_WIN64=",  # which the headers of Python 3.11 define only for MSVC
    "-D_USE_MATH_DEFINES=",  # for M_PI, which other systems have unasked
    *["-DPy_GIL_DISABLED=1"] * _IS_FREE_THREADED,  # both kinds of Python share one pyconfig.h
)
LIBRARY_FLAGS: tuple[str, ...] = ("-shared",)
SYSTEM_LIBRARIES: tuple[str, ...] = ("-Wl,-Bstatic",)
"""MinGW's own, which come next, are not on a user's machine."""
FORTRAN_LIBRARIES: tuple[str, ...] = ("libgfortran.a", "libquadmath.a")
STACK_BYTES = 1 << 20
STRICT: tuple[str, ...] = ()
TRACE = "-Wl,--trace"

_VERSION = "{}{}".format(*sys.version_info)
_PYTHONS = [f"{_VERSION}t"] if _IS_FREE_THREADED else ["3", _VERSION]
FOR_PYTHON: tuple[str, ...] = (
    f"-L{os.path.join(sys.base_prefix, 'libs')}",
    *(f"-lpython{n}" for n in _PYTHONS),
)
"""The stable ABI's library is first, so that a module which keeps to it needs no other."""

OWN_PATH = """
#include <windows.h>

static PyObject *pfo_own_path(void) {
    static wchar_t path[32768];
    HMODULE own = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, path, &own);
    return PyUnicode_FromWideChar(path, GetModuleFileNameW(own, path, 32768));
}
"""
"""C by which an extension module learns where it is."""

_RPATH, _STAMP = "-Wl,-rpath=", "-Wl,--build-id="
_UNDEFINED = re.compile(
    r"undefined reference to [`'](.+?)'|undefined symbol: (.+)"
    r'|unresolved external symbol (?:"(.+?)"|(\S+))'
)


def target_flags() -> list[str]:
    """Return what both compiling and linking need. Here, a compiler has only one target."""
    return []


def own_flags(*, strip: bool) -> list[str]:
    flags = ["-shared", "-static", "-Wl,--no-insert-timestamp,--disable-auto-image-base"]
    return [*flags, *["-Wl,--strip-debug"] * strip]  # objects name their builder's folders


def name_flags(file_name: str) -> list[str]:
    """A DLL is known by its file's name."""
    return []


def stamp_flag(digest: str) -> str:
    """Return a flag that makes a library differ from one linked with another digest."""
    return _STAMP + digest


def export_flags(names: Sequence[str], folder: str, user_flags: Sequence[str]) -> list[str]:
    """A DLL exports only what its sources mark."""
    return []


def whole(path: str, is_archive: bool) -> list[str]:
    """Nothing refers to the members of an archive that only declare ops."""
    if is_archive and not re.search(rb"__IMPORT_DESCRIPTOR_|_iname\0", read(path)):
        return ["-Wl,--whole-archive", path, "-Wl,--no-whole-archive"]
    return [path]  # an object, or an import library


def searched(archives: Sequence[str]) -> list[str]:
    """Take only the members that are needed, and the first definition of each symbol."""
    flags = ["-Wl,--allow-multiple-definition,--start-group", *archives, "-Wl,--end-group"]
    return flags if archives else []


def library_flag(name: str, path: str | None) -> str:
    return libraries.to_link(path) if path else f"-l{name}"


def library_flags(folders: Sequence[str], kept: Sequence[str]) -> list[str]:
    """Search folders. A DLL that nothing uses is not needed, since each names all that it needs."""
    return ["-Wl,-Bdynamic", *(f"-L{folder}" for folder in folders), *map(libraries.to_link, kept)]


def rpath_flags(folders: Sequence[str]) -> Iterator[str]:
    """In each folder, `$ORIGIN` stands for the library's own."""
    return (_RPATH + folder for folder in dict.fromkeys(folders))


def finished(flags: Sequence[str], folder: str) -> list[str]:
    """Put the search path and the stamp into an object, since no linker here takes them."""
    paths, stamps, others = [], list[str](), list[str]()
    for flag in flags:
        if flag.startswith((_RPATH, "-Wl,-rpath,")):
            paths.append(flag[len(_RPATH) :])
        else:
            (stamps if flag.startswith(_STAMP) else others).append(flag)
    if not paths and not stamps:
        return others
    content = os.fsencode("\0".join(("\n".join(paths), *stamps, "")))
    with open(os.path.join(folder, "search_path.obj"), "wb") as file:
        file.write(coff.data_object(target_machine(), pe.PATH_SECTION, content))
    return [*others, file.name]


def module_folder(name: str) -> str:
    """Return where a package's module keeps its DLLs. Python's import looks only beside it."""
    return "$ORIGIN"


def is_script(path: str) -> bool:
    return False


def undefined(output: str) -> list[str]:
    """Return names as the GNU linkers write them, with no result or calling convention."""
    names = ("".join(groups).strip() for groups in _UNDEFINED.findall(output))
    plain = (re.sub(r".*__cdecl |^__declspec\(dllimport\) |^__imp_", "", name) for name in names)
    return list(dict.fromkeys(plain))


def advice(output: str) -> Iterator[str]:
    if re.search(r"cannot find -l|unable to find library|LNK1181|could not open", output):
        yield "Install that library, or name the folder of its .lib file in library_dirs."
    if re.search(r"LNK2038|mismatch detected for 'RuntimeLibrary'", output):
        yield "An object was compiled for another C runtime. Compile it with /MD."
