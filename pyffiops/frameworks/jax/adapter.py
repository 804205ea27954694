"""The functions that users call, eagerly or inside a trace."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax

from pyffiops.calling.op import Op
from pyffiops.devices import DEVICES
from pyffiops.frameworks import arguments, inference, to_jax
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.jax import (
    autodiff,
    eager,
    lowering,
    operands,
    results,
    stored,
    tracing,
)
from pyffiops.signature.model import CALL_KEYWORDS

stored.install()


class Function:
    """An op as a JAX function. Arrays may be traced; every other argument is static."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.__name__, self.__qualname__, self.__doc__ = op.__name__, op.__name__, op.__doc__
        self._parameters = op.description.signature.parameters
        self._obstacle = lowering.obstacle(op)
        self._runs_plainly = bool(self._obstacle or results.scalars(op))
        # Bounded, because a float that changes at every step would otherwise be a leak.
        self._compiled = functools.lru_cache(256)(self._compile)

    def __repr__(self) -> str:
        return f"<JAX function {self.op.full_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return to_jax, (self.op,)

    @property
    def __signature__(self) -> inspect.Signature:
        plain = self.op.__signature__
        kept = [p for p in plain.parameters.values() if p.name not in ("out", "stream")]
        return plain.replace(parameters=kept)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        out, stream, like = (kwargs.pop(name, None) for name in CALL_KEYWORDS)
        out = results.read_out(self.op, out)
        if stream is not None:
            raise ValueError(f"{self.op.full_name}(): XLA chooses the stream. Leave out stream=.")
        values = arguments.match(self.op, args, kwargs)
        self._refuse_traced_attributes(values)
        values = operands.convert(self.op, arguments.check_attributes(self.op, values))
        arrays = [array for _, array in arguments.arrays(self._parameters, values)]
        device = operands.device_of([like, *arrays])
        if self._runs_plainly and not self._is_transformed(arrays):
            return results.pack(self.op, eager.call(self.op, values, out, device))
        arrays = list(map(operands.snapshot, arrays))
        if self._obstacle:
            values = arguments.with_arrays(self._parameters, values, arrays)
            return results.pack(self.op, autodiff.apply(self.op, values, out=out))
        static = _Static(
            arguments.map_arrays(self._parameters, values, lambda _: True) | {"out": out},
            lowering.kind_of(device) if device else None,
        )
        with jax.default_device(device) if like is not None and device else nullcontext():
            return results.pack(self.op, self._compiled(static)(*arrays))

    def _is_transformed(self, arrays: list[Any]) -> bool:
        is_random = "random" in self.op.description.traits
        return tracing.is_traced(arrays) or (is_random and tracing.stands_for_many())

    def _compile(self, static: _Static) -> Callable[..., Any]:
        def run(*arrays: Any) -> Values:
            values = arguments.with_arrays(self._parameters, static.values, arrays)
            if static.device is not None:
                if static.device not in DEVICES:
                    raise TypeError(
                        f"{self.op.full_name}(): its arrays are on {static.device}, but kernels "
                        "run on cpu, cuda and rocm."
                    )
                inference.choose_kernel(self.op, lowering.layouts(self.op, values), [static.device])
            return autodiff.apply(self.op, values, out=static.values["out"])

        run.__name__ = self.op.__name__
        return jax.jit(run, keep_unused=True)

    def _refuse_traced_attributes(self, values: Values) -> None:
        for parameter in self._parameters:
            if parameter.array:
                continue
            given = values[parameter.name]
            items = given if isinstance(given, (list, tuple)) else [given]
            if any(isinstance(item, jax.core.Tracer) for item in items):
                raise TypeError(
                    f"{self.op.full_name}(): {parameter.name} is traced, but only arrays can be. "
                    "Name it in jit's static_argnames, or fix it with functools.partial."
                )


class _Static:
    """What a compiled call depends on besides its arrays. Unlike `==`, it tells 0.0 from -0.0."""

    def __init__(self, values: Values, device: str | None) -> None:
        self.values, self.device, self._key = values, device, repr((values, device))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


@functools.cache
def convert(op: Op) -> Function:
    stored.prepare(op)
    return Function(op)


def take_over(reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a plain call that was given a JAX array, or that draws while JAX traces."""
    if written := results.updated(op):
        raise ValueError(
            f"{reason}. {written[0].name} is written in place, but JAX arrays are immutable. "
            "Call pyffiops.to_jax(op), which returns the new values."
        )
    return convert(op)(*args, **kwargs)
