"""Decides whether an op of a later build takes the calls that were stored for an earlier one.

It does if each parameter keeps its name, position, kind and default, and each output its name,
dtype and shape. It may add parameters that have defaults, rename axes and dtype variables, and
accept more dtypes, shapes, forms or `None`. Kernels and `where` are not compared, since every call
is checked against them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pyffiops.signature.model import ArrayType, Expr, Parameter, Signature, fits_rank


def difference(stored: Signature, current: Signature) -> str | None:
    """Return why `current` does not take every call of `stored`, as a clause, or `None`."""
    now = {parameter.name: parameter for parameter in current.parameters}
    before = {parameter.name for parameter in stored.parameters}
    added = [parameter for parameter in current.parameters if parameter.name not in before]
    for position, old in enumerate(stored.parameters):
        new = now.get(old.name)
        if new is None:
            return f"it has no parameter {old.name}"
        if not old.keyword_only and (new.keyword_only or current.parameters.index(new) != position):
            return f"{old.name} is no longer argument {position + 1}"
        if old.has_default and (not new.has_default or repr(new.default) != repr(old.default)):
            return f"{old.name} no longer defaults to {old.default!r}"
    for new in added:
        if not new.has_default:
            return f"it needs the new argument {new.name}"
    names = [[output.name for output in signature.outputs] for signature in (stored, current)]
    if names[0] != names[1]:
        return f"it returns ({', '.join(names[1])}), not ({', '.join(names[0])})"
    meanings = _Meanings([now[name] for name in before], added)
    pairs = [(old, now[old.name]) for old in stored.parameters]
    for old, new in (*pairs, *zip(stored.outputs, current.outputs, strict=True)):
        if not meanings.agree(old, new):
            return (
                f"{old.name} was {old.annotation}, and as {new.annotation} it means another thing"
            )
    return None


def _meaning(each: Parameter) -> list[str]:
    """Return those of the rarer parts of a type that change what a call does."""
    array = each.array
    marks = [name for name in ("host", "dynamic", "seed") if getattr(array, name, False)]
    return [*marks, *filter(None, (array and array.derived, each.class_name, each.number))]


def key(signature: Signature) -> str:
    """Return a short hash of the calls that an op takes, for formats that hold only a name.

    Stored programs hold these, so a signature keeps its key in every release.
    """
    import hashlib  # slow to import

    parameters = signature.parameters
    dtypes = {p.variable: p.default or p.name for p in parameters if p.variable}
    names = {p.name: p.name for p in parameters}
    for parameter in parameters:
        if parameter.array:
            dtypes.setdefault(parameter.array.dtype, f"as {parameter.name}")
            for leaf in (leaf for axis in parameter.array.axes for leaf in axis.leaves()):
                names.setdefault(leaf.value, f"axis {len(names) - len(parameters)}")

    def spell(axis: Expr) -> list[object]:
        return [axis.operator, names.get(axis.value, axis.value), *map(spell, axis.operands)]

    facts: list[object] = [
        [p.name, p.kind, bool(p.array and p.array.mutable), *[p.default] * p.has_default]
        for p in parameters
    ]
    facts += [f"the shape of {p.name}" for p in parameters if p.array and p.array.shape_only]
    facts += [f"{p.name} may be {p.number}" for p in parameters if p.number]
    facts += [
        spell(p.array.axes[0]) for p in parameters if p.array and any(c for c, _ in p.array.forms)
    ]
    for output in signature.outputs:
        array, switch = output.array, output.switch
        details: list[object] = [array.dtype_in(dtypes), *map(spell, array.axes)] if array else []
        details += _meaning(output)
        if switch:
            details.append(switch.value if switch.operator == "bool" else spell(switch))
        facts.append([output.name, output.kind, *details])
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]


def earlier(signature: Signature) -> dict[str, Signature]:
    """Return, by key, this signature and those that it became by gaining optional parameters.

    A hash cannot be compared, so only parameters added after the other positional ones, or after
    the other keyword-only ones, are found.
    """
    choices = []
    for keyword_only in (False, True):
        group = tuple(p for p in signature.parameters if p.keyword_only == keyword_only)
        needed = max((i + 1 for i, p in enumerate(group) if not p.has_default), default=0)
        choices.append([group[:count] for count in range(len(group), needed - 1, -1)])
    found = [_with_only(signature, first + last) for first, last in itertools.product(*choices)]
    return {key(before): before for before in (*map(_without_shapes, found), *found)}


def _without_shapes(signature: Signature) -> Signature:
    """Return what it was before it took any array as a `Shape`."""
    parameters = (
        p._replace(array=p.array._replace(shape_only=False)) if p.array else p
        for p in signature.parameters
    )
    return signature._replace(parameters=tuple(parameters))


def _with_only(signature: Signature, kept: tuple[Parameter, ...]) -> Signature:
    """Drop the other parameters, and put their defaults where the arrays named them."""
    dropped = [p for p in signature.parameters if p not in kept]
    dtypes = {p.variable: str(p.default or p.default_variable) for p in dropped if p.variable}
    sizes = {p.name: p.default for p in dropped if p.kind == "int"}

    def fix_axis(axis: Expr) -> Expr:
        if axis.operator == "axis" and axis.value in sizes:
            return Expr("const", (), sizes[axis.value])
        return axis._replace(operands=tuple(map(fix_axis, axis.operands)))

    def fix(parameter: Parameter) -> Parameter:
        if array := parameter.array:
            axes = tuple(map(fix_axis, array.axes))
            array = array._replace(dtype=array.dtype_in(dtypes), axes=axes)
        return parameter._replace(array=array)

    outputs = tuple(map(fix, signature.outputs))
    return signature._replace(parameters=tuple(map(fix, kept)), outputs=outputs)


class _Meanings:
    """What each dtype variable, axis and run of the later signature stands for in the earlier."""

    def __init__(self, kept: list[Parameter], added: list[Parameter]) -> None:
        self.dtypes = {p.variable: p.default for p in added if p.variable}
        self.sizes: dict[str, tuple[Expr, ...]] = {}
        self.shapes: dict[str, tuple[Expr, ...]] = {}
        """The earlier axes of each array, for `shape(x)`."""
        for parameter in kept:
            if (parameter.number or parameter.kind) in ("int", "list[int]"):
                operator = "run" if parameter.is_list else "axis"
                self.sizes[parameter.name] = (Expr(operator, (), parameter.name),)
        for parameter in added:
            if parameter.kind in ("int", "list[int]") and parameter.default is not None:
                items = parameter.default if parameter.is_list else [parameter.default]
                self.sizes[parameter.name] = tuple(Expr("const", (), item) for item in items)

    def agree(self, old: Parameter, new: Parameter) -> bool:
        if (old.kind, _meaning(old)) != (new.kind, _meaning(new)) or old.optional > new.optional:
            return False
        if old.array is None or new.array is None:
            variable = new.variable
            return not variable or self.dtypes.setdefault(variable, old.variable) == old.variable
        dtype = new.array.dtype
        if new.array.is_generic:
            dtype = self.dtypes.setdefault(dtype, old.array.dtype)
        if (old.switch is None) != (new.switch is None):
            return False
        if old.switch and new.switch and not self._agrees(old.switch.bare(), new.switch):
            return False
        self.shapes[old.name] = tuple(axis.bare() for axis in old.array.axes)
        return (
            dtype == old.array.dtype
            and old.array.mutable == new.array.mutable
            and old.array.shape_only <= new.array.shape_only  # a stored call may lack its elements
            and self._forms_agree(old.array, new.array)
        )

    def _forms_agree(self, old: ArrayType, new: ArrayType) -> bool:
        """A union may gain forms. Other types must keep their conditions."""
        if not new.forms or any(condition for condition, _ in new.forms):
            return self._axes_agree(tuple(axis.bare() for axis in old.axes), new.axes)
        for axes in old.shapes:
            rank = sum(not axis.is_run for axis in axes)
            later = next((each for each in new.shapes if fits_rank(each, rank)), None)
            if later is None or not self._axes_agree(tuple(axis.bare() for axis in axes), later):
                return False
        return True

    def _axes_agree(self, old: tuple[Expr, ...], new: Sequence[Expr]) -> bool:
        if not new:
            return not old
        first, rest = new[0], new[1:]
        if first.operator == "shape" and old[:1] != (first.bare(),):
            run = self.shapes.get(first.value, (first,))
            return old[: len(run)] == run and self._axes_agree(old[len(run) :], rest)
        if first.operator not in ("run", "..."):
            return bool(old) and self._agrees(old[0], first) and self._axes_agree(old[1:], rest)
        run = old[: max(len(old) - len(rest), 0)]
        if first.operator == "run":
            run = self.sizes.setdefault(first.value, run)
        return old[: len(run)] == run and self._axes_agree(old[len(run) :], rest)

    def _agrees(self, old: Expr, new: Expr) -> bool:
        if new.operator in ("axis", "run"):
            return old.is_run == new.is_run and self.sizes.setdefault(new.value, (old,)) == (old,)
        if (old.operator, old.value, len(old.operands)) != (
            new.operator,
            new.value,
            len(new.operands),
        ):
            return False
        return all(map(self._agrees, old.operands, new.operands))
