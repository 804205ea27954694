"""nvcc: its folders, its flags, and a host compiler that it accepts."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property

from pyffiops.devices.cuda import GPU, architectures, diagnosis, fatbin, survey
from pyffiops.devices.cuda.architectures import Architecture
from pyffiops.devices.toolkit import DeviceLink, Finding, Toolkit
from pyffiops.errors import BuildError
from pyffiops.platforms import system
from pyffiops.toolchains import discovery, host
from pyffiops.toolchains.host import Compiler
from pyffiops.toolchains.variables import from_environment

_ADDED_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_FOLDER = re.compile(r'"(?:-[IL]|/LIBPATH:)?((?:/|[A-Za-z]:)[^"]*)"|-[IL](/\S+)')


class CudaToolkit(Toolkit):
    host_flag_prefix = "-Xcompiler="
    _chosen: Sequence[Architecture] = ()
    _survey: survey.Survey | None = None

    def examine(self, program: str) -> Compiler:
        release = re.search(r"release (\d+)\.(\d+)", host.ask([program, "--version"]))
        if release is None:
            raise BuildError(f"{program} prints no release for --version, so it is not nvcc.")
        version = (int(release[1]), int(release[2]))
        if version < (11, 2):
            raise BuildError(f"{program} is of CUDA {release[0][8:]}. Install 11.2 or newer.")
        quiet = dict.fromkeys(_ADDED_FLAGS, "")
        dry_run = [*_naming(self.host), "--dryrun", "-E", "-x", "cu", os.devnull]
        plan = host.ask([program, *dry_run], {**self.host.environment, **quiet})
        settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", plan, re.MULTILINE))
        here = settings.get("_HERE_", os.path.dirname(program))
        self.root = root = os.path.realpath(settings.get("TOP", f"{here}/.."))

        def folders(setting: str) -> list[str]:
            quoted = _FOLDER.findall(settings.get(setting, ""))
            return [a or b for a, b in quoted]

        includes = _existing(*folders("INCLUDES"), *folders("SYSTEM_INCLUDES"), f"{root}/include")
        libraries = _existing(*folders("LIBRARIES"), f"{root}/lib64", f"{root}/lib")
        libraries = tuple(sorted(libraries, key=lambda folder: folder.endswith("/stubs")))
        inner = f"{here}/nvcc", f"{here}/ptxas", f"{root}/nvvm/bin/cicc"
        programs = host.stamps(program, *(path + system.PROGRAM_SUFFIX for path in inner))
        nvcc = Compiler((program,), "nvcc", version, programs, includes, libraries)
        if not _header("cuda_runtime.h", nvcc, self.host):
            raise BuildError(
                f"{nvcc} has no cuda_runtime.h in {', '.join(includes) or root}. Install the "
                "runtime too: pip's nvidia-cuda-runtime, or conda's cuda-cudart-dev."
            )
        codes = re.findall(r"sm_(\d+)", host.ask([program, "--list-gpu-code"], quiet))
        self.supported = architectures.supported_by(version, map(int, codes))
        self._flags = [*self.options.flags, *(f for n in _ADDED_FLAGS for f in from_environment(n))]
        self.host_flags = []
        named = any(flag.startswith(("-ccbin", "--compiler-bindir")) for flag in self._flags)
        if not named and not os.environ.get("NVCC_CCBIN"):
            self.host = _host_for(nvcc, self.host, self._flags)
            others = (f"-Xcompiler={flag}" for flag in self.host.command[1:])
            self.host_flags = [*_naming(self.host), *others]
        return nvcc

    def compile_flags(self, host_flags: Sequence[str]) -> list[str]:
        pairs = itertools.pairwise(("", *self.options.flags))
        own = [flag for before, flag in pairs if before not in ("-Xptxas", "--ptxas-options")]
        flags = [*self.host_flags, *(f"-Xcompiler={flag}" for flag in host_flags)]
        if self._has_gcc():
            flags.append(f"-Xcompiler={host.KEEP_LINKS}")
        # nvcc warns of an option that is given twice, or refuses it.
        if not any(flag.startswith(("-O", "--optimize")) for flag in own):
            flags.append("-O3")
        if not any(flag.startswith(("-std", "--std")) for flag in own):
            flags.append("-std=c++17")
        if not any("compress" in flag for flag in own):
            flags.append("-Xfatbin=-compress-all")
        return flags

    def _has_gcc(self) -> bool:
        if self.host_flags:
            return self.host.family == "gcc"
        named = re.findall(r"(?:-ccbin|--compiler-bindir)[= ](\S+)", " ".join(self._flags))
        name = os.path.basename(named[-1] if named else os.environ.get("NVCC_CCBIN", ""))
        return re.search(r"\b(gcc|g\+\+)", name) is not None

    @cached_property
    def architecture_flags(self) -> list[str]:
        options, supported = self.options, self.supported
        if architectures.in_flags(self._flags) and not options.archs:
            return []
        self._chosen = architectures.requested(options, supported, self.notes)
        if not self._chosen:
            self.asked_gpus, self._survey = True, survey.survey()
            found = [capability for _, capability in self._survey.gpus]
            self._chosen = architectures.for_gpus(found, options, supported, self.notes)
        return [each.flag for each in self._chosen]

    def _has(self, *prefixes: str) -> bool:
        folders = (*self.compiler.library_dirs, *self.host.library_dirs)
        return any(name.startswith(prefixes) for f in folders for name in discovery.listing(f))

    def with_runtime(self, libraries: Sequence[str], is_shipped: bool) -> list[str]:
        others = [name for name in libraries if name != "cudart_static"]
        if "cudart" in others:
            return others
        if self._has("libcudart_static.a") or not self._has("libcudart.so"):
            return [*others, "cudart_static"]
        if is_shipped:
            self.notes.append(
                f"{self.root} has no libcudart_static.a, so the wheel loads only where there is a "
                "libcudart.so, such as pip's nvidia-cuda-runtime."
            )
        return [*others, "cudart"]

    def wheel_folders(self, library: str) -> list[str]:
        package = {"cudart": "cuda_runtime", "nvrtc": "cuda_nvrtc"}.get(library, library.lower())
        homes = (f"cu{self.compiler.version[0]}", package.removesuffix("lt"))
        return [f"nvidia/{home}/lib" for home in homes] if library in GPU.libraries else []

    def device_link(self, code: Mapping[str, Sequence[bytes]], defined: Set[str]) -> DeviceLink:
        libraries = ["-lcudadevrt"] if self._has("libcudadevrt.a", "cudadevrt.lib") else []
        if any(name.startswith("__cudaRegisterLinkedBinary") for name in defined):
            return DeviceLink([], libraries, [])
        files = {p: [frozenset(fatbin.architectures(data)) for data in code[p]] for p in code}
        lists = {names for members in files.values() for names in members}
        shared = frozenset.intersection(*lists) or frozenset.union(*lists)
        shareable = "-Xcompiler=/MD" if self.host.is_msvc else "-Xcompiler=-fPIC"
        command = [*self.compiler.command, *self.host_flags, "-dlink", shareable]
        command += [f"-gencode=arch=compute_{name},code=sm_{name}" for name in sorted(shared)]
        command += ["-dlto"] * any("lto" in flag for flag in self.options.flags)
        built = "; ".join(f"{p} has {', '.join(sorted(set().union(*files[p])))}" for p in files)
        advice = f"Objects built with -rdc need an architecture in common: {built}."
        return DeviceLink(command, libraries, [advice] if len(lists) > 1 else [])

    def advice(self) -> list[str]:
        return diagnosis.of_mixed_wheels(self.root)

    def check_driver(self) -> Iterator[Finding]:
        found = self._survey or survey.survey(with_gpus=False)
        if self._survey and found.fault:
            yield "warning", f"the GPUs could not choose the architectures: {found.fault}."
        if not self._survey and found.driver and found.release < self.compiler.version:
            found = survey.survey()
        yield from diagnosis.of_newer_toolkit(self.compiler.version, self._chosen, found)

    def report(self) -> Iterator[Finding]:
        chooser = self.host if self.host_flags else "its own choice"
        yield "ok", f"{self.compiler} in {self.root}, with {chooser}"
        chosen = ";".join(map(str, self._chosen)) if self.architecture_flags else "what flags name"
        supported = ", ".join(str(each) for each in self.supported if not each.suffix)
        yield "ok", f"builds for {chosen}; supports {supported}"
        yield from (("warning", note) for note in self.notes)

    report_driver = staticmethod(diagnosis.of_driver)


TOOLKIT = CudaToolkit


def _naming(cxx: Compiler) -> list[str]:
    """MSVC's environment is set already, so nvcc need not run vcvars again."""
    return ["-ccbin", cxx.command[0], *["--use-local-env"] * cxx.is_msvc]


def _existing(*folders: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(os.path.realpath(f) for f in folders if os.path.isdir(f)))


def _header(name: str, nvcc: Compiler, cxx: Compiler) -> str | None:
    paths = (os.path.join(folder, name) for folder in (*nvcc.include_dirs, *cxx.include_dirs))
    return next(filter(os.path.isfile, paths), None)


def newest_hosts(nvcc: Compiler, cxx: Compiler) -> dict[str, int]:
    """Return the newest major version of gcc and clang, and `_MSC_VER`, that the headers admit."""
    path = _header("crt/host_config.h", nvcc, cxx)
    if path is None:
        return {}
    with open(path, errors="replace") as file:
        text = file.read()
    limits = {}
    for family, macro in (("gcc", "__GNUC__"), ("clang", "__clang_major__")):
        if found := re.findall(rf"^#if \(?{macro} *(>=?) *(\d+)", text, re.MULTILINE):
            limits[family] = max(int(number) - (sign == ">=") for sign, number in found)
    if found := re.findall(r"^#if _MSC_VER <.*_MSC_VER *(>=?) *(\d+)", text, re.MULTILINE):
        limits["msvc"] = int(found[0][1]) - (found[0][0] == ">=")
    return limits


def _host_for(nvcc: Compiler, cxx: Compiler, flags: Sequence[str]) -> Compiler:
    limits = newest_hosts(nvcc, cxx)
    version = 100 * cxx.version[0] + cxx.version[1] if cxx.family == "msvc" else cxx.version[0]
    newest = limits.get(cxx.family, version)
    if version <= newest or any("-allow-unsupported-compiler" in flag for flag in flags):
        return cxx
    if cxx.family == "msvc":
        return _older_msvc(nvcc, cxx, newest)
    name = "g++" if cxx.family == "gcc" else "clang++"
    if not os.environ.get("CXX"):
        for major in range(newest, 6, -1):
            if older := discovery.which(f"{name}-{major}"):
                return host.examine([older], "c++")
    raise BuildError(
        f"{nvcc} accepts {cxx.family} up to version {newest}, but the C++ compiler is {cxx}. "
        f"Install {name}-{newest} and set CXX={name}-{newest}, or install a newer CUDA toolkit. "
        "To try anyway, add -allow-unsupported-compiler to extra_cuda_cflags."
    )


def _older_msvc(nvcc: Compiler, cxx: Compiler, newest: int) -> Compiler:
    """A newer toolset links what an older one compiled, so only CUDA's files need it."""
    from pyffiops.toolchains import visual_studio

    for path in () if os.environ.get("CXX") else visual_studio.compilers():
        if visual_studio.toolset(path)[:2] <= (14, newest - 1900):
            return host.examine([path], "c++")
    raise BuildError(
        f"{nvcc} accepts MSVC up to version 19.{newest - 1900}, but the C++ compiler is {cxx}. "
        f"Add a toolset up to 14.{newest - 1900} with the Visual Studio Installer and unset CXX, "
        "or install a newer CUDA toolkit."
    )
