"""Other tools run what we make of real models. `scripts/test-on models` sets up and runs these."""

import ctypes
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch
from quant.commands import quantized
from support.pages import ROOT, code

import pyffiops
from pyffiops import quant
from pyffiops.quant.files import gguf_format, importance

transformers = pytest.importorskip("transformers")
from quant.models import distance  # noqa: E402

pytestmark = pytest.mark.slow
load = transformers.AutoModelForCausalLM.from_pretrained
MODELS = {"smol": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "distilbert/distilgpt2"}
TEXT = topics["execmodel"] + topics["objects"] + topics["types"]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout + done.stderr


def folder_of(name):
    import huggingface_hub

    patterns = ["*.json", "*.txt", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(MODELS[name], allow_patterns=patterns))


def tokens_of(name, rows, length):
    tokens = transformers.AutoTokenizer.from_pretrained(MODELS[name])(TEXT)["input_ids"]
    return torch.tensor(tokens[: rows * length]).view(rows, length)


@torch.no_grad()
def scored(model, tokens):
    result = model(tokens, labels=tokens)
    return result.logits.float(), math.exp(result.loss)


def in_bitsandbytes(name, double_quant=False):
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=double_quant
    )
    return load(MODELS[name], quantization_config=settings, dtype=torch.float32, device_map="cpu")


@pytest.mark.parametrize(("name", "double_quant"), [("smol", True), ("gpt2", False)])
def test_nf4_beside_bitsandbytes(tmp_path, name, double_quant):
    tokens, theirs = tokens_of(name, 4, 128), in_bitsandbytes(name, double_quant)
    theirs.save_pretrained(tmp_path / "theirs")
    quantized(MODELS[name], "nf4", tmp_path / "ours", *["--double-quant"] * double_quant)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "ours")(TEXT[:99])["input_ids"]
    loaded = load(tmp_path / "ours", dtype=torch.float32, device_map="cpu")
    assert loaded.is_loaded_in_4bit
    assert scored(loaded, tokens)[1] == pytest.approx(scored(theirs, tokens)[1], rel=0.01)

    packed = quant.from_pretrained(tmp_path / "theirs")
    decoded = load(tmp_path / "theirs", device_map="cpu").dequantize(torch.float32).eval()
    assert distance(scored(packed, tokens[:1])[0], scored(decoded, tokens[:1])[0]) < 1e-4


def test_fp8_beside_compressed_tensors(tmp_path):
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    tokens, theirs = tokens_of("smol", 4, 128), load(MODELS["smol"], dtype=torch.float32)
    scheme = quantization.preset_name_to_scheme("FP8_DYNAMIC", ["Linear"]).weights
    for layer in theirs.model.modules():
        if isinstance(layer, torch.nn.Linear):
            weight = layer.weight.data
            scale, zero = calculate_qparams(*weight.aminmax(dim=1, keepdim=True), scheme)
            layer.weight.data = quantization.fake_quantize(weight, scale, zero, scheme)
    quantized(MODELS["smol"], "fp8", tmp_path / "ours")
    logits, perplexity = scored(load(tmp_path / "ours", dtype=torch.float32), tokens)
    assert perplexity == pytest.approx(scored(theirs, tokens)[1], rel=0.01)
    packed = quant.from_pretrained(tmp_path / "ours", dtype=torch.float32)
    assert distance(scored(packed, tokens)[0], logits) < 1e-4


def test_lora_has_bitsandbytes_loss_curve(tmp_path):
    import peft

    quantized(MODELS["smol"], "nf4", tmp_path / "ours")
    tokens, curves = tokens_of("smol", 1, 48), []
    for base in in_bitsandbytes("smol"), quant.from_pretrained(tmp_path / "ours", dtype="float32"):
        torch.manual_seed(0)
        model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear")).train()
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
        curves.append([])
        for _ in range(6):
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            curves[-1].append(loss.item())
    assert curves[1] == pytest.approx(curves[0], rel=0.01)
    assert curves[1][-1] < 0.7 * curves[1][0]

    model.save_pretrained(tmp_path / "adapter")
    dense = quant.dequantize_(quant.from_pretrained(tmp_path / "ours", dtype="float32"))
    merged = peft.PeftModel.from_pretrained(dense, tmp_path / "adapter").merge_and_unload()
    assert distance(scored(merged, tokens)[0], scored(model.eval(), tokens)[0]) < 1e-4


@pytest.fixture(scope="module", params=MODELS)
def converted(request, tmp_path_factory):
    """A folder with f16.gguf, its importance matrix, and its logits on another text."""
    if not shutil.which("llama-quantize") or not os.environ.get("LLAMA_CPP_SOURCE"):
        pytest.skip("needs llama.cpp's programs on PATH, and its source in LLAMA_CPP_SOURCE")
    work, source = tmp_path_factory.mktemp(request.param), folder_of(request.param)
    if request.param == "gpt2":  # the converter refuses its attention masks
        state = safetensors.numpy.load_file(source / "model.safetensors")
        source = shutil.copytree(source, work / "source")
        state = {name: each for name, each in state.items() if not name.endswith(".attn.bias")}
        safetensors.numpy.save_file(state, source / "model.safetensors", {"format": "pt"})
    converter = Path(os.environ["LLAMA_CPP_SOURCE"], "convert_hf_to_gguf.py")
    run(sys.executable, converter, source, "--outtype", "f16", "--outfile", work / "f16.gguf")
    (work / "calibration").write_text(topics["compound"], "utf-8")
    (work / "text").write_text(TEXT, "utf-8")
    common = ["-m", work / "f16.gguf", "-c", 256, "--chunks", 6]
    run("llama-imatrix", *common, "-f", work / "calibration", "-o", work / "imatrix.gguf")
    run("llama-perplexity", *common, "-f", work / "text", "--kl-divergence-base", work / "logits")
    yield work
    shutil.rmtree(work)


def llama_perplexity(path):
    base = ["--kl-divergence-base", path.with_name("logits"), "--kl-divergence"]
    printed = run("llama-perplexity", "-m", path, "-c", 256, *base)
    return [
        float(re.search(rf"Mean\s+{key}\s*:\s*(\S+)", printed)[1]) for key in (r"PPL\(Q\)", "KLD")
    ]


@pytest.mark.parametrize("has_imatrix", [False, True])
@pytest.mark.parametrize("name", ["q4_k_m", "q6_k"])
def test_gguf_beside_llama_quantize(converted, name, has_imatrix):
    source, ours, theirs = (converted / f"{stem}.gguf" for stem in ("f16", "ours", "theirs"))
    flags = ["--imatrix", converted / "imatrix.gguf"] * has_imatrix
    quantized(source, name, ours, "--force", *flags)
    run("llama-quantize", *flags, source, theirs, name)
    assert ours.stat().st_size <= theirs.stat().st_size

    weights = importance.read(flags[1]) if has_imatrix else {}
    tensors = [{t.name: t for t in gguf_format.read(path)[1]} for path in (source, ours, theirs)]
    for key, tensor in tensors[0].items():
        mine, other = tensors[1][key], tensors[2][key]
        assert mine.kind == other.kind, key
        if mine.kind.startswith("q"):
            kind, exact = gguf.GGMLQuantizationType[mine.kind.upper()], tensor.read()[:64]
            errors = [(gguf.dequantize(t.read()[:64], kind) - exact) ** 2 for t in (mine, other)]
            assert np.less_equal(*((error * weights.get(key, 1)).sum() for error in errors)), key

    (perplexity, divergence), peer = llama_perplexity(ours), llama_perplexity(theirs)
    print(converted.name, name, has_imatrix, ours.stat().st_size, perplexity, divergence, *peer)
    # Roundings of equal error move the perplexity of so short a text by this much either way.
    assert perplexity <= 1.02 * peer[0] and divergence <= 1.2 * peer[1]


def test_llama_quantizes_own_file_runs_packed(converted):
    path = converted / "theirs.gguf"
    run("llama-quantize", converted / "f16.gguf", path, "Q4_K_M")
    packed, tokens = quant.from_pretrained(path), torch.arange(100, 148)[None]
    assert packed.get_memory_footprint() < 1.02 * path.stat().st_size
    decoded = load(converted, gguf_file=path.name, dtype=torch.float32)
    assert distance(scored(packed, tokens)[0], scored(decoded, tokens)[0]) < 1e-4


@pytest.mark.parametrize("name", ["q4_k", "q5_k", "q6_k"])
def test_the_squared_error_is_below_ggmls_on_any_kind_of_weights(name):
    if not (program := shutil.which("llama-quantize")):
        pytest.skip("needs llama.cpp's programs on PATH")
    ggml, size = ctypes.CDLL(str(Path(program).parents[1] / "lib/libggml-base.so")), ctypes.c_int64
    encode = getattr(pyffiops.register("libquant.so"), f"quantize_{name}")
    kind, rng = gguf.GGMLQuantizationType[name.upper()], np.random.default_rng(0)
    normal, uniform = rng.standard_normal((256, 1024)), rng.random((256, 1024))
    kinds = {
        "normal": normal,
        "uniform": uniform - 0.5,
        "heavy tails": rng.standard_t(3, normal.shape),
        "positive": abs(normal),
        "above zero": normal + 5,
        "below zero": normal - 5,
        "sparse": normal * (uniform < 0.2),
        "uneven columns": normal * np.exp(normal[0]),
        "uneven groups": normal * np.exp(normal[:, :32]).repeat(32, 1),
        "outliers": normal * np.where(uniform < 0.004, 50, 1),
        "whole numbers": np.round(2 * normal),
    }
    ratios = {}
    for label, values in kinds.items():
        x = (values / 20).astype(np.float32)
        for weights in None, np.exp(normal[1]).astype(np.float32):
            ours = encode(x, weights)
            theirs, address = np.empty_like(ours), None if weights is None else weights.ctypes
            ggml.ggml_quantize_chunk(
                int(kind), x.ctypes, theirs.ctypes, *map(size, (0, *x.shape)), address
            )
            mine, other = (
                np.average(((gguf.dequantize(each, kind) - x) ** 2).sum(0), weights=weights)
                for each in (ours, theirs)
            )
            ratios[label, weights is not None] = round(float(mine / other), 3)
    print(name, ratios)
    assert max(ratios.values()) <= 1


def test_the_manual_and_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, _, model, _, name, _, output = code("docs/models.md", "sh")[0].split()
    example = ROOT / "examples" / "quantized_chat.py"
    printed = run(
        sys.executable,
        example,
        model,
        "--format",
        name,
        "-o",
        output,
        "--tokens=256",
        "--generate=12",
    )
    before, after = (
        [*map(float, re.search(rf"^{row} +(\S+) +(\S+) +(\S+)$", printed, re.M).groups())]
        for row in ("bfloat16", name)
    )
    assert after[0] < 0.45 * before[0] and 0 < abs(after[2] / before[2] - 1) < 0.1
    assert "Paris" in printed
    exec("".join(code("docs/models.md", "python")), {})
