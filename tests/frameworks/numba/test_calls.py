"""Calls in `njit` give what the same function gives in Python, errors included."""

import gc
import sys

import numpy as np
import pytest
from support.building import run_python

import pyffiops

numba = pytest.importorskip("numba")
X = np.arange(1, 7, dtype="float32")
M = X.reshape(2, 3)


def assert_same(got, wanted):
    if isinstance(wanted, (list, tuple)):
        assert len(got) == len(wanted)
        assert getattr(got, "_fields", None) == getattr(wanted, "_fields", None)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.ndarray) and isinstance(got, np.ndarray):
        np.testing.assert_array_equal(got, wanted, strict=True)
    else:
        assert got == wanted and (got is None) == (wanted is None)


def agree(function, *calls):
    compiled = numba.njit(function)
    for arguments in calls:
        assert_same(compiled(*arguments), function(*arguments))
    return compiled


def fail_alike(function, *calls):
    compiled = numba.njit(function)
    for arguments in calls:
        with pytest.raises((TypeError, ValueError, MemoryError, pyffiops.KernelError)) as wanted:
            function(*arguments)
        with pytest.raises(wanted.type) as got:
            compiled(*arguments)
        assert (got.type, str(got.value)) == (wanted.type, str(wanted.value))


def test_pyffiops_never_imports_numba():
    code = """
        import inspect
        op = pyffiops.register("quant").quantize
        op(np.ones(2, "float32"), 1.0), inspect.getmembers(op)
        print("numba" in sys.modules, hasattr(op, "_numba_type_"))
    """
    assert run_python(code) == "False False"


def test_keywords_defaults_and_layouts(language):
    def calls(x, y):
        return language.axpy(x, y), language.axpy(y=x, alpha=3, x=y), language.split(x[::-1])

    frozen = X.copy()
    frozen.flags.writeable = False
    agree(calls, (frozen, np.repeat(X, 2)[::2]))
    assert numba.njit(lambda x: language.axpy(x, x, 2.0))(X).tolist() == [3, 6, 9, 12, 15, 18]


def test_out_and_mut(language):
    @numba.njit
    def write(x, out):
        returned = language.reverse(x, out=out)
        language.swap(x[:2], x[::-1][:2])
        language.reverse(x[2:4], out=x[2:4])
        return returned, language.split(x, out=(None, out[:3])).low

    x, out = X.copy(), np.zeros_like(X)
    returned, low = write(x, out)
    assert returned is out and x.tolist() == [6, 5, 4, 3, 2, 1]
    assert out.tolist() == [3, 2, 1, 3, 2, 1] and low.tolist() == [6, 5, 4]


def test_optional_values(language, wide):
    def calls(a, both):
        bias = a[0, :2] if both else None
        product = language.matmul(a, a.T, bias), language.matmul(a, a.T, None)
        return product, wide.pair(X, both), wide.pair(X, True, out=(False, None))

    agree(calls, (M.astype(float), True), (M.astype(float), False))


def test_attributes(language, wide):
    def calls(n, x):
        return (
            language.echo(),
            language.echo(n, n, False, "ü", ints=(n, np.int8(2)), floats=(), strs=("a",)),
            wide.options(n, "max", (3, n), 2j, more=(1, 0.5)),
            language.iota((2, n)),
            language.convert(x, dtype=np.int8),
            wide.cast(x),
            wide.cast(x, "float64"),
        )

    agree(calls, (3, X))


def test_lists_fortran_and_dynamic_outputs(language, wide):
    def calls(x, m):
        seen = np.zeros((3, 2), np.float32).T
        sums = language.add_each((x, m), (x, m))
        return sums, wide.columns(m, seen), seen, wide.nonzero(x - np.float32(2))

    agree(calls, (X, M))


@pytest.mark.slow
def test_conditions_numbers_for_arrays_and_made_lists(forms):
    def calls(x, m, p):
        return (
            forms.moments(x, state=x, p=p),
            (forms.zoom(m, 1.5), forms.resize(m, (1.5, 2)), forms.arrange(m.T, x[:3], "HN")),
            (forms.per_head(m, x[:3]), forms.per_head(m.reshape(2, 1, 3), x[:3])),
            (forms.top(m, 2), forms.top(m, np.ones(2, np.int32)), forms.times(2, x)),
            forms.negate(m.reshape(1, 2, 3).T).copy(),
            forms.runs(x),
        )

    agree(calls, (X, M, 0.0), (X, M, 0.9))
    fail_alike(lambda m: forms.rows(m[:, ::2]), (M,))
    fail_alike(lambda m, k: forms.top(m, k), (M, -1), (M, 0.5))
    fail_alike(lambda m, by: forms.resize(m, (by, 1.0)), (M, -1.5))


def test_ranks_follow_constants(jitted):
    agree(lambda x, axis: (jitted.without(x, axis), jitted.without(x, 0, True)), (M, 0), (M, -1))
    with pytest.raises(numba.TypingError, match="must know how many axes y"):
        numba.njit(lambda x, keep: jitted.without(x, 0, keep))(M, True)


def test_elementwise_ops_take_scalars(jitted):
    def calls(x, n):
        return (
            jitted.mix(x[0], 4, t=0.25),
            jitted.mix(1, 0.1),
            jitted.mix(x, 2.5),
            jitted.mix(x[0] * 1j, True),
            jitted.divide(n, 2),
            jitted.second(np.int8(0), -128),
            jitted.second(np.uint16(0), 65535),
        )

    compiled = agree(calls, (X, 7))
    kinds = compiled.nopython_signatures[0].return_type
    assert (kinds[0], kinds[1], kinds[5]) == (numba.float32, numba.float64, numba.int8)


def test_an_elementwise_output_follows_its_inputs_order(jitted):
    compiled = numba.njit(lambda x: (jitted.mix(x, 0.0), jitted.mix(x, 0.0).copy()))
    ordered, copied = compiled(M.T)
    assert ordered.flags.f_contiguous and copied.tolist() == (M.T / 2).tolist()


def test_seeds(wide):
    def calls(x):
        np.random.seed(5)
        return wide.seeded(x), wide.seeded(x, seed=-3), wide.seeded(x, seed=np.array([9]))

    agree(calls, (X,))


def test_errors(language, wide, jitted):
    fail_alike(lambda x, y: language.axpy(x, y), (X, X[:2]), (X, M), (X, X.astype("int8")))
    fail_alike(lambda x, y: language.reverse(x, out=y), (X, X[:2].copy()), (X, X[::-1]))
    fail_alike(lambda n: language.iota((2, n)), (-1,), (2**55,))
    fail_alike(lambda n: jitted.second(np.int8(0), n), (128,), (-129,))
    fail_alike(lambda x: jitted.mix(np.float32(0), x), (1.5e300,))
    fail_alike(lambda x, by: jitted.positive(x) + jitted.divide(1, by)[0], (0.0, 1), (1.0, 0))
    fail_alike(lambda x: wide.nonzero(x, "never"), (X,))


@pytest.mark.slow
def test_more_errors(language, wide, jitted):
    frozen = X.copy()
    frozen.flags.writeable = False
    fail_alike(lambda x, y: language.reverse(x, out=y), (X, frozen), (X, X.astype("float64")))
    fail_alike(lambda x: language.swap(x, x), (X,))
    fail_alike(lambda x: language.add_each((x, x), (x, x[1:])), (X,))
    fail_alike(lambda x, alpha: language.axpy(x, x, alpha), (X, True), (X, "1"), (X, None))
    fail_alike(lambda x: language.split(x, out=(x,)), (X,))
    fail_alike(lambda: wide.options(mode="mean"), ())
    fail_alike(lambda: wide.options(size=(1, 2, 3)), ())
    fail_alike(lambda n: language.iota((n,)), (np.uint64(2**63),))
    fail_alike(lambda x: jitted.divide(x, 1), (0.5,), (np.int8(1),))
    fail_alike(lambda x: wide.nonzero(x, "huge"), (X,))
    fail_alike(lambda x: wide.nonzero(x, "thread"), (X,))
    fail_alike(lambda x: wide.pair(x, out=(None, x)), (X.copy(),))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ops: lambda x: ops.axpy(x), "missing the required argument y"),
        (lambda ops: lambda x: ops.axpy(x, x, alpah=1), "Did you mean 'alpha'"),
        (lambda ops: lambda x: ops.convert(x, np.int8), "Pass dtype, out, stream and like by"),
        (lambda ops: lambda x: ops.convert(x, dtype="float16"), "Numba has no such arrays"),
        (lambda ops: lambda x: ops.iota([1, 2]), "Pass tuples rather than lists"),
    ],
)
def test_what_numba_cannot_type(language, function, message):
    with pytest.raises(numba.TypingError, match=message):
        numba.njit(function(language))(X)


def test_a_failure_releases_every_array(wide):
    @numba.njit
    def raises(x):
        view, kept = x[1:], np.ones(9, np.float32)
        return wide.nonzero(view[1:], "throw"), view, kept

    @numba.njit
    def catches(x):
        caught = 0
        for _ in range(9):
            try:
                wide.nonzero(x[1:], "throw")
            except Exception:
                caught += 1
        return caught

    x = X.copy()
    runtime = numba.core.runtime
    runtime._nrt_python.memsys_enable_stats()
    try:
        before, references = runtime.rtsys.get_allocation_stats(), sys.getrefcount(x)
        with pytest.raises(ValueError, match="too late"):
            raises(x)
        assert catches(x) == 9
        gc.collect()
        after = runtime.rtsys.get_allocation_stats()
    finally:
        runtime._nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free > 20
    assert sys.getrefcount(x) == references


@pytest.mark.slow
def test_text_and_lists_of_any_length(language, jitted):
    def calls(x, word, n):
        arrays = [x[:i] for i in range(n)]
        sums = language.add_each(arrays, arrays)
        return sums, language.echo(s=word, ints=list(range(n))), jitted.note(x.view(np.uint8), word)

    agree(calls, (X, "naïve ✓", 3))
    items = numba.typed.List([X.copy(), X.copy()])
    numba.njit(lambda xs, by: language.scale_(xs, by))(items, X[1:2])
    assert items[1].tolist() == (2 * X).tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
def test_a_list_from_python_is_passed_as_it_now_is(language):
    def calls(ints, xs, out):
        ints.append(7)
        xs.reverse()
        return language.echo(ints=ints), language.add_each(xs, xs, out=(out, None)).sums

    def arguments():
        return [1, 2], [X, X[::-1].copy()], [X.copy(), X.copy()]

    got = numba.njit(calls)(*arguments())
    gc.collect()
    assert_same(got, calls(*arguments()))


def test_objects(jitted, wide):
    steep = jitted.line(3)

    def calls(given, x):
        made = jitted.line(2)
        return made.height(x, lift=1), jitted.height(given, 2.0), steep.height(1), made

    given = jitted.line(5)
    references = sys.getrefcount(given)
    compiled = numba.njit(calls)
    *heights, made = compiled(given, np.arange(2.0))
    assert_same(heights, [np.array([1.0, 3.0]), 10, 3])
    assert sys.getrefcount(made) == 2 and made.height(1.0) == 2
    given.close()
    with pytest.raises(ValueError, match=r"jitted.height\(\): line is closed"):
        compiled(given, np.arange(2.0))
    assert sys.getrefcount(given) == references


def test_an_op_can_be_an_argument(jitted):
    agree(lambda op, x: op(x, x + x), (jitted.mix, X), (jitted.second, X))


@pytest.mark.posix
def test_two_mappings_of_a_file_overlap(language, tmp_path):
    X.tofile(tmp_path / "x")
    first, second = (np.asarray(np.memmap(tmp_path / "x", "float32")) for _ in range(2))
    numba.njit(lambda x, out: language.reverse(x, out=out))(first, second)
    assert first.tolist() == [6, 5, 4, 3, 2, 1]
