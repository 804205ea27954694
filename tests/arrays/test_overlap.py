"""Which written arrays share memory, against the sets of bytes that they hold."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyffiops
from pyffiops.arrays.overlap import find_overlap, require_disjoint
from pyffiops.dtypes import DTYPES

FILL = """
PFO_OP(fill_, "(xs: list[Mut[Strided[float32[N]]]])");
static void fill(pfo::List<pfo::Array<float>> xs) {
    for (int64_t i = 0; i < xs.size(); ++i)
        for (int64_t j = 0; j < xs[i].size(); ++j)
            xs[i].data()[j * xs[i].stride(0)] = float(i);
}
PFO_KERNELS(fill_, cpu, fill);
"""


@st.composite
def rows(draw):
    dtype = DTYPES[draw(st.sampled_from(["uint8", "float32"]))]
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    steps = [draw(st.sampled_from([1, 2, 6, 12, -12, 24, 60])) for _ in shape]
    address = 8192 + dtype.itemsize * draw(st.integers(0, 60))
    held = {
        address + dtype.itemsize * int(np.dot(index, steps)) + byte
        for index in np.ndindex(*shape)
        for byte in range(dtype.itemsize)
    }
    return ("x", address, dtype.code, tuple(shape), tuple(steps)), held


@settings(max_examples=600)
@given(st.lists(rows(), min_size=2, max_size=5))
def test_arrays_are_refused_exactly_if_they_share_a_byte(drawn):
    layouts, held = zip(*drawn, strict=True)
    if any(one & other for one, other in itertools.combinations(held, 2)):
        with pytest.raises(ValueError, match="overlap in memory"):
            require_disjoint("", list(layouts))
    else:
        assert require_disjoint("", list(layouts)) is None


@pytest.mark.parametrize(
    "cut",
    [
        lambda matrix: list(matrix.T),
        lambda matrix: list(matrix[::-1].T),
        lambda matrix: [*matrix[:2].T, *matrix[2:].T],
        lambda matrix: [*matrix[::2].T, *matrix[1::2].T],
    ],
)
def test_thousands_of_columns_are_not_compared_pair_by_pair(cut):
    fill_ = pyffiops.load_inline("columns", FILL).fill_
    columns = cut(np.zeros((4, 3000), "float32"))
    fill_(columns)
    assert [set(column) for column in columns] == [{i} for i in range(len(columns))]
    with pytest.raises(ValueError, match=rf"xs\[1234\] and xs\[{len(columns)}\]"):
        fill_([*columns, columns[1234]])
    code = DTYPES["float32"].code
    layouts = [("x", c.ctypes.data, code, c.shape, (c.strides[0] // 4,)) for c in columns]
    pair, comparisons = find_overlap([*layouts, layouts[1234]])
    assert pair
    assert 0 < comparisons < len(columns)


@pytest.mark.parametrize(
    ("one", "other", "meet"),
    [
        ((0, 2), (1, 4), False),
        ((0, 6), (3, 10), False),
        ((0, 6), (4, 10), True),
        ((0, 3 * 999_983), (1, 3 * 1_000_003), False),
        ((0, 999_983), (3, 1_000_003), True),
    ],
)
def test_long_progressions_meet_if_the_gcd_of_their_steps_divides_the_gap(one, other, meet):
    layouts = [
        ("x", 4096 + 4 * at, DTYPES["float32"].code, (10**9,), (step,)) for at, step in (one, other)
    ]
    assert bool(find_overlap(layouts)[0]) == meet
