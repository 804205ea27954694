"""`pyffiops quantize` reads the weights that transformers does, and copies the other files."""

import json
import os
import shutil
import tracemalloc
from pathlib import Path

import pytest
import safetensors.torch
import torch
from quant.commands import quantize, quantized

transformers = pytest.importorskip("transformers")
from quant.models import distance, logits, save_gguf, tiny  # noqa: E402

from pyffiops import quant  # noqa: E402

load = transformers.AutoModelForCausalLM.from_pretrained
SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hub(monkeypatch):
    """The Hub's cache, offline. Returns a function that makes the folder of a new revision."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def revision(name):
        repository, commit = Path("hub/models--someone--tiny"), name.encode().hex().ljust(40, "0")
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs" / name).write_text(commit)
        (repository / "snapshots" / commit).mkdir(parents=True)
        return repository / "snapshots" / commit

    return revision


def model(mark):
    """The mark is in a norm, which is kept as it is."""
    made = tiny("llama", **SMALL)
    made.model.norm.weight.data[0] = mark
    return made


def store(folder, layout, mark):
    made = model(mark)
    if layout.endswith(".bin"):
        made.config.save_pretrained(folder)
        state = {
            name: each.T.contiguous().T if each.ndim == 2 else each
            for name, each in made.state_dict().items()
        }
        torch.save(
            state,
            Path(folder, "pytorch_model.bin"),
            _use_new_zipfile_serialization=layout != "old.bin",
        )
        return
    size, variant = "50KB" if "shards" in layout else "1GB", "fp16" if "fp16" in layout else None
    made.save_pretrained("staging", max_shard_size=size, variant=variant)
    shutil.copytree("staging", folder, dirs_exist_ok=True)
    shutil.rmtree("staging")


def mark_of(folder):
    return safetensors.torch.load_file(f"{folder}/model.safetensors")["model.norm.weight"][0]


def refusal(*arguments, name="nf4"):
    status, printed = quantize(*arguments, "--format", name, "-o", "refused")
    assert status == 1 and not Path("refused").exists()
    return printed


@pytest.mark.parametrize(
    ("layouts", "variant"),
    [
        (["shards", "one"], None),
        ([".bin", "shards", "fp16"], None),
        (["fp16", ".bin"], None),
        (["old.bin"], None),
        (["one", "fp16 shards"], "fp16"),
    ],
)
def test_the_weights_are_those_that_transformers_loads(layouts, variant):
    for mark, layout in enumerate(layouts):
        store("source", layout, mark)
    options, theirs = ["--variant", variant] if variant else [], load("source", variant=variant)
    quantized("source", "nf4", "out", *options)
    assert {*os.listdir("out")} <= {"config.json", "generation_config.json", "model.safetensors"}
    expected = logits(quant.quantize_(theirs, "nf4", skip=["lm_head"]))
    assert distance(logits(quant.from_pretrained("out")), expected) < 1e-5
    if not layouts[-1].endswith(".bin"):
        quantized("source", "int8", "bare.safetensors", "--bare", *options)
        bare = safetensors.torch.load_file("bare.safetensors")
        assert bare["model.norm.weight"][0] == mark_of("out")


def test_a_configuration_may_name_its_weights():
    store("source", "one", 1)
    safetensors.torch.save_model(model(2), "source/chosen.safetensors")
    config = json.loads(Path("source/config.json").read_text())
    Path("source/config.json").write_text(
        json.dumps(config | {"transformers_weights": "chosen.safetensors"})
    )
    quantized("source", "nf4", "out")
    assert quant.from_pretrained("out").model.norm.weight[0] == 2
    assert not Path("out/chosen.safetensors").exists()


def test_a_shard_stands_for_its_model_and_an_unused_file_for_nothing():
    store("source", "shards", 1)
    shard = min(Path("source").glob("model-*"))
    quantized(shard, "nf4", "out")
    assert quant.from_pretrained("out").model.norm.weight[0] == 1
    store("source", "one", 2)
    assert "not among the weights that transformers reads" in refusal(shard)


def test_bad_folders_are_refused():
    store("source", "shards", 1)
    quantized("source", "nf4", "out")
    assert "already quantized" in refusal("out", name="fp8")
    assert "convert_hf_to_gguf.py" in refusal("source", name="q4_k_m")
    assert "is local" in refusal("source", "--revision=v1")
    assert "no subfolder" in refusal("source", "--subfolder=inner")
    assert "model.fp16.safetensors" in refusal("source", "--variant=fp16")
    index = Path("source/model.safetensors.index.json")
    for text in "{", "[]", "{}", '{"metadata": {}, "weight_map": {}}':
        index.write_text(text)
        assert "the index of the weights" in refusal("source")
    index.unlink()
    Path("source/pytorch_model.bin").write_bytes(b"not a pickle")
    assert "not a readable file of tensors" in refusal("source")
    store("source", "one", 1)
    config = json.loads(Path("source/config.json").read_text())
    for wrong, cause in ({"hidden_act": "SILU"}, "SILU"), ({"vocab_size": "96"}, "vocab_size"):
        Path("source/config.json").write_text(json.dumps(config | wrong))
        assert cause in refusal("source")
    Path("source/config.json").write_text('{"model_type": "unheard-of"}')
    assert "transformers cannot read" in refusal("source")
    Path("source/config.json").unlink()
    assert "has no config.json" in refusal("source")


def test_all_but_the_weights_comes_along():
    store("source", "shards", 1)
    store("source/checkpoint-500", "one", 2), store("source/best", "one", 3)
    wanted = ["1_Pooling/config.json", "2_Dense/model.safetensors", "source.spm", "NOTICE"]
    wanted += [".gitattributes", "head.safetensors", "voices/a/b.npy", "README.md", "my.index.json"]
    unwanted = ["tf_model.h5", "onnx/model.onnx", "model.fp16.safetensors", "q8.gguf", ".git/HEAD"]
    for name in wanted + unwanted:
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        Path("source", name).write_text(name)
    Path("source/3_Normalize").mkdir(), Path("source/tokenizer").mkdir()
    shutil.copy("source/config.json", "source/tokenizer")
    Path("source/NOTICE").chmod(0o400)
    for name, target in {"linked": "voices", "voices/up": "..", "broken": "nowhere"}.items():
        Path("source", name).symlink_to(target)
    with Path("source/large.dat").open("wb") as file:
        file.truncate(64 << 20)
    quantized("source", "nf4", "warm")
    tracemalloc.start()
    try:
        printed = quantized("source", "nf4", "out")
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    found = {
        path.relative_to("out").as_posix() for path in Path("out").rglob("*") if path.is_file()
    }
    made = {"config.json", "generation_config.json", "model.safetensors"}
    assert found == {*wanted, *made, "large.dat", "linked/a/b.npy", "tokenizer/config.json"}
    assert all(Path("out", name).read_text() == name for name in wanted)
    assert Path("out/3_Normalize").is_dir() and Path("out/NOTICE").stat().st_mode & 0o77 == 0
    assert "not copied: best, broken, checkpoint-500, " in printed


def test_an_adapter_beside_the_weights_is_still_applied():
    peft = pytest.importorskip("peft")
    pytest.importorskip("bitsandbytes")
    store("source", "one", 1)
    settings = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=64)
    peft.get_peft_model(load("source"), settings).save_pretrained("adapter")
    assert "is only an adapter, for source" in refusal("adapter")
    plain = logits(load("source"))
    shutil.copytree("adapter", "source", dirs_exist_ok=True)
    assert "has an adapter" in refusal("source", name="fp8")
    quantized("source", "nf4", "out")
    adapted = logits(load("source"))
    assert distance(logits(load("out", device_map="cpu")), adapted) < distance(plain, adapted) / 3


def test_revisions_subfolders_and_gguf_files_on_the_hub(hub):
    main, other = hub("main"), hub("v1")
    store(main, "one", 1), store(other, "one", 2), store(other / "inner", "shards", 3)
    (other / "inner/NOTICE").write_text("inner")
    save_gguf(model(4), other / "f32.gguf")
    for mark, options in enumerate([[], ["--revision=v1"], ["--revision=v1", "--subfolder=inner"]]):
        quantized("someone/tiny", "nf4", f"out{mark}", *options)
        assert mark_of(f"out{mark}") == mark + 1
        quantized(
            "someone/tiny", "int8", f"out{mark}/model.safetensors", "--bare", "--force", *options
        )
        assert mark_of(f"out{mark}") == mark + 1
    assert Path("out2/NOTICE").read_text() == "inner"
    quantized("someone/tiny", "q8_0", "out.gguf", "--revision=v1", "--gguf-file=f32.gguf")
    assert quant.from_pretrained("out.gguf").model.norm.weight[0] == 4
    assert "cannot be downloaded" in refusal("someone/tiny", "--revision=v2")

    status, printed = quantize("someone/tiny", "--format=nf4", "-o", main, "--force")
    assert status == 1 and "part of the source" in printed
    (main / "adapter_config.json").write_text("{}")
    assert "both weights and an adapter" in refusal("someone/tiny")
