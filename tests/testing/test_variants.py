"""`check` tries each way in which a signature lets an op be called, and tells slow from stuck."""

import pytest

import pyffiops
from pyffiops.testing import CheckError, check

SOURCE = """
#include <chrono>
#include <pyffiops.hpp>
#include <thread>
#include <variant>
using In = pfo::Array<const float>;
using Out = pfo::Array<float>;

static void gather(In x, Out y, int64_t stride) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x.data()[i * stride];
}
#define GATHER(name, step)                                               \\
    PFO_OP(name, "(x: Strided[float32[N]]) -> (y: float32[N])");         \\
    static void name(In x, Out y) {                                      \\
        int64_t s = x.stride(0);                                         \\
        gather(x, y, step);                                              \\
    }                                                                    \\
    PFO_KERNELS(name, cpu, name)
GATHER(any_stride, s);
GATHER(unsigned_stride, s < 0 ? -s : s);
GATHER(nonzero_stride, s ? s : 1);
GATHER(refuses_stride, s > 0 ? s : throw std::invalid_argument("the stride must be positive"));

PFO_OP(both, "(x: float32[N]) -> (y: float32[N], z: float32[N] | None)");
static void both(In x, Out y, std::optional<Out> z) {
    gather(x, y, 1);
    if (z) gather(x, *z, 1);
}
PFO_KERNELS(both, cpu, both);

PFO_OP(needs_z, "(x: float32[N]) -> (y: float32[N], z: float32[N] | None)");
static void needs_z(In x, Out y, std::optional<Out> z) {
    gather(x, y, z.has_value());
    if (z) gather(x, *z, 1);
}
PFO_KERNELS(needs_z, cpu, needs_z);

PFO_OP(skips_last, "(x: float32[N]) -> (ys: list[Dynamic[float32[K]]])");
static void skips_last(In x, pfo::List<pfo::Dynamic<float>> ys) {
    gather(x, ys.append({x.size() + 1}), 1);
}
PFO_KERNELS(skips_last, cpu, skips_last);

PFO_OP(zeroed, "(x: float32[N]) -> (y: Zeros[Dynamic[float32[K]]])");
static void zeroed(In x, pfo::Dynamic<float> y) { y.allocate({x.size()}); }
PFO_KERNELS(zeroed, cpu, zeroed);

PFO_OP(one_form, "(x: float32[N] | float32[B, N])");
static void one_form(pfo::View<const float, 1>) {}
PFO_KERNELS(one_form, cpu, one_form);

PFO_OP(only_numbers, "(x: float32[N], k: int | int32[N])");
static void only_numbers(In, std::variant<int64_t, pfo::Array<const int32_t>> k) {
    if (k.index()) throw std::invalid_argument("not yet");
}
PFO_KERNELS(only_numbers, cpu, only_numbers);

static void rest(int milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}
PFO_OP(slow, "(x: float32[N])");
static void slow(In x) { rest(x.size() > 200 ? 100000 : x.size() > 64 ? 25 : 0); }
PFO_KERNELS(slow, cpu, slow);

PFO_OP(stuck, "(x: float32[N])");
static void stuck(In x) { rest(x.size() > 8 ? 100000 : 0); }
PFO_KERNELS(stuck, cpu, stuck);
"""


@pytest.fixture(scope="module")
def ops():
    return pyffiops.load_inline("variants", SOURCE)


@pytest.fixture(scope="module")
def report(ops):
    with pytest.raises(CheckError) as caught:
        check(ops, ops=sorted({*ops.__all__} - {"slow", "stuck"}), calls=20)
    return caught.value.report


@pytest.mark.parametrize(
    ("op", "kind", "words"),
    [
        ("unsigned_stride", "wrong on a view", "have a negative stride"),
        ("nonzero_stride", "wrong on a view", "have a stride of 0"),
        ("needs_z", "wrong result", "when out= leaves out z"),
        ("skips_last", "unwritten output", "does not write ys[0][0]"),
    ],
)
def test_a_bug_in_a_rarer_call_is_found(report, op, kind, words):
    assert any(f.op == op and f.kind == kind and words in f.message for f in report.findings)


def test_right_kernels_pass(report):
    assert report.passed == ["any_stride", "both", "refuses_stride", "zeroed"]


def test_an_alternative_that_is_always_refused_is_no_pass(report):
    assert "every call in which x has 2 axes" in report.unchecked["one_form"]
    assert "every call in which k is an array" in report.unchecked["only_numbers"]


def test_a_slow_kernel_is_told_from_one_that_is_stuck(ops):
    with pytest.raises(CheckError) as caught:
        check(ops, ops=["slow", "stuck"], calls=12, timeout=0.5)
    report = caught.value.report
    assert report.passed == ["slow"]
    assert report.skipped == {"large calls, which are too slow (raise the timeout)": ["slow"]}
    assert [(f.op, f.kind, f.call) for f in report.findings] == [
        ("stuck", "hang", "stuck(x=float32[9])")
    ]
