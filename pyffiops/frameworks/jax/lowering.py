"""Checks a call while it is traced, and turns it into an XLA custom call."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import Any

import jax

from pyffiops.arrays import dtype_names
from pyffiops.calling.op import Op
from pyffiops.core import lib
from pyffiops.devices import DEVICES
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks import inference, splitting
from pyffiops.frameworks.arguments import Place, Values, arrays, map_arrays, seeds, with_arrays
from pyffiops.frameworks.inference import Layout
from pyffiops.frameworks.jax import encoding, primitive, results
from pyffiops.signature import Parameter
from pyffiops.signature.model import ArrayType


@functools.cache
def add_kernels(op: Op) -> None:
    """Let the handler find an op's kernels."""
    plan = op._lasting_plan()
    for number, kernel in enumerate(op.description.kernels):
        key = encoding.kernel_key(op, kernel)
        if kernel.device in DEVICES and not lib.pfo_xla_add_kernel(key, plan, number):
            raise MemoryError(f"{op.full_name}(): out of memory.")


def kind_of(device: Any) -> str:
    """Return our name for the kind of a JAX device."""
    if device.platform != "gpu":
        return str(device.platform)
    return "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"


def likely_devices() -> list[str]:
    """A trace does not know its device, so the handler has the last word on that."""
    return sorted(DEVICES, key=kind_of(jax.devices()[0]).__ne__)


def refuse_narrowing(op: Op, subject: object, dtype: Any) -> None:
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype:
        raise TypeError(
            f"{op.full_name}(): {subject} is {dtype}, which JAX would turn into {narrowed}. Use "
            f'{narrowed}, or set jax.config.update("jax_enable_x64", True).'
        )


@functools.cache
def obstacle(op: Op) -> str | None:
    """Return why an op cannot be a custom call, if it cannot."""
    signature = op.description.signature
    for slot in signature.slots:
        if slot.class_name:
            reason = "is an object, which an XLA program cannot hold"
            fix = ", or on NumPy arrays in a jax.pure_callback"
        elif slot.array and slot.array.dynamic:
            reason = "is Dynamic, but XLA must know every size beforehand"
            fix = ", or write an op that returns a padded array and a count"
        elif slot in signature.outputs and not results.as_array(slot).array:
            reason, fix = f"is {slot.annotation}, which an XLA program cannot return", ""
        else:
            continue
        return (
            f"{op.full_name}(): JAX cannot compile it, because {slot.name} {reason}. Call it "
            f"outside jit, scan and whatever else compiles{fix}."
        )
    return None


def layouts(op: Op, values: Values) -> Values:
    """Return the values with a `Layout` for each array, as the kernel will see it."""
    signature = op.description.signature
    found = map_arrays(signature.parameters, values, lambda a: Layout(a.dtype.name, a.shape))
    halves = [name for name in seeds(signature) if found[name] == Layout("uint32", (2,))]
    return found | dict.fromkeys(halves, Layout("int64", (1,)))


def declared_arrays(parameters: Sequence[Parameter], values: Values) -> tuple[ArrayType, ...]:
    """Return the declaration of each array that is present."""
    return tuple(p.array for p in parameters if p.array for _ in arrays([p], values))


def prepare(
    op: Op,
    values: Values,
    devices: Sequence[str],
    out: tuple[Any, ...] | None = None,
    whole: Container[str] = (),
) -> tuple[Values, bytes]:
    """Check a call whose arrays are `Layout`s. Return its results and the handler's attribute."""
    if reason := obstacle(op):  # of a gradient op or a later build
        raise TypeError(reason)
    for name in seeds(op.description.signature):
        if values[name] is None:
            raise TypeError(
                f"{op.full_name}(): nothing gives it {name}, and XLA cannot draw one. The op that "
                "is called must take that Seed."
            )
    add_kernels(op)
    kernel = inference.choose_kernel(op, values, devices)
    sizes = inference.bind_sizes(op, values, is_dense=True)
    if op.description.signature.needs_shape_function:
        shapes = inference.computed_shapes(op, kernel, values)
    else:
        shapes = inference.stated_shapes(op, sizes)
    known = values | inference.output_layouts(op, kernel, shapes, out)
    returned = {each.name: known[each.name] for each in results.returned(op)}
    return returned, encoding.encode(op, kernel, known, sizes.axis_sizes(), whole)


def emit(
    op: Op,
    values: Values,
    out: tuple[Any, ...] | None,
    source: splitting.Source | None,
    jvp: primitive.Rule,
) -> Values:
    """Run an op as far as JAX is concerned, and return its results."""
    signature = op.description.signature
    for place, array in arrays(signature.parameters, values):
        if not all(isinstance(size, int) for size in array.shape):
            raise TypeError(
                f"{op.full_name}(): {place} has the symbolic shape {array.shape}, but under JAX "
                "an op needs fixed sizes."
            )
    described, devices = layouts(op, values), likely_devices()
    made, encoded = prepare(op, described, devices, out)
    returned, types = results.traced(op), []
    scalars = {output.name for output in results.scalars(op)}
    for place, layout in arrays(returned, made):
        dtype = dtype_names.numpy_dtype(DTYPES[layout.dtype].code)
        if place.name in scalars:
            dtype = jax.dtypes.canonicalize_dtype(dtype)
        refuse_narrowing(op, f"the output {place}", dtype)
        types.append((tuple(layout.shape), dtype))
    declared = declared_arrays(signature.parameters, values), declared_arrays(returned, made)
    operands = [array for _, array in arrays(signature.parameters, values)]
    places = [
        place for place, _ in (*arrays(signature.parameters, values), *arrays(returned, made))
    ]
    derived = None
    if source and not splitting.may_split(op):
        derived = _in_order(splitting.of_derivative(op, described, devices, out, source), places)
    own = functools.partial(_own_batch, op, described, out, places)
    call = primitive.Call(op, encoded, tuple(types), *declared, derived, own, jvp)
    return with_arrays(returned, made, primitive.bind(call, operands))


def _own_batch(
    op: Op, values: Values, out: Any, places: list[Place], operands: Sequence[Any]
) -> primitive.Batch | None:
    """`vmap` may have given the operands more axes than `values` has."""
    if not splitting.may_split(op):
        return None
    values = layouts(op, with_arrays(op.description.signature.parameters, values, operands))
    return _in_order(splitting.check(op, values, likely_devices(), out).split, places)


def _in_order(split: splitting.Split, places: list[Place]) -> primitive.Batch | None:
    if not split.sizes:
        return None
    return primitive.Batch(tuple(split.axes[place] for place in places), split.names)
