"""The calls that `pyffiops check` generates, spoilt ones too, do in Numba as in Python."""

import numpy as np
import pytest
from export.driving import every_call, fingerprint

import pyffiops

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.slow
DTYPES = [
    *("bool", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


def caller(op):
    names = [parameter.name for parameter in op.description.signature.parameters]
    keywords = ", ".join(f"{name}={name}" for name in names)
    return numba.njit(eval(f"lambda {', '.join(names)}: op({keywords})", {"op": op}))


def for_numba(parameter, value):
    if parameter.variable and value:
        return np.dtype(value)
    return tuple(value) if isinstance(value, list) else value


def replay(made):
    callers, counts = {}, [0, 0]
    for call in made:
        signature = call.op.description.signature
        given = {p.name: for_numba(p, call.arguments[p.name]) for p in signature.parameters}
        try:
            returned = callers.setdefault(call.op, caller(call.op))(**given)
        except numba.TypingError as error:
            assert "Numba must know how many axes" in str(error) or call.error, call
            continue
        except (TypeError, ValueError, pyffiops.KernelError) as error:
            assert (type(error), str(error)) == (type(call.error), str(call.error)), call
        else:
            assert not call.error, call
            names = [output.name for output in signature.outputs]
            results = given | dict(
                zip(names, returned if len(names) > 1 else [returned], strict=False)
            )
            for name, expected in call.results.items():
                assert fingerprint(results[name]) == fingerprint(expected), (call, name)
        counts[call.results is None] += 1
    return counts


@pytest.mark.parametrize("plugin", ["language", "wide", "forms"])
def test_every_form_of_signature(plugin, request):
    valid, invalid = replay(every_call(request.getfixturevalue(plugin), 6, dtypes=DTYPES))
    assert valid > 25 and invalid > 3
