"""Turns what is given for an op's arrays into what JAX takes: seeds and numbers too."""

from __future__ import annotations

import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.arrays import dtype_names
from pyffiops.calling.op import Op
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.arguments import Place, Values
from pyffiops.frameworks.jax import internals, lowering, seeds

_ALIGNMENT = 64
"""XLA takes a NumPy array on such a boundary as it is, and copies any other."""

_traced_copies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By the id of the original, so that a program that uses a constant twice holds it once."""


def convert(op: Op, values: Values) -> Values:
    """Return the values with a JAX or NumPy array for each array. A seed is `uint32[2]`."""
    signature = op.description.signature
    values = values | {
        name: seeds.as_halves(values[name], f"{op.full_name}(): {name}", name)
        for name in arguments.seeds(signature)
    }
    if op.description.is_elementwise:
        values = _with_numbers(op, values)
    on_host = [p for p in signature.parameters if p.array and p.array.host]
    values |= arguments.map_arrays(on_host, values, _without_device)
    found = [_array(op, *each) for each in arguments.arrays(signature.parameters, values)]
    return arguments.with_arrays(signature.parameters, values, found)


def device_of(arrays: list[Any]) -> Any:
    """Return the device that an eager call will run on, or None if only JAX can tell."""
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return None
    own = [array for array in arrays if isinstance(array, jax.Array)]
    own.sort(key=lambda array: not array.committed)
    return next(iter(own[0].devices())) if own else None


def snapshot(array: Any) -> Any:
    """Copy a NumPy array, which its owner may change before XLA or a backward pass reads it."""
    if not isinstance(array, np.ndarray):
        return array
    if internals.innermost_trace() is None:
        return _copy(array)
    copy = _traced_copies.get(id(array))
    if copy is None or _content(copy) != _content(array):
        copy = _traced_copies[id(array)] = _copy(array)
    return copy


def _content(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _copy(array: Any) -> Any:
    if array.nbytes < 2**15:  # a second copy costs less than aligning the first
        return array.copy()
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy


def _without_device(array: Any) -> Any:
    """A `Host` array has no say in where the call runs."""
    is_placed = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return np.asarray(array) if is_placed else array


def _array(op: Op, place: Place, array: Any) -> Any:
    if isinstance(array, jax.Array):
        return array
    if not isinstance(array, (np.ndarray, np.generic)) or isinstance(array, np.ma.MaskedArray):
        raise inference.refuse_non_array(
            op, place, array, "a JAX or NumPy array", "jax.numpy.asarray"
        )
    native = np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="))
    lowering.refuse_narrowing(op, place, native.dtype)
    return native


def _with_numbers(op: Op, values: Values) -> Values:
    kernels = op.description.kernels
    device = next((d for d in lowering.likely_devices() for k in kernels if k.device == d), "cpu")

    def as_array(number: Any, name: str) -> Any:
        """Numbers alone would take 64 bits, which JAX may lack."""
        narrow = jax.dtypes.canonicalize_dtype(_numpy_dtype(name))
        has_kernel = any(narrow.name in kernel.dtypes.values() for kernel in kernels)
        return np.array(number, narrow if has_kernel else _numpy_dtype(name))

    return arguments.replace_numbers(op, _with_traced_numbers(op, values), device, as_array)


def _with_traced_numbers(op: Op, values: Values) -> Values:
    """`jit` makes a number a weakly typed array, so such an array follows the others as well."""
    parameters = op.description.signature.parameters
    declared = {p.name: p.array for p in parameters if p.array and hasattr(values[p.name], "dtype")}
    weak = [name for name in declared if getattr(values[name], "weak_type", False)]
    floats = [name for name in weak if jnp.issubdtype(values[name].dtype, jnp.inexact)]
    bound = {
        declared[name].dtype: dtype
        for name in (*floats, *(name for name in declared if name not in weak))  # the last wins
        if declared[name].is_generic and not declared[name].derived
        if (dtype := dtype_names.name_of(values[name].dtype))
    }
    values = dict(values)
    for name in weak:
        wanted = declared[name].dtype_in(bound)
        # Only to floats, because an integer that is traced cannot be checked for its range.
        if wanted in DTYPES and wanted.startswith(("float", "bfloat", "complex")):
            target = jax.dtypes.canonicalize_dtype(_numpy_dtype(wanted))
            if not jnp.iscomplexobj(values[name]) or wanted.startswith("complex"):
                values[name] = values[name].astype(target)
    return values


def _numpy_dtype(name: str) -> Any:
    return dtype_names.numpy_dtype(DTYPES[name].code)
