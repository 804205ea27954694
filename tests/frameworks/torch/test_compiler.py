"""Programs on which torch's compiler, left to itself, gives a wrong answer or none."""

import pytest

import pyffiops

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

pytestmark = pytest.mark.usefixtures("fresh_compiler")
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


def compiled(program, backend="aot_eager", **options):
    return torch.compile(program, fullgraph=True, backend=backend, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_calls_are_not_merged_dropped_or_reordered(sample, backend):
    def program(w, x, a, b):
        first, _, third = sample.ticket(x), sample.ticket(x), sample.ticket(x)
        return (
            w * third - w * first,
            sample.stamp_(a.clone()),
            sample.stamp_(a.clone()),
            sample.stamp_(b),
        )

    w, b = torch.ones(1, requires_grad=True), torch.zeros(1)
    gap, *stamps = compiled(program, backend)(w, torch.zeros(1), torch.zeros(1), b)
    gap.backward()
    assert (gap.item(), w.grad.item()) == (2, 2)
    assert [(stamp - b).item() for stamp in stamps] == [-2, -1, 0]


@pytest.mark.parametrize("name", ["ticket", "stamp_"])
def test_compiled_checkpointing_keeps_the_forward_draw(sample, name):
    def block(w, x):
        return w * getattr(sample, name)(x + 0)

    w = torch.ones(1, requires_grad=True)
    y = compiled(lambda w, x: checkpoint(block, w, x, use_reentrant=False))(w, torch.zeros(1))
    y.backward()
    assert w.grad == y


@pytest.mark.parametrize("reentrant", [False, True])
def test_eager_checkpointing_refuses_to_draw_again(sample, wrap, reentrant):
    w, x = torch.ones(1, requires_grad=True), torch.zeros(1)
    for _ in range(2):  # a repeated call takes a shorter way
        y = checkpoint(lambda w: w * wrap(sample.ticket)(x), w, use_reentrant=reentrant)
        with pytest.raises(RuntimeError, match="recompute it with another draw"):
            y.backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_backward_pass_may_draw(sample, reentrant):
    def block(w):
        y = w * 2
        if y.requires_grad:
            y.register_hook(lambda d_y: sample.ticket(d_y) - sample.ticket(d_y))
        return y * y

    w = torch.ones(1, requires_grad=True)
    checkpoint(block, w, use_reentrant=reentrant).backward()
    assert w.grad.item() == -2


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_does_not_merge_random_calls(sample):
    x = torch.zeros(1)
    gap = torch.jit.trace(lambda x: sample.ticket(x) - sample.ticket(x), x, check_trace=False)
    assert [gap(x).item() for _ in range(3)] == [-1] * 3


def test_vmap_obeys_its_randomness(sample, wrap):
    ticket, xs, x = wrap(sample.ticket), torch.zeros(3, 1), torch.zeros(1)
    draws = [ticket, lambda _: ticket(x), lambda _: sample.tickets(2, like=x).y, sample.stamp_]
    for draw in draws:
        assert torch.vmap(draw, randomness="different")(xs).unique().numel() == 3
        with pytest.raises(RuntimeError, match="randomness is 'error'"):
            torch.vmap(draw)(xs)
    assert torch.vmap(draws[1], randomness="same")(xs).unique().numel() == 1
    with pytest.raises(RuntimeError, match="cannot give batched inputs the same draw"):
        torch.vmap(ticket, randomness="same")(xs)
    inner = torch.vmap(draws[1], randomness="same")
    nested = compiled(torch.vmap(inner, randomness="different"))(torch.zeros(2, 3, 1))
    assert (nested - nested[0, 0]).squeeze().tolist() == [[0, 0, 0], [1, 1, 1]]


def test_vmap_writes_each_item(sample, wrap):
    state = torch.arange(4.0).double().reshape(2, 2)
    assert torch.vmap(wrap(sample.advance))(state).tolist() == [[0, 1], [2, 3]]
    assert state.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(RuntimeError, match="total is written for each item"):
        torch.vmap(lambda x: wrap(sample.tally)(x, state[0]))(state)


VIEWS = {
    "given": (lambda shift, *views: shift(list(views)), lambda flat, k: (flat[:k], flat[k:])),
    "sliced": (lambda shift, x: shift([x[:1], x[2:]]), lambda flat, k: (flat[k:],)),
    "rows": (lambda shift, x: shift([x.view(2, -1)[1]]), lambda flat, k: (flat[2 * k - 6 :],)),
}


@pytest.mark.parametrize(
    ("case", "backend", "dynamic"),
    [("given", "inductor", True), ("sliced", "aot_eager", True), ("rows", "aot_eager", False)],
)
def test_views_of_one_buffer_are_written_where_they_lie(sample, wrap, case, backend, dynamic):
    program, views = VIEWS[case]
    op = wrap(sample.shift_)
    run = compiled(lambda *xs: program(lambda xs: op(xs, 0.5), *xs), backend, dynamic=dynamic)
    for size, k in [(8, 3), (10, 4), (12, 5)]:
        found, wanted = torch.arange(float(size)), torch.arange(float(size))
        run(*views(found, k))
        program(lambda xs: [x.add_(0.5) for x in xs], *views(wanted, k))
        assert found.tolist() == wanted.tolist()


def test_outputs_may_be_views_that_begin_inside_a_buffer(sample):
    def program(x, out):
        sample.scale_all(2, [x, x], out=[out[:2], out[3:]])

    flat = torch.arange(7.0).double()
    compiled(program, "inductor", dynamic=True)(torch.tensor([10.0, 20]).double(), flat[2:])
    assert flat.tolist() == [0, 1, 20, 40, 4, 20, 40]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_list_that_is_written_may_be_empty(sample, backend):
    shift = pyffiops.to_torch(sample.shift_)
    assert compiled(lambda x: (shift([], 1.0), x)[1], backend)(torch.ones(1)).item() == 1


def test_a_plain_call_with_an_empty_list_is_compiled(sample):
    assert compiled(lambda x: (sample.shift_([], 1.0), x)[1])(torch.ones(1)).item() == 1


WRITERS = {
    "out": lambda ops, a, b: ops.scale_all(2, [a + 1, b + 1], out=[a, b]),
    "Mut and out": lambda ops, a, b: ops.advance(a, out=b),
    "views": lambda ops, a, b: ops.advance(a[:1], out=b[1:]),
    "after a write": lambda ops, a, b: ops.advance(a.add_(1), out=b),
    "Mut": lambda ops, a, b: ops.shift_([a, b], 1.0),
}


@pytest.mark.parametrize("case", WRITERS)
def test_inputs_that_come_to_overlap_are_refused_before_any_write(sample, case):
    dtype = torch.float32 if case == "Mut" else torch.float64
    program, flat = compiled(lambda a, b: WRITERS[case](sample, a, b)), torch.zeros(3, dtype=dtype)
    program(torch.zeros(2, dtype=dtype), torch.zeros(2, dtype=dtype))
    for a in (torch.from_numpy(flat.numpy()[1:]), flat[1:]):
        with pytest.raises(ValueError, match="are both written, but overlap"):
            program(a, flat[:2])
    assert flat.tolist() == [0, 0, 0]


@pytest.mark.parametrize("case", ["out", "Mut and out", "Mut"])
def test_meta_tensors_may_not_overlap(sample, case):
    x = torch.empty(4, dtype=torch.float32 if case == "Mut" else torch.float64, device="meta")
    WRITERS[case](sample, x[:2], x[2:])
    WRITERS[case](sample, x, torch.empty_like(x))
    for a, b in [(x, x), (x[:2], x[1:3])]:
        with pytest.raises(ValueError, match="are both written, but overlap"):
            WRITERS[case](sample, a, b)


def test_views_of_a_buffer_with_an_offset_may_not_overlap(sample):
    with pytest.raises(ValueError, match=r"xs\[0\] and xs\[1\] are both written"):
        compiled(lambda x: sample.shift_([x[:2], x[1:]], 1.0))(torch.zeros(5)[2:])


def test_a_compiled_write_to_a_saved_tensor_is_noticed(sample):
    def program(w, x):
        y = w * x
        sample.shift_([x], 1.0)
        return y

    with pytest.raises(Exception, match="modified by an inplace operation"):
        compiled(program)(torch.ones(1, requires_grad=True), torch.ones(1)).backward()


def test_compiled_checkpointing_writes_once(sample):
    x, total = torch.ones(1).double().requires_grad_(), torch.zeros(1).double()

    def block(x):
        return sample.tally(x, total) * x

    compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x).backward()
    assert (x.grad.item(), total.item()) == (4, 1)


def test_a_float_may_come_from_a_tensor(sample):
    program = compiled(lambda x, rate: sample.axpy(x, x, rate.item()))
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert [program(torch.ones(1), torch.tensor(rate)).item() for rate in (2.0, 4.0)] == [3, 5]


def test_a_float_is_not_taken_from_the_cache(quant, wrap):
    op, x = wrap(quant.fake_quantize), torch.tensor([1.3, 2.3, 3.3])
    program = compiled(lambda x, s: op(x * s, 2 * s), "inductor")
    for s in (0.5, 0.25, 0.1):
        torch.testing.assert_close(program(x, s), torch.tensor([2 * s, 2 * s, 4 * s]))


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_float_may_change_at_every_step(sample, backend, dynamic):
    def step(x, total, weights, rate):
        sample.shift_([weights], by=rate)
        return sample.tally(x, total, rate / 3)

    program, total = compiled(step, backend, dynamic=dynamic), torch.zeros(2).double()
    with torch._dynamo.config.patch(recompile_limit=2):
        for rate in [1 / n for n in range(3, 15)]:
            x, weights = torch.ones(2).double().requires_grad_(), torch.zeros(2)
            y = program(x, total, weights, rate)
            y.sum().backward()
            assert y.tolist() == x.grad.tolist() == [pytest.approx(rate / 3, rel=1e-15)] * 2
            assert weights.tolist() == [pytest.approx(rate)] * 2
    assert total.tolist() == [12, 12]


def test_lists_of_floats_and_floats_from_sizes_may_change(sample):
    program = compiled(lambda x, s: sample.name(x, reals=[s, 1 / x.shape[0]], limit=-s)[5:8:2])
    for rows in range(2, 14):
        found = program(torch.ones(rows, 2), rows / 8)
        assert found.tolist() == [pytest.approx(rows / 8 + 1 / rows), 1]


@pytest.mark.gpu
def test_a_cuda_graph_does_not_keep_a_changing_float(quant):
    program = torch.compile(lambda x, s: quant.fake_quantize(x + 0, s) + 0, mode="reduce-overhead")
    x = torch.full((4,), 10.0, device="cuda")
    for s in (3.0, 6.0, 7.0, 8.0, 9.0, 11.0):
        assert program(x, s).tolist() == [round(10 / s) * s] * 4


def test_compiling_does_not_read_the_table_of_modules(quant):
    """Dynamo would guard on it, and fail if it imported anything while it walked it."""
    guards = []

    def keep(entries):
        guards.extend(entry.name for entry in entries)
        return [True] * len(entries)

    options = {"backend": "eager", "fullgraph": True, "options": {"guard_filter_fn": keep}}
    assert torch.compile(lambda x: quant.quantize(x, 0.5), **options)(torch.ones(1)).tolist() == [2]
    assert guards and not [name for name in guards if ".modules" in name]
