"""Teaches one distribution's build_ext, egg_info, bdist_wheel and clean commands about plugins."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from setuptools import Distribution, Extension
from setuptools.errors import CompileError

from pyffiops import __version__, stubs
from pyffiops.build import install, options, outputs
from pyffiops.build.cache.store import Store
from pyffiops.build.packaging import manifest
from pyffiops.build.packaging.modules import OLDEST_PYTHON, Builder
from pyffiops.errors import BuildError, LoadError
from pyffiops.loading.description import Description
from pyffiops.platforms import libraries, linker
from pyffiops.terminal import warn_from_build

if TYPE_CHECKING:
    from setuptools.command.bdist_wheel import bdist_wheel as _Wheel
    from setuptools.command.build_ext import build_ext as _BuildExt
    from setuptools.command.egg_info import egg_info as _EggInfo
else:
    _BuildExt = _EggInfo = _Wheel = object


def attach(distribution: Distribution, builder: Builder) -> None:
    """Have a distribution build one of its extensions with `builder`.

    The commands are extended when they are looked up, not in `cmdclass`, because a table in
    pyproject.toml later replaces `cmdclass` whole. setuptools' entry-point hook runs before that
    too, and in the build of every package, whether or not it has a plugin.
    """
    if not _builders(distribution):
        look_up = distribution.get_command_class
        extended: dict[type, type] = {}

        def get_command_class(command: str) -> type:
            base, mixin = look_up(command), _MIXINS.get(command)
            if mixin is None or issubclass(base, mixin):
                return base
            return extended.setdefault(base, type(command, (mixin, base), {}))

        vars(distribution)["get_command_class"] = get_command_class
    _builders(distribution)[builder.module.name] = builder


def _builders(distribution: Any) -> dict[str, Builder]:
    builders: dict[str, Builder] = vars(distribution).setdefault("pyffiops_builders", {})
    return builders


class BuildPlugins(_BuildExt):
    def initialize_options(self) -> None:
        super().initialize_options()
        self._extras: dict[str, list[str]] = {}
        """The shared objects and the stub that came with each module, by path from its folder."""
        self._stays_here = False

    def _ours(self) -> list[tuple[Extension, Builder]]:
        builders = _builders(self.distribution)
        return [(each, builders[each.name]) for each in self.extensions if each.name in builders]

    def get_ext_filename(self, fullname: str) -> str:
        path: str = super().get_ext_filename(fullname)  # type: ignore[no-untyped-call]
        names = {self.get_ext_fullname(each.name): each.name for each in self.extensions or ()}
        names = {full.rpartition(".")[2]: name for full, name in names.items()} | names
        builder = _builders(self.distribution).get(names.get(fullname, ""))
        return os.path.join(os.path.dirname(path), builder.module.file_name) if builder else path

    def run(self) -> None:
        self._stays_here = bool(self.inplace)
        super().run()

    def build_extension(self, ext: Extension) -> None:
        builder = _builders(self.distribution).get(ext.name)
        if builder is None:
            return super().build_extension(ext)
        path = os.path.abspath(self.get_ext_fullpath(ext.name))
        folder = os.path.dirname(path)
        try:
            files, description, notes = builder.build(
                path,
                shipped=not self._stays_here,
                added=self._own_options(),
                force=bool(self.force),
                store=self._store(),
            )
        except BuildError as error:
            raise CompileError(f"{ext.name}: {error}") from None
        for note in notes:
            warn_from_build(f"{ext.name}: {note}")
        stub = [self._write_stub(description, path, ext)] if description else []
        self._extras[ext.name] = [os.path.relpath(p, folder) for p in (*files[1:], *stub)]

    def _write_stub(self, description: Description, module_path: str, ext: Extension) -> str:
        """Put a stub beside a built module: the project's own if it has one, else a new one."""
        path, own = _stub_path(module_path), _stub_path(self.source_path(ext))
        build: Any = self.get_finalized_command("build")
        own_folder = os.path.abspath(os.path.join(build.build_base, "lib"))
        if path.startswith(own_folder) or _is_replaceable_stub(path):  # it may be a copy of `own`
            if _is_replaceable_stub(own):
                with open(path, "w", encoding="utf-8") as file:
                    file.write(stubs.render(description))
            else:
                outputs.place(Path(own).read_bytes(), path)
        return path

    def output_at(self, path: str, builder: Builder) -> outputs.Output:
        module, path = builder.module, os.path.abspath(path)
        folder = install.libraries_folder(path, linker.module_folder(module.libraries_folder))
        entry_point = f"PyInit_{module.name.rpartition('.')[2]}"
        given = [*module.recipe.objects, *manifest.source_files(module)]
        return outputs.Output(path, folder, entry_point, given, self._store())

    def _own_options(self) -> options.Options:
        """Return what this command's line, or setup.cfg, asks for."""
        given = self.distribution.get_option_dict("build_ext")

        def folders(name: str) -> list[str]:
            text = given[name][1] if name in given else []  # the attribute has Python's own too
            return text.split(os.pathsep) if isinstance(text, str) else list(text)

        return options.read(
            {
                "extra_include_paths": folders("include_dirs"),
                "library_dirs": folders("library_dirs"),
                "runtime_library_dirs": folders("rpath"),
                "libraries": self.libraries,
                "define_macros": self.define,
                "extra_cflags": ["-g", "-O0"] if self.debug else [],
                "verbose": bool(self.verbose),
            }
        )

    def _store(self) -> Store:
        """Prefer the user's cache, since pip gives each build a new temporary folder."""
        try:
            store = Store()
            store.create()
            if os.access(store.folder, os.W_OK):
                return store
        except (OSError, BuildError):
            pass
        return Store(os.path.abspath(self.build_temp))

    def source_path(self, ext: Extension) -> str:
        """Return where a module lies when it is built in place."""
        name = self.get_ext_fullname(ext.name)
        build_py: Any = self.get_finalized_command("build_py")
        folder = build_py.get_package_dir(name.rpartition(".")[0])
        return os.path.join(folder, os.path.basename(self.get_ext_filename(name)))

    def _built_path(self, ext: Extension) -> str:
        return os.path.join(self.build_lib, self.get_ext_filename(self.get_ext_fullname(ext.name)))

    def _extra_mapping(self) -> dict[str, str]:
        return {
            os.path.join(os.path.dirname(self._built_path(ext)), name): os.path.join(
                os.path.dirname(self.source_path(ext)), name
            )
            for ext, _ in self._ours()
            for name in self._extras.get(ext.name, ())
        }

    def copy_extensions_to_source(self) -> None:
        for ext, builder in self._ours():
            built = self._built_path(ext)
            if ext.optional and not os.path.exists(built):
                continue
            output, files = self.output_at(self.source_path(ext), builder), {}
            for name in (*self._extras.get(ext.name, ()), os.path.basename(built)):
                path = os.path.join(os.path.dirname(output.path), name)
                files[path] = Path(os.path.dirname(built), name).read_bytes()
            stub = files.pop(_stub_path(output.path), None)
            try:
                output.write(files)
            except BuildError as error:
                raise CompileError(f"{ext.name}: {error}") from None
            if stub is not None and _is_replaceable_stub(_stub_path(output.path)):
                outputs.place(stub, _stub_path(output.path))
        everything = self.extensions
        self.extensions = [e for e in everything if e.name not in _builders(self.distribution)]
        try:
            super().copy_extensions_to_source()
        finally:
            self.extensions = everything

    def get_outputs(self) -> list[str]:
        return sorted({*super().get_outputs(), *self._extra_mapping()})

    def get_output_mapping(self) -> dict[str, str]:
        return super().get_output_mapping() | (self._extra_mapping() if self.inplace else {})

    def get_source_files(self) -> list[str]:
        ours = self._ours()
        generated = {path for ext, _ in ours for path in ext.sources}
        return [
            *(path for path in super().get_source_files() if path not in generated),
            *(path for _, builder in ours for path in manifest.source_files(builder.module)),
        ]


def _stub_path(module_path: str) -> str:
    folder, file_name = os.path.split(module_path)
    return os.path.join(folder, f"{file_name.partition('.')[0]}.pyi")


def _is_replaceable_stub(path: str) -> bool:
    try:
        with open(path, errors="replace") as file:
            return file.readline() == stubs.MARK
    except FileNotFoundError:
        return True


class RequireVersion(_EggInfo):
    def run(self) -> None:
        """Where a package depends on pyffiops, ask for at least the release that builds it.

        It is a second requirement, since one with a URL cannot have a version.
        """
        distribution: Any = self.distribution
        declared = list(distribution.install_requires or ())
        lowest = "pyffiops>={}.{}".format(*__version__.split("."))
        added = [
            lowest + "".join(each.partition("; ")[1:])  # with its environment marker
            for each in declared
            if re.match(r"(?i)pyffiops(?![\w.-])", each)
        ]
        if added:
            requirements = list(dict.fromkeys([*declared, *added]))
            distribution.install_requires = distribution.metadata.install_requires = requirements
        super().run()


class TagWheel(_Wheel):
    def finalize_options(self) -> None:
        extensions = self.distribution.ext_modules or ()
        if not self.py_limited_api and all(getattr(e, "py_limited_api", False) for e in extensions):
            others = any(e.name not in _builders(self.distribution) for e in extensions)
            # Another's extension states no version, so it may use all that this Python has.
            self.py_limited_api = "cp{}{}".format(*(sys.version_info if others else OLDEST_PYTHON))
        super().finalize_options()

    def get_tag(self) -> tuple[str, str, str]:
        python, abi, platform = super().get_tag()
        if self.bdist_dir and not self.plat_name_supplied:
            try:
                platform = libraries.wheel_platform(platform, self.bdist_dir)
            except (BuildError, LoadError) as error:
                raise CompileError(str(error)) from None
        return python, abi, platform


class CleanPlugins(_BuildExt):
    def run(self) -> None:
        """Also remove each plugin, from the build folder and from beside the sources."""
        build_ext: Any = self.get_finalized_command("build_ext")
        if not getattr(self, "dry_run", False):
            for ext, builder in build_ext._ours():
                for path in (build_ext.source_path(ext), build_ext._built_path(ext)):
                    removed = build_ext.output_at(path, builder).remove()
                    if os.path.isfile(stub := _stub_path(path)) and _is_replaceable_stub(stub):
                        os.unlink(stub)
                        removed.append(stub)
                    for each in removed:
                        print(f"removing {each}")
        super().run()


_MIXINS = {
    "build_ext": BuildPlugins,
    "egg_info": RequireVersion,
    "bdist_wheel": TagWheel,
    "clean": CleanPlugins,
}
