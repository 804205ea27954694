import gc
import inspect
import pickle
import weakref

import numpy as np
import pytest
from frameworks import cases

import pyffiops

paddle = pytest.importorskip("paddle")

MODES = {
    "eager": lambda function: function,
    "static": lambda function: paddle.jit.to_static(function, full_graph=False, backend=None),
    "full graph": lambda function: paddle.jit.to_static(function, full_graph=True, backend=None),
}


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


@pytest.fixture(scope="module")
def ops(quant):
    return pyffiops.to_paddle(quant)


@pytest.fixture(scope="module")
def others(sample):
    return pyffiops.to_paddle(sample)


def leaf(values, dtype="float32"):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def test_a_library_becomes_a_module_of_functions(quant, ops):
    assert ops is pickle.loads(pickle.dumps(ops))
    assert ops.quantize is pyffiops.to_paddle(quant.quantize)
    assert inspect.signature(ops.quantize) == inspect.signature(quant.quantize)
    q = ops.quantize(paddle.to_tensor([1.0]), 0.5, dtype=paddle.uint8)
    assert (type(q), q.dtype, q.tolist()) == (paddle.Tensor, paddle.uint8, [2])


def test_a_plain_call_returns_numpy_and_refuses_gradients(quant):
    found = quant.quantize(paddle.arange(6.0).reshape([2, 3]).T[1:], 0.5)
    assert (type(found), found.tolist()) == (np.ndarray, [[2, 8], [4, 10]])
    with pytest.raises(TypeError, match=r"x requires grad.*to_paddle"):
        quant.fake_quantize(leaf([1.0]), 0.5)

    def program(x):
        return quant.quantize(x, 0.5)

    with pytest.raises(TypeError, match="x is in a static graph"):
        MODES["full graph"](program)(paddle.ones([1]))


def test_shapes_dtypes_and_attributes(ops, others, mode):
    def program(x):
        rows = ops.quantize_rows(x.astype("bfloat16"))
        seen = others.name(x, sizes=[4, 5], words=["ab"])
        return rows.q, rows.scale, others.iota(3, step=2), others.pair_sums(x[0]), seen

    found = [it.tolist() for it in mode(program)(paddle.to_tensor([[254.0, 2]]))]
    assert found == [[[127, 1]], [2], [0, 2, 4], [256], [1, 2, 3, 1, 9, 0.5, 2, 1, -1]]


def test_empty_and_scalar_tensors(ops):
    assert ops.quantize(paddle.zeros([0, 3]), 0.5).shape == [0, 3]
    assert ops.quantize(paddle.to_tensor(2.0), 0.5).item() == 4


@pytest.mark.parametrize("name", cases.DIFFERENTIABLE)
def test_gradients_are_torchs(quant, ops, name, mode):
    torch = pytest.importorskip("torch")
    args, kwargs, positions = cases.call_of(quant, name)
    ours, theirs = cases.converted(args, paddle.to_tensor), cases.converted(args, torch.tensor)
    for position in positions:
        ours[position].stop_gradient, theirs[position].requires_grad = False, True
    count, function = len(cases.differentiable_outputs(name, (0, 0))), getattr(ops, name)

    def total(op, args):
        result = op(*args, **kwargs)
        return sum(
            (y * y).sum() for y in (result[:count] if isinstance(result, tuple) else [result])
        )

    def program(args):
        return total(function, args)

    mode(program)(ours).backward()
    total(getattr(quant, name), theirs).backward()
    for position in positions:
        np.testing.assert_allclose(
            ours[position].grad.numpy(), theirs[position].grad.numpy(), rtol=1e-5, atol=1e-6
        )


def test_lists_unused_outputs_and_constants(ops, others, mode):
    def first(a, b):
        return others.scale_all(3, [a, b, b.detach()])[0].sum()

    def cell(xg, c):
        return tuple(ops.lstm_cell(xg, xg.detach(), c))

    a, b = leaf([1, 2], "float64"), leaf([3], "float64")
    mode(first)(a, b).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 3], [0])
    xg, c = leaf(np.zeros((1, 4))), paddle.ones([1, 1])
    h, _, gates = mode(cell)(xg, c)
    assert (h.stop_gradient, gates.stop_gradient) == (False, True)


def test_one_gradient_of_several_may_be_asked_for(ops):
    x, bias = leaf(np.ones((3, 32))), leaf([1.0])
    y = ops.linear_q8_0(x, ops.quantize_q8_0(paddle.full([1, 32], 127.0)), bias)
    assert paddle.grad(y, bias, retain_graph=True)[0].item() == 3
    assert paddle.grad(y, x)[0].tolist() == [[127] * 32] * 3


def test_second_derivatives_are_declared_or_refused(ops, others):
    x = leaf([2.0], "float64")
    (first,) = paddle.grad(others.cube(x), x, create_graph=True)
    assert (first.item(), paddle.grad(first, x)[0].item()) == (12, 12)
    xg, h = leaf(np.ones((1, 3))), paddle.ones([1, 1])
    (first,) = paddle.grad(ops.gru_cell(xg, xg.detach(), h)[0].sum(), xg, create_graph=True)
    with pytest.raises(Exception, match="no second derivative"):
        paddle.grad((first * xg).sum(), xg)


def test_no_grad_and_missing_gradients(others, mode):
    def double(x):
        return others.axpy(x, x)

    def unrecorded(x):
        with paddle.no_grad():
            return others.axpy(x, x)

    y = mode(unrecorded)(leaf([1.0]))
    assert (y.item(), y.stop_gradient) == (2, True)
    with pytest.raises(TypeError, match="x requires grad, but the op has no gradient"):
        mode(double)(leaf([1.0]))


def test_writes_in_place(others, mode):
    def step(x, total, weights):
        others.shift_([weights], 0.5)
        return others.tally(x, total, 3.0) + total.detach()

    x, total, weights = leaf([1, 2], "float64"), paddle.ones([2], "float64"), paddle.zeros([1])
    step = mode(step)
    step(x, total, weights)
    y = step(x, total, weights)
    y.sum().backward()
    assert (y.tolist(), total.tolist(), weights.item()) == ([6, 11], [3, 5], 1)
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("convert", [pyffiops.to_paddle, lambda op: op])
def test_a_write_to_a_saved_tensor_is_noticed(sample, ops, convert):
    for function in (paddle.sin, lambda x: ops.fake_quantize(x, 0.1)):
        x = leaf([1.0, 2]) * 1
        y = function(x)
        with pytest.raises(TypeError, match="is written"):
            convert(sample.shift_)([x], 1.0)
        with paddle.no_grad():
            convert(sample.shift_)([x], 1.0)
        assert x.tolist() == [2, 3]
        with pytest.raises(Exception, match="inplace|in place"):
            y.sum().backward()


def test_out_is_written(ops):
    out = paddle.zeros([1], "int8")
    assert ops.quantize(paddle.ones([1]), 0.5, out=out) is out
    assert (out.item(), out.inplace_version) == (2, 1)


def test_only_what_the_gradient_op_takes_is_kept(ops):
    weight, x = ops.quantize_q8_0(paddle.ones([2, 32])), leaf(np.ones((1, 32))) + 1
    gc.disable()
    try:
        y, reference = ops.linear_q8_0(x, weight), weakref.ref(x)
        saved = weakref.ref(weight)
        del x, weight
        assert reference() is None
        del y
        assert saved() is None
    finally:
        gc.enable()


def test_one_graph_serves_every_size(ops, others):
    def program(x, weight):
        y = ops.linear_q8_0(ops.fake_quantize(x, 0.5), weight)
        return y, others.iota(x.shape[0]), others.pair_sums(x[:, 0].detach())

    specs = [
        paddle.static.InputSpec([None, 32], stop_gradient=False),
        paddle.static.InputSpec([1, 34], "uint8", stop_gradient=True),
    ]
    run = paddle.jit.to_static(program, specs, full_graph=True, backend=None)
    for rows in (2, 3):
        x = leaf(np.ones((rows, 32)))
        y, numbers, sums = run(x, ops.quantize_q8_0(paddle.full([1, 32], 127.0)))
        y.sum().backward()
        assert (y.tolist(), numbers.tolist()) == ([[127 * 32]] * rows, list(range(rows)))
        assert sums.tolist() == [2] * (rows * (rows - 1) // 2)
        assert x.grad.tolist() == [[127] * 32] * rows


def test_attributes_may_change_between_calls(others, mode):
    def program(x, a, n):
        return others.axpy(x, x, a) + others.iota(n).sum().astype("float32")

    run, x = mode(program), paddle.ones([1])
    for a, n in [(-1.0, 2), (-2.0, 3), (0.1, 4), (4.0, 5)]:
        assert run(x, a, n).item() == pytest.approx(a + 1 + n * (n - 1) / 2)


def test_random_calls_are_not_merged(others, mode):
    def gap(x):
        return others.ticket(x) - others.ticket(x)

    assert mode(gap)(paddle.zeros([1])).abs().item() == 1


def test_an_op_without_outputs_is_not_optimised_away(others, mode, capfd):
    def program(x):
        others.require_positive(x)
        return x + 1

    run = mode(program)
    assert run(paddle.ones([1])).item() == 2
    with pytest.raises((pyffiops.KernelError, SystemError)) as raised:
        run(-paddle.ones([1]))
    assert "item 0 is not positive" in str(raised.value) + capfd.readouterr().err


def test_bad_calls_are_explained(ops, mode):
    def program(x):
        return ops.quantize_q8_0(x)

    x = paddle.ones([1, 33])
    with pytest.raises(ValueError, match="multiple of 32"):
        mode(program)(x)
    with pytest.raises(TypeError, match="x is int32, but kernels exist"):
        mode(program)(x.astype("int32"))


def test_tensors_that_are_not_plain_memory_are_refused(ops):
    x = paddle.ones([2, 2])
    with pytest.raises(TypeError, match="sparse"):
        ops.quantize(x.to_sparse_coo(2), 0.5)
    with pytest.raises(TypeError, match="must be a tensor here, not ndarray"):
        ops.quantize(x.numpy(), 0.5)
    with pytest.raises(TypeError, match="Paddle chooses the stream"):
        ops.quantize(x, 0.5, stream=0)
    x._clear_dataptr()
    with pytest.raises(ValueError, match="no storage"):
        ops.quantize(x, 0.5)
    with pytest.raises(MemoryError, match="out of memory"):
        ops.quantize(paddle.ones([1]).as_strided([2**50], [0]), 0.5)


@pytest.mark.gpu
def test_a_call_runs_on_paddles_current_stream(ops):
    if not paddle.is_compiled_with_cuda():
        pytest.skip("needs paddlepaddle-gpu")
    with paddle.device.stream_guard(paddle.device.Stream("gpu:0")):
        x = paddle.ones([4096, 4096], device="gpu:0")
        q = ops.quantize(x @ x / 4096, 0.5)
        assert q.place.is_gpu_place() and (q.astype("int32") == 2).all().item()


WIDER = """
using In = pfo::Array<const float>;
using Out = pfo::Array<float>;
PFO_OP(noisy, "(x: float32[N], *, seed: Seed) -> (y: float32[N], count: int)");
PFO_OP(noisy_backward, "(d_y: float32[N], *, seed: Seed) -> (d_x: float32[N] | None)");
PFO_GRAD(noisy, noisy_backward);
static void backward(In x, pfo::Array<const int64_t> seed, std::optional<Out> y) {
    for (int64_t i = 0; y && i < x.size(); ++i) (*y)[i] = x[i] * float(uint64_t(seed[0]) % 1009);
}
static void noisy(In x, pfo::Array<const int64_t> seed, Out y, int64_t &count) {
    backward(x, seed, y), count = x.size();
}
PFO_KERNELS(noisy, cpu, noisy);
PFO_KERNELS(noisy_backward, cpu, backward);

PFO_OP(head, "(x: float32[N]) -> (y: Dynamic[float32[K]], square: Fortran[float32[N, N]])");
static void head(In x, pfo::Dynamic<float> y, Out square) {
    y.allocate({1})[0] = x[0];
    for (int64_t i = 0; i < square.size(); ++i) square[i] = float(i);
}
PFO_KERNELS(head, cpu, head);

PFO_OP(times, "(a: T[*A], b: T[*B]) -> (y: T[*broadcast(A, B)])");
PFO_OP(times_backward, "(d_y: T[*Y], b: T[*B]) -> (d_a: T[*broadcast(Y, B)])");
PFO_GRAD(times, times_backward);
static float times(float a, float b) { return a * b; }
PFO_ELEMENTWISE(times, cpu, times);
PFO_ELEMENTWISE(times_backward, cpu, times);
"""


def test_seeds_made_outputs_and_elementwise_ops():
    ops = pyffiops.to_paddle(pyffiops.load_inline("wider", WIDER))
    drawn = []
    for seed in (None, None, 5):
        paddle.seed(1)
        x = paddle.to_tensor([1.0, 1.0], stop_gradient=False)
        y, count = ops.noisy(x, seed=seed)
        y.sum().backward()
        assert (x.grad.tolist(), count) == (y.tolist(), 2)
        drawn.append(y[0].item())
    assert drawn[0] == drawn[1] != drawn[2] == 5
    y, square = ops.head(paddle.to_tensor([7.0, 8.0]))
    assert (type(y), y.tolist(), square.tolist()) == (paddle.Tensor, [7], [[0, 2], [1, 3]])
    x.clear_gradient()
    (ops.times(x, 2.0) + ops.times(x, paddle.ones([3, 2]))).sum().backward()
    assert x.grad.tolist() == [9, 9]
    assert ops.times(paddle.arange(6.0).reshape([2, 3]).T, 2).tolist() == [[0, 6], [2, 8], [4, 10]]

    def head(x):
        return ops.head(x).y

    static = paddle.jit.to_static(head, full_graph=True)
    with pytest.raises(TypeError, match="a static graph cannot hold y"):
        static(paddle.ones([2]))


# Last, since an exception in the second form leaves Paddle's own autograd unusable.
@pytest.mark.parametrize("reentrant", [True, False])
def test_recompute_refuses_to_draw_again(others, reentrant):
    from paddle.distributed.fleet.utils import recompute

    x, options = paddle.zeros([1]), {"use_reentrant": reentrant, "preserve_rng_state": False}
    w = leaf([1.0])
    y = recompute(lambda w: w * others.ticket(x), w, **options)
    with pytest.raises(Exception, match="recompute it with another draw"):
        y.backward()
