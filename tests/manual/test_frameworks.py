"""Runs the code in the pages on frameworks, and the example that trains under two."""

import re
import runpy
import sys

import pytest
from support.building import run_python
from support.pages import ROOT, code


def run(monkeypatch, capsys, name, *options):
    monkeypatch.setattr(sys, "argv", [name, *options])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_lstm_learns_under_both_frameworks(monkeypatch, capsys, device):
    pytest.importorskip("torch"), pytest.importorskip("jax")
    text = run(monkeypatch, capsys, "train_lstm.py", "--steps=80", f"--device={device}")
    assert float(re.search(r"differ by (\S+)", text)[1]) < 1e-3
    losses = re.findall(r"loss (\S+) -> ([\d.]+)", text)
    assert len(losses) == 2
    assert all(float(first) > 1.3 and float(last) < 0.3 for first, last in losses)
    assert 0 < int(re.search(r"(\d+) steps overflowed", text)[1]) < 20


def test_the_manual(tmp_path, monkeypatch):
    for module in ("torch", "jax", "dask.array"):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path.parent / "inductor"))
    script = tmp_path / "manual.py"
    script.write_text(
        "\n".join([*code("docs/torch.md", "python"), *code("docs/frameworks.md", "python")])
    )
    runpy.run_path(str(script))


def test_the_page_on_paddle(tmp_path):
    pytest.importorskip("paddle")
    script = tmp_path / "manual.py"
    script.write_text("\n".join(code("docs/paddle.md", "python")))
    runpy.run_path(str(script))


def test_the_page_on_numba(tmp_path, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.cpp").write_text("\n".join(code("docs/numba.md", "cpp")))
    (tmp_path / "manual.py").write_text("\n".join(code("docs/numba.md", "python")))
    run_python("import manual", cwd=tmp_path)  # Numba's threads would not survive a later fork


@pytest.mark.slow
@pytest.mark.posix
def test_the_page_on_onnx(tmp_path):
    pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
    run_python("\n".join(code("docs/onnx.md", "python")), cwd=tmp_path)
