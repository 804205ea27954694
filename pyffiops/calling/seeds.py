"""Turns what is given for a `Seed` into an `int64[1]` on the call's device."""

from __future__ import annotations

import functools
import numbers
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from pyffiops.arrays import dtype_names, kinds
from pyffiops.arrays.views import CPU
from pyffiops.devices import runtime


def as_array(prefix: str, name: str, given: Any, like: Any, device: int, index: int) -> Any:
    """`like` is the call's first array, or None. Its framework draws a seed that is not given."""
    subject, number = prefix + name, None
    if type(given) is int:
        number = _signed(given, subject)
    elif _is_array(given):
        if _is_ready(given, like, device) or (number := as_number(given, subject)) is None:
            return given
    elif given is not None and isinstance(given, numbers.Integral):
        number = require_number(given, subject)
    elif given is not None:
        if (made := kinds.hook(type(like), "draw_seed")(subject, given, like)) is not None:
            return made
        number = kinds.draw_on_host(subject, given, lambda: _draw(given, like, subject))
        if not isinstance(number, int):
            return number
    if (made := kinds.hook(type(like), "make_seed")(number, like)) is not None:
        return made
    if number is None:
        number = kinds.draw_on_host(subject, np.random, lambda: as_number(np.random, subject))
    seed = np.array([number], np.int64)
    if device == CPU:
        return seed
    from pyffiops.arrays.device_array import to_device

    return to_device(seed, f"{runtime.BY_TYPE[device].name}:{max(index, 0)}")


def _draw(generator: Any, like: Any, subject: str) -> Any:
    """Return a number, or an array if the generator's framework can make one."""
    made = kinds.hook(type(generator), "make_seed")(generator, like)
    return require_number(generator, subject) if made is None else made


def is_generator(given: Any) -> bool:
    """Whether a seed that was given is neither an int nor an array, and so must be drawn from."""
    return not (isinstance(given, numbers.Integral) or _is_array(given))


def _is_array(given: Any) -> bool:
    return getattr(given, "shape", None) is not None and not isinstance(given, np.generic)


def _is_ready(array: Any, like: Any, device: int) -> bool:
    """Whether the call takes it as it is. Another framework's may be the call's only array."""
    is_numpy = isinstance(array, np.ndarray)
    if like is None and not is_numpy and not hasattr(array, "is_cpu"):
        return True
    on_host = is_numpy or getattr(array, "is_cpu", False)
    fits = tuple(array.shape) == (1,) and dtype_names.name_of(array.dtype) == "int64"
    return fits and on_host == (device == CPU)


def as_number(given: Any, subject: str) -> int | None:
    """Return the signed 64 bits of an int, a key, an array of one int, or a generator's draw."""
    if given is random or isinstance(given, random.Random):
        return int.from_bytes(given.randbytes(8), "little", signed=True)
    if given is np.random or isinstance(given, (np.random.Generator, np.random.RandomState)):
        return int.from_bytes(given.bytes(8), "little", signed=True)
    if isinstance(given, np.ndarray) and given.shape in ((), (1,)) and given.dtype.kind in "iu":
        given = given.item()
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        number: int | None = kinds.hook(type(given), "seed_number")(given, subject)
        return number
    return _signed(int(given), subject)


def _signed(number: int, subject: str) -> int:
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"{subject} does not fit in 64 bits.")
    return (number + 2**63) % 2**64 - 2**63


def require_number(given: Any, subject: str) -> int:
    number = as_number(given, subject)
    if number is None:
        raise TypeError(
            f"{subject} must be an int, a generator, a JAX key, an array of one integer or None, "
            f"not {type(given).__name__}."
        )
    return number


def rewinder(generator: Any) -> Callable[[], object]:
    """Return what puts a generator back where it is now, if it has a state that can be read."""
    if hasattr(generator, "get_state"):
        return functools.partial(generator.set_state, generator.get_state())
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return functools.partial(setattr, bits, "state", bits.state)
    if hasattr(generator, "getstate") and not isinstance(generator, random.SystemRandom):
        return functools.partial(generator.setstate, generator.getstate())
    return lambda: None
