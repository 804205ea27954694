"""Tests that need four devices, which JAX makes only at its start. test_jax.py runs them."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frameworks.differential import sharded
from jax import P
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_allclose, assert_array_equal

import pyffiops

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)

RANDOM = np.random.default_rng(0)
X, W, BIAS = (RANDOM.normal(size=shape) for shape in ((8, 6), (4, 6), (4,)))
CUBE = RANDOM.normal(size=(4, 6, 6))
CHECKS = [jax.export.DisabledSafetyCheck.custom_call("pyffiops_call")]


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=str)
def mesh(request):
    mesh = jax.make_mesh((2, 2), ("p", "q"), (request.param,) * 2)
    with jax.set_mesh(mesh):
        yield mesh


def put(array, *spec):
    return jax.device_put(array, P(*spec))


def run(function, *arrays):
    """Return the result, and the collectives of the compiled program."""
    compiled = jax.jit(function).lower(*arrays).compile()
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    return compiled(*arrays), set(re.findall(rf" ({kinds})(?:-start)?\(", compiled.as_text()))


def is_laid_out(array, *spec):
    return array.sharding.is_equivalent_to(put(np.zeros(array.shape), *spec).sharding, array.ndim)


@pytest.mark.parametrize("spec", [[("p", "q")], [("q", "p")], ["p", "q"], [None, "q"]], ids=str)
def test_an_elementwise_op_runs_on_each_shard(ops, mesh, spec):
    def chain(x, row):
        return ops.times(ops.add(x, row), ops.parts(x).rest)

    y, collectives = run(chain, put(X, *spec), put(W[:1]))
    assert not collectives and is_laid_out(y, *spec)
    assert_allclose(y, (X + 10 * W[:1]) * np.modf(X)[0])
    assert is_laid_out(ops.times(put(X, *spec), 2.0), *spec)


def test_an_outer_product_takes_a_mesh_axis_from_each_side(ops, mesh):
    y, collectives = run(ops.times, put(X[:, :1], "p"), put(W[0], "q"))
    assert not collectives and is_laid_out(y, "p", "q")
    assert_allclose(y, X[:, :1] * W[0])


@pytest.mark.parametrize("specs", [(["p"], ["q"]), (["p"], [None, "p"]), (["q", "p"], ["p", "q"])])
def test_arguments_that_are_sharded_differently(ops, mesh, specs):
    assert_allclose(ops.add(put(X, *specs[0]), put(X[::-1], *specs[1])), X + 10 * X[::-1])


def test_a_batched_op_is_split_along_its_batch_axes_alone(ops, mesh):
    y, collectives = run(ops.dense, put(CUBE, "p", "q"), put(W), put(BIAS))
    assert not collectives and is_laid_out(y, "p", "q")
    assert_allclose(y, np.tanh(CUBE @ W.T + BIAS))
    y = ops.dense(put(X, "p", "q"), put(W, "q", "p"))
    assert y.addressable_shards[0].data.shape[0] == 4
    assert_allclose(y, np.tanh(X @ W.T))
    (sums, total), collectives = run(ops.running, put(CUBE, None, "p", "q"))
    assert not collectives and is_laid_out(total, "p", "q")
    assert_allclose(sums, CUBE.cumsum(0))
    assert_allclose(ops.running(put(X, "p")).sums, X.cumsum(0))
    y, collectives = run(lambda x: ops.pick(None, x, ops.pick(x, None, 2.0)), put(X, "p", "q"))
    assert not collectives
    assert_allclose(y, -2 * X * X)
    y, collectives = run(ops.flip, put(CUBE, "p", "q"))
    assert not collectives
    assert_array_equal(y, CUBE[..., ::-1])


def test_a_kernel_is_told_the_size_of_its_own_shard(ops, mesh):
    def both(x, by, d_y):
        y, pull_back = jax.vjp(ops.shift, x, by)
        return y, *pull_back(d_y)

    x = put(X.T, None, ("p", "q"))
    found, collectives = run(both, x, put(W[0]), x)
    assert collectives == {"all-reduce"} and is_laid_out(found[0], None, ("p", "q"))
    jax.tree.map(assert_allclose, found, ((X + W[0]).T, X.T, X.sum(0)))


def test_other_ops_are_gathered(ops, mesh):
    x = put(X, ("p", "q"))
    assert_allclose(ops.center(x), X - X.mean())
    assert_array_equal(ops.negate_many(x), -X)
    assert_array_equal(ops.tiled(x), np.repeat(X[..., None], X.size, -1))
    assert_array_equal(ops.dropout(x, seed=3), ops.dropout(X, seed=3))
    assert pyffiops.to_jax(ops.counted)(x, jnp.zeros(1)).count.tolist() == [X.size]
    for op in (ops.center, ops.balance):
        found = jax.grad(lambda x, op=op: (op(x) * X).sum())(x)
        assert_allclose(found, X - X.mean())


def test_a_written_array_stays_on_its_devices(ops, mesh):
    y, collectives = run(pyffiops.to_jax(ops.scale_), put(X, "p", "q"), put(W[0]))
    assert not collectives and is_laid_out(y, "p", "q")
    assert_allclose(y, X * W[0])


def test_a_kernel_never_sees_the_padding_of_an_uneven_shard(ops):
    mesh = jax.make_mesh((4,), ("p",), (AxisType.Auto,))

    def loss(dense, w, x):
        rows = jax.lax.with_sharding_constraint(x[:5] + 1, NamedSharding(mesh, P("p")))
        return dense(rows, w).sum()

    x = jax.device_put(X, NamedSharding(mesh, P("p")))
    found = jax.jit(jax.grad(lambda w, x: loss(ops.dense, w, x)))(W, x)
    assert_allclose(found, jax.grad(lambda w: jnp.tanh((X[:5] + 1) @ w.T).sum())(W))


def model(dense, times):
    return lambda weights, x: (dense(times(x, weights[0]), *weights[1:]) ** 2).sum()


EXPECTED = model(lambda x, w, bias: jnp.tanh(x @ w.T + bias), jnp.multiply)


@pytest.mark.parametrize("spec", [[("p", "q")], ["p", "q"], ["q"]], ids=str)
def test_gradients_of_shared_arguments_are_summed_over_the_shards(ops, mesh, spec):
    weights, x = (put(X[0]), put(W), put(BIAS)), put(CUBE, *spec)
    loss = model(ops.dense, ops.times)
    found, collectives = run(jax.grad(loss, (0, 1)), weights, x)
    assert collectives == {"all-reduce"}
    wanted = jax.grad(EXPECTED, (0, 1))(weights, put(CUBE))
    jax.tree.map(assert_allclose, found, wanted)
    d_x, collectives = run(jax.grad(loss, 1), weights, x)
    assert not collectives and is_laid_out(d_x, *spec)


def test_second_derivatives(ops, mesh):
    def slope(row, x):
        return jax.grad(lambda x: (ops.times(ops.times(x, row), x)).sum())(x).sum()

    assert_allclose(jax.grad(slope)(put(W[0]), put(X, "p")), 2 * X.sum(0))


def test_forward_mode(ops, mesh):
    def tangent(x, row):
        return jax.jvp(ops.times, (x, row), (x * x, row + 1))[1]

    found, collectives = run(tangent, put(X, "p", "q"), put(W[0]))
    assert not collectives
    assert_allclose(found, X * X * W[0] + X * (W[0] + 1))


def test_vmap(ops, mesh):
    for axis in (0, 1):
        dense = jax.vmap(lambda x: ops.dense(ops.times(x, W[0]), W), axis, axis)
        y, collectives = run(dense, put(CUBE, "p", "q"))
        assert not collectives
        assert_allclose(y, np.tanh(CUBE * W[0] @ W.T))
    each = jax.vmap(jax.grad(lambda w, x: ops.dense(x, w).sum()), (None, 0))
    slopes = 1 - np.tanh(CUBE @ W.T) ** 2
    assert_allclose(each(put(W), put(CUBE, "p", "q")), np.einsum("ijn,ijk->ink", slopes, CUBE))
    summed = jax.grad(lambda w, x: jax.vmap(ops.dense, (0, None))(x, w).sum())
    assert_allclose(summed(put(W), put(CUBE, "p", "q")), np.einsum("ijn,ijk->nk", slopes, CUBE))
    centered = jax.vmap(ops.center)(put(X, "p", "q"))
    assert_allclose(centered, X - X.mean(1, keepdims=True))


@pytest.mark.parametrize("manual", [{"p"}, {"p", "q"}], ids=len)
def test_shard_map(ops, mesh, manual):
    options = {"in_specs": (P(), P("p")), "out_specs": P("p"), "axis_names": manual}
    dense = jax.shard_map(lambda w, x: ops.dense(ops.times(x, 2.0), w), **options)
    x = put(CUBE, "p", "q") if len(manual) == 1 else put(CUBE, "p")
    found = jax.jit(jax.grad(lambda w, x: dense(w, x).sum()))(put(W), x)
    assert_allclose(found, jax.grad(lambda w: jnp.tanh(2 * CUBE @ w.T).sum())(W))


def test_an_exported_program_still_runs_on_each_shard(ops, mesh):
    weights, x = (put(X[0]), put(W), put(BIAS)), put(CUBE, ("p", "q"))
    step = jax.jit(jax.grad(model(ops.dense, ops.times)))
    stored = jax.export.export(step, disabled_checks=CHECKS)(weights, x).serialize()
    found, collectives = run(jax.export.deserialize(stored).call, weights, x)
    assert collectives == {"all-reduce"}
    jax.tree.map(assert_allclose, found, jax.grad(EXPECTED)(weights, put(CUBE)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 12))))
def test_drawn_programs_agree_with_jax_on_one_device(ops, mesh, seed):
    program = sharded.draw(seed, even=True)

    def spec(array, layout):
        pairs = list(zip(mesh.axis_names, layout, strict=True))
        return P(*(tuple(name for name, at in pairs if at == i) or None for i in range(array.ndim)))

    def move(array, layout):
        is_auto = mesh.axis_types[0] == AxisType.Auto
        return (jax.lax.with_sharding_constraint if is_auto else jax.reshard)(
            array, spec(array, layout)
        )

    def results(ops, move, arrays):
        def loss(*arrays):
            made = program.run(ops, move, *arrays)
            return sharded.loss(made), made

        return jax.tree.leaves(jax.jit(jax.grad(loss, range(len(arrays)), has_aux=True))(*arrays))

    pairs = zip(program.inputs(), program.layouts, strict=True)
    found = results(vars(ops), move, [put(it, *spec(it, layout)) for it, layout in pairs])
    with jax.set_mesh(jax.make_mesh((1,), ("one",))):
        wanted = results(sharded.references(jnp), lambda it, _: it, program.inputs())
    sharded.compare(program, found, wanted)
