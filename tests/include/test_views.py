"""pfo::View and pfo::Accumulator in host code."""

import numpy as np
import pytest
from support.building import WARNINGS, compile_text

import pyffiops

SOURCE = """
#include <pyffiops.hpp>
using pfo::View;

static_assert(std::is_same_v<pfo::Accumulator<const pfo::bfloat16>, float>);
static_assert(std::is_same_v<pfo::Accumulator<__half>, float>);
static_assert(std::is_same_v<pfo::Accumulator<double>, double>);
static_assert(std::is_same_v<pfo::Accumulator<int8_t>, int8_t>);

PFO_OP(transposed, "(x: Strided[T[B, M, N]], add: T[N] | None = None) -> (y: T[B, N, M])");
template <class T>
static void transposed(View<const T, 3> x, std::optional<View<const T, 1>> add, View<T, 3> y) {
    for (int b = 0; b < x.dim(0); ++b)
        for (int i = 0; i < x.dim(1); ++i)
            for (int j = 0; j < x.dim(-1); ++j) y[b][j][i] = x(b, i, j) + (add ? (*add)[j] : 0);
}
PFO_KERNELS(transposed, cpu, transposed<float>, transposed<int64_t>);

PFO_OP(corners, "(xs: list[float32[*S]]) -> (total: float)");
static void corners(pfo::List<View<const float, 2>> xs, double &total) {
    for (auto x : xs) total += x(x.dim(0) - 1, x.dim(1) - 1) + x.size() + x.stride(0);
}
PFO_KERNELS(corners, cpu, corners);
"""


@pytest.fixture(scope="module")
def views(built):
    flags = ("-std=c++17", *WARNINGS)
    return pyffiops.register(compile_text(built / "libviews.so", SOURCE, *flags, suffix=".cpp"))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_indices_follow_strides(views, dtype):
    x = np.arange(240, dtype=dtype).reshape(4, 6, 10)[::-1, ::2, 1::3]
    add = np.arange(3, dtype=dtype)
    np.testing.assert_array_equal(views.transposed(x), x.swapaxes(1, 2))
    np.testing.assert_array_equal(views.transposed(x, add), (x + add).swapaxes(1, 2))


def test_variadic_axes_are_counted_on_each_call(views):
    x = np.arange(6, dtype="float32").reshape(2, 3)
    assert views.corners([x, x]) == 2 * (5 + 6 + 3)
    with pytest.raises(ValueError, match="has 1 axes, but the kernel's pfo::View has 2"):
        views.corners([x[0]])


def test_a_rank_that_the_signature_rules_out_is_refused(tmp_path):
    text = """
    #include <pyffiops.hpp>
    PFO_OP(clear, "(x: Mut[float32[N]]) -> ()");
    static void clear(pfo::View<float, 2>) {}
    PFO_KERNELS(clear, cpu, clear);
    """
    path = compile_text(tmp_path / "librank.so", text, "-std=c++17", suffix=".cpp")
    with pytest.raises(pyffiops.LoadError, match="x as a pfo::View of rank 2"):
        pyffiops.describe(path)
