"""Types with alternatives, sizes from floats, strides and made lists, under JAX."""

import functools

import numpy as np
import pytest

import pyffiops

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.arange(1, 13, dtype="float32")


def test_compiled_calls_give_what_plain_ones_do(forms):
    x, k = X.reshape(3, 4), np.array([0, 1, 4], "int32")
    for op, arrays, attributes in [
        (forms.moments, {"x": X, "state": X}, {"symmetric": True, "p": 0.5}),
        (forms.moments, {"x": X[:2]}, {"p": 0.5}),
        (forms.zoom, {"x": x}, {"zoom": 0.5, "axis": 0}),
        (forms.resize, {"x": x}, {"scale": (1.7, 3.0), "bits": 1}),
        (forms.arrange, {"x": x, "weight": X[:3]}, {"given": "HN"}),
        (forms.arrange, {"x": x, "weight": X[:4]}, {"heads_first": True}),
        (forms.per_head, {"x": x, "weight": X[:2]}, {}),
        (forms.per_head, {"x": X.reshape(3, 2, 2), "weight": X[:2]}, {}),
        (forms.top, {"x": x}, {}),
        (forms.top, {"x": x}, {"k": 3}),
        (forms.top, {"x": x, "k": k}, {}),
        (forms.negate, {"x": X.reshape(2, 3, 2).T}, {}),
        (forms.rows, {"x": x}, {}),
    ]:
        found = jax.jit(functools.partial(pyffiops.to_jax(op), **attributes))(**arrays)
        expected = op(**arrays, **attributes)
        assert jax.tree.map(lambda it: it.tolist(), found) == jax.tree.map(
            np.ndarray.tolist, expected
        )


def test_a_number_or_an_array_under_transforms(forms):
    times, x = pyffiops.to_jax(forms.times), jnp.array(X[:3])
    for transform in (lambda f: f, jax.jit):
        for s in (0, 1, 2.5):
            assert transform(jax.grad(lambda x, s=s: times(s, x).sum()))(x).tolist() == [s] * 3
        d_s, d_x = transform(jax.grad(lambda s, x: times(s, x).sum(), (0, 1)))(2 * x, x)
        assert (d_s.tolist(), d_x.tolist()) == ([1, 2, 3], [2, 4, 6])
    assert jax.vmap(lambda x: times(2, x))(jnp.stack([x, -x])).tolist() == [[2, 4, 6], [-2, -4, -6]]
    with pytest.raises(ValueError, match=r"s has shape \(\), which does not fit"):
        jax.jit(times)(2.0, x)


def test_xla_has_only_dense_arrays(forms):
    with pytest.raises(ValueError, match=r"stride\(x, 0\) == 1 fails"):
        jax.jit(pyffiops.to_jax(forms.columns)).trace(X.reshape(3, 4))


def test_made_lists_run_outside_jit(forms):
    files = [jnp.array([2, 5, 7], "uint8"), jnp.array([1, 3, 9], "uint8")]
    images, _ = forms.decode(files)
    assert [(isinstance(it, jax.Array), it.shape) for it in images] == [
        (True, (3, 2, 5)),
        (True, (3, 1, 3)),
    ]
    parts, starts, *_ = forms.runs(jnp.array([1.0, 0, 2, 3]))
    assert ([part.tolist() for part in parts], starts) == ([[1], [2, 3]], [0, 2])
    with pytest.raises(TypeError, match="images is Dynamic"):
        jax.jit(forms.decode)(files)
    with pytest.raises(TypeError, match=r"starts: list\[int\]"):
        jax.jit(forms.runs)(X)
