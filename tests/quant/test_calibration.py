import functools
from pydoc_data.topics import topics

import numpy as np
import pytest
import safetensors.torch
import torch
from quant.commands import quantize, quantized

from pyffiops import quant
from pyffiops.quant.calibration import rounding, text
from pyffiops.quant.nf4 import code_books

transformers = pytest.importorskip("transformers")
import tokenizers  # noqa: E402
from quant.models import distance, tiny  # noqa: E402

HELD_OUT = torch.tensor([*topics["execmodel"].encode()[:512]]).view(16, 32) % 96
SMALL = {"hidden_size": 64, "intermediate_size": 128, "max_position_embeddings": 32}


@functools.cache
def tokenizer():
    """A token for each character."""
    vocabulary = {chr(code): code % 96 for code in range(32, 128)}
    model = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token=" "))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=model)


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(tiny("llama", **SMALL), tmp_path_factory.mktemp("source"))


@pytest.fixture
def sample(tmp_path):
    (tmp_path / "text").write_text(topics["types"][:4000], "utf-8")
    return tmp_path / "text"


def test_codes_are_those_of_gptq_in_float64(library):
    """The oracle is the paper's own form, which removes each column from the inverse in turn."""
    torch.manual_seed(0)
    weight, x = torch.randn(8, 192), torch.randn(400, 192) @ torch.randn(192, 192)
    weight[0, :64] = 0
    inputs, levels = rounding.Inputs.of(x), torch.from_numpy(code_books(library)[0])
    scales = rounding.choose_scales(weight, inputs)
    ours = library.dequantize_nf4(rounding.pack(weight, scales, levels, inputs), scales, [8, 192])

    products = x.double().T @ x.double()
    squares = products.diagonal()
    inverse = (products + torch.diag(squares * 192 / 400 + squares.mean() / 100)).inverse()
    expected, rows = weight.double(), torch.arange(8)
    for k in squares.argsort(descending=True).tolist():
        choices = scales.view(8, 3)[:, k // 64, None] * levels
        nearest = choices[rows, (choices - expected[:, k, None]).abs().argmin(1)]
        expected -= torch.outer(expected[:, k] - nearest, inverse[k] / inverse[k, k])
        inverse -= torch.outer(inverse[:, k], inverse[k] / inverse[k, k])
    assert torch.allclose(ours.double(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", ["--device=cpu"]),
        ("gpt2", ["--device=cpu", "--double-quant"]),
        pytest.param("llama", ["--device=cuda", "--double-quant"], marks=pytest.mark.gpu),
        pytest.param("gpt2", ["--device=cuda"], marks=pytest.mark.gpu),
    ],
)
def test_calibration_lowers_the_error_in_the_same_layout(kind, options, sample, tmp_path):
    model = tiny(kind, **SMALL if kind == "llama" else {})
    source, plain, fitted = saved(model, tmp_path / "in"), tmp_path / "plain", tmp_path / "fitted"
    quantized(source, "nf4", plain, *options)
    printed = quantized(source, "nf4", fitted, *options, "--calibrate", sample)
    assert f"on the {'GPU' if 'cuda' in options[0] else 'CPU'}" in printed and "100%" in printed
    assert "without calibration" not in printed
    files = [safetensors.torch.load_file(each / "model.safetensors") for each in (plain, fitted)]
    layouts = [{name: (it.dtype, it.shape) for name, it in each.items()} for each in files]
    assert layouts[0] == layouts[1]
    assert (plain / "config.json").read_text() == (fitted / "config.json").read_text()
    with torch.no_grad():
        before, after = (
            distance(quant.from_pretrained(each)(HELD_OUT).logits, model(HELD_OUT).logits)
            for each in (plain, fitted)
        )
    assert after < 0.8 * before
    quantized(source, "nf4", fitted, *options, "--calibrate", sample, "--exist-ok")


def test_bitsandbytes_loads_it(source, sample, tmp_path):
    pytest.importorskip("bitsandbytes")
    quantized(source, "nf4", tmp_path / "out", "--calibrate", sample, "--double-quant")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out", device_map="cpu")
    with torch.no_grad():
        ours = quant.from_pretrained(tmp_path / "out")(HELD_OUT).logits
        assert distance(theirs(HELD_OUT).logits, ours) < 0.02  # it may compute in bfloat16


@pytest.mark.parametrize("kind", ["llama", "t5", "bert"])
def test_a_streamed_model_holds_one_block_and_computes_as_the_whole_does(kind, tmp_path):
    from pyffiops.quant.architectures import read_config, skeleton
    from pyffiops.quant.calibration.streaming import StreamedModel
    from pyffiops.quant.files.checkpoints import open_checkpoint

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 96}
    sizes |= {"d_ff": 64, "num_decoder_layers": 2} if kind == "t5" else {"intermediate_size": 64}
    whole = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    whole.eval().save_pretrained(tmp_path)
    tensors = open_checkpoint(tmp_path).tensors
    streamed = StreamedModel(skeleton(read_config(tmp_path)), tensors, "cpu")
    lists = [each for each in streamed.model.modules() if isinstance(each, torch.nn.ModuleList)]
    blocks, held, results = lists[0], [], []

    def count(*_):
        held.append(sum(not next(block.parameters()).is_meta for block in blocks))

    for block in blocks:
        block.register_forward_pre_hook(count)
    body = streamed.model.encoder if kind == "t5" else streamed.model
    body.register_forward_hook(lambda _, __, output: results.append(output[0]))
    streamed.run(HELD_OUT)
    expected = (whole.encoder if kind == "t5" else whole)(HELD_OUT)[0]
    assert held == [1, 1] and torch.allclose(results[0], expected, atol=1e-5)


def test_layers_that_text_does_not_reach_are_rounded_plainly(sample, tmp_path):
    source = saved(tiny("gpt2", add_cross_attention=True), tmp_path / "in")
    printed = quantized(source, "nf4", tmp_path / "fitted", "--calibrate", sample)
    assert "6 matrices" in printed and "without calibration" in printed
    quantized(source, "nf4", tmp_path / "plain")
    fitted, plain = (
        safetensors.torch.load_file(tmp_path / each / "model.safetensors")
        for each in ("fitted", "plain")
    )
    for name in filter(lambda name: name.endswith("c_proj.weight"), plain):
        assert torch.equal(fitted[name], plain[name]) == ("crossattention" in name)


def test_windows_have_special_tokens_and_come_from_all_of_a_long_text(tmp_path):
    def tokenize(words, add_special_tokens=True, **_):
        if add_special_tokens:
            return {"input_ids": [-1, 7, -2], "special_tokens_mask": [1, 0, 1]}
        return {"input_ids": [int(word) for word in words.split() if len(word) == 6]}

    contents = " ".join(map(str, range(100_000, 200_000)))
    rows = text.windows(text.Text(tmp_path, contents, 4096), tokenize, 256)
    assert rows.shape == (16, 256) and (rows[:, [0, -1]] == [-1, -2]).all()
    assert (rows[0, 1], rows[-1, -2], len(np.unique(rows))) == (100_000, 199_999, 16 * 254 + 2)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b" \n" * 5000, "is empty"),
        (b"A short text.", "too short"),
        (b"\xff\xfe" * 5000, "not text in UTF-8"),
    ],
    ids=["missing", "empty", "blank", "short", "binary"],
)
def test_bad_text_is_refused_before_the_model_is_opened(contents, message, tmp_path):
    if contents is not None:
        (tmp_path / "text").write_bytes(contents)
    status, printed = quantize(tmp_path / "none", "--format=nf4", "--calibrate", tmp_path / "text")
    assert status == 1 and message in printed


def test_other_refusals_leave_no_output(source, sample, tmp_path):
    def refusal(model, *options):
        status, printed = quantize(model, "-o", tmp_path / "out", "--format", *options)
        assert status == 1 and not (tmp_path / "out").exists()
        assert not [*tmp_path.glob(".quantizing-*")]
        return printed

    calibrate = "nf4", "--calibrate", sample
    assert "only for nf4" in refusal(source, "fp8", "--calibrate", sample)
    assert "needs --calibrate" in refusal(source, "nf4", "--calibration-tokens=4096")
    assert "at least 2048" in refusal(source, *calibrate, "--calibration-tokens=0")
    model = tiny("llama", **SMALL)
    model.save_pretrained(tmp_path / "bare")
    assert "needs the tokenizer" in refusal(tmp_path / "bare", *calibrate)
    assert "splits, joins" in refusal(saved(tiny("qwen2_moe"), tmp_path / "experts"), *calibrate)
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] = torch.nan
    assert "up_proj.weight holds NaN" in refusal(saved(model, tmp_path / "nan"), *calibrate)
    sample.write_text("The same words again. " * 1000)
    assert "not counting repeated" in refusal(source, *calibrate)
