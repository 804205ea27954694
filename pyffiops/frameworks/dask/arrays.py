"""Sends every call on a Dask array to Dask."""

import sys
from typing import Any

from pyffiops.core import native


def view(array: Any, subject: str, role: str, stream: int | None) -> None:
    if not isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ())):
        return
    if role == "write":
        raise ValueError(
            f"{subject} is written, but a Dask array has no memory to write to. Use the op's "
            "result, or call it on each chunk with map_blocks."
        )
    raise native.Reroute("dask", f"{subject} is a Dask array")
