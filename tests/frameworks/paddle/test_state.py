"""Under Paddle, nothing that a result or a gradient depends on changes unseen."""

import copy
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.pages import ROOT

import pyffiops

paddle = pytest.importorskip("paddle")


def eager(function, specs=None):
    return function


def static(function, specs=None):
    return paddle.jit.to_static(function, specs, full_graph=True, backend=None)


def partly_static(function, specs=None):
    return paddle.jit.to_static(function, full_graph=False, backend=None)


@pytest.fixture(params=[eager, partly_static, static])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def plain():
    return pyffiops.load("state", [ROOT / "tests/frameworks/state.cpp"])


@pytest.fixture(scope="module")
def ops(plain):
    return pyffiops.to_paddle(plain)


def leaf(*shape):
    return paddle.to_tensor(np.ones(shape, "float32"), stop_gradient=False)


def bits(seed):
    return [seed >> place & 1 for place in range(64)]


@pytest.mark.parametrize("name", ["times", "times_rows"])
def test_broadcast_gradients_are_summed_whatever_the_sizes(ops, mode, name):
    times = getattr(ops, name)

    def model(a, b, c):
        return times(times(a, b), c)

    shapes = [None, 3], [None, 3], [None]
    model = mode(model, [paddle.static.InputSpec(shape) for shape in shapes])
    for rows, columns in [(1, 3), (4, 1)]:
        a, b, c = leaf(4, 3), leaf(rows, 3), leaf(columns)
        model(a, b, c).sum().backward()
        for tensor in (a, b, c):
            assert tensor.grad.tolist() == np.full(tensor.shape, 12 / tensor.size).tolist()


def test_numbers_of_every_kind_stand_for_arrays(ops, mode):
    times = ops.times

    def model(x):
        return times(x, np.float32(2)), times(x, x.shape[0] + 1), times(x, -0.0)

    x = leaf(3)
    doubled, scaled, zeros = mode(model, [paddle.static.InputSpec([None])])(x)
    (doubled + scaled).sum().backward()
    assert (doubled.tolist(), scaled.tolist(), x.grad.tolist()) == ([2] * 3, [4] * 3, [6] * 3)
    assert np.signbit(zeros.numpy()).all()


def test_a_saved_input_may_also_be_the_mut_tensor(ops, mode):
    step = ops.step

    def model(x, w, state):
        return step(x, w, state)

    x, w = leaf(2), paddle.full([2], 3.0)
    y = mode(model)(x, w, w)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist(), w.tolist()) == ([3, 3], [3, 3], [4, 4])


def test_a_saved_input_may_overlap_a_mut_view(ops):
    x, memory = leaf(2), paddle.arange(5.0)
    ops.step(x, memory[2:4], memory[1:3]).sum().backward()
    assert (x.grad.tolist(), memory.tolist()) == ([2, 3], [0, 2, 3, 3, 4])


def test_a_write_in_a_graph_spares_what_earlier_operators_saved(ops):
    add_, times = ops.add_, ops.times

    def model(x, w):
        y = x * w + times(x, w)
        add_(w, w)
        y = y + x * w + paddle.einsum("i,i->i", x, w)
        add_(w, w)
        return y

    x, w = leaf(2), paddle.full([2], 3.0)
    static(model)(x, w).sum().backward()
    assert (x.grad.tolist(), w.tolist()) == ([3 + 3 + 6 + 6] * 2, [12, 12])


def test_equal_operators_before_and_after_a_write_are_not_merged(ops, mode):
    add_ = ops.add_

    def model(w):
        with paddle.no_grad():
            before = w * 2
            add_(w, paddle.ones([2]))
        return before, w * 2

    w = leaf(2)
    before, after = mode(model)(w)
    after.sum().backward()
    assert [it.tolist() for it in (before, after, w, w.grad)] == [[2, 2], [4, 4], [2, 2], [2, 2]]


def test_a_write_in_a_loop_of_a_graph(ops):
    add_ = ops.add_

    def model(w, steps):
        total = w * 2
        for _ in range(steps):
            add_(w, w)
            total = total + w * 2
        return total

    assert static(model)(paddle.ones([1]), paddle.to_tensor(2)).tolist() == [2 + 4 + 8]


def test_writes_that_a_graph_cannot_follow_are_refused(ops):
    add_ = ops.add_

    def saved_output(x):
        y = x.exp()
        with paddle.no_grad():
            add_(y, x)
        return y

    def used_parameter(w):
        y = w * 2
        with paddle.no_grad():
            add_(w, w)
        return y

    def detached(w):
        add_(w.detach(), w)
        return w * 2

    def viewed(w):
        rows = w.reshape([2, 1])
        add_(w, w)
        return rows * 1

    for model in (saved_output, used_parameter):
        with pytest.raises(TypeError, match="gradient through its old value"):
            static(model)(leaf(2))
    with pytest.raises(TypeError, match="shares its memory through detach"):
        static(detached)(paddle.ones([2]))
    with pytest.raises(ValueError, match="viewed Tensor"):
        static(viewed)(paddle.ones([2]))


def test_a_write_in_a_graph_is_noticed_outside_it(ops):
    add_ = ops.add_

    def double(w):
        add_(w, w)
        return w * 1

    x, w = leaf(2), paddle.full([2], 3.0)
    y = x * w
    static(double)(w)
    with pytest.raises(Exception, match="inplace"):
        y.sum().backward()


def test_a_mut_tensors_new_value_refuses_a_gradient(ops, mode):
    step, count = ops.step, ops.count

    def wrong(x, w, state):
        return step(x, w, state) + 2 * state

    def right(x, w, state, counts):
        y = step(x, w, state) + step(x, w, state) + count(x, w, counts)
        return y + state.detach() + counts

    x, w, state = leaf(2), paddle.full([2], 3.0), paddle.zeros([2])
    with pytest.raises(Exception, match="the new value of state is being differentiated"):
        mode(wrong)(x, w, paddle.zeros([2])).sum().backward()
    x = leaf(2)
    mode(right)(x, w, state, paddle.zeros([2])).sum().backward()
    assert (x.grad.tolist(), state.tolist(), state.stop_gradient) == ([9, 9], [2, 2], True)


def test_a_new_value_is_refused_outside_the_graph_that_wrote_it(ops, mode):
    step = ops.step

    def model(x, w, state):
        return step(x, w, state)

    x, w, state = leaf(2), paddle.full([2], 3.0), paddle.zeros([2])
    with pytest.raises(Exception, match="the new value of state is being differentiated"):
        (mode(model)(x, w, state) * state).sum().backward()


def test_a_later_call_passes_on_the_refusal_only_if_it_reads_the_state(ops, mode):
    def gradient(op, is_one_program):
        def once(x, w, state):
            return op(x, w, state)

        def twice(x, w, state):
            return op(x, w, state) + op(x, w, state)

        x, w, state, run = leaf(1), paddle.full([1], 3.0), paddle.ones([1]), mode(once)
        y = mode(twice)(x, w, state) if is_one_program else run(x, w, state) + run(x, w, state)
        y.sum().backward()
        return x.grad.item(), state.item(), state.stop_gradient

    for is_one_program in (False, True):
        assert gradient(ops.step, is_one_program) == (6, 3, True)
        with pytest.raises(Exception, match="the new value of state is being differentiated"):
            gradient(ops.cell, is_one_program)


def test_a_graphs_threads_keep_differentiated_writes_in_order(ops):
    """Nothing but the state orders these calls. Each new graph is scheduled afresh."""
    step = ops.step
    for _ in range(20):

        def program(x, w, state):
            before = state * 1
            y = step(x, w, state)
            between = state * 1
            return y + step(x, w, state), before, between, state * 1

        state = paddle.ones([1])
        _, *seen = static(program)(leaf(1), paddle.full([1], 3.0), state)
        assert [each.item() for each in (*seen, state)] == [1, 2, 3, 3]


def test_buffers_stay_usable_after_a_pass_with_no_backward(ops, mode):
    step = ops.step

    class Layer(paddle.nn.Layer):
        def forward(self, x):
            return step(x, paddle.full([1], 3.0), self.state)

    layer, x = Layer(), leaf(1)
    layer.register_buffer("state", paddle.zeros([1]))
    run = mode(layer)
    run(x), run(x)
    assert (layer.state.stop_gradient, copy.deepcopy(layer.state).item()) == (False, 2)
    layer.state.scale_(2)
    run(x).sum().backward()
    assert (x.grad.item(), layer.state.item(), layer.state.stop_gradient) == (3, 5, True)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recompute_rewinds_state_and_writes_it_once(ops, reentrant):
    from paddle.distributed.fleet.utils import recompute

    count, total, x = paddle.ones([1]), paddle.zeros([1]), leaf(1)

    def block(x):
        before = ops.step(x, paddle.ones([1]), total) * count.clone()
        ops.add_(count, paddle.ones([1]))
        return before * count.clone()

    once = recompute(block, x, use_reentrant=reentrant)
    recompute(block, once, use_reentrant=reentrant).sum().backward()
    assert (x.grad.item(), count.item(), total.item()) == (1 * 2 * 2 * 3, 3, 1 + 2)
    assert total.stop_gradient


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_new_value_is_refused_after_it_leaves_recompute(ops, reentrant):
    from paddle.distributed.fleet.utils import recompute

    def run(x, state):
        return recompute(lambda x: ops.cell(x, paddle.ones([1]), state), x, use_reentrant=reentrant)

    x, state = leaf(1), paddle.ones([1])
    for _ in range(2):
        run(x, state).backward()
    assert (x.grad.item(), state.item(), state.stop_gradient) == (2, 3, True)
    for use in (lambda y, state: y * state, run):
        state = paddle.ones([1])
        with pytest.raises(Exception, match="the new value of state is being differentiated"):
            use(run(leaf(1), state), state).backward()


def test_a_plain_ops_first_call_may_be_in_to_static(plain, tmp_path):
    (script := tmp_path / "first.py").write_text(
        "import paddle, pyffiops, sys\n"
        "times = pyffiops.register(sys.argv[1]).times\n"
        "def model(x):\n"
        "    return paddle.to_tensor(times(x * 2, x)) + 1\n"
        "assert paddle.jit.to_static(model, backend=None)(paddle.ones([1])).item() == 3\n"
    )
    root = str(Path(pyffiops.__file__).parents[1])
    environment = {**os.environ, "PYTHONPATH": root}
    subprocess.run([sys.executable, script, plain.__file__], check=True, env=environment)


def test_a_strided_mut_tensor_is_left_as_it_was_by_a_refused_call(ops):
    memory = paddle.arange(4.0)
    state = memory[::2]
    with pytest.raises(ValueError, match="must be dense"):
        ops.step(leaf(2), paddle.ones([2]), state)
    assert (memory.tolist(), state.strides, state.stop_gradient) == ([0, 1, 2, 3], [2], True)


def test_an_object_that_changes_before_the_backward_pass_is_refused(ops):
    factor = ops.factor(paddle.to_tensor(2.0))
    y = ops.square(factor, leaf(2)).y
    factor.assign(7)
    with pytest.raises(Exception, match="needs factor, which an op has changed"):
        y.sum().backward()


GENERATORS = {
    "numpy": lambda: np.random.default_rng(1),
    "numpy's own": lambda: np.random.seed(1) or np.random,
    "python": lambda: random.Random(1),
    "paddle": lambda: paddle.seed(1),
    "default": lambda: paddle.seed(1) and None,
}


def masks(model):
    """Return those of two steps, having checked that each gradient has its own."""
    found = []
    for _ in range(2):
        x = leaf(64)
        y = model(x)
        y.sum().backward()
        assert x.grad.tolist() == y.tolist()
        found.append(y.tolist())
    assert found[0] != found[1]
    return found


def masked(ops, seed):
    mask = ops.mask

    def model(x):
        return mask(x * 1, seed=seed) * 1

    return model


@pytest.mark.parametrize("kind", GENERATORS)
def test_a_graph_draws_at_every_run(ops, kind):
    wanted = masks(masked(ops, GENERATORS[kind]()))
    assert masks(static(masked(ops, GENERATORS[kind]()))) == wanted


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("kind", GENERATORS)
def test_recompute_repeats_a_draw(ops, kind, reentrant):
    from paddle.distributed.fleet.utils import recompute

    wanted, model = masks(masked(ops, GENERATORS[kind]())), masked(ops, GENERATORS[kind]())
    assert masks(lambda x: recompute(model, x, use_reentrant=reentrant)) == wanted


def test_recompute_refuses_an_object_that_has_changed(ops):
    from paddle.distributed.fleet.utils import recompute

    factor, x = ops.factor(paddle.to_tensor(2.0)), leaf(2)
    recompute(lambda x: ops.square(factor, x).y, x).sum().backward()
    assert x.grad.tolist() == [4, 4]
    y = recompute(lambda x: ops.square(factor, x).y, x)
    factor.assign(7)
    with pytest.raises(Exception, match="factor has changed since the call"):
        y.sum().backward()


def test_a_seed_may_be_any_one_integer(ops, plain, mode):
    mask, x = ops.mask, paddle.ones([64])

    def model(x, seed):
        return mask(x, seed=seed), mask(x, seed=2**62 + 1), mask(x, seed=np.uint8(6))

    found = mode(model)(x, paddle.to_tensor(5, "int32"))
    assert [each.tolist() for each in found] == [bits(5), bits(2**62 + 1), bits(6)]
    assert plain.mask(x.numpy(), seed=paddle.to_tensor(5)).tolist() == bits(5)
    with pytest.raises(TypeError, match="seed must be one integer, not float32"):
        mask(x, seed=x[0])


def test_a_plain_draw_while_a_graph_is_built_is_refused(plain):
    ones = np.ones(64, "float32")

    def random_op(x):
        return x + plain.next(ones[:1])

    def default_seed(x):
        return x + plain.mask(ones)[0]

    for model in (random_op, default_seed):
        with pytest.raises(TypeError, match=r"drawn only once.*to_paddle"):
            static(model)(paddle.ones([1]))
