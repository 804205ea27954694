"""Types with alternatives, sizes from floats, strides and lists that a kernel makes, on NumPy."""

import contextlib
import itertools
import math
import random

import numpy as np
import pytest
from support.building import WARNINGS, compile_text

import pyffiops
from pyffiops import stubs
from pyffiops.build import Plugin
from pyffiops.signature import compatibility, parse
from pyffiops.signature.shapes import Bindings, output_shapes
from pyffiops.testing import check
from pyffiops.testing.generating import Generator
from pyffiops.testing.space import Space

X = np.arange(1, 13, dtype="float32")
FILES = [np.array(file, "uint8") for file in ([2, 5, 7], [0, 1, 8], [4, 3, 9])]


def test_any_condition_switches_an_output(forms):
    choices = itertools.product((2, 3), (False, True), (False, True), (0.0, 0.5, math.nan))
    for n, symmetric, has_state, p in list(choices) * 3:
        state = X[:n] if has_state else None
        found = forms.moments(X[:n], symmetric, state, p)
        wanted = [not symmetric, has_state, p > 0 and n > 2, True]
        assert [it is not None for it in found] == wanted
        given = {"x": (n,), "symmetric": symmetric, "state": (n,) if has_state else None, "p": p}
        shapes = output_shapes(forms.moments.description.signature, given)
        assert shapes == [getattr(it, "shape", None) for it in found]


def test_a_remembered_call_follows_the_float_that_decides_a_shape(forms):
    for size in [5] * 3 + list(range(1, 400)):  # the later ones adapt a memo to new shapes
        x = np.zeros((2, size), "float32")
        for zoom in (0.5, 0.5, 1.5, 0.1):
            assert forms.zoom(x, zoom).shape == (2, round(size * zoom))
    assert [forms.zoom(X[:n], 0.5).size for n in (1, 3, 5, 7)] == [0, 2, 2, 4]
    assert forms.zoom(X.reshape(3, 4), 2, 0).shape == (6, 4)
    for zoom, words in [(-1.0, "negative size"), (math.nan, "integer of nan"), (1e30, "overflows")]:
        with pytest.raises(ValueError, match=words):
            forms.zoom(X, zoom)
    with pytest.raises(ValueError, match="axis 1 of 1, which is out of range"):
        forms.zoom(X, 1.0, 1)
    assert forms.resize(X.reshape(2, 6), [1.7, 4], 3).shape == (3, 2, 8, 8)
    with pytest.raises(ValueError, match=r"divides by zero, given W = 6 .* scale = \(1.0, 0.0\)"):
        forms.resize(X.reshape(2, 6), [1, 0])


def test_flags_choose_the_layouts_of_an_input_and_a_result(forms):
    for n, given, heads_first in itertools.product(range(1, 120), ("NH", "HN"), (False, True)):
        x, weight = np.arange(3 * n, dtype="float32").reshape(n, 3), X[:3]
        y = forms.arrange(x if given == "NH" else x.T.copy(), weight, given, heads_first)
        assert np.array_equal(y, (x * weight).T if heads_first else x * weight)
    with pytest.raises(ValueError, match=r"weight has shape \(3,\).* H = 4 from x"):
        forms.arrange(X.reshape(4, 3), X[:3], "HN")


def test_an_array_has_flat_or_separate_heads(forms):
    for heads in range(200):
        x = np.ones((2, heads, 3), "float32")
        for given in (x, x.reshape(2, heads * 3)):
            y, numbers = forms.per_head(given, X[:3])
            assert np.array_equal(y, (x * X[:3]).reshape(given.shape))
            assert len(numbers) == heads
    for shape, words in [((12,), "2 axes or 3 axes"), ((3, 4), "4 should be 3"), ((1, 3, 4), "D")]:
        with pytest.raises(ValueError, match=words):
            forms.per_head(X.reshape(shape), X[:3])


def test_a_parameter_is_a_number_or_an_array(forms):
    x = X[:6].reshape(2, 3)
    for _ in range(3):
        assert forms.top(x).tolist() == [[1, 0, 0], [4, 0, 0]]
        assert (
            forms.top(x, 2).tolist() == forms.top(x, np.int8(2)).tolist() == [[1, 2, 0], [4, 5, 0]]
        )
        assert forms.top(x, np.array([0, 3], "int32")).tolist() == [[0, 0, 0], [4, 5, 6]]
        assert [forms.times(s, X[:1])[0] for s in (2.0, 3.0, 4, X[4:5], 6.0)] == [2, 3, 4, 5, 6]
    for k, error, words in [
        (-1, ValueError, "k >= 0 fails"),
        (1.0, TypeError, "k must be an int"),
        (True, TypeError, "k must be an int"),
        (None, TypeError, "k must be an int or an array, not None"),
        ([1, 2], TypeError, "k must be an int or an array, not list"),
        (np.zeros(2), TypeError, "must be int32"),
        (np.zeros(3, "int32"), ValueError, "3 should be 2"),
    ]:
        with pytest.raises(error, match=words):
            forms.top(x, k)
    with pytest.raises(TypeError, match="x is float64"):
        forms.top(np.zeros((2, 3)), 1)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_strided_output_has_the_order_of_its_input(forms, order):
    whole = np.arange(48, dtype="float32").reshape(2, 3, 8)
    for x in (whole.transpose(order), whole[::-1, :, ::2].transpose(order)):
        y = forms.negate(x)
        assert np.array_equal(y, -x)
        assert y.transpose(np.argsort(order)).flags.c_contiguous
    assert forms.negate(np.broadcast_to(X[:2], (2, 2, 2))).flags.c_contiguous


def test_a_plugin_from_older_headers_keeps_its_row_major_outputs(tmp_path):
    text = """#include <pyffiops.h>
    #undef PFO_ABI_VERSION
    #define PFO_ABI_VERSION 2
    PFO_OP(f, "(x: Strided[float32[*S]]) -> (y: Strided[float32[*S]])");
    static int f(const PfoCall *call) { return !call; }
    PFO_KERNEL(f, cpu, "", f);"""
    library = pyffiops.register(compile_text(tmp_path / "libolder.so", text))
    assert library.f(X.reshape(3, 4).T).flags.c_contiguous


def test_a_condition_reads_the_strides_that_the_kernel_sees(forms):
    whole = np.arange(48, dtype="float32").reshape(6, 8)
    for x in (whole[:3, :4].copy(),) * 3 + (whole[::-2, 4:], whole[:, :1], whole[:0, ::2]):
        assert np.array_equal(forms.rows(x), x)
    for x in (whole[:3, ::2], whole[:4, :3].T):
        with pytest.raises(ValueError, match=r"stride\(x, -1\) == 1 fails: [28] == 1 is false"):
            forms.rows(x)
    signature = forms.columns.description.signature
    with pytest.raises(ValueError, match="3 == 1 is false"):
        Bindings(signature, {"x": (2, 3)})
    assert np.array_equal(forms.columns(whole.T), whole)
    with pytest.raises(ValueError, match="for a dense copy of it the condition"):
        forms.columns(whole.T, out=whole)
    with pytest.raises(ValueError, match="6 == 1 is false"):  # it is copied for its byte order
        forms.columns(whole.astype(">f4").T)


def test_a_kernel_makes_images_of_different_sizes(forms):
    images, rows = forms.decode(FILES)
    for (height, width, value), image, row in zip(FILES, images, rows, strict=True):
        assert np.array_equal(image, np.full((3, height, width), value))
        assert row.tolist() == [0] * height
    assert forms.decode([]) == ([], [])
    for fault, words in [
        ("channels", "axis 0 of images the size 4"),
        ("unequal", "axis 0 of rows the size 3"),
        ("few", "gave rows 0 items, but its signature gives it 3"),
        ("many", "gave rows 4 items"),
    ]:
        with pytest.raises(pyffiops.KernelError, match=words):
            forms.decode(FILES, fault)
    with pytest.raises(TypeError, match="the kernel makes images itself"):
        forms.decode([], out=([], None))


def test_a_kernel_chooses_the_length_of_lists(forms):
    parts, starts, names, ends = forms.runs(np.array([1, 2, 0, 0, 3], "float32"))
    assert [part.tolist() for part in parts] == [[1, 2], [3]]
    assert (starts, names, ends) == ([0, 4], ["é0", "é4"], (1.0, 3.0))
    assert forms.runs(X[:0]) == ([], [], [], (0.0, 0.0))
    assert forms.runs(np.tile(X[:2] % 2, 5000)).starts == list(range(0, 10000, 2))


IN_C = r"""
#include <pyffiops.h>
PFO_OP(lists, "(k: int | int8[N]) -> (pair: tuple[int, int], words: list[str])");
static int from_worker(const PfoCall *call, int64_t begin, int64_t end, void *context) {
    return pfo_append_int(call, 1, begin + end + !context);
}
static int lists(const PfoCall *call) {
    int64_t k = pfo_is_array(call, 0) ? -pfo_size(call, 0) : pfo_int(call, 0);
    if (k != 1) pfo_append_int(call, 1, k);
    if (k == 2) pfo_append_str(call, 2, "\xff", 1);
    if (k == 3) pfo_allocate(call, 1, 1, &k);
    pfo_append_str(call, 2, "a\0b", 3);
    pfo_append_str(call, 2, NULL, 0);
    return from_worker(call, 0, pfo_list_size(call, 2), &k);
}
PFO_KERNEL(lists, cpu, "", lists);
"""


def test_a_kernel_in_c_appends(tmp_path):
    lists = pyffiops.register(compile_text(tmp_path / "liblists.so", IN_C, *WARNINGS)).lists
    assert lists(5) == ((5, 2), ["a\0b", ""])
    assert lists(np.zeros(4, "int8")).pair == (-4, 2)
    for k, words in [(1, "gave pair 1 items"), (2, "not UTF-8"), (3, "no such output")]:
        with pytest.raises(pyffiops.KernelError, match=words):
            lists(k)


@pytest.mark.parametrize("header", ["stdio.h", "string"])
def test_wrapped_calls_have_every_form(header):
    plugin = Plugin("wrapped_forms")
    plugin.include(header)
    plugin.op(
        "pick",
        "(x: float32[N, H * D] | float32[N, H, D], D: int, k: int | int32[N] | None = 2) -> "
        "(y: Zeros[int64[N, 1] if D > 1 else int64[N]], heads: int, "
        "z: Zeros[int8[2 ** D]] if k is None else None)",
        cpu="""{
            heads = H;
            for (int64_t n = 0; n < N && present(k); n++) y[n] = is_array(k) ? k[n] : number(k);
        }""",
    )
    plugin.op("blind", "(k: int | int32[N]) -> (n: int)", cpu="n = number(k) + k[0]")
    plugin.op(
        "steps",
        "(n: int) -> (parts: list[Dynamic[uint8[K]]], sizes: list[int], halves: list[float], "
        "names: list[str])",
        cpu="""{
            for (int i = 0; i < n; i++) {
                memset(allocate(parts, i), i, i);
                append(sizes, i * i);
                append(halves, i / 2.0);
                append(names, i ? "more" : "none");
            }
        }""",
    )
    library = plugin.load()
    y, heads, z = library.pick(X.reshape(2, 6), 3)
    assert (y.tolist(), heads, z) == ([[2], [2]], 2, None)
    y, heads, _ = library.pick(X.reshape(2, 6, 1), 1, np.array([7, 8], "int32"))
    assert (y.tolist(), heads) == ([7, 8], 6)
    assert library.pick(X.reshape(2, 6), 3, None).z.shape == (8,)
    for k, words in [(1, "k is no array"), (np.ones(1, "int32"), "k is no number")]:
        with pytest.raises(ValueError, match=words):
            library.blind(k)
    parts, *others = library.steps(3)
    assert [part.tolist() for part in parts] == [[], [1], [2, 2]]
    assert others == [[0, 1, 4], [0, 0.5, 1], ["none", "more", "more"]]


@pytest.mark.parametrize(
    ("signature", "call", "words"),
    [
        ("(x: int8[N] | int8[B, N]) -> (n: int)", "n = B", "only some forms of an array bind B"),
        ("() -> (sizes: list[int])", "sizes[0] = 1", r"Add each item with append\(sizes, value\)"),
    ],
)
def test_a_wrapped_call_cannot_name_what_may_be_missing(signature, call, words):
    plugin = Plugin("wrapped_forms")
    plugin.op("f", signature, cpu=call)
    with pytest.raises(pyffiops.BuildError, match=words):
        plugin.load()


def test_help_and_stubs_show_the_forms(forms):
    assert "k: int | int32[B] = 1" in str(forms.top.__signature__)
    text = stubs.render(pyffiops.describe(forms.__file__))
    for line in (
        "k: int | _Array = 1,",
        "low: _Array | None",
        "parts: list[_Array]",
        "names: list[str]",
        "ends: tuple[float, float]",
    ):
        assert f"    {line}\n" in text


@pytest.mark.parametrize(
    ("types", "words"),
    [
        ("int64_t, std::vector<int64_t> &", r"needs std::variant<int64_t, pfo::Array<const int8>>"),
        (
            "std::variant<int64_t, pfo::Array<const int8_t>>, int64_t &",
            "needs std::vector<int64_t> &",
        ),
    ],
)
def test_a_kernel_is_told_the_type_that_a_form_needs(types, words):
    source = f"""#include <variant>
    #include <vector>
    PFO_OP(f, "(k: int | int8[N]) -> (sizes: list[int])");
    static void f({types}) {{}}
    PFO_KERNELS(f, cpu, f);"""
    with pytest.raises(pyffiops.Error, match=words):
        pyffiops.load_inline("mistyped", source)


LAYOUT = "(x: T[A, B] if t else T[B, A], t: bool) -> (y: T[A])"


@pytest.mark.parametrize(
    ("before", "after", "is_compatible"),
    [
        ("(x: T[N, D]) -> (y: T[N, D])", "(x: T[M, K] | T[B, M, K]) -> (y: T[*shape(x)])", True),
        (
            "(x: T[N] | T[B, N]) -> (y: T[N])",
            "(x: T[M] | T[()] | T[C, M], z: int = 0) -> (y: T[1])",
            False,
        ),
        ("(x: T[N] | T[B, N]) -> (y: T[N])", "(x: T[C, M] | T[M] | T[C, 1, M]) -> (y: T[M])", True),
        ("(x: T[N] | T[B, N]) -> (y: T[N])", "(x: T[N]) -> (y: T[N])", False),
        (LAYOUT, LAYOUT.replace("A", "M"), True),
        (LAYOUT, LAYOUT.replace("if t", "if not t"), False),
        (
            "(x: T[N]) -> (y: T[N] if N > 1 else None)",
            "(x: T[M]) -> (y: T[M] if M > 1 else None)",
            True,
        ),
        (
            "(x: T[N]) -> (y: T[N] if N > 1 else None)",
            "(x: T[N]) -> (y: T[N] if N > 2 else None)",
            False,
        ),
        (
            "(x: T[N], z: float) -> (y: T[round(N * z)])",
            "(x: T[N], z: float) -> (y: T[floor(N * z)])",
            False,
        ),
        ("(k: int32[N])", "(k: int | int32[N])", False),
        ("(k: float | int32[N])", "(k: int | int32[N])", False),
    ],
)
def test_a_later_build_keeps_the_meaning_of_each_form(before, after, is_compatible):
    before, after = parse(before), parse(after)
    assert (compatibility.difference(before, after) is None) == is_compatible
    if not (is_compatible or " | T[" in before.text):  # a call is checked against the later union
        assert compatibility.key(before) not in compatibility.earlier(after)


def test_check_finds_valid_calls_of_every_op(forms):
    report = check(forms, values={"fault": [""]}, calls=12)
    assert sorted(report.passed) == sorted(pyffiops.describe(forms.__file__).ops)


def test_check_draws_each_alternative():
    signature = parse(
        "(x: T[N, H * D] | T[N, H, D], w: T[*shape(x)], v: T[N, 1] if t else T[N], t: bool, D: int,"
        " k: int | int8[N] | None) where ndim(x) == 3 or D > 1"
    )
    space = Space(signature, {})
    generator, seen = Generator(space, "", random.Random(0)), set()
    for _ in range(200):
        with contextlib.suppress(ValueError):
            found = space.arguments(generator.draw(None), {"T": "int8"})
            seen.add((len(found["x"]), len(found["v"]), type(found["k"])))
    assert seen == set(itertools.product((2, 3), (1, 2), (int, tuple, type(None))))


def test_a_lazy_call_cannot_return_a_list_of_any_length():
    dask_array = pytest.importorskip("dask.array")
    plugin = Plugin("open_list")
    plugin.op("f", "(x: float32[N]) -> (ys: list[Dynamic[int8[K]]])", cpu="allocate(ys, 0)")
    f = plugin.load().f
    assert [y.shape for y in f(X)] == [(0,)]
    with pytest.raises(TypeError, match="which no Dask array can hold"):
        f(dask_array.from_array(X))
