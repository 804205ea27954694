import contextlib
import warnings
from unittest import mock

import pytest
import torch

from pyffiops import quant

pytest.importorskip("transformers")
from quant.models import TOKENS, tiny

GREEDY = {"max_new_tokens": 16, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}


def on_gpu(kind, format="nf4", **changes):
    """Its weights are large, so that each token depends on those before it."""
    model = tiny(kind, initializer_range=0.2, **changes).cuda()
    return quant.quantize_(model, format, skip=["lm_head"])


@contextlib.contextmanager
def replays():
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        yield replay


def test_on_a_cpu_it_is_the_models_own():
    model, prompt = tiny("gpt2"), TOKENS[:1, :6]
    with warnings.catch_warnings(action="error", category=UserWarning):
        ours = quant.generate(model, prompt, **GREEDY)
    assert torch.equal(ours, model.generate(prompt, **GREEDY))
    with pytest.raises(TypeError, match="Linear is not a transformers model"):
        quant.generate(torch.nn.Linear(1, 1), prompt)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "format"), [("llama", "nf4"), ("qwen2", "q4_0"), ("qwen3", "fp8"), ("gpt2", "q8_0")]
)
def test_a_graph_gives_the_same_tokens_and_logits(kind, format):
    model, mask = on_gpu(kind, format), torch.ones(2, 6, dtype=torch.long, device="cuda")
    mask[0, :2] = 0
    options = GREEDY | {"return_dict_in_generate": True, "output_logits": True}
    for prompt in (
        {"inputs": TOKENS[1:, :9].cuda()},
        {"inputs": TOKENS[:, :6].cuda(), "attention_mask": mask},
    ):
        theirs = model.generate(**prompt, **options)
        with replays() as replay:
            ours = quant.generate(model, **prompt, **options)
        assert replay.call_count == 14
        assert torch.equal(ours.sequences, theirs.sequences)
        torch.testing.assert_close(ours.logits, theirs.logits, atol=0.02, rtol=0)
    assert "get_compiled_call" not in vars(model)


@pytest.mark.gpu
def test_a_graph_samples_stops_and_streams_as_the_model_does():
    model, prompt = on_gpu("llama"), TOKENS[1:, :9].cuda()
    stop = int(model.generate(prompt, **GREEDY)[0, -5])
    for changes in (
        {"eos_token_id": stop},
        {"do_sample": True, "top_k": 5, "repetition_penalty": 1.3},
        {"max_new_tokens": 1},
        {"prefill_chunk_size": 2},
    ):
        torch.manual_seed(0)
        theirs, streamer = model.generate(prompt, **GREEDY | changes), mock.Mock()
        torch.manual_seed(0)
        assert torch.equal(
            quant.generate(model, prompt, streamer=streamer, **GREEDY | changes), theirs
        )
        streamed = [call.args[0].flatten() for call in streamer.put.call_args_list]
        assert torch.cat(streamed).tolist() == theirs[0].tolist()


@pytest.mark.gpu
def test_what_a_graph_cannot_serve_runs_without_one():
    llama, hooked = on_gpu("llama"), on_gpu("llama")
    hooked.model.norm.register_forward_hook(lambda *_: None)
    window = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    for model, changes, reason in [
        (llama, {"num_beams": 2}, "beams"),
        (llama, {"use_cache": False}, "static cache"),
        (hooked, {}, "model.norm has a hook"),
        (on_gpu("qwen2", **window), {}, "sliding window"),
        (on_gpu("llama", rope_parameters=rope, max_position_embeddings=12), {}, "length"),
    ]:
        prompt = TOKENS[1:, :9].cuda()
        with pytest.warns(UserWarning, match=reason), replays() as replay:
            ours = quant.generate(model, prompt, **GREEDY | changes)
        assert not replay.called and torch.equal(ours, model.generate(prompt, **GREEDY | changes))
