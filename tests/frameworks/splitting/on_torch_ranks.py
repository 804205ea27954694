"""Tests that every rank of a process group runs in step. test_torch.py starts the ranks."""

import contextlib
import datetime
import itertools
import os

import pytest
import torch
import torch.distributed as dist
from frameworks.differential import sharded
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication
from torch.testing import assert_close

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
WHOLE, PARTIAL = Replicate(), Partial()

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
X, W, BIAS, CUBE = torch.randn(5, 6), torch.randn(3, 6), torch.randn(3), torch.randn(3, 5, 6)
torch.manual_seed(RANK)


@pytest.fixture(scope="module")
def mesh():
    """One axis for two ranks, and two for four."""
    store = dist.FileStore(os.environ["STORE"], RANKS)
    limit = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=RANKS, timeout=limit)
    yield init_device_mesh("cpu", (2,) * (RANKS // 2))
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture
def put(mesh):
    def put(tensor, *placements, grad=False):
        """The last placement also serves the rest of the mesh's axes."""
        placements = (*placements, *(placements or [WHOLE])[-1:] * mesh.ndim)[: mesh.ndim]
        stored = [WHOLE if each == PARTIAL else each for each in placements]
        local = distribute_tensor(tensor.clone(), mesh, stored, src_data_rank=None).to_local()
        for each, index in zip(placements, mesh.get_coordinate(), strict=True):
            local = local * (0.25, 0.75)[index] if each == PARTIAL else local
        layout = {"shape": tensor.shape, "stride": tensor.contiguous().stride()}
        return DTensor.from_local(local, mesh, placements, **layout).requires_grad_(grad)

    return put


@contextlib.contextmanager
def collectives(expected):
    with CommDebugMode() as counter:
        yield
    assert counter.get_total_counts() == expected


def same(found, wanted):
    assert_close(found.full_tensor(), wanted)


def dense(x, w, bias=0):
    return torch.tanh(x @ w.T + bias)


def test_training_on_shards_of_a_batch_equals_training_in_one_process(ops, put, mesh, wrap):
    start = X[0], W, BIAS
    ours = [put(it, grad=True) for it in start]
    theirs = [it.clone().requires_grad_() for it in start]
    x, target = put(X, Shard(0)), put(X[:, :3], Shard(0))
    for _ in range(3):
        with collectives(0):
            y = wrap(ops.dense)(wrap(ops.times)(x, ours[0]), *ours[1:])
            found = torch.autograd.grad(y, ours, 2 * (y - target))
        loss = ((dense(X * theirs[0], *theirs[1:]) - X[:, :3]) ** 2).sum()
        wanted = torch.autograd.grad(loss, theirs)
        with torch.no_grad():
            with collectives(len(ours) * mesh.ndim):
                found = [it.redistribute(placements=[WHOLE] * mesh.ndim) for it in found]
            for weight, gradient in zip((*ours, *theirs), (*found, *wanted), strict=True):
                weight -= 0.1 * gradient
    for weight, reference in zip(ours, theirs, strict=True):
        same(weight, reference)


def layouts(mesh, tensor, partial=True):
    choices = [WHOLE, *map(Shard, range(tensor.ndim)), *[PARTIAL] * partial]
    return list(itertools.product(choices, repeat=mesh.ndim))


@pytest.mark.parametrize(
    ("name", "reference", "inputs"),
    [
        ("times", torch.mul, (X, X[0])),
        ("times", torch.mul, (X[:, :1], X[:1])),
        ("times", torch.mul, (X[:1], X[0, 0])),
        ("dense", dense, (CUBE, W)),
        ("dense", dense, (X[:1], W)),
        ("shift", lambda x, by: x + by[:, None], (X, X[:, 0])),
        ("center", lambda x: x - x.mean(), (X,)),
    ],
)
def test_any_placements_give_the_same_values_and_gradients(ops, put, mesh, name, reference, inputs):
    plain = [it.clone().requires_grad_() for it in inputs]
    wanted = reference(*plain)
    d_y = wanted.detach().cos()
    gradients = torch.autograd.grad(wanted, plain, d_y)
    every = list(itertools.product(*(layouts(mesh, it) for it in inputs)))
    cotangents = itertools.cycle(layouts(mesh, d_y)[::-1])
    for placements in every[:: 1 if mesh.ndim == 1 else 11]:
        given = [put(it, *own, grad=True) for it, own in zip(inputs, placements, strict=True)]
        y = getattr(ops, name)(*given)
        same(y, wanted)
        found = torch.autograd.grad(y, given, put(d_y, *next(cotangents)))
        for each, gradient in zip(found, gradients, strict=True):
            same(each, gradient)


def test_batch_axes_stay_sharded(ops, put):
    x = put(CUBE, Shard(1), Shard(2))
    with collectives(0):
        sums, total = ops.running(x)
        whole, rest = ops.parts(x, out=(None, False))
        picked = ops.pick(None, x, ops.pick(x, None, 2.0))
        flipped = ops.flip(put(CUBE, Shard(1), Shard(0)))
    doubled = ops.factor(2).apply(x)
    assert (
        sums.placements == whole.placements == doubled.placements == x.placements and rest is None
    )
    assert total.placements == (Shard(0), Shard(1))[: len(x.placements)]
    same(sums, CUBE.cumsum(0))
    same(total, CUBE.sum(0))
    same(picked, -2 * CUBE * CUBE)
    same(flipped, CUBE.flip(2))
    same(doubled, 2 * CUBE)


def test_the_strided_shards_of_fsdp_stay_where_they_are(ops, put, mesh):
    from torch.distributed.tensor.placement_types import _StridedShard

    placements = [_StridedShard(0, split_factor=2), Shard(0)][: mesh.ndim]
    x = DTensor.from_local(X[:4] + RANK, mesh, placements)
    with collectives(0):
        ops.scale_(x, ops.times(x, 2))
    assert_close(x.to_local(), 2 * (X[:4] + RANK) ** 2)
    if mesh.ndim == 2:  # torch 2.10 cannot gather a strided shard alone
        same(ops.center(x), x.full_tensor() - x.full_tensor().mean())


def test_what_depends_on_the_whole_batch_is_gathered(ops, put):
    x = put(X, Shard(0), grad=True)
    same(torch.autograd.grad(ops.balance(x), x, x.detach())[0], X - X.mean())
    x = x.detach()
    same(ops.negate_many(x), -X)
    same(ops.tiled(x), X[..., None].expand(5, 6, 30))
    found, count = ops.positive(x)
    same(found, X[X > 0])
    assert count == (X > 0).sum()
    same(ops.doubled([put(W, PARTIAL), x])[1], 2 * X)
    for counter in (torch.zeros(1), put(torch.zeros(1)), put(torch.zeros(1), Shard(0))):
        ops.counted(x, counter)
        assert (counter.full_tensor() if isinstance(counter, DTensor) else counter) == X.numel()


def test_second_derivatives_sum_over_the_shards_too(ops, put):
    def curvature(times, x, row, ones):
        (slope,) = torch.autograd.grad(times(times(x, row), row), row, ones, create_graph=True)
        return torch.autograd.grad((slope * slope).sum(), (x, row))

    given = put(X, Shard(0), grad=True), put(W[0], grad=True), put(torch.ones_like(X), Shard(0))
    plain = X.clone().requires_grad_(), W[0].clone().requires_grad_(), torch.ones_like(X)
    pairs = zip(curvature(ops.times, *given), curvature(torch.mul, *plain), strict=True)
    for found, wanted in pairs:
        same(found, wanted)


def test_written_tensors_keep_their_placements(ops, put, mesh, wrap):
    for placements in layouts(mesh, X):
        x, out = put(X, *placements), put(X, *placements)
        wrap(ops.scale_)(x, put(W[0], Shard(0)))
        assert ops.times(put(X, Shard(1)), 3, out=out) is out
        assert x.placements == out.placements == placements
        same(x, X * W[0])
        same(out, 3 * X)
    x = put(X, Shard(0))
    with collectives(0):
        wrap(ops.scale_)(x, 2)


@pytest.mark.parametrize("written", ["x", "y"])
@pytest.mark.parametrize("write", ["torch", "op"])
def test_autograd_notices_a_write_to_a_saved_tensor(ops, put, written, write):
    x = put(X, Shard(0))
    y = ops.dense(x, put(W, grad=True))
    with torch.no_grad():
        (torch.Tensor.mul_ if write == "torch" else ops.scale_)({"x": x, "y": y}[written], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_all_ranks_use_one_seed_for_the_whole_array(ops, put, wrap):
    ones = torch.ones(4, 6)
    same(wrap(ops.dropout)(put(ones, Shard(0)), seed=7), ops.dropout(ones, seed=7))
    drawn = wrap(ops.dropout)(put(ones, Shard(0))).to_local()
    everyone = [torch.empty_like(drawn) for _ in range(RANKS)]
    dist.all_gather(everyone, drawn)
    assert all(torch.equal(drawn, it) for it in everyone) and len(drawn.unique()) == 24
    with pytest.raises(TypeError, match="PFO_RANDOM"):
        wrap(ops.noisy)(put(ones))


def test_a_call_is_checked_as_a_whole(ops, put):
    with pytest.raises(ValueError, match="broadcast"):
        ops.times(put(torch.ones(4), Shard(0)), put(torch.ones(2)))
    with pytest.raises(TypeError, match="float32"):
        ops.times(put(X), put(X.float()))
    with pytest.raises(TypeError, match="requires grad"):
        ops.flip(put(X, grad=True))
    with pytest.raises(TypeError, match="is written, but requires grad"):
        ops.scale_(put(X, grad=True), 2)
    with pytest.raises(TypeError, match="must be a DTensor"):
        ops.times(put(X), 2, out=X.clone())
    both = put(X, Shard(0))
    with pytest.raises(ValueError, match="overlap"):
        ops.times_backward(put(X), 2, 3, out=(both, both))


def test_a_plain_tensor_is_taken_for_replicated_only_where_torch_would(ops, put):
    x, row = put(X, Shard(0), Shard(1)), W[0].clone().requires_grad_()
    with pytest.raises(TypeError, match="a is a plain tensor"):
        ops.times(row, x)
    with implicit_replication():
        ops.times(row, x).sum().backward()
    assert_close(row.grad, X.sum(0))
    one = torch.tensor(2.0, requires_grad=True)
    ops.times(one, x).sum().backward()
    assert_close(one.grad, X.sum())


def test_torch_func(ops, put):
    x = put(X, Shard(0))
    found = torch.func.grad(lambda w: ops.dense(x, w).sum())(put(W))
    same(found, torch.func.grad(lambda w: dense(X, w).sum())(W))
    same(torch.vmap(ops.center)(x), X - X.mean(1, keepdim=True))
    with collectives(0):
        doubled = torch.vmap(lambda row: ops.times(row, 2))(x)
    same(doubled, 2 * X)


def test_inference_mode_and_checkpointing(ops, put, wrap):
    with torch.inference_mode(), collectives(0):
        y = wrap(ops.dense)(put(X, Shard(0)), put(W))
    same(y, dense(X, W))
    w, plain = put(W, grad=True), W.clone().requires_grad_()
    y = torch.utils.checkpoint.checkpoint(wrap(ops.dense), put(X, Shard(0)), w, use_reentrant=False)
    y.sum().backward()
    same(w.grad, torch.autograd.grad(dense(X, plain).sum(), plain)[0])


@pytest.mark.skipif(torch.__version__ < "2.11", reason="it cannot compile a write to a DTensor")
def test_compiled(ops, put, fresh_compiler):
    @torch.compile(backend=os.environ.get("BACKEND", "aot_eager"), fullgraph=True)
    def step(x, w, state, factor):
        ops.scale_(state, 2)
        mixed = ops.add(x.detach(), 1, factor)
        return ops.center(ops.dense(ops.times(x, 3), w)), mixed, ops.dropout(mixed, seed=1)

    for rows, factor in ((4, 0.5), (8, 1.5)):
        data = torch.cat([X, X])[:rows]
        x, w, state = put(data, Shard(0), grad=True), put(W, grad=True), put(data, Shard(0))
        plain = data.clone().requires_grad_(), W.clone().requires_grad_()
        y, mixed, dropped = step(x, w, state, factor)
        wanted = dense(3 * plain[0], plain[1])
        wanted = wanted - wanted.mean()
        same(y, wanted)
        same(state, 2 * data)
        same(mixed, data + factor)
        same(dropped, ops.dropout(data + factor, seed=1))
        assert mixed.placements == x.placements
        found = torch.autograd.grad((y * y).sum(), (x, w))
        for pair in zip(found, torch.autograd.grad((wanted * wanted).sum(), plain), strict=True):
            same(*pair)


def test_libquant_fine_tunes_on_shards(quant, put):
    weight = quant.quantize_q8_0(torch.linspace(-1, 1, 96).reshape(3, 32).float())
    data = torch.linspace(-2, 2, 160).reshape(5, 32).float()
    given = put(data, Shard(0), grad=True), put(weight), put(BIAS.float(), grad=True)
    with collectives(0):
        y = quant.linear_q8_0(quant.fake_quantize(given[0], 0.25), *given[1:])
        d_x, d_bias = torch.autograd.grad(y, given[::2], torch.ones_like(y))
    decoded = quant.dequantize_q8_0(weight)
    same(y, (data * 4).round() / 4 @ decoded.T + BIAS.float())
    same(d_x, decoded.sum(0).expand(5, 32))
    same(d_bias, torch.full((3,), 5.0).float())


def test_drawn_programs_agree_with_torch_in_one_process(ops, put, mesh):
    def placements(layout):
        return [WHOLE if axis is None else Shard(axis) for axis in layout][: mesh.ndim]

    def results(program, ops, move, tensors):
        made = program.run(ops, move, *tensors)
        whole = [it.full_tensor() if isinstance(it, DTensor) else it for it in made]
        found = torch.autograd.grad(sharded.loss(whole), tensors, allow_unused=True)
        used = [it.full_tensor() if isinstance(it, DTensor) else it for it in found]
        return [it.detach().numpy() for it in (*whole, *used) if it is not None]

    def move(tensor, layout):
        return tensor.redistribute(placements=placements(layout))

    for program in map(sharded.draw, range(int(os.environ.get("PROGRAMS", 30)))):
        plain = [torch.tensor(it, requires_grad=True) for it in program.inputs()]
        pairs = zip(plain, program.layouts, strict=True)
        given = [put(it.detach(), *placements(layout), grad=True) for it, layout in pairs]
        wanted = results(program, sharded.references(torch), lambda it, _: it, plain)
        sharded.compare(program, results(program, vars(ops), move, given), wanted)


def test_libquants_cells_run_on_shards(quant, put):
    def step(xg, hg, c, bias):
        h_next, c_next, _ = quant.lstm_cell(xg, hg, c, bias, bits=32)
        return torch.autograd.grad((h_next, c_next), (xg, bias), (c, c))

    gates, bias = torch.cat([X, X.cos()], 1), torch.linspace(-1, 1, 12)
    given = put(gates, Shard(0), grad=True), put(gates, Shard(0)), put(X[:, :3], Shard(0))
    with collectives(0):
        found = step(*given, put(bias, grad=True))
    wanted = step(gates.clone().requires_grad_(), gates, X[:, :3], bias.requires_grad_())
    for pair in zip(found, wanted, strict=True):
        same(*pair)
