"""A subclass's `__torch_function__` sees each call, and its memory is guarded as any tensor's."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402


class Tagged(torch.Tensor):
    pass


class Weight(torch.nn.Parameter):
    """Like `Parameter`, it has no `__torch_function__`."""


class Halved(torch.Tensor):
    """Stores half of each value, as a scaled or packed tensor does."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        def decoded(it):
            return it * 2 if isinstance(it, cls) and function.__name__ != "__get__" else it

        with torch._C.DisableTorchFunctionSubclass():
            return function(*map(decoded, args), **kwargs or {})


@pytest.fixture(params=["Tagged", "Weight"])
def subclassed(request):
    if request.param == "Tagged":
        return lambda tensor: tensor.as_subclass(Tagged)
    return lambda tensor: Weight(tensor, requires_grad=False)


def test_a_subclass_decides_what_its_memory_means(stateful, wrap):
    three = torch.tensor([1.5]).as_subclass(Halved)
    assert wrap(stateful.plus)(three, torch.ones(1)).item() == 4
    assert stateful.gain(2).amplify(three).item() == 6
    for _ in range(3):  # later calls take a shortcut to autograd
        x = torch.ones(1, requires_grad=True)
        y = wrap(stateful.observe)(x, three, torch.zeros(1))
        assert torch.autograd.grad(y, x)[0].item() == 3


def test_outputs_keep_the_subclass(stateful, wrap):
    x = torch.ones(1).as_subclass(Tagged)
    with torch.device("cpu"):  # which is a mode that sees every function
        assert type(wrap(stateful.plus)(torch.ones(1), x)) is Tagged
    (old,) = wrap(stateful.drain)([x.clone()])
    assert (type(old), old.item()) == (Tagged, 1)
    several = stateful.tripled(x)
    assert (type(several.y), several.y.item(), several.gain.closed) == (Tagged, 3, False)


def test_out_and_other_kinds_of_array_work_beside_a_subclass(stateful, subclassed):
    out = subclassed(torch.zeros(1))
    assert stateful.plus(subclassed(torch.ones(1)), np.ones(1, "float32"), out=out) is out
    assert out.item() == 2


def test_the_new_value_of_a_subclass_is_not_taken_for_a_constant(stateful, wrap, subclassed):
    x, state = torch.ones(1, requires_grad=True), subclassed(torch.ones(1))
    wrap(stateful.step)(x, torch.full([1], 3.0), state).backward()
    assert (x.grad.item(), state.item(), state.requires_grad) == (3, 2, False)
    y = wrap(stateful.step)(x, torch.ones(1), state)
    with pytest.raises(TypeError, match="new value of state.* is being differentiated"):
        (y + state).backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_writes_a_subclass_once(stateful, wrap, subclassed, reentrant):
    x, count = torch.ones(1, requires_grad=True), subclassed(torch.ones(1))

    def block(x):
        wrap(stateful.add_)(count, torch.ones(1))
        return x * count.clone()

    checkpoint(block, x, use_reentrant=reentrant).backward()
    assert (x.grad.item(), count.item()) == (2, 2)


def test_a_saved_subclass_is_copied_if_the_call_overwrites_it(stateful, wrap, subclassed):
    x, w = torch.ones(2, requires_grad=True), torch.full([3], 3.0)
    alias = subclassed(torch.from_numpy(w.numpy()[:2]))
    wrap(stateful.step)(x, subclassed(w[1:]), alias).sum().backward()
    assert (x.grad.tolist(), w.tolist()) == ([3, 3], [4, 4, 3])


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_graph_notices_when_subclasses_start_to_overlap(stateful):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def program(total, other):
        stateful.add_(total, torch.ones(2))
        return other * 1

    def weights(*tensors):
        return (Weight(it, requires_grad=False) for it in tensors)

    assert program(*weights(torch.zeros(2), torch.zeros(2))).tolist() == [0, 0]
    shared = torch.zeros(2)
    with pytest.raises(Exception, match="overlaps another input"):
        program(*weights(shared, torch.from_numpy(shared.numpy())))
