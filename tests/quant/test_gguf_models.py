"""`pyffiops quantize` from one GGUF file to another."""

import resource
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest
from quant.backends import assert_same_bits
from quant.commands import finish, quantize, quantized
from quant.samples import sample

TENSORS = {
    "token_embd.weight": sample("gaussian", (9, 256), "float16"),
    "position_embd.weight": sample("gaussian", (4, 256)),
    "blk.0.attn_norm.weight": sample("gaussian", (256,)),
    "blk.0.attn_q.weight": sample("gaussian", (8, 256), "bfloat16"),
    "blk.0.attn_k.weight": sample("gaussian", (8, 96)),
    "blk.0.attn_output.weight": sample("gaussian", (8, 7)),
    "blk.0.ffn_gate_inp.weight": sample("gaussian", (2, 256)),
    "blk.0.ffn_up_exps.weight": sample("gaussian", (2, 64, 256)),
    **{f"blk.{i}.ffn_down.weight": sample("gaussian", (2, 512), seed=i) for i in range(8)},
    "a scalar with a name that is much longer than the 64 bytes that ggml allows": np.float32(3)[
        ...
    ],
}


def save(path, tensors=TENSORS, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(8)
    writer.add_file_type(1)
    writer.add_token_list([b"\xff", "é", ""])
    writer.add_array("nested", [[1.5, 2.5], [3.5]])
    writer.add_uint64("wide", 2**40)
    if not options:
        writer.add_custom_alignment(64)
    for name, array in tensors.items():
        kind = gguf.GGMLQuantizationType.BF16 if array.dtype.name == "bfloat16" else None
        writer.add_tensor(name, array, raw_dtype=kind)
    finish(writer)
    return path


def read(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def decoded(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "f16.gguf")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.gguf"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_q4_k_m_mixes_formats_and_says_what_it_kept(source, output, device):
    printed = quantized(source, "Q4_K_M", output, "--keep", r"blk\.1\.", "--device", device)
    kinds = [tensor.tensor_type.name for tensor in read(output).values()]
    assert kinds[:8] == ["Q6_K", "F32", "F32", "Q4_K", "Q5_0", "F32", "F32", "Q4_K"]
    assert kinds[8:] == ["Q6_K", "F32", "Q4_K", "Q6_K", "Q4_K", "Q4_K", "Q6_K", "Q6_K", "F32"]
    assert "blk.1.ffn_down.weight: matched by --keep" in printed
    assert "blk.0.attn_output.weight: rows are not whole blocks of 32" in printed
    assert "blk.0.attn_k.weight: q5_0, as rows are not whole blocks of 256" in printed
    assert output.stat().st_mode == source.stat().st_mode


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4", "q5_k", "q6_k"])
def test_every_tensor_and_all_the_metadata_arrive(source, output, name):
    quantized(source, name, output)
    written = read(output)
    assert list(written) == list(TENSORS)
    assert written["blk.0.ffn_up_exps.weight"].tensor_type.name == name.upper()
    for key, array in TENSORS.items():
        if written[key].tensor_type.name == "F32":
            assert_same_bits(written[key].data, array)
        else:
            assert np.std(decoded(written[key]) - array.astype("f4")) < 0.13
    before, after = (
        {key: b"".join(field.parts) for key, field in gguf.GGUFReader(path).fields.items()}
        for path in (source, output)
    )
    changed = {key for key in before | after if before.get(key) != after.get(key)}
    assert changed == {"GGUF.kv_count", "general.file_type", "general.quantization_version"}


def test_mxfp4_is_only_for_experts(source, output):
    assert "mxfp4 only in experts" in quantized(source, "mxfp4", output)
    kinds = {name: tensor.tensor_type.name for name, tensor in read(output).items()}
    assert kinds.pop("blk.0.ffn_up_exps.weight") == "MXFP4"
    assert set(kinds.values()) == {"Q8_0", "F32"}


def test_a_renamed_part_is_not_a_whole_model(output, tmp_path):
    save(tmp_path / "split.gguf", split_max_tensors=9)
    part = (tmp_path / "split-00001-of-00002.gguf").rename(tmp_path / "part.gguf")
    assert_refused(output, "part of a split model", part)
    assert_refused(output, "00001-of-00002.gguf is missing", tmp_path / "split-00002-of-00002.gguf")


def test_a_split_model_becomes_one_file(source, output, tmp_path):
    save(tmp_path / "split.gguf", split_max_tensors=9)
    quantized(tmp_path / "split-00002-of-00002.gguf", "q8_0", output)
    assert list(read(output)) == list(TENSORS)
    assert "split.count" not in gguf.GGUFReader(output).fields


def save_importance(path, sums, is_older=False):
    if is_older:
        entries = [
            struct.pack(f"<I{len(name)}sII", len(name), name.encode(), 1, each.size)
            + each.tobytes()
            for name, each in sums.items()
        ]
        path.write_bytes(struct.pack("<I", len(sums)) + b"".join(entries))
        return path
    return save(path, {f"{name}.in_sum2": each for name, each in sums.items()})


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("name", ["q4_k_m", "q4_0"])
def test_each_expert_has_its_own_importance(source, output, tmp_path, name, is_older):
    key, sums = "blk.0.ffn_up_exps.weight", np.ones((2, 256), np.float32)
    sums[0, 0::32] = sums[1, 1::32] = 1000
    imatrix = save_importance(tmp_path / "imatrix", {key: sums}, is_older)
    quantized(source, name, output, "--imatrix", imatrix)
    errors = ((decoded(read(output)[key]) - TENSORS[key]) ** 2).reshape(2, -1, 32).mean(1)
    assert errors[0, 0] < 0.3 * errors[0, 1] and errors[1, 1] < 0.3 * errors[1, 0]


@pytest.mark.parametrize("name", ["q4_k_m", "q6_k", "q4_0", "q5_1"])
def test_an_expert_that_calibration_never_used_is_still_encoded_well(
    source, output, tmp_path, name
):
    key, sums = "blk.0.ffn_up_exps.weight", np.ones((2, 256), np.float32)
    sums[1] = 0
    quantized(source, name, output, "--imatrix", save_importance(tmp_path / "imatrix", {key: sums}))
    used, unused = (decoded(read(output)[key]) - TENSORS[key]).std((1, 2))
    assert unused < 1.1 * used


def assert_refused(output, message, source, *options, name="q4_k_m"):
    output.write_bytes(b"old")
    files = set(output.parent.iterdir())
    status, printed = quantize(source, "--format", name, "-o", output, "--force", *options)
    assert status == 1 and message in printed, printed
    assert output.read_bytes() == b"old" and set(output.parent.iterdir()) == files


def test_a_file_cut_anywhere_is_refused(source, output):
    whole, last = source.read_bytes(), gguf.GGUFReader(source).tensors[-1].data_offset
    for size in [*range(0, 1400, 13), len(whole) // 2, last + 3]:
        source.write_bytes(whole[:size])
        assert_refused(output, "is truncated" if size else "is not a GGUF file", source)


def test_a_damaged_header_gives_a_message_or_a_file(source, output):
    whole, rng = source.read_bytes(), np.random.default_rng(0)
    for at in rng.integers(0, 1300, 120):
        source.write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        status, printed = quantize(source, "--format", "q4_k_m", "-o", output, "--force")
        assert ("pyffiops: " if status else "Wrote") in printed


def test_bad_requests_are_refused(source, output, tmp_path):
    quantized(source, "q8_0", tmp_path / "q8.gguf")
    assert_refused(output, "already quantized", tmp_path / "q8.gguf")
    assert_refused(output, "does not exist", tmp_path / "missing.gguf")
    assert_refused(output, "unknown format 'q9'", source, name="q9")
    assert_refused(output, "needs a transformers model", source, name="nf4")
    assert_refused(output, "matches no tensor", source, "--keep", "lm_head")
    assert_refused(output, "has no matrix", source, "--keep", ".")
    assert_refused(output, "only for nf4", source, "--double-quant")
    assert_refused(output, "is not a file", source, "--imatrix", tmp_path / "missing")
    for wrong in source, output:
        assert_refused(output, "not an importance matrix", source, "--imatrix", wrong)
    for key, sums, message in [
        ("other", np.ones(256), "names no tensor"),
        ("blk.0.attn_q.weight", np.ones(512), "another model's"),
        ("blk.0.attn_q.weight", np.full(256, np.nan), "NaN importance"),
    ]:
        imatrix = save_importance(tmp_path / "imatrix", {key: sums.astype("f4")})
        assert_refused(output, message, source, "--imatrix", imatrix)


@pytest.mark.parametrize("name", ["q4_k_m", "q6_k", "q4_0", "q5_1", "q8_0", "mxfp4"])
def test_values_that_cannot_be_stored_are_refused(output, tmp_path, name):
    for value, message in [(np.nan, "holds NaN"), (-1e30, "too large")][: 1 + (name != "mxfp4")]:
        weight = np.ones((2, 512), np.float32)
        weight[1, 300] = value
        source = save(tmp_path / "bad.gguf", {"blk.0.ffn_up_exps.weight": weight[None]})
        assert_refused(output, message, source, name=name)


def test_a_full_disk_leaves_the_old_output(source, output):
    output.write_bytes(b"old")
    command = [sys.executable, "-B", "-m", "pyffiops", "quantize", source, "--format=q8_0"]
    done = subprocess.run(
        [*command, "-o", output, "--force"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert done.returncode == 1 and f"pyffiops: cannot write {output}" in done.stderr
    assert output.read_bytes() == b"old" and set(output.parent.iterdir()) == {source, output}
