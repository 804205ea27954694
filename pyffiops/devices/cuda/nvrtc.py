"""NVRTC, NVIDIA's compiler as a library: where it is, and compiling with it."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyffiops.devices.cuda import GPU
from pyffiops.errors import BuildError
from pyffiops.platforms import system
from pyffiops.toolchains.discovery import listing, newest_first

_LIBRARY = r"libnvrtc\.so\.(\d+)(?:\.\d)?|nvrtc64_(\d+)\d_0\.dll"
_BUILT_INS = r"(?:lib)?nvrtc-builtins(?:\.so\.|64_)(\d\d)\.?(\d+)(?:\.dll)?"
_FOLDERS = ("lib64", "lib", "bin", "bin/x64", "bin/x86_64")
_OLDEST = (12, 4)
INSTALLATION = "pip install 'pyffiops[nvrtc]'"


def _homes() -> Iterator[str]:
    """Yield the folders that may hold it. A toolkit that a variable names comes first."""
    yield from filter(None, map(os.environ.get, GPU.home_variables))
    own = os.path.join(sys.prefix, system.SITE_FOLDER)  # which pip hides while it builds
    for site in dict.fromkeys((*filter(os.path.isabs, sys.path), own)):
        if os.path.isdir(wheels := os.path.join(site, "nvidia")):
            yield from newest_first(os.path.join(wheels, "cu"))
            yield os.path.join(wheels, "cuda_nvrtc")
        if os.name == "nt":
            yield os.path.join(site, "torch")
    for _, nvcc in GPU.places():
        if nvcc:
            yield os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))


def _installed() -> Iterator[tuple[int, str]]:
    """Yield the major release and the path of each."""
    homes = dict.fromkeys(filter(os.path.isdir, _homes()))
    folders = [os.path.join(home, *name.split("/")) for home in homes for name in _FOLDERS]
    for folder in (*folders, f"/usr/lib/{system.machine()}-linux-gnu"):
        names = [name for name in listing(folder) if "nvrtc" in name]
        # Only the name of its built-ins has the minor release.
        matches = filter(None, (re.fullmatch(_BUILT_INS, name) for name in names))
        usable = {int(each[1]) for each in matches if (int(each[1]), int(each[2])) >= _OLDEST}
        for found in filter(None, (re.fullmatch(_LIBRARY, name) for name in names)):
            if (major := int(found[1] or found[2])) in usable:
                yield major, os.path.abspath(os.path.join(folder, found[0]))


def _driver_release() -> int:
    """Return its major release, or 0 if there is no driver. Asking does not start it."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(system.CUDA_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return 0
    return version.value // 1000


def locate() -> list[str] | None:
    """Return the path of the first whose code the driver runs, or else of the first."""
    found = list(_installed())
    if len({major for major, _ in found}) > 1 and (newest := _driver_release()):
        found.sort(key=lambda each: each[0] > newest)
    return [found[0][1]] if found else None


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    """Empty for a virtual architecture."""
    symbols: list[str]
    log: str


class CompileError(Exception):
    """Its message is the compiler's."""


class Nvrtc:
    def __init__(self, path: str) -> None:
        self.path, folder = path, os.path.dirname(path)
        try:
            # It opens these by name alone, which does not find a wheel's.
            for name in filter(re.compile(_BUILT_INS).fullmatch, listing(folder)):
                ctypes.CDLL(os.path.join(folder, name))
            self._library = library = ctypes.CDLL(path)
            major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
            library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
            library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
            library.nvrtcGetSupportedArchs(numbers := (ctypes.c_int * count.value)())
        except (OSError, AttributeError) as error:
            raise BuildError(f"NVRTC cannot be loaded: {error}. Try {INSTALLATION}.") from None
        library.nvrtcGetErrorString.restype = ctypes.c_char_p
        self.version, self.numbers = (major.value, minor.value), list(numbers)

    def include_dirs(self) -> list[str]:
        """Return the folders of CUDA's own headers, such as cuda_fp16.h. There may be none."""
        home = re.sub(r"[/\\](lib64|lib|bin)([/\\][\w-]+)?$", "", os.path.dirname(self.path))
        beside = [os.path.join(os.path.dirname(home), n) for n in ("cuda_runtime", "cuda_cccl")]
        homes = [home, *beside, os.path.join(home, "targets", f"{system.machine()}-linux")]
        # Headers of another major release need built-ins that this one may lack.
        for nvcc in GPU.locate() or ():
            toolkit = os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
            if _release_of(toolkit) == self.version[0]:
                homes.append(toolkit)
        folders = (os.path.join(each, "include", *end) for each in homes for end in ((), ("cccl",)))
        return [folder for folder in folders if os.path.isdir(folder) and folder != "/usr/include"]

    def compile(
        self,
        text: bytes,
        name: str,
        options: Sequence[str],
        headers: Mapping[str, str],
        kernels: Sequence[str],
    ) -> Compiled:
        """`headers` are given by content, and `kernels` are expressions such as `&axpy<float>`."""
        library, program = self._library, ctypes.c_void_p()
        # Its own cache starts the driver, after which a process cannot fork.
        options = [*options, *["--no-cache"] * (self.version >= (12, 9))]
        given = len(headers), _strings([*headers.values()]), _strings([*headers])
        self._check(
            library.nvrtcCreateProgram(ctypes.byref(program), text, os.fsencode(name), *given)
        )
        try:
            for kernel in kernels:
                self._check(library.nvrtcAddNameExpression(program, kernel.encode()))
            status = library.nvrtcCompileProgram(program, len(options), _strings(options))
            log = self._output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status and log.strip():
                raise CompileError(log)
            self._check(status)
            ptx = self._output(program, "PTX").rstrip(b"\0").decode(errors="surrogateescape")
            symbols = [self._symbol(program, kernel) for kernel in kernels]
            return Compiled(ptx, self._output(program, "CUBIN"), symbols, log)
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _check(self, status: int) -> None:
        if status:
            raise CompileError(self._library.nvrtcGetErrorString(status).decode())

    def _output(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        self._check(getattr(self._library, f"nvrtcGet{kind}Size")(program, ctypes.byref(size)))
        buffer = ctypes.create_string_buffer(size.value)
        if size.value:
            self._check(getattr(self._library, f"nvrtcGet{kind}")(program, buffer))
        return buffer.raw

    def _symbol(self, program: ctypes.c_void_p, kernel: str) -> str:
        name = ctypes.c_char_p()
        self._check(self._library.nvrtcGetLoweredName(program, kernel.encode(), ctypes.byref(name)))
        return (name.value or b"").decode()


@functools.cache
def load(path: str) -> Nvrtc:
    return Nvrtc(path)


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def _release_of(toolkit: str) -> int:
    try:
        with open(os.path.join(toolkit, "include", "cuda_runtime_api.h"), "rb") as file:
            found = re.search(rb"define CUDART_VERSION +(\d+)", file.read(32768))
    except OSError:
        return 0
    return int(found[1]) // 1000 if found else 0
