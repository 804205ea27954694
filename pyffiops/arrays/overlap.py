"""Decides whether the written arrays of a traced call share memory, as C does for an eager one."""

from __future__ import annotations

from pyffiops.core import ffi, lib
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE

Row = tuple[str, int, int, tuple[int, ...], tuple[int, ...]]
"""A label, an address, a dtype's code, a shape, and strides in elements."""


def require_disjoint(prefix: str, rows: list[Row]) -> None:
    """Raise `ValueError` unless the arrays at most interleave, as `x[::2]` and `x[1::2]` do."""
    if len(rows) > 1 and (pair := find_overlap(rows)[0]):
        raise ValueError(
            f"{prefix}{pair[0]} and {pair[1]} are both written, but overlap in memory. "
            "Give each its own array."
        )


def find_overlap(rows: list[Row]) -> tuple[tuple[str, str] | None, int]:
    """Return the labels of two arrays that overlap, if any, and how many pairs were compared."""
    regions = [
        (
            number,
            address,
            DTYPES[NAMES_BY_CODE[code]].itemsize,
            len(shape),
            *map(_sizes, (shape, steps)),
        )
        for number, (_, address, code, shape, steps) in enumerate(rows)
        if all(shape)
    ]
    found = ffi.new("Overlap *")
    overlaps = lib.pfo_find_overlap(regions, len(regions), found)
    return (rows[found.first][0], rows[found.second][0]) if overlaps else None, found.comparisons


def _sizes(numbers: tuple[int, ...]) -> object:
    return ffi.new("int64_t[]", numbers)
