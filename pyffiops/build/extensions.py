"""`setup`, the extensions and `BuildExtension`, as users of torch and Paddle write them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import setuptools
from setuptools.command.build_ext import build_ext

from pyffiops.build import options as build_options
from pyffiops.build.packaging.commands import BuildPlugins, attach
from pyffiops.build.packaging.modules import Builder, Module, has_stable_abi
from pyffiops.build.plugin import Plugin
from pyffiops.devices.gpus import gpus
from pyffiops.platforms import binary

_COMPILERS = {"cxx": "extra_cflags"} | {gpu.compiler: gpu.flags_option for gpu in gpus().values()}
_ORDER = (
    *("name", "sources", "include_dirs", "define_macros", "undef_macros", "library_dirs"),
    *(
        "libraries",
        "runtime_library_dirs",
        "extra_objects",
        "extra_compile_args",
        "extra_link_args",
    ),
)
_WORKED_OUT = ("py_limited_api", "language", "dlink", "export_symbols")


class CppExtension(setuptools.Extension):
    """A plugin for `setup`, whose ops `from <name> import <op>` gives.

    It takes the arguments of `setuptools.Extension`, of which the name may be left out, and the
    options of `Plugin`. `extra_compile_args` is a list for the host compiler, or a dict with the
    keys `cxx`, `nvcc` and `hipcc`.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        is_unnamed = bool(arguments) and not isinstance(arguments[0], str | None)  # as in Paddle
        if len(arguments) > len(_ORDER) - is_unnamed:
            raise TypeError("give an extension's arguments after extra_link_args by name.")
        given = dict(**dict(zip(_ORDER[is_unnamed:], arguments, strict=False)), **options)
        self._name = given.pop("name", None)
        self._sources = build_options.paths("sources", given.pop("sources", None))
        self._objects = [
            path
            for name in ("objects", "extra_objects")
            for path in build_options.paths(name, given.pop(name, None))
        ]
        self._depends = build_options.paths("depends", given.pop("depends", None))
        super().__init__(
            self._name or "_".join(dict.fromkeys(Path(path).stem for path in self._sources)),
            [os.path.relpath(path) for path in self._sources],
            optional=given.pop("optional", None),
            py_limited_api=has_stable_abi(),
        )
        self._options = _read_options({k: v for k, v in given.items() if k not in _WORKED_OUT})

    def _module(self) -> Module:
        recipe = Plugin(self.name, self._sources, objects=self._objects)._recipe
        return Module(self.name, recipe._replace(options=self._options), depends=self._depends)


def _read_options(given: dict[str, Any]) -> build_options.Options:
    by_compiler = given.pop("extra_compile_args", None) or {}
    if not isinstance(by_compiler, Mapping):
        by_compiler = {"cxx": by_compiler}
    for key in by_compiler.keys() - _COMPILERS.keys():
        raise ValueError(f"extra_compile_args has the keys {[*_COMPILERS]}, not {key!r}.")
    spelled = {_COMPILERS[key]: flags for key, flags in by_compiler.items()}
    spelled["extra_ldflags"] = given.pop("extra_link_args", None)
    spelled["extra_include_paths"] = given.pop("include_dirs", None)
    undefined = [f"-U{name}" for name in given.pop("undef_macros", None) or ()]
    parts = (given, spelled, dict.fromkeys(_COMPILERS.values(), undefined or None))
    return build_options.merge(*map(build_options.read, parts))


class CUDAExtension(CppExtension):
    """A `CppExtension`. Both build `.cu` files if there is a toolkit, and say so if there is none.

    Pass `with_cuda=True` to make a missing toolkit an error.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        files = (*self._sources, *self._objects)
        if options.get("with_cuda") is None and all(
            os.path.splitext(path)[1].lower() in (".c", ".cc", ".cpp", ".cxx") for path in files
        ):
            runtime = build_options.Options(libraries=("cudart_static",))  # for its host code
            self._options = build_options.merge(self._options, runtime)


def _attach_all(distribution: setuptools.Distribution, suffix: str | None = None) -> None:
    for each in distribution.ext_modules or ():
        if isinstance(each, CppExtension):
            attach(distribution, Builder(each._module()._replace(suffix=suffix)))


class BuildExtension(BuildPlugins, build_ext):
    """The `build_ext` command for setuptools' own `setup`. pyffiops' `setup` needs none."""

    _chosen: ClassVar[dict[str, Any]] = {}

    @classmethod
    def with_options(cls, **options: Any) -> type[BuildExtension]:
        """Return the command with options set, as torch's method of this name does.

        `no_python_abi_suffix` and `output_dir` apply. Others, such as `use_ninja`, are ignored.
        """
        return type(cls.__name__, (cls,), {"_chosen": cls._chosen | options})

    def finalize_options(self) -> None:
        is_plain = self._chosen.get("no_python_abi_suffix")
        _attach_all(self.distribution, binary.LIBRARY_SUFFIX if is_plain else None)
        super().finalize_options()
        self.build_lib = os.fspath(self._chosen.get("output_dir") or self.build_lib)


def setup(
    *, ext_modules: setuptools.Extension | Iterable[setuptools.Extension] = (), **attributes: Any
) -> setuptools.Distribution:
    """Call `setuptools.setup`, and build each `CppExtension` in `ext_modules` as a plugin.

    If there is one extension and it has no name, it takes the distribution's.

    Example:
        setup(name="myops", ext_modules=CUDAExtension(sources=["ops.cpp", "ops.cu"]))
    """
    given = [ext_modules] if isinstance(ext_modules, setuptools.Extension) else list(ext_modules)
    ours = [each for each in given if isinstance(each, CppExtension)]
    if len(ours) == 1 and not ours[0]._name and attributes.get("name"):
        ours[0].name = attributes["name"].replace("-", "_")

    class PluginDistribution(attributes.pop("distclass", setuptools.Distribution)):  # type: ignore[misc]
        def __init__(self, attrs: dict[str, Any] | None = None) -> None:
            super().__init__(attrs)
            _attach_all(self)

    result: setuptools.Distribution = setuptools.setup(
        ext_modules=given, distclass=PluginDistribution, **attributes
    )
    return result
