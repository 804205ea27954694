"""Each architecture of transformers is close to its dense model when quantized, or is refused."""

import pytest

pytest.importorskip("transformers")
pytest.importorskip("bitsandbytes")
pytest.importorskip("compressed_tensors")
from quant import sweep
from quant.tiny_architectures import model_classes

pytestmark = pytest.mark.posix  # for the time limit
LARGER = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("swinv2", "mask2former")]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("kind", ["siglip2", "rwkv", "qwen4_text", "layoutlmv3", *LARGER])
def test_an_architecture_that_needs_care(kind):
    outcomes = sweep.check(model_classes()[kind])
    assert [outcome for outcome, _ in outcomes.values()] == ["close"] * 4, outcomes


def test_an_architecture_that_transformers_cannot_load_in_fp8_is_refused():
    outcomes = sweep.check(model_classes()["dinov2"])
    assert [outcome for outcome, _ in outcomes.values()] == ["close"] * 3 + ["refused"], outcomes


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("step", [pytest.param(16, id="share"), pytest.param(1, id="whole_sweep")])
def test_many_architectures(tmp_path, step):
    results = sweep.sweep(tmp_path / "results.jsonl", list(model_classes())[::step])
    print(*sweep.counts(results), sep="\n")
    found = {kind: {outcome for outcome, _ in each.values()} for kind, each in results.items()}
    assert {kind: results[kind] for kind in results if "wrong" in found[kind]} == {}
    assert sum("close" in outcomes for outcomes in found.values()) > len(results) / 2
