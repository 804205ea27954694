"""What gcc's and clang's drivers take on either system, and what their linkers' traces mean."""

import os
import re
from collections.abc import Sequence

COMPILE_FLAGS: tuple[str, ...] = ("-fPIC", "-fvisibility=hidden")
LIBRARY_FLAGS: tuple[str, ...] = ("-shared", "-fPIC")
STACK_BYTES = 7 << 20
"""How much of a thread's stack one function can count on."""
ONE_OBJECT: tuple[str, ...] = ("-r", "-nostdlib")
"""Has a compiler join its sources into one object."""

OWN_PATH = """
#include <dlfcn.h>

static PyObject *pfo_own_path(void) {
    static const char here = 0;
    Dl_info file;
    dladdr(&here, &file);
    return PyUnicode_DecodeFSDefault(file.dli_fname);
}
"""
"""C by which an extension module learns where it is."""


def traced(line: str) -> str | None:
    """Return the file that a line of the trace names, as ld, gold, lld and ld64 write it."""
    forms = (r"(.+)", r"(.+?)(?:\[\d+\])?\([^()]+\)", r"\((.+)\)[^()]+", r"-l\S+ \((.+)\)")
    paths = (match[1] for form in forms if (match := re.fullmatch(form, line)))
    return next(filter(os.path.isfile, paths), None)


def finished(flags: Sequence[str], folder: str) -> list[str]:
    """Return a link's flags as the linker takes them, which here they are already."""
    return list(flags)


def module_folder(name: str) -> str:
    """Return where a package's module keeps its libraries, given a name for their own folder."""
    return f"$ORIGIN/{name}"
