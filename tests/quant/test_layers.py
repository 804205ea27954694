"""quant.Linear and quant.quantize_."""

import copy
import pickle

import gguf
import pytest
import torch
from quant.oracles import bnb_quantize, gguf_dequantize
from torch import nn
from torch.nn.functional import linear
from torch.nn.utils import prune

from pyffiops import quant

# The relative error of each format on uniform weights is below this.
FORMATS = {"q8_0": 0.005, "q4_0": 0.07, "q4_1": 0.07, "q5_0": 0.04, "q5_1": 0.04, "mxfp4": 0.15}
FORMATS |= {"q4_k": 0.07, "q5_k": 0.04, "q6_k": 0.02, "nf4": 0.1, "fp8": 0.03}
KINDS = ["q4_0", "nf4", "fp8"]  # one of each way to store and multiply


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


def made(name, device="cpu", dtype=None, activations=None):
    return quant.Linear.from_linear(nn.Linear(256, 24, True, device, dtype), name, activations)


@pytest.mark.parametrize("name", FORMATS)
def test_outputs_and_gradients_are_those_of_the_decoded_layer(device, name):
    dense = nn.Linear(256, 24, device=device)
    layer = quant.Linear.from_linear(dense, name)
    weight = layer.dequantize()
    assert isinstance(layer, nn.Linear)
    assert 0 < (weight - dense.weight).norm() / dense.weight.norm() < FORMATS[name]
    for shape in [(256,), (0, 256), (2, 3, 256), (300, 256)]:
        x = torch.randn(shape, device=device, requires_grad=True)
        results = []
        for y in layer(x), linear(x, weight, dense.bias):
            results.append((y, *torch.autograd.grad(y.square().sum(), (x, dense.bias))))
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_weights_are_the_formats_own_bytes():
    dense = nn.Linear(256, 24)
    layer = quant.Linear.from_linear(dense, "q5_k")
    assert (gguf_dequantize(layer.packed.numpy(), "q5_k") == layer.dequantize().numpy()).all()
    layer = quant.Linear.from_linear(dense, "nf4")
    packed, absmax = bnb_quantize(dense.weight.detach().numpy())
    assert (layer.packed.numpy() == packed).all() and (layer.scales.numpy() == absmax).all()


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "iq4_nl", "iq4_xs"])
def test_formats_that_are_only_decoded_run_too(device, name):
    layer, x = quant.Linear(256, 3, False, format=name), torch.randn(2, 256)
    layer.packed.copy_(torch.randint(0, 40, layer.packed.shape))
    weight = gguf.dequantize(layer.packed.numpy(), gguf.GGMLQuantizationType[name.upper()])
    x.requires_grad_()
    outputs = layer.to(device)(x.to(device)).cpu(), x @ torch.from_numpy(weight).T
    results = [(y, *torch.autograd.grad(y.sum(), x)) for y in outputs]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_it_is_saved_copied_and_pickled(device, name, tmp_path):
    layer, x = made(name, device), torch.randn(3, 256, device=device)
    torch.save(layer.state_dict(), tmp_path / "state")
    empty = quant.Linear(256, 24, format=name, device=device)
    empty.load_state_dict(torch.load(tmp_path / "state"))
    meta = made(name, "meta")
    meta.load_state_dict(layer.state_dict(), assign=True)
    for other in empty, meta, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(other(x), layer(x))


def test_the_state_of_another_format_of_the_same_size_is_refused():
    with pytest.raises(RuntimeError, match="is_q4_k"):
        made("q4_0").load_state_dict(made("q4_k").state_dict())


@pytest.mark.parametrize("name", KINDS)
def test_moving_it_keeps_the_weights_exactly(device, name):
    layer = made(name)
    weight = layer.dequantize()
    layer.to(device, torch.bfloat16)
    assert layer(torch.ones(256, dtype=torch.bfloat16, device=device)).dtype == torch.bfloat16
    assert layer.bias.dtype == layer.dequantize().dtype == torch.bfloat16
    assert torch.equal(layer.half().type(torch.float32).cpu().dequantize(), weight)


@pytest.mark.parametrize("name", KINDS)
def test_autocast(device, name):
    layer, x = made(name, device), torch.randn(5, 256, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = layer(x), linear(x, layer.dequantize(), layer.bias)
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0.02)
    gradients = [torch.autograd.grad(y.sum(), (x, layer.bias)) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_it_compiles_whole(device, backend):
    layers = [quant.Linear.from_linear(nn.Linear(64, 64), name) for name in KINDS]
    model = nn.Sequential(*layers).to(device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for rows in (3, 70):
        x = torch.randn(rows, 64, device=device, requires_grad=True)
        results = [(y, *torch.autograd.grad(y.sum(), x)) for y in (compiled(x), model(x))]
        torch.testing.assert_close(*results)


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
def test_a_cuda_graph_replays_it(name):
    layer = made(name, "cuda", torch.bfloat16).requires_grad_(False)
    x, graph = torch.zeros(2, 256, device="cuda", dtype=torch.bfloat16), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x)
    x.normal_()
    graph.replay()
    assert torch.equal(y, layer(x))


def test_int8_activations_are_close_but_not_the_same():
    layer, x = made("q4_0", activations="int8"), torch.randn(4, 256)
    exact = linear(x, layer.dequantize(), layer.bias)
    assert 1e-4 < (layer(x) - exact).norm() / exact.norm() < 0.02


def test_bad_arguments():
    infinite = nn.Linear(32, 1)
    infinite.weight.data[0, 0] = torch.inf
    for call, error, message in [
        (lambda: made("q9"), ValueError, "must be one of q8_0"),
        (lambda: made("q4_0", activations="int4"), ValueError, "None or 'int8'"),
        (lambda: made("nf4", activations="int8"), ValueError, "not nf4"),
        (lambda: made("nf4")(torch.ones(2, 255)), ValueError, r"not \(..., 256\)"),
        (lambda: quant.Linear.from_linear(made("nf4"), "nf4"), TypeError, "already quantized"),
        (lambda: quant.Linear.from_linear(infinite, "q4_k"), ValueError, "multiple of 256"),
        (lambda: quant.quantize_(nn.Sequential(infinite), "nf4"), ValueError, "0: .* infinity"),
        (lambda: quant.quantize_(nn.Sequential(infinite), "nf4", ["x"]), ValueError, "no such"),
        (lambda: quant.quantize_(infinite, "nf4"), TypeError, "from_linear"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_quantize_skips_falls_back_and_says_what_it_left():
    widths = {"a": 256, "b": 64, "odd": 7, "head": 256, "head2": 256}
    model = nn.ModuleDict({name: nn.Linear(width, 4) for name, width in widths.items()})
    model["again"] = model["a"]
    with pytest.warns(UserWarning, match=r"left in floats: odd \(its rows"):
        quant.quantize_(model, "q4_k", skip=["head"])
    formats = [getattr(layer, "format", None) for layer in model.values()]
    assert formats == ["q4_k", "q5_0", None, None, "q4_k", "q4_k"]
    assert model["again"] is model["a"]


def test_a_tied_embedding_stays_tied(device):
    model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 50))
    model[1].weight, tokens = model[0].weight, torch.tensor([[3, 49]], device=device)
    with pytest.warns(UserWarning, match="shares its weight"):
        assert type(quant.quantize_(model, "nf4")[1]) is nn.Linear
    quant.quantize_(model, "q8_0").to(device)
    assert model[0].weight is model[1].weight
    assert torch.equal(model[0](tokens), model[1].dequantize()[tokens])
    packed = model(tokens)
    torch.testing.assert_close(quant.dequantize_(model)(tokens), packed, atol=1e-4, rtol=1e-4)
    assert model[0].weight is model[1].weight and model[0].weight.is_floating_point()


def test_torchs_own_transformer_runs():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 1).eval()
    x, by_hand = torch.randn(2, 5, 32), copy.deepcopy(model)
    block = by_hand.layers[0]
    block.linear1 = quant.Linear.from_linear(block.linear1, "q8_0")
    block.self_attn.out_proj = quant.Linear.from_linear(block.self_attn.out_proj, "q8_0")
    with torch.no_grad():
        before = model(x)
        with pytest.warns(UserWarning, match="in_proj_weight .MultiheadAttention.*out_proj"):
            quant.quantize_(model, "q8_0")
        for quantized in model, by_hand:  # the second takes the fused path
            assert 0 < (quantized(x) - before).abs().max() < 0.05


def test_a_layer_keeps_its_hooks_mode_and_attributes():
    model, seen = nn.Sequential(nn.Linear(64, 4).eval(), nn.Linear(4, 4)), []
    handle = model[0].register_forward_hook(lambda layer, x, y: y * 0 + layer.offset)
    model[0].register_load_state_dict_pre_hook(lambda layer, *_: seen.append(layer))
    model[0].register_buffer("offset", torch.tensor(7.0))
    model[0].note, model[0].out_features = "mine", 5  # slicing a weight leaves a stale size
    for change in lambda: quant.quantize_(model, "nf4"), lambda: quant.dequantize_(model):
        change()
        assert model[0](torch.ones(64)).tolist() == [7] * 4
        assert (model[0].training, model[1].training, model[0].note) == (False, True, "mine")
        model.load_state_dict(model.state_dict())
        assert seen.pop() is model[0]
    handle.remove()
    assert model[0](torch.ones(64)).tolist() != [7] * 4


def test_layers_that_compute_their_weight_or_output_otherwise_are_left_and_named():
    model = nn.Sequential(*[nn.Linear(32, 32) for _ in range(4)]).eval()
    nn.utils.parametrizations.weight_norm(model[0])
    prune.l1_unstructured(model[1], "weight", 0.5)
    model[2].forward = lambda x: linear(x, model[2].weight).relu()
    model.alias = model[3].weight
    x = torch.randn(2, 32)
    before = model(x)
    with pytest.warns(UserWarning, match="3 .it shares.*0.*computed.*2 .its forward"):
        quant.quantize_(model, "nf4")
    assert torch.equal(model(x), before)


def test_a_layer_that_is_also_held_in_a_list_is_left():
    model = nn.Sequential(nn.Linear(64, 4), nn.Linear(4, 4))
    model.steps = [model[0]]
    with pytest.warns(UserWarning, match="0 .the model also holds it"):
        quant.quantize_(model, "nf4")
    assert model.steps[0] is model[0] and isinstance(model[1], quant.Linear)


def test_accelerates_hooks():
    accelerate = pytest.importorskip("accelerate")
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 4)), torch.randn(2, 64)
    dense, offloaded = model(x), copy.deepcopy(model)
    accelerate.cpu_offload(offloaded[1], "cpu")
    with pytest.raises(ValueError, match="1 is offloaded"):
        quant.quantize_(offloaded, "nf4")
    assert torch.equal(offloaded(x), dense)

    expected = quant.quantize_(copy.deepcopy(model), "nf4")(x)
    accelerate.dispatch_model(model, {"0": "cpu", "1": "cpu"}, force_hooks=True)
    assert torch.equal(quant.quantize_(model, "nf4")(x), expected) and model[0]._hf_hook
    torch.testing.assert_close(quant.dequantize_(copy.deepcopy(model))(x), expected)
    accelerate.hooks.remove_hook_from_module(model, recurse=True)
    accelerate.cpu_offload(model, "cpu")
    assert model[0].packed.is_meta and torch.equal(model(x), expected)
    with pytest.raises(ValueError, match="0 is offloaded"):
        quant.dequantize_(model)
    with pytest.raises(RuntimeError, match="offloaded"):
        model[0].weight.zero_()
