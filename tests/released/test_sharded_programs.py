"""A JAX program of shard format 1 opens, and runs on each shard. make_sharded.py made it."""

import pytest
from support.building import run_python

pytest.importorskip("jax")
pytest.importorskip("flatbuffers")

SCRIPT = """
import pathlib
import jax, numpy as np, pyffiops
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
quant = pyffiops.register("quant")
pyffiops.to_jax(quant)
program = jax.jit(jax.export.deserialize(bytearray(pathlib.Path({path!r}).read_bytes())).call)
mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,))
x = np.repeat(np.arange(8, dtype="float32")[:, None] + 0.1, 32, axis=1)
weight = quant.quantize_q8_0(np.float32([[127] * 32, [0] * 32]))
rows = jax.device_put((x, np.zeros((8, 6), "float32")), jax.NamedSharding(mesh, jax.P("rows")))
arguments = *rows, weight, np.float32([1, 2])
assert "all-gather" not in program.lower(*arguments).compile().as_text()
y, d_bias, h_next = program(*arguments)
assert y.tolist() == [[32 * 127 * row + 1, 2] for row in range(8)], y
assert d_bias.tolist() == [8, 8] and (2 * h_next == y).all()
"""


def test_it_is_still_split_between_devices(files):
    run_python(SCRIPT.format(path=str(files / "sharded.jax")))
