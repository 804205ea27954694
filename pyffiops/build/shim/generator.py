"""Collects what `Plugin` is told to wrap. A warm `load` imports no more of the shim than this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pyffiops.build.options import StrPath
from pyffiops.build.recipe import Recipe
from pyffiops.build.shim import gpu_sources, headers
from pyffiops.build.shim import ops as declared_ops
from pyffiops.build.shim.gpu_sources import GpuSource
from pyffiops.build.shim.headers import Header
from pyffiops.build.shim.ops import Op
from pyffiops.errors import BuildError


class Class(NamedTuple):
    destroy: str
    """A function's name, or `delete` and a C++ class."""
    doc: str

    @property
    def cxx_class(self) -> str | None:
        word, _, rest = self.destroy.partition(" ")
        return rest.strip() if word == "delete" and rest else None


class Shim:
    def __init__(self, plugin: str) -> None:
        self.plugin = plugin
        self.headers: list[Header] = []
        self.declarations: list[str] = []
        self.ops: dict[str, Op] = {}
        self.classes: dict[str, Class] = {}
        self.gpu_sources: list[GpuSource] = []

    def include(self, header: StrPath, language: str | None) -> None:
        self.headers.append(headers.read(header, language))

    def add_kernels(self, given: object) -> None:
        source = gpu_sources.read(given, f"kernels {len(self.gpu_sources) + 1}")
        same_kind = [each for each in self.gpu_sources if each.kind == source.kind]
        if any((each.path, each.content) == (source.path, source.content) for each in same_kind):
            return
        if any(each.label == source.label for each in same_kind):
            raise BuildError(f"two of Triton's functions are named {source.label}.")
        self.gpu_sources.append(source)

    def _are_launches(self) -> list[bool]:
        kernels = (kernel for op in self.ops.values() for kernel in op.kernels)
        return [each.device == "cuda" and gpu_sources.is_launch(each.call) for each in kernels]

    @property
    def has_launches(self) -> bool:
        """Whether some may need no host code. A CUDA header's kernels get wrapped calls."""
        has_header = any(each.language == "cuda" for each in self.headers)
        return any(self._are_launches()) and bool(self.gpu_sources or not has_header)

    def is_only_launches(self, recipe: Recipe) -> bool:
        others = recipe.sources, recipe.objects, recipe.texts, self.headers, self.classes
        return self.has_launches and all(self._are_launches()) and not any(others)

    def declare(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"cdef takes C declarations as a string, not {type(text).__name__}.")
        self.declarations.append(text)

    def add_op(
        self,
        name: str,
        text: str,
        doc: str,
        calls: Mapping[str, object],
        scratch: object,
        derivatives: Mapping[str, object],
        error: str | None,
        *,
        batched: str | None = None,
        capturable: bool = False,
    ) -> None:
        op = declared_ops.read(name, text, doc, calls, scratch, derivatives, error)
        if name in self.ops:
            raise BuildError(f"op {name} is declared twice.")
        self.ops[name] = op._replace(traits=declared_ops.traits(op.signature, batched, capturable))

    def add_class(self, name: str, destroy: str, doc: str) -> None:
        if not all(isinstance(each, str) for each in (name, destroy, doc)):
            raise TypeError("a class's name, destroy function and documentation are strings.")
        declared_ops.check_name(name, "a class")
        if not name[0].isupper():
            raise BuildError(f"{name!r} cannot name a class: begin it with a capital.")
        if name in self.classes:
            raise BuildError(f"class {name} is declared twice.")
        if "\0" in doc:
            raise BuildError(f"class {name}: its documentation holds a NUL character.")
        each = Class(destroy, doc)
        is_class = each.cxx_class and all(c.isalnum() or c in "_:<>,* -" for c in each.cxx_class)
        if not (is_class or declared_ops.is_function_name(destroy)):
            raise BuildError(
                f"class {name}: destroy is a function's name, or `delete` and a C++ class, "
                f"not {destroy!r}."
            )
        self.classes[name] = each

    def parts_on(self, device: str) -> list[str]:
        """Name what needs a GPU's toolkit."""
        ops = [n for n, op in self.ops.items() if any(k.device == device for k in op.kernels)]
        included = [each.name for each in self.headers if each.language == device]
        return [*included, *(f"the {device} call of {name}" for name in ops)]

    def key(self) -> object:
        """Return all that the generated code depends on, besides files."""
        ops = [
            op._replace(signature=op.signature.text, scratch=[each[:3] for each in op.scratch])  # type: ignore[arg-type]
            for op in self.ops.values()
        ]
        launched = [each.key() for each in self.gpu_sources]
        return self.headers, self.declarations, list(self.ops), ops, self.classes, launched
