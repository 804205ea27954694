"""Arguments, outputs and errors, on NumPy arrays."""

import copy
import enum
import inspect
import pydoc
import tracemalloc

import numpy as np
import pytest

import pyffiops


def f32(*values):
    return np.array(values, "float32")


def text(array):
    return bytes(array).rstrip(b"\0").decode()


def test_positional_keyword_and_default_arguments(language, plain):
    x, y = f32(1, 2), f32(10, 20)
    for axpy in (language.axpy, plain.axpy, pyffiops.ops.language.axpy):
        assert axpy(x, y).tolist() == [11, 22]
        assert axpy(x, y, 2).tolist() == axpy(alpha=2.0, y=y, x=x).tolist() == [12, 24]
        assert axpy(x, y, **{"".join(["al", "pha"]): np.float16(3)}).tolist() == [13, 26]
        assert axpy(x, y, out=None, stream=None, like=None).tolist() == [11, 22]
    assert language.axpy(np.ones(1), np.ones(1)).dtype == np.float64


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda f, x: f(x), TypeError, "missing the required argument y"),
        (lambda f, x: f(x, x, 1.0, x), TypeError, "at most 3 positional"),
        (lambda f, x: f(x, x, x=x), TypeError, "multiple values for 'x'"),
        (lambda f, x: f(x, x, alph=1), TypeError, "Did you mean 'alpha'"),
        (lambda f, x: f(x, [1.0, 2.0]), TypeError, "y must be an array, not list.*np.asarray"),
        (lambda f, x: f(x, None), TypeError, "y must be an array, not None"),
        (lambda f, x: f(x, np.ma.array(x)), TypeError, r"y is a masked array.*y.filled"),
        (lambda f, x: f(x, x.astype("d")), TypeError, "y is float64, but x is float32"),
        (
            lambda f, x: f(x.astype("i"), x),
            TypeError,
            "int32, but kernels exist for float32 and float64",
        ),
        (lambda f, x: f(x.astype(object), x), TypeError, "x is object"),
        (lambda f, x: f(x.astype("U3"), x), TypeError, "x is <U3"),
        (lambda f, x: f(x, x[:1]), ValueError, r"y has shape \(1,\).*S = \(2,\) from x"),
        (lambda f, x: f(x, x, "1"), TypeError, "alpha must be a float, not str"),
        (lambda f, x: f(x, x, True), TypeError, "alpha must be a float, not bool"),
        (lambda f, x: f(x, x, x[:1]), TypeError, r"alpha must be a float.*\.item\(\)"),
        (lambda f, x: f(x, x, 10**400), ValueError, "too large"),
        (
            lambda f, x: f(x, x, out=np.empty(2)),
            TypeError,
            "out is float64, but the output is float32",
        ),
        (lambda f, x: f(x, x, out=f32(1)), ValueError, r"out has shape \(1,\)"),
        (lambda f, x: f(x, x, out=(x, x)), ValueError, "tuple of 1"),
        (lambda f, x: f(x, x, stream=1), ValueError, "on the CPU"),
    ],
)
def test_an_error_names_the_op_the_argument_and_the_cause(language, call, error, words):
    with pytest.raises(error, match=rf"^language\.axpy\(\): .*{words}"):
        call(language.axpy, f32(1, 2))


def test_every_attribute_type_arrives(language):
    assert text(language.echo()) == "-3|2.000000|yes|é) -> where|1|2|0.500000|a"
    level = enum.IntEnum("Level", "LOW")
    given = language.echo(
        -(2**63),
        np.int8(4),
        np.False_,
        "ü",
        ints=(np.uint8(7), level.LOW),
        floats=[],
        strs=["", "b"],
    )
    assert text(given) == f"{-(2**63)}|4.000000|no|ü|7|1||b"


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"i": 1.0}, TypeError, "i must be an int, not float"),
        ({"i": 2**63}, ValueError, "64 bits"),
        ({"b": 1}, TypeError, "b must be a bool"),
        ({"s": b"x"}, TypeError, "s must be a str"),
        ({"s": "a\0b"}, ValueError, "NUL"),
        ({"s": "\udc80"}, ValueError, "UTF-8"),
        ({"ints": [1, 2.5]}, TypeError, r"ints\[1\] must be an int"),
        ({"strs": "ab"}, TypeError, "strs must be a list"),
    ],
)
def test_attributes_are_not_cast(language, arguments, error, words):
    with pytest.raises(error, match=words):
        language.echo(**arguments)


def test_every_c_accessor(plain):
    x = np.zeros((3, 16), "float32")[:, ::2]
    rest = ([f32(1), f32(1, 2, 3)], True, "four", [5, 6], [7.0], ["", "ab"])
    assert plain.facts(x, "int64", None, *rest).tolist() == [
        2,
        8,
        16,
        12,
        2,
        -1,
        1,
        2,
        3,
        1,
        4,
        6,
        7,
        2,
    ]
    assert plain.facts(x, "int64", f32(), *rest).tolist()[5:7] == [0, 0]


def test_the_caller_picks_a_dtype_and_out_never_does(language):
    for spelling in (np.int8, "int8", np.dtype("int8")):
        assert language.convert(f32(3), dtype=spelling).dtype == np.int8
    with pytest.raises(
        TypeError, match="out is int8, but the output is float32. The argument dtype"
    ):
        language.convert(np.ones(1, "float16"), out=np.ones(1, "int8"))
    with pytest.raises(
        TypeError, match="dtype is int64, but kernels exist for int8, .* where x is"
    ):
        language.convert(f32(3), dtype="int64")
    for wrong in ("i1", None, [], np.dtype(">f2"), np.floating):
        with pytest.raises(TypeError, match="dtype must be a dtype"):
            language.convert(f32(3), dtype=wrong)


def test_an_optional_array(language):
    a, b, bias = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4), np.arange(4.0)
    np.testing.assert_array_equal(language.matmul(a, b), a @ b)
    np.testing.assert_array_equal(language.matmul(a, b, bias), a @ b + bias)
    with pytest.raises(ValueError, match="bias has shape .* 3 should be 4, given N = 4 from b"):
        language.matmul(a, b, bias[1:])


def test_several_outputs_are_a_named_tuple(language):
    result = language.split(f32(1, 2, 3, 4))
    assert (result.low.tolist(), result[1].tolist()) == ([1, 2], [3, 4])
    high = f32(0)
    assert language.split(f32(1, 2), out=(None, high)).high is high
    assert high[0] == 2
    with pytest.raises(TypeError, match=r"tuple of 2 \(low, high\), not ndarray"):
        language.split(f32(1, 2), out=high)
    with pytest.raises(ValueError, match=r"out\[.\] and out\[.\] are both written, but overlap"):
        language.split(f32(1, 2), out=(high, high))
    with pytest.raises(ValueError, match="multiple of 2, and 3 is not"):
        language.split(f32(1, 2, 3))


def test_lists_in_and_out(language):
    xs = [f32(1, 2), np.ones((2, 3), "float32").T, f32()]
    sums, sizes = language.add_each(xs, tuple(xs))
    assert [s.tolist() for s in sums] == [(2 * x).tolist() for x in xs]
    assert sizes.tolist() == [2, 6, 0]
    assert language.add_each([], []).sums == []
    assert language.add_each(xs, xs, out=(sums, None)).sums[1] is sums[1]
    with pytest.raises(ValueError, match="ys has 2 items, but must have as many as xs"):
        language.add_each(xs, xs[:2])
    with pytest.raises(ValueError, match=r"ys\[1\] has shape \(2,\).*from xs\[1\]"):
        language.add_each(xs[:2], [xs[0], xs[0]])
    with pytest.raises(ValueError, match="out gives 2 arrays for sums, which has 3"):
        language.add_each(xs, xs, out=(sums[:2], None))
    with pytest.raises(TypeError, match="xs must be a list of arrays"):
        language.add_each(xs[1], xs[1])


def test_ten_thousand_list_items_are_written_and_checked_for_overlap(language):
    base = np.ones((10_000, 2), "float32")
    assert language.scale_(list(base[::-1]), base[5, :1] * 3) is None
    language.scale_(list(base), base[5, :1])
    assert (base == 9).all()
    with pytest.raises(ValueError, match=r"xs\[(77|10000)\] and xs\[(77|10000)\]"):
        language.scale_([*base, base[77, 1:]], f32(0))
    with pytest.raises(TypeError, match=r"xs\[1\] is float64, but xs\[0\] is float32"):
        language.scale_([base, np.ones(1)], f32(0))
    assert (base == 9).all()
    assert language.scale_([], f32(2)) is None


def test_strided_arrays_are_passed_as_they_are(language):
    x = np.arange(24, dtype="float32").reshape(4, 6)
    for view in (x.T, x[::-1, 1::2], np.broadcast_to(x[0], (3, 6))):
        assert language.total(view) == view.sum()
        assert language.address(view) == view.ctypes.data
    assert language.total(x.astype(">f4").T) == x.sum()
    row = f32(1, 2, 3, 4)
    language.swap(row[::2], row[:0:-2])
    assert row.tolist() == [4, 3, 2, 1]
    with pytest.raises(ValueError, match="a and b|b and a"):
        language.swap(row[::2], row[:2])
    with pytest.raises(ValueError, match="its own elements may overlap"):
        language.swap(np.lib.stride_tricks.as_strided(row, (2,), (0,)), f32(1, 2))


def test_a_shape_function_sets_an_axis(plain):
    assert plain.spell("hey", 2).tolist() == [list(b"hey")] * 2
    with pytest.raises(ValueError, match=r"the output has shape \(1, 3\)"):
        plain.spell("hey", out=np.empty((1, 4), "uint8"))
    with pytest.raises(ValueError, match="negative size"):
        plain.spell("-")
    with pytest.raises(pyffiops.KernelError, match="left an axis of letters unset"):
        plain.spell("")
    with pytest.raises(pyffiops.KernelError, match="written as `_`"):
        plain.spell("!")


def test_sizes_at_the_limits(language, plain):
    assert language.iota([]).shape == ()
    assert language.iota([1] * 32).ndim == 32
    with pytest.raises(ValueError, match="33 axes; the limit is 32"):
        language.iota([1] * 33)
    with pytest.raises(ValueError, match="too large"):
        language.iota([2**40, 2**40])
    with pytest.raises(MemoryError, match=r"iota\(\): the output x"):
        language.iota([2**55])
    assert plain.count(np.empty(2**32 + 5, "uint8")) == 2**32 + 5


def test_scratch_memory(language):
    assert language.scratch_reverse(f32(1, 2)).tolist() == [2, 1]
    assert language.scratch_reverse(f32()).tolist() == []
    with pytest.raises(MemoryError, match="workspace"):
        language.scratch_reverse(f32(1), 2**58)


def test_failures_become_python_exceptions(language, plain):
    with pytest.raises(ValueError, match=r"plain.axpy\(\): alpha is nan"):
        plain.axpy(f32(1), f32(1), float("nan"))
    with pytest.raises(pyffiops.KernelError, match="status -7"):
        plain.returns(-7)
    for what, error, words in [
        ("invalid", ValueError, "a bad value: 100%s �"),
        ("runtime", pyffiops.KernelError, "out of range"),
        ("memory", MemoryError, "memory"),
        ("other", pyffiops.KernelError, r"C\+\+ exception"),
    ]:
        with pytest.raises(error, match=words):
            language.throws(what)
    with pytest.raises(TypeError, match="no kernel for cpu; kernels exist for cuda"):
        plain.gpu_only(f32(1))


def test_a_call_like_the_last_is_still_checked(language, plain):
    """Each step repeats one call until it is remembered, then changes one thing."""
    x, out = np.arange(4, dtype="float32"), np.empty(4, "float32")
    frozen, wide = out.copy(), np.arange(8, dtype="float32")
    frozen.flags.writeable = False
    shifted = np.frombuffer(b"\0" + x.tobytes(), "float32", offset=1)

    def primed(op, *args, **kwargs):
        for _ in range(40):
            op(*args, **kwargs)
        return op

    for changed in (wide[::2], x.astype(">f4"), shifted, x.copy()):
        assert (
            primed(language.reverse, x, out=out)(changed, out=out).tolist()
            == changed[::-1].tolist()
        )
    for changed in (wide, x.reshape(2, 2), x.reshape(4, 1), x.view("int32")):
        result = primed(language.reverse, x)(changed)
        assert (result.shape, result.dtype) == (changed.shape, changed.dtype)
    assert primed(language.reverse, x, out=out)(wide[:4], out=wide[1:5]).tolist() == [3, 2, 1, 0]
    for changed in (frozen, wide[::2], wide):
        with pytest.raises(ValueError, match="out"):
            primed(language.reverse, x, out=out)(x, out=changed)
    with pytest.raises(TypeError, match="masked"):
        primed(language.reverse, x)(np.ma.array(x))
    assert primed(language.reverse, x, out=None)(x, out=out) is out
    assert (
        primed(language.axpy, x=x, y=out, alpha=2.0)(y=x, x=out, alpha=0.0).tolist() == x.tolist()
    )
    assert primed(language.convert, x, dtype="int8")(x, dtype="float16").dtype == np.float16
    assert primed(language.split, x)(x + 1).high.tolist() == [3, 4]
    with pytest.raises(MemoryError):
        primed(language.scratch_reverse, x, 1000)(x, 2**58)
    with pytest.raises(ValueError, match="alpha is nan"):
        primed(plain.axpy, x, x, 1.0)(x, x, float("nan"))
    assert plain.axpy(x, x, 2.0).tolist() == [0, 3, 6, 9]


def test_a_call_allocates_only_its_outputs(language):
    x = np.ones(2**18, "float32")
    assert language.address(x) == x.ctypes.data
    tracemalloc.start()
    try:
        language.axpy(x, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.nbytes <= peak < 1.2 * x.nbytes


def test_an_op_describes_itself(language):
    shown = "(x: T[*S], y: T[*S], alpha: float = 1.0, *, out=None, stream=None, like=None) -> T[*S]"
    assert str(inspect.signature(language.axpy)) == shown
    for subject in (language.axpy, language):
        page = pydoc.plain(pydoc.render_doc(subject))
        # From Python 3.13, a long signature has a line for each parameter.
        assert "".join(f"axpy{shown}".split()) in "".join(page.split())
        assert "Return alpha * x + y." in page
    assert (language.__name__, language.__version__) == ("language", "1.2")
    assert isinstance(language, pyffiops.Library)
    assert copy.deepcopy(language.axpy) is language.axpy


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("float16", 'Convert it first: x.astype("float32").'),
        ("int64", 'Convert it first: x.astype("float32").'),
        ("uint8", "a cast would keep the codes, not what they stand for."),
        ("uint16", "must be float32."),
        ("complex64", "must be float32."),
    ],
)
def test_a_cast_is_advised_only_where_it_keeps_the_meaning(language, given, advice):
    with pytest.raises(TypeError) as caught:
        language.split(np.ones(2, given))
    assert str(caught.value).endswith(advice)
    with pytest.raises(TypeError, match=r"must be int32\.$"):
        language.visit(np.ones(2, "float32"))


def test_a_dtype_that_cannot_be_hashed_is_refused_quietly(language, monkeypatch):
    ignored = []
    monkeypatch.setattr("sys.unraisablehook", ignored.append)
    with pytest.raises(TypeError, match="dtype must be a dtype"):
        language.convert(f32(1), dtype=[1])
    assert not ignored
