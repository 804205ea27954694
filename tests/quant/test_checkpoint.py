"""A real checkpoint, `pyffiops quantize --bare`, and scripts/quantize."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
from quant.backends import assert_same_bits
from quant.commands import quantize
from quant.oracles import bnb_quantize, gguf_dequantize, gguf_quantize, onnx_quantize
from quant.samples import sample
from support.pages import ROOT

BARE = ["--bare", "--format", "q8_0"]
COMMAND = [sys.executable, "-B", "-m", "pyffiops", "quantize", *BARE]
GGUF_FORMATS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4"]
TENSORS = {
    "single": sample("gaussian", (40, 64)),
    "half": sample("gaussian", (8, 96), "float16"),
    "brain": sample("gaussian", (3, 32), "bfloat16"),
    "zeros": np.zeros((2, 32), np.float32),
    "ragged": sample("gaussian", (5, 7)),
    "bias": sample("gaussian", (40,), "bfloat16"),
    "mask": np.ones((1, 1, 4, 4), bool),
    "steps": np.array(7),
}
MATRICES = ["single", "half", "brain", "zeros"]


@pytest.fixture
def source(tmp_path):
    safetensors.numpy.save_file(TENSORS, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """Runs the command in this process, in `tmp_path`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        ended, printed = quantize(*BARE, *arguments)
        assert ended == status, printed
        return printed

    return run


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def assert_matches_oracles(quant, w):
    for name in GGUF_FORMATS:
        assert_same_bits(quant.call(f"quantize_{name}", w), gguf_quantize(w, name))
    for ours, theirs in zip(quant.quantize_nf4(w), bnb_quantize(w), strict=True):
        assert_same_bits(ours, theirs)
    scale = abs(w).max(axis=1) / 127
    for dtype in ("int8", "float8_e4m3fn"):
        expected = onnx_quantize(w, scale, 0 * scale, dtype)
        assert_same_bits(quant.quantize_per_channel(w, scale, dtype=dtype), expected)


@pytest.mark.parametrize("rows", [16, pytest.param(None, marks=pytest.mark.slow)])
def test_real_weights_match_every_oracle(quant, checkpoint, rows):
    for w in safetensors.numpy.load_file(checkpoint).values():
        if w.ndim == 2:
            assert_matches_oracles(quant, w[:rows])


def test_a_model_on_the_hub_is_quantized(bare, checkpoint, tmp_path):
    printed = bare("distilbert/distilgpt2")
    assert "26 matrices quantized" in printed
    assert "8.50 bits a weight" in printed
    name = "transformer.h.3.mlp.c_fc.weight"
    written = {t.name: t for t in gguf.GGUFReader(tmp_path / "distilgpt2-q8_0.gguf").tensors}
    with safetensors.safe_open(checkpoint, "numpy") as file:
        assert set(written) == set(file.keys())
        assert_same_bits(written[name].data, gguf_quantize(file.get_tensor(name), "q8_0"))


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_reads_the_output_back(bare, source, tmp_path, device, name):
    printed = bare(source, "--format", name, "--device", device)
    written = {t.name: t for t in gguf.GGUFReader(tmp_path / f"model-{name}.gguf").tensors}
    assert set(written) == set(TENSORS)
    errors = []
    for key, array in TENSORS.items():
        tensor = written[key]
        assert tuple(tensor.shape[::-1]) == array.shape
        if key in MATRICES:
            assert tensor.tensor_type.name == name.upper()
            assert_same_bits(tensor.data, gguf_quantize(array, name))
            errors.append((gguf_dequantize(tensor.data, name) - array.astype("f8")).ravel())
        else:
            data = tensor.data.view("bfloat16") if key == "bias" else tensor.data
            np.testing.assert_array_equal(data, array)
    size = np.linalg.norm(np.concatenate([TENSORS[key].astype("f8").ravel() for key in MATRICES]))
    assert f"error  {np.linalg.norm(np.concatenate(errors)) / size:.3%}" in printed


@pytest.mark.parametrize(
    ("name", "tolerance"),
    {
        "int8": 0.02,
        "uint8": 0.02,
        "int16": 1e-4,
        "uint16": 1e-4,
        "float8_e4m3fn": 0.15,
        "float8_e5m2": 0.3,
        "int8-channels": 0.02,
        "int8-rows": 0.02,
        "float8-rows": 0.15,
        "nf4": 0.6,
    }.items(),
)
def test_safetensors_reads_the_output_back(bare, source, vector, device, name, tolerance):
    output = source.with_name("out.safetensors")
    bare(source, "--format", name, "--device", device, "-o", output)
    written = safetensors.torch.load_file(output)
    with safetensors.safe_open(output, "numpy") as file:
        shapes = json.loads(file.metadata()["shapes"])
    assert set(shapes) == {*MATRICES, "ragged"}
    assert written["steps"].item() == 7
    for key, shape in shapes.items():
        if name == "nf4":
            parts = written[key].numpy(), written[f"{key}.absmax"].numpy()
            decoded = vector.dequantize_nf4(*parts, shape)
        else:
            scale = written[f"{key}.scale"]
            levels = written[key].float() - written.get(f"{key}.zero_point", 0)
            decoded = (levels * (scale[:, None] if name.endswith("rows") else scale)).numpy()
        np.testing.assert_allclose(decoded, TENSORS[key].astype("f4"), rtol=0, atol=tolerance)


def test_a_folder_of_shards_is_one_checkpoint(bare, tmp_path):
    for key in MATRICES:
        safetensors.numpy.save_file({key: TENSORS[key]}, tmp_path / f"{key}.safetensors")
    index = {"weight_map": {key: f"{key}.safetensors" for key in MATRICES[:3]}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "3 matrices quantized" in bare(tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "does not exist"),
        (b"not a checkpoint", "is not a readable safetensors file"),
        ({"w": np.full((2, 32), np.nan, np.float32)}, "w holds NaN or infinity"),
        ({"w": np.full((2, 32), 1e30, np.float32)}, "w has values too large"),
        ({"w": np.ones((2, 32), "float8_e5m2")}, "already quantized"),
        ({"w": np.ones(32, np.float32)}, "has no matrix"),
    ],
)
def test_a_bad_source_leaves_the_old_output_alone(bare, tmp_path, contents, message):
    source, output = tmp_path / "bad.safetensors", tmp_path / "out.gguf"
    if contents is not None:
        is_raw = isinstance(contents, bytes)
        source.write_bytes(contents if is_raw else safetensors.numpy.save(contents))
    output.write_bytes(b"old")
    assert message in bare(source, "-o", output, "--force", status=1)
    assert output.read_bytes() == b"old"
    assert set(tmp_path.iterdir()) <= {source, output}


def test_exist_ok_runs_twice_but_replaces_nothing_that_differs(bare, source, tmp_path):
    output = tmp_path / "model-q8_0.gguf"
    assert "Wrote" in bare(source, "--exist-ok") and "Wrote" in bare(source, "--exist-ok")
    before = output.read_bytes()
    safetensors.numpy.save_file({"other": TENSORS["single"]}, source)
    assert "already exists" in bare(source, "--exist-ok", status=1)
    assert output.read_bytes() == before
    bare(source, "--exist-ok", "--force")
    assert [tensor.name for tensor in gguf.GGUFReader(output).tensors] == ["other"]


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float64", "bool", "uint8", "int64"])
def test_gguf_reads_back_kept_tensors_of_any_shape(bare, source, tmp_path, kind):
    kept = {str(shape): np.ones(shape, kind) for shape in [(), (1,), (0,), (3, 0), (1, 2, 1, 2, 3)]}
    safetensors.numpy.save_file(kept | {"w": TENSORS["single"]}, source)
    bare(source)
    written = {t.name: t for t in gguf.GGUFReader(tmp_path / "model-q8_0.gguf").tensors}
    for name, array in kept.items():
        tensor = written[name]
        data = tensor.data.view("bfloat16") if tensor.tensor_type.name == "BF16" else tensor.data
        assert data.tolist() == array.tolist()


def test_a_bad_output_is_refused(bare, source):
    for output, message in [(source, "part of the source"), (source / "x", "cannot write")]:
        assert message in bare(source, "-o", output, status=1)


@pytest.mark.parametrize("name", ["q8_0", "int8"])
def test_a_failed_write_leaves_nothing(source, tmp_path, name):
    done = subprocess.run(
        [*COMMAND, source, "--format", name, "--device", "cpu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert done.returncode == 1
    assert "pyffiops: cannot write" in done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("source", ["models/mistyped", "mistyped", "a/b/c"])
def test_a_source_that_cannot_be_had_is_an_error(tmp_path, source):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    output = tmp_path / "precious.gguf"
    output.write_bytes(b"old")
    done = subprocess.run(
        [*COMMAND, source, "-o", output],
        cwd=tmp_path,
        env=offline,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "does not exist here, and cannot be downloaded" in done.stderr
    assert output.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        (["model"], ["._model", ".model", "model.fp16", "model.non_ema"]),
        (["model.fp16"], ["._model.fp16"]),
        (["model", "model.1"], []),
        (["unet-00001-of-00002", "unet-00002-of-00002"], ["unet.fp16-00001-of-00001", "unet.bf16"]),
    ],
)
def test_stray_files_and_other_copies_are_not_read(bare, tmp_path, wanted, others):
    for stem, key in zip(wanted, MATRICES, strict=False):
        safetensors.numpy.save_file({key: TENSORS[key]}, tmp_path / f"{stem}.safetensors")
    for stem in others:
        (tmp_path / f"{stem}.safetensors").write_bytes(b"not to be opened")
    assert f"{len(wanted)} matrices quantized" in bare(tmp_path)


def test_a_model_folder_is_read_as_transformers_reads_it(bare, source, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "consolidated.safetensors").write_bytes(source.read_bytes())
    index = {"weight_map": {"single": "gone.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "4 matrices quantized" in bare(tmp_path)


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        (["model-00001-of-00002"], "model-00002-of-00002.safetensors is missing"),
        (["model.fp16", "model.bf16"], "in both .*model.bf16.safetensors and .*model.fp16"),
    ],
)
def test_a_folder_that_is_not_one_checkpoint_is_refused(bare, tmp_path, stems, message):
    for stem in stems:
        safetensors.numpy.save_file(TENSORS, tmp_path / f"{stem}.safetensors")
    assert re.search(message, bare(tmp_path, status=1))


@pytest.mark.parametrize(
    ("given", "extras", "passed"),
    [
        ("", "models", "nf4 HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("-o out --force", "models", "nf4 HuggingFaceTB/SmolLM2-135M-Instruct -o out --force"),
        ("--force mine --format fp8", "models", "nf4 --force mine --format fp8"),
        ("--device=cpu a.gguf", "quant", "q8_0 --device=cpu a.gguf"),
        ("--bare --format int8", "quant", "q8_0 distilbert/distilgpt2 --bare --format int8"),
    ],
)
def test_the_script_fills_in_what_is_not_given(tmp_path, given, extras, passed):
    script = shutil.copy(ROOT / "scripts" / "quantize", tmp_path)
    (tmp_path / "environment.sh").write_text(
        'set -eu; install_pyffiops() { echo "$1"; }; exec() { echo "$@"; }'
    )
    printed = subprocess.check_output([script, *given.split()], text=True)
    assert printed == f"{extras}\npyffiops quantize --exist-ok --format {passed}\n"
