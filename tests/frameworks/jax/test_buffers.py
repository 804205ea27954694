"""XLA's handler holds the buffers that it is given to the op's signature."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")


@pytest.mark.parametrize(
    ("given", "returned", "message"),
    [
        ((2, 32), (2, 18), None),
        ((2, 32), (1, 18), r"out has shape \(1, 18\), but the output has shape \(2, 18\)"),
        ((2, 33), (2, 18), r"x has shape \(2, 33\), which does not fit its signature"),
    ],
)
def test_buffers_other_than_those_traced_are_refused(quant, given, returned, message):
    from pyffiops.frameworks.inference import Layout
    from pyffiops.frameworks.jax import lowering

    op = quant.quantize_q4_0
    _, encoded = lowering.prepare(op, {"x": Layout("float32", (2, 32))}, ["cpu"])
    call = jax.ffi.ffi_call("pyffiops_call", jax.ShapeDtypeStruct(returned, np.uint8))
    x = jax.device_put(np.ones(given, "float32"), jax.devices("cpu")[0])
    for _ in range(2):
        if message:
            with pytest.raises(Exception, match=rf"{op.full_name}\(\): {message}"):
                call(x, call=np.frombuffer(encoded, np.int64)).block_until_ready()
        else:
            assert np.array_equal(call(x, call=np.frombuffer(encoded, np.int64)), op(np.asarray(x)))
