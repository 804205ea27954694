"""Wrapped calls in C++: overloads, templates, classes and exceptions, from a precompiled object."""

import numpy as np
import pytest
from support.building import run_python

from pyffiops import KernelError
from pyffiops.build import Plugin

HEADER = """
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>
namespace ns {
enum class Status { fine, broken = 3 };
std::string describe(Status status);
Status check(int code);
template <class T> void scale(const T *x, T *y, int n, T by) { while (n--) y[n] = by * x[n]; }
template <class Count> long long deduced(Count n) { return n + sizeof(Count); }
inline int overloaded(int) { return 1; }
inline int overloaded(double) { return 2; }
inline int overloaded(const char *) { return 3; }
inline void swap_into(int64_t &to, const short &from) { to = from; }
inline void lapack(const int *n, float *info) { *info = *n / 2.0f; }
struct Point { short x; unsigned char y; };
class Counter {
public:
    explicit Counter(short start) : total(start) {
        if (start == 13) throw std::invalid_argument("unlucky");
        ++alive;
    }
    Counter(const Counter &other) : total(other.total) { ++alive; }
    ~Counter() { --alive; }
    long add(unsigned char n) { return total += n; }
    long value() const { return total; }
    static int alive;
private:
    long total;
};
}
"""
SOURCE = """
#include "library.hpp"
int ns::Counter::alive;
ns::Status ns::check(int code) { return Status(code); }
std::string ns::describe(Status s) { return s == Status::broken ? "it is broken" : "unknown"; }
"""
CALLS = {
    "deduced": ("(n: int) -> (r: int)", "ns::deduced(n + 1)"),
    "overloaded": (
        "(n: int, x: float, s: str) -> (r: int)",
        "100 * ns::overloaded(n) + 10 * ns::overloaded(x) + ns::overloaded(s)",
    ),
    "reference": ("(n: int) -> (r: int)", "ns::swap_into(r, n)"),
    "pointers": ("(n: int) -> (half: float)", "ns::lapack(&n, &half)"),
    "point": (
        "(a: int, b: int) -> (r: int)",
        "{ ns::Point p{a, 1}, q = {2, b}; r = p.x + q.y + ns::Point{a, b}.y; }",
    ),
    "local": (
        "(a: int, b: int) -> (r: int)",
        "{ ns::Counter counter(a); counter.add(b); r = counter.value(); }",
    ),
    "counter": ("(start: int) -> (counter: Counter)", "new ns::Counter(start)"),
    "add": ("(counter: Mut[Counter], n: int) -> (total: int)", "counter->add(n)"),
    "same": ("(counter: Mut[Counter]) -> (other: Counter)", "&*counter"),
    "value": ("(counter: Counter) -> (total: int)", "counter->value()"),
    "alive": ("() -> (n: int)", "ns::Counter::alive"),
    "text": (
        "(s: str, n: int) -> (text: str, data: bytes)",
        "text = std::string(s) + std::to_string(n), data = std::vector<char>(n, 0)",
    ),
    "sorted": (
        "(x: int32[N], top: int) -> (y: int32[N], above: int)",
        """{
            std::vector<int> order(N);
            std::iota(order.begin(), order.end(), 0);
            std::sort(order.begin(), order.end(), [&](int a, int b) { return x[a] < x[b]; });
            for (auto i = 0; i < N && N > (0); ++i) y[i] = x[order.at(i)];
            for (int item : order)
                above += std::count_if(x + item, x + item + 1, [=](int v) { return v > top - 1; });
        }""",
    ),
    "caught": (
        "(n: int) -> (r: int)",
        "{ try { r = std::vector<int>(2, 5).at(n); }"
        " catch (const std::out_of_range &) { r = -1; } }",
    ),
}


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cxx")
    (folder / "library.hpp").write_text(HEADER)
    (folder / "library.cpp").write_text(SOURCE)
    plugin = Plugin("cxx_calls", folder / "library.cpp", extra_cflags="-O1")
    plugin.include(folder / "library.hpp")
    plugin.type("Counter", "delete ns::Counter")
    for name, (signature, call) in CALLS.items():
        plugin.op(name, signature, cpu=call)
    scale = {"T=float16|float32|int16|complex128": "ns::scale<T>(x, y, dim(x, 0), T(by))"}
    plugin.op("scale", "(x: T[*S], by: float) -> (y: T[*S])", cpu=scale)
    plugin.op("check", "(code: int)", cpu="ns::check(code)", error="ns::describe")
    plugin.op("norm", "(z: complex64[*S]) -> (r: float16[*S])", each="std::abs(z) + real(z)")
    return plugin.load()


@pytest.mark.parametrize("dtype", ["float16", "float32", "int16", "complex128"])
def test_one_template_serves_several_dtypes(ops, dtype):
    x = np.arange(4).astype(dtype)
    np.testing.assert_array_equal(ops.scale(x, 3), x * 3, strict=True)


def test_overloads_and_deduced_types_get_the_number_as_it_is(ops):
    assert (ops.deduced(2**40), ops.overloaded(5, 0.5, "")) == (2**40 + 9, 123)
    assert (ops.reference(-7), ops.pointers(5), ops.point(-3, 200), ops.local(4, 255)) == (
        -7,
        2.5,
        397,
        259,
    )
    assert ops.norm(np.complex64([3 + 4j])).tolist() == [8]


def test_each_integer_is_checked_against_its_parameter(ops):
    for call, complaint in (
        (
            lambda: ops.scale(np.zeros((2**31, 0), "float32"), 1),
            "int32_t, the type of argument 3 of ns::scale",
        ),
        (lambda: ops.deduced(2**63 - 1), "int64_t"),
        (lambda: ops.overloaded(2**31, 0, ""), "int32_t"),
        (lambda: ops.reference(2**15), "int16_t"),
        (lambda: ops.pointers(2**31), "the type to which argument 1 of ns::lapack points"),
        (lambda: ops.point(2**15, 0), "int16_t"),
        (lambda: ops.point(0, -1), "uint8_t"),
        (lambda: ops.local(2**15, 0), "int16_t, the type of argument 1 of ns::Counter"),
        (lambda: ops.local(0, 256), "uint8_t, the type of argument 1 of counter.add"),
        (lambda: ops.counter(2**15), "int16_t"),
    ):
        with pytest.raises(ValueError, match=f"which does not fit {complaint}"):
            call()
    assert ops.alive() == 0


def test_a_class_of_objects(ops):
    with ops.counter(5) as counter:
        assert (counter.add(2), counter.value(), ops.alive()) == (7, 7, 1)
        with pytest.raises(KernelError, match="destroyed twice"):
            counter.same()
    with pytest.raises(ValueError, match="unlucky"):
        ops.counter(13)
    assert ops.alive() == 0


def test_strings_statuses_lambdas_and_exceptions(ops):
    assert tuple(ops.text("é", 2)) == ("é2", b"\0\0")
    y, above = ops.sorted(np.int32([5, -1, 3]), 3)
    assert (y.tolist(), above, ops.caught(1), ops.caught(2), ops.check(0)) == (
        [-1, 3, 5],
        2,
        5,
        -1,
        None,
    )
    with pytest.raises(KernelError, match="ns::check returned 3: it is broken"):
        ops.check(3)


def test_a_missing_grammar_is_explained(project):
    project.write("a.hpp", "inline int one() { return 1; }")
    script = """
        sys.modules["tree_sitter_cpp"] = None
        from pyffiops.build import Plugin
        plugin = Plugin("m")
        plugin.include("a.hpp")
        plugin.op("one", "() -> (n: int)", cpu="one()")
        try:
            plugin.load()
        except pyffiops.BuildError as error:
            print(error)
    """
    assert "need the package tree-sitter-cpp" in run_python(script, cwd=project.root)
