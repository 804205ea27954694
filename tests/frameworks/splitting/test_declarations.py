import numpy as np
import pytest

import pyffiops
import pyffiops.testing
from pyffiops.build import Plugin


def test_check_finds_items_that_are_not_independent():
    plugin = Plugin("promises")
    loop = "{ for (int64_t i = 0; i < %s; i++) y[i] = %s; }"
    rows, line = "(x: float32[*B, K]) -> (y: float32[*B, K])", "(x: float32[N]) -> (y: float32[N])"
    plugin.op("rows", rows, cpu=loop % ("prod(B) * K", "x[i] - x[i / K * K]"), batched="B")
    plugin.op("twice", line, cpu=loop % ("N", "2 * x[i]"), batched="N")
    plugin.op("first", rows, cpu=loop % ("prod(B) * K", "x[i] - x[0]"), batched="B")
    plugin.op("mean", line, cpu=loop % ("N", "x[i] / (float)N"), batched="N", capturable=True)
    ops = plugin.load()
    assert ops.mean(np.ones(2, "float32")).tolist() == [0.5, 0.5]
    assert ops.rows.description.traits == {"batched=B"}
    assert ops.mean.description.traits == {"batch_axis=N", "capturable"}
    assert "split along *B" in ops.rows.__doc__ and "split along N" in ops.mean.__doc__
    with pytest.raises(pyffiops.testing.CheckError) as raised:
        pyffiops.testing.check(ops, calls=20)
    found = {finding.op: finding.kind for finding in raised.value.report.findings}
    assert found == dict.fromkeys(["first", "mean"], "items not independent")


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(x: int8[*N]) -> (y: int8[*N])", "no array has the single axis N"),
        ("(N: int) -> (y: int8[N])", "no array has the single axis N"),
        ("(x: int8[N + 1]) -> (y: int8[N])", r"stand alone, but it is in N \+ 1"),
        ("(x: int8[N]) -> (y: int8[N] if shape(x)[0] != 4 else None)", "alone, but it is in shape"),
        ("(x: int8[N]) -> (y: int8[N], total: int)", "in every output, as in total"),
    ],
)
def test_a_batch_axis_that_could_not_be_split(signature, message):
    with pytest.raises((pyffiops.LoadError, pyffiops.BuildError), match=message):
        pyffiops.load_inline("wrong", c=f'PFO_OP(f, "{signature}");\nPFO_BATCH_AXIS(f, N);')
