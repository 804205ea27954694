"""Tells XLA's partitioner how to run a call on each shard.

In a program for several devices, a call with batch axes is first a call of `targets.SHARDED`,
which never runs. Once XLA has chosen shardings, it asks `_partition` to replace that by the
usual call on one shard. Exported programs store its `backend_config`, which is the number of its
format, a space, and the fields of a `Site` as JSON.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pyffiops.frameworks.jax import internals, targets
from pyffiops.frameworks.splitting import Axes
from pyffiops.signature.model import ArrayType

FORMAT = 1

_jax: Any = jax
_xla = internals.for_partitioning()


class Site(NamedTuple):
    """A call, less its shapes. `axes` and `column_major` cover the operands, then the results."""

    call: list[int]
    """The handler's attribute."""
    axes: list[Axes]
    """A result that lacks a batch axis is a sum over it."""
    column_major: list[bool]
    aliases: list[tuple[int, int]]
    """Each operand that is written, with its result."""
    is_capturable: bool
    sizes: list[int]
    """The words of `call` that hold the size of the batch, for `pfo_axis`."""

    @property
    def rank(self) -> int:
        return max((axis + 1 for it in self.axes for axis in it if axis is not None), default=0)


def with_explicit_sharding(
    operands: Sequence[Any], results: Sequence[Any], axes: Sequence[Axes]
) -> list[Any]:
    """Give results the explicit mesh axes over which the operands' batch axes are sharded."""
    shardings = [jax.typeof(operand).sharding for operand in operands]
    chosen: dict[int | None, tuple[Any, ...]] = {}
    for sharding, own in zip(shardings, axes, strict=False):
        for entry, axis in zip(sharding.spec, own, strict=False):
            names = entry if isinstance(entry, tuple) else () if entry is None else (entry,)
            is_free = not any(name in taken for name in names for taken in chosen.values())
            if names and axis is not None and is_free:
                chosen.setdefault(axis, names)
    if not chosen:
        return list(results)
    mesh = next(sharding.mesh for sharding in shardings if not sharding.mesh.empty)
    return [
        _jax.reshard(result, jax.NamedSharding(mesh, _jax.P(*map(chosen.get, own))))
        for result, own in zip(results, axes[len(operands) :], strict=True)
    ]


def lower(
    context: Any, operands: Sequence[Any], declared: Sequence[ArrayType], site: Site
) -> list[Any]:
    operands = [
        _xla.ir_constant(np.empty((0, *kind.shape), kind.dtype)) if array.shape_only else operand
        for operand, kind, array in zip(operands, context.avals_in, declared, strict=True)
    ]
    shapes = [*(it.type.shape for it in operands), *(kind.shape for kind in context.avals_out)]
    rule = _xla.ir.Attribute.parse(_rule(site, shapes, len(operands)))
    emit = _jax.ffi.ffi_lowering(
        targets.SHARDED,
        backend_config=f"{FORMAT} {json.dumps(site._asdict())}",
        skip_ffi_layout_processing=True,
        api_version=2,
        extra_attributes={"sdy.sharding_rule": rule},
    )
    results = zip(emit(context, *operands), context.avals_out, strict=True)
    return [_xla.lower_with_sharding_in_types(context, result, kind) for result, kind in results]


def _rule(site: Site, shapes: Sequence[Any], count: int) -> str:
    """Return the rule by which Shardy passes shardings on. Only batch axes share a factor."""
    sizes, mappings = [1] * site.rank, []
    for shape, own in zip(shapes, site.axes, strict=True):
        factors = []
        for size, axis in zip(shape, own, strict=True):
            factors.append(len(sizes) if axis is None else axis)
            sizes[factors[-1] : factors[-1] + 1] = [size]
        mappings.append(f"[{', '.join(map(_factor, factors))}]")
    rule = f"({', '.join(mappings[:count])})->({', '.join(mappings[count:])}) "
    rule += "{" + ", ".join(f"{_factor(at)}={size}" for at, size in enumerate(sizes)) + "}"
    if whole := ", ".join(map(_factor, range(site.rank, len(sizes)))):
        rule += f" need_replication={{{whole}}}"
    return f"#sdy.op_sharding_rule<{rule}, custom>"


def _factor(number: int) -> str:
    """Shardy names them i to z, and then z_1, z_2 and so on."""
    return chr(ord("i") + number) if number < 18 else f"z_{number - 17}"


def _read(config: bytes) -> Site:
    version, _, fields = config.partition(b" ")
    if version != b"%d" % FORMAT:
        raise ValueError("pyffiops(): this program was made by a newer pyffiops. Upgrade pyffiops.")
    return Site(**json.loads(fields))


def _items(shape: Any) -> list[Any]:
    return list(shape.tuple_shapes()) if shape.is_tuple() else [shape]


def _tiles(sharding: Any) -> Any:
    """Return the devices as an array: an axis for each of the data's, and one for its replicas."""
    if sharding is None or not sharding.is_tiled():
        return None
    if not (sharding.replicate_on_last_tile_dim() or not sharding.subgroup_types()):
        return None
    devices = np.reshape(sharding.tile_assignment_devices(), sharding.tile_assignment_dimensions())
    return np.sort(devices if sharding.replicate_on_last_tile_dim() else devices[..., None])


def _keeping(devices: Any, sources: Sequence[int | None]) -> Any:
    """Return tiles whose axes are these of `devices`. What is left out becomes replicas."""
    kept = [source for source in sources if source is not None]
    shape = [1 if source is None else devices.shape[source] for source in sources]
    return np.sort(np.moveaxis(devices, kept, range(len(kept))).reshape(*shape, -1))


def _grid(site: Site, shapes: Sequence[Any], shardings: Sequence[Any]) -> Any:
    """Tile the batch axes as finely as any array does, where that leaves equal shards.

    XLA would fill up a shorter shard with arbitrary values, which no kernel must see.
    """
    grids = []
    for shape, sharding, own in zip(shapes, shardings, site.axes, strict=True):
        if (devices := _tiles(sharding)) is not None:
            sizes = zip(own, shape.dimensions(), devices.shape, strict=False)
            even = {axis: at for at, (axis, size, n) in enumerate(sizes) if size % n == 0}
            grids.append(_keeping(devices, [even.get(axis) for axis in range(site.rank)]))
    return min(reversed(grids), key=lambda grid: grid.shape[-1], default=None)


def _sharding(grid: Any, own: Axes, present: Any) -> Any:
    if grid is None or (devices := _keeping(grid, own)).shape[-1] == devices.size:
        return _xla.HloSharding.replicate()
    if np.array_equal(devices, _tiles(present)):  # or XLA may move it between equal replicas
        return present
    return _xla.HloSharding.subgroup_with_device_ordering(
        np.ascontiguousarray(devices, np.int64), [_xla.OpSharding.Type.REPLICATED]
    )


def _choose(site: Site, shapes: Sequence[Any], present: Sequence[Any]) -> tuple[Any, list[Any]]:
    grid = _grid(site, shapes, present)
    return grid, [_sharding(grid, *each) for each in zip(site.axes, present, strict=True)]


def _packed(shape: Any, shardings: list[Any]) -> Any:
    return _xla.HloSharding.tuple_sharding(shape, shardings) if shape.is_tuple() else shardings[0]


def _infer(operands: Any, shardings: Any, result: Any, config: bytes) -> Any:
    """Only the older partitioner, GSPMD, asks this."""
    present = [*shardings, *[None] * len(_items(result))]
    _, chosen = _choose(_read(config), [*operands, *_items(result)], present)
    return _packed(result, chosen[len(operands) :])


def _partition(operands: Any, shardings: Any, result: Any, wanted: Any, config: bytes) -> Any:
    site, shapes, count = _read(config), [*operands, *_items(result)], len(operands)
    present = [*shardings, *(wanted.tuple_elements() if result.is_tuple() else [wanted])]
    grid, chosen = _choose(site, shapes, present)
    shards = [sharding.tile(shape) for sharding, shape in zip(chosen, shapes, strict=True)]
    with _xla.make_ir_context():
        module = _xla.module_to_bytecode(_xla.ir.Module.parse(_program(site, shards, count, grid)))
    return module, chosen[:count], _packed(result, chosen[count:])


def _program(site: Site, shards: Sequence[Any], count: int, grid: Any) -> str:
    """Write what each device runs, in StableHLO. The first `count` shards are the operands."""
    elements = [str(_xla.dtype_to_ir_type(shard.numpy_dtype())) for shard in shards]
    types, layouts = [], []
    for shard, element, is_fortran in zip(shards, elements, site.column_major, strict=True):
        types.append(f"tensor<{'x'.join([*map(str, shard.dimensions()), element])}>")
        order = list(range(len(shard.dimensions())))
        layouts.append(_dense(order if is_fortran else order[::-1], "index"))
    names = [f"%operand{index}" for index in range(count)]
    made = [f"%result{index}" for index in range(len(shards) - count)]
    aliases = [
        "#stablehlo.output_operand_alias<"
        f"output_tuple_indices = {[int(at)] if len(made) > 1 else []}, "
        f"operand_index = {operand:d}, operand_tuple_indices = []>"
        for operand, at in site.aliases
    ]
    parts = 1 if grid is None else grid.shape[0]
    words = [word // parts if at in site.sizes else word for at, word in enumerate(site.call)]
    target = targets.CAPTURABLE if site.is_capturable else targets.PLAIN
    lines = [
        f"{', '.join(made)} = stablehlo.custom_call @{target}({', '.join(names)}) {{",
        f"mhlo.backend_config = {{call = {_dense(words, 'i64')}}},",
        f"operand_layouts = [{', '.join(layouts[:count])}],",
        f"result_layouts = [{', '.join(layouts[count:])}],",
        f"output_operand_aliases = [{', '.join(aliases)}]",
        f"}} : ({', '.join(types[:count])}) -> ({', '.join(types[count:])})",
    ]
    for index, own in enumerate(site.axes[count:] if grid is not None else ()):
        lacking = [axis for axis in range(site.rank) if axis not in own]
        if (size := math.prod(grid.shape[axis] for axis in lacking)) > 1:
            groups = np.moveaxis(grid, lacking, range(-len(lacking), 0)).reshape(-1, size)
            lines.append(_sum(index, types[count + index], elements[count + index], groups))
            made[index] = f"%sum{index}"
    parameters = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=False))
    returned = ", ".join(types[count:])
    lines.append(f"return {', '.join(made)} : {returned}")
    return f"func.func @main({parameters}) -> ({returned}) {{ {' '.join(lines)} }}"


def _dense(numbers: Any, element: str) -> str:
    array = np.array(numbers, np.int64)
    shape = "x".join(map(str, array.shape))
    return f"dense<{array.tolist() if array.size else ''}> : tensor<{shape}x{element}>"


def _sum(index: int, kind: str, element: str, groups: Any) -> str:
    scalar = f"tensor<{element}>"
    return f"""%sum{index} = "stablehlo.all_reduce"(%result{index}) ({{
        ^bb0(%a: {scalar}, %b: {scalar}):
            %c = stablehlo.add %a, %b : {scalar}
            stablehlo.return %c : {scalar}
        }}) {{
            replica_groups = {_dense(groups, "i64")}, use_global_device_ids,
            channel_handle = #stablehlo.channel_handle<handle = {index + 1}, type = 1>
        }} : ({kind}) -> {kind}"""


is_available = _xla is not None
"""Without the private names that this needs, XLA gathers every argument."""

if is_available:
    _callbacks = targets.SHARDED, lambda sharding, *_: sharding, _partition, _infer
    _xla.register_custom_call_partitioner(*_callbacks)
    _xla.register_plugin_callbacks(
        lambda c_api: _xla.register_custom_call_partitioner(*_callbacks, c_api=c_api)
    )
    # Programs that are exported with a check disabled for the plain target alone keep working.
    _xla.stable_targets.add(targets.SHARDED)
