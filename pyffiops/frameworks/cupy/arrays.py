"""What pyffiops/native/frameworks/cupy.c needs of CuPy."""

from typing import Any

import cupy

from pyffiops.calling import seeds
from pyffiops.devices import DEVICES


def reader(kind: type) -> str | None:
    return "cupy" if issubclass(kind, cupy.ndarray) else None


def parts() -> tuple[int, Any, Any]:
    """Return CuPy's type of device, its allocator and the getter of its current stream."""
    if int(cupy.__version__.partition(".")[0]) < 13:
        raise ImportError(f"pyffiops needs CuPy 13 or newer, but this is {cupy.__version__}.")
    device = DEVICES["rocm" if cupy.cuda.runtime.is_hip else "cuda"]
    return device, cupy.ndarray, cupy.cuda.get_current_stream


def make_seed(given: Any, like: Any) -> Any:
    """Draw from a generator or the global one, or place a number, on the current stream."""
    with like.device if isinstance(like, cupy.ndarray) else cupy.cuda.Device():
        if isinstance(given, int):
            return cupy.full(1, given, "int64")
        before_host_draw("A seed")
        source = cupy.random if given is None else given
        draw = getattr(source, "integers", None) or getattr(source, "randint", None)
        # Its randint takes 32 bits at a time.
        return draw and draw(0, 2**31, 2, dtype="int32").view("int64")


def seed_number(given: Any, subject: str) -> int | None:
    array = given if isinstance(given, cupy.ndarray) else make_seed(given, None)
    return None if array is None else seeds.as_number(array.get(), subject)


def before_host_draw(subject: str) -> None:
    """CuPy's generators, too, may keep their place on the host."""
    stream = cupy.cuda.get_current_stream()
    if stream.ptr and not cupy.cuda.runtime.is_hip and stream.is_capturing():
        raise RuntimeError(
            f"{subject} would be drawn only once, and repeated at each replay of the CUDA graph. "
            "Pass a Seed as an int64[1] array on the GPU, and change that between replays."
        )
