"""A packed layer's `weight` behaves as that of a dense layer which holds the decoded matrix."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import linear
from torch.nn.utils import prune

from pyffiops import quant

KINDS = ["q4_0", "nf4", "fp8"]
X = torch.linspace(-1, 1, 128).reshape(2, 64)


def twins(name, device="cpu"):
    torch.manual_seed(0)
    dense = nn.Linear(64, 8, device=device)
    layer = quant.Linear.from_linear(dense, name)
    dense.weight, dense.bias = nn.Parameter(layer.dequantize(), False), copy.deepcopy(dense.bias)
    return layer, dense


def taken(data):
    parameter = nn.Parameter(torch.empty(0, device=data.device), False)
    parameter.data = data
    return parameter + 0


READS = [
    lambda w: torch.tensor([*w.shape, w.is_floating_point(), isinstance(w, nn.Parameter)]),
    lambda w: X.to(w) @ w.T,
    lambda w: linear(X.to(w.device), w),
    lambda w: w.data[2:5, ::3].t().reshape(-1),
    lambda w: torch.cat(w.chunk(2)[::-1]),
    lambda w: torch.linalg.norm(w + 1, dim=1),
    lambda w: w.to(torch.float64),
    lambda w: w.float().contiguous().view(torch.int32),
    lambda w: w[torch.tensor([7, 0])],
    lambda w: w.clone().zero_(),
    lambda w: torch.tensor([w.tolist()[1][2], w[3, 4].item(), float(f"{w[0, 0]:.3f}")]),
    lambda w: torch.tensor(np.asarray(w.cpu())),
    lambda w: torch.empty_like(w).copy_(w),
    lambda w: taken(w.data),
    lambda w: taken(w.detach().T[1:]),
    lambda w: torch.autocast(w.device.type)(linear)(X.to(w.device), w),
    lambda w: copy.deepcopy(w).add_(1),
    lambda w: pickle.loads(pickle.dumps(w)),
]


def assign(layer, name, value):
    setattr(layer, name, value)


WRITES = [
    lambda m: m.weight.mul_(2),
    lambda m: m.weight.data.add_(1e-3),
    lambda m: m.weight.detach().T[3].zero_(),
    lambda m: m.weight.split(3)[1].view(-1).fill_(2),
    lambda m: m.weight.float().to("cpu").contiguous().reshape(-1).neg_(),
    lambda m: m.weight.__setitem__((slice(2), 5), 9.0),
    lambda m: m.weight.data.__setitem__(m.weight > 0, 0),
    lambda m: torch.add(m.weight, 1, out=m.weight),
    lambda m: torch._foreach_mul_([m.weight], 3),
    lambda m: nn.init.xavier_uniform_(m.weight),
    lambda m: nn.init.orthogonal_(m.weight),
    lambda m: prune.remove(prune.l1_unstructured(m, "weight", 0.5), "weight"),
    lambda m: m.reset_parameters(),
    lambda m: assign(m.weight, "data", m.weight.data * 2),
    lambda m: assign(m.weight, "data", m.weight.data.__iadd__(1)),
    lambda m: assign(m, "weight", nn.Parameter(torch.ones(8, 64))),
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", KINDS)
def test_reading_gives_the_decoded_matrix_and_leaves_it_packed(name, device, mode):
    layer, dense = twins(name, device)
    for read in READS:
        with mode():
            torch.testing.assert_close(read(layer.weight), read(dense.weight))
    assert isinstance(layer, quant.Linear) and layer.weight is layer.weight
    assert layer.bfloat16().weight.dtype == next(layer.parameters()).dtype == torch.bfloat16


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", KINDS)
def test_writing_unpacks_the_layer(name, mode):
    for write in WRITES:
        layer, dense = twins(name)
        for each in layer, dense:
            torch.manual_seed(1)
            with mode():
                write(each)
        assert type(layer) is nn.Linear
        torch.testing.assert_close(layer.state_dict(), dense.state_dict(), atol=0, rtol=0)
        assert torch.equal(layer(X), dense(X))


def test_what_cannot_be_written_raises():
    layer, dense = twins("nf4")
    for write, error in [
        (lambda: layer.weight.numpy().fill(0), ValueError),
        (lambda: torch.from_dlpack(layer.weight), BufferError),
        (lambda: layer.weight.data_ptr(), NotImplementedError),
        (lambda: taken(layer.weight), RuntimeError),
        (lambda: layer.weight.t_(), RuntimeError),
        (lambda: assign(layer, "weight", torch.ones(8, 64)), TypeError),
        (lambda: layer.load_state_dict(dense.state_dict(), strict=False), RuntimeError),
        (lambda: dense.load_state_dict(layer.state_dict(), strict=False), RuntimeError),
    ]:
        with pytest.raises(error):
            write()
    assert torch.equal(layer.dequantize(), dense.weight)


@pytest.mark.parametrize(
    "unfreeze",
    [
        lambda model: model.requires_grad_(),
        lambda model: model[0].weight.requires_grad_(),
        lambda model: assign(model[0].weight, "requires_grad", True),
    ],
)
def test_an_unfrozen_weight_trains(unfreeze):
    layer, dense = twins("nf4")
    models = [copy.deepcopy(nn.Sequential(each)).float() for each in (layer, dense)]
    for model in models:
        held, optimizer = model[0].weight, torch.optim.SGD(model.parameters(), 0.1)
        unfreeze(model)
        (model(X).square().sum() + held.square().sum()).backward()
        optimizer.step()
        assert held.grad is model[0].weight.grad
    torch.testing.assert_close(*[model.state_dict() for model in models])
    assert isinstance(layer, quant.Linear) and not torch.equal(models[0][0].weight, layer.weight)


def test_a_parameter_made_from_it_shares_its_values():
    layers = twins("nf4")
    for layer in layers:
        parameter = nn.Parameter(layer.weight.T)
        for _ in range(2):
            (X @ parameter).square().sum().backward()
            torch.optim.SGD([parameter], 0.01).step()
    torch.testing.assert_close(*[layer(X) for layer in layers])


def test_gradients_pass_through_a_product_with_it():
    x = X.clone().requires_grad_()
    ours, theirs = (torch.autograd.grad(linear(x, m.weight).sum(), x) for m in twins("nf4"))
    torch.testing.assert_close(ours, theirs)


def test_tied_layers_share_the_bytes_and_then_the_floats():
    model = nn.Sequential(quant.Embedding(8, 64, format="q4_0"), twins("q4_0")[0])
    model[0].weight = model[1].weight
    assert model[0].packed is model[1].packed
    other = pickle.loads(pickle.dumps(model))
    other[1].weight[2] = 5
    assert other[0](torch.tensor(2)).tolist() == [5] * 64 and other[0].weight is other[1].weight
    assert isinstance(model[0], quant.Embedding)


def test_a_dense_layer_can_be_tied_to_a_packed_one():
    model = nn.Sequential(nn.Embedding(8, 64), twins("nf4")[0])
    expected = model[1].dequantize()[3]
    model[0].weight = model[1].weight
    assert torch.equal(model[0](torch.tensor(3)), expected)
    assert model[0].weight is model[1].weight and type(model[0].weight) is nn.Parameter


def test_a_layer_is_freed_without_the_garbage_collector():
    layer = twins("nf4")[0]
    assert layer.weight.shape == (8, 64)
    packed = weakref.ref(layer.packed)
    gc.disable()
    try:
        del layer
        assert packed() is None
    finally:
        gc.enable()


class Reader(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        x = x.to(self.layer.weight.dtype)
        return self.layer(x) + linear(x, self.layer.weight) + self.layer.weight.T[0]


def test_compiled_and_exported_code_reads_it():
    model, dense = map(Reader, twins("nf4"))
    expected = dense(X)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(model, (X,))
    for run in model, compiled, exported.module():
        torch.testing.assert_close(run(X), expected)
    torch.testing.assert_close(torch.func.functional_call(model, model.state_dict(), X), expected)
    assert isinstance(model.layer, quant.Linear)


@pytest.mark.parametrize("write", WRITES[:3])
def test_a_write_in_compiled_code_is_not_lost(write):
    layer, dense = twins("nf4")
    write(dense)
    try:
        torch.compile(write, backend="eager")(layer)
    except RuntimeError as error:
        assert "cannot change a quantized weight" in str(error)
    else:
        assert torch.equal(layer.weight, dense.weight)
