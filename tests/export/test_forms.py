"""What the hosts of an exported library make of the forms that signatures can choose among."""

import numpy as np
import pytest
from export.driving import in_python
from export.replaying import replay

from pyffiops.export.exporting import export

pytestmark = pytest.mark.posix


def ones(*shape):
    return np.ones(shape, "float32")


def test_a_call_of_no_form_is_refused_with_no_python(forms, deploy, tmp_path):
    files = [np.array([2, 3, 4], "uint8")]
    cases = [  # an op, a valid call, and what spoils it
        ("per_head", {"x": ones(2, 6), "weight": ones(3)}, {"x": ones(2, 7)}),
        ("per_head", {"x": ones(2, 2, 3), "weight": ones(3)}, {"x": ones(6)}),
        ("arrange", {"x": ones(2, 3), "weight": ones(3), "heads_first": True}, {"given": "HN"}),
        ("top", {"x": ones(2, 3), "k": 1}, {"k": -1}),
        ("top", {"x": ones(2, 3), "k": np.ones(2, "int32")}, {"k": np.ones(3, "int32")}),
        ("zoom", {"x": ones(5), "zoom": 0.5}, {"zoom": float("nan")}),
        ("zoom", {"x": ones(5), "zoom": 1.5}, {"zoom": 1e300}),
        ("resize", {"x": ones(3, 3), "scale": (1.5, 2.0), "bits": 2}, {"bits": 64}),
        ("rows", {"x": ones(4, 6)[::2]}, {"x": ones(4, 6)[:, ::2]}),
        ("tile", {"x": ones(3, 2).T, "row": ones(3)}, {"row": ones(2)}),
        ("decode", {"files": files}, {"fault": "channels"}),
        ("decode", {"files": files}, {"fault": "few"}),
    ]
    calls = []
    for name, valid, change in cases:
        op = getattr(forms, name)
        defaults = {p.name: p.default for p in op.description.signature.parameters}
        calls += [in_python(op, defaults | valid), in_python(op, defaults | valid | change)]
    assert [call.error is None for call in calls] == [True, False] * len(cases)
    assert replay(deploy(forms), calls, tmp_path) == (len(cases), len(cases))


@pytest.mark.slow
def test_a_host_leaves_out_the_lists_that_it_cannot_return(forms, tmp_path):
    left_out = export(forms.__file__, tmp_path / "exported").left_out
    assert sorted((host, op) for host, op, _ in left_out) == [
        ("libtorch", "runs"),
        ("onnxruntime", "decode"),
        ("onnxruntime", "runs"),
    ]
    assert all("cannot return list[Dynamic[" in reason for *_, reason in left_out)
