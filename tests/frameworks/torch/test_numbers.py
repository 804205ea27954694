"""Numbers and sizes that are not plain constants: symbols, scalar outputs and NumPy's scalars."""

import inspect

import numpy as np
import pytest
from support.pages import ROOT

import pyffiops

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture(scope="module")
def ops():
    return pyffiops.load("training", [ROOT / "tests/frameworks/training.cpp"])


@pytest.fixture(scope="module")
def echoes():
    return pyffiops.load("echoes", [ROOT / "tests/export/echoes.cpp"])


def exported(function):
    """Export at the first call, with the first axis of each argument free."""
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, *args: function(*args)})
    programs = []

    def run(*args):
        if not programs:
            shapes = (tuple({0: torch.export.Dim(f"n{i}")} for i in range(len(args))),)
            programs.append(torch.export.export(module(), args, dynamic_shapes=shapes).module())
        return programs[0](*args)

    return run


@pytest.fixture(params=["export", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def traced(request):
    with torch._dynamo.config.patch(recompile_limit=1):
        yield (
            lambda function: (
                exported(function)
                if request.param == "export"
                else torch.compile(function, fullgraph=True, dynamic=True, backend=request.param)
            )
        )


def test_a_size_is_an_elementwise_number(stateful, wrap, traced):
    plus = wrap(stateful.plus)
    run = traced(lambda x: (plus(plus(x, x.shape[0]), 1 / x.shape[0]), plus(x.char(), x.shape[0])))
    for n in (4, 8, 16):
        floats, ints = run(torch.ones(n))
        assert (floats.tolist(), ints.tolist()) == ([1 + n + 1 / n] * n, [1 + n] * n)
    with pytest.raises(RuntimeError, match="b is out of range for torch.int8"):
        run(torch.ones(128))


def test_a_scalar_output_is_an_elementwise_number(ops, traced):
    def program(x):
        size, first, is_positive = ops.summary(x.detach())
        return ops.times(ops.times(ops.times(x, size), first), is_positive)

    run = traced(program)
    for values, factor in [([1.5, 2], 3), ([2.0, 1, 1], 6), ([-1.0, 1], 0)]:
        x = torch.tensor(values, requires_grad=True)
        y = run(x)
        y.sum().backward()
        assert (y.tolist(), x.grad.tolist()) == ((x * factor).tolist(), [factor] * len(x))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_an_elementwise_number_may_change_at_every_step(stateful, backend):
    run = torch.compile(lambda x, s: stateful.plus(x, s), fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(recompile_limit=2):
        for s in (0.1, 0.2, 0.3, 0.4):
            assert run(torch.zeros(1), s).item() == np.float32(s)
        with pytest.raises(RuntimeError, match="b is out of range for torch.float32"):
            run(torch.zeros(1), 1e39)


def test_a_float_output_keeps_its_64_bits(stateful, traced):
    def program(x):
        total = stateful.total(x)
        uses = [
            x * 0 + total,
            stateful.plus(x * 0, total),
            torch.full(x.shape, total, dtype=x.dtype),
            torch.empty_like(x).fill_(total),
            (x + 1e11).clamp(0, total),
            torch.where(x < 0, x, total),
            x * torch.sym_sqrt(total),
            torch.add(x * 0, x, alpha=total),
            torch.nn.functional.threshold(x, 1e20, total),
        ]
        return total, 2 * total, torch.stack(uses)

    x = torch.tensor([0.1, 1e10 + 1], dtype=torch.float64)
    found, wanted = traced(program)(x), program(x)
    assert found[:2] == (0.1 + (1e10 + 1), 0.2 + 2 * (1e10 + 1))
    torch.testing.assert_close(found[2], wanted[2], rtol=1e-15, atol=0)


def test_sizes_from_data_are_broadcast(ops, traced):
    def program(a, b):
        return ops.times(ops.positives(a).y, ops.positives(b).y).sum()

    run = traced(program)
    for first, second in [
        ([1, 2, 3], [4, 5, 6, -1]),
        ([1, 2, 3], [-1, 5]),
        ([2, -1], [4, 5]),
        ([-1, -1], [1, -1]),
    ]:
        a, b = (torch.tensor(it, dtype=torch.float32, requires_grad=True) for it in (first, second))
        found, wanted = run(a, b), (a[a > 0] * b[b > 0]).sum()
        torch.testing.assert_close(found, wanted)
        torch.testing.assert_close(*(torch.autograd.grad(it, (a, b)) for it in (found, wanted)))
    with pytest.raises(ValueError, match="broadcast"):
        run(torch.ones(2, requires_grad=True), torch.ones(3, requires_grad=True))


@pytest.mark.parametrize("is_strict", [False, True])
def test_a_float_from_a_size_fixes_that_size_in_an_exported_program(echoes, wrap, is_strict):
    """What runs the program without Python does not check its guards."""
    numbers = wrap(echoes.numbers)

    class Model(torch.nn.Module):
        def forward(self, x):
            return numbers(x, 1 / x.shape[0], x.shape[1])[0]

    shapes = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)]
    program = torch.export.export(
        Model(), (torch.ones(4, 3),), dynamic_shapes=shapes, strict=is_strict
    )
    rows, columns = next(iter(program.graph.nodes)).meta["val"].shape
    assert str(rows) == "4" and not str(columns).isdigit()
    assert program.module()(torch.ones(4, 5)).item() == 0.25


def test_a_float_from_data_is_refused_by_export(echoes):
    with pytest.raises(TypeError, match="real comes from a tensor's data"):
        exported(lambda x: echoes.numbers(x, x[0].item(), 0))(torch.ones(2))


def test_a_traced_number_is_rounded_once(echoes):
    """As a float32, the first would be halfway between two float16s, and the second too large."""
    run = exported(lambda x: [echoes.second(x, it) for it in (1 + 2**-11 + 2**-30, 65519.999)])
    assert [it[0].item() for it in run(torch.ones(2).half())] == [1 + 2**-10, 65504]


def test_a_symbolic_float_is_rounded_once(echoes, traced):
    run = traced(lambda x: echoes.second(x, 1 + 2**-11 + 2**-30 * (x.shape[0] - 3)))
    assert [run(torch.ones(n).half())[0].item() for n in (4, 3, 2)] == [1 + 2**-10, 1, 1]


def test_rounding_beside_every_tie():
    from pyffiops.frameworks.torch.operands import _nearest_float16

    values = torch.arange(2**15, dtype=torch.int32).short().view(torch.float16).double()
    values = values[values.isfinite()]
    low, high = values[:-1], values[1:]
    tie, even = (low + high) / 2, torch.where(torch.arange(len(low)) % 2 == 0, low, high)
    specials = torch.tensor([0.0, torch.inf], dtype=torch.float64)
    given = torch.cat([values, tie.nextafter(low), tie, tie.nextafter(high), specials])
    wanted = torch.cat([values, low, even, high, specials])
    for sign in (1, -1):
        found = _nearest_float16(sign * given)
        assert found.view(torch.int64).equal((sign * wanted).view(torch.int64))


def test_a_symbolic_float_is_the_same_bfloat16_as_in_a_plain_call(ops, traced):
    def program(x):
        return ops.times(x, 1 + 2**-8 + 2**-25 * (x.shape[0] - 3))

    run = traced(program)
    for n in (4, 2, 11):
        assert run(x := torch.ones(n).bfloat16()).equal(program(x))


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_zero_keeps_its_sign(echoes, forms, wrap, dynamic):
    numbers, second, times = map(wrap, (echoes.numbers, echoes.second, forms.times))
    for call in (
        lambda x, b: numbers(x, b, 0)[0],
        lambda x, b: second(x.double(), b),
        lambda x, b: times(b, x),
    ):
        run = torch.compile(call, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        for b in (0.0, -0.0, 0.0):
            assert repr(run(torch.ones(1), b).item()) == repr(b)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_the_number_of_a_number_or_array_may_change_at_every_step(forms, backend):
    run = torch.compile(lambda x, s: forms.times(s, x), fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(recompile_limit=2):
        for s in (0.5, 1.5, 0.0, -0.0, 2.5):
            x = torch.ones(1, requires_grad=True)
            (y := run(x, s)).backward()
            assert repr(y.item()) == repr(x.grad.item()) == repr(s)


def test_a_bool_from_a_size_fixes_that_size_in_an_exported_program(wide):
    class Model(torch.nn.Module):
        def forward(self, x):
            return wide.pair(x, x.shape[0] % 2 == 0).a

    shapes = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(Model(), (torch.ones(4),), dynamic_shapes=shapes)
    assert str(next(iter(program.graph.nodes)).meta["val"].shape[0]) == "4"


def test_a_numpy_scalar_keeps_its_dtype(ops, wrap):
    times, x, two = wrap(ops.times), torch.ones(2, requires_grad=True), np.float32(2)
    compiled = torch.compile(lambda x: times(x, two), fullgraph=True, backend="aot_eager")
    for run in (lambda x: times(x, two), torch.vmap(lambda x: times(two, x)), compiled):
        assert torch.autograd.grad(run(x).sum(), x)[0].tolist() == [2, 2]
    with pytest.raises(TypeError, match="float64"):
        times(x, np.float64(2))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_autocast_follows_out(ops, is_compiled):
    def program(x, wide, narrow):
        with torch.autocast("cpu", torch.bfloat16):
            ops.times(x, 1.0, out=wide), ops.times(x, x.bfloat16(), out=narrow)

    run = torch.compile(program, fullgraph=True, backend="aot_eager") if is_compiled else program
    wide, narrow = torch.empty(1), torch.empty(1, dtype=torch.bfloat16)
    run(torch.tensor([1 + 2**-12]), wide, narrow)
    assert (wide.item(), narrow.item()) == (1 + 2**-12, 1)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_is_refused(stateful):
    plus = stateful.plus

    def direct(x):
        return plus(x, x)

    def by_library(x):
        return stateful.plus(x, x)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.plus = plus

        def forward(self, x):
            return self.plus(x, x)

    for scripted in (plus, direct, by_library):
        with pytest.raises(Exception, match="jit.script cannot compile the op stateful.plus"):
            torch.jit.script(scripted)
    with pytest.raises(RuntimeError, match="'pyffiops.Op' to a TorchScript type"):
        torch.jit.script(Model())
    assert torch.jit.trace(Model(), torch.ones(1))(torch.ones(1)).item() == 2
    assert "description" in dict(inspect.getmembers(plus))
    operator = pyffiops.to_torch(plus).overloadpacket

    def by_operator(x):
        return operator(x, x)

    assert torch.jit.script(by_operator)(torch.ones(1)).item() == 2
