"""Compiles CUDA source for the GPU alone: with NVRTC, or else with nvcc."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import pyffiops
from pyffiops.build import inputs
from pyffiops.build.launches.images import Build
from pyffiops.build.steps import Links
from pyffiops.devices.cuda import GPU, architectures, nvrtc
from pyffiops.devices.cuda.architectures import Architecture
from pyffiops.devices.cuda.nvrtc import Compiled, CompileError
from pyffiops.errors import BuildError
from pyffiops.toolchains.discovery import program_stamp

if TYPE_CHECKING:
    from pyffiops.devices.cuda.toolkit import CudaToolkit

_STANDARD = ["stddef", "stdint", "float", "limits", "math", "assert", "stdio", "stdlib", "string"]
_STAND_INS = [name for stem in _STANDARD for name in (f"{stem}.h", f"c{stem}")]
_STAND_INS += ["limits", "type_traits", "cuda.h", "cuda_runtime.h", "device_launch_parameters.h"]
"""What NVRTC has built in, or <pyffiops/nvrtc.hpp> supplies."""

_WITH_VALUES = (
    r"-I|-D|-U|-isystem|-include|-std|-maxrregcount|-Xptxas|-Xcompiler|-ccbin|-gencode|-arch"
)
_WITH_VALUES += r"|--(gpu-architecture|generate-code|compiler-options|include-path|ptxas-options)"
_CHOSEN_HERE = r"(-arch|--gpu-architecture|-gencode|--generate-code|-code|--gpu-code)="
_MAY_NEED_ALL = rb"tex|surf|cuda|#\s*include(?! <pyffiops/)"
_FOR_NVCC = r"-O\d|-g$|-Xcompiler|--compiler-|-ccbin|--?expt-|--?extended-lambda|-Xfatbin|--threads"


class Compiler(Protocol):
    name: str
    release: int
    supported: list[Architecture]

    def compile(
        self, text: bytes, path: str | None, architecture: Architecture, kernels: Sequence[str]
    ) -> Compiled:
        """`path` is the file that `text` stands for. Raise `CompileError` for a fault in it."""


def _joined(flags: Sequence[str]) -> Iterator[str]:
    """Yield each flag with its value, as one word."""
    words = iter(inputs.expanded(flags))
    for flag in words:
        if re.fullmatch(_WITH_VALUES, flag):
            flag += "=" * (len(flag) > 2) + next(words, "")
        yield flag


def searched_folders(build: Build) -> list[str]:
    """Return where headers are looked for, except CUDA's own."""
    given = inputs.searched_folders(build.options.for_gpu(GPU).flags)
    return [*build.options.extra_include_paths, *given, pyffiops.get_include()]


def prelude(build: Build) -> bytes:
    """Return what comes before a source. As text, a macro survives nvcc's shell."""
    lines = [f"#define {name} {body}\n" for name, body in build.options.define_macros]
    forced = inputs.values_of("-include|--pre-include", build.options.for_gpu(GPU).flags)
    lines += [f'#include "{os.path.abspath(n) if os.path.isfile(n) else n}"\n' for n in forced]
    return os.fsencode("".join(lines))


def _flags(build: Build) -> list[str]:
    given = _joined(build.options.for_gpu(GPU).flags)
    handled = rf"{_CHOSEN_HERE}|-I|-isystem|--include-path|-include|--pre-include"
    flags = [flag for flag in given if not re.match(handled, flag)]
    if linked := [
        f for f in flags if re.match(r"-rdc=t|--relocatable.*=t|-dc$|--device-c$|-dlto|--dlink", f)
    ]:
        raise BuildError(
            f"launches are not linked, so their source cannot be built with {linked[0]}."
        )
    if not any(re.match("--?std", flag) for flag in flags):
        flags.append("-std=c++17")
    flags += ["-DPFO_WITH_CUDA=1", *["-DPFO_DEBUG=1"] * build.options.is_debug]
    return flags + ["-lineinfo"] * (build.options.is_debug and not {"-G", "-lineinfo"} & {*flags})


class Nvrtc:
    name = "NVRTC"

    def __init__(self, path: str, build: Build) -> None:
        self._nvrtc, self._runner = nvrtc.load(path), build.context.runner
        self._scratch, self._on_wait = build.context.scratch, build.context.on_wait
        major, minor = self._nvrtc.version
        self.release = 1000 * major + 10 * minor
        self.supported = architectures.supported_by((major, minor), self._nvrtc.numbers)
        folders = (*searched_folders(build), *self._nvrtc.include_dirs())
        flags = [flag for flag in _flags(build) if not re.match(_FOR_NVCC, flag)]
        self._flags = ["-default-device", *(f"-I{folder}" for folder in folders), *flags]
        stand_in = "#include <pyffiops/nvrtc.hpp>\n"
        self._headers = {
            name: stand_in
            for name in _STAND_INS
            if not any(os.path.isfile(os.path.join(f, name)) for f in searched_folders(build)[:-1])
            or name.startswith("cuda")
        }

    def compile(
        self, text: bytes, path: str | None, architecture: Architecture, kernels: Sequence[str]
    ) -> Compiled:
        kind = "sm" if architecture.machine_code else "compute"
        flags = [*self._flags, f"-arch={kind}_{architecture.number}{architecture.suffix}"]
        self._runner.say(f"{self._nvrtc.path} {' '.join(flags)} {path or '(text)'}")
        text = b"#include <pyffiops/nvrtc.hpp>\n" + text
        name = path or os.path.join(self._scratch, "kernels.cu")  # beside which there is no header
        # Leaving out textures and the device's runtime saves a sixth of a small kernel's time.
        flags += ["--minimal"] * (not re.search(_MAY_NEED_ALL, text))
        if self._on_wait:
            self._on_wait()
        found = self._nvrtc.compile(text, name, flags, self._headers, [f"&{k}" for k in kernels])
        self._runner.say(found.log)
        return found


class Nvcc:
    name = "nvcc"

    def __init__(self, command: list[str], build: Build) -> None:
        self._build = build
        self._toolkit = cast("CudaToolkit", build.toolchain.toolkit_for(GPU, command))
        major, minor = self._toolkit.compiler.version[:2]
        self.release = 1000 * major + 10 * minor
        self.supported = self._toolkit.supported

    def compile(
        self, text: bytes, path: str | None, architecture: Architecture, kernels: Sequence[str]
    ) -> Compiled:
        folder = self._build.context.folder()
        links, name = Links(folder), f"{architecture.number}{architecture.suffix}"
        source, ptx, cubin = (Path(folder, f"kernels.{end}") for end in ("cu", "ptx", "cubin"))
        # The address of a kernel has the compiler make it, and write down its symbol.
        addresses = (
            f"__device__ void *pfo_kernel_{i} = (void *)&{k};\n" for i, k in enumerate(kernels)
        )
        source.write_bytes(b"#include <stdint.h>\n" + text + "".join(addresses).encode())
        folders = [*[os.path.dirname(path or "")] * bool(path), *searched_folders(self._build)]
        flags = [*self._toolkit.host_flags, *_flags(self._build), "--expt-relaxed-constexpr"]
        including = [f"-I{links.spell(each)}" for each in folders]
        listing = ["-MD", "-MF", rule := os.path.join(folder, "kernels.d")]
        log = self._run(
            [*flags, *including, *listing, f"-arch=compute_{name}", "-ptx"], source, ptx
        )
        read = filter(os.path.isfile, map(links.restore, inputs.prerequisites(rule)))  # not a #line
        own = [*self._toolkit.compiler.include_dirs, *self._toolkit.host.include_dirs]
        headers = [os.path.abspath(each) for each in read if not each.startswith(folder)]
        self._build.snapshots.append(self._build.context.tracker.collect(headers, (), own))
        code = ptx.read_text(errors="surrogateescape")
        address = r"(?m)^.*\bpfo_kernel_(\d+)\s*=\s*(?:generic\()?([\w$]+).*$"
        symbols = dict(re.findall(address, code))
        ptx.write_text(code := re.sub(address, "", code), errors="surrogateescape")
        if architecture.machine_code:
            self._run([*flags, f"-arch=sm_{name}", "-cubin"], ptx, cubin)
        binary = cubin.read_bytes() if architecture.machine_code else b""
        return Compiled(code, binary, [symbols.get(str(i), "") for i in range(len(kernels))], log)

    def _run(self, flags: Sequence[str], source: Path, output: Path) -> str:
        toolkit, runner = self._toolkit, self._build.context.runner
        command = [*toolkit.compiler.command, *flags, str(source), "-o", str(output)]
        outcome = runner.run("kernels", command, str(source.parent), toolkit.host.environment)
        if outcome.status:
            raise CompileError(outcome.output)
        return outcome.output


def find(build: Build) -> Compiler | None:
    """Return None if there is neither, which the toolchain then remembers."""
    command = nvrtc.locate()
    programs = {path: program_stamp(path) for path in command or ()}
    build.toolchain.consulted["nvrtc"] = {"command": command, "programs": programs}
    return Nvrtc(command[0], build) if command else find_nvcc(build)


def find_nvcc(build: Build) -> Compiler | None:
    if command := GPU.locate():
        return Nvcc(command, build)
    build.toolchain.consulted.setdefault(GPU.name, {"command": None, "programs": {}})
    return None


class NoCompilerError(BuildError):
    def __init__(self) -> None:
        super().__init__(
            f"CUDA source needs NVRTC or nvcc, and neither was found. For NVRTC, of CUDA 12.4 or "
            f"newer, run {nvrtc.INSTALLATION}."
        )
