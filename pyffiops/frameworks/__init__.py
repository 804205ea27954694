"""Ops as operators of torch and JAX. Neither is imported before it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyffiops.calling.op import Op


def call_through(
    framework: str, reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Take over a call that cannot run on its arrays' memory alone.

    `framework` is `torch` or `jax`. `reason` reads like "quant.quantize(): x requires grad".
    """
    raise TypeError(f"{reason}, which needs an operator of {framework}'s own.")
