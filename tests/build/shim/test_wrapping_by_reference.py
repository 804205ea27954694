"""Wrapped calls with references, scalars, workspace, objects and single elements."""

import re

import numpy as np
import pytest

import pyffiops
from pyffiops import BuildError, KernelError
from pyffiops.build import Plugin

TYPES = "typedef struct Counter *Handle; typedef double Pair[2];"
FUNCTIONS = """
int echo(int *n) { return *n; }
float halve(const float *x) { return *x / 2; }
int fallback(const int *n) { return n ? *n : -1; }
int initial(const char *text) { return text ? *text : 0; }
void split(double x, short *n, float *rest, int *up) { *n = x, *rest = x - *n, *up = 7; }
void huge(uint64_t *n) { *n = -1; }
double second(Pair *z) { return z[0][1]; }
int sum(const unsigned char *data, size_t n) { int t = 0; while (n--) t += data[n]; return t; }
void count(double *x, int n) { while (n--) x[n] = n; }
void copy(const double *x, double *y, int n) { while (n--) y[n] = x[n]; }
Handle make(int n) { Handle h = n < 0 ? NULL : malloc(4); if (h) h->n = n, alive++; return h; }
int open_as(Handle *h, int status) { *h = make(0); return status; }
int step(Handle h) { return h ? ++h->n : -1; }
void drop(Handle h) { free(h), alive--; }
"""
TURN = """
void turn(const float *by, float *x, int n) {
    for (float re; n--; x += 2)
        re = x[0], x[0] = re * by[0] - x[1] * by[1], x[1] = re * by[1] + x[1] * by[0];
}
"""
PROTOTYPES = TYPES + re.sub(r" \{.*", ";", FUNCTIONS)
PROTOTYPES += "void turn(const float _Complex *by, float _Complex *x, int n);"
LIBM = "double jn(int, double), frexp(double, int *), cos(double), sin(double); float sinf(float);"
CALLS = {
    "axis": ("(x: uint8[N, *S]) -> (n: int)", "echo(&N) + 10 * echo(&S[0]) + echo(&max(N - 5, 0))"),
    "halve": ("(x: float) -> (halve: float)", "halve(&x)"),
    "fallback": ("(n: int | None = None) -> (r: int)", "fallback(&n)"),
    "guarded": ("(n: int | None = None) -> (r: int)", "r = present(n) ? n : 9"),
    "unguarded": ("(n: int | None, x: int64[1] | None) -> (r: int)", "n + x[0]"),
    "choice": ("(how: Literal['N', 'T'] | None = None) -> (r: int)", "initial(how)"),
    "area": ("(k: tuple[int, int]) -> (r: int)", "cdiv(k[0], k[1])"),
    "split": ("(x: float) -> (n: int, rest: float, up: bool)", "split(x, &n, &rest, &up)"),
    "huge": ("() -> (n: int)", "huge(&n)"),
    "turn": ("(x: Mut[complex64[N]], by: complex) -> (r: float)", "turn(&by, x, N), imag(by)"),
    "second": ("(z: Mut[complex128[1]]) -> (r: float)", "second(z)"),
    "checksum": ("(data: bytes) -> (r: int)", "sum(data, len(data))"),
    "columns": ("(m: int) -> (y: Fortran[float64[m, 2]])", "count(y, size(y))"),
    "rows": ("(starts: Host[int32[M + 1]]) -> (y: Zeros[int64[M]])", "y[0] = starts[M]"),
    "drawn": ("(*, seed: Seed) -> (r: int)", "*seed"),
    "maybe": ("(on: bool) -> (y: float64[3] if on else None)", "count(y, size(y))"),
    "make": ("(n: int) -> (counter: Counter)", "make(n)"),
    "open": ("(status: int) -> (counter: Counter)", "open_as(&counter, status)"),
    "step": ("(counter: Mut[Counter] | None) -> (n: int)", "step(counter)"),
    "alive": ("() -> (n: int)", "alive"),
}


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    head = "#include <stdint.h>\n#include <stdlib.h>\nstruct Counter { int n; }; int alive;"
    (folder / "f.c").write_text(head + TYPES + FUNCTIONS + TURN)
    plugin = Plugin("wide_calls", folder / "f.c")
    plugin.cdef(f"{PROTOTYPES}{LIBM} extern int alive;")
    plugin.type("Counter", "drop", "Counts.")
    for name, (signature, call) in CALLS.items():
        plugin.op(name, signature, cpu=call)
    plugin.op("part", "(z: T[1]) -> (y: real(T)[()])", cpu={"complex64": "*y = imag(*z)"})
    plugin.op(
        "staged",
        "(x: T[*S], k: int = 0, *, seed: Seed) -> (y: T[*S], n: int)",
        cpu={"float64": "copy(x, work, prod(S)), copy(work, y, prod(S)), size(more)"},
        scratch={"work": "T[*S]", "more": "int32[(k - 1) // 2 + 1, S[0] % 4, k]"},
    )
    plugin.op(
        "bessel",
        "(n: int64[*A], x: float64[*B], by: float = 1) -> (y: float64[*broadcast(A, B)])",
        each="by * jn(n, x)",
    )
    plugin.op("frexp", "(x: float64[*S]) -> (m: float64[*S], e: int8[*S])", each="frexp(x, &e)")
    plugin.op(
        "circle",
        "(x: float64[*S]) -> (c: float64[*S], s: float64[*S] | None)",
        each="c = cos(x), s = sin(x)",
    )
    plugin.op("add_to", "(x: Mut[int8[*S]], n: int)", each="x += n")
    sine = {"float32": "sinf(x)", "float64": "sin(x)"}
    plugin.op("sine", "(x: T[*S]) -> (y: T[*S])", each=sine, grad="sine_backward")
    slope = dict.fromkeys(sine, "d_y * cos(x)")
    plugin.op("sine_backward", "(x: T[*S], d_y: T[*S]) -> (d_x: T[*S])", each=slope)
    return pyffiops.register(plugin.build(folder))


def test_references_are_converted_and_range_checked(ops):
    assert (ops.axis(np.zeros((7, 3), "uint8")), ops.halve(3)) == (39, 1.5)
    assert tuple(ops.split(2.5)) == (2, 0.5, True)
    for shape in [(2**31, 0), (0, 2**31)]:
        with pytest.raises(ValueError, match="is 2147483648, which does not fit int"):
            ops.axis(np.zeros(shape, "uint8"))
    with pytest.raises(ValueError, match="is 1844674407370955161[56], which does not fit n"):
        ops.huge()


def test_what_is_absent_is_null_or_an_error(ops):
    assert (ops.fallback(), ops.fallback(4), ops.guarded(), ops.guarded(0)) == (-1, 4, 9, 0)
    assert (ops.choice(), ops.choice("T"), ops.step(None)) == (0, ord("T"), -1)
    assert (ops.maybe(False), ops.maybe(True).tolist()) == (None, [0, 1, 2])
    assert ops.unguarded(1, np.int64([2])) == 3
    for name, arguments in ("n", (None, np.int64([2]))), ("x", (1, None)):
        with pytest.raises(ValueError, match=rf"{name} is None, .* present\({name}\)"):
            ops.unguarded(*arguments)


def test_wider_attributes_and_arrays(ops):
    z = np.complex64([1, 1j])
    assert (ops.turn(z, 2j), z.tolist(), ops.second(np.array([3 + 4j]))) == (2, [2j, -2], 4)
    assert (ops.area((7, 2)), ops.area((-7, 2)), ops.checksum(b"\1\0\xff")) == (4, -3, 256)
    assert ops.columns(2).tolist() == [[0, 2], [1, 3]]
    assert ops.rows(np.int32([0, 2, 5])).tolist() == [5, 0]
    assert ops.drawn(seed=5) == 5
    np.testing.assert_array_equal(ops.part(z[:1]), np.float32(2), strict=True)


def test_scratch_has_its_declared_size(ops):
    x = np.arange(14.0).reshape(7, 2)
    y, count = ops.staged(x, 5)
    assert (y.tolist(), count, ops.staged(x[:0]).n) == (x.tolist(), 3 * 3 * 5, 0)
    with pytest.raises(ValueError, match="an axis of more is -1"):
        ops.staged(x, -2)
    with pytest.raises(ValueError, match=r"the size of more in bytes is .*too large"):
        ops.staged(x, 2**40)


def test_objects_are_destroyed_once_however_the_call_ends(ops):
    with ops.make(4) as counter, ops.open(0) as other:
        assert (ops.step(counter), counter.step(), other.step(), ops.alive()) == (5, 6, 1, 2)
    with pytest.raises(KernelError, match="made no Counter"):
        ops.make(-1)
    with pytest.raises(KernelError, match="open_as returned 3"):
        ops.open(3)
    assert ops.alive() == 0


def test_each_element(ops):
    from scipy.special import jv

    n, x = np.arange(3)[:, None], np.linspace(0, 9, 40)[::-2]
    np.testing.assert_allclose(ops.bessel(n, x, 2), 2 * jv(n, x), atol=1e-14)
    np.testing.assert_array_equal(ops.frexp(x), np.frexp(x))
    small, expected = np.int8([1, 100]), (np.cos(x), np.sin(x))
    np.testing.assert_allclose(ops.circle(x, out=(None, False)).c, expected[0])
    np.testing.assert_allclose(ops.circle(x, out=(x, None)), expected)
    ops.add_to(small, 27)
    assert small.tolist() == [28, 127]
    for call in (
        lambda: ops.bessel(2**31, x),
        lambda: ops.frexp(1e300),
        lambda: ops.add_to(small, 1),
    ):
        with pytest.raises(ValueError, match="does not fit"):
            call()


def test_grad_names_the_gradient_op(ops):
    assert pyffiops.describe(ops.__file__).ops["sine"].gradient == "sine_backward"
    assert ops.sine_backward(np.zeros(1), np.full(1, 3.0)).tolist() == [3]


@pytest.mark.parametrize(
    ("signature", "given", "complaint"),
    [
        ("(xs: list[int8[N]])", {"cpu": "f(xs)"}, r"xs is a list\[array\]"),
        ("(x: int8[N]) -> (y: int8[N])", {"each": "x"}, "x must be variadic axes"),
        ("(x: int8[*S]) -> (y: int)", {"each": "x"}, "y is int, but each="),
        (
            "(h: Mut[Counter], x: int8[*S]) -> (y: int8[*S])",
            {"each": "x"},
            "objects that it only reads",
        ),
        ("(x: T[N])", {"cpu": {"int8|int16": "f(x)", "T=int8": "g(x)"}}, "two calls for T=int8"),
        ("(x: int8[N])", {"error": "f(x); g"}, "error= is the name of a function"),
        ("(x: int8[*S]) -> (y: int8[*S])", {"each": "x", "cuda": "f()"}, "each= goes with"),
        ("(x: int8[N])", {"scratch": {"w": "int8[M]"}}, "scratch w: .*M"),
        ("(x: int8[N])", {"scratch": {"x": "int8[N]"}}, "scratch x: "),
        ("(x: int8[N])", {"scratch": {"w": "Zeros[int8[N]]"}}, "a plain array"),
        ("(x: int8[N])", {"scratch": {"w": "int8[N], v: int"}}, "a plain array"),
        ("(x: int8[*S])", {"scratch": {"w": "int8[*drop(S, 0)]"}}, "but not .*drop"),
        ("(x: int8[N])", {"grad": "a, b"}, "cannot name its gradient op"),
    ],
)
def test_op_refuses_what_no_call_can_express(signature, given, complaint):
    with pytest.raises(BuildError, match=f"(?s)op f: .*{complaint}"):
        Plugin("m").op("f", signature, **given)


@pytest.mark.parametrize(
    ("signature", "call", "complaint"),
    [
        ("(n: int)", "echo(n)", "By reference, it is &n"),
        ("(n: float)", "echo(&n)", "n is a float"),
        ("(n: int)", "echo((int *)&n)", "a whole argument"),
        ("(n: int)", "jn(&n, 1), 0", "argument 1 of jn is int"),
        ("(x: Mut[int32[1]])", "echo(&x)", "a pointer already"),
        ("(z: complex) -> (r: float)", "cos(z)", "z is complex"),
        ("() -> (a: int, b: int)", "1", "does not set a or b"),
        ("() -> (a: int)", "count(NULL, 0)", "does not set a"),
        ("() -> (a: int)", "*a = 1", "a is a number here"),
        ("(n: int)", "n = 1", "n is an input"),
        ("() -> (h: Other)", "make(1)", "Plugin.type has not declared"),
        ("(h: Counter)", "echo(h)", "incompatible.pointer"),
    ],
)
def test_a_faulty_call_is_named(project, signature, call, complaint):
    plugin = Plugin("m")
    plugin.cdef(PROTOTYPES + LIBM)
    plugin.type("Counter", "drop")
    plugin.op("f", signature, cpu=call)
    with pytest.raises(BuildError, match=f"(?s)op f, cpu call.*{complaint}"):
        plugin.build("out")


@pytest.mark.parametrize(
    ("destroy", "complaint"), [("g", "declares a function g"), ("make", "one pointer")]
)
def test_a_class_needs_a_function_that_destroys(project, destroy, complaint):
    plugin = Plugin("m")
    plugin.cdef(PROTOTYPES)
    plugin.type("Counter", destroy)
    with pytest.raises(BuildError, match=f"class Counter: .*{complaint}"):
        plugin.build("out")


def test_a_gpu_s_class_and_host_arrays_build_without_its_library(project):
    plugin = Plugin("m", with_cuda=False)
    plugin.cdef(PROTOTYPES)
    plugin.type("Counter", "drop")
    plugin.op("make", "(n: Host[int32[1]]) -> (counter: Counter)", cuda="make(*n)")
    plugin.op("one", "() -> (n: int)", cpu="1")
    assert pyffiops.register(plugin.build("out")).one() == 1
