"""Quantizes every architecture of transformers, and compares it with its dense model.

    PYTHONPATH=tests python -m quant.sweep results.jsonl [MODEL_TYPE...]

It goes on from what the results file holds, but always repeats the types that are named.
"""

import collections
import contextlib
import copy
import gc
import json
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import torch
import transformers
from quant.commands import quantize
from quant.tiny_architectures import build, model_classes, run

import pyffiops
from pyffiops import quant

SECONDS = 40  # of CPU time for a model
ROUNDING = {"nf4": 0.15, "fp8": 0.04}  # a bound on the relative error of normal weights
AGREEMENT = 2e-3


class OutOfTime(BaseException):
    pass


@contextlib.contextmanager
def time_limit():
    def stop(*_):
        raise OutOfTime

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def distance(got, wanted):
    """The largest relative error of any output. Masked logits must be equal."""
    errors = [0.0]
    for ours, theirs in zip(got, wanted, strict=True):
        if ours.shape != theirs.shape:
            return float("inf")
        counted = (ours != theirs) | (theirs.abs() < 1e4)
        error = (ours - theirs)[counted].norm() / theirs[counted].norm().clamp(min=1e-6)
        errors.append(float(error.nan_to_num(torch.inf)))
    return max(errors)


def rounded(dense, packed, name):
    """Return the dense model with the packed one's roundings, which must be small."""
    twin, count = copy.deepcopy(dense), 0
    for key, layer in packed.named_modules():
        if isinstance(layer, quant.Linear):
            weight, decoded = twin.get_submodule(key).weight, layer.weight.clone()
            original = dense.get_submodule(key).weight
            assert (decoded - original).norm() <= ROUNDING[name] * original.norm(), key
            weight.data, count = decoded, count + 1
    return twin, count


def compare(model, twin, calls, expected):
    got = run(model, calls)
    if (error := distance(got, expected)) >= AGREEMENT:
        # Some models rank nearly equal scores, so that the order of a sum changes their output.
        nudged = copy.deepcopy(twin)
        for parameter in nudged.parameters():
            parameter.data *= 1 + 2e-7 * torch.randn_like(parameter)
        noise = distance(run(nudged, calls), expected)
        assert error < min(3 * noise, 0.1), f"{error:.3g} from the rounded model, not {noise:.3g}"
    return got


def through_quantize(dense, calls, name):
    model = quant.quantize_(copy.deepcopy(dense), name)
    twin, count = rounded(dense, model, name)
    if not count:
        return None
    got = compare(model, twin, calls, run(twin, calls))
    assert sum(isinstance(it, quant.Linear) for it in model.modules()) == count, "layers unpacked"
    return got


def through_command(dense, calls, name, folder):
    output = folder / name
    status, printed = quantize(folder / "source", "--format", name, "-o", output, "--device", "cpu")
    if status:
        assert sorted(folder.glob(f"{name}*")) + sorted(folder.glob(".*")) == []
        return printed.strip().splitlines()[0].replace(str(folder), "")
    ours = quant.from_pretrained(output)
    twin, count = rounded(dense, ours, name)
    assert count
    expected = run(twin, calls)
    got = compare(ours, twin, calls, expected)
    theirs, report = type(dense).from_pretrained(output, output_loading_info=True, device_map="cpu")
    assert not any(report.values()), report
    for layer in theirs.modules():  # or else bitsandbytes computes in bfloat16 on some CPUs
        layer.support_avx512bf16_for_cpu = False
    compare(theirs, twin, calls, expected)
    return got


def problem(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    ours = [it for it in traceback.extract_tb(error.__traceback__) if it.filename == __file__]
    step = ours[1].line if len(ours) > 1 else ""
    return f"{error!r:.300} at {Path(frame.filename).name}:{frame.lineno} in {step:.50}"


def check(classes):
    """Return "unbuilt" and why, or each route's "close", "refused" or "wrong" and a detail."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folder, outcomes = Path(scratch), {}
        try:
            with time_limit():
                model, calls = build(classes)
                model.save_pretrained(folder / "source")
                dense, report = type(model).from_pretrained(
                    folder / "source", output_loading_info=True
                )
                assert not any(report.values()), "transformers does not load what it saved"
                wanted = run(copy.deepcopy(dense), calls)
        except (Exception, OutOfTime) as error:
            return {"build": ["unbuilt", problem(error)]}
        for name in ROUNDING:
            for route, attempt, more in [
                ("quantize_", through_quantize, ()),
                ("command", through_command, (folder,)),
            ]:
                try:
                    with time_limit():
                        got = attempt(dense, calls, name, *more)
                    if got is None:
                        outcome = ["unchanged", "it has no layer to quantize"]
                    elif isinstance(got, str):
                        outcome = ["refused", got]
                    elif not calls:
                        outcome = ["loaded", "its weights are close, but no input was found"]
                    else:
                        outcome = ["close", round(distance(got, wanted), 4)]
                except (Exception, OutOfTime) as error:
                    outcome = ["wrong", problem(error)]
                outcomes[f"{route} {name}"] = outcome
        return outcomes


def sweep(path, kinds=(), again=False):
    """Return the outcomes of these model types, or of all."""
    classes, results = model_classes(), {}
    for line in path.read_text().splitlines() if path.exists() else ():
        results.update([json.loads(line)[:2]])
    for kind in kinds or classes:
        if again or kind not in results:
            start = time.process_time()
            results[kind] = check(classes[kind])
            with path.open("a") as file:
                print(json.dumps([kind, results[kind], time.process_time() - start]), file=file)
    return {kind: results[kind] for kind in kinds or classes}


def counts(results):
    pairs = ((route, it[0]) for outcomes in results.values() for route, it in outcomes.items())
    return sorted(collections.Counter(pairs).items())


if __name__ == "__main__":
    assert os.environ.get("HF_HUB_OFFLINE"), "set HF_HUB_OFFLINE=1, since some models download"
    # The models are so small that threads and full collections would take most of the time.
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    torch.set_num_threads(1)
    pyffiops.set_num_threads(1)
    gc.set_threshold(50_000)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    for (route, outcome), count in counts(
        sweep(Path(sys.argv[1]), sys.argv[2:], bool(sys.argv[2:]))
    ):
        print(f"{route:14} {outcome:9} {count}")
