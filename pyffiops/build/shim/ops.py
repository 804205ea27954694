"""What `Plugin.op` was told, with all that can be checked before the prototypes are read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyffiops.build.shim import scratch as scratch_arrays
from pyffiops.dtypes import DTYPES
from pyffiops.errors import BuildError, LoadError
from pyffiops.loading.kernels import read_binding, write_binding
from pyffiops.signature import Parameter, Signature, parse

NARROW_FLOATS = [n for n in DTYPES if n.startswith(("float4", "float8", "float16", "bfloat"))]
"""The dtypes for which C has no type."""


class Kernel(NamedTuple):
    device: str
    dtypes: dict[str, str]
    call: str
    is_elementwise: bool


class Op(NamedTuple):
    signature: Signature
    doc: str
    kernels: list[Kernel]
    scratch: tuple[Parameter, ...]
    derivatives: tuple[tuple[str, str, str], ...]
    """Each has `PFO_GRAD` or `PFO_JVP`, the op that it names, and the renames."""
    error: str | None
    """The function that turns a failing status into words."""
    traits: tuple[str, ...] = ()
    """The strings of its TRAIT records."""


def check_name(name: str, of: str) -> None:
    if not (name.isidentifier() and name.isascii()):
        raise BuildError(f"{name!r} cannot name {of}: use ASCII letters, digits and `_`.")


def traits(signature: Signature, batched: object, capturable: object) -> tuple[str, ...]:
    if not isinstance(batched, (str, type(None))) or not isinstance(capturable, bool):
        raise TypeError("an op's batched is a string, and its capturable is True or False.")
    found = ["capturable"] * capturable
    if batched is not None:
        check_name(batched, "batch axes")
        is_axis = any((it.operator, it.value) == ("axis", batched) for it in signature.shaping)
        found.append(f"{'batch_axis' if is_axis else 'batched'}={batched}")
    return tuple(found)


def is_function_name(text: str) -> bool:
    return all(
        part.isidentifier() and part.isascii() for part in text.removeprefix("::").split("::")
    )


def read(
    name: str,
    text: str,
    doc: str,
    calls: Mapping[str, object],
    scratch: object,
    derivatives: Mapping[str, object],
    error: str | None,
) -> Op:
    """`calls` has what was given for each device, and for `each`."""
    given = (name, text, doc, "" if error is None else error)
    if not all(isinstance(each, str) for each in given):
        raise TypeError("an op's name, signature, documentation and error are strings.")
    check_name(name, "an op")
    try:
        if "\0" in doc:
            raise BuildError("its documentation holds a NUL character.")
        named = tuple(_derivative(macro, it) for macro, it in derivatives.items() if it is not None)
        if error is not None and not is_function_name(error):
            raise BuildError(f"error= is the name of a function, such as strerror, not {error!r}.")
        signature = parse(text)
        kernels = [k for key, call in calls.items() for k in _kernels(signature, key, call)]
        op = Op(signature, doc, kernels, scratch_arrays.read(signature, scratch), named, error)
        for kernel in kernels:
            _check_elementwise(op, kernel) if kernel.is_elementwise else _check_call(op, kernel)
    except (LoadError, BuildError) as fault:
        raise BuildError(f"op {name}: {fault}") from None
    return op


def _derivative(macro: str, given: object) -> tuple[str, str, str]:
    match (given, "") if isinstance(given, str) else given:
        case (str(name), str(renames)):
            check_name(name, "its gradient op" if macro == "PFO_GRAD" else "its tangent op")
            if "\0" in renames:
                raise BuildError("its renames hold a NUL character.")
            return macro, name, renames
    raise TypeError(
        'grad= and jvp= each take the name of an op, or a pair such as ("scatter", "src=d_y").'
    )


def _kernels(signature: Signature, key: str, given: object) -> Iterator[Kernel]:
    if given is None:
        return
    variables = signature.variables
    if isinstance(given, str) and variables:
        example = write_binding(dict.fromkeys(variables, "float32"))
        raise BuildError(f'it has dtype variables, so {key}= is a dict: {{"{example}": "..."}}.')
    calls = {"": given} if isinstance(given, str) else given
    if not isinstance(calls, Mapping) or not all(
        isinstance(text, str) for pair in calls.items() for text in pair
    ):
        raise TypeError(f"{key}= is a call as text, or a dict of them by dtype binding.")
    seen = set()
    for bindings, call in calls.items():
        for binding in _bindings(bindings, variables):
            dtypes = read_binding(signature, binding)
            if dtypes in seen:
                raise BuildError(f"{key}= has two calls for {binding}.")
            seen.add(dtypes)
            device = "cpu" if key == "each" else key
            yield Kernel(device, dict(zip(variables, dtypes, strict=True)), call, key == "each")


def _bindings(key: str, variables: tuple[str, ...]) -> Iterator[str]:
    """Yield each binding that a key such as `T=float32|float64` stands for."""
    if len(variables) == 1 and "=" not in key and key.strip():
        key = f"{variables[0]}={key}"
    items = (item.partition("=") for item in key.split(","))
    choices = [
        [name + sign + each.strip() for each in dtypes.split("|")] for name, sign, dtypes in items
    ]
    return map(",".join, itertools.product(*choices))


def _check_call(op: Op, kernel: Kernel) -> None:
    for each in op.signature.slots:
        use = rf"(?<![.>\"])\b{each.name}\b(?!\s*\()"
        is_made = each in op.signature.outputs and (not each.array or each.array.dynamic)
        is_list = each.kind in ("list[array]", "list[str]") and not is_made
        if is_list and re.search(use, kernel.call):
            raise BuildError(
                f"{each.name} is a {each.kind}, which only a PFO_KERNEL function can take."
            )
        if each.class_name and each.optional and each in op.signature.outputs:
            raise BuildError(f"a call cannot make {each.name}, which is an optional object.")


def _check_elementwise(op: Op, kernel: Kernel) -> None:
    if op.scratch or not all(each.is_elementwise for each in op.kernels):
        raise BuildError("each= goes with neither scratch= nor a device's own call.")
    for each in op.signature.slots:
        kinds = ("array", "int", "float", "bool", "str", "bytes", "object")
        if (
            each.kind not in kinds[: 1 if each in op.signature.outputs else None]
            or each.mutable_object
        ):
            raise BuildError(
                f"{each.name} is {each.annotation}, but each= takes arrays, real numbers, strings "
                "and objects that it only reads, and gives arrays. Use cpu=."
            )
        if each.array and (len(each.array.axes) != 1 or not each.array.axes[0].is_run):
            raise BuildError(
                f"with each=, the shape of {each.name} must be variadic axes alone, as in [*S]."
            )
