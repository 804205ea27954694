"""Backward passes that torch's compiled autograd runs, of calls that were recorded eagerly."""

import pytest

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def leaf(*values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def backward(loss, **options):
    graphs = []

    def compiler(graph):
        graphs.append(graph)
        return torch.compile(graph, backend="aot_eager")

    with torch._dynamo.compiled_autograd._enable(compiler):
        loss.backward(**options)
    return graphs


def test_a_compiled_function_may_start_the_pass(derived):
    x = leaf(0, 1)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda y: y.backward(), backend="aot_eager")(derived.grow(x).sum())
    torch.testing.assert_close(x.grad, x.detach().exp())


def test_a_cached_graph_uses_the_arguments_of_each_call(derived, wrap):
    cases = ([1, 1, 0], 2.0, [2, 4]), ([0, 0, 0], 5.0, [15, 0]), ([1, 0, 1], 7.0, [7, 14])
    for index, factor, expected in cases:
        x = leaf(1, 2)
        picked = wrap(derived.gather)(x, torch.tensor(index, dtype=torch.int32))
        new_graphs = backward(wrap(derived.scaled)([picked], by=factor)[0].sum())
        assert x.grad.tolist() == expected
    assert not new_graphs


def test_broadcast_arguments_and_checkpoints(derived, wrap):
    a, b = leaf(1, 2), leaf(3)
    backward(checkpoint(wrap(derived.times), a, b, use_reentrant=False).sum())
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 3], [3])


def test_a_second_derivative_is_found_or_refused(derived):
    def slope(op, *args):
        return torch.autograd.grad(op(x, *args).square().sum(), x, create_graph=True)[0].sum()

    x = leaf(1, 2)
    backward(slope(derived.gather, torch.tensor([1, 1, 0], dtype=torch.int32)))
    assert x.grad.tolist() == [2, 4]
    with pytest.raises(TypeError, match="no second derivative"):
        backward(slope(derived.only_reverse))


def test_state_is_unmarked_and_its_new_value_refused(stateful, wrap):
    x, w, state = leaf(1, 2, dtype=torch.float32), torch.full([2], 3.0), torch.zeros(2)
    step = wrap(stateful.step)
    loss = step(step(x, w, state), w, state).sum()
    backward(loss, retain_graph=True)
    assert (x.grad.tolist(), state.requires_grad) == ([9, 9], True)
    backward(loss)
    assert (x.grad.tolist(), state.requires_grad) == ([18, 18], False)
    with pytest.raises(TypeError, match=r"new value of state.* is being differentiated"):
        backward((step(x, w, state) * state).sum())


def test_a_changed_object_is_noticed(stateful):
    gain, x = stateful.gain(2), leaf(1, dtype=torch.float32)
    backward(gain.amplify(x))
    assert x.grad.item() == 2
    y = gain.amplify(x)
    gain.put(7)
    with pytest.raises(RuntimeError, match="has changed since the call"):
        backward(y)


def test_a_checkpoint_writes_state_once(stateful):
    x, w, state = leaf(1, 2, dtype=torch.float32), torch.full([2], 3.0), torch.zeros(2)
    y = checkpoint(lambda x: stateful.step(x, w, state), x, use_reentrant=False)
    written = state.tolist()
    backward(y.sum())
    assert (x.grad.tolist(), state.tolist(), state.requires_grad) == ([3, 3], written, False)


def test_a_compiled_call_leaves_the_backward_graph_whole(derived):
    a, b = leaf(1, 2), leaf(3)
    loss = torch.compile(lambda a, b: derived.times(a, b).sum(), backend="aot_eager")(a, b)
    whole = torch.compile(backend="aot_eager", fullgraph=True)
    with torch._dynamo.compiled_autograd._enable(whole):
        loss.backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 3], [3])
