"""What `pyffiops quantize` may replace, and what it must never lose."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from quant.commands import quantize, quantized
from quant.test_gguf_models import save, save_importance

from pyffiops.quant import plans

pytest.importorskip("transformers")
from quant.models import tiny

SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    tiny("llama", **SMALL).save_pretrained(folder / "base")
    tiny("qwen2", **SMALL).save_pretrained(folder / "tuned", max_shard_size="50KB")
    (folder / "base/1_Pooling").mkdir()
    (folder / "base/1_Pooling/config.json").write_text("{}")
    save(folder / "f16.gguf")
    save_importance(folder / "imatrix", {"blk.0.attn_q.weight": np.ones(256, "f4")})
    return folder


@pytest.fixture(autouse=True)
def here(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "here"))


def contents(top="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(top).rglob("*")}


def assert_refused(message, command):
    before = contents()
    status, printed = quantize(*command.split())
    assert status == 1 and message in printed, printed
    assert contents() == before


def test_an_existing_output_needs_force():
    Path("other.gguf").write_bytes(b"mine")
    Path("dangling").symlink_to("nowhere")
    for command in [
        "base --format nf4 -o tuned",
        "base --format nf4 -o dangling",
        "base --format int8 --bare -o other.gguf",
        "f16.gguf --format q8_0 -o other.gguf",
        "f16.gguf --format q8_0 -o dangling",
    ]:
        assert_refused("already exists", command)
    quantized("base", "nf4", "tuned", "--force")
    assert {path.name for path in Path("tuned").iterdir()} == set(os.listdir("base"))
    quantized("f16.gguf", "q8_0", "other.gguf", "--force")
    assert Path("other.gguf").read_bytes().startswith(b"GGUF")
    assert not list(Path().glob(".*"))


def test_two_sources_with_one_name_do_not_share_a_default_output():
    shutil.copytree("base", "a/final"), shutil.copytree("base", "b/final")
    assert quantize("a/final", "--format=nf4")[0] == 0
    assert_refused("final-nf4 already exists", "b/final --format nf4")


def test_an_empty_folder_is_free_unless_it_is_the_current_one(monkeypatch):
    Path("empty").mkdir(), Path("current").mkdir()
    quantized("base", "nf4", "empty")
    assert Path("empty/model.safetensors").is_file()
    monkeypatch.chdir("current")
    assert_refused("current folder", "../base --format nf4 -o . --force")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_force_never_replaces_what_the_source_links_to(link):
    shutil.copytree(Path("base").resolve(), "links", copy_function=link)
    link(Path("f16.gguf").resolve(), "link.gguf")
    for source, output in [("links", "base"), ("base", "links")]:
        assert_refused("part of the source", f"{source} --format nf4 -o {output} --force")
    for source, output in [("link.gguf", "f16.gguf"), ("f16.gguf", "link.gguf")]:
        assert_refused("part of the source", f"{source} --format q8_0 -o {output} --force")
    link(Path("tuned/config.json").resolve(), "links/notes.json")
    assert_refused("part of the source", "links --format nf4 -o tuned --force")


def test_force_never_replaces_a_part_of_the_source():
    Path("alias").symlink_to("base")
    for command in [
        "base --format nf4 -o base",
        "base --format nf4 -o alias",
        "base --format nf4 -o nowhere/../base",
        "base --format nf4 -o base/config.json/..",
        "f16.gguf --format q8_0 -o nowhere/../f16.gguf",
        "alias --format nf4 -o base/1_Pooling",
        "base --format nf4 -o alias/1_Pooling/..",
        "base/model.safetensors --format nf4 -o base",
        "base --format q8_0 --bare -o base/config.json",
        "tuned --format int8 --bare -o tuned/model.safetensors.index.json",
        "f16.gguf --format q4_0 --imatrix imatrix -o imatrix",
    ]:
        assert_refused("part of the source", f"{command} --force")
    shutil.copytree("base", "outer/inner")
    assert_refused("holds inner", "outer/inner --format nf4 -o outer --force")


def test_an_earlier_output_inside_the_source_is_neither_protected_nor_copied():
    for name, output, options in ("nf4", "base/packed", []), ("q8_0", "base/q8.gguf", ["--bare"]):
        quantized("base", name, output, *options)
        quantized("base", name, output, "--force", *options)
    assert not Path("base/packed/packed").exists()


def test_force_loses_nothing_but_the_model_that_was_named():
    for stray in "notes.md", "1_Pooling/notes.md", "runs/model.safetensors":
        path = Path(shutil.copytree("tuned", "out"), stray)
        path.parent.mkdir(exist_ok=True), path.write_text("mine")
        assert_refused(
            f"holds {stray.removesuffix('/model.safetensors')}", "base --format nf4 -o out --force"
        )
        shutil.rmtree("out")
    assert_refused("it is a folder", "f16.gguf --format q8_0 -o tuned --force")
    assert_refused("it is a file", "base --format nf4 -o imatrix --force")

    Path("latest").symlink_to("tuned"), Path("latest.gguf").symlink_to("imatrix")
    before = contents("tuned"), Path("imatrix").read_bytes()
    quantized("base", "nf4", "latest", "--force")
    quantized("f16.gguf", "q8_0", "latest.gguf", "--force")
    assert (contents("tuned"), Path("imatrix").read_bytes()) == before
    assert Path("latest/model.safetensors").is_file()


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_the_last_step_puts_the_old_output_back(monkeypatch, error):
    def fail(*_):
        raise error

    before = contents()
    monkeypatch.setattr(Path, "replace", fail)
    for command in ("base --format nf4 -o tuned --force", "f16.gguf --format q8_0 -o new.gguf"):
        assert quantize(*command.split())[0] != 0
        assert contents() == before


@pytest.mark.parametrize("moment", [(plans, "_run"), (Path, "rmdir"), (Path, "touch")])
def test_of_two_racing_runs_the_first_to_finish_keeps_its_output(monkeypatch, moment):
    """The other run finishes while this one encodes, or just after this one's last check."""
    is_file = moment[1] == "touch"
    source, ours, theirs = ("f16.gguf", "q8_0", "q4_0") if is_file else ("base", "nf4", "fp8")
    original, won = getattr(*moment), {}

    def overtaken(*arguments, **options):
        monkeypatch.setattr(*moment, original)
        quantized(source, theirs, "out")
        won.update({k: v for k, v in contents().items() if not k.parts[0].startswith(".")})
        return original(*arguments, **options)

    monkeypatch.setattr(*moment, overtaken)
    status, printed = quantize(source, "--format", ours, "-o", "out")
    assert status == 1 and "out already exists" in printed
    assert contents() == won


def test_gguf_files_and_bare_tensors_need_no_torch():
    safetensors.numpy.save_file({"w": np.ones((2, 32), "f4")}, "loose.safetensors")
    code = """if True:
        import sys
        sys.modules["torch"] = sys.modules["transformers"] = None
        from pyffiops import cli
        print([cli.main(["quantize", *each.split()]) for each in sys.argv[1:]])
    """
    commands = ["f16.gguf --format=q8_0", ". --gguf-file=f16.gguf --format=q4_0"]
    commands += [f"{each} --bare --format=int8" for each in ("base", "tuned", "loose.safetensors")]
    commands += ["base --format=nf4"]
    done = subprocess.run([sys.executable, "-c", code, *commands], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0, 0, 0, 1]\n"), done.stderr
    assert "pip install 'pyffiops[models]'" in done.stderr
