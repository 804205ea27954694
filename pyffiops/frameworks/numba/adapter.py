"""The Numba types of ops and of objects' methods, and how a call of one is compiled."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from numba import extending
from numba.core import cgutils, errors, imputils, types
from numba.core.typing import templates

from pyffiops.calling.objects import Object
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.numba import (  # noqa: F401 (two install themselves)
    boxed,
    caching,
    calls,
    direct,
    objects,
    parallel,
    symbols,
)


class _Callee(types.Callable):  # type: ignore[misc]
    """An op, with the types of the arguments that it is bound to. A cache's index may hold it."""

    def __init__(self, op: Op, *bound: Any) -> None:
        self.op_key, self.bound = symbols.bind(op), bound
        super().__init__(f"op({op.full_name})")

    @property
    def key(self) -> tuple[Any, ...]:
        return self.op_key, self.bound

    @property
    def mangling_args(self) -> tuple[str, tuple[str]]:
        return type(self).__name__, (self.op_key,)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        op, kws = symbols.op_with_key(self.op_key), dict(kws)
        names = calls.keywords(op)
        try:
            own = {name: () for name in kws if name not in names[-3:]}
            arguments.match(op, ((),) * (len(self.bound) + len(args)), own)
        except TypeError as error:
            raise errors.TypingError(str(error)) from None
        named = dict(zip(names, (*self.bound, *args), strict=False)) | kws
        given = tuple(named.get(name, calls.OMITTED) for name in names)
        signature = templates.signature(
            calls.analyse(op, given).result, *given[len(self.bound) :], recvr=self
        )
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind, default=None) for name in names]
        return signature.replace(pysig=inspect.Signature(parameters[len(self.bound) :]))

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> type:
        return _Callee


class OpType(_Callee, types.Dummy):  # type: ignore[misc]
    """One op of one build of a plugin."""


class MethodType(_Callee):
    """An op that is bound to an object."""


class _Methods(templates.AttributeTemplate):  # type: ignore[misc]
    key = objects.ObjectType

    def generic_resolve(self, kind: objects.ObjectType, name: str) -> MethodType | None:
        op = getattr(kind.python_class, name, None)
        return MethodType(op, kind) if isinstance(op, Op) else None


def type_of(value: Op | Object) -> Any:
    """Return the `_numba_type_` of an op or an object."""
    return OpType(value) if isinstance(value, Op) else objects.type_of_class(type(value))


def _draw_seed() -> int:
    """The same bits that NumPy's generator gives for the same seed."""
    low = np.random.randint(0, 1 << 32)
    return low | np.random.randint(0, 1 << 32) << 32


def _constant(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        items = [_constant(context, builder, *pair) for pair in zip(kind, value, strict=True)]
        return context.make_tuple(builder, kind, items)
    return context.get_constant_generic(builder, kind, value)


def _lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    callee = signature.args[0]
    op, first = symbols.op_with_key(callee.op_key), 0 if callee.bound else 1
    pairs = zip((*callee.bound, *signature.args[1:]), values[first:], strict=True)
    given = dict(zip(calls.keywords(op), pairs, strict=True))
    for name in arguments.seeds(op.description.signature):
        if given[name][0] in (calls.OMITTED, types.none):
            seed = context.compile_internal(builder, _draw_seed, types.int64(), [])
            given[name] = types.int64, seed
    call = calls.analyse(op, tuple(kind for kind, _ in given.values()))
    is_plain = all(given[name][0] in (calls.OMITTED, types.none) for name in ("stream", "like"))
    if not (is_plain and direct.can_emit(call)):
        return boxed.emit(context, builder, call, callee.op_key, given)

    filled = {name: value for name, (_, value) in given.items()}
    for parameter in op.description.signature.parameters:
        name = parameter.name
        if given[name][0] == calls.OMITTED:
            filled[name] = _constant(context, builder, call.arguments[name], parameter.default)
    kind, out = given["out"]
    is_split = isinstance(kind, types.BaseTuple) and call.out != [kind]
    filled["out"] = cgutils.unpack_tuple(builder, out) if is_split else [out] * len(call.out)
    return direct.emit(context, builder, call, callee.op_key, filled)


def _lower_method(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    return imputils.impl_ret_borrowed(context, builder, kind, value)


extending.register_model(OpType)(extending.models.OpaqueModel)
extending.register_model(MethodType)(objects.ObjectModel)
extending.unbox(OpType)(lambda kind, _, c: extending.NativeValue(c.context.get_dummy_value()))
extending.infer_getattr(_Methods)
extending.lower_getattr_generic(objects.ObjectType)(_lower_method)
extending.lower_builtin(_Callee, _Callee, types.VarArg(types.Any))(_lower_call)
