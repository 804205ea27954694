"""Calls that an op's author makes, for ops whose values matter: indices, offsets and objects."""

from __future__ import annotations

import inspect
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyffiops.calling.op import Op
from pyffiops.testing import cases
from pyffiops.testing.cases import Array, Case

MakeArguments = Callable[..., Mapping[str, Any] | tuple[Any, ...]]
"""Returns a call's arguments by name or in order. It may take a `numpy.random.Generator`."""


def pack(make: Callable[..., Any]) -> bytes:
    """Pickle a function with the code of its module, which the worker may be unable to import."""
    import cloudpickle

    module = sys.modules.get(getattr(make, "__module__", None) or "")
    if module is None or "-packages" in (getattr(module, "__file__", None) or ""):
        return bytes(cloudpickle.dumps(make))
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(make))
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def arguments_of(op: Op, case: Case) -> dict[str, Any]:
    """Make the example anew, so that what an earlier call did to its objects is gone."""
    make = pickle.loads(case.example)
    takes_generator = bool(inspect.signature(make).parameters)
    made = make(np.random.default_rng(case.seed)) if takes_generator else make()
    bind = op.__signature__.bind
    bound = bind(**made) if isinstance(made, Mapping) else bind(*made)
    bound.apply_defaults()
    return dict(bound.arguments)


def unpack(op: Op, case: Case) -> tuple[Case, dict[str, Array]]:
    """Return the example as a case, and its arrays by label, in the kernel's dtypes."""
    given, arguments, arrays = arguments_of(op, case), {}, {}
    for parameter in op.description.signature.parameters:
        value = case.dtypes[parameter.variable] if parameter.variable else given[parameter.name]
        if parameter.array and parameter.array.seed and not hasattr(value, "shape"):
            value = np.array([case.seed if value is None else value], np.int64)
        labelled = dict(cases.items(parameter, value))
        for label, array in labelled.items():
            is_generic = parameter.array and parameter.array.is_generic
            arrays[label] = np.array(
                array, cases.dtype_of(parameter, case.dtypes) if is_generic else None
            )
        shapes = {label: arrays[label].shape for label in labelled}
        arguments[parameter.name] = cases.regroup(parameter, value, shapes)
    return case._replace(arguments=arguments), arrays
