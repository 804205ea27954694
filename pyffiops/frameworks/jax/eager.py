"""Makes a plain call on arrays that are not traced, for Python numbers, objects and `Dynamic`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.arrays import dtype_names, kinds
from pyffiops.arrays.device_array import to_device
from pyffiops.calling.op import Op
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.jax import lowering, results
from pyffiops.signature.model import ArrayType


class _Lent:
    """A JAX array that does not send its call back to JAX."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def call(op: Op, values: Values, out: tuple[Any, ...] | None, device: Any) -> Values:
    """Return an op's results. Its `Mut` arrays are copied first."""
    signature = op.description.signature
    _refuse_narrow_outputs(op, values, out)
    device = device or _default_device(op)
    given = dict(values)
    for parameter in signature.parameters:
        if declared := parameter.array:
            found = [_lend(a, declared, device) for _, a in arguments.arrays([parameter], values)]
            given |= arguments.with_arrays([parameter], values, found)
    keywords = {} if out is None else {"out": out if len(out) > 1 else out[0]}
    if device.platform != "cpu":
        keywords["like"] = _Lent(jnp.zeros(1, device=device))
    made = given | arguments.from_result(op, op(**given, **keywords))

    def as_jax(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return jax.device_put(array, device)
        if array.strides or not array.size:  # JAX's arrays are row-major, and need real memory
            return jax.device_put(array.numpy(), device)
        return jnp.from_dlpack(array)

    return arguments.map_arrays(results.returned(op), made, as_jax)


def _default_device(op: Op) -> Any:
    (device,) = jnp.zeros(()).devices()
    has_kernel = any(kernel.device == lowering.kind_of(device) for kernel in op.description.kernels)
    return device if has_kernel else jax.devices("cpu")[0]


def _lend(array: Any, declared: ArrayType, device: Any) -> Any:
    if declared.seed:
        return int(np.array(array).view(np.int64)[0])
    if declared.host or device.platform == "cpu":
        order: Any = "F" if declared.fortran else "C"
        return np.array(array, order=order) if declared.mutable else np.asarray(array)
    if not declared.mutable:
        return _Lent(jax.device_put(array, device))
    name = f"{lowering.kind_of(device)}:{device.local_hardware_id}"
    if not declared.fortran:
        return to_device(np.asarray(array), name)
    return kinds.permuted(to_device(np.asarray(array).T, name), tuple(range(array.ndim))[::-1])


def _refuse_narrow_outputs(op: Op, values: Values, out: tuple[Any, ...] | None) -> None:
    """This comes before the call, which may change an object."""
    outputs = op.description.signature.outputs
    absent = inference.switched_off(op, lowering.layouts(op, values))
    for kernel in inference.fitting_kernels(op, lowering.layouts(op, values))[:1]:
        for output, given in zip(outputs, out or [None] * len(outputs), strict=True):
            if output.array and given is None and output.name not in absent:
                dtype = dtype_names.numpy_dtype(DTYPES[output.array.dtype_in(kernel.dtypes)].code)
                lowering.refuse_narrowing(op, f"the output {output.name}", dtype)
