"""`Plugin.cdef` and `Plugin.op`, and precompiled objects."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import pyffiops
from pyffiops import BuildError, KernelError
from pyffiops.build import Plugin

FUNCTIONS = """
void scale(const float *x, float *y, int n, float s) { while (n--) y[n] = s * x[n]; }
void scale64(const double *x, double *y, size_t n, double s) { while (n--) y[n] = s * x[n]; }
int status(int code) { return code; }
long long echo(long long v) { return v; }
unsigned char byte(unsigned char v) { return v; }
long long first(const long long *v) { return v ? *v : -1; }
size_t length(const char *text) { size_t n = 0; while (text[n]) n++; return n; }
void bump(int32_t *x, int64_t n, int64_t step) { while (n--) x[n * step]++; }
"""
PROTOTYPES = re.sub(r" \{.*", ";", FUNCTIONS)
DOC = 'A "doc" \\ with ??/ é\n*/ %s'


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapped")
    (folder / "f.c").write_text(f"#include <stddef.h>\n#include <stdint.h>\n{FUNCTIONS}")
    plugin = Plugin("wrapped", folder / "f.c", extra_cflags=["-Wall", "-Werror"])
    plugin.cdef(f'extern "C" {{ {PROTOTYPES} }} // a comment\n#define SEVEN 7')
    calls = {"T=float32": "scale(x, y, prod(S), scale)", "float64": "scale64(x, y, size(x), scale)"}
    plugin.op("scale", "(x: T[*S], scale: float = 2.0) -> (y: T[*S])", DOC, cpu=calls)
    plugin.op("status", "(code: int)", cpu="status(code);")
    plugin.op("rows", "(x: uint8[N, 4*G])", cpu="(void)status(N), status(G - 1)")
    for name, parameters, value in (
        ("product", "a: int, b: int", "echo(a * b)"),
        ("quotient", "a: int, b: int", "echo(a / b + (a / (0.0 * b) > 1))"),
        ("byte", "v: int", "byte(v)"),
        ("first", "x: int64[N] | None = None", "first(x)"),
        ("axis", "x: bool[N, *S, M], i: int", "echo(S[i] * 100 + len(S) * 10 + first(S))"),
        ("attributes", "s: str, on: bool, v: list[int]", "on ? length(s) + SEVEN : v[-1]"),
    ):
        plugin.op(name, f"({parameters}) -> (y: int64[()])", cpu=f"y[0] = {value}")
    plugin.op("bump", "(x: Mut[Strided[int32[N]]])", cpu="bump(x, dim(x, 0), stride(x, -1))")
    return pyffiops.register(plugin.build(folder))


def test_calls_dispatch_by_dtype_and_keep_their_documentation(wrapped):
    for dtype in ("float32", "float64"):
        x = np.arange(6, dtype=dtype).reshape(2, 3)
        np.testing.assert_array_equal(wrapped.scale(x, 0.5), x / 2, strict=True)
    assert pyffiops.describe(wrapped.__file__).ops["scale"].doc == DOC


def test_every_kind_of_name_reaches_the_function(wrapped):
    assert (wrapped.first(np.int64([5])), wrapped.first()) == (5, -1)
    assert wrapped.axis(np.zeros((9, 3, 4, 9), bool), -1) == 423
    assert (wrapped.attributes("é", True, []), wrapped.attributes("", False, [1, 6])) == (9, 6)
    x = np.zeros(4, "int32")
    wrapped.bump(x[::-2])
    assert x.tolist() == [0, 1, 0, 1]


def test_a_non_zero_result_is_a_failure(wrapped):
    assert wrapped.status(0) is None
    with pytest.raises(KernelError, match="status returned -3"):
        wrapped.status(-3)
    with pytest.raises(KernelError, match="returned 2"):
        wrapped.rows(np.zeros((1, 12), "uint8"))


def test_integers_are_range_checked_on_each_call(wrapped):
    assert (wrapped.byte(255), wrapped.product(-(2**31), 2**32)) == (255, -(2**63))
    assert wrapped.quotient(7, 2) == 4
    for call, complaint in (
        (lambda: wrapped.rows(np.zeros((2**31, 0), "uint8")), "N is 2147483648, .* not fit int,"),
        (lambda: wrapped.quotient(1, 0), "a / b divides by zero"),
        (lambda: wrapped.byte(256), "v is 256"),
        (lambda: wrapped.byte(-1), "v is -1"),
        (lambda: wrapped.product(2**31, 2**32), r"a \* b is 9223372036854775808"),
        (lambda: wrapped.axis(np.zeros((1, 1, 1), bool), 1), r"S\[i\]: index 1 is outside"),
    ):
        with pytest.raises(ValueError, match=complaint):
            call()


@pytest.mark.parametrize(
    ("device", "call", "complaint"),
    [
        (
            "cpu",
            "scale64(x, y, N, s)",
            r"x is an array of float32, .* const double \*, .* argument 1",
        ),
        ("cpu", "scale(y, x, N, s)", "x is an input, which must not be written"),
        ("cpu", "scale(x, y, N)", "takes 4 arguments, but is given 3"),
        ("cpu", "scale(x, y, s, N)", "s is a float, .* int, the type of argument 3 of scale"),
        ("cpu", "scale(x, y, x, s)", "x is an array of float32, .* int, the type of argument 3"),
        ("cpu", "scale(x, stream, N, s)", "stream is a stream"),
        ("cpu", "scale(x, y, M, s)", "'M'.*own names are: x, s, y, N, stream"),
        ("cpu", "scales(x, y, N, s)", "declares a function scales. Is it scale"),
        ("cpu", "scale(x, y, N, s", r"this \( is never closed"),
        ("cpu", "0); status(1", r"this \) closes nothing"),
        ("cpu", "0; status(1)", "neither one expression nor one block"),
        ("cpu", "ready()", "ready gives a bool"),
        ("cpu", "scale64(x + 1, y + 1, N, s)", "x is an array of float32, .* const double"),
        ("cpu", "scale(x, x + 1, N, s)", "x is an input, which must not be written"),
        ("cpu", "scale(x, y, N * s, s)", r"N \* s is a float, which does not fit int"),
        ("cuda", "y[0] = 1", "y is in GPU memory"),
        ("cuda", "halve(x, stream)", r"const __half \*, the type of argument 1 of halve"),
    ],
)
def test_a_call_is_checked_against_its_prototype(project, device, call, complaint):
    plugin = Plugin("m", with_cuda=False)
    plugin.cdef(PROTOTYPES + "bool ready(void); cudaError_t halve(const __half *, cudaStream_t);")
    plugin.op("f", "(x: float32[N], s: float) -> (y: float32[N])", **{device: call})
    with pytest.raises(BuildError, match=f"(?s)op f, {device} call.*{complaint}"):
        plugin.build("out")


def test_bad_declarations_are_named(project):
    plugin = Plugin("m")
    plugin.op("f", "()", cpu="g()")
    for arguments, call, complaint in (
        (("f", "()"), None, "declared twice"),
        (("a b", "()"), None, "cannot name an op"),
        (("g", "(x: float33[N])"), None, "op g: "),
        (("g", "(x: T[N])"), "g(x)", "is a dict"),
        (("g", "(x: T[N])"), {"U=float32": "g(x)"}, "op g: "),
    ):
        with pytest.raises(BuildError, match=complaint):
            plugin.op(*arguments, cpu=call)
    plugin.cdef("template <class T> int g(T &x);")
    with pytest.raises(BuildError, match=r"(?s)cdef: .*\n    template <class T> int g"):
        plugin.build("out")


def test_gpu_types_are_known_and_may_be_redeclared(project):
    source = "int same(const void *a, const void *b) { return a != b; }\n"
    names = {"float16": "half", "bfloat16": "__nv_bfloat16", "complex64": "cuComplex"}
    names |= {"complex128": "double _Complex", "float8_e5m2": "__nv_fp8_e5m2", "bool": "bool"}
    source += "".join(f"int f_{dtype}(void) {{ return 0; }}\n" for dtype in names)
    plugin = Plugin("m", project.write("f.c", source))
    plugin.cdef("typedef void *cudaStream_t;")
    for dtype, name in names.items():
        plugin.cdef(f"cudaError_t f_{dtype}(const {name} *__restrict__ x, cudaStream_t s);")
    plugin.op("f", "(x: T[N])", cpu={dtype: f"f_{dtype}(x, stream)" for dtype in names})
    assert pyffiops.register(plugin.build("out")).f(np.zeros(1, "float16")) is None


def calling(function, **arguments):
    plugin = Plugin("m", **arguments)
    plugin.cdef(f"int {function}(void);")
    plugin.op("value", "() -> (y: int32[()])", cpu=f"*y = {function}()")
    return plugin


def test_an_exception_thrown_by_an_object_becomes_a_python_one(project):
    text = '#include <stdexcept>\nextern "C" int f() { throw std::invalid_argument("thrown"); }'
    project.run("c++", "-c", "-fPIC", project.write("f.cpp", text))
    with pytest.raises(ValueError, match="thrown"):
        pyffiops.register(calling("f", objects="f.o").build("out")).value()


def test_an_archive_is_linked_whole_and_a_changed_object_again(project):
    for value in (1, 2):
        source = project.op("a_member_with_a_long_name.c", str(value))
        project.run("cc", "-c", "-fPIC", f"-I{pyffiops.get_include()}", source)
        project.run("ar", "rcs", "libops.a", "a_member_with_a_long_name.o")
        assert pyffiops.load("m", objects="libops.a").value() == value


@pytest.mark.posix
def test_shared_objects_travel_beside_the_plugin_and_add_no_ops(project):
    project.write("inner.c", "int inner(void) { return 20; }")
    project.op(
        "outer.c", op="theirs", before="int inner(void); int outer(void) { return inner(); }"
    )
    shared = ("cc", "-shared", "-fPIC", f"-I{pyffiops.get_include()}")
    project.run(*shared, "inner.c", "-Wl,-soname,libinner.so.1", "-o", "libinner.so")
    project.run(*shared, "outer.c", "libinner.so", "-o", "libouter.so")
    calling("outer", objects=["libouter.so", "libinner.so"]).build("out")
    with pytest.raises(BuildError, match=r"ln -s libinner.so libinner.so.1"):
        pyffiops.load("m", project.op("a.c"), objects="libinner.so")
    os.unlink("libouter.so"), os.unlink("libinner.so")
    shutil.move("out", "moved")
    assert pyffiops.register("moved/libm.so").value() == 20
    assert list(pyffiops.describe("moved/libm.so").ops) == ["value"]


@pytest.mark.parametrize(
    ("name", "text", "flag", "complaint"),
    [
        ("f.cpp", "int f() { return 1; }", "-fPIC", 'f.o defines f as a C.. function.*extern "C"'),
        ("f.c", "int g(void) { return 1; }", "-fPIC", "Nothing defines f"),
        pytest.param(
            "f.c",
            "static int v[9]; long f(void) { return (long)v; }",
            "-fno-pic",
            "not position-ind",
            marks=pytest.mark.posix,
        ),
    ],
)
def test_unusable_objects_are_explained(project, name, text, flag, complaint):
    project.run("cc", "-c", flag, project.write(name, text))
    with pytest.raises(BuildError, match=complaint):
        calling("f", objects="f.o").build("out")


def test_damaged_and_foreign_objects_are_named(project):
    project.run("cc", "-c", "-fPIC", project.write("f.c", "int f(void) { return 1; }"))
    project.run("ar", "rcs", "f.a", "f.o")
    sound = Path("f.o").read_bytes()
    foreign = b"\x64\xaa" + sound[2:] if os.name == "nt" else sound[:18] + b"\x08\0" + sound[20:]
    for name, data, complaint in (
        ("x.o", sound[:200], "truncated"),
        ("x.o", b"", "empty"),
        ("x.o", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("x.o", foreign, "was not built for"),
        ("x.a", Path("f.a").read_bytes()[:-50], "truncated archive"),
    ):
        Path(name).write_bytes(data)
        with pytest.raises(BuildError, match=f"{name} .*{complaint}"):
            calling("f", objects=name).build("out")
