"""JAX programs of call format 2 open and run. make_jax.py says how they were made."""

import subprocess
from pathlib import Path

import pytest
from support.building import run_python

import pyffiops

pytest.importorskip("jax")
pytest.importorskip("flatbuffers")

# In a process of its own, since the handler never forgets a build that it has seen.
SCRIPT = """
import pathlib, sys
import jax, numpy as np, pyffiops
jax.config.update("jax_platforms", "cpu")
sys.path.insert(0, {folder!r})
pyffiops.to_jax(pyffiops.register("libmarked"))
program, noisy, draw = (
    jax.export.deserialize(bytearray(pathlib.Path({files!r}, name + ".jax").read_bytes())).call
    for name in ("marked", "marked_seed", "marked_draw")
)
x, at = np.float32([[0, 1, 2], [3, 4, 5]]), np.int32([2, 0, 2])
found = jax.tree.map(lambda array: array.tolist(), program(x, at, np.int32([10, 20, 30])))
assert found["options"] == [3, -4, 3, 255, 1, {more}], found
assert found["columns"]._asdict() == dict(flat=[0, 3, 1, 4, 2, 5], y=x.tolist()), found
tally = dict(counts=[1, 0, 2], size=3, half=1.5, is_odd=True, totals=[11, 20, 32])
assert found["tally"]._asdict() == tally, found
assert found["cast"] == [3, 4, 5], found
y, pull_back = jax.vjp(noisy, np.ones(8, "float32"))
assert y.tolist() == pull_back(np.ones(8, "float32"))[0].tolist() == [1, 2, 3, 4, 5, 6, 7, 0x88]
assert jax.lax.scan(lambda *_: (None, draw()), None, None, 3)[1].tolist() == [0, 1, 2]
"""


def test_with_the_build_that_they_were_made_with(files, released_machine):
    run_python(SCRIPT.format(folder=str(files), files=str(files), more=0))


@pytest.mark.posix
def test_with_a_later_build_that_has_another_parameter(files, tmp_path):
    flags = ["-shared", "-fPIC", f"-I{pyffiops.get_include()}", '-DMORE=", more: float = 7"']
    source = Path(__file__).with_name("marked.c")
    subprocess.run(["cc", *flags, source, "-o", tmp_path / "libmarked.so"], check=True)
    run_python(SCRIPT.format(folder=str(tmp_path), files=str(files), more=7))
