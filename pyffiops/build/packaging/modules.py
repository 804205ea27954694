"""A plugin as a cffi extension module."""

from __future__ import annotations

import io
import os
import sys
import sysconfig
from typing import TYPE_CHECKING, Any, NamedTuple

import cffi

import pyffiops
from pyffiops.build import install
from pyffiops.build import options as build_options
from pyffiops.build.cache.store import Store
from pyffiops.build.options import Options
from pyffiops.build.recipe import Recipe
from pyffiops.build.shim import prelude
from pyffiops.build.shim.generator import Shim
from pyffiops.build.targets import Placement, PythonGlue, Target
from pyffiops.errors import BuildError
from pyffiops.platforms import binary, linker
from pyffiops.toolchains import host

if TYPE_CHECKING:
    pass

try:
    from cffi.recompiler import make_c_source
except ImportError:  # it is private. The public way also prints a line
    make_c_source = None  # type: ignore[assignment]

OLDEST_PYTHON = (3, 11)

# What setuptools would compile if it were left to itself, and so make a module with no ops.
_GUARD = '#error "call Plugin.ffibuilder() in the script that cffi_modules names"'

# Follows cffi's own code, whose PyInit function a macro has renamed.
_EXPOSING_OPS = """
#undef ENTRY_POINT

/* Returns the ops by name, with `__all__`. */
static PyObject *pfo_ops(void) {
    PyObject *pyffiops = PyImport_ImportModule("pyffiops"), *library = NULL, *names = NULL;
    if (pyffiops) library = PyObject_CallMethod(pyffiops, "register", "N", pfo_own_path());
    if (library) names = PyObject_GetAttrString(library, "__all__");
    PyObject *ops = names ? Py_BuildValue("{sN}", "__all__", PySequence_List(names)) : NULL;
    for (Py_ssize_t i = 0; ops && i < PyList_Size(names); i++) {
        PyObject *name = PyList_GetItem(names, i), *op = PyObject_GetAttr(library, name);
        if (!op || PyDict_SetItem(ops, name, op)) Py_CLEAR(ops);
        Py_XDECREF(op);
    }
    Py_XDECREF(names);
    Py_XDECREF(library);
    Py_XDECREF(pyffiops);
    return ops;
}

/* cffi puts the module in sys.modules, where other threads see it, so the ops are ready first. */
PyMODINIT_FUNC ENTRY_POINT(void) {
    PyObject *ops = pfo_ops(), *module = ops ? pfo_cffi_init() : NULL;
    if (module && PyDict_Update(PyModule_GetDict(module), ops)) module = NULL;
    Py_XDECREF(ops);
    return module;
}
"""


def has_stable_abi() -> bool:
    """Free-threaded and debug builds of Python have no limited API."""
    return not sysconfig.get_config_var("Py_GIL_DISABLED") and not hasattr(sys, "gettotalrefcount")


class Module(NamedTuple):
    name: str
    recipe: Recipe
    shim: Shim | None = None
    is_plugin: bool = True
    """Importing a plugin registers it, and makes its ops the module's attributes. Anything else
    is an ordinary extension module, whose sources may use all of Python's API."""
    optional_cflags: tuple[str, ...] = ()
    """Flags to use if the C compiler takes them."""
    cdef: str = ""
    preamble: str = ""
    depends: tuple[str, ...] = ()
    """Further files that the sdist needs."""
    suffix: str | None = None

    @property
    def is_abi3(self) -> bool:
        return self.is_plugin and has_stable_abi()

    @property
    def file_name(self) -> str:
        usual = binary.ABI3_SUFFIX if self.is_abi3 else sysconfig.get_config_var("EXT_SUFFIX")
        return f"{self.name.rpartition('.')[2]}{self.suffix or usual}"

    @property
    def libraries_folder(self) -> str:
        return f"{self.name.rpartition('.')[2]}.libs"


class Builder(cffi.FFI):
    """What `cffi_modules` takes. Its `compile` uses pyffiops' builder too."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module
        super().cdef(module.cdef)
        self._has_own_cdef = False
        self.set_source(module.name, _GUARD, py_limited_api=module.is_abi3)

    def cdef(self, *arguments: Any, **options: Any) -> None:
        super().cdef(*arguments, **options)
        self._has_own_cdef = True

    def compile(self, tmpdir: str = ".", verbose: int = 0, *_: Any, **__: Any) -> str:
        """Build the module under `tmpdir`, in its package's folder, and return its path."""
        packages = self.module.name.split(".")[:-1]
        path = os.path.abspath(os.path.join(tmpdir, *packages, self.module.file_name))
        for note in self.build(path, shipped=False, added=Options(verbose=bool(verbose))).notes:
            print(f"pyffiops: {self.module.name}: {note}", file=sys.stderr)
        return path

    def build(
        self,
        path: str,
        *,
        shipped: bool,
        added: Options,
        force: bool = False,
        store: Store | None = None,
    ) -> install.Installed:
        """Write the module at `path`. One that is `shipped` names no folder of this machine."""
        module, project = self.module, os.getcwd()
        usable = [flag for flag in module.optional_cflags if host.accepts(host.find("c"), flag)]
        options = build_options.merge(
            Options(extra_cflags=tuple(usable)), module.recipe.options, added
        )
        glue = self._glue(() if module.is_plugin else options.extra_cflags)
        if not module.is_plugin:
            folders = (*options.extra_include_paths, *glue.include_dirs)
            options = options._replace(extra_include_paths=folders)
        roots = {folder: f"include/{n}" for n, folder in enumerate(options.extra_include_paths)}
        roots = {f: name for f, name in roots.items() if not f.startswith(project + os.sep)}
        roots |= {folder: f"python/{n}" for n, folder in enumerate(glue.include_dirs)}
        roots |= {pyffiops.get_include(): "pyffiops/include", project: "."}
        site = "$ORIGIN" + "/.." * module.name.count(".")
        target = Target(
            Placement(
                linker.module_folder(module.libraries_folder), project, site if shipped else None
            ),
            tuple(
                (folder, name)
                for folder, name in roots.items()
                if os.path.dirname(folder) != folder
            ),
            glue,
            module.is_plugin,
            force,
        )
        recipe = module.recipe._replace(options=options)
        return install.build_at(recipe, os.path.abspath(path), target, module.shim, store)

    def _glue(self, flags: tuple[str, ...]) -> PythonGlue:
        module = self.module
        folders = tuple(dict.fromkeys(map(sysconfig.get_path, ("include", "platinclude"))))
        if "_PYTHON_SYSCONFIGDATA_NAME" in os.environ:  # another Python's, for which this builds
            folders = (sysconfig.get_config_var("INCLUDEPY"),)
        if not os.path.isfile(os.path.join(folders[0], "Python.h")):
            raise BuildError(
                f"Python.h is not in {folders[0]}. Install Python's headers "
                "(on Debian or Ubuntu: apt install python3-dev)."
            )
        entry_point = f"PyInit_{module.name.rpartition('.')[2]}"
        limit = "Py_LIMITED_API 0x{:02x}{:02x}0000".format(*OLDEST_PYTHON)
        text = io.StringIO()
        text.write(f"#define {limit if module.is_abi3 else '_CFFI_NO_LIMITED_API'}\n")
        if module.is_plugin:  # cffi 1.17 counts on headers that the limited API no longer includes
            text.writelines(f"#include <{name}.h>\n" for name in ("Python", "stdlib", "string"))
            text.write(f"#define {entry_point} pfo_cffi_init\n")
        preamble = module.preamble
        if module.shim and self._has_own_cdef:
            preamble += prelude.for_cffi(module.shim.headers, module.shim.declarations)
        generated = io.StringIO()
        if make_c_source is not None:
            make_c_source(self, module.name, _GUARD, generated)
        else:
            self.emit_c_code(generated)
        text.write(generated.getvalue().replace(_GUARD, preamble))
        if module.is_plugin:
            text.write(linker.OWN_PATH + _EXPOSING_OPS.replace("ENTRY_POINT", entry_point))
        return PythonGlue(text.getvalue(), flags, folders, entry_point)
