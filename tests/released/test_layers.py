"""Quantized layers that users stored with 22bf695 open and run. make_layers.py made the files."""

import pytest

from pyffiops import quant

torch = pytest.importorskip("torch")
pytest.importorskip("gguf")
nn = torch.nn


def check(layers, files):
    calls = torch.load(files / "layers_calls.pt")
    assert list(calls) == ["q4_0", "nf4", "fp8", "tied"]
    for name, (x, y) in calls.items():
        torch.testing.assert_close(layers[name](x), y)
    x, y = calls["nf4"]
    torch.testing.assert_close(nn.functional.linear(x, layers["nf4"].weight, layers["nf4"].bias), y)


def test_a_state_dict_loads_and_is_saved_as_it_was(files):
    layers = nn.ModuleDict({it: quant.Linear(64, 3, format=it) for it in ("q4_0", "nf4", "fp8")})
    layers["tied"] = nn.Sequential(
        quant.Embedding(5, 32, format="q8_0"), quant.Linear(32, 5, format="q8_0")
    )
    state = torch.load(files / "layers_state_dict.pt")
    layers.load_state_dict(state)
    check(layers, files)
    torch.testing.assert_close(layers.state_dict(), state, atol=0, rtol=0)


def test_pickled_layers_run_and_stay_tied(files):
    layers = torch.load(files / "layers_pickled.pt", weights_only=False)
    check(layers, files)
    layers.load_state_dict(torch.load(files / "layers_state_dict.pt"))
    check(quant.dequantize_(layers), files)
    assert type(layers["fp8"]) is nn.Linear
    assert layers["tied"][0].weight is layers["tied"][1].weight
