"""The arguments that an exported program would not pass on as they were given."""

from __future__ import annotations

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from pyffiops.calling.op import Op
from pyffiops.frameworks import torch_schemas
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import private


def fix_sizes_behind(values: Values) -> None:
    """Make each size that one of the floats came from a constant of the program too.

    torch has no symbolic `float` argument. It stores the example's value, and a guard such as
    `1 / batch == 0.25`. AOTInductor and ONNX drop guards, and would use 0.25 for every batch.
    """
    numbers = [it for it in private.pytree.tree_leaves(values) if isinstance(it, (float, complex))]
    floats = {part for it in numbers for part in (it.real, it.imag)}
    if not (floats and (shapes := private.shape_environment())):
        return
    assertions = [each for group in shapes.deferred_runtime_asserts.values() for each in group]
    for condition in [each.expr for each in (*shapes.guards, *assertions)]:
        sides = condition.args if isinstance(condition, sympy.Eq) else ()
        is_ours = any(isinstance(side, sympy.Float) and float(side) in floats for side in sides)
        if is_ours and not free_unbacked_symbols(condition):
            for size in sorted(condition.free_symbols, key=str):
                shapes.evaluate_expr(size)


def fix_sizes_behind_bools(values: Values) -> None:
    """A `bool` is stored likewise. For `batch > 1`, torch does not even make a guard."""
    for value in values.values():
        if isinstance(value, torch.SymBool) and not free_unbacked_symbols(value):
            for size in sorted(value.node.expr.free_symbols, key=str):
                value.node.shape_env.evaluate_expr(size)


def refuse_floats_from_data(op: Op, values: Values) -> None:
    """Such a float has no value in the example for torch to store."""
    for name, value in values.items():
        for item in private.pytree.tree_leaves(value):
            if isinstance(item, torch.SymFloat) and item.node.hint is None:
                raise TypeError(
                    f"{op.full_name}(): {name} comes from a tensor's data, but an exported program "
                    "can hold it only as a constant. Declare the parameter as an array."
                )


def refuse_empty_lists(op: Op, values: Values) -> None:
    """AOTInductor's runtime turns an empty list of ints or tensors into None."""
    signature = op.description.signature
    for p in signature.parameters:
        value = values[p.name]
        if p.kind not in ("list[int]", "list[array]", "bytes") or value:
            continue
        none_is_empty = torch_schemas.takes_none(signature, p) and not (p.optional or p.default)
        if torch_schemas.is_optional_tensors(p) or not (value is None or none_is_empty):
            raise TypeError(
                f"{op.full_name}(): {p.name} is {'None' if value is None else 'empty'}, which "
                "AOTInductor cannot pass on: its runtime loses empty lists. Give it an item, or "
                "call an op that does without it."
            )
