"""Decides whether written arrays whose ranges of bytes overlap really share memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyffiops.calling.views import View
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE

Row = tuple[str, int, int, tuple[int, ...], tuple[int, ...]]
"""A label, an address, a dtype's code, a shape, and strides in elements."""


def require_disjoint(prefix: str, rows: list[Row]) -> None:
    """Raise `ValueError` unless the arrays only interleave, as `x[::2]` and `x[1::2]` do."""
    seen: list[tuple[str, Any]] = []
    for label, address, code, shape, strides in rows:
        itemsize = DTYPES[NAMES_BY_CODE[code]].itemsize
        # NumPy compares only addresses, so this serves for GPU memory too.
        array = View(address, shape, tuple(step * itemsize for step in strides), code).as_numpy()
        for other_label, other in seen:
            if np.may_share_memory(other, array, max_work=100_000):  # type: ignore[arg-type]
                raise ValueError(
                    f"{prefix}{other_label} and {label} are both written, but overlap in memory. "
                    "Give each its own array."
                )
        seen.append((label, array))
