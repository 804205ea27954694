"""What a gradient depends on cannot change unseen: `Mut` arrays, objects and attributes."""

import copy
import gc
import io
import weakref

import pytest

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = pytest.mark.usefixtures("fresh_compiler")
INDUCTOR = pytest.param("inductor", marks=pytest.mark.slow)
NEW_VALUE = "new value of state.* is being differentiated"


def leaf(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def gradient(how, function, x):
    if how == "func":
        return torch.func.grad(function)(x.detach())
    if how == "checkpoint":
        return torch.autograd.grad(checkpoint(function, x, use_reentrant=False), x)[0]
    return torch.autograd.grad((function if how == "eager" else compiled(function, how))(x), x)[0]


@pytest.mark.parametrize("how", ["eager", "func", "checkpoint", "aot_eager", INDUCTOR])
def test_an_input_is_saved_as_it_was_before_the_write(stateful, wrap, how):
    step, observe, step_all = map(wrap, (stateful.step, stateful.observe, stateful.step_all))

    def program(x):
        a, b, c = (x.new_full([3], 3.0) for _ in range(3))
        first = step(x, a[:2], a[1:])
        return (first + 10 * observe(x, b[1:], b[1:]) + 100 * step_all(x, c[:2], [c[:2]])).sum()

    assert gradient(how, program, leaf(1, 2)).tolist() == [333, 333]


def test_a_saved_input_may_share_memory_without_being_a_view(stateful, wrap):
    x, w = leaf(1, 2), torch.full([3], 3.0)
    wrap(stateful.step)(x, w[1:], torch.from_numpy(w.numpy()[:2])).sum().backward()
    assert (x.grad.tolist(), w.tolist()) == ([3, 3], [4, 5, 3])


def test_a_later_write_to_a_saved_input_is_noticed(stateful):
    for write in (stateful.add_, lambda w, x: stateful.plus(x, x, out=w)):
        w = torch.ones(3)
        y = stateful.step(leaf(1, 2), w[:2], torch.ones(2))
        write(w[1:], torch.ones(2))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_a_gradient_op_may_not_read_what_the_op_overwrites(stateful, wrap):
    w = torch.ones(1)
    with pytest.raises(TypeError, match="step_backward reads w, which the op overwrites"):
        wrap(stateful.recur)(leaf(1), w)
    assert wrap(stateful.recur)(torch.ones(1), w).item() == 1


@pytest.mark.parametrize("how", ["eager", "func", "checkpoint", "aot_eager"])
def test_the_new_value_of_a_mut_array_has_no_gradient(stateful, wrap, how):
    step, observe = wrap(stateful.step), wrap(stateful.observe)

    def program(op, use):
        def run(x):
            buffer = x.new_ones(3)
            return (op(x, x.new_full([2], 3.0), buffer[1:]) * use(buffer)[1:]).sum()

        return run

    with pytest.raises(Exception, match=NEW_VALUE):
        gradient(how, program(step, torch.clone), leaf(1, 2))
    assert gradient(how, program(step, torch.detach), leaf(1, 2)).tolist() == [6, 9]
    assert gradient(how, program(observe, torch.clone), leaf(1, 2)).tolist() == [6, 9]


def test_the_new_value_is_refused_while_its_graph_is_kept(stateful):
    x, state = leaf(1), torch.ones(1)
    y = stateful.step_all(x, torch.ones(1), [state])
    y.backward(retain_graph=True)
    with pytest.raises(TypeError, match=NEW_VALUE):
        (state * x).backward()
    other = torch.ones(1)
    stateful.step(x, torch.ones(1), other.detach())
    assert (other.item(), other.requires_grad) == (2, False)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("is_view", [False, True])
def test_running_statistics_work_in_a_training_loop(stateful, wrap, is_view, reentrant):
    buffer, w = torch.zeros(2), torch.full([2], 3.0)
    state = buffer[:] if is_view else buffer

    def twice(x):
        return wrap(stateful.step)(wrap(stateful.step)(x, w, state), w, state)

    for _ in range(3):
        x = leaf(1, 1)
        y = twice(x) if reentrant is None else checkpoint(twice, x, use_reentrant=reentrant)
        stateful.add_(state, torch.zeros(2))
        y.sum().backward()
        assert (x.grad.tolist(), buffer.requires_grad) == ([9, 9], False)
    assert copy.deepcopy(buffer).numpy().tolist() == [12, 12]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_rewinds_state_and_writes_it_once(stateful, wrap, reentrant):
    count, x, calls = torch.ones(1), leaf(1), torch.zeros(1).numpy()

    def block(x):
        before = x * count.clone()
        stateful.add_(calls, torch.ones(1))
        wrap(stateful.add_)(count.detach(), torch.ones(1))
        return before * count

    once = checkpoint(block, x, use_reentrant=reentrant)
    checkpoint(block, once, use_reentrant=reentrant).backward()
    assert (x.grad.item(), count.item(), calls.item()) == (1 * 2 * 2 * 3, 3, 2)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_refuses_an_object_that_has_changed(stateful, reentrant):
    def run(function):
        return checkpoint(lambda x: function(x) * x, x, use_reentrant=reentrant)

    gain, x = stateful.gain(2), leaf(1)
    run(gain.amplify).backward()
    run(lambda x: stateful.gain(2).doubled(x)).backward()
    assert x.grad.item() == 4 + 8
    y = run(gain.amplify)
    gain.put(7)
    for result in (y, run(gain.doubled)):
        with pytest.raises(RuntimeError, match=r"gain.* has changed since the call"):
            result.backward()


@pytest.mark.parametrize("how", ["eager", "aot_eager", INDUCTOR])
def test_a_later_call_passes_on_the_refusal_only_if_it_reads_the_state(stateful, how):
    def twice(op, **options):
        def call(x, w, state):
            return op(x, w, state, **options)

        run = call if how == "eager" else compiled(call, how)
        x, w, state = leaf(1), torch.full([1], 3.0), torch.ones(1)
        (run(x, w, state) + run(x, w, state)).backward()
        return x.grad.item(), state.item(), state.requires_grad

    assert twice(stateful.step) == (6, 3, False)
    assert twice(stateful.cell, training=False) == (6, 1, False)
    with pytest.raises(TypeError, match=NEW_VALUE):
        twice(stateful.cell)


@pytest.mark.parametrize("how", ["func", "aot_eager"])
def test_a_recurrent_state_is_refused_inside_one_program(stateful, how):
    def program(op):
        def run(x):
            w, state = x.new_full([1], 3.0), x.new_ones(1)
            return (op(x, w, state) + op(x, w, state)).sum()

        return run

    assert gradient(how, program(stateful.step), leaf(1)).item() == 6
    with pytest.raises(Exception, match=NEW_VALUE):
        gradient(how, program(stateful.cell), leaf(1))


@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
@pytest.mark.parametrize("budget", [0.0, 1.0])
def test_a_compiler_does_not_recompute_a_call_that_writes(stateful, backend, budget):
    def block(x, state):
        return stateful.cell(x, torch.ones(1), state).square()

    def program(x, state):
        return checkpoint(block, x, state, use_reentrant=False) if budget else block(x, state)

    x, state = leaf(1), torch.full([1], 2.0)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        compiled(program, backend)(x, state).backward()
    assert (x.grad.item(), state.item()) == (2 * (1 + 2), 3)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_new_value_is_refused_after_it_leaves_a_checkpoint(stateful, reentrant):
    def run(x, state):
        if reentrant:
            return checkpoint(stateful.cell, x, torch.ones(1), state, use_reentrant=True)
        return checkpoint(lambda x: stateful.cell(x, torch.ones(1), state), x, use_reentrant=False)

    x, state = leaf(1), torch.ones(1)
    for _ in range(2):
        run(x, state).backward()
    assert (x.grad.item(), state.item(), state.requires_grad) == (2, 3, False)
    for use in (lambda y: y * state, lambda y: run(y, state)):
        with pytest.raises(TypeError, match=NEW_VALUE):
            use(run(x, state)).backward()


def test_a_memory_budget_does_not_recompute_a_chain_of_writes(stateful):
    def program(x, state):
        first, second = (stateful.cell(x, torch.ones(1), state.detach()) for _ in range(2))
        return torch.cat([first, second]).square().sum()

    x, state = leaf(1), torch.full([1], 2.0)
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        compiled(program)(x, state).backward()
    assert (x.grad.item(), state.item()) == (2 * 3 + 2 * 4, 4)


def test_a_new_value_is_refused_after_it_leaves_a_compiled_graph(stateful):
    def makes_state(x):
        state = x.new_ones(1)
        return stateful.step(x, x.new_ones(1), state), state

    x, given = leaf(1), torch.ones(1)
    y = compiled(lambda x, state: stateful.step(x, x.new_ones(1), state))(x, given)
    for output, state in [(y, given), compiled(makes_state)(x)]:
        with pytest.raises(TypeError, match=NEW_VALUE):
            (output * state).backward()


def test_buffers_stay_usable_after_a_pass_with_no_backward(stateful):
    layer, x, w = torch.nn.Module(), leaf(1), torch.full([1], 3.0)
    layer.register_buffer("state", torch.zeros(1))
    stateful.step(x, w, layer.state)
    stored = io.BytesIO()
    torch.save(layer.state, stored)
    stored.seek(0)
    for each in (copy.deepcopy(layer).state, layer.state_dict()["state"], torch.load(stored)):
        assert (each.item(), each.requires_grad, vars(each)) == (1, False, {})
    assert layer.state.numpy().tolist() == [1]
    layer.state.copy_(torch.full([1], 4.0)).mul_(0.5)
    layer.double().float()
    stateful.plus(w, w, out=layer.state)
    stateful.step(x, w, layer.state).backward()
    assert (x.grad.item(), layer.state.item(), layer.state.requires_grad) == (3, 7, False)


def test_a_module_is_exported_after_a_pass_with_no_backward(stateful):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return stateful.step(x * self.bias, x, self.state)

    layer, x = Layer(1, 1), torch.full([1], 3.0)
    layer.register_buffer("state", torch.zeros(1))
    wanted = layer(x)
    assert torch.export.export(layer, (x,)).module()(x) == wanted


def test_calls_without_a_backward_pass_do_not_pile_up(stateful):
    x, state = leaf(1), torch.zeros(1)
    first = weakref.ref(x)
    for _ in range(2):
        stateful.step(x, torch.ones(1), state)
        x = leaf(1)
    gc.collect()
    assert (first(), state.item()) == (None, 2)


@pytest.mark.parametrize("direct", [False, True])
def test_an_object_may_not_change_before_the_backward_pass(stateful, direct):
    """With `like=`, a call takes the general way into autograd."""
    x = leaf(1)
    more = {} if direct else {"like": x.detach()}
    for make, factor in [
        (lambda gain: (gain.amplify(x, **more), gain), 2),
        (lambda gain: (gain.doubled(x, **more), gain), 4),
        (lambda gain: (gain.counted(x, **more), gain), 2),
        (lambda _: stateful.tripled(x, **more), 3),
    ]:
        y, gain = make(stateful.gain(2))
        assert torch.autograd.grad(y, x, retain_graph=True)[0].item() == factor
        gain.put(7)
        with pytest.raises(RuntimeError, match="needs gain, which an op has changed"):
            y.backward()
        y, gain = make(stateful.gain(2))
        gain.close()
        with pytest.raises(ValueError, match="closed"):
            y.backward()


def test_a_gradient_op_may_write_its_object(stateful):
    gain, x = stateful.gain(2), leaf(1)
    gain.counted(gain.amplify(gain.counted(x))).backward()
    assert (x.grad.item(), gain.put(0)) == (8, 2)


def test_a_list_may_change_before_the_backward_pass(stateful, wrap):
    for kind in (list, type("Factors", (list,), {})):
        x, by = leaf(1, 1), kind([2.0, 3.0])
        y = wrap(stateful.weigh)(x, by)
        by[0] = 7.0
        y.sum().backward()
        assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_a_compiled_input_may_come_to_overlap_a_written_one(stateful, backend, dynamic):
    def program(add, y, x, late):
        doubled = x * 2
        add(y, doubled)
        return doubled + x + 10 * late

    run = compiled(lambda *args: program(stateful.add_, *args), backend, dynamic=dynamic)
    for x_start, late_start in [(None, None), (1, None), (2, None), (None, 1), (None, None)]:
        results = []
        for function in (run, lambda *args: program(torch.Tensor.add_, *args)):
            flat, spare = torch.arange(8.0), [torch.arange(8.0)[1:5] for _ in range(2)]
            starts = zip((x_start, late_start), spare, strict=True)
            reads = [other if at is None else flat[at : at + 4] for at, other in starts]
            results.append((function(flat[:4], *reads).tolist(), flat.tolist()))
        assert results[0] == results[1], (x_start, late_start)


def test_inductor_reads_an_old_value_before_it_is_written(stateful):
    def program(y):
        doubled = y * 2
        stateful.add_(y, doubled)
        return doubled + y

    assert compiled(program, "inductor")(torch.tensor([1.0, 2])).tolist() == [5, 10]


def test_an_overlap_that_torch_cannot_see_is_refused(stateful):
    run, flat = compiled(lambda y, x: (stateful.add_(y, x * 2), x + 1)[1]), torch.ones(3)
    run(torch.ones(2), torch.ones(2))
    with pytest.raises(Exception, match="y is written, and overlaps another input"):
        run(flat[:2], torch.from_numpy(flat.numpy()[1:]))
    assert flat.tolist() == [1, 1, 1]


@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_a_written_list_may_have_a_list_result(stateful, wrap, backend):
    drain, xs = wrap(stateful.drain), [torch.ones(1), torch.full([1], 2.0)]
    old = compiled(lambda xs: drain(xs), backend)(xs)
    assert [it.item() for it in (*old, *xs)] == [1, 2, 0, 0]
