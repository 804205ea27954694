"""The rarer parts of signatures, under JAX."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.building import compile_cuda, compile_files
from support.pages import ROOT

import pyffiops

jax = pytest.importorskip("jax")
jnp = jax.numpy
HERE = ROOT / "tests/frameworks"
X = np.float32([1, 0, 3])
ROWS = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def built(source, folders):
    target = folders.mktemp("jax") / f"lib{source.stem}.so"
    return pyffiops.register(compile_files(target, source, "-std=c++17"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return built(HERE / "traceable.cpp", tmp_path_factory)


@pytest.fixture(scope="module")
def ops(plain):
    return pyffiops.to_jax(plain)


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory):
    target = tmp_path_factory.mktemp("jax") / "libtraceable_cuda.so"
    flags = "-x", "cu", "--extended-lambda", "-arch=native"
    return pyffiops.to_jax(pyffiops.register(compile_cuda(target, HERE / "traceable.cpp", *flags)))


@pytest.fixture
def placed(request, device, on_the_cpu):
    """The same ops on each device, which is JAX's default meanwhile."""
    with jax.default_device(jax.devices(device)[0]):
        yield request.getfixturevalue("ops" if device == "cpu" else "on_cuda")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return pyffiops.to_jax(built(HERE.parent / "support/plugins/wide.cpp", tmp_path_factory))


def calls_in(function, *arguments):
    """Return each custom call in a program, and whether the program loops."""
    found, loops = [], False
    pending = [jax.make_jaxpr(function)(*arguments).jaxpr]
    while pending:
        for equation in pending.pop().eqns:
            loops |= equation.primitive.name == "scan"
            found += [equation.params["call"]] if "call" in equation.params else []
            pending += [it.jaxpr for it in equation.params.values() if hasattr(it, "jaxpr")]
    return found, loops


def test_attributes(ops):
    assert ops.options().tolist() == [-1, 0, 2, 1, 2, 3, ord("b"), -1, 7]
    given = 5, "max", [3, 4], -3j, bytearray(b"\0" * 7 + b"\xff"), ["a", "b"], 9
    assert jax.jit(lambda: ops.options(*given))().tolist() == [5, 1, 4, 0, -3, 8, 255, 2, 9]
    with pytest.raises(ValueError, match="mode must be one of"):
        ops.options(mode="mean")


def test_dtypes_that_follow_others(wide):
    r = wide.magnitude(np.complex64([3 + 4j]), np.float32([2]))
    assert_array_equal(r, np.float32([10]), strict=True)
    with jax.enable_x64():
        assert (wide.cast(X).dtype, wide.cast(X, "float64").dtype) == ("float32", "float64")


def test_absent_and_zeroed_outputs(wide):
    assert wide.pair(X).b is None
    assert wide.pair(X, True, out=(False, None)).a is None
    with pytest.raises(ValueError, match="cannot leave b out"):
        wide.pair(X, True, out=(None, False))
    _, rows = jax.lax.scan(lambda _, row: (None, wide.pair(row, True).b), None, ROWS)
    assert_array_equal(rows, ROWS + 1)


def test_fortran_arrays(wide):
    seen = jnp.zeros((2, 3))
    found = wide.columns(ROWS, seen)
    assert found._fields == ("y", "flat", "seen")
    assert_array_equal(found.flat, ROWS.ravel("F"))
    assert_array_equal([found.y, found.seen, seen], [ROWS, ROWS, 0 * ROWS])


@pytest.mark.parametrize("number", [0x0102030405060708, -2, 3])
def test_a_seed_is_the_same_number_however_it_is_given(plain, placed, number):
    x = np.ones(8, "float32")
    wanted = plain.noisy(x, seed=number)
    assert_array_equal(placed.noisy(x, seed=number), wanted)
    assert_array_equal(placed.noisy(x, seed=np.int64([number])), wanted)
    with jax.enable_x64(number > 2**31):
        assert_array_equal(jax.jit(placed.noisy)(x, seed=number), wanted)


def test_keys_reach_the_gradient_op(placed):
    x, keys = jnp.ones(8), jax.random.split(jax.random.key(0))

    def with_gradient(key):
        y, pull_back = jax.vjp(jax.checkpoint(lambda x: placed.noisy(x, seed=key)), x)
        return y, pull_back(x)[0]

    y, d_x = jax.jit(jax.vmap(with_gradient))(keys)
    assert_array_equal(y, d_x)
    assert_array_equal(y[1], placed.noisy(x, seed=jax.random.key_data(keys[1])))
    assert y[0].tolist() != y[1].tolist()
    assert placed.noisy(x).tolist() != placed.noisy(x).tolist()
    with pytest.raises(TypeError, match="drawn only once"):
        jax.jit(lambda: placed.noisy(x))()
    with pytest.raises(TypeError, match="one key or one integer"):
        placed.noisy(x, seed=keys)


def test_only_needed_gradients_are_made(ops):
    def loss(x, w, shift):
        return ops.scale(x, w, shift).sum()

    d_x, d_w, d_shift = jax.grad(loss, (0, 1, 2))(ROWS, X, X)
    assert_array_equal([*d_x, d_w, d_shift], [X, X, ROWS.sum(0), 0 * X])
    calls, _ = calls_in(jax.grad(loss, 1), ROWS, X, X)
    assert [len(call.results) for call in calls if call.op.__name__ == "scale_1"] == [1]


def test_mut_arrays_are_returned(placed):
    x = jnp.asarray(X)
    assert placed.add_reversed_(x, x).tolist() == [4, 0, 4]
    assert jax.jit(lambda x: placed.add_reversed_(*[x * 2] * 2))(x).tolist() == [8, 0, 8]
    assert_array_equal(jax.vmap(placed.add_reversed_, (None, 0))(x, ROWS), X + ROWS[:, ::-1])
    assert_array_equal(x, X)
    donated = x + 1
    address = donated.unsafe_buffer_pointer()
    total = jax.jit(placed.add_reversed_, donate_argnums=0)(donated, x)
    assert (total.tolist(), total.unsafe_buffer_pointer()) == ([5, 1, 5], address)
    with pytest.raises(ValueError, match=r"immutable.*to_jax"):
        placed.add_reversed_.op(X.copy(), x)


def test_a_list_of_mut_arrays_is_returned(sample):
    assert_array_equal(pyffiops.to_jax(sample).shift_([X, ROWS], 1.0)[1], ROWS + 1)


def test_outputs_are_zeroed_and_mut_arrays_carried_at_each_step(placed):
    def step(total, row):
        return placed.add_reversed_(total, row), placed.reversed(row)

    total, ys = jax.lax.scan(step, jnp.asarray(X), ROWS)
    assert_array_equal([total, *ys], [X + ROWS.sum(0)[::-1], *ROWS[:, ::-1]])
    assert placed.reversed(X[:0]).shape == (0,)


def test_host_arrays_are_read_and_written(placed, device):
    def step(picks, at):
        y, mask, picks = placed.pick(X, at + 1, picks)
        return picks, (y, mask)

    picks, (ys, masks) = jax.lax.scan(step, jnp.int32([7, 0, 0]), jnp.int32([[1], [-1], [1]]))
    assert_array_equal([picks, ys, *masks], [[8, 0, 2], X[[2, 0, 2]], *np.eye(3)[[2, 0, 2]]])
    at = jax.device_put(np.int32([2]), jax.devices("cpu")[0])
    y = placed.pick(jnp.asarray(X), at, picks).y
    assert (y, y.devices()) == (3, {jax.devices(device)[0]})


def test_scalar_outputs_are_numbers_and_in_a_trace_arrays(placed):
    y, *numbers = placed.measure(jnp.asarray(X), 2**40 + 1)
    assert (y.tolist(), numbers) == ([3, 0, 1], [3 * (2**40 + 1), 2**40 + 1, True])
    assert list(map(type, numbers)) == [int, float, bool]
    _, *arrays = jax.vmap(placed.measure)(ROWS.T)
    for found, wanted in zip(arrays, (np.int32(2), np.float32(2 / 3), np.False_), strict=True):
        assert_array_equal(found, np.full(3, wanted), strict=True)
    with jax.enable_x64():
        assert [a.item() for a in jax.jit(lambda: placed.measure(X, 2**40 + 1)[1:])()] == numbers
    with pytest.raises(Exception, match=r"-3221225472, which is too wide.*jax_enable_x64"):
        jax.jit(lambda: placed.measure(X, -(2**30)).size)().item()


def test_a_float_output_has_no_gradient(ops):
    def loss(x):
        y, size, third, _ = ops.measure(x)
        return y[0] * size, third

    assert_array_equal(jax.jit(jax.grad(loss, has_aux=True))(X)[0], [0, 0, 3])
    with pytest.raises(TypeError, match="third is being differentiated"):
        jax.grad(lambda x: sum(loss(x)))(X)


def test_mut_arrays_beside_a_gradient(sample):
    tally = pyffiops.to_jax(sample.tally)

    def loss(x):
        def step(total, _):
            y, total = tally(x, total)
            return jax.lax.stop_gradient(total), y

        total, ys = jax.lax.scan(step, jnp.zeros(3), None, 2)
        return ys.sum(), total

    with jax.enable_x64():
        x = jnp.asarray(X, float)
        assert_array_equal(jax.grad(loss, has_aux=True)(x), [[4, 4, 4], 2 * X])
        assert_array_equal(pickle.loads(pickle.dumps(tally(x, x))).total, 2 * X)
        with pytest.raises(TypeError, match="Mut array gets no gradient"):
            jax.grad(lambda x: tally(x, x).y.sum())(x)


@pytest.mark.parametrize(
    ("name", "arguments", "axes", "wanted", "loops"),
    [
        ("scale", (ROWS.T, X, X), (1, None, None), ROWS * X + X, False),
        ("scale", (X, ROWS, X), (None, 0, None), ROWS * X + X, True),
        ("times", (X, ROWS), (0, None), X[:, None, None] * ROWS, False),
        ("times", (ROWS, X), (1, 0), (ROWS * X).T, False),
    ],
)
def test_vmap_makes_one_call_where_it_may(ops, name, arguments, axes, wanted, loops):
    function = jax.vmap(getattr(ops, name), axes)
    assert_array_equal(function(*arguments), wanted, strict=True)
    assert calls_in(function, *arguments)[1] == loops


def test_numbers_take_the_dtype_of_arrays(placed):
    x, times = jnp.asarray(X, "bfloat16"), placed.times.op
    for function in (times, jax.jit(times), jax.vmap(times, (0, None))):
        assert_array_equal(function(x, 2), x * 2, strict=True)
    with pytest.raises(TypeError, match="stands for an array of bfloat16"):
        times(x, 2j)
    assert placed.times(2, 1.5) == jax.jit(placed.times)(2, 1.5) == 3


def test_broadcast_gradients_are_summed(placed):
    a, b = ROWS[:, :1], X
    found, wanted = (jax.jacrev(f, (0, 1))(a, b) for f in (placed.times, jnp.multiply))
    for gradient, right in zip(found, wanted, strict=True):
        assert_array_equal(gradient, right, strict=True)
    assert jax.grad(lambda number: placed.times(ROWS, number).sum())(2.0) == ROWS.sum()


def test_a_dynamic_output_is_made_on_the_arrays_device(placed, device):
    x, total = jnp.asarray(X), jnp.asarray(ROWS)
    y, new = placed.head(x, total, jnp.int32(3))
    assert y.devices() == new.devices() == {jax.devices(device)[0]}
    assert_array_equal([y, *new, *total], [X, [1, 4, 2], [3, 4, 5], *ROWS])
    assert placed.head(x, total, np.int32(0)).y.shape == (0,)


def test_what_xla_cannot_express_runs_only_eagerly(wide):
    x = jnp.asarray(X)
    assert wide.seeded(x, seed=-5) == -5
    with pytest.raises(TypeError, match="the output at is int64"):
        wide.nonzero(x)
    with jax.enable_x64():
        assert wide.nonzero.op(x).at.tolist() == [0, 2]
        chosen = jax.grad(lambda x: x[wide.nonzero(jax.lax.stop_gradient(x)).at].sum())
        assert chosen(x).tolist() == [1, 0, 1]
    with pytest.raises(TypeError, match=r"at is Dynamic.*outside jit.*padded"):
        jax.jit(wide.nonzero)(x)
    with wide.bag.op(x) as bag:
        assert_array_equal(wide.items(bag), X)
        with pytest.raises(TypeError, match=r"bag is an object.*outside jit.*pure_callback"):
            jax.jit(lambda: wide.items(bag))()
        assert_array_equal(jax.jit(lambda: jax.pure_callback(bag.items, x))(), X)


def test_an_exported_program_keeps_all_of_these(ops, wide):
    pytest.importorskip("flatbuffers")

    def program(x, seed):
        return (
            ops.pick(ops.noisy(x, seed=seed), np.int32([2]), np.int32([1, 1, 1])),
            ops.measure(ops.times(x, 2)),
            wide.columns(ROWS, ROWS).flat,
            ops.options(z=4j)[4],
        )

    checks = [jax.export.DisabledSafetyCheck.custom_call("pyffiops_call")]
    stored = jax.export.export(jax.jit(program), disabled_checks=checks)(X, 0).serialize()
    picked, measured, flat, imag = jax.export.deserialize(stored).call(X, 5 << 16)
    assert (picked.y, picked.picks.tolist(), imag) == (15, [1, 1, 2], 4)
    assert (measured.y.tolist(), measured.size) == ([6, 0, 2], 3)
    assert_array_equal(flat, ROWS.ravel("F"))


def test_a_call_states_the_lowest_format_and_a_later_build_can_read_it(ops, wide, monkeypatch):
    from pyffiops.frameworks.jax import encoding
    from pyffiops.frameworks.jax import stored as opening

    def shapes(items):
        return [len(items), *(word for shape in items for word in (len(shape), *shape))]

    for function, inputs, version in [
        (lambda: ops.add_reversed_(X, X), [(3,), (3,)], 1),
        (lambda: wide.pair(X), [(3,)], 1),
        (lambda: wide.pair(X, True, out=(False, None)), [(3,)], 2),
        (lambda: wide.columns(ROWS, ROWS), [(2, 3), (2, 3)], 2),
        (lambda: ops.noisy(X, seed=1), [(3,), (2,)], 2),
        (lambda: ops.pick(X, np.int32([0]), np.int32(X)), [(3,), (1,), (3,)], 2),
        (lambda: ops.measure(X), [(3,)], 2),
        (ops.options, [], 2),
    ]:
        (call,), _ = calls_in(function)
        assert np.frombuffer(call.encoded, np.int64)[0] == version
        head = [1, *shapes(inputs), *shapes([shape for shape, _ in call.results])]
        _, stored = encoding.decode(np.int64(head).tobytes() + call.encoded)
        monkeypatch.setattr(opening, "_installed_op", lambda _, op=call.op: op)
        assert opening.translate(stored, "cpu") == call.encoded
        if True in stored.column_major:
            with pytest.raises(ValueError, match="which arrays are Fortran"):
                opening.translate(stored._replace(column_major=[False] * 4), "cpu")
