"""`Shape[X]`, of which a kernel gets no elements."""

from pathlib import Path

import numpy as np
import pytest
from support.building import WARNINGS, compile_files

import pyffiops
from pyffiops.build import Plugin
from pyffiops.signature import SignatureError, compatibility, parse

D_Y = np.array([1, 2], "float32")
SPREAD = [[1, 1, 1], [2, 2, 2]]


@pytest.fixture(scope="module")
def ops(built):
    source = Path(__file__).with_name("shapes_alone.cpp")
    return pyffiops.register(compile_files(built / "libalone.so", source, "-std=c++17", *WARNINGS))


def test_only_the_shape_and_dtype_count(ops):
    x = np.zeros((2, 3), "float32")
    for like in (x, x, x, x.astype(">f4"), np.zeros((3, 2), "float32").T):
        assert ops.spread(like, D_Y).tolist() == SPREAD
    assert ops.spread(x, D_Y, out=x).tolist() == SPREAD
    with pytest.raises(TypeError, match="must have the same dtype"):
        ops.spread(np.zeros((2, 3)), D_Y)
    with pytest.raises(ValueError, match="d_y has shape"):
        ops.spread(x.T, D_Y)


def test_an_array_too_large_to_copy_is_not_copied(ops):
    huge = np.broadcast_to(np.float32(0), (2**29, 2**29))
    assert ops.sizes([huge, huge[0]], np.zeros(7, "int8")).tolist() == [2, 1, 7]
    assert ops.sizes([huge], None).tolist() == [2, -1]


@pytest.mark.parametrize(
    "text", ["(x: Shape[Mut[T[N]]])", "(x: Strided[Shape[T[N]]])", "(x: T[N]) -> (y: Shape[T[N]])"]
)
def test_what_needs_elements_is_refused(text):
    with pytest.raises(SignatureError, match="Shape"):
        parse(text)


def test_a_later_build_may_need_less_of_an_array_but_not_more():
    whole, shape = parse("(x: T[N]) -> (y: T[N])"), parse("(x: Shape[T[N]]) -> (y: T[N])")
    assert compatibility.difference(whole, shape) is None
    assert compatibility.key(whole) in compatibility.earlier(shape)
    assert "x was Shape[T[N]]" in compatibility.difference(shape, whole)
    assert compatibility.key(shape) not in compatibility.earlier(whole)


def test_a_wrapped_call_gets_its_sizes_but_no_pointer():
    plugin = Plugin("wrapped_shape")
    plugin.op("f", "(x: Shape[int8[N, ...]]) -> (n: int)", cpu="{ n = 100 * N + size(x); }")
    assert plugin.load().f(np.zeros((2, 3), "int8")) == 206
    plugin = Plugin("wrapped_shape")
    plugin.op("f", "(x: Shape[int8[N]]) -> (n: int)", cpu="{ n = x[0]; }")
    with pytest.raises(pyffiops.BuildError, match="which has no elements"):
        plugin.load()


def test_torch_takes_one_that_requires_grad(ops):
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 3, requires_grad=True)
    compiled = torch.compile(ops.spread, backend="aot_eager", fullgraph=True, dynamic=True)
    for spread in (ops.spread, pyffiops.to_torch(ops.spread), compiled):
        d_x = spread(x, torch.tensor(D_Y))
        assert (d_x.tolist(), d_x.requires_grad) == (SPREAD, False)
    ops.total(x).backward(torch.tensor(D_Y))
    assert x.grad.tolist() == SPREAD


def test_xla_is_given_no_elements(ops):
    jax = pytest.importorskip("jax")
    spread, x = pyffiops.to_jax(ops.spread), np.ones((2, 3), "float32")
    assert spread(x, D_Y).tolist() == jax.vmap(spread)(x, D_Y).tolist() == SPREAD
    assert (
        "sine" not in jax.jit(lambda x: spread(jax.numpy.sin(x), D_Y)).lower(x).compile().as_text()
    )
    assert jax.grad(lambda x: pyffiops.to_jax(ops.total)(x) @ D_Y)(x).tolist() == SPREAD
    mesh, rows = jax.make_mesh((1,), ("rows",)), jax.P("rows")
    each = jax.shard_map(spread, mesh=mesh, in_specs=rows, out_specs=rows)
    assert each(*jax.device_put((x, D_Y), jax.NamedSharding(mesh, rows))).tolist() == SPREAD
