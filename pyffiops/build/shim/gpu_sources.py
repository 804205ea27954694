"""What `Plugin.kernels` was given. `build/launches` compiles it."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from pyffiops.build.options import absolute
from pyffiops.errors import BuildError

SUFFIXES = {".cu": "cuda", ".cuh": "cuda", ".ptx": "ptx", ".cubin": "binary", ".fatbin": "binary"}


class GpuSource(NamedTuple):
    kind: str
    """`cuda`, `ptx`, `binary` or `triton`."""
    label: str
    """What messages call it."""
    path: str | None = None
    content: Any = None
    """Unless it is a file, its bytes or its Triton function."""

    def key(self) -> object:
        """Return all that its code depends on, besides files."""
        if self.kind != "triton":
            return tuple(self)
        from pyffiops.build.shim import triton_functions

        return triton_functions.fingerprint(self.content)

    def read(self) -> bytes:
        if self.path is None:
            return bytes(self.content)
        with open(self.path, "rb") as file:
            return file.read()


def read(given: object, label: str) -> GpuSource:
    """`label` is for text or bytes, which have no name."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _is_file_name(given)):
        path = absolute(os.fsdecode(given))
        if kind := SUFFIXES.get(os.path.splitext(path)[1].lower()):
            return GpuSource(kind, path, path)
        raise BuildError(
            f"{path} is of no known kind. Kernels' files end in {', '.join(SUFFIXES)}."
        )
    if isinstance(given, str):
        kind = "ptx" if re.search(r"(?m)^\s*\.version\s+\d", given) else "cuda"
        return GpuSource(kind, label, None, given.encode(errors="surrogateescape"))
    if isinstance(given, (bytes, bytearray, memoryview)):
        return GpuSource("binary", label, None, bytes(given))
    if any(kind.__module__.partition(".")[0] == "triton" for kind in type(given).__mro__):
        from pyffiops.build.shim import triton_functions

        return GpuSource("triton", triton_functions.name_of(given), None, given)
    raise TypeError(
        "kernels takes a path, CUDA or PTX as a str, a cubin or a fatbin as bytes, or a "
        f"triton.jit function, not {type(given).__name__}."
    )


def _is_file_name(text: str) -> bool:
    return re.fullmatch(r"[^\n\0{};#]*\.[A-Za-z]+", text) is not None


def is_launch(call: str) -> bool:
    return "<<<" in call and not call.lstrip().startswith("{")
