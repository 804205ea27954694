"""Runs an op on DTensors: on each rank's shard where the op allows that, and otherwise gathered.

The op is called on local tensors, above autograd, so its gradient op runs on the same shards.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from pyffiops.arrays import dtype_names
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, gradients, inference, splitting
from pyffiops.frameworks.arguments import Place, Values
from pyffiops.frameworks.inference import Layout
from pyffiops.frameworks.splitting import Axes, Split
from pyffiops.frameworks.torch import fakes, overlap, private
from pyffiops.frameworks.torch.local_tensors import Spec, moved, unwrap, waited, wrap

_NEUTRAL = {"sum": 0, "product": 1, "avg": None, "max": None, "min": None}
"""What all ranks but one hold of a `Partial` value, or None if each holds the value itself."""


def call(op: Op, values: Values, run: Callable[[Values], Values]) -> Values:
    """Return the outputs, given what makes the call on local tensors."""
    signature = op.description.signature
    given = dict(arguments.arrays(signature.parameters, values))
    mesh = _mesh_of(op, given)
    written = dict(arguments.arrays(filter(arguments.is_mutable, signature.parameters), values))
    is_recorded = torch.is_grad_enabled() and any(it.requires_grad for it in given.values())
    gradient = gradients.gradient_of(op) if is_recorded else None
    _refuse_divergence(op, written, gradient)
    split = _check(op, values, gradient)
    chosen = _choose(mesh, split, {**written, **given})

    def spec(place: Place, shape: Sequence[Any]) -> Spec:
        placements = tuple(_placement(split.axes.get(place, ()), each) for each in chosen)
        # Each rank has the gradient of a shared argument for its own items alone.
        pairs = zip(placements, chosen, strict=True)
        partial = tuple(Partial() if each and own.is_replicate() else own for own, each in pairs)
        return Spec(mesh, tuple(shape), placements, partial)

    placed, local = dict(given), dict(given)
    for place, tensor in given.items():
        own = spec(place, tensor.shape)
        if place.name in arguments.seeds(signature):
            local[place] = _first_seed(tensor, mesh)
        elif _must_be_placed(tensor, own):
            if not isinstance(tensor, DTensor):
                placed[place] = DTensor.from_local(tensor, mesh, run_check=False)
            if place in written:
                placed[place] = moved(placed[place], own)
            local[place] = unwrap(own, placed[place])
    if any(placed[place] is not target for place, target in written.items()):
        _require_disjoint(op, arguments.mutated(op, values))
    made = run(values | arguments.with_arrays(signature.parameters, values, local.values()))
    for place, target in written.items():
        _write_back(target, placed[place])
    results = dict(arguments.arrays(signature.outputs, made))
    specs = [
        spec(
            place,
            splitting.resized(it.shape, split.axes[place], split.sizes)
            if split.sizes
            else it.shape,
        )
        for place, it in results.items()
    ]
    saved = {each.name for each in gradient.saved} - gradient.shapes if gradient else ()
    watched = [it for place, it in placed.items() if place.name in saved]
    kept = [place.name in saved for place in results]
    wrapped = wrap(specs, watched, kept, *results.values()) if results else ()
    return made | arguments.with_arrays(signature.outputs, made, wrapped)


def _mesh_of(op: Op, given: dict[Place, Any]) -> Any:
    declared = {p.name: p.array for p in op.description.signature.parameters if p.array}
    first = next(place for place, it in given.items() if isinstance(it, DTensor))
    mesh = given[first].device_mesh
    for place, tensor in given.items():
        if not isinstance(tensor, torch.Tensor):
            raise inference.refuse_non_array(op, place, tensor, "a tensor", "torch.as_tensor")
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != mesh:
                raise ValueError(f"{op.full_name}(): {first} and {place} are on different meshes.")
        elif not (_is_scalar(tensor) or declared[place.name].host or _replicates_implicitly()):
            raise TypeError(
                f"{op.full_name}(): {first} is a DTensor, but {place} is a plain tensor, which may "
                f"differ between ranks. Convert it first: DTensor.from_local({place}, mesh)."
            )
    if mesh.get_coordinate() is None:
        raise ValueError(
            f"{op.full_name}(): this rank is not in the mesh of {first}. Make the call only on "
            "ranks where mesh.get_coordinate() is not None."
        )
    return mesh


def _is_scalar(tensor: torch.Tensor) -> bool:
    """`vmap` expands a number to the shape of the batch."""
    return tensor.numel() == 1 or not any(tensor.stride())


def _replicates_implicitly() -> bool:
    with contextlib.suppress(ImportError):
        return bool(private.dtensor_dispatcher._allow_implicit_replication)
    return False


def _refuse_divergence(op: Op, written: dict[Place, Any], gradient: Any) -> None:
    """Refuse what would leave the ranks' copies different, or lose a gradient."""
    for member in (op, gradient.op) if gradient else (op,):
        if "random" in member.description.traits:
            raise TypeError(
                f"{op.full_name}(): {member.__name__} is PFO_RANDOM, so ranks that must agree "
                "might draw different numbers, and others the same. Give the op a Seed instead, or "
                "call it on .to_local()."
            )
    for place, tensor in written.items():
        _refuse_write(op, place, tensor)
    parameters = gradient.op.description.signature.parameters if gradient else ()
    for parameter in filter(arguments.is_mutable, parameters):
        if any(gradient.takes.get(parameter.name) == each.name for each in gradient.saved):
            raise TypeError(
                f"{op.full_name}(): its gradient op writes {parameter.name}, which each rank would "
                "do to a copy of its own. Call the op on .to_local()."
            )
    for parameter in arguments.markable(op) if gradient else ():
        if any(place.name == parameter.name for place in written):
            raise TypeError(
                f"{op.full_name}(): on DTensors, a gradient through the new value of "
                f"{parameter.name} would be lost. If it needs none, declare it NoGrad[Mut[...]]."
            )


def _refuse_write(op: Op, label: object, tensor: torch.Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{op.full_name}(): {label} is written, but requires grad, and autograd cannot follow "
            "that. Make the call under torch.no_grad(), or pass a detached tensor."
        )
    for each in tensor.placements if isinstance(tensor, DTensor) else ():
        if each.is_partial() and (type(each) is not Partial or each.reduce_op not in _NEUTRAL):
            raise ValueError(f"{op.full_name}(): {label} is written, but is {each}.")


def _check(op: Op, values: Values, gradient: Any) -> Split:
    parameters = op.description.signature.parameters
    described = values | arguments.map_arrays(
        parameters, values, lambda it: Layout(dtype_names.name_of(it.dtype) or "", tuple(it.shape))
    )
    devices = tuple(fakes.device_names(op, fakes.device_of(op, values)))
    items = tuple((name, arguments.frozen(value)) for name, value in described.items())
    # The cache must hold neither symbolic sizes nor objects.
    is_plain = not (
        private.is_recording()
        or private.active_fake_mode()
        or arguments.has_objects(op.description.signature)
    )
    return (_cached_split if is_plain else _split)(op, items, devices, bool(gradient))


def _split(op: Op, items: Any, devices: Sequence[str], with_gradient: bool) -> Split:
    values = dict(items)
    options = devices, values.get("out"), fakes.bind_sizes
    return splitting.check(op, values, *options, with_gradient=with_gradient).split


_cached_split = functools.lru_cache(1024)(_split)


def _choose(mesh: Any, split: Split, given: dict[Place, Any]) -> list[tuple[int, Any] | None]:
    """For each axis of the mesh, take the batch axis that the first array has sharded over it."""
    tensors = [(split.axes[at], it) for at, it in given.items() if isinstance(it, DTensor)]

    # FSDP's strided kind of shard is kept only if nothing has to move.
    layouts = {(split.axes[at], getattr(it, "placements", None)) for at, it in given.items()}
    are_alike = len({layout for layout in layouts if layout[0]}) == 1

    def choice(index: int) -> tuple[int, Any] | None:
        for axes, tensor in tensors:
            placement = tensor.placements[index]
            if not hasattr(placement, "dim") or (axis := axes[placement.dim]) is None:
                continue
            if type(placement) is Shard or (are_alike and hasattr(placement, "split_factor")):
                return axis, placement
        return None

    return [choice(index) for index in range(mesh.ndim)]


def _placement(axes: Axes, chosen: tuple[int, Any] | None) -> Any:
    if chosen is None or chosen[0] not in axes:
        return Replicate()
    axis, placement = chosen
    if type(placement) is Shard:
        return Shard(axes.index(axis))
    return type(placement)(axes.index(axis), split_factor=placement.split_factor)


def _must_be_placed(tensor: Any, spec: Spec) -> bool:
    is_whole = all(each.is_replicate() for each in spec.placements)
    return isinstance(tensor, DTensor) or tensor.requires_grad or not is_whole


def _first_seed(seed: Any, mesh: Any) -> Any:
    """Each rank has drawn a seed from its own generator, but all must compute the same array."""
    if isinstance(seed, DTensor):
        return waited(seed.full_tensor())
    each = DTensor.from_local(seed, mesh, [Shard(0)] * mesh.ndim, run_check=False)
    return waited(each.full_tensor())[:1]


def copy_out(op: Op, copies: list[tuple[str, Any, Any]], mutated: dict[str, Any]) -> None:
    """Write each result to its tensor in `out=`, however the two are placed."""
    for label, target, value in copies:
        if not (isinstance(target, DTensor) and isinstance(value, DTensor)):
            raise TypeError(
                f"{op.full_name}(): {label} must be a DTensor if an input is one, and only then."
            )
        if target.device_mesh != value.device_mesh:
            raise ValueError(f"{op.full_name}(): {label} is on another mesh than the inputs.")
        _refuse_write(op, label, target)
    _require_disjoint(op, mutated | {label: target for label, target, _ in copies})
    for _, target, value in copies:
        _write_back(target, value)


@torch.no_grad()
def _require_disjoint(op: Op, written: dict[str, Any]) -> None:
    """The kernel cannot tell, if it writes to copies."""
    if len(written) > 1:
        local = [it.to_local() if isinstance(it, DTensor) else it for it in written.values()]
        overlap.require_disjoint(op.full_name, " ".join(written), local)


@torch.no_grad()
def _write_back(target: Any, value: Any) -> None:
    if value is not target and not isinstance(target, DTensor):
        target.copy_(value.full_tensor())
    elif value is not target:
        whole = [Replicate() if each.is_partial() else each for each in target.placements]
        local = target.to_local()
        local.copy_(waited(value.redistribute(placements=whole).to_local()))
        for each, index in zip(target.placements, target.device_mesh.get_coordinate(), strict=True):
            if each.is_partial() and index and _NEUTRAL[each.reduce_op] is not None:
                local.fill_(_NEUTRAL[each.reduce_op])
    torch.autograd.graph.increment_version(target)
