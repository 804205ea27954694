"""What an earlier `pyffiops quantize` wrote opens and runs. make_models.py says how it was made."""

import json
from pathlib import Path

import numpy as np
import pytest

import pyffiops

gguf, safetensors = pytest.importorskip("gguf"), pytest.importorskip("safetensors")
MODELS = Path(__file__).parent / "models"


def read(name):
    with safetensors.safe_open(MODELS / name, "numpy") as file:
        return {key: file.get_tensor(key) for key in file.offset_keys()}, file.metadata()


@pytest.fixture(scope="module")
def expected():
    return read("expected.safetensors")[0]


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("nf4", {"nf4"}),
        ("nf4-double", {"nf4"}),
        ("fp8", {"fp8"}),
        ("q4_k_m.gguf", {"q5_0", "q8_0"}),
        ("mxfp4.gguf", {"mxfp4", "q8_0"}),
    ],
)
def test_a_model(expected, name, formats):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from pyffiops import quant

    model = quant.from_pretrained(MODELS / name)
    assert {each.format for each in model.modules() if isinstance(each, quant.Linear)} == formats
    with torch.no_grad():
        logits = model(torch.tensor([[1, 5, 9, 3, 14, 7]])).logits
    np.testing.assert_allclose(logits, expected[name], atol=1e-4)


def test_bare_blocks(expected):
    (tensor,) = gguf.GGUFReader(MODELS / "bare-q8_0.gguf").tensors
    decoded = pyffiops.register("quant").dequantize_q8_0(np.array(tensor.data))
    np.testing.assert_array_equal(decoded, gguf.dequantize(tensor.data, tensor.tensor_type))
    np.testing.assert_allclose(decoded, expected["matrix"], atol=0.02)


@pytest.mark.parametrize(("name", "error"), [("nf4", 0.5), ("uint8", 0.02), ("int8-rows", 0.02)])
def test_bare_tensors(expected, name, error):
    quant, (parts, metadata) = pyffiops.register("quant"), read(f"bare-{name}.safetensors")
    assert (metadata["version"], metadata["quantization"]) == ("1", name)
    codes, scale = parts["matrix"], parts.get("matrix.scale")
    if name == "nf4":
        shape = json.loads(metadata["shapes"])["matrix"]
        decoded = quant.dequantize_nf4(codes, parts["matrix.absmax"], shape)
    elif name == "uint8":
        decoded = quant.dequantize(codes, scale.item(), parts["matrix.zero_point"].item())
    else:
        decoded = quant.dequantize_rows(codes, scale)
    np.testing.assert_allclose(decoded, expected["matrix"], atol=error)
