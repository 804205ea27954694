"""What users stored with commit 22bf695 opens and runs. make_abi2.py says how it was made."""

import json
import pickle

import numpy as np
import pytest
from support.building import run_python

import pyffiops
from pyffiops.signature import parse
from pyffiops.signature.compatibility import difference

X = np.float32([0.5, 1.25, -3])


@pytest.fixture
def unpickle(files, monkeypatch):
    monkeypatch.syspath_prepend(files)
    return lambda name: pickle.loads((files / f"abi2_{name}.pickle").read_bytes())


def use(library):
    with library.start(1.0) as running:
        assert isinstance(running, library.Sum)
        total, alive = running.add(2.5)
    with library.start() as other:
        assert (total, other.add(1)) == (3.5, (1, alive)), "the first was destroyed"
    assert library.positive(np.int32([3, -1, 4])).tolist() == [3, 4]
    assert library.axpy(X[::-1], np.float32([[0], [1]])).tolist() == [[-6, 2.5, 1], [-5, 3.5, 2]]


def test_a_built_plugin(files, released_machine):
    use(pyffiops.register(files / "libabi2.so"))


def test_an_object_file_links_with_source_of_today(files, released_machine):
    text = '#include <pyffiops.hpp>\nPFO_OP(other, "()");'
    library = pyffiops.load_inline("linked2", cpp=text, objects=[files / "abi2_typed.o"])
    kept, found = library.limit(0.75).above(X)
    assert (kept.tolist(), found) == ([1.25], True)
    assert [part.tolist() for part in library.split(X)] == [[0, 1, -3], [0.5, 0.25, 0]]


def test_a_plugin_that_brings_a_device_and_an_array_on_it(files, released_machine):
    code = """
import pickle, pytest
library = pyffiops.register(sys.argv[1])
x = pickle.loads(open(sys.argv[2], "rb").read())
with pytest.raises(MemoryError, match="it is full"):
    pyffiops.to_device(np.zeros(2000, "int32"), "stored:0")
print(x.device_name, library.negate(x).numpy().tolist())
"""
    said = run_python(code, files / "libabi2_device.so", files / "abi2_device_array.pickle")
    assert said.strip() == "stored:0 [-1, 2]"


@pytest.mark.parametrize("suffix", ["so", "dll", "dylib"])
def test_each_systems_plugin_is_described(files, suffix):
    description = pyffiops.describe(files / f"libabi2.{suffix}")
    assert (description.name, description.version, [*description.classes]) == (
        "abi2",
        "2.0",
        ["Sum"],
    )
    assert list(description.ops) == ["add", "axpy", "positive", "start"]
    assert all(op.kernels and not op.refusal for op in description.ops.values())
    assert str(description.ops["positive"].signature).endswith("(kept: Dynamic[int32[K]])")


def test_pickles_of_an_installed_plugin_and_of_one_that_they_carry(
    unpickle, files, released_machine
):
    use(unpickle("library"))
    assert unpickle("op")(X, X, 1).tolist() == (2 * X).tolist()
    assert unpickle("outputs")._asdict() == {"total": 3, "alive": 1}
    code = (
        "import pickle; print(pickle.loads(open(sys.argv[1], 'rb').read()).start(1).add(2).total)"
    )
    assert run_python(code, files / "abi2_carried.pickle").strip() == "3.0"


def test_pickles_of_libquant_refuse_no_op(unpickle, files):
    quant = pyffiops.register("quant")
    assert unpickle("quant_library") is quant
    assert unpickle("quant_op")(X, 0.25).tolist() == [2, 5, -12]
    for name, text in json.loads((files / "abi2_quant.json").read_text()).items():
        assert difference(parse(text), getattr(quant, name).description.signature) is None, name
