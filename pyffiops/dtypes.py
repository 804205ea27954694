"""The dtypes that signatures can name. Tests hold `PFO_DTYPES` and the manual to this list."""

from typing import NamedTuple


class DType(NamedTuple):
    """An element type, named as NumPy or ml_dtypes names it."""

    name: str
    code: int
    """Its `PfoDType`."""
    itemsize: int
    dlpack_code: int
    lanes: int = 1
    """How many numbers an element packs."""

    @property
    def is_inexact(self) -> bool:
        """Whether it is a floating-point or complex type."""
        return self.name.startswith(("float", "bfloat", "complex"))

    @property
    def needs_ml_dtypes(self) -> bool:
        """Whether NumPy lacks it. ml_dtypes has all of those but the packed ones."""
        return self.name.startswith(("bfloat", "float8", "float4"))


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 1, 1, 6),
        DType("int8", 2, 1, 0),
        DType("int16", 3, 2, 0),
        DType("int32", 4, 4, 0),
        DType("int64", 5, 8, 0),
        DType("uint8", 6, 1, 1),
        DType("uint16", 7, 2, 1),
        DType("uint32", 8, 4, 1),
        DType("uint64", 9, 8, 1),
        DType("float16", 10, 2, 2),
        DType("bfloat16", 11, 2, 4),
        DType("float32", 12, 4, 2),
        DType("float64", 13, 8, 2),
        DType("complex64", 14, 8, 5),
        DType("complex128", 15, 16, 5),
        DType("float8_e3m4", 16, 1, 7),
        DType("float8_e4m3", 17, 1, 8),
        DType("float8_e4m3b11fnuz", 18, 1, 9),
        DType("float8_e4m3fn", 19, 1, 10),
        DType("float8_e4m3fnuz", 20, 1, 11),
        DType("float8_e5m2", 21, 1, 12),
        DType("float8_e5m2fnuz", 22, 1, 13),
        DType("float8_e8m0fnu", 23, 1, 14),
        DType("float4_e2m1fn_x2", 24, 1, 17, 2),
    )
}

NAMES_BY_CODE = {dtype.code: name for name, dtype in DTYPES.items()}

COUNTERPARTS = {
    "real": {"complex64": "float32", "complex128": "float64"},
    "complex": {"float32": "complex64", "float64": "complex128"},
}
"""What `real(T)` and `complex(T)` mean, where that is not T itself."""
