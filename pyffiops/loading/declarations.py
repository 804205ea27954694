"""Checks an op's traits, and the names that its signature uses. A checked plugin skips this."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from pyffiops.dtypes import COUNTERPARTS, DTYPES
from pyffiops.errors import LoadError
from pyffiops.signature import Signature
from pyffiops.signature.model import Expr
from pyffiops.signature.types import spelling_hint

if TYPE_CHECKING:
    from pyffiops.loading.description import OpDescription


def check(op: OpDescription, classes: Collection[str]) -> None:
    _check_classes(op.signature, classes)
    if not op.kernels and (hint := misspelling(op.signature)):
        raise LoadError(f"{hint}.")
    for kernel in op.kernels:
        _check_counterparts(op.signature, kernel.dtypes)
    _check_autocast(op.autocast)
    _check_batched(op.signature, op.batched)
    if op.batch_axis is not None:
        _check_batch_axis(op, op.batch_axis)


def _check_autocast(target: str | None) -> None:
    if target not in (None, "float32", "lower", "mixed"):
        raise LoadError(f"PFO_AUTOCAST takes mixed, float32 or lower, not {target}.")


def _uses(signature: Signature, name: str, wholes: tuple[Expr, ...]) -> list[Expr]:
    """Return the expressions that name some axes, or read the shape of an array that has them."""
    names = {("run", name), ("axis", name)}
    for each in signature.parameters:
        if each.array and any(n.value == name for axis in each.array.axes for n in axis.leaves()):
            names.add(("shape", each.name))
    return [whole for whole in wholes if any((e.operator, e.value) in names for e in whole.walk())]


def _check_batched(signature: Signature, run: str | None) -> None:
    """A batch joins the front of the run, so no size may follow from the run but the run itself."""
    if run is None:
        return
    uses = _uses(signature, run, (*signature.shaping, *signature.conditions))
    if not uses or any(each.name == run for each in signature.parameters):
        raise LoadError(f"PFO_BATCHED names {run}, but no array has the variadic axes *{run}.")
    for use in uses:
        if use.operator != "run":
            raise LoadError(f"PFO_BATCHED needs *{run} to stand alone, but it is in {use.text}.")
    for output in signature.outputs:
        if not (output.array and any(axis.value == run for axis in output.array.axes)):
            raise LoadError(f"PFO_BATCHED needs *{run} in every output, as in {output.name}.")


def _check_batch_axis(op: OpDescription, name: str) -> None:
    signature = op.signature
    if op.batched is not None:
        raise LoadError("it has both PFO_BATCHED and PFO_BATCH_AXIS. Declare one of them.")
    uses = _uses(signature, name, signature.shaping)
    is_parameter = any(each.name == name for each in signature.parameters)
    if is_parameter or not any(use.operator == "axis" for use in uses):
        raise LoadError(
            f"PFO_BATCH_AXIS names {name}, but no array has the single axis {name}. For variadic "
            "axes, use PFO_BATCHED."
        )
    for use in uses:
        if use.operator != "axis":
            raise LoadError(f"PFO_BATCH_AXIS needs {name} to stand alone, but it is in {use.text}.")
    for output in signature.outputs:
        if not (output.array and any(axis.value == name for axis in output.array.axes)):
            raise LoadError(f"PFO_BATCH_AXIS needs {name} in every output, as in {output.name}.")


def _check_classes(signature: Signature, classes: Collection[str]) -> None:
    for each in (*signature.parameters, *signature.outputs):
        if each.class_name and each.class_name not in classes:
            hint = spelling_hint(each.class_name) or "Declare it with PFO_CLASS or PFO_TYPE"
            raise LoadError(
                f"{each.name} is a {each.class_name}, but no such class is declared. {hint}."
            )


def _check_counterparts(signature: Signature, dtypes: dict[str, str]) -> None:
    for each in signature.slots:
        if each.array and each.array.derived == "complex":
            given = dtypes[each.array.dtype]
            if given not in COUNTERPARTS["complex"] and given not in COUNTERPARTS["real"]:
                raise LoadError(f"{each.name} is complex({given}) in a kernel, which is no dtype.")


def misspelling(signature: Signature) -> str:
    """Return the right spelling of a dtype variable that was meant as something else, if any."""
    return next(
        filter(None, (spelling_hint(v) for v in signature.variables if v not in DTYPES)), ""
    )
