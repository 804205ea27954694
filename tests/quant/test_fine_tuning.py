"""Quantized transformers models are adapted, resized and saved as their dense twins are."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from quant.commands import quantized

from pyffiops import quant

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
from quant.models import TOKENS, distance, logits, tiny  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:quantize_ left", "ignore:fan_in_fan_out")
load = transformers.AutoModelForCausalLM.from_pretrained


def twins(kind="llama", name="nf4", **changes):
    model = quant.quantize_(tiny(kind, **changes), name)
    return model, quant.dequantize_(copy.deepcopy(model))


def adapted(model, **settings):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, **settings))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_saving_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    source, partly, by_hand = tmp_path / "source", tiny("llama"), tiny("llama")
    tiny("llama", num_hidden_layers=1).save_pretrained(source)
    quantized(source, "nf4", tmp_path / "packed")
    quant.quantize_(partly.model.layers[1].mlp, "fp8")
    by_hand.lm_head = quant.Linear.from_linear(by_hand.lm_head, "q8_0")
    loaded, half_restored = (quant.from_pretrained(tmp_path / "packed") for _ in range(2))
    quant.dequantize_(half_restored.model)
    monkeypatch.setattr("huggingface_hub.HfApi.create_repo", lambda *_, **__: pytest.fail("pushed"))
    before = contents(tmp_path)
    arguments = transformers.TrainingArguments(source, report_to=[], use_cpu=True)
    for model in twins()[0], partly, by_hand, loaded, loaded.model, half_restored.model:
        for save in model.save_pretrained, model.push_to_hub:
            with pytest.raises(ValueError, match="dequantize_"):
                save(str(source))
    with pytest.raises(ValueError, match="dequantize_"):
        transformers.Trainer(partly, arguments).save_model()
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_saving_is_refused_though_transformers_was_imported_later(tmp_path):
    code = """if True:
        import sys
        from pyffiops import quant
        layer = quant.Linear(64, 8, format="nf4")
        assert "transformers" not in sys.modules
        import transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=12, n_layer=1))
        model.lm_head = layer
        model.save_pretrained(sys.argv[1])
    """
    result = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert "first call quant.dequantize_" in result.stderr and not contents(tmp_path)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_dequantized_model_is_saved_and_loaded(tmp_path, kind):
    tiny(kind).save_pretrained(tmp_path / "source")
    quantized(tmp_path / "source", "nf4", tmp_path / "packed")
    for model in twins(kind, "q8_0")[0], quant.from_pretrained(tmp_path / "packed"):
        expected = logits(model)
        quant.dequantize_(pickle.loads(pickle.dumps(model))).save_pretrained(tmp_path / "saved")
        again = load(tmp_path / "saved")
        assert distance(logits(again), expected) < 1e-4
        assert not hasattr(again.config, "quantization_config")


@pytest.mark.parametrize(
    ("kind", "targets", "dora", "safe"),
    [
        ("llama", ["q_proj", "down_proj"], False, False),
        ("llama", ["q_proj"], True, False),
        ("gpt2", ["c_proj"], False, True),
        ("gpt2", ["c_proj"], True, False),
    ],
)
def test_adapters_train_and_merge(tmp_path, kind, targets, dora, safe):
    models = [adapted(each, target_modules=targets, use_dora=dora) for each in twins(kind)]
    gradients = []
    for model in models:
        model(TOKENS, labels=TOKENS).loss.backward()
        gradients.append({name: p.grad for name, p in model.named_parameters() if p.requires_grad})
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    expected = logits(models[1])
    models[0].save_pretrained(tmp_path / "adapter")
    merged = models[0].merge_and_unload(safe_merge=safe)
    assert distance(logits(merged), expected) < 1e-4
    quant.dequantize_(merged).save_pretrained(tmp_path / "merged")
    assert distance(logits(load(tmp_path / "merged")), expected) < 1e-4


@pytest.mark.parametrize(
    "settings",
    [
        {"trainable_token_indices": [0, 7]},
        {"modules_to_save": ["embed_tokens", "lm_head"], "ensure_weight_tying": True},
    ],
)
def test_trained_embeddings_stay_tied(settings):
    results = []
    for base in twins("llama", "q8_0", num_hidden_layers=1):
        model = adapted(base, **settings)
        model(TOKENS, labels=TOKENS).loss.backward()
        torch.optim.SGD(model.parameters(), 0.5).step()
        results.append(logits(model))
    assert distance(*results) < 1e-4


def test_quantizing_an_adapted_model_leaves_its_adapters_trainable():
    model = adapted(tiny("gpt2"), target_modules=["c_proj"])
    trainable = model.get_nb_trainable_parameters()[0]
    with pytest.warns(UserWarning, match="belongs to an adapter"):
        quant.quantize_(model, "nf4")
    assert model.get_nb_trainable_parameters()[0] == trainable
    expected = logits(model)
    assert distance(logits(model.merge_and_unload()), expected) < 1e-4


def test_a_quantized_classifier_trains_and_its_adapter_loads(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.RobertaConfig(vocab_size=96, num_hidden_layers=1, **sizes)
    base = quant.quantize_(transformers.RobertaForSequenceClassification(config).eval(), "nf4")
    model = adapted(copy.deepcopy(base), task_type="SEQ_CLS")
    model(TOKENS, labels=torch.tensor([0, 1])).loss.backward()
    head = model.classifier.modules_to_save.default
    assert head.dense.weight.grad.any() and head.out_proj.weight.grad.any()
    torch.optim.SGD(model.parameters(), 1).step()
    model.save_pretrained(tmp_path)
    assert distance(logits(peft.PeftModel.from_pretrained(base, tmp_path)), logits(model)) < 1e-5


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("size", [100, 96, 80])
def test_resizing_the_vocabulary(tied, size):
    results = []
    for model in twins("llama", "q8_0", tie_word_embeddings=tied, num_hidden_layers=1):
        torch.manual_seed(1)
        model.resize_token_embeddings(size, mean_resizing=False)
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
        results.append(model(TOKENS % 80).logits.detach())
    assert results[0].shape[-1] == size and distance(*results) < 1e-4


def test_preparing_for_qlora_turns_checkpointing_on(tmp_path):
    tiny("llama", torch.bfloat16).save_pretrained(tmp_path / "source")
    quantized(tmp_path / "source", "nf4", tmp_path / "packed")
    for base in quant.from_pretrained(tmp_path / "packed"), twins()[0]:
        model = adapted(peft.prepare_model_for_kbit_training(base), use_dora=True).train()
        assert base.is_gradient_checkpointing and base.dtype == torch.float32
        model(TOKENS, labels=TOKENS).loss.backward()
        assert all(p.grad.any() for p in model.parameters() if p.requires_grad)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A Llama and a BERT without a head, each in floats, in fp8 and rounded."""
    top = tmp_path_factory.mktemp("bases")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.BertConfig(vocab_size=96, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(top / "bert")
    tiny("llama", num_hidden_layers=1, pad_token_id=0).save_pretrained(top / "llama")
    for kind in "bert", "llama":
        quantized(top / kind, "fp8", top / f"{kind}-fp8")
        rounded = quant.dequantize_(quant.from_pretrained(top / f"{kind}-fp8"))
        rounded.save_pretrained(top / f"{kind}-rounded")
    return top


def train_and_save(base, folder, output, **settings):
    model = peft.get_peft_model(base, peft.LoraConfig(**settings)).eval()
    model(TOKENS)[0].square().mean().backward()
    torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01).step()
    model.peft_config["default"].base_model_name_or_path = str(folder)
    model.save_pretrained(output, save_embedding_layers=True)
    return model(TOKENS)[0].detach()


@pytest.mark.filterwarnings("ignore:Could not find a config")
@pytest.mark.parametrize(
    ("kind", "head", "settings"),
    [
        ("llama", "SequenceClassification", {"task_type": "SEQ_CLS"}),
        ("llama", "SequenceClassification", {"modules_to_save": ["score"]}),
        ("bert", "SequenceClassification", {"task_type": "SEQ_CLS", "use_dora": True}),
        ("bert", "TokenClassification", {"task_type": "TOKEN_CLS"}),
        ("bert", "QuestionAnswering", {"task_type": "QUESTION_ANS"}),
        ("llama", "CausalLM", {"use_dora": True}),
        ("llama", "CausalLM", {"init_lora_weights": "pissa"}),
        ("llama", "CausalLM", {"modules_to_save": ["lm_head"]}),
        ("llama", "CausalLM", {"target_modules": ["embed_tokens"], "use_dora": True}),
        ("llama", "CausalLM", {"trainable_token_indices": [0, 7]}),
        ("llama", "CausalLM", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
)
def test_an_adapter_loads_as_the_model_that_was_trained(folders, tmp_path, kind, head, settings):
    base = getattr(transformers, f"AutoModelFor{head}").from_pretrained(folders / f"{kind}-rounded")
    expected = train_and_save(base, folders / f"{kind}-fp8", tmp_path, **settings)
    loaded = quant.from_pretrained(tmp_path)
    assert type(loaded) is type(base)
    assert distance(loaded(TOKENS)[0].detach(), expected) < 1e-4


def test_an_adapter_is_refused_if_its_head_would_be_random_or_dropped(folders, tmp_path):
    for settings, reason in [
        ({}, "lacks 1 tensors, such as score.weight"),
        ({"task_type": "CAUSAL_LM", "modules_to_save": ["score"]}, "no place for, such as .*score"),
    ]:
        base = transformers.LlamaForSequenceClassification.from_pretrained(folders / "llama")
        base.prepare_inputs_for_generation = None
        model = peft.get_peft_model(base, peft.LoraConfig(**settings))
        model.peft_config["default"].base_model_name_or_path = str(folders / "llama-fp8")
        model.save_pretrained(tmp_path)
        with pytest.raises(quant.CheckpointError, match=reason):
            quant.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["nf4", "fp8", "q8_0"])
def test_averaged_bytes_are_refused(name):
    layer = quant.Linear.from_linear(torch.nn.Linear(64, 8), name)
    before = layer.dequantize()
    mean = {key: (value + value) / 2 for key, value in layer.state_dict().items()}
    with pytest.raises(RuntimeError, match="cannot be averaged"):
        layer.load_state_dict(mean, strict=False)
    assert torch.equal(layer.dequantize(), before)


def test_a_second_format_is_refused_if_it_would_change_nothing():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 8))
    quant.quantize_(quant.quantize_(model, "nf4", skip=["1"]), "q4_k")
    quant.quantize_(model, "q4_k")
    with pytest.raises(ValueError, match="already quantized, as nf4, q5_0"):
        quant.quantize_(model, "q8_0")


AVERAGES = {
    "data.copy_": lambda it, mean: it.data.copy_(mean),
    "copy_": lambda it, mean: it.copy_(mean),
    "detach": lambda it, mean: it.detach().copy_(mean),
    "data =": lambda it, mean: setattr(it, "data", mean),
    "slice": lambda it, mean: it.data.__setitem__(..., mean),
}


@pytest.mark.parametrize("write", AVERAGES.values(), ids=AVERAGES)
@pytest.mark.parametrize("name", ["nf4", "fp8", "q8_0"])
def test_a_moving_average_cannot_overwrite_the_bytes(name, write):
    layer = quant.Linear.from_linear(torch.nn.Linear(64, 8, bias=False), name)
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)).to("cpu")):
        for held in (*each.parameters(), each.state_dict()["weight"]):
            with pytest.raises(TypeError, match="cannot be averaged"):
                write(held, 0.9 * held + 0.1 * held)
            write(held, held.clone())
        assert torch.equal(each.dequantize(), layer.dequantize())


def test_guarded_bytes_are_saved_as_plain_tensors(tmp_path):
    layer = quant.Linear.from_linear(torch.nn.Linear(64, 8), "nf4")
    torch.save([layer.state_dict(), layer.packed], tmp_path / "state.pt")
    state, packed = torch.load(tmp_path / "state.pt", weights_only=True)
    assert type(state["weight"]) is torch.Tensor
    assert type(packed) is torch.nn.Parameter
    assert torch.equal(state["weight"], layer.packed)
