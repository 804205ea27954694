"""Adds a call to a Dask graph: a task for each chunk of its batch axes, or one for all of it."""

from __future__ import annotations

import math
import operator
import uuid
from typing import Any

import dask
import dask.array
import numpy as np

from pyffiops.arrays import dtype_names, kinds
from pyffiops.calling import elementwise, seeds
from pyffiops.calling.op import Op
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks import arguments, inference, splitting
from pyffiops.frameworks.arguments import Place, Values
from pyffiops.frameworks.inference import Layout
from pyffiops.frameworks.splitting import Axes
from pyffiops.frameworks.ufuncs import adapter as ufuncs
from pyffiops.signature.model import CALL_KEYWORDS

da: Any = dask.array  # little of it has annotations
_UNKNOWN = 2**31 - 1
"""Stands for a size that Dask does not know, as after a boolean mask."""


def take_over(reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op.description.is_elementwise and any(map(_is_labelled, (*args, *kwargs.values()))):
        return ufuncs.take_over(reason, op, args, kwargs)
    out, stream, like = (kwargs.pop(name, None) for name in CALL_KEYWORDS)
    _refuse_what_cannot_wait(reason, op, stream, like)
    signature = op.description.signature
    out = arguments.read_skipped(op, out, "a call on Dask arrays is lazy")
    values = arguments.check_attributes(op, arguments.match(op, args, kwargs))
    values |= {name: _seed(op, name, values[name]) for name in arguments.seeds(signature)}
    given = dict(arguments.arrays(signature.parameters, values))
    arrays = {
        place: _as_dask(op, place, it)
        for place, it in given.items()
        if place.name not in arguments.seeds(signature)
        and not (op.description.is_elementwise and elementwise.is_number(it))
    }
    like = next(it._meta for it in given.values() if isinstance(it, da.Array))
    device = "cuda" if hasattr(like, "__cuda_array_interface__") else "cpu"
    described = dict.fromkeys(arguments.seeds(signature), Layout("int64", (1,)))
    layouts = [_layout(arrays[at]) if at in arrays else it for at, it in given.items()]
    described = arguments.with_arrays(signature.parameters, values, layouts) | described
    described = arguments.replace_numbers(op, described, device, lambda _, dtype: Layout(dtype, ()))
    outputs, split = _check(op, described, arrays, device, out)
    made = {at: it for at, it in splitting.layouts(op, described, outputs) if at not in given}
    # The task must not hold the arrays, or every worker would be sent all of their graphs.
    others = [None if place in arrays else it for place, it in given.items()]
    task = _Task(op, arguments.with_arrays(signature.parameters, values, others), out, split)
    task.inputs, task.outputs = list(arrays), list(made)
    found = _add_tasks(task, arrays, made, like)
    return arguments.as_result(op, arguments.filled(outputs, found))


def _is_labelled(value: Any) -> bool:
    return not isinstance(value, da.Array) and kinds.overrides_ufuncs(type(value))


def _refuse_what_cannot_wait(reason: str, op: Op, stream: Any, like: Any) -> None:
    """Dask may run a task at any time, anywhere, and more than once."""
    signature, lazy = op.description.signature, f"{reason}, so the call is lazy"
    if stream is not None or like is not None:
        raise TypeError(f"{lazy}, and takes neither stream= nor like=.")
    if "random" in op.description.traits:
        raise TypeError(
            f"{lazy}, but the op is PFO_RANDOM, and would draw other numbers each time that its "
            "result is computed. Give the op a Seed instead, or call .compute() first."
        )
    for parameter in signature.parameters:
        if arguments.is_mutable(parameter) or parameter.mutable_object:
            raise ValueError(f"{lazy}, and cannot write {parameter.name}. Call .compute() first.")
    for output in signature.outputs:
        is_array = output.array or output.kind in inference.SCALAR_DTYPES
        if not is_array or signature.is_open_list(output):
            raise TypeError(
                f"{lazy}, but {output.name} is {output.annotation}, which no Dask array can hold. "
                "Call .compute() first, or use dask.delayed(op)."
            )
    if not signature.outputs:
        raise TypeError(f"{lazy}, but the op has no outputs to compute. Call .compute() first.")


def _seed(op: Op, name: str, given: Any) -> int:
    """It is drawn now, so that the array has the same values whenever it is computed."""
    return seeds.require_number(np.random if given is None else given, f"{op.full_name}(): {name}")


def _as_dask(op: Op, place: Place, array: Any) -> Any:
    if isinstance(array, da.Array):
        if not isinstance(array._meta, np.ma.MaskedArray):
            return array
        raise TypeError(
            f"{op.full_name}(): {place} is a masked array, and a kernel would ignore its mask. "
            f"Choose what the masked elements hold: dask.array.ma.filled({place}, value)."
        )
    if not (isinstance(array, np.generic) or kinds.reader_of(type(array)) == "numpy"):
        wanted = "a Dask array or a plain NumPy array"
        raise inference.refuse_non_array(op, place, array, wanted, "dask.array.asarray")
    return da.from_array(np.asarray(array), chunks=-1)  # which copies it


def _layout(array: Any) -> Layout:
    shape = tuple(_UNKNOWN if math.isnan(size) else int(size) for size in array.shape)
    return Layout(array.dtype.newbyteorder("=").name, shape)


def _check(
    op: Op, described: Values, arrays: dict[Place, Any], device: str, out: Any
) -> splitting.Checked:
    """A size may be unknown if it is of a batch axis. Each task then checks its own chunks."""
    unknown = [
        (place, axis)
        for place, array in arrays.items()
        for axis, size in enumerate(array.shape)
        if math.isnan(size)
    ]
    try:
        checked = splitting.check(op, described, [device], out)
        unknown = [(at, axis) for at, axis in unknown if checked.split.axes[at][axis] is None]
    except ValueError:
        if not unknown:
            raise
    for place, axis in unknown:
        raise ValueError(
            f"{op.full_name}(): the call cannot be checked, because Dask does not know the size of "
            f"axis {axis} of {place}. Call {place}.compute_chunk_sizes() first."
        )
    return checked


class _Task:
    """Calls the op on one chunk of each array, and returns a tuple of arrays."""

    def __init__(self, op: Op, values: Values, out: Any, split: splitting.Split) -> None:
        self.op, self.values, self.out, self.split = op, values, out, split
        self.inputs: list[Place] = []
        self.outputs: list[Place] = []
        objects = [p.name for p in op.description.signature.parameters if p.class_name]
        self.versions = {name: getattr(values[name], "_version", None) for name in objects}
        self.nonce = uuid.uuid4().hex if objects else ""

    def __dask_tokenize__(self) -> tuple[str, ...]:
        build = self.op.library.__image__.digest
        return build, self.op.__name__, repr((self.values, self.inputs, self.out)), self.nonce

    def __call__(self, *chunks: Any) -> tuple[Any, ...]:
        parameters = self.op.description.signature.parameters
        values = arguments.map_arrays(parameters, self.values, lambda it: it)
        sizes: dict[int, int] = {}
        for place, chunk in zip(self.inputs, chunks, strict=True):
            if place.item is None:
                values[place.name] = chunk
            else:
                values[place.name][place.item] = chunk
            for axis, size in zip(self.split.axes[place], chunk.shape, strict=True):
                if axis is not None and sizes.setdefault(axis, size) != size:
                    raise ValueError(
                        f"{self.op.full_name}(): a chunk of {place} has {size} items where another "
                        f"array's has {sizes[axis]}. Call .compute_chunk_sizes() on both first."
                    )
        out = self.out[0] if self.out and len(self.out) == 1 else self.out
        made = arguments.from_result(self.op, self.op(**values, out=out))
        for name, version in self.versions.items():
            if getattr(values[name], "_version", None) != version:
                raise RuntimeError(
                    f"{self.op.full_name}(): an op has changed {name} since this lazy call was "
                    "made. Compute the result first, or use another object."
                )
        found = (place.get(made) for place in self.outputs)
        return tuple(it if hasattr(it, "shape") else np.asarray(it) for it in found)


def _add_tasks(
    task: _Task, arrays: dict[Place, Any], made: dict[Place, Layout], like: Any
) -> dict[Place, Any]:
    def index(place: Place) -> tuple[Any, ...]:
        """Any axis but a batch axis has a name of its own, so Dask joins its chunks."""
        axes = task.split.axes[place]
        return tuple(f"{place}:{i}" if axis is None else f"{axis}" for i, axis in enumerate(axes))

    def operand(place: Place) -> Any:
        """The elements of a `Shape` argument need not be computed."""
        array = _gathered(arrays[place], task.split.axes[place])
        return da.empty_like(array) if place.name in unread else array

    parameters = task.op.description.signature.parameters
    unread = {p.name for p in parameters if p.array and p.array.shape_only}
    batch = tuple(map(str, range(len(task.split.sizes))))
    indexed = [part for place in arrays for part in (operand(place), index(place))]
    nothing = np.empty((0,) * len(batch), object)
    name = task.op.full_name
    tuples = da.blockwise(task, batch, *indexed, concatenate=True, meta=nothing, token=name)
    found = {}
    for number, (place, layout) in enumerate(made.items()):
        new_axes = {
            axis: math.nan if size is None else size
            for axis, size in zip(index(place), layout.shape, strict=True)
            if axis not in batch
        }
        dtype = dtype_names.numpy_dtype(DTYPES[layout.dtype].code)
        meta = np.empty_like(like, dtype, shape=(0,) * len(layout.shape))
        options = {"new_axes": new_axes, "meta": meta, "token": f"{name}.{place.name}"}
        picked = tuples, batch, number, None
        found[place] = da.blockwise(operator.getitem, index(place), *picked, **options)
    return found


def _gathered(array: Any, axes: Axes) -> Any:
    """Join the chunks of all but the batch axes, and shorten those if a chunk would get large."""
    whole = {i: -1 for i, axis in enumerate(axes) if axis is None}
    if all(array.numblocks[i] == 1 for i in whole):
        return array
    joined = array.rechunk(whole)
    limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    largest = max(math.prod(array.chunksize), limit // array.itemsize)
    if math.prod(joined.chunksize) > largest:
        return array.rechunk(dict.fromkeys(range(array.ndim), "auto") | whole)
    return joined
