"""Which later signatures take the calls that were stored for an earlier one."""

import pytest

from pyffiops.signature import parse
from pyffiops.signature.compatibility import difference, earlier, key

STORED = "(x: float32[M, 32*G], by: float = 1, *, axis: int = 0) -> (y: int8[M, G])"


def changed(*edits):
    text = STORED
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return difference(parse(STORED), parse(text))


@pytest.mark.parametrize(
    "edits",
    [
        (),
        (", ", " ,  ", "= 1", "= 1.0"),
        ("M", "Rows", "G", "M"),
        ("= 1,", "= 1, bias: B[M] | None = None,"),
        ("*, ", "*, fast: bool = False, "),
        ("*, ", ""),
        ("float32", "T"),
        ("int8", "Q", "= 0", "= 0, dtype: type[Q] = int8"),
        ("M", "*B"),
        ("float32[M, 32*G]", "Strided[float32[M, 32*G]]"),
        ("G])", "G]) where M > 0"),
    ],
)
def test_a_later_op_may_accept_more(edits):
    assert changed(*edits) is None


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (("by", "scale"), "it has no parameter by"),
        (("by:", "bias: float = 0, by:"), "by is no longer argument 2"),
        (("by: float = 1, *", "*, by: float = 1"), "by is no longer argument 2"),
        (("= 1", "= 2"), "by no longer defaults to 1.0"),
        ((" = 0", ""), "axis no longer defaults to 0"),
        (("= 0", "= 0, bits: int"), "it needs the new argument bits"),
        (("(y:", "(z:"), "it returns (z), not (y)"),
        (("G])", "G], s: float32[M])"), "it returns (y, s), not (y)"),
        (("float32", "float64"), "x was float32"),
        (("float32[M, 32*G]", "Mut[float32[M, 32*G]]"), "x was float32"),
        (("32*G", "64*G"), "x was float32"),
        (("M", "G"), "x was float32"),
        (("[M, G]", "[G, M]"), "y was int8"),
        (("[M, G]", "[M, G, 1]"), "y was int8"),
        (("float32", "T", "int8", "T"), "y was int8"),
        (("int8", "Q", "= 0", "= 0, dtype: type[Q] = uint8"), "y was int8"),
    ],
)
def test_a_later_op_may_not_change_what_a_call_means(edits, reason):
    assert changed(*edits).startswith(reason)


def test_sizes_from_attributes_and_optional_arrays():
    def is_compatible(stored, current):
        return difference(parse(stored), parse(current)) is None

    fixed = "(x: T[N]) -> (y: T[N, 4])"
    assert is_compatible(fixed, "(x: T[N], k: int = 4) -> (y: T[N, k])")
    assert not is_compatible(fixed, "(x: T[N], k: int = 5) -> (y: T[N, k])")
    assert is_compatible(fixed, "(x: T[N], k: list[int] = [4]) -> (y: T[N, *k])")
    assert not is_compatible("(m: int, n: int) -> (y: int8[m])", "(m: int, n: int) -> (y: int8[n])")
    assert is_compatible("(x: T[N], b: T[N])", "(x: T[N], b: T[N] | None = None)")
    assert not is_compatible("(x: T[N], b: T[N] | None)", "(x: T[N], b: T[N])")
    assert not is_compatible("(x: T[*S])", "(x: T[N])")
    assert not is_compatible("(k: int)", "(k: float)")


@pytest.mark.parametrize(
    ("later", "fits"),
    [
        ("(x: T[R, 32*K], by: float = 1.0, *, axis: int = 0) -> (y: int8[R, K])", True),
        (
            STORED.replace("= 1,", "= 1, b: B[Z] | None = None,").replace("0)", "0, f: int = 1)"),
            True,
        ),
        (STORED.replace("int8", "Q").replace("= 0", "= 0, dtype: type[Q] = int8"), True),
        (STORED.replace("= 1", "= 2"), False),
        (STORED.replace("int8", "uint8"), False),
        (STORED.replace("[M, G]", "[G, M]"), False),
        (STORED.replace("by", "scale"), False),
    ],
)
def test_a_key_finds_the_signatures_that_are_compatible(later, fits):
    assert key(parse(STORED)) == "b94deaab"
    assert ("b94deaab" in earlier(parse(later))) == fits
