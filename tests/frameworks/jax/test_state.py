"""Under JAX, nothing that a result or a gradient depends on changes unseen."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.pages import ROOT

import pyffiops

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
X, ONES = np.float32([1, -2, 3]), np.ones(64, "float32")


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(scope="module")
def plain():
    return pyffiops.load("state", [ROOT / "tests/frameworks/state.cpp"])


@pytest.fixture(scope="module")
def ops(plain):
    return pyffiops.to_jax(plain)


@pytest.mark.parametrize("size", [3, 2**20], ids=["one thread", "the pool"])
def test_subnormals_are_kept_in_kernels_and_only_there(ops, size):
    a = np.resize(np.float32([1e-40, 1e-20, 1e-44]), size)
    b = np.resize(np.float32([2, 1e-20, 1e30]), size)
    threads = pyffiops.get_num_threads()
    pyffiops.set_num_threads(4)
    try:
        ours, later = jax.jit(lambda a, b: (y := ops.times(a, b), y * b))(a, b)
        assert_array_equal(ours, a * b)
    finally:
        pyffiops.set_num_threads(threads)
    assert_array_equal(later, jax.jit(jnp.multiply)(a * b, b))


def test_gradients_are_summed_if_only_the_gradient_op_is_elementwise(ops):
    gradient = jax.grad(lambda b: ops.times_rows(jnp.ones((4, 3)), b).sum())
    assert_array_equal(gradient(X), [4, 4, 4])
    assert_array_equal(gradient(X[None]), [[4, 4, 4]])


def test_earlier_gradients_and_refusals_leave_no_mark_on_later_ones(ops):
    def loss(a, b, state):
        return ops.times(a, b).sum() + ops.step(a, X, state).y.sum()

    for function in (loss, jax.jit(loss), jax.checkpoint(loss)):
        assert_array_equal(jax.grad(function, 0)(X, 10 * X, X), 11 * X)
        assert_array_equal(jax.grad(function, 1)(X, 10 * X, X), X)
        with pytest.raises(TypeError, match="a Mut array gets no gradient"):
            jax.grad(function, 2)(X, 10 * X, X)


def carried(step, x, hold=lambda state: state):
    return lax.scan(lambda state, _: step(x, X, hold(state))[::-1], jnp.zeros(3), None, 2)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_a_mut_arrays_new_value_refuses_a_gradient(ops, wrap):
    with pytest.raises(TypeError, match="state is being differentiated, but the new value"):
        jax.grad(wrap(lambda x: ops.step(x, X, X).state.sum()))(X)
    with pytest.raises(TypeError, match=r"state is being differentiated.*stop_gradient"):
        jax.grad(wrap(lambda x: carried(ops.step, x)[0].sum()))(X)


def test_a_new_value_that_is_not_differentiated_may_be_returned(ops):
    rows = np.stack([X, X])
    for twice in [
        lambda x: carried(ops.count, x),
        lambda x: carried(lambda *given: held(ops.step(*given)), x),
        lambda x: lax.scan(lambda _, row: (None, ops.step(x, X, row)[::-1]), None, rows)[1],
        lambda x: jax.vmap(jax.checkpoint(lambda row: ops.step(x, X, row)[::-1]))(rows),
        lambda x: lax.cond(x[0] > 0, *[lambda: ops.step(x, 2 * X, X)[::-1]] * 2),
    ]:

        def loss(x, twice=twice):
            state, y = twice(x)
            return y.sum(), state

        for function in (loss, jax.jit(loss)):
            gradient, state = jax.grad(function, has_aux=True)(X)
            assert_array_equal([gradient, np.reshape(state, (-1, 3))[-1]], [2 * X, 2 * X])


def held(result):
    return result.y, lax.stop_gradient(result.state)


@pytest.mark.parametrize("size", [3, 2**16])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_numpy_array_may_change_before_the_backward_pass(ops, wrap, size):
    w, x = np.full(size, 3, "float32"), jnp.ones(size)
    y, pull_back = jax.vjp(wrap(lambda x: ops.times(x, w)), x)
    w[:] = 7
    assert_array_equal([y, *pull_back(x)], 3)


def test_a_program_holds_each_value_of_a_numpy_array_once(ops):
    w = X.copy()

    def program(x):
        x = ops.times(ops.times(x, w), w)
        w[:] = 2
        return ops.times(x, w)

    traced = jax.make_jaxpr(program)(X)
    assert [constant.tolist() for constant in map(np.asarray, traced.consts)] == [[*X], [2, 2, 2]]


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_a_key_is_one_seed_however_it_is_given(ops, kind):
    keys = jax.random.split(jax.random.key(1, impl=kind))
    key, raw = keys[1], jax.random.key_data(keys[1])
    wanted = np.unpackbits(np.array(jax.random.bits(key, (2,))).view("uint8"), bitorder="little")

    def gradient(key):
        return jax.grad(jax.checkpoint(lambda x: ops.mask(x, seed=key).sum()))(ONES)

    for given in (key, key[None], raw, np.asarray(raw)):
        assert_array_equal(ops.mask(ONES, seed=given), wanted)
    assert_array_equal(jax.jit(gradient)(raw), wanted)
    assert_array_equal(jax.vmap(gradient)(keys)[1], wanted)
    with jax.default_prng_impl("rbg"):
        assert_array_equal(ops.mask(ONES, seed=raw), wanted)


def test_a_key_is_a_seed_beside_numpy_arrays(plain, ops):
    key, out = jax.random.key(1), np.empty_like(ONES)
    assert plain.mask(ONES, seed=key, out=out) is out
    assert_array_equal(out, ops.mask(ONES, seed=key))
    assert_array_equal(jax.jit(lambda: plain.mask(ONES, seed=key))(), out)
    assert_array_equal(jax.jit(lambda key: plain.mask(ONES, seed=key))(key), out)


def exported(function):
    allowed = [jax.export.DisabledSafetyCheck.custom_call("pyffiops_call")]
    return jax.export.export(jax.jit(function), disabled_checks=allowed)()


def on_each_device(function):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:1], ("a",))
    return jax.shard_map(lambda _: function(), mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(X)


REPEATERS = {
    "jit": lambda f: jax.jit(f)(),
    "vmap": lambda f: jax.vmap(f, axis_size=2)(),
    "scan": lambda f: lax.scan(lambda *_: (None, f()), None, None, 2),
    "while_loop": lambda f: lax.while_loop(lambda y: y[0] > 1, lambda _: f(), ONES),
    "checkpoint": lambda f: jax.checkpoint(f)(),
    "grad in vmap": lambda f: jax.vmap(jax.grad(lambda x: x * f()[0]))(X),
    "shard_map": on_each_device,
    "export": exported,
}


@pytest.mark.parametrize("repeat", REPEATERS)
def test_a_seed_that_would_be_drawn_once_is_refused(plain, ops, repeat):
    for seed in (None, np.random, np.random.default_rng(0), random.Random(0)):
        for mask in (ops.mask, plain.mask):
            with pytest.raises(TypeError, match="drawn only once"):
                REPEATERS[repeat](lambda: mask(ONES, seed=seed))  # noqa: B023


def test_a_generator_serves_under_grad_alone(ops):
    generator, twin = np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(2):
        y, pull_back = jax.vjp(lambda x: ops.mask(x, seed=generator), ONES)
        wanted = np.unpackbits(np.frombuffer(twin.bytes(8), "uint8"), bitorder="little")
        assert_array_equal([y, *pull_back(ONES)], [wanted, wanted])


def test_a_plain_random_op_on_numpy_arrays_draws_at_every_run(plain, sample):
    one = ONES[:1]
    start = sample.ticket(one)[0]
    draw = jax.jit(lambda: sample.ticket(one)[0] - start)
    assert [draw(), draw()] == [1, 2]
    assert_array_equal(jax.vmap(lambda: sample.ticket(one)[0] - start, axis_size=2)(), [3, 4])
    assert_array_equal(np.diff(jax.vmap(lambda: plain.next(one), axis_size=3)()), [1, 1])
    assert jax.grad(lambda w: w * (float(sample.ticket(one)[0]) - start))(1.0) == 5
    with pytest.raises(ValueError, match=r"drawn while JAX traces.*to_jax"):
        jax.jit(lambda: sample.stamp_(one.copy()))()

    @jax.jit
    def constant():
        with jax.ensure_compile_time_eval():
            return float(sample.ticket(one)[0]) - start

    assert [constant(), constant()] == [6, 6]


def test_an_op_that_reads_an_object_is_differentiated_unless_compiled(plain):
    factor = plain.factor(np.float32(2))

    def square(x):
        return factor.square(x).y

    def total(x):
        return square(x).sum()

    assert_array_equal(jax.grad(total)(X), 4 * X)
    assert_array_equal(jax.vmap(jax.grad(square))(X), 4 * X)
    assert_array_equal(jax.jacrev(square)(X), np.diag(4 * X))
    assert jax.grad(jax.grad(square))(3.0) == 4
    for compiled in (jax.jit(total), jax.jit(jax.grad(total)), jax.grad(jax.checkpoint(total))):
        with pytest.raises(TypeError, match=r"factor is an object.*outside jit"):
            compiled(X)
    with pytest.raises(TypeError, match="first is being differentiated"):
        jax.grad(lambda x: factor.square(x).first)(X)
    with pytest.raises(TypeError, match="it writes factor: Factor"):
        jax.grad(lambda value: plain.factor(value).square(X).y.sum())(2.0)


def test_an_elementwise_op_that_reads_an_object_is_differentiated_too(plain):
    cube = plain.factor(np.float32(2)).cube
    assert jax.grad(cube)(2.0) == 24
    assert_array_equal(jax.grad(lambda x: cube(x).sum())(X), 6 * X**2)
    assert_array_equal(jax.vmap(jax.grad(cube))(X), 6 * X**2)
    assert_array_equal(jax.jacrev(cube)(X), np.diag(6 * X**2))
    with pytest.raises(TypeError, match=r"factor is an object.*outside jit"):
        jax.jit(cube)(X)


def test_an_object_that_changes_before_the_backward_pass_is_refused(plain):
    factor = plain.factor(np.float32(2))
    _, pull_back = jax.vjp(lambda x: factor.square(x).y, X)
    assert_array_equal(pull_back(np.ones_like(X)), [4 * X])
    factor.assign(7)
    with pytest.raises(RuntimeError, match=r"factor.* changed"):
        pull_back(np.ones_like(X))


def test_a_dynamic_output_is_differentiated_unless_compiled(ops):
    assert_array_equal(jax.grad(lambda x: (ops.positives(x) ** 2).sum())(X), [2, 0, 6])
    assert_array_equal(jax.jacrev(ops.positives)(X), [[1, 0, 0], [0, 0, 1]])
    with pytest.raises(ValueError, match="whose shapes differ"):
        jax.vmap(ops.positives)(np.stack([X, -X]))
