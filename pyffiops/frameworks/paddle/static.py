"""Adds an op to a static graph, as a node that calls it when the graph runs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import paddle

from pyffiops.arrays.dtype_names import name_of
from pyffiops.calling.op import Op
from pyffiops.devices import DEVICES
from pyffiops.frameworks import arguments, gradients, inference, recurrence, saving
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.inference import Layout
from pyffiops.frameworks.paddle import arrays, eager, graphs, private, static_marks, written
from pyffiops.frameworks.tape import RecordedCall
from pyffiops.signature.arithmetic import UNKNOWN

_numbers = itertools.count()
"""Paddle knows a node's function by its name, and would merge two random calls that shared one."""


def run(op: Op, values: Values) -> Values:
    """Return the outputs, as values of the graph."""
    gradient = eager.gradient_for(op, values)
    if gradient is None:
        _prepare_writes(op, values)
        return _add_node(op, values)
    for parameter in filter(arguments.is_mutable, gradient.op.description.signature.parameters):
        if any(gradient.takes.get(parameter.name) == saved.name for saved in gradient.saved):
            raise TypeError(
                f"{op.full_name}(): its gradient op writes {parameter.name}, of which a static "
                "graph saves only a copy. Leave out full_graph=True."
            )
    # Any two inputs of a graph may be one tensor when it runs.
    values = saving.copy_overwritten(op, gradient, values, lambda *_: True, paddle.clone)
    _prepare_writes(op, values)
    refusal = static_marks.note(op, values)
    inputs = dict(arguments.arrays(op.description.signature.parameters, values))
    record = RecordedCall(op, gradient, values, list(inputs), _add_node)
    needed = [not value.stop_gradient for value in inputs.values()]
    context, new_values = private.new_static_context(), written.without_gradient(op, values)
    # Only when the graph runs is it known whether an unknown size is 1, and so was broadcast.
    unsure = {
        place: value
        for place, value in inputs.items()
        if eager.broadcasts(record) and not value.stop_gradient and -1 in value.shape
    }

    def forward(context: Any, *_inputs: Any) -> list[Any]:
        outputs, copies = _add_pure_node(op, values)
        results, saved, _ = record.record(outputs)
        context.save_for_backward(*saved, *map(paddle.shape, unsure.values()))
        return [*results, *copies]

    def backward(context: Any, *given: Any) -> list[Any]:
        if refusal:
            raise TypeError(refusal)
        for place, value in new_values.items():
            if graphs.reaches_a_gradient(value, earlier_readers[place]):
                raise TypeError(recurrence.refusal(((op,), place)))
        saved = context.saved_tensor()
        found = record.backward(saved, given.__getitem__, needed)
        shapes = dict(zip(unsure, saved[len(saved) - len(unsure) :], strict=True))
        for index, (place, value) in enumerate(inputs.items()):
            if found[index] is not None and place in shapes:
                found[index] = _summing_node(found[index], shapes[place], value)
            elif eager.broadcasts(record):
                found[index] = gradients.summed(found[index], value.shape)
        pairs = zip(found, inputs.values(), strict=True)
        return [it if it is None else _shaped_like(it, value) for it, value in pairs]

    results = paddle.static.nn.static_pylayer(
        functools.partial(forward, context),
        [*inputs.values()],
        functools.partial(backward, context),
    )
    # Paddle's threads would not order a write inside the layer with other uses of the array.
    results = results if isinstance(results, list) else [results]
    count = len(results) - len(arguments.mutated(op, values))
    _assign_back(op, values, results[count:])
    earlier_readers = {place: graphs.readers(value) for place, value in new_values.items()}
    outputs = record.named(results[:count])
    for _, value in arguments.arrays(gradient.outputs, outputs):
        value.stop_gradient = False
    return outputs


def _prepare_writes(op: Op, values: Values) -> None:
    for label, value in arguments.mutated(op, values).items():
        if graphs.shares_memory(value):
            raise TypeError(
                f"{op.full_name}(): {label} is written, but shares its memory through detach(), "
                "which a static graph cannot follow. Detach a clone, or write under no_grad."
            )
        if graphs.is_differentiated(value):
            raise TypeError(
                f"{op.full_name}(): {label} is written, which would cut the graph's gradient "
                "through its old value. Write to its detach().clone(), or outside the graph."
            )
        graphs.read_copies(value, _copy)


def _copy(value: Any) -> Any:
    """Unlike a `clone`, it is never merged with another copy of the value."""
    declared = paddle.static.MetaTensor(shape=value.shape, dtype=value.dtype)
    return _node(paddle.clone, [value], [declared])[0]


def made_at_each_run(make: Callable[[], Any], shape: list[int], dtype: str) -> Any:
    """Return a draw, or an exact constant: a graph's own round integers and lose a zero's sign."""
    declared = paddle.static.MetaTensor(shape=shape, dtype=arrays.dtype(dtype))
    return _node(lambda _: make(), [paddle.zeros([1])], [declared])[0]


def _summing_node(gradient: Any, shape: Any, like: Any) -> Any:
    declared = paddle.static.MetaTensor(shape=like.shape, dtype=gradient.dtype)

    def call(gradient: Any, shape: Any) -> Any:
        return gradients.summed(gradient, shape.tolist()).clone()

    return _node(call, [gradient, shape], [declared])[0]


def _node(call: Callable[..., Any], inputs: list[Any], declared: list[Any]) -> list[Any]:
    name = f"pyffiops_{next(_numbers)}"
    results = private.python_op(name, call, lambda *_: _one_or_all(declared), inputs, len(declared))
    for result in results:
        result.stop_gradient = True
    return results


def _shaped_like(gradient: Any, value: Any) -> Any:
    """Paddle wants the same sizes to be unknown in both."""
    if gradient.shape != value.shape:
        gradient.set_type(value.type())
    return gradient


def _flat(op: Op, outputs: Values) -> list[Any]:
    return [it for _, it in arguments.arrays(op.description.signature.outputs, outputs)]


def _add_node(op: Op, values: Values) -> Values:
    outputs, copies = _add_pure_node(op, values)
    _assign_back(op, values, copies)
    return outputs


def _assign_back(op: Op, values: Values, copies: list[Any]) -> None:
    for value, copy in zip(arguments.mutated(op, values).values(), copies, strict=True):
        stops_gradient, copy.stop_gradient = value.stop_gradient, True
        paddle.assign(copy, value)
        value.stop_gradient = stops_gradient  # a parameter stays one


def _add_pure_node(op: Op, values: Values) -> tuple[Values, list[Any]]:
    """A node writes nothing. Return its outputs, and the updated copies of the `Mut` arrays."""
    signature, leaves = op.description.signature, paddle.utils.flatten(values)
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, paddle.pir.Value)]
    layouts, updated = _layouts(op, values), list(arguments.mutated(op, values).values())
    metas = [
        paddle.static.MetaTensor(
            shape=[-1 if size is None or size is UNKNOWN else size for size in layout.shape],
            dtype=arrays.dtype(name_of(layout.dtype)),
        )
        for layout in [*_flat(op, layouts), *updated]
    ]

    def call(*tensors: Any) -> Any:
        filled = list(leaves)
        for position, tensor in zip(positions, tensors, strict=True):
            filled[position] = tensor
        given = paddle.utils.pack_sequence_as(values, filled)
        for parameter in signature.parameters:
            if not parameter.array:
                given[parameter.name] = paddle.utils.map_structure(_number, given[parameter.name])
        _before_writing(op, given)
        mutable = filter(arguments.is_mutable, signature.parameters)
        given |= arguments.map_arrays(mutable, given, paddle.clone)
        outputs = eager.compute(op, given)
        results = [*_flat(op, outputs), *arguments.mutated(op, given).values()]
        return _one_or_all(results or [paddle.ones([1], "bool")])

    declared = metas or [paddle.static.MetaTensor(shape=[1], dtype=paddle.bool)]
    results = _node(call, [leaves[position] for position in positions], declared)
    if not metas:  # or it would be dead code
        paddle.static.nn.control_flow.Assert(results[0])
        return layouts, []
    copies = results[len(metas) - len(updated) :]
    return arguments.with_arrays(signature.outputs, layouts, results), copies


def _before_writing(op: Op, given: Values) -> None:
    """Do to the tensors what an eager call would, since the op sees only copies of them."""
    tensors = arguments.mutated(op, given)
    labels: dict[int, str] = {}
    for label, tensor in tensors.items():
        if tensor.size and (first := labels.setdefault(tensor.data_ptr(), label)) != label:
            raise ValueError(f"{op.full_name}(): {first} and {label} overlap, and are written.")
        private.bump_version(tensor)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, paddle.Tensor) else value


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _layouts(op: Op, values: Values) -> Values:
    """Check a call as far as its sizes are known, and return the `Layout` of each output."""

    def describe(value: Any) -> Layout:
        return Layout(value.dtype, tuple(UNKNOWN if size < 0 else size for size in value.shape))

    signature = op.description.signature
    known = arguments.map_arrays(signature.parameters, values, describe)
    for parameter in signature.parameters:
        if not parameter.array:
            known[parameter.name] = paddle.utils.map_structure(
                lambda it: UNKNOWN if isinstance(it, paddle.pir.Value) else it,
                known[parameter.name],
            )
    kernel = inference.choose_kernel(op, known, list(DEVICES))
    shapes = inference.stated_shapes(op, inference.bind_sizes(op, known))
    is_static = not any(leaf is UNKNOWN for leaf in paddle.utils.flatten(known))
    if signature.needs_shape_function and is_static:
        shapes = inference.computed_shapes(op, kernel, known)
    return inference.output_layouts(op, kernel, shapes)
