"""The version of JAX that is needed, and every name of it that JAX does not promise to keep."""

from __future__ import annotations

import contextlib
import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

import jax

OLDEST, NEWEST_TESTED = "0.10", "0.12"

if jax.__version_info__ < tuple(map(int, OLDEST.split("."))):
    raise ImportError(
        f"pyffiops needs JAX {OLDEST} or newer, but this is JAX {jax.__version__}: "
        f"pip install --upgrade 'jax>={OLDEST}'",
        name="jax",
    )


def _find(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"jax.{module}"), name)
    except (ImportError, AttributeError):
        raise ImportError(
            f"pyffiops uses jax.{module}.{name}, which JAX {jax.__version__} lacks. It works with "
            f"JAX {OLDEST} to {NEWEST_TESTED}: upgrade pyffiops, or install one of those.",
            name="jax",
        ) from None


Effect = _find("extend.core", "Effect")
Primitive = _find("extend.core", "Primitive")
batching_rules = _find("interpreters.batching", "fancy_primitive_batchers")
Zero = _find("interpreters.ad", "Zero")
instantiate_zeros = _find("interpreters.ad", "instantiate_zeros")
is_undefined_primal = _find("interpreters.ad", "is_undefined_primal")
jvp_rules = _find("interpreters.ad", "primitive_jvps")
transpose_rules = _find("interpreters.ad", "primitive_transposes")
lower_fun = _find("interpreters.mlir", "lower_fun")
register_lowering = _find("interpreters.mlir", "register_lowering")
_find_top_trace = _find("extend.core", "find_top_trace")
_context = getattr(importlib.import_module("jax._src.core"), "trace_ctx", None)
"""It holds what `_find_top_trace(())` returns, and is much quicker to ask."""

_DIFFERENTIATING = ("JVPTrace", "LinearizeTrace", "JaxprTrace")


def innermost_trace() -> str | None:
    """Name the class of the innermost transformation that does more than differentiate, if any."""
    trace = getattr(_context, "trace", None) or _find_top_trace(())
    while (name := type(trace).__name__) in _DIFFERENTIATING:
        trace = trace.parent_trace
    return None if name == "EvalTrace" else name


def allow_effect(kind: type[Any]) -> bool:
    """Let an effect be compiled, and stand in loops and custom derivatives, if JAX has a way."""
    try:
        for place in ("lowerable", "control_flow_allowed", "custom_derivatives_allowed"):
            _find("_src.effects", f"{place}_effects").add_type(kind)
    except ImportError:
        return False
    return True


@functools.cache
def keep_in_loops(effects: frozenset[Any]) -> None:
    """Before JAX 0.12.2, differentiating a `scan` hoists even an effect. Exempt these."""
    if jax.__version_info__ >= (0, 12, 2):
        return
    module, name = "_src.lax.control_flow.loops", "_scan_known_hoisting"
    hoist = _find(module, name)

    def hoist_if_pure(body: Any, constants: Any, residuals: int, *others: Any) -> Any:
        if effects.isdisjoint(body.effects):
            return hoist(body, constants, residuals, *others)
        return body, constants, [False] * residuals, []

    setattr(importlib.import_module(f"jax.{module}"), name, hoist_if_pure)


def sharded_over(axis: Any) -> tuple[Any, ...]:
    """Return the explicit mesh axes of the axis that a batching rule is given."""
    return tuple(axis.explicit_mesh_axis or ())


def is_partitioned(context: Any) -> bool:
    """Whether XLA will split what is being lowered between devices. If unknown, XLA has its say."""
    axes = getattr(context.module_context, "axis_context", None)
    if hasattr(axes, "manual_axes") and (mesh := getattr(axes, "mesh", None)):
        manual = {*getattr(axes, "manual_axes", ()), *mesh.manual_axes}
        return any(size > 1 for name, size in mesh.shape.items() if name not in manual)
    return bool(getattr(axes, "num_devices", 1) > 1)


def is_partly_manual(context: Any) -> bool:
    return bool(getattr(context.module_context.axis_context, "manual_axes", None))


def for_partitioning() -> Any:
    """Return the names that `partitioning.py` needs as attributes, or None if JAX lacks one."""
    wanted = {
        "_src.xla_bridge": "register_plugin_callbacks",
        "extend.mlir": "lower_with_sharding_in_types",
        "interpreters.mlir": "dtype_to_ir_type ir ir_constant make_ir_context module_to_bytecode",
    }
    try:
        found = {name: _find(at, name) for at, names in wanted.items() for name in names.split()}
        for name in ("HloSharding", "OpSharding", "register_custom_call_partitioner"):
            found[name] = getattr(_find("_src.lib", "xla_client"), name)
        stable = _find("_src.export._export", "_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE")
    except (ImportError, AttributeError):
        return None
    return types.SimpleNamespace(**found, stable_targets=stable)


def is_exporting(context: Any) -> bool:
    parameters = getattr(context.module_context, "lowering_parameters", None)
    return bool(getattr(parameters, "for_export", False))


# JAX's public way does both of these at once, and would then refuse a user's own name for the type.
# Where they do nothing, JAX's error gives that way.


def read_named_tuple(kind: Callable[..., Any], name: str) -> None:
    with contextlib.suppress(ImportError):
        readers = _find("_src.export._export", "deserialization_registry")
        readers.setdefault(name, (kind, lambda _: None, lambda _, items: kind(*items)))


def write_named_tuple(kind: Callable[..., Any], name: str) -> None:
    with contextlib.suppress(ImportError):
        writers = _find("_src.export._export", "serialization_registry")
        writers.setdefault(kind, (name, lambda _: b""))
