"""Works out along which axes a call may be split, to run on each shard or chunk by itself.

Only an elementwise op, `PFO_BATCHED` and `PFO_BATCH_AXIS` promise that. Any other call has no batch
axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, gradients, inference
from pyffiops.frameworks.arguments import Place, Values
from pyffiops.frameworks.inference import Layout
from pyffiops.signature.shapes import Bindings

Axes = tuple[int | None, ...]
"""For each axis of an array, which of the call's batch axes it is, if any."""
Binder = Callable[[Op, Values], Bindings]


class Split(NamedTuple):
    """The batch axes of a call. An input that lacks one is needed whole by every part."""

    sizes: tuple[Any, ...]
    axes: dict[Place, Axes]
    """For each input and output that is present."""
    names: tuple[str, ...] = ()
    """What the signature calls the size of the batch, if that is a single axis."""


class Checked(NamedTuple):
    """A call that has passed the check as a whole, which its parts might pass where it does not."""

    outputs: Values
    """As `inference.output_layouts` gives them."""
    split: Split


class Source(NamedTuple):
    """The call that a gradient or tangent op differentiates."""

    op: Op
    values: Values
    """With a `Layout` for each array."""
    names: Mapping[str, str]
    """For each array of the derivative, the parameter or output of `op` that has its shape."""


def check(
    op: Op,
    values: Values,
    devices: Sequence[str],
    out: Any = None,
    bind: Binder = inference.bind_sizes,
    *,
    with_gradient: bool = False,
) -> Checked:
    """Check a call whose arrays are `Layout`s, and find its batch axes.

    `with_gradient` keeps only those along which its gradient ops may be split as well.
    """
    sizes, outputs = _infer(op, values, devices, out, bind)
    arrays = dict(layouts(op, values, outputs))
    split = None if with_gradient and not passes_on_always(op) else _declared(op, sizes, arrays)
    split = split and _verified(op, values, outputs, split, devices, bind)
    return Checked(outputs, split or _whole(arrays))


def of_derivative(
    op: Op, values: Values, devices: Sequence[str], out: Any, source: Source
) -> Split:
    """Give a gradient or tangent op the batch axes of the call that it differentiates.

    An output that lacks one, such as the gradient of a weight, is the sum of those of the parts.
    """
    if not (may_split(source.op) and _passes_on(source.op, op)):
        return Split((), {})
    _, outputs = _infer(op, values, devices, out, inference.bind_sizes)
    arrays = dict(layouts(op, values, outputs))
    whole = _whole(arrays)
    sizes, known, _ = check(source.op, source.values, devices).split
    axes = {
        place: known.get(Place(source.names.get(place.name, ""), place.item), none)
        for place, none in whole.axes.items()
    }
    for place, layout in arrays.items():
        shape, own = tuple(layout.shape), axes[place]
        if len(own) != len(shape) or resized(shape, own, sizes) != shape:
            return whole
    return (
        _verified(op, values, outputs, Split(sizes, axes), devices, inference.bind_sizes) or whole
    )


def _passes_on(op: Op, derivative: Op) -> bool:
    """Whether the derivative of an op that may be split may be split too.

    A true derivative's items are as independent as the op's. One that is made up need not be,
    and `PFO_BATCHED` once promised nothing about it.
    """
    if may_split(derivative) or not _is_repeatable(derivative):
        return may_split(derivative)
    others = op.library.__description__.ops.values()
    is_true = "straight_through" not in op.description.traits
    return (
        is_true
        or op.description.batch_axis is not None
        or any(
            other.gradient == derivative.__name__
            and other.batched
            and "straight_through" not in other.traits
            for other in others
        )
    )


def passes_on_always(op: Op) -> bool:
    chain = [op]
    while (gradient := gradients.gradient_of(chain[-1])) and gradient.op not in chain:
        if not _passes_on(chain[-1], gradient.op):
            return False
        chain.append(gradient.op)
    return True


def layouts(op: Op, values: Values, outputs: Values) -> Iterator[tuple[Place, Layout]]:
    """Yield the inputs and then the outputs, among which a number is an array with no axes."""
    yield from arguments.arrays(op.description.signature.parameters, values)
    for name, found in outputs.items():
        if isinstance(found, list):
            yield from ((Place(name, item), layout) for item, layout in enumerate(found))
        elif found is not None:
            yield Place(name, None), found


def may_split(op: Op) -> bool:
    description = op.description
    is_declared = description.is_elementwise or description.batched or description.batch_axis
    return bool(is_declared) and _is_repeatable(op)


def _is_repeatable(op: Op) -> bool:
    """Each part would draw the same numbers, change its own object, or choose its own size."""
    signature = op.description.signature
    is_random = "random" in op.description.traits or arguments.seeds(signature)
    has_state = any(parameter.mutable_object for parameter in signature.parameters)
    is_sized = all(output.array and not output.array.dynamic for output in signature.outputs)
    return is_sized and not (is_random or has_state)


def _verified(
    op: Op, values: Values, outputs: Values, split: Split, devices: Sequence[str], bind: Binder
) -> Split | None:
    """Return the split, if a part is a valid call that differs from the whole in its batch alone.

    A condition, a shape function or the presence of an output may depend on their sizes.
    """
    signature = op.description.signature
    written = arguments.arrays(filter(arguments.is_mutable, signature.parameters), values)
    if any(not _has_every_axis(split, place) for place, _ in written):
        return None
    out = tuple(False if it is None else None for it in outputs.values())
    named = bind(op, values).axis_sizes()
    names: set[str] = set()
    for size in (0, 1, 2) if signature.conditions else (1,):
        wanted = {
            place: Layout(it.dtype, resized(it.shape, split.axes[place], [size] * len(split.sizes)))
            for place, it in layouts(op, values, outputs)
        }
        inputs = [wanted[place] for place, _ in arguments.arrays(signature.parameters, values)]
        part = arguments.with_arrays(signature.parameters, values, inputs)
        try:
            sizes, found = _infer(op, part, devices, out, bind)
        except ValueError:
            return None
        if dict(layouts(op, part, found)) != wanted:
            return None
        for name, now in sizes.axis_sizes().items() - named.items():
            if (
                now != size
                or len(split.sizes) != 1
                or named.get(name, split.sizes[0]) != split.sizes[0]
            ):
                return None
            names.add(name)
    return split._replace(names=tuple(sorted(names)))


def _has_every_axis(split: Split, place: Place) -> bool:
    return sum(axis is not None for axis in split.axes[place]) == len(split.sizes)


def resized(shape: Sequence[Any], axes: Axes, sizes: Sequence[Any]) -> tuple[Any, ...]:
    """Return a shape with other sizes for its batch axes."""
    return tuple(n if axis is None else sizes[axis] for n, axis in zip(shape, axes, strict=True))


def _infer(
    op: Op, values: Values, devices: Sequence[str], out: Any, bind: Binder
) -> tuple[Bindings, Values]:
    kernel, sizes = inference.choose_kernel(op, values, devices), bind(op, values)
    if op.description.signature.needs_shape_function:
        shapes = inference.computed_shapes(op, kernel, values)
    else:
        shapes = inference.stated_shapes(op, sizes)
    return sizes, inference.output_layouts(op, kernel, shapes, out)


def _whole(arrays: Mapping[Place, Layout]) -> Split:
    return Split((), {place: (None,) * len(layout.shape) for place, layout in arrays.items()})


def _declared(op: Op, sizes: Bindings, arrays: Mapping[Place, Layout]) -> Split | None:
    if not may_split(op):
        return None
    return _broadcast(arrays) if op.description.is_elementwise else _batched(op, sizes, arrays)


def _broadcast(arrays: Mapping[Place, Layout]) -> Split:
    rank = max(len(layout.shape) for layout in arrays.values())
    padded = [(1,) * (rank - len(it.shape)) + tuple(it.shape) for it in arrays.values()]
    sizes = tuple(next((n for n in column if n != 1), 1) for column in zip(*padded, strict=True))
    axes = {
        place: tuple(
            axis if n == sizes[axis] else None
            for axis, n in enumerate(layout.shape, rank - len(layout.shape))
        )
        for place, layout in arrays.items()
    }
    return Split(sizes, axes)


def _batched(op: Op, sizes: Bindings, arrays: Mapping[Place, Layout]) -> Split | None:
    signature, run = op.description.signature, op.description.batched or op.description.batch_axis
    if run in dict(signature.item_runs):  # each item of a list has a batch of its own
        return None
    declared = {slot.name: slot.array.axes for slot in signature.slots if slot.array}
    batch = None
    axes: dict[Place, Axes] = {}
    for place, layout in arrays.items():
        starts = [i for i, axis in enumerate(declared[place.name]) if axis.value == run]
        if len(starts) > 1:
            return None
        axes[place] = found = (None,) * len(layout.shape)
        if starts:
            *before, own = declared[place.name][: starts[0] + 1]
            start = sum(len(sizes.evaluate(it, place.item)) if it.is_run else 1 for it in before)
            batch = sizes.evaluate(own) if own.is_run else (sizes.evaluate(own),)
            axes[place] = (*found[:start], *range(len(batch)), *found[start + len(batch) :])
    return None if batch is None else Split(batch, axes)
