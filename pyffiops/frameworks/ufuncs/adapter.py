"""Hands an elementwise call to an argument's `__array_ufunc__`, as NumPy does for a ufunc."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from pyffiops.arrays import kinds
from pyffiops.calling import elementwise
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.signature.model import CALL_KEYWORDS
from pyffiops.signature.shapes import Bindings


class Ufunc:
    """A call that lacks only its arrays, with the attributes that libraries read of a ufunc.

    Python numbers are bound here too, since a library would make float64 arrays of them.
    """

    signature = None

    def __init__(self, op: Op, values: Values, arrays: Values, out: Any) -> None:
        self.op, self.out = op, out
        self.values = {name: value for name, value in values.items() if name not in arrays}
        self.dtypes = {name: _dtypes_of(array) for name, array in arrays.items()}
        self.outputs = _present_outputs(op, values, out)
        self.nin, self.nout = len(arrays), len(self.outputs)
        self.nargs = self.nin + self.nout
        # Libraries look ufuncs up by name, and would run their own `add` in place of an op's.
        self.__name__ = op.full_name

    def __repr__(self) -> str:
        return f"<ufunc of the op {self.op.full_name}>"

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if options:
            raise TypeError(f"{self.op.full_name}(): as a ufunc it takes no {min(options)}=.")
        arrays = dict(zip(self.dtypes, inputs, strict=True))
        for name, array in arrays.items():
            before, now = self.dtypes[name], _dtypes_of(array)
            if before and not now <= before:
                raise TypeError(
                    f"{self.op.full_name}(): {name} is {' and '.join(sorted(before))}, but its "
                    f"library turned it into {min(now - before)}, as it does to fill in missing "
                    "labels. Align the arguments first, or convert them yourself."
                )
        out = self.out[0] if self.out and len(self.out) == 1 else self.out
        made = arguments.from_result(self.op, self.op(**self.values, **arrays, out=out))
        if [name for name, it in made.items() if it is not None] != self.outputs:
            raise TypeError(
                f"{self.op.full_name}(): which outputs it has depends on the shapes of its "
                "arrays, which a ufunc cannot express. Call it on plain arrays."
            )
        found = tuple(made[name] for name in self.outputs)
        return found[0] if self.nout == 1 else found


def take_over(reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out, stream, like = (kwargs.pop(name, None) for name in CALL_KEYWORDS)
    signature, deferred = op.description.signature, f"{reason}, so its library makes the call"
    if stream is not None or like is not None:
        raise TypeError(f"{deferred}, which takes neither stream= nor like=.")
    for written in filter(arguments.is_mutable, signature.parameters):
        raise TypeError(
            f"{deferred}, and cannot write {written.name} in place. Pass plain arrays, such as "
            "an xarray's .data."
        )
    out = arguments.read_skipped(op, out, "an argument's __array_ufunc__ makes the call")
    values = arguments.check_attributes(op, arguments.match(op, args, kwargs))
    given = {p.name: values[p.name] for p in signature.parameters if p.array}
    arrays = {name: it for name, it in given.items() if not elementwise.is_number(it)}
    ufunc = Ufunc(op, values, arrays, out)
    for name, array in arrays.items():
        _refuse_lossy(f"{op.full_name}(): {name}", array, ufunc.nin > 1 or ufunc.nout > 1)
    result = _defer(ufunc, arrays) if ufunc.nout else ()
    made = dict(zip(ufunc.outputs, [result] if ufunc.nout == 1 else result, strict=True))
    return arguments.as_result(op, {it.name: made.get(it.name) for it in signature.outputs})


def _defer(ufunc: Ufunc, arrays: Values) -> Any:
    """Ask subclasses before their bases, and otherwise from left to right.

    A Dask array is never asked: an op takes those itself, with more care for dtypes.
    """
    asked: dict[type, str] = {}
    for name, array in arrays.items():
        if kinds.overrides_ufuncs(type(array)) and not _is_dask_array(array):
            asked.setdefault(type(array), name)
    order = sorted(
        asked, key=lambda kind: any(o is not kind and issubclass(o, kind) for o in asked)
    )
    refusal = None
    for kind in order:
        try:
            result = arrays[asked[kind]].__array_ufunc__(ufunc, "__call__", *arrays.values())
        except (AttributeError, KeyError) as error:  # it knows only NumPy's own ufuncs
            if not any(it is ufunc for it in (getattr(error, "obj", None), *error.args)):
                raise
            result, refusal = NotImplemented, error
        if result is not NotImplemented:
            return result
    described = " and ".join(f"{name} is a {kind.__name__}" for kind, name in asked.items())
    raise TypeError(
        f"{ufunc.op.full_name}(): {described}, whose __array_ufunc__ declined the call. Convert "
        "the arguments to one kind of array. For a quantity, pass its value in the units that the "
        "op expects."
    ) from refusal


def _is_dask_array(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def _present_outputs(op: Op, values: Values, out: Any) -> list[str]:
    signature = op.description.signature._replace(conditions=())
    shapes = arguments.map_arrays(signature.parameters, values, lambda _: ())
    found = zip(signature.outputs, Bindings(signature, shapes).output_shapes(), strict=True)
    return [
        output.name
        for index, (output, shape) in enumerate(found)
        if shape is not None and not (out and out[index] is False)
    ]


def _dtypes_of(array: Any) -> set[str]:
    """Name the NumPy dtypes of an array, or of a table's columns."""
    if hasattr(type(array), "dtype") or not hasattr(type(array), "dtypes"):
        found = [getattr(array, "dtype", None)]
    else:
        found = list(dict(array.dtypes).values() if hasattr(array.dtypes, "keys") else ())
    plain = (getattr(it, "numpy_dtype", getattr(it, "subtype", it)) for it in found)
    return {dtype.name for dtype in plain if isinstance(dtype, np.dtype)}


def _refuse_lossy(subject: str, array: Any, is_joined: bool) -> None:
    """Refuse what would lose its missing values or its dtypes on the way to the kernel.

    With several inputs or outputs, pandas joins a frame's columns into one NumPy array.
    """
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{subject} is a masked array, and a kernel would ignore its mask.")
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return
    if isinstance(array, pandas.DataFrame):
        dtypes = set(array.dtypes)
        is_plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
        if is_joined and (len(dtypes) > 1 or not is_plain):
            raise TypeError(
                f"{subject} has columns of {' and '.join(sorted(map(str, dtypes)))}, which pandas "
                "would convert to one NumPy dtype. Call the op on each column."
            )
        columns = [] if is_plain else [column.array for _, column in array.items()]
    else:
        columns = [array.array if isinstance(array, (pandas.Series, pandas.Index)) else array]
    kept = pandas.arrays.IntegerArray, pandas.arrays.FloatingArray, pandas.arrays.BooleanArray
    for column in columns:
        if not isinstance(column, pandas.api.extensions.ExtensionArray):
            continue
        is_nullable = getattr(column.dtype, "na_value", None) is pandas.NA
        if is_nullable and not isinstance(column, kept) and column.isna().any():
            raise TypeError(
                f"{subject} is {column.dtype} with missing values, which pandas would turn into "
                'NaN. Use .fillna(value), or .convert_dtypes(dtype_backend="numpy_nullable").'
            )
