"""Works out what a call would return, from its arrays' dtypes and shapes alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyffiops.arrays import dtype_names
from pyffiops.calling import messages
from pyffiops.calling.op import Op
from pyffiops.devices import DEVICES
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks.arguments import Place, Values, arrays, is_number, map_arrays
from pyffiops.loading.description import Kernel
from pyffiops.signature.arithmetic import UndecidedError
from pyffiops.signature.model import MAX_AXES
from pyffiops.signature.shapes import Arithmetic, Bindings

SCALAR_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}


class Layout(NamedTuple):
    """An array without its data."""

    dtype: str
    shape: tuple[Any, ...]
    """With None for a size that only the plugin can know."""


def fitting_kernels(op: Op, values: Values) -> list[Kernel]:
    """Return the kernels for these dtypes, on every device."""
    parameters, kernels = op.description.signature.parameters, list(op.description.kernels)
    for parameter in parameters:
        variable, declared = parameter.variable, parameter.array
        if variable and values[parameter.name] is None and parameter.default_variable:
            followed = parameter.default_variable
            kernels = [k for k in kernels if k.dtypes[variable] == k.dtypes[followed]]
        elif variable and values[parameter.name] is not None:
            name = dtype_names.name_of(values[parameter.name])
            kernels = [k for k in kernels if k.dtypes[variable] == name]
        elif declared:
            for name in {dtype_names.name_of(a.dtype) for _, a in arrays([parameter], values)}:
                kernels = [k for k in kernels if declared.dtype_in(k.dtypes) == name]
    return kernels


def choose_kernel(op: Op, values: Values, devices: Sequence[str]) -> Kernel:
    """Return the kernel for these dtypes, on the first of `devices` that has one."""
    fitting, parameters = fitting_kernels(op, values), op.description.signature.parameters
    for kernel in (k for device in devices for k in fitting if k.device == device):
        return kernel
    offered = [k for device in devices for k in op.description.kernels if k.device == device]
    described = map_arrays(parameters, values, lambda a: (a, _code(a.dtype), a.shape))
    for parameter in (p for p in parameters if p.variable):
        given = values[parameter.name]
        described[parameter.name] = 0 if given is None else _code(given)
    messages.no_kernel(op, DEVICES[offered[0].device if offered else devices[0]], described)


def _code(dtype: object) -> int:
    name = dtype_names.name_of(dtype)
    return DTYPES[name].code if name else 0


def bind_sizes(
    op: Op, values: Values, arithmetic: Arithmetic | None = None, *, is_dense: bool = False
) -> Bindings:
    """Check the inputs' shapes. Unless the call `is_dense`, strides are checked when it runs."""
    signature = op.description.signature
    shapes = map_arrays(signature.parameters, values, lambda array: tuple(array.shape))
    try:
        for place, shape in arrays(signature.parameters, shapes):
            if len(shape) > MAX_AXES:
                raise ValueError(f"{place} has {len(shape)} axes, and the limit is {MAX_AXES}.")
        return Bindings(signature, shapes, arithmetic, None if is_dense else dict.fromkeys(shapes))
    except (ValueError, UndecidedError) as error:
        raise type(error)(f"{op.full_name}(): {error}") from None


def stated_shapes(op: Op, sizes: Bindings) -> list[Any]:
    """Return the output shapes, with `None` for each axis that the plugin sets.

    An output that is absent, or is no array, is `None` itself.
    """
    try:
        return sizes.output_shapes()
    except (ValueError, UndecidedError) as error:
        raise type(error)(f"{op.full_name}(): {error}") from None


def switched_off(op: Op, values: Values) -> list[str]:
    """Name the outputs whose conditions are surely false. An invalid call has none."""
    outputs = [output for output in op.description.signature.outputs if output.switch]
    try:
        sizes = bind_sizes(op, values) if outputs else None
        return [output.name for output in outputs if sizes and sizes.is_switched_off(output)]
    except (ValueError, UndecidedError):
        return []


def computed_shapes(op: Op, kernel: Kernel, values: Values) -> list[Any]:
    """Return the output shapes by running the shape function, which fixes any symbolic size."""

    def stand_in(array: Any) -> Any:
        element = np.zeros((), dtype_names.numpy_dtype(_code(array.dtype)))
        shape = [int(size) for size in array.shape]
        if not op.description.signature.reads_strides:
            return np.broadcast_to(element, shape)
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        strides = [int(step) * element.itemsize for step in getattr(array, "stride", dense.copy)()]
        bits = element.view(f"V{element.itemsize}")  # nothing reads beyond it
        return np.lib.stride_tricks.as_strided(bits, shape, strides).view(element.dtype)

    parameters = op.description.signature.parameters
    concrete = map_arrays(parameters, values, stand_in)
    for parameter in parameters:
        if values[parameter.name] is None:
            continue
        if parameter.kind == "int" or (
            parameter.number == "int" and is_number(parameter, values[parameter.name])
        ):
            concrete[parameter.name] = int(values[parameter.name])
        elif parameter.kind == "list[int]":
            concrete[parameter.name] = [int(item) for item in values[parameter.name]]
    return [_marking_unknown(shape) for shape in op._shapes_on(kernel.device, **concrete)]


def _marking_unknown(shape: Any) -> Any:
    if not isinstance(shape, tuple):
        return shape and [_marking_unknown(item) for item in shape]
    return tuple(None if size < 0 else size for size in shape)


def output_layouts(
    op: Op, kernel: Kernel, shapes: list[Any], out: tuple[Any, ...] | None = None
) -> Values:
    """Return a `Layout`, or a list of them, for each output. `out` is that of `Values`.

    A scalar's has no axes. An object, and an output that is absent, have None.
    """
    layouts: Values = {}
    outputs = op.description.signature.outputs
    for output, shape, given in zip(outputs, shapes, out or [None] * len(outputs), strict=True):
        if op.description.signature.is_open_list(output):
            raise TypeError(
                f"{op.full_name}(): only its kernel knows the length of {output.name}, so the call "
                "cannot be traced or put off. Call it on arrays whose values are at hand."
            )
        if output.kind in SCALAR_DTYPES:
            layouts[output.name] = Layout(SCALAR_DTYPES[output.kind], ())
        elif not output.array or shape is None or given is False:
            layouts[output.name] = None
        elif output.is_list:
            dtype = output.array.dtype_in(kernel.dtypes)
            layouts[output.name] = [Layout(dtype, item) for item in shape]
        else:
            layouts[output.name] = Layout(output.array.dtype_in(kernel.dtypes), shape)
    return layouts


def refuse_non_array(op: Op, place: Place, given: object, wanted: str, fix: str) -> TypeError:
    for parameter in op.description.signature.parameters:
        if parameter.name == place.name and parameter.number:
            wanted = f"{'an' if parameter.number == 'int' else 'a'} {parameter.number} or {wanted}"
    return TypeError(
        f"{op.full_name}(): {place} must be {wanted} here, not {type(given).__name__}. "
        f"Convert it first: {fix}({place})."
    )
