"""Lays a kernel's launches out in the structs of pyffiops/native/launch/layout.h."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from pyffiops.core import ffi, lib
from pyffiops.dtypes import DTYPES
from pyffiops.errors import LoadError
from pyffiops.signature.launches import Scope

if TYPE_CHECKING:
    from pyffiops.calling.plan import Row, Tables
    from pyffiops.loading.description import OpDescription
    from pyffiops.loading.launches import GpuImage

_PASSED = {"pointer": lib.PASS_POINTER, "view": lib.PASS_VIEW, "workspace": lib.PASS_WORKSPACE}
_ALL_AXES = 2**32 - 1


def kernel_fields(op: OpDescription, record: int, tables: Tables) -> Row:
    """Return the fields of a `Kernel` that is made of launches. `tables` are new, and its own."""
    try:
        launches = _Layout(op, json.loads(op.launches[record]), tables).launches()
    except (ArithmeticError, LookupError, TypeError, ValueError, LoadError) as error:
        raise LoadError(
            f"op {op.name}: its launches cannot be read ({error!r}). Build the plugin again."
        ) from None
    return {
        "function": ffi.addressof(lib, "pfo_launch"),
        "precheck": ffi.addressof(lib, "pfo_launch_precheck"),
        "launches": launches,
    }


def _image(image: GpuImage) -> list[Any]:
    """Return its struct, and what that points to. There is one for all of a plugin's ops."""
    if not image.native:
        words = ffi.new("uint64_t[]", len(image.data) // 8 + 1)
        ffi.memmove(words, image.data, len(image.data))
        title = ffi.new("char[]", image.title.encode())
        fields = words, title, image.lowest, image.highest, image.release
        image.native.setdefault("parts", [ffi.new("GpuImage *", fields), words, title])
    parts: list[Any] = image.native["parts"]
    return parts


class _Layout:
    def __init__(self, op: OpDescription, stored: Row, tables: Tables) -> None:
        self.op, self.stored = op, stored
        self.scope = Scope(op.signature, (each["name"] for each in stored["scratch"]))
        self.tables, tables.numbers = tables, self.scope.slots
        self._nodes: dict[str, tuple[int, bool]] = {}

    def launches(self) -> Any:
        tables, signature = self.tables, self.op.signature
        scratch = list(map(self._scratch, self.stored["scratch"]))
        launches = list(map(self._launch, self.stored["launches"]))
        outputs = [each.name for each in signature.outputs if each.array and not each.array.zeros]
        row = {
            "launch_count": len(launches),
            "name_count": len(tables.names),
            "scratch_count": len(scratch),
            "is_debug": self.stored.get("debug", False),
            "launches": tables.new("Launch[]", launches),
            "names": tables.new("int[]", [self.scope.slots[name] for name, _ in tables.names]),
            "scratch": tables.new("LaunchScratch[]", scratch),
            "nodes": tables.new("Node[]", tables.nodes),
            "slot_names": tables.new("char *[]", [tables.text(name) for name in self.scope.slots]),
            "uninitialized": self._bits(outputs),
        }
        return tables.new("Launches *", row)

    def _bits(self, names: list[str]) -> int:
        return sum(1 << self.scope.slots[name] for name in set(names))

    def _number(self, text: str) -> tuple[int, bool]:
        """Return an expression's node, and whether it is a float."""
        if text not in self._nodes:
            expression = self.scope.read(text)
            self._nodes[text] = self.tables.node(expression), expression.is_float
        return self._nodes[text]

    def _node(self, text: str) -> int:
        return self._number(text)[0]

    def _scratch(self, stored: Row) -> Row:
        return {
            "name": self.tables.text(stored["name"]),
            "dtype": DTYPES[stored["dtype"]].code,
            "shape": self._node(stored["shape"]),
        }

    def _launch(self, stored: Row) -> Row:
        variants = [self._variant(each, stored["written"]) for each in stored["variants"]]
        return {
            "name": self.tables.text(stored["name"]),
            "grid": list(map(self._node, stored["grid"])),
            "variant_count": len(variants),
            "variants": self.tables.new("Variant[]", variants),
        }

    def _variant(self, stored: Row, written: list[str]) -> Row:
        arguments = list(map(self._argument, stored["arguments"]))
        codes = list(map(self._code, stored["codes"]))
        return {
            "condition": self._node(stored["when"]) if stored["when"] else -1,
            "block": list(map(self._node, stored["block"])),
            "shared": self._node(stored["shared"]),
            "cluster": stored.get("cluster", 0),
            "is_cooperative": stored.get("cooperative", False),
            "may_overlap": stored.get("overlap", False),
            "is_narrow": stored.get("narrow", False),
            "fills": self._bits(stored.get("fills", written)),
            "needs": self._bits(stored.get("needs", [])),
            "argument_count": len(arguments),
            "code_count": len(codes),
            "arguments": self.tables.new("LaunchArgument[]", arguments),
            "codes": self.tables.new("GpuCode[]", codes),
        }

    def _argument(self, stored: Row) -> Row:
        text, kind = stored["value"], stored["type"]
        is_slot = kind in ("pointer", "view") or self.scope.kinds.get(text) == "complex"
        node, is_float = (-1, False) if is_slot or kind in _PASSED else self._number(text)
        free = stored.get("free_strides")
        return {
            "text": self.tables.text(text),
            "type": _PASSED.get(kind) or DTYPES[kind].code,
            "bytes": stored.get("bytes", 0),
            "slot": self.scope.slots[text] if is_slot else -1,
            "node": node,
            "is_float": is_float,
            "rank": stored.get("rank", 0),
            "multiple": stored.get("multiple", 1),
            "free_strides": _ALL_AXES if free is None else sum(1 << i for i in free if i >= 0),
            "free_strides_from_end": sum(1 << ~axis for axis in free or () if axis < 0),
        }

    def _code(self, stored: Row) -> Row:
        parts = _image(self.op.gpu_images[stored["image"]])
        self.tables.kept += parts
        return {
            "image": parts[0],
            "symbol": self.tables.text(stored["symbol"]),
            "threads": stored.get("threads", 0),
            "shared_bytes": stored.get("shared", 0),
            "workspace_bytes": stored.get("workspace", 0),
        }
