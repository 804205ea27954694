"""A torch that lacks a private name loses only the feature that needs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.posix

NEEDS = {
    "eager": set(),
    "operators": {"operators"},
    "autograd": {"operators", "autograd"},
    "vmap": {"operators", "vmap"},
    "compiled": {"operators", "torch.compile"},
}


def outcomes(which):
    script = Path(__file__).with_name("without_private_names.py")
    done = subprocess.run([sys.executable, script, which], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_plain_call_needs_none_and_the_others_say_what_is_missing():
    [(_, found)] = outcomes("all")
    assert found.pop("eager") == "works"
    for outcome in found.values():
        assert outcome.startswith("ImportError: pyffiops needs torch"), found


@pytest.mark.slow
def test_each_name_takes_only_its_own_feature_with_it():
    from pyffiops.frameworks.torch.private import FEATURES

    features = {name: feature for feature, names in FEATURES.items() for name in names}
    each = dict(outcomes("each"))
    assert each.keys() == features.keys()
    for name, found in each.items():
        for use, outcome in found.items():
            if outcome != "works":
                assert features[name] in NEEDS[use], (name, use, outcome)
                # Dynamo words a failure in its own way.
                assert use == "compiled" or f"for {features[name]}," in outcome, (name, outcome)
