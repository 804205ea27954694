"""All that the C core calls in Python, with the types that it passes and expects.

Each name finds a function, which C then keeps; pyffiops/native/python/callbacks.h lists the same
names. A module is imported only when one of its functions is first needed.
"""

# ruff: noqa: E731

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = f"pyffiops.{module}"

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    from pyffiops.arrays import device_array, dtype_names, kinds, pending
    from pyffiops.arrays.views import View
    from pyffiops.calling import attributes, elementwise, messages, objects, op, seeds
    from pyffiops.calling.op import Op
    from pyffiops.frameworks.cupy import arrays as cupy
    from pyffiops.frameworks.paddle import arrays as paddle
    from pyffiops.frameworks.torch import arrays as torch

    _Given = ParamSpec("_Given")
    _Result = TypeVar("_Result")
    Finds = Callable[[], Callable[_Given, _Result]]
    Place = tuple[str, int, int]
    Sizes = tuple[int, ...]
else:
    device_array, dtype_names = _Lazy("arrays.device_array"), _Lazy("arrays.dtype_names")
    kinds, pending = _Lazy("arrays.kinds"), _Lazy("arrays.pending")
    attributes, elementwise = _Lazy("calling.attributes"), _Lazy("calling.elementwise")
    messages, objects = _Lazy("calling.messages"), _Lazy("calling.objects")
    op, seeds = _Lazy("calling.op"), _Lazy("calling.seeds")
    cupy, paddle = _Lazy("frameworks.cupy.arrays"), _Lazy("frameworks.paddle.arrays")
    torch = _Lazy("frameworks.torch.arrays")

# Arguments that C does not take as they are.
convert: Finds[[str, str, int, str, Any], Any] = lambda: attributes.convert
stream_handle: Finds[[str, Any], int] = lambda: attributes.stream_handle
seed: Finds[[str, str, Any, Any, int, int], Any] = lambda: seeds.as_array
dtype_codes: Finds[[Op, int, list[tuple[int, Any]]], list[int]] = lambda: elementwise.dtype_codes
element: Finds[[Op, str, Any, int], bytes] = lambda: elementwise.element

# Arrays.
reader_of: Finds[[type], str] = lambda: kinds.reader_of
view: Finds[[Any, str, str, str, int | None, int], View] = lambda: kinds.view
permuted: Finds[[Any, Sizes], Any] = lambda: kinds.permuted
code_of_numpy: Finds[[Any], int] = lambda: dtype_names.code_of_numpy
numpy_dtype: Finds[[int], Any] = lambda: dtype_names.numpy_dtype
device_array_type: Finds[[], type] = lambda: device_array.public_type
hold: Finds[[int, int, int, object], None] = lambda: pending.hold

# Frameworks.
announce: Finds[[type, str, Op], None] = lambda: kinds.announce
before_random_call: Finds[[Op], bool] = lambda: kinds.before_random_call
reroute: Finds[[Op, Exception, tuple[Any, ...], Any], Any] = lambda: op.reroute
cupy_parts: Finds[[], tuple[Any, ...]] = lambda: cupy.parts
paddle_parts: Finds[[], tuple[Any, ...]] = lambda: paddle.parts
torch_allocator: Finds[[int, int, int], Any] = lambda: torch.allocator

# Errors.
raise_status: Finds[[int, str, bytes], NoReturn] = lambda: messages.raise_status
too_many_arguments: Finds[[Op, int], NoReturn] = lambda: messages.too_many_arguments
missing_argument: Finds[[Op, int], NoReturn] = lambda: messages.missing_argument
unexpected_keyword: Finds[[Op, str], NoReturn] = lambda: messages.unexpected_keyword
wrong_class: Finds[[str, str, type, object], NoReturn] = lambda: objects.wrong_class
different_devices: Finds[[Op, Place, Place], NoReturn] = lambda: messages.different_devices
no_kernel: Finds[[Op, int, dict[str, Any]], NoReturn] = lambda: messages.no_kernel
wrong_shape: Finds[[Op, int, dict[str, Any]], None] = lambda: messages.wrong_shape
wrong_out: Finds[[Op, Any], NoReturn] = lambda: messages.wrong_out
wrong_output_dtype: Finds[[Op, str, Any, int, int], NoReturn] = lambda: messages.wrong_output_dtype
cannot_allocate: Finds[[Op, str, int, Sizes, Any, Any], NoReturn] = lambda: messages.cannot_allocate
