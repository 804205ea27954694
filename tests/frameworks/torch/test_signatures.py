"""Seeds, sizes from data, objects, elementwise ops and autocast, in each of torch's modes."""

import io

import numpy as np
import pytest
from support.pages import ROOT

import pyffiops

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture(scope="module")
def ops():
    return pyffiops.load("training", [ROOT / "tests/frameworks/training.cpp"])


def exported(function):
    class Module(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    def run(*args):
        stored = io.BytesIO()
        torch.export.save(torch.export.export(Module(), args), stored)
        return torch.export.load(io.BytesIO(stored.getvalue())).module()(*args)

    return run


MODES = {
    "eager": lambda function: function,
    "aot_eager": lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    "export": exported,
    "inductor": lambda function: torch.compile(function, fullgraph=True),
}


@pytest.fixture(
    params=["eager", "aot_eager", "export", pytest.param("inductor", marks=pytest.mark.slow)]
)
def mode(request):
    return MODES[request.param]


def leaf(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def test_attributes(ops, mode, wrap):
    encode = wrap(ops.encode)
    key = b"\0\xff" if encode is ops.encode else [0, 255]

    def calls(x):
        given = encode(x, 5, "max", [3, 4], 1 - 3j, key, [x, x], 0.5, x)
        return encode(x), given, encode(x, None, size=None, z=1, more=[])

    assert [it.tolist() for it in mode(calls)(torch.ones(1))] == [
        [3, 0, 2, 2, 98, -1, -1, -1],
        [5, 1, 4, -3, 255, 2, 0.5, 1],
        [-1, 0, -1, 0, 98, 0, -1, -1],
    ]


def test_attributes_are_checked_on_meta_tensors(ops, wrap):
    x = torch.ones(1, device="meta")
    assert wrap(ops.encode)(x, offset=torch.ones(1)).is_meta
    with pytest.raises(ValueError, match="mode must be one of"):
        wrap(ops.encode)(x, mode="min")
    with pytest.raises(ValueError, match="size must have 2 items, not 1"):
        wrap(ops.encode)(x, size=[1])


def test_dtypes_that_follow_another(ops, wrap):
    z = torch.tensor([3 + 4j])
    assert wrap(ops.magnitude)(z)[0].item() == 5
    assert [it.dtype for it in wrap(ops.magnitude)(z.to("meta"))] == [torch.float32, z.dtype]
    with pytest.raises(TypeError, match="z is float32"):
        wrap(ops.magnitude)(z.real.to("meta"))


@pytest.mark.parametrize("keep", [False, True])
def test_only_needed_gradients_are_computed(ops, mode, wrap, keep):
    x, w, shift, steps = leaf(1, 2), torch.tensor([3.0, 4.0]), leaf(1, 1), torch.zeros(1)
    product = wrap(ops.product)
    y, copy = mode(lambda *args: tuple(product(*args, keep)))(x, w, shift, steps)
    assert (y.tolist(), steps.item(), copy is not None) == ([4, 9], 1, keep)
    ops.take_calls()
    (y + copy if keep else y).sum().backward()
    assert (x.grad.tolist(), ops.take_calls()) == ([3 + keep, 4 + keep], 1)
    assert shift.grad is None or not shift.grad.any()


def test_an_op_without_float_outputs_takes_inputs_that_require_grad(quant, mode, wrap):
    quantize = wrap(quant.quantize)
    assert mode(lambda x: quantize(x, 0.5))(leaf(1, 2)).tolist() == [2, 4]


def test_float_outputs_need_a_gradient(quant):
    out = torch.empty(1, dtype=torch.int8)
    assert quant.quantize(leaf(1), 0.5, out=out).tolist() == out.tolist() == [2]
    with pytest.raises(TypeError, match="x requires grad, but the op has no gradient"):
        quant.quantize(leaf(1), 0.5, dtype=torch.float8_e4m3fn)


def test_sizes_from_data(ops, mode):
    def weighted(x):
        y, at, count = ops.positives(x)
        return ops.times(ops.times(y, at.float())[:, None], torch.ones(2)).sum() + count

    run = mode(weighted)
    for values, total, gradient in [((1, -1, 2), 10, [0, 0, 4]), ((-1, -1, -1), 0, [0, 0, 0])]:
        x = leaf(*values)
        found = run(x)
        found.backward()
        assert (found.item(), x.grad.tolist()) == (total, gradient)


def test_sizes_from_data_need_data(ops, wrap):
    with pytest.raises(TypeError, match="size of y depends on data, which meta tensors lack"):
        wrap(ops.positives)(torch.ones(2, device="meta"))
    with pytest.raises(RuntimeError, match="vmap cannot stack it"):
        torch.vmap(wrap(ops.positives))(torch.ones(2, 2))
    broken = torch.compile(lambda x: ops.positives(x + 1).y * 2, backend="aot_eager")
    assert broken(torch.tensor([1.0, -3])).tolist() == [4]


def test_scalar_outputs(ops, mode):
    def scaled(x):
        size, first, is_positive = ops.summary(x)
        return x * size + first, torch.scalar_tensor(is_positive, dtype=torch.bool)

    y, is_positive = mode(scaled)(torch.tensor([1.5, 2]))
    assert (y.tolist(), is_positive.item()) == ([4.5, 5.5], True)


def test_scalars_that_have_no_one_value(ops):
    assert ops.summary(leaf(2)) == (1, 2.0, True)
    with pytest.raises(TypeError, match="size is a Python number, whose value meta tensors lack"):
        ops.summary(torch.ones(1, device="meta"))
    x = torch.tensor([[1.0], [-2]])
    with pytest.raises(TypeError, match=r"each item of a vmap.*to_torch"):
        torch.vmap(ops.summary)(x)
    assert torch.vmap(pyffiops.to_torch(ops.summary))(x)[1].tolist() == [1, -2]


def test_fortran_arrays(ops, mode):
    x, seen = torch.arange(6.0).reshape(2, 3), torch.zeros(3, 2).t()
    assert_close(mode(lambda x, seen: ops.columns(x, seen) + 1)(x, seen), x + 1)
    assert_close(seen, x)
    assert ops.columns(x.to("meta"), seen.to("meta")).stride() == (1, 2)


def test_the_gradient_gets_the_same_seed(ops, mode, wrap):
    dropout, x = wrap(ops.dropout), torch.ones(64, requires_grad=True)
    run = mode(lambda x: (dropout(x), dropout(x), dropout(x, seed=2**64 - 1)))
    torch.manual_seed(0)
    first, second, fixed = run(x)
    assert not first.equal(second)
    assert not first.equal(run(x)[0])
    assert fixed.tolist() == ops.dropout(np.ones(64, "f"), seed=-1).tolist()
    assert_close(torch.autograd.grad(second.sum(), x)[0], second)
    torch.manual_seed(0)
    assert_close(run(x)[0], first)


def test_seeds_come_from_torch(ops, wrap):
    dropout, x = wrap(ops.dropout), torch.ones(64)
    torch.manual_seed(1)
    first = dropout(x)
    for given in (x, x.clone().requires_grad_()):
        torch.manual_seed(1)
        assert_close(dropout(given), first)
        assert_close(dropout(given, seed=torch.Generator().manual_seed(1)), first)
        with pytest.raises(TypeError, match="seed must be an int, a generator"):
            dropout(given, seed="1")
    assert dropout(x.to("meta")).is_meta


@pytest.mark.parametrize("how", ["eager", "aot_eager"])
def test_checkpointing_repeats_the_draw(ops, how):
    def twice(x):
        return checkpoint(lambda x: ops.dropout(x) * x, x, use_reentrant=False)

    x = torch.ones(64, requires_grad=True)
    y = MODES[how](twice)(x)
    y.sum().backward()
    assert_close(x.grad, 2 * y)


def test_a_float_with_a_condition_may_change(ops):
    run = MODES["aot_eager"](lambda x, p: ops.dropout(x, p, seed=3))
    x = torch.ones(64)
    for p in np.linspace(0.1, 0.9, 12).tolist():
        assert_close(run(x, p), ops.dropout(x, p, seed=3))
    with pytest.raises(ValueError, match="p < 1 fails"):
        run(x, 1.5)


def test_seeds_obey_vmap(ops, wrap):
    dropout, x = wrap(ops.dropout), torch.ones(2, 64)
    assert torch.equal(*torch.vmap(dropout, randomness="same")(x))
    assert not torch.equal(*torch.vmap(dropout, randomness="different")(x))
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(dropout)(x)


def test_elementwise_gradients_and_numbers(ops, mode, wrap):
    a, b, times = leaf([1], [2]), leaf(1, 2, 3), wrap(ops.times)
    y = mode(lambda a, b: times(2, times(times(a, b), b=0.25)))(a, b)
    assert_close(y, a * b / 2)
    y.sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[3], [3]], [1.5] * 3)


def test_elementwise_outputs_keep_channels_last(ops, mode):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert ops.times(x.to("meta"), 2).stride() == x.stride()
    y = mode(lambda x: ops.times(x, x[0, :, :1, :1]))(x)
    assert_close(y, x * x[0, :, :1, :1], check_stride=True)


def test_an_elementwise_op_is_one_call_under_vmap(ops):
    a, b = torch.randn(3, 4), torch.randn(4, 2, 1)
    with torch.profiler.profile() as profile:
        found = torch.vmap(ops.times, (1, 0))(a, b)
    assert_close(found, torch.vmap(torch.mul, (1, 0))(a, b))
    assert "aten::stack" not in {event.name for event in profile.events()}
    gradient = torch.func.grad(lambda a, b: ops.times(a, b).sum())
    assert_close(torch.vmap(gradient, (None, 0))(a[:, 0], b), b.sum(1).expand(4, 3))


def test_a_batched_op_is_one_call_under_vmap(ops):
    x, w = torch.randn(5, 2, 3), torch.randn(5, 2)
    for axes, weights, calls in [((0, None), w[0], 1), ((0, 0), w, 5)]:
        ops.take_calls()
        found = torch.vmap(ops.weigh, axes)(x, weights)
        assert ops.take_calls() == calls
        assert_close(found, torch.vmap(lambda x, w: w @ x, axes)(x, weights))
    with pytest.raises(ValueError, match="x has shape"):
        torch.vmap(ops.weigh, (0, None))(torch.ones(2), w[0])


def test_autocast(ops, mode, wrap):
    times, weigh = wrap(ops.times), wrap(ops.weigh)

    def both(x):
        with torch.autocast("cpu", torch.bfloat16):
            low = times(x, x)
            return low, weigh(low.detach(), x.detach())

    x = leaf(1, 2)
    for _ in range(3):  # so that the call is remembered
        assert times(x.detach(), x.detach()).dtype == torch.float32
    assert both(x.detach())[0].dtype == torch.bfloat16
    low, high = mode(both)(x)
    assert (low.dtype, high.dtype, high.item()) == (torch.bfloat16, torch.float32, 9)
    low.sum().backward()
    assert x.grad.tolist() == [2, 4]


@pytest.mark.filterwarnings("error:Dynamo")
def test_objects(ops):
    scale, x = ops.make_scale(leaf(3)), leaf(1, 2)
    scale.apply(x).sum().backward()
    assert x.grad.tolist() == [3, 3]
    assert pyffiops.to_torch(ops).apply(scale, x).tolist() == [3, 6]
    assert torch.compile(lambda x: scale.apply(x + 1), backend="aot_eager")(x).tolist() == [6, 9]
    with pytest.raises(Exception, match="cannot hold a pyffiops object"):
        MODES["aot_eager"](lambda x: ops.apply(scale, x))(x)
    with pytest.raises(TypeError, match="cannot hold the op's object"):
        exported(scale.apply)(x)
    y = scale.apply(x)
    scale.close()
    with pytest.raises(ValueError, match="closed"):
        y.sum().backward()


def test_new_tensors_are_ordinary(quant, device):
    x = torch.ones(2, 3, device=device)
    for _ in range(2):
        q = quant.quantize(x, 0.5)
        assert (q.dtype, q.device, q.stride(), q._version) == (torch.int8, x.device, (3, 1), 0)
        assert q.resize_(100)[:6].tolist() == [2] * 6
        with torch.inference_mode():
            assert quant.quantize(x, 0.5).is_inference()
