"""`Plugin`: one description of a plugin, for building it here or into a wheel."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from pyffiops.build import options as build_options
from pyffiops.build.recipe import Recipe, check_name, sort_files
from pyffiops.build.shim.generator import Shim
from pyffiops.platforms import binary

if TYPE_CHECKING:
    from pathlib import Path

    from cffi import FFI

    from pyffiops.build.options import OptionArguments, Paths, StrPath
    from pyffiops.loading.library import Library

Call = str | Mapping[str, str]


class Plugin:
    """Describes a plugin made of sources, precompiled objects and calls to existing functions.

    Declare its headers and ops, then call `load` to use it now, `build` for a library file, or
    `ffibuilder` for a wheel.

    Args:
        name: The plugin's name. In a package, its module's full name, such as `mypkg.libscale`.
        sources: The files to compile. Paths are relative to the working folder.
        objects: Precompiled `.o`, `.a` and `.so` files to link.
        **options: The options of `pyffiops.load`, such as `libraries`.

    Example:
        plugin = Plugin("libm")
        plugin.include("math.h")
        plugin.op("ldexp", "(x: float64[*S], n: int) -> (y: float64[*S])", each="ldexp(x, n)")
        libm = plugin.load()
    """

    def __init__(
        self,
        name: str,
        sources: Paths | None = (),
        *,
        objects: Paths | None = (),
        **options: Unpack[OptionArguments],
    ) -> None:
        check_name(name, dotted=True)
        self.name = name
        files = (*build_options.paths("sources", sources), *build_options.paths("objects", objects))
        stem = name.rpartition(".")[2]
        self._recipe = Recipe(
            stem.removeprefix("lib") or stem, *sort_files(files), build_options.read(options)
        )
        self._shim = Shim(self._recipe.name)

    def __repr__(self) -> str:
        return f"Plugin({self.name!r})"

    def include(self, header: StrPath, language: str | None = None) -> None:
        """Let calls use all that a header declares: functions, macros, types and constants.

        `header` is a path, or a name that the compiler finds, such as `zstd.h`. `language` is `c`,
        `c++`, `cuda` or `hip`. By default `.hpp` and a name with no suffix are C++, `.cuh` is
        CUDA, and `.h` is C. If any header is not C, all of the plugin's calls are C++.
        """
        self._shim.include(header, language)

    def cdef(self, declarations: str) -> None:
        """Declare C functions that have no header. CUDA's and HIP's types are known.

        Nothing can check these against a compiled object, so use a header if there is one.
        """
        self._shim.declare(declarations)

    def kernels(self, *sources: object) -> None:
        """Let `cuda=` launch GPU kernels that have no host code, as `name<<<grid, block>>>(...)`.

        A plugin that has only such launches needs neither nvcc nor a host compiler.

        Args:
            *sources: Each is the path of a `.cu`, `.ptx`, `.cubin` or `.fatbin` file, CUDA or PTX
                as a string, a cubin or a fatbin as bytes, or a `triton.jit` function.

        Example:
            plugin.kernels("__global__ void fill(float *y) { y[threadIdx.x] = 1; }")
            plugin.op("ones", "() -> (y: float32[32])", cuda="fill<<<1, 32>>>(y)")
        """
        for each in sources:
            self._shim.add_kernels(each)

    def op(
        self,
        name: str,
        signature: str,
        doc: str = "",
        *,
        cpu: Call | None = None,
        cuda: Call | None = None,
        rocm: Call | None = None,
        each: Call | None = None,
        scratch: Mapping[str, str] | None = None,
        grad: str | tuple[str, str] | None = None,
        jvp: str | tuple[str, str] | None = None,
        error: str | None = None,
        batched: str | None = None,
        capturable: bool = False,
    ) -> None:
        """Declare an op whose kernels call existing functions.

        A call is an expression, or a block in braces, in C or C++. It can name the op's
        parameters, outputs and axes. A status other than 0 raises `KernelError`. For dtype
        variables, give a dict, as in `{"T=float32|float64": "scale<T>(x, y, N)"}`.

        Args:
            name: The op's name.
            signature: Its parameters and outputs, such as `"(x: float32[N]) -> (y: float32[N])"`.
            doc: What `help` shows.
            cpu: The call for arrays on the CPU.
            cuda: The call for arrays on an NVIDIA GPU. It should queue its work on `stream`. Or
                launches of the plugin's `kernels`, joined by `;`.
            rocm: The same for an AMD GPU.
            each: In place of `cpu`, a call on single elements, which makes an elementwise op.
            scratch: Workspace for the call, by name, as in `{"work": "float32[N]"}`.
            grad: The name of its gradient op. For an op that has other names, give its name and
                the renames, as in `("scatter", "src=d_y, d_x=result")`.
            jvp: The same for its tangent op, which gives it forward-mode differentiation.
            error: The name of a C function that turns a status into a message.
            batched: The name of the axis, or variadic axes, along which items are independent.
            capturable: Whether XLA may replay its GPU calls from a graph, as for `PFO_CAPTURABLE`.
        """
        calls = {"cpu": cpu, "cuda": cuda, "rocm": rocm, "each": each}
        self._shim.add_op(
            name,
            signature,
            doc,
            calls,
            scratch,
            {"PFO_GRAD": grad, "PFO_JVP": jvp},
            error,
            batched=batched,
            capturable=capturable,
        )

    def type(self, name: str, destroy: str, doc: str = "") -> None:
        """Declare a class whose objects are the pointers that the function `destroy` takes.

        For a C++ class whose objects calls make with `new`, `destroy` is `"delete ns::Tree"`.
        """
        self._shim.add_class(name, destroy, doc)

    def load(self, *, build_directory: StrPath | None = None, debug: bool | None = None) -> Library:
        """Build the plugin in the cache, unless it is there already, and register it.

        The arguments are those of `pyffiops.load`.
        """
        from pyffiops.build import jit

        options = build_options.merge(self._recipe.options, build_options.read({"debug": debug}))
        return jit.load_recipe(self._recipe._replace(options=options), build_directory, self._shim)

    def build(self, folder: StrPath = ".") -> Path:
        """Write a library that needs no Python into `folder`, and return its path.

        A plugin of only launches is no shared library, and its name ends in `.pfo`.
        """
        from pathlib import Path

        from pyffiops.build import install
        from pyffiops.loading.search import LAUNCHES_SUFFIX

        is_library = not self._shim.is_only_launches(self._recipe)
        suffix = binary.LIBRARY_SUFFIX if is_library else LAUNCHES_SUFFIX
        path = os.path.join(os.path.abspath(folder), f"lib{self._recipe.name}{suffix}")
        for note in install.build_at(self._recipe, path, shim=self._shim).notes:
            warnings.warn(f"{self._recipe.name}: {note}", stacklevel=2)
        return Path(path)

    def ffibuilder(self) -> FFI:
        """Return the object for setuptools' `cffi_modules`. Nothing is compiled until build_ext."""
        from pyffiops.build.packaging import cffi_modules, modules

        return cffi_modules.ffibuilder(modules.Module(self.name, self._recipe, self._shim))
