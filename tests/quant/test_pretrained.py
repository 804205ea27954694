"""Tiny transformers models: other libraries load what we write, and we load what they write."""

import json
import pickle

import pytest
import safetensors.torch
import torch
from quant.commands import quantize, quantized

from pyffiops import quant

transformers = pytest.importorskip("transformers")
from quant.models import TOKENS, distance, logits, tiny  # noqa: E402

load = transformers.AutoModelForCausalLM.from_pretrained


@pytest.fixture
def source(tmp_path):
    tiny("llama").save_pretrained(tmp_path / "source", max_shard_size="500KB")
    return tmp_path / "source"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def formats(model):
    return [layer.format for layer in model.modules() if isinstance(layer, quant.Linear)]


@pytest.mark.parametrize(
    ("kind", "flags", "count"),
    [
        ("llama", "nf4", 14),
        ("llama", "nf4 --double-quant", 14),
        ("llama", "fp8", 14),
        ("gpt2", "nf4", 8),
        ("qwen2_moe", "nf4", 14),  # the rows of its shared experts' down_proj are 96 long
        ("qwen2_moe", "fp8", 16),
    ],
)
def test_transformers_and_libquant_run_a_folder_alike(tmp_path, output, kind, count, flags):
    name, *options = flags.split()
    pytest.importorskip("bitsandbytes" if name == "nf4" else "compressed_tensors")
    original = tiny(kind)
    original.save_pretrained(tmp_path / "source", max_shard_size="500KB")
    assert f"{count} matrices quantized" in quantized(tmp_path / "source", name, output, *options)
    ours = quant.from_pretrained(output)
    assert formats(ours) == [name] * count
    theirs, report = load(output, device_map="cpu", output_loading_info=True)
    assert not any(report.values())
    if name == "nf4":  # on some CPUs, bitsandbytes' eval mode computes in bfloat16
        theirs.dequantize(torch.float32)
    assert distance(logits(ours), logits(theirs)) < 1e-4
    assert 1e-3 < distance(logits(ours), logits(original)) < (0.4 if name == "nf4" else 0.15)


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
def test_bitsandbytes_own_double_quantized_folder(source, output, storage):
    pytest.importorskip("bitsandbytes")
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_quant_storage=storage,
    )
    theirs = load(source, quantization_config=settings, device_map="cpu")
    theirs.save_pretrained(output)
    ours = quant.from_pretrained(output)
    assert formats(ours) == ["nf4"] * 14
    assert distance(logits(ours), logits(theirs.dequantize(torch.float32))) < 1e-4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_loaded_model_generates_in_its_dtype_and_on_its_device(tmp_path, output, device):
    original = tiny("llama", torch.bfloat16)
    original.generation_config.max_new_tokens = original.generation_config.min_new_tokens = 3
    original.save_pretrained(tmp_path / "source")
    (tmp_path / "source" / "tokenizer.json").write_text("{}")
    printed = quantized(tmp_path / "source", "nf4", output, "--keep", r"0\.mlp")
    assert "and 2 more: matched by --keep" in printed
    assert (output / "tokenizer.json").read_text() == "{}"
    model = quant.from_pretrained(output, device_map=device)
    assert (model.dtype, model.device.type) == (torch.bfloat16, device)
    assert model.generate(TOKENS.to(device)).shape == (2, 23)
    quant.quantize_(original.to(device), "nf4", skip=["lm_head", "0.mlp"])
    for other in model, pickle.loads(pickle.dumps(model)):
        assert torch.equal(logits(other), logits(original))
    with pytest.raises(ValueError, match="not serializable"):
        model.save_pretrained(tmp_path / "again")


def test_a_checkpoint_without_the_models_prefix(tmp_path, output):
    """As openai-community/gpt2 is stored."""
    original = tiny("gpt2")
    original.save_pretrained(tmp_path / "source")
    file = tmp_path / "source" / "model.safetensors"
    safetensors.torch.save_file(original.transformer.state_dict(), file, {"format": "pt"})
    quantized(tmp_path / "source", "nf4", output)
    expected = logits(quant.quantize_(original, "nf4", skip=["lm_head"]))
    assert torch.equal(logits(quant.from_pretrained(output)), expected)


def test_options_reach_the_configuration_and_the_loader(source, output):
    output.mkdir()
    quantized(source, "nf4", output / "inner")
    options = {"use_cache": False, "num_hidden_layers": 1, "attn_implementation": "eager"}
    model, report = quant.from_pretrained(
        output.parent, subfolder="out/inner", dtype="bfloat16", output_loading_info=True, **options
    )
    assert formats(model) == ["nf4"] * 7 and report["unexpected_keys"]
    assert not model.config.use_cache and not model.generation_config.use_cache
    assert (model.dtype, model.config._attn_implementation) == (torch.bfloat16, "eager")
    with pytest.raises(TypeError, match="misspelt"):
        quant.from_pretrained(output / "inner", misspelt=1)
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        quant.from_pretrained(output / "inner", intermediate_size=64)


def test_a_classifier_gets_a_new_number_of_labels(tmp_path, output):
    config = transformers.DistilBertConfig(vocab_size=96, dim=64, n_layers=1, n_heads=4)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path / "source")
    quantized(tmp_path / "source", "nf4", output)
    model = quant.from_pretrained(output, num_labels=5, ignore_mismatched_sizes=True)
    assert logits(model).shape == (2, 5) and model.classifier.weight.requires_grad


def test_the_revision_that_is_asked_for_is_loaded(tmp_path):
    repository = tmp_path / "hub" / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "snapshots").mkdir()
    for branch, commit, layers in [("main", "a" * 40, 2), ("v1", "b" * 40, 1)]:
        (repository / "refs" / branch).write_text(commit)
        tiny("gpt2", num_hidden_layers=layers).save_pretrained(tmp_path / branch)
        quantized(tmp_path / branch, "nf4", repository / "snapshots" / commit)
    hub = {"cache_dir": tmp_path / "hub", "local_files_only": True}
    assert len(formats(quant.from_pretrained("someone/tiny", revision="v1", **hub))) == 4


def test_an_adapter_is_applied_beside_the_weights_or_alone(source, output, tmp_path):
    peft = pytest.importorskip("peft")
    quantized(source, "nf4", output)
    base = quant.from_pretrained(output)
    plain = logits(base)
    model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False))
    for folder in tmp_path / "alone", output:
        model.save_pretrained(folder)
        loaded = quant.from_pretrained(folder)
        assert distance(logits(loaded), logits(model)) < 1e-5 < distance(plain, logits(model))
    loaded.save_pretrained(tmp_path / "again")  # only the adapter
    assert (tmp_path / "again" / "adapter_model.safetensors").exists()


@pytest.mark.parametrize("name", ["nf4", "fp8"])
def test_layers_run_from_disk(source, output, tmp_path, name):
    quantized(source, name, output)
    places = dict.fromkeys(["embed_tokens", "layers.0", "norm", "rotary_emb"], "cpu")
    places = {f"model.{key}": place for key, place in (places | {"layers.1": "disk"}).items()}
    options = {"device_map": places | {"lm_head": "cpu"}, "offload_folder": tmp_path / "offload"}
    model = quant.from_pretrained(output, **options)
    assert model.model.layers[1].mlp.up_proj.packed.is_meta
    assert torch.equal(logits(model), logits(quant.from_pretrained(output)))


def test_compressed_tensors_preset_schemes(source, output):
    quantized(source, "fp8", output)
    expected = logits(quant.from_pretrained(output))
    config = json.loads((output / "config.json").read_text())

    def load_as(preset):
        config["quantization_config"]["config_groups"] = {preset: ["Linear"]}
        (output / "config.json").write_text(json.dumps(config))
        return quant.from_pretrained(output)

    assert torch.equal(logits(load_as("FP8_DYNAMIC")), expected)
    with pytest.raises(quant.CheckpointError, match="does not run"):
        load_as("FP8_BLOCK")


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("model.norm", "lacks"),
        ("0.mlp.up_proj.weight.absmax", "incomplete"),
        ("nf4", "there is no"),
    ],
)
def test_a_folder_that_lacks_a_tensor_is_refused(source, output, lost, message):
    quantized(source, "nf4", output)
    state = safetensors.torch.load((output / "model.safetensors").read_bytes())
    rest = {name: tensor for name, tensor in state.items() if lost not in name}
    safetensors.torch.save_file(rest, output / "model.safetensors")
    with pytest.raises(quant.CheckpointError, match=message):
        quant.from_pretrained(output)


def test_a_source_that_would_not_run_is_refused(source, output, tmp_path):
    tiny("gpt2").save_pretrained(tmp_path / "gpt2")
    assert (
        "no layout for a Conv1D" in quantize(tmp_path / "gpt2", "--format", "fp8", "-o", output)[1]
    )
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "lacks 9 tensors" in quantize(source, "--format", "nf4", "-o", output)[1]
    assert not output.exists()


@pytest.mark.parametrize("name", ["nf4", "fp8"])
def test_transformers_loads_a_folder_with_another_head_or_none(source, output, name):
    pytest.importorskip("bitsandbytes" if name == "nf4" else "compressed_tensors")
    quantized(source, name, output, "--keep", r"0\.mlp")
    expected = quant.from_pretrained(output).model(TOKENS).last_hidden_state.detach()
    base = transformers.AutoModel.from_pretrained(output)
    assert distance(base(TOKENS).last_hidden_state.detach(), expected) < 0.03
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(output)
    assert classifier.score.weight.dtype == torch.float32
    assert classifier(TOKENS[:1]).logits.isfinite().all()


def test_another_kind_of_quantization_is_refused(source):
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "gptq"}
    (source / "config.json").write_text(json.dumps(config))
    with pytest.raises(quant.CheckpointError, match="by gptq"):
        quant.from_pretrained(source)
