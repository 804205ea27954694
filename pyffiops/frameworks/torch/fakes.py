"""What an operator returns for fake and meta tensors. Symbolic sizes stay symbolic."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Container
from typing import Any

import torch

from pyffiops.calling import elementwise
from pyffiops.calling.op import Op
from pyffiops.devices import DEVICES
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import private, schema
from pyffiops.loading.description import Kernel
from pyffiops.signature import Parameter
from pyffiops.signature.arithmetic import UNKNOWN, UndecidedError, is_unknown
from pyffiops.signature.shapes import Arithmetic, Bindings, Size

_GPU = "rocm" if torch.version.hip else "cuda"
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Tensor, schema.TensorFloat)


class _Symbolic(Arithmetic):
    def holds(self, condition: Any) -> bool:
        if isinstance(condition, bool):
            return condition
        from torch.fx.experimental.symbolic_shapes import guard_or_true

        if not guard_or_true(condition):
            return False
        # A size that depends on data is checked when the program runs.
        torch._check(condition)  # type: ignore[no-untyped-call]
        return True

    def is_one(self, size: Size) -> bool:
        if isinstance(size, int):
            return size == 1
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(size == 1)

    def broadcast(self, a: Size, b: Size) -> Size:
        if (isinstance(a, int) and isinstance(b, int)) or self.is_one(a) or self.is_one(b):
            return super().broadcast(a, b)
        from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

        # A size that depends on data may turn out to be 1.
        unknown = [size for size in (a, b) if guard_or_true(size == 1)]
        if not unknown or guard_or_false(a == b):
            return super().broadcast(a, b)
        if len(unknown) == 1:
            return b if unknown[0] is a else a
        # The larger, or 0 if either is. torch 2.10 fails on a maximum of only two such sizes.
        return self.maximum(self.maximum(a, 1), b) * self.minimum(self.minimum(a, 1), b)

    def minimum(self, a: Size, b: Size) -> Size:
        return torch.sym_min(a, b)  # type: ignore[no-untyped-call]

    def maximum(self, a: Size, b: Size) -> Size:
        return torch.sym_max(a, b)  # type: ignore[no-untyped-call]


class _Fixing(_Symbolic):
    def value_of(self, size: Size) -> Any:
        if isinstance(size, torch.SymInt):
            return int(size)
        return float(size) if isinstance(size, torch.SymFloat) else size


def outputs(op: Op, values: Values) -> Values:
    """Check a call as the real one would be, and return empty tensors for its outputs."""
    values = arguments.check_attributes(op, values, _SYMBOLS)
    device = device_of(op, values)
    kernel = inference.choose_kernel(op, values, device_names(op, device))
    shapes = _shapes(op, kernel, values, device)
    layouts = inference.output_layouts(op, kernel, shapes, values.get("out"))

    def empty(output: Parameter, layout: Any, item: int | None = None) -> Any:
        if not isinstance(layout, inference.Layout):
            return layout and [empty(output, each, item) for item, each in enumerate(layout)]
        on_host = (not output.array or output.array.host) and device.type != "meta"
        options: Any = {"dtype": schema.dtype(op, layout.dtype), "device": device}
        options |= {"device": "cpu"} if on_host else {}
        order = _order(op, output, item, layout.shape, values)
        if order == sorted(order):
            return torch.empty(layout.shape, **options)
        return torch.empty_permuted(layout.shape, order, **options)

    return {it.name: empty(it, layouts[it.name]) for it in op.description.signature.outputs}


def device_names(op: Op, device: torch.device) -> list[str]:
    """Name the devices whose kernels may be called. A meta tensor may stand for any."""
    offered = {kernel.device for kernel in op.description.kernels}
    any_device = sorted(DEVICES, key=lambda name: name not in offered)
    return {"cpu": ["cpu"], "cuda": [_GPU]}.get(device.type, any_device)


def device_of(op: Op, values: Values) -> torch.device:
    found, has_meta = [], False
    if values.get("device") is not None:
        found.append(("device", torch.empty(0, device=values["device"]).device))
    for parameter in op.description.signature.parameters:
        for place, tensor in arguments.arrays([parameter], values):
            if not (parameter.array and parameter.array.host):
                found.append((str(place), tensor.device))
            elif tensor.device.type == "meta":
                has_meta = True
            elif tensor.device.type != "cpu":
                raise ValueError(
                    f"{op.full_name}(): {place} must be in host memory, but is on {tensor.device}. "
                    f"Move it: {place}.cpu()."
                )
    for label, device in found:
        if device != found[0][1]:
            raise ValueError(
                f"{op.full_name}(): {found[0][0]} is on {found[0][1]}, but {label} is on {device}. "
                "Move the arrays to the same device."
            )
    return torch.device("meta") if has_meta else found[0][1] if found else torch.device("cpu")


def _order(
    op: Op, output: Parameter, item: int | None, shape: tuple[Size, ...], values: Values
) -> list[int]:
    """Return the output's axes, the slowest first."""
    axes = list(range(len(shape)))
    if output.array and output.array.fortran:
        return axes[::-1]
    signature = op.description.signature
    if op.description.is_elementwise:
        tensors = [it for _, it in arguments.arrays(signature.parameters, values)]
    else:
        model = signature.ordered_like(output)
        found = arguments.arrays([model] if model else [], values)
        tensors = [it for place, it in found if place.item == item]
    if not tensors or len(shape) < 2:
        return axes
    layouts: Any = shape, [(tuple(it.shape), it.stride()) for it in tensors]
    if any(isinstance(size, torch.SymInt) for size in shape):
        from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

        if free_unbacked_symbols(shape):  # dense strides keep their order at any size above 1
            layouts = private.pytree.tree_map(lambda it: private.with_symbols_as(it, 7), layouts)
    return list(elementwise.output_order(*layouts))


def bind_sizes(op: Op, values: Values, arithmetic: Arithmetic | None = None) -> Bindings:
    """Check the shapes. A condition on a float that is in a tensor waits for the real call."""
    floats = (p for p in op.description.signature.parameters if "float" in (p.item_kind, p.number))
    hidden = {p.name: schema.map_held(p, values[p.name], lambda _: UNKNOWN) for p in floats}
    return inference.bind_sizes(op, values | hidden, arithmetic or _Symbolic())


def _stated_shapes(op: Op, values: Values) -> tuple[Bindings, list[Any]]:
    """Where symbols cannot give a size exactly, it is a new symbol, or else they are fixed."""
    with contextlib.suppress(UndecidedError):
        shapes = inference.stated_shapes(op, sizes := bind_sizes(op, values))
        is_known = not is_unknown(*private.pytree.tree_leaves(shapes))
        if is_known or _admits_new_sizes(sizes.arguments):
            return sizes, shapes
    sizes = bind_sizes(op, values, _Fixing())
    return sizes, inference.stated_shapes(op, sizes)


def _shapes(op: Op, kernel: Kernel, values: Values, device: torch.device) -> list[Any]:
    signature, operators = op.description.signature, {"dynamic", "_"}
    sizes, shapes = _stated_shapes(op, values)
    # A shape function cannot run on symbols, so the axes that it sets become new ones.
    if signature.needs_shape_function and not _admits_new_sizes(sizes.arguments):
        shapes, operators = inference.computed_shapes(op, kernel, values), {"dynamic"}
    chosen: dict[tuple[str, int | None], Size] = {}

    def new_size(output: Parameter, item: int | None, axis: Any) -> Size:
        if axis is UNKNOWN or axis.operator == "_":
            return torch.library.get_ctx().new_dynamic_size()
        if device.type == "meta" and private.active_fake_mode() is None:
            raise TypeError(
                f"{op.full_name}(): the size of {output.name} depends on data, which meta tensors "
                "lack. Use real tensors, torch.compile or torch.export."
            )
        if (axis.value, item) not in chosen:
            chosen[axis.value, item] = torch.library.get_ctx().new_dynamic_size()
        return chosen[axis.value, item]

    def complete(output: Parameter, shape: Any, item: int | None = None) -> Any:
        if not (output.array and isinstance(shape, tuple)):
            return shape and [complete(output, each, item) for item, each in enumerate(shape)]
        left_open = (axis for axis in sizes.output_axes(output, item) if axis.operator in operators)
        return tuple(
            new_size(output, item, size or next(left_open))
            if size is None or size is UNKNOWN
            else size
            for size in shape
        )

    out = values.get("out") or [None] * len(shapes)
    return [
        None if given is False else complete(output, shape)
        for output, shape, given in zip(signature.outputs, shapes, out, strict=True)
    ]


def _admits_new_sizes(shapes_and_attributes: Any) -> bool:
    for size in private.pytree.tree_leaves(shapes_and_attributes):
        if isinstance(size, torch.SymInt):
            return private.admits_new_sizes(size)
    return False


def note_call(node: Any, build: str, arrays: Container[Any]) -> None:
    """Correct what torch's caches assume of a call, which is `node` in Dynamo's graph.

    `arrays` has the positions and keywords at which a float becomes a tensor.
    """
    # The caches know an operator by its name, which a later build of an installed plugin shares.
    if (tag := f" pyffiops:{build}") not in torch.compiler.config.cache_key_tag:
        torch.compiler.config.cache_key_tag += tag

    def fixed(key: Any, value: Any) -> Any:
        return torch.fx.node.map_arg(value, _fix_zero if key in arrays else _fix_float)

    node.args = tuple(itertools.starmap(fixed, enumerate(node.args)))
    node.kwargs = {key: fixed(key, value) for key, value in node.kwargs.items()}
    if _has_zero((node.args, node.kwargs)):  # Dynamo's guards take -0.0 for 0.0
        private.guard_spelling(_has_zero)


def _has_zero(value: Any) -> bool:
    numbers = (it for it in private.pytree.tree_leaves(value) if type(it) in (float, complex))
    return any(it.real == 0 or (type(it) is complex and it.imag == 0) for it in numbers)


def _fix_zero(node: torch.fx.Node) -> Any:
    """torch may yet make a constant of the float, and would lose the sign of a zero."""
    value = node.meta.get("example_value")
    is_zero = isinstance(value, torch.SymFloat) and private.example_of(value) == 0
    return _fix_float(node) if is_zero else node


def _fix_float(node: torch.fx.Node) -> Any:
    """A float reaches the operator as a constant, but AOTAutograd's cache key would miss that."""
    value = node.meta.get("example_value")
    if not isinstance(value, torch.SymFloat):
        return node
    return math.copysign(float(value), private.example_of(value))  # sympy has only one zero
