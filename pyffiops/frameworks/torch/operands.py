"""Makes tensors of what a call may give in their place: seeds, numbers and NumPy's scalars.

They are made by torch's own operators, above autograd, so that every transform sees them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pyffiops.arrays import dtype_names
from pyffiops.calling import elementwise, seeds
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import autocast, autocast_is_on, fakes, private, randomness, schema

Call = tuple[Any, dict[str, Any]]
"""Positional arguments and keywords."""

_STAND_INS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
"""A symbol takes the dtype that a number of its kind would."""

_HOLDS_ANY_INT = (torch.int64, torch.bfloat16, torch.float32, torch.float64)


def complete(op: Op, values: Values) -> Values:
    names = arguments.seeds(op.description.signature)
    scalars = [
        p.name
        for p in op.description.signature.parameters
        if isinstance(values[p.name], np.generic) and p.kind == "array" and p.name not in names
        if not p.number
    ]
    if not (names or scalars or op.description.is_elementwise):
        return values
    if any(isinstance(it, torch.fx.Proxy) for it in private.pytree.tree_leaves(values)):
        return values  # the traced module's call comes here again
    tensors = (it for _, it in schema.placed(op, values) if isinstance(it, torch.Tensor))
    first = values.get("like") if values.get("like") is not None else next(tensors, None)
    device = torch.device(values.get("device") or ("cpu" if first is None else first.device))
    if scalars:
        values = values | {name: _scalar(op, name, values[name], device) for name in scalars}
    if not op.description.is_elementwise:
        return values | {name: _seed(op, name, values[name], device) for name in names}
    if op.description.autocast and autocast_is_on():  # a number takes the dtype after the cast
        values = autocast.cast(op, values)
    return _numbers(op, values, device)


def _numbers(op: Op, values: Values, device: torch.device) -> Values:
    given = arguments.arrays(op.description.signature.parameters, values)
    symbols = {place.name: it for place, it in given if type(it) in _STAND_INS}
    values = values | {name: _STAND_INS[type(it)] for name, it in symbols.items()}

    def full(number: Any, dtype: str) -> torch.Tensor:
        if "float" in dtype:  # torch would round it to a float32 first
            number = elementwise.rounded(number, dtype)
        elif "complex" in dtype and isinstance(number, int):
            number = float(number)
        return torch.full((), number, dtype=schema.dtype(op, dtype), device=device)

    values = arguments.replace_numbers(op, values, fakes.device_names(op, device)[0], full)
    return values | {
        name: _from_symbol(f"{op.full_name}(): {name}", symbol, values[name].dtype, device)
        for name, symbol in symbols.items()
    }


def _from_symbol(subject: str, symbol: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Its range is checked when the program runs, as a guard would restrict the sizes."""
    if isinstance(symbol, torch.SymBool):
        return torch.scalar_tensor(symbol, dtype=torch.bool, device=device).to(dtype)  # type: ignore[arg-type]
    if isinstance(symbol, torch.SymFloat):
        exact = schema.as_tensors(symbol)
    elif dtype in _HOLDS_ANY_INT:
        return torch.full((), symbol, dtype=torch.int64, device=device).to(dtype)
    else:
        exact = torch.full((), symbol, dtype=torch.int64, device="cpu")
    is_inexact = dtype == torch.float16 and exact.is_floating_point()
    converted = (_nearest_float16(exact) if is_inexact else exact).to(dtype)
    if dtype.is_floating_point or dtype.is_complex:
        fits = converted.real.double().isfinite() | ~exact.isfinite()
    else:
        fits = (exact >= torch.iinfo(dtype).min) & (exact <= min(torch.iinfo(dtype).max, 2**63 - 1))
    private.assert_at_run_time(fits, f"{subject} is out of range for {dtype}.")
    return converted.to(device)


def _nearest_float16(exact: torch.Tensor) -> torch.Tensor:
    """Round a float64. A cast goes through float32, which a plain call does only for bfloat16.

    The exponent may be off by one beside a power of two, which is then the result either way.
    """
    exponent = (exact.abs().log() * math.log2(math.e) - 0.5).round()
    spacing = 2.0 ** exponent.clamp(-14.0, 15.0) * torch.finfo(torch.float16).eps
    return (exact / spacing).round() * spacing


def _scalar(op: Op, name: str, given: np.generic, device: torch.device) -> Any:
    """It keeps its dtype, as in a plain call."""
    declared = next(p.array for p in op.description.signature.parameters if p.name == name)
    dtype = dtype_names.name_of(given.dtype)
    if not (declared and dtype) or declared.mutable:
        return given  # for the call to refuse
    place = "cpu" if declared.host else device
    return torch.tensor(given.item(), dtype=schema.dtype(op, dtype), device=place)


def _seed(op: Op, name: str, given: Any, device: torch.device) -> Any:
    subject = f"{op.full_name}(): {name}"
    if given is None:
        randomness.leave_room_to_save()
    elif not isinstance(given, (torch.SymInt, torch.Tensor)):
        if seeds.is_generator(given):
            return randomness.draw(subject, given, device)
        given = seeds.require_number(given, subject)
    return randomness.seed_on(device, given)


def translator(op: Op) -> Callable[[Any, dict[str, Any]], Call]:
    """Return what turns a call as the op takes it into one that fits the schema.

    It leaves alone a call that already fits, which is what a graph holds.
    """
    signature = op.description.signature
    names = {schema.identifier(p.name): p.name for p in signature.parameters}
    numbers = {p.name: schema.number_keyword(p) for p in signature.parameters if p.number}
    is_plain = not schema.differs(signature)
    positions = [index for index, p in enumerate(signature.parameters) if p.array]

    def translate(args: Any, kwargs: dict[str, Any]) -> Call:
        if is_plain and all(i < len(args) and _is_no_number(args[i]) for i in positions):
            return args, kwargs
        extras = {name: kwargs.pop(name) for name in schema.KEYWORDS if name in kwargs}
        spelt = {name: kwargs.pop(keyword, None) for name, keyword in numbers.items()}
        given = arguments.match(op, args, {names.get(k, k): v for k, v in kwargs.items()})
        given |= {name: schema.read_number(it) for name, it in spelt.items() if given[name] is None}
        return schema.spell(op, complete(op, schema.decode(op, given | extras)))

    return translate


def _is_no_number(value: object) -> bool:
    return not (elementwise.is_number(value) or isinstance(value, (np.generic, *_STAND_INS)))
