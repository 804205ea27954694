"""Calls that use a header, in C and in C++: blocks, strings, made outputs, statuses and errors."""

import re
import shutil

import numpy as np
import pytest

import pyffiops
from pyffiops import BuildError, KernelError
from pyffiops.build import Plugin

HEADER = r"""
#include <stddef.h>
#include <stdint.h>
#define LIMIT 100
#define I 7 /* as <complex.h> has a macro of a name that ops use */
#define fill fill_v2
#define fill_pairs(y, n) fill_v2(y, (n) * 2, (long)0)
typedef unsigned char Byte;
typedef enum { FAST = 1, BEST = 19 } Level;
typedef struct { const void *data; uint16_t size; unsigned kind : 3; } Buffer;
typedef struct Table { int (*twice)(short); double scale; } Table;
typedef int (*Callback)(signed char);
extern int alive;
extern Callback callback;
#ifdef __GNUC__
__attribute__((nonnull))
#endif
int fill_v2(double y[], int n, long value);
int status(int code), doubled(short n);
const char *describe(int code);
int checksum(const Buffer *buffer);
int rank(Level level);
long long total(const long long *x, size_t n);
size_t count_of(const char *text, size_t n, char wanted);
float dot(const float *x, int step, int n);
Table *table_new(double scale);
void table_free(Table *table);
void scribble(double *x);
int option(int which, ...);
void keep(short *place), fetch(void);
void split(double x, short *whole, float *rest);
"""
SOURCE = r"""
#include <stdlib.h>
#include "library.h"
int alive;
static int negate(signed char n) { return -n; }
Callback callback = negate;
int fill_v2(double y[], int n, long value) { while (n--) y[n] = value; return 0; }
int status(int code) { return code; }
int doubled(short n) { return 2 * n; }
const char *describe(int code) { return code == 5 ? "out of paper" : NULL; }
int checksum(const Buffer *b) { return b->size * 10 + b->kind; }
int rank(Level level) { return level; }
long long total(const long long *x, size_t n) { return n ? *x + total(x + 1, n - 1) : 0; }
size_t count_of(const char *s, size_t n, char c) {
    return n ? (*s == c) + count_of(s + 1, n - 1, c) : 0;
}
float dot(const float *x, int step, int n) { return n ? *x + dot(x + step, step, n - 1) : 0; }
Table *table_new(double scale) {
    Table *t = malloc(sizeof *t);
    return *t = (Table){doubled, scale}, alive++, t;
}
void table_free(Table *table) { free(table), alive--; }
static short *kept;
void keep(short *place) { kept = place; }
void fetch(void) { *kept = 7; }
void scribble(double *x) { *x = 9; }
void split(double x, short *whole, float *rest) { *whole = x, *rest = x - *whole; }
"""
CALLS = {
    "alias": ("(I: int) -> (y: float64[2])", "fill(y, 2, I + LIMIT)"),
    "pairs": ("(x: uint8[N, *S]) -> (y: Zeros[float64[2]])", "fill_pairs(y, N)"),
    "rank": ("(mode: Literal['fast', 'best']) -> (r: int)", 'rank(mode == "best" ? BEST : FAST)'),
    "order": ("(a: str, b: str | None) -> (r: int)", "(a == b) + 2 * (a == 'T') + 4 * (a < \"b\")"),
    "total": ("(x: int64[N]) -> (r: int)", "total(x, N)"),
    "count": ("(data: bytes) -> (r: int)", "count_of(data, len(data), 'a')"),
    "buffer": (
        "(x: uint8[N], kind: int) -> (r: int)",
        "{ Buffer b = {x, N, 0}; b.kind = kind; r = checksum(&b); }",
    ),
    "callback": ("(n: int) -> (r: int)", "callback(n)"),
    "split": (
        "(x: float) -> (whole: int, rest: float)",
        "{ split(x, &whole, &rest); whole *= 2; }",
    ),
    "steps": ("(x: Mut[float64[1]], a: int, b: int)", "scribble(x), status(a), status(b)"),
    "late": ("() -> (r: int)", "keep(&r), fetch()"),
    "nested": ("(a: int) -> (r: int)", "r = (status(a), 7)"),
    "zeros": ("(k: int) -> (h: Zeros[int32[1]])", "h[0] = status(k)"),
    "zeros_block": ("(k: int) -> (h: Zeros[int32[1]])", "{ int one = 1; h[0] = one + status(k); }"),
    "dense": ("(x: Strided[float32[N]]) -> (r: float)", "dot(x, 1, N)"),
    "rows": ("(x: Strided[float32[M, N]]) -> (r: float)", "dot(x + stride(x, 0), 1, N)"),
    "at": ("(x: Strided[float32[N]], i: int) -> (r: float)", "x[i * stride(x, 0)]"),
    "describe": ("(code: int) -> (text: str)", "describe(code)"),
    "printed": (
        "(n: int) -> (text: str)",
        '{ snprintf(allocate(text, 32), 32, "é%ld", (long)n); }',
    ),
    "repeat": (
        "(n: int) -> (data: bytes)",
        "{ memset(allocate(data, n), 0, 0); if (n) data[n - 1] = 255; }",
    ),
    "positive": (
        "(x: float64[N]) -> (y: Dynamic[float64[K]], dropped: int)",
        """{
            double *kept = scratch(N * sizeof *kept);  // as many as there can be
            size_t count = 0, last = count;
            for (int i = 0; i < N; i++) {
                if (isnan(x[i])) return fail("item %d of %zu is %g: 100%%", i, N, x[i]);
                if (x[i] > 0) kept[count++] = sqrt(x[i]);
                else dropped++;
            }
            memcpy(allocate(y, count), kept, (count + last) * sizeof(double));
        }""",
    ),
    "like": (
        "(x: int8[*S]) -> (y: Dynamic[int8[*S, K]])",
        "{ allocate(y, S, 2); memset(y, 1, size(y)); }",
    ),
    "hungry": ("(n: int) -> (table: Table)", "{ table = table_new(1); (void)scratch(n); }"),
    "early": (
        "(n: int) -> (r: int)",
        """{
            switch (n) {
            case 1: r = status(10); return;
            case 2: r = status(20); goto end;
            case 3: return fail(PFO_VALUE_ERROR, "%s is no good", "three");
            default: return status(n);
            }
            end: r = (Byte)-r;
        }""",
    ),
    "table": ("(scale: float) -> (table: Table)", "table_new(scale)"),
    "twice": ("(table: Table, n: int) -> (r: int)", "table->twice(n)"),
    "alive": ("() -> (r: int)", "alive"),
}


def wrapper(folder, language, **options):
    (folder := folder / "library").mkdir(exist_ok=True)
    (folder / "library.h").write_text(HEADER)
    (folder / "library.c").write_text(SOURCE)
    plugin = Plugin("blocks", folder / "library.c", extra_include_paths=folder, **options)
    plugin.include("library.h")
    if language == "c++":
        plugin.include("cstddef")
    plugin.type("Table", "table_free")
    return plugin


@pytest.fixture(
    scope="module",
    params=["c", "c++", "c clang", pytest.param("c++ clang", marks=pytest.mark.slow)],
)
def ops(request, tmp_path_factory):
    language, *clang = request.param.split()
    plugin = wrapper(tmp_path_factory.mktemp("blocks"), language, extra_cflags="-Wall -Werror -O1")
    for name, (signature, call) in CALLS.items():
        plugin.op(name, signature, cpu=call)
    plugin.op("checked", "(code: int)", cpu="status(code)", error="describe")
    plugin.op(
        "scaled",
        "(table: Table, x: T[*S], how: str = 'up') -> (y: T[*S])",
        each={"T=float32|float64": '{ T by = table->scale; y = how == "up" ? x * by : x / by; }'},
    )
    with pytest.MonkeyPatch.context() as patch:
        for variable, compiler in (("CC", "clang"), ("CXX", "clang++")) if clang else ():
            patch.setenv(variable, shutil.which(compiler) or pytest.skip("needs clang"))
        return plugin.load()


def test_macros_enumerators_structs_and_pointers_to_functions(ops):
    assert ops.alias(5).tolist() == [105, 105]
    assert (ops.total(np.int64([2**40, 2])), ops.count(b"a\0ba")) == (2**40 + 2, 2)
    assert (ops.buffer(np.zeros(4, "uint8"), 7), ops.callback(5), tuple(ops.split(2.5))) == (
        47,
        -5,
        (4, 0.5),
    )
    table = ops.table(1)
    assert table.twice(30000) == 60000
    for call, complaint in (
        (
            lambda: ops.pairs(np.zeros((2**30, 0), "uint8")),
            r"is 2147483648, .* argument 2 of fill_v2",
        ),
        (lambda: ops.buffer(np.zeros(2**16, "uint8"), 0), "N is 65536, which does not fit"),
        (lambda: ops.buffer(np.zeros(1, "uint8"), 8), "kind is 8, which does not fit b.kind"),
        (lambda: ops.callback(128), "n is 128, which does not fit"),
        (lambda: table.twice(40000), "n is 40000, which does not fit"),
    ):
        with pytest.raises(ValueError, match=complaint):
            call()


def test_strings_compare_by_content(ops):
    assert (ops.rank("best"), ops.rank("fast")) == (19, 1)
    for a in ("T", "Tt", "b", "", "é"):
        for b in (None, "T", "é"):
            assert ops.order(a, b) == (a == b) + 2 * (a == "T") + 4 * (a < "b")


def test_every_step_is_checked_and_a_status_is_put_into_words(ops):
    x = np.zeros(1)
    with pytest.raises(ValueError, match="b is 2147483648"):
        ops.steps(x, 0, 2**31)
    assert x.tolist() == [0]
    assert (ops.steps(x, 0, 0), ops.nested(0), ops.checked(0)) == (None, 7, None)
    for call, complaint in (
        (lambda: ops.steps(x, 22, 0), "status returned 22"),
        (ops.late, "written after that function returned, and so did not reach r"),
        (lambda: ops.nested(3), "status returned 3"),
        (lambda: ops.checked(5), "status returned 5: out of paper"),
        (lambda: ops.checked(6), r"status returned 6\W*$"),
    ):
        with pytest.raises(KernelError, match=complaint):
            call()


def test_a_refused_call_leaves_a_zeros_output_alone(ops):
    out = np.int32([7])
    for op in (ops.zeros, ops.zeros_block):
        with pytest.raises(ValueError, match="k is 1099511627776"):
            op(2**40, out=out)
        assert out.tolist() == [7]
    assert (ops.zeros(3, out=out).tolist(), ops.zeros_block(3, out=out).tolist()) == ([3], [4])


def test_an_axis_whose_stride_is_not_read_must_be_dense(ops):
    x = np.arange(12, dtype="float32")
    assert (ops.dense(x), ops.rows(x.reshape(3, 4)[::2, :2]), ops.at(x[::-3], 1)) == (66, 17, 8)
    for call in (lambda: ops.dense(x[::2]), lambda: ops.rows(x.reshape(3, 4).T)):
        with pytest.raises(ValueError, match=r"does not read stride\(x, [01]\)"):
            call()
    for index in (-1, 4):
        with pytest.raises(ValueError, match="is outside"):
            ops.at(x[::-3], index)


def test_outputs_whose_size_the_call_chooses(ops):
    assert (ops.describe(5), ops.printed(-12)) == ("out of paper", "é-12")
    assert (ops.repeat(3), ops.repeat(0)) == (b"\0\0\xff", b"")
    y, dropped = ops.positive(np.array([4.0, -1, 9, 0]))
    assert (y.tolist(), dropped, ops.positive(np.zeros(0)).y.shape) == ([2, 3], 2, (0,))
    np.testing.assert_array_equal(
        ops.like(np.zeros((3, 1), "int8")), np.ones((3, 1, 2), "int8"), strict=True
    )
    with pytest.raises(KernelError, match="item 1 of 2 is nan: 100%"):
        ops.positive(np.array([1, np.nan]))
    with pytest.raises(KernelError, match=r"describe\(code\) is NULL"):
        ops.describe(1)
    with pytest.raises(ValueError, match="an axis of data is -1"):
        ops.repeat(-1)


def test_a_block_that_runs_out_of_memory_destroys_what_it_made(ops):
    before = ops.alive()
    for call in (lambda: ops.hungry(2**62), lambda: ops.repeat(2**62)):
        with pytest.raises(MemoryError):
            call()
    assert ops.alive() == before


def test_a_block_may_return_early(ops):
    assert (ops.early(0), ops.early(1), ops.early(2)) == (0, 10, 236)
    with pytest.raises(ValueError, match="three is no good"):
        ops.early(3)
    with pytest.raises(KernelError, match="status returned 4"):
        ops.early(4)


def test_single_elements_with_an_object(ops):
    x = np.arange(4, dtype="float32")
    with ops.table(2) as table:
        np.testing.assert_array_equal(table.scaled(x[::-1]), 2 * x[::-1], strict=True)
        assert table.scaled(np.ones(1), "down").tolist() == [0.5]


X_TO_Y, N_TO_R = (
    "(x: float64[N]) -> (y: float64[N])",
    "(n: int, mode: Literal['a'], k: list[int]) -> (r: int)",
)
IN_BOTH = [
    (X_TO_Y, "y[0] = missing;", "missing"),
    (X_TO_Y, "y[0] = dot(x, 1, N);", "float"),
    (X_TO_Y, "scribble(x), *y = 0;", "must not be written|const double"),
    (X_TO_Y, "y[0] = status(x[0]);", "a float"),
    (X_TO_Y, "y[0] = 1 +;", "syntax error"),
    (X_TO_Y, "(void)y[0];", "never writes y"),
    (X_TO_Y, "double copy[N]; *y = 0;", "Use scratch"),
    ("(z: complex) -> (r: int)", "r = z;", "complex"),
    ("() -> (y: Dynamic[int8[K]])", "status(1);", "never makes y"),
]
IN_THE_TRANSLATOR = [
    (X_TO_Y, "x[0] = 1;", "x is an input"),
    (X_TO_Y, "y = 0;", "y is a pointer here"),
    (X_TO_Y, "int N = 3;", "N is a name of the op's"),
    (X_TO_Y, "memcpy(y, x, sizeof x);", "the size of a pointer"),
    (X_TO_Y, "#define X", "only #if"),
    (N_TO_R, "r = n // 2;", "// begins a comment"),
    (N_TO_R, "r = 0 < n < 5;", "does not chain"),
    (N_TO_R, "r = n & 1 == 0;", "compares first"),
    (N_TO_R, 'r = mode == "b";', 'is never "b"'),
    (N_TO_R, "r = k ? 1 : 0;", "true even if empty"),
    (N_TO_R, "r = k == k;", "compares addresses"),
    (N_TO_R, 'return fail("%d and %d", n);', "prints 2 values, but is given 1"),
    (N_TO_R, "r = option(1, n);", "argument 2 of option has no declared type"),
    (N_TO_R, 'r = printf("%d", (long long)n);', "format"),
    (N_TO_R, "r = n == mode;", "n is int, not a string"),
    (N_TO_R, "status(r);", "does not set r"),
    ("(a: Table) -> (b: Table)", "b = a;", "destroyed twice"),
    ("() -> (b: Table)", "b = table_new(1), table_free(b);", "pyffiops destroys b"),
    ("(s: str) -> (r: str)", "r = s, r = r + 1;", "cannot be read too"),
    ("() -> (data: bytes)", 'data = "text";', "a pointer has no length"),
    ("() -> (y: Dynamic[int8[K]])", "allocate(y, 1, 2);", "y has 1 axes"),
    ("(x: int64[N]) -> (y: int64[N])", "(void)total(y, N);", "never writes y"),
]


@pytest.mark.parametrize(
    ("language", "signature", "line", "complaint"),
    [("c", *row) for row in IN_BOTH + IN_THE_TRANSLATOR] + [("c++", *row) for row in IN_BOTH],
)
def test_a_fault_names_the_op_and_quotes_the_line(project, language, signature, line, complaint):
    plugin = wrapper(project.root, language)
    plugin.op("f", signature, cpu=f"{{\n  int fine = 0;\n\n  {line}\n  fine++;\n}}")
    with pytest.raises(BuildError, match=f"(?s)^op f, cpu call: .*({complaint})") as raised:
        plugin.load()
    message = str(raised.value)
    assert f"\n    {line}" in message and "pfo_name" not in message and "_calls." not in message
    assert "fine = 0" not in message or re.search(
        "never (writes|makes)|does not set|read too", message
    )


@pytest.mark.parametrize(
    ("signature", "call", "complaint"),
    [
        ("(x: complex128[*S]) -> (y: int64[*S])", "x * 2", r"x \* 2 is complex"),
        ("(x: complex128[*S]) -> (y: float64[*S])", "x", "x is complex"),
        ("(x: float32[*S]) -> (y: float32[*S])", "(void)dot(&(float){y}, 1, 1)", "does not set y"),
        ("(x: float16[*S]) -> (y: int8[*S])", "x", "C has no float16"),
        ("(x: int8[*S]) -> (y: int8[*S])", "sqrt(x), x", "sqrt gives a bool, a float"),
    ],
)
def test_a_faulty_call_on_elements(project, signature, call, complaint):
    plugin = wrapper(project.root, "c")
    plugin.op("f", signature, each=call)
    with pytest.raises(BuildError, match=f"op f, each call: .*{complaint}"):
        plugin.load()


def test_a_missing_or_foreign_header_is_named(project):
    project.write("cxx.h", "namespace space { int f(); }")
    for header, complaint in (("no/such.h", "extra_include_paths"), ("cxx.h", 'language="c.."')):
        plugin = Plugin("m")
        plugin.include(header)
        plugin.op("f", "()", cpu="0")
        with pytest.raises(
            BuildError, match=rf"(?s)op f: .*\n    include\('{header}'\).*{complaint}"
        ):
            plugin.load()
    for name in ('a.h"\n#error', "a.h> b", ""):
        with pytest.raises(BuildError, match="cannot be included"):
            plugin.include(name)


def test_cdef_may_repeat_a_header_but_not_contradict_it(project):
    for declaration in ("float cbrt(float);", "long status(int);", "double cbrt(double);"):
        plugin = wrapper(project.root, "c")
        plugin.cdef(f"int rank(Level);\n{declaration}\n#define LIMIT ...")
        plugin.op("root", "(x: float) -> (y: float)", cpu="cbrt(x) + LIMIT")
        if declaration.startswith("double"):
            assert plugin.load().root(27) == pytest.approx(103)
        else:
            with pytest.raises(
                BuildError, match=f"cdef: conflicting.*\n    {re.escape(declaration)}"
            ):
                plugin.load()


def test_the_plugins_own_function_may_have_a_name_from_the_c_library(project):
    plugin = Plugin("m", project.write("f.c", "int y1(int a, int b) { return a * b; }"))
    plugin.cdef("int y1(int a, int b);")
    plugin.op("f", "(n: int) -> (r: int)", cpu="y1(n, 3)")
    assert plugin.load().f(2) == 6


def test_load_is_warm_until_a_header_or_a_call_changes(project):
    def value(call):
        plugin = Plugin("m", verbose=True, extra_cflags="-Iinclude -DMORE=10")
        plugin.include("value.h")
        plugin.op("f", "() -> (r: int)", cpu=call)
        return plugin.load().f(), "m is up to date" in project.output()

    project.write("include/value.h", "#define VALUE(n) (n + MORE)\n")
    assert [value("VALUE(1)"), value("VALUE(1)"), value("VALUE(2)")] == [
        (11, False),
        (11, True),
        (12, False),
    ]
    project.write("include/value.h", "#define VALUE(n) (n * MORE)\n")
    assert value("VALUE(2)") == (20, False)
    project.write("value.h", "#define VALUE(n) (n - MORE)\r\n")
    assert value("\ufeff\r\n  VALUE(2) ; // as it was\r\n") == (-8, False)
    assert pyffiops.ops.m.f() == -8
