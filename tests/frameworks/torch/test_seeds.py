"""Each spelling of a seed draws as it should under torch's transforms, or is refused."""

import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.filterwarnings("ignore:`torch.jit"),
]
GENERATORS = {
    "torch": lambda: torch.Generator().manual_seed(0),
    "Generator": lambda: np.random.default_rng(0),
    "RandomState": lambda: np.random.RandomState(0),
    "Random": lambda: random.Random(0),
}
FIVES = [np.int64(5), np.uint8(5), np.array(5), np.array([5]), torch.tensor(5), torch.tensor([5])]


@pytest.fixture(params=GENERATORS)
def make(request):
    return GENERATORS[request.param]


def ones(*shape):
    return torch.ones(*shape, 62, requires_grad=True)


def exported(function, x):
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, x: function(x)})
    return torch.export.export(module(), (x,)).module()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_nothing(stateful, wrap, make, reentrant):
    drop = wrap(stateful.drop)

    def train(wrapped):
        shared, found = make(), []

        def inner(x):
            return drop(x, seed=shared) * x

        def block(x):
            own, constant = make(), drop(torch.ones(62), seed=shared)
            return wrapped(inner, x) + 4 * drop(x, seed=own) * x + 16 * constant * x * x

        for _ in range(2):
            x = ones()
            y = wrapped(block, x) + wrapped(block, x)
            for _ in range(2):
                y.sum().backward(retain_graph=True)
            assert torch.equal(x.grad, 4 * y)
            found.append(y.tolist())
        return found

    plain = train(lambda function, x: function(x))
    assert plain[0] != plain[1]
    assert train(lambda function, x: checkpoint(function, x, use_reentrant=reentrant)) == plain


def test_a_draw_that_was_not_seen_cannot_be_repeated(stateful):
    seeds = iter([1, np.random.default_rng(0)])
    y = checkpoint(lambda x: stateful.drop(x, seed=next(seeds)), ones(), use_reentrant=False)
    with pytest.raises(RuntimeError, match="recompute the op with another draw"):
        y.sum().backward()


def test_generators_obey_vmap(stateful, wrap, make):
    generator = make()

    def drop(x):
        return wrap(stateful.drop)(x, seed=generator)

    same, different = (torch.vmap(drop, randomness=it) for it in ("same", "different"))
    assert torch.equal(*same(ones(2)))
    assert len(torch.cat([different(ones(2)), different(ones(2))]).unique(dim=0)) == 4
    nested = torch.vmap(same, randomness="different")(ones(2, 2))
    assert torch.equal(nested[:, 0], nested[:, 1]) and not torch.equal(*nested)
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(drop)(ones(2))
    x = ones(2)
    y = checkpoint(different, x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_func_grad_draws_what_a_plain_call_does(stateful, make):
    found = torch.func.grad(lambda x: stateful.drop(x, seed=make()).sum())(torch.ones(62))
    assert found.tolist() == stateful.drop(np.ones(62, "f"), seed=make()).tolist()


TRACERS = {
    "export": exported,
    "make_fx": lambda function, x: make_fx(function)(x),
    "jit.trace": lambda function, x: torch.jit.trace(function, x, check_trace=False),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_program_does_not_keep_one_draw(stateful, wrap, make, tracer):
    drop, generator, x = wrap(stateful.drop), make(), torch.ones(62)
    is_kept = isinstance(generator, torch.Generator) and tracer != "export"
    if is_kept and tracer == "make_fx" and torch.__version__ < "2.11":
        with pytest.raises(NotImplementedError, match="Generator"):
            TRACERS[tracer](lambda x: drop(x, seed=generator), x)
    elif is_kept:
        program = TRACERS[tracer](lambda x: drop(x, seed=generator), x)
        assert not torch.equal(program(x), program(x))
    else:
        with pytest.raises(TypeError, match="seed would be drawn only once"):
            TRACERS[tracer](lambda x: drop(x, seed=generator), x)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_program_does_not_keep_a_draw_on_other_arrays(stateful, sample, tracer):
    def check(op):
        with pytest.raises(TypeError, match="x must be a tensor here, not ndarray"):
            TRACERS[tracer](lambda x: x * torch.from_numpy(op(np.ones(1, "f"))), torch.ones(1))
        program = TRACERS[tracer](lambda x: op(x), torch.ones(1))
        assert len({program(torch.ones(1)).item() for _ in range(40)}) > 1

    check(stateful.drop), check(sample.ticket)


def test_a_compiled_function_draws_from_its_generator(stateful, wrap, make):
    drop, generator, twin, x = wrap(stateful.drop), make(), make(), ones()
    run = torch.compile(lambda x: drop(x + 0, seed=generator), backend="aot_eager")
    for _ in range(2):
        assert torch.equal(run(x), stateful.drop(x, seed=twin))


@pytest.mark.parametrize("how", ["plain", "grad", "vmap", "meta", "export", "compile"])
def test_every_spelling_of_a_number(stateful, wrap, how):
    drop, x = wrap(stateful.drop), torch.ones(4)
    run = {
        "plain": lambda function: function(x),
        "grad": lambda function: function(x.clone().requires_grad_()),
        "vmap": lambda function: torch.vmap(function)(x[None])[0],
        "meta": lambda function: function(x.to("meta")),
        "export": lambda function: exported(function, x)(x),
        "compile": lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")(x),
    }[how]
    found = run(lambda x: torch.stack([drop(x, seed=seed) for seed in FIVES]))
    assert found.shape == (6, 4) if how == "meta" else found.tolist() == [[1, 0, 1, 0]] * 6


def test_seeds_of_other_libraries(stateful, wrap):
    jax, x = pytest.importorskip("jax"), np.ones(62, "f")
    wanted = stateful.drop(jax.numpy.asarray(x), seed=jax.random.key(3)).tolist()
    for tensor in (torch.ones(62), ones()):
        assert wrap(stateful.drop)(tensor, seed=jax.random.key(3)).tolist() == wanted
    assert stateful.drop(x[:4], seed=torch.tensor(5)).tolist() == [1, 0, 1, 0]


def test_what_is_no_seed(stateful):
    for x in (torch.ones(4), ones()):
        for seed in (True, 0.5, np.ones(1), np.ones(2, int), torch.ones(1), torch.ones(2).long()):
            with pytest.raises((TypeError, ValueError), match="seed"):
                stateful.drop(x, seed=seed)


def test_a_seed_array_may_not_change_unseen(stateful):
    x, array, tensor = torch.ones(4, requires_grad=True), np.array([5]), torch.tensor([5])
    first, second = stateful.drop(x, seed=array), stateful.drop(x, seed=tensor)
    array += 1
    tensor += 1
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [1, 0, 1, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.sum().backward()


@pytest.mark.parametrize("budget", [0.0, 0.3])
@pytest.mark.parametrize("name", ["ticket", "stamp_", "drop"])
def test_a_memory_budget_does_not_draw_again(stateful, sample, name, budget):
    op, size = (stateful.drop, 62) if name == "drop" else (getattr(sample, name), 1)
    w = torch.ones(size, requires_grad=True)
    run = torch.compile(
        lambda w, x: w * op(x + 1), fullgraph=True, backend="aot_eager_decomp_partition"
    )
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = run(w, torch.zeros(size))
        y.sum().backward()
    assert torch.equal(w.grad, y)


@pytest.mark.gpu
def test_a_cuda_graph_does_not_keep_one_draw(stateful, sample, make):
    """The refusal comes before any kernel is chosen, so the ops need none for a GPU."""
    x, filler = torch.ones(62, device="cuda"), torch.ones(1, device="cuda")
    for call in (lambda: stateful.drop(x, seed=make()), lambda: sample.ticket(torch.ones(1))):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            filler.add_(1)  # torch warns of an empty graph
            with pytest.raises(RuntimeError, match="repeated at each replay of the CUDA graph"):
                call()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", [None, *GENERATORS])
def test_checkpointing_repeats_a_draw_on_numpy_arrays(stateful, kind, reentrant):
    seed = kind and GENERATORS[kind]()

    def block(x):
        mask = stateful.drop(np.ones(62, "float32"), seed=seed)
        return (x * torch.as_tensor(mask)) ** 2

    masks = []
    for x in (ones(), ones()):
        y = checkpoint(block, x, use_reentrant=reentrant)
        y.sum().backward()
        assert torch.equal(x.grad, 2 * y)
        masks.append(y.tolist())
    assert masks[0] != masks[1]
