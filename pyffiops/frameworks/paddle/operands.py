"""Turns numbers and seeds into tensors before a call, so that autograd saves the very same ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from pyffiops.arrays.dtype_names import name_of
from pyffiops.calling import seeds
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.paddle import arrays, graphs, static

TENSORS = (paddle.Tensor, paddle.pir.Value)


def convert(op: Op, values: Values, like: Any) -> Values:
    """Return the values with a tensor for each array, or raise."""
    signature = op.description.signature
    names, given = arguments.seeds(signature), list(arguments.arrays(signature.parameters, values))
    if not names and all(isinstance(array, paddle.Tensor) for _, array in given):
        return values
    others = [array for place, array in given if place.name not in names]
    like = next((it for it in (like, *others) if isinstance(it, TENSORS)), None)
    values = values | {it: _seed(values[it], f"{op.full_name}(): {it}", like) for it in names}
    if op.description.is_elementwise:
        values = _with_numbers(op, values, like)
    for place, array in arguments.arrays(signature.parameters, values):
        if not isinstance(array, TENSORS):
            raise inference.refuse_non_array(op, place, array, "a tensor", "paddle.to_tensor")
    return values


def _seed(given: Any, subject: str, like: Any) -> Any:
    like = like if isinstance(like, paddle.Tensor) else None
    if given is None:
        return arrays.make_seed(None, like)
    if isinstance(given, TENSORS):
        if given.shape not in ([], [1]) or "int" not in str(name_of(given.dtype)):
            raise TypeError(
                f"{subject} must be one integer, not {name_of(given.dtype)}{list(given.shape)}."
            )
        seed = given.astype("int64").reshape([1])
        return seed if like is None else seed.to(like.place)

    def make() -> Any:
        return arrays.make_seed(seeds.require_number(given, subject), like)

    if paddle.in_dynamic_mode():
        return arrays.draw_seed(subject, given, like) if seeds.is_generator(given) else make()
    rewind = seeds.rewinder(given)
    seeds.require_number(given, subject)  # now, as errors are hard to read once a graph runs
    rewind()
    return static.made_at_each_run(make, [1], "int64")


def _with_numbers(op: Op, values: Values, like: Any) -> Values:
    def as_tensor(number: Any, dtype: str) -> Any:
        if not paddle.in_dynamic_mode():
            return static.made_at_each_run(lambda: paddle.full([], number, dtype), [], dtype)
        tensor = paddle.full([], number, dtype)
        return tensor.to(like.place) if isinstance(like, paddle.Tensor) else tensor

    values, sizes = dict(values), {}
    for parameter in op.description.signature.parameters:
        if parameter.kind != "array" or arguments.is_mutable(parameter):
            continue
        given = values[parameter.name]
        if isinstance(given, np.generic) and (dtype := name_of(given.dtype)):
            values[parameter.name] = as_tensor(given.item(), dtype)
        elif isinstance(given, paddle.pir.Value) and graphs.is_size(given):
            sizes[parameter.name], values[parameter.name] = given, 0
    on_gpu = isinstance(like, paddle.Tensor) and like.place.is_gpu_place()
    device = "rocm" if paddle.is_compiled_with_rocm() else "cuda"
    values = arguments.replace_numbers(op, values, device if on_gpu else "cpu", as_tensor)
    for name, size in sizes.items():  # it cannot be checked for the range of a narrow integer
        dtype = values[name].dtype
        values[name] = size if "int" in str(name_of(dtype)) else size.astype(dtype)
    return values
