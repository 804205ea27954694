"""Renamed gradient ops, forward mode and `Shape` in torch."""

import functools
import itertools
import weakref

import pytest
from frameworks.derivatives import functions
from frameworks.derivatives.functions import (
    FUNCTIONS,
    NO_SECOND,
    WITHOUT_SECOND,
    first,
    slow_unless,
)

import pyffiops

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad, gradcheck, gradgradcheck  # noqa: E402
from torch.func import hessian, jacfwd, jacrev, jvp  # noqa: E402
from torch.testing import assert_close  # noqa: E402

X, Y, INDEX = map(torch.tensor, (functions.X, functions.Y, functions.INDEX))
ORDERS = list(itertools.product([jacfwd, jacrev], repeat=2))


@pytest.fixture
def ops(derived, wrap):
    return wrap(derived)


def dual_tangent(function, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent


@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_modes_match_finite_differences(ops, name):
    order, arrays, function = FUNCTIONS[name]
    function = functools.partial(function, ops, INDEX)
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    options = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(function, inputs, check_forward_ad=True, **options)
    if order == 2:
        assert gradgradcheck(function, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize(("outer", "inner"), ORDERS)
def test_every_order_of_modes_gives_the_hessian(ops, outer, inner):
    wanted = hessian(functools.partial(functions.mixed_natively, torch.exp, INDEX))(X)
    assert_close(outer(inner(functools.partial(functions.mixed, ops, INDEX)))(X), wanted)


def test_a_tangent_can_be_trained_on(ops):
    def gradient(function):
        x = X.clone().requires_grad_()
        return torch.autograd.grad(dual_tangent(function, x, Y) + jvp(function, (x,), (X,))[1], x)

    wanted = gradient(functools.partial(functions.mixed_natively, torch.exp, INDEX))
    assert_close(gradient(functools.partial(functions.mixed, ops, INDEX)), wanted)


TRANSFORMS = {
    "jvp": lambda function: lambda x: jvp(function, (x,), (Y,))[1],
    "jacfwd": jacfwd,
    "hessian": hessian,
    "dual": lambda function: lambda x: dual_tangent(function, x, Y),
    "dual of a sum": lambda function: lambda x: dual_tangent(lambda u: function(u) + u, x, Y),
}


@pytest.mark.parametrize(
    ("way", "name", "backend"),
    slow_unless(
        [("plain", "jvp", "aot_eager"), ("operator", "dual of a sum", "eager")],
        [
            *itertools.product(["plain", "operator"], TRANSFORMS, ["eager", "aot_eager"]),
            *itertools.product(["plain"], ["hessian", "dual of a sum"], ["inductor"]),
        ],
    ),
)
def test_compiled(derived, fresh_compiler, way, name, backend):
    ops = derived if way == "plain" else pyffiops.to_torch(derived)
    transform = TRANSFORMS[name]
    function = transform(lambda x: functions.mixed(ops, INDEX, x))
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    for x in (X, Y):
        wanted = transform(functools.partial(functions.mixed_natively, torch.exp, INDEX))(x)
        assert_close(compiled(x), wanted)


@pytest.mark.slow
def test_a_renamed_gradient_that_takes_a_shape_is_compiled_once(ops, fresh_compiler):
    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def function(x):
        return ops.total(ops.gather(x, INDEX)) + ops.total(x)

    for size, stance in ((5, "default"), (7, "fail_on_recompile")):
        x = torch.ones(size, dtype=torch.float64, requires_grad=True)
        with torch.compiler.set_stance(stance):
            function(x).backward()
        assert x.grad.tolist() == [2, 2, 3] + [1] * (size - 3)


def test_a_mode_that_is_not_declared_is_an_error(ops):
    for _ in range(2):
        for transform in (TRANSFORMS["jvp"], TRANSFORMS["dual"], jacfwd, hessian):
            with pytest.raises(TypeError, match=r"x has a tangent, .*\(PFO_JVP\)"):
                transform(ops.only_reverse)(X)
        with pytest.raises(TypeError, match=r"x requires grad, .*\(PFO_GRAD\)"):
            ops.only_forward(X.clone().requires_grad_())
        assert_close(jacfwd(ops.only_forward)(X), jacrev(ops.only_reverse)(X))
    with pytest.raises(Exception, match="PFO_JVP"):
        torch.compile(jacfwd(ops.only_reverse), backend="aot_eager")(X)


@pytest.mark.parametrize("name", WITHOUT_SECOND)
def test_a_second_derivative_that_is_not_declared_is_an_error(ops, name):
    def function(x):
        return first(getattr(ops, name)(x)).sum()

    x = X.clone().requires_grad_()
    for outer, inner in ORDERS:
        assert_close(inner(function)(x), 2 * X)  # though autograd records it
        with pytest.raises(TypeError, match=NO_SECOND):
            outer(inner(function))(X)
    for tangent in (dual_tangent(function, x, Y), jvp(function, (x,), (Y,))[1]):
        assert_close(tangent, 2 * X @ Y)
        with pytest.raises(TypeError, match=NO_SECOND):
            tangent.backward()
    for _ in range(2):
        [gradient] = torch.autograd.grad(function(x), x, create_graph=True)
        with pytest.raises(TypeError, match=NO_SECOND):
            gradient.sum().backward()
        with pytest.raises(TypeError, match=NO_SECOND):
            dual_tangent(lambda u: torch.autograd.grad(function(u), u)[0], x, Y)


def test_a_third_derivative_is_right_or_an_error(ops):
    for modes in itertools.product([jacfwd, jacrev], repeat=3):
        third = functools.reduce(lambda f, mode: mode(f), modes, lambda x: ops.grow(x).sum())
        with pytest.raises(TypeError, match="times_1"):
            third(X)
        cubes = functools.reduce(lambda f, mode: mode(f), modes, lambda x: ops.scaled([x**3])[0])
        assert cubes(X[:1]).item() == 18


def test_what_is_written_or_constant(derived, ops):
    def tangent(op, w, state):
        return dual_tangent(lambda x: op(x, w(x), state), X, Y)

    state = torch.zeros_like(X)
    assert_close(tangent(ops.observe, lambda x: 2 * x, state), 2 * X * Y)
    assert_close(tangent(ops.observe, lambda x: state, state), X * Y)  # the w that the op read
    assert_close(state, 2 * X)
    assert dual_tangent(lambda w: ops.observe(X, w, state), X, Y) is None
    with pytest.raises(TypeError, match="writes state, whose new value has none"):
        tangent(ops.step, lambda x: Y, state)
    with pytest.raises(TypeError, match="state .*(is written, but has|has a tangent, but is writ)"):
        dual_tangent(lambda state: ops.observe(X, Y, state), state, Y)
    with pytest.raises(TypeError, match="cannot follow a write to out="):
        dual_tangent(lambda x: derived.grow(x, out=state), X, Y)
    with pytest.raises(TypeError, match="is written, but has a tangent"):
        dual_tangent(lambda out: derived.grow(X, out=out), state, Y)


def test_a_derivative_of_another_shape_is_an_error(ops):
    with pytest.raises(TypeError, match=r"t_y to have .*\(3,\).* one_more returns \(\(4,\)"):
        jacfwd(ops.misfit)(X)
    with pytest.raises(RuntimeError, match="invalid gradient"):
        jacrev(ops.misfit)(X)


@pytest.mark.parametrize("way", slow_unless(["eager", "vjp"], ["eager", "vjp", "compiled"]))
def test_a_gradient_op_that_takes_a_shape_keeps_nothing_alive(ops, fresh_compiler, way):
    def is_kept(op):
        def function(leaf):
            x = leaf + 1
            memory.append(weakref.ref(torch.func.debug_unwrap(x).untyped_storage()))
            return op(x)

        op = torch.compile(op, backend="aot_eager", fullgraph=True) if way == "compiled" else op
        leaf, memory = X.clone().requires_grad_(way != "vjp"), []
        result = torch.func.vjp(function, leaf) if way == "vjp" else function(leaf)
        if way == "compiled":  # whose first call leaves garbage
            result = function(leaf)
        found = memory[-1]() is not None
        assert result[1](result[0]) if way == "vjp" else torch.autograd.grad(result.sum(), leaf)
        return found

    for _ in range(2):
        assert is_kept(lambda x: ops.only_reverse(x))
        assert not is_kept(lambda x: ops.total(x))
        assert not is_kept(lambda x: ops.gather(x, INDEX))


def test_such_an_input_may_be_overwritten(ops):
    for _ in range(2):
        leaf = X.clone().requires_grad_()
        y = ops.total(x := leaf * 2)
        x.zero_()
        assert torch.autograd.grad(y, leaf)[0].tolist() == [2, 2, 2]


def test_forward_mode_keeps_nothing_once_it_has_run(ops):
    x = X.clone()
    memory = weakref.ref(x.untyped_storage())
    w = Y.clone().requires_grad_()
    with forward_ad.dual_level():
        y = ops.gather(forward_ad.make_dual(x, Y) + w, INDEX)
    del x
    assert y.requires_grad and memory() is None


def test_every_way_to_give_arguments_is_recorded_alike(derived):
    x = X.clone().requires_grad_()
    for _ in range(2):
        for y in (derived.cross(x, Y), derived.cross(b=Y, a=x), derived.cross(x, Y, out=None)):
            assert_close(torch.autograd.grad(y.sum(), x)[0], Y.flip(0))
        for given, keywords in (([x], {}), ([x, Y, Y], {}), ([x, Y], {"a": x}), ([x], {"c": Y})):
            with pytest.raises(TypeError, match=r"derived\.cross\(\)"):
                derived.cross(*given, **keywords)
        with torch.no_grad():
            assert not derived.cross(x, Y).requires_grad


@pytest.mark.skipif(torch.__version__ < "2.11", reason="torch cannot export its own jvp")
def test_export(derived):
    class Tangent(torch.nn.Module):
        def __init__(self, name):
            super().__init__()
            self.run = TRANSFORMS[name](lambda x: derived.cross(x, x) + x)

        def forward(self, x):
            return self.run(x)

    assert pyffiops.to_torch(derived)
    program = torch.export.export(Tangent("jvp"), (X,))
    assert_close(program.module()(Y), 2 * Y * Y.flip(0) + Y)
    with pytest.raises(TypeError, match="would lose the tangents"):
        torch.export.export(Tangent("dual"), (X,))


def test_a_traced_linearization(ops):
    assert_close(torch.func.linearize(lambda x: ops.cross(x, x), X)[1](X), 2 * X * X.flip(0))


def test_a_tangent_may_have_another_dtype_than_its_primal(ops):
    x, tangent = X.new_tensor([1, 2]), torch.tensor([3.0, 4.0])
    index = torch.tensor([1, 0], dtype=torch.int32)
    assert dual_tangent(lambda x: ops.gather(x, index), x, tangent).tolist() == [4, 3]
    assert dual_tangent(lambda x: ops.times(x, 2), x, tangent).tolist() == [6, 8]


def test_a_hessian_names_the_declaration_that_it_lacks(ops):
    with pytest.raises(TypeError, match=r"gradient op of times.*PFO_GRAD or PFO_JVP on times_1"):
        hessian(lambda x: ops.times(x, x).sum())(X)
