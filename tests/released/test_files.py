"""What users stored with pyffiops 0.1.0 opens and runs. make.py says how it was made."""

import ctypes
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import pyffiops
from pyffiops.signature import parse
from pyffiops.signature.compatibility import difference, earlier, key

X = np.float32([0, 1, 2, -3])


@pytest.fixture
def unpickle(files):
    return lambda name: pickle.loads((files / f"{name}.pickle").read_bytes())


@pytest.fixture
def quant():
    return pyffiops.register("quant")


def test_no_file_holds_a_path_of_the_machine_that_made_it(files):
    for path in filter(Path.is_file, files.rglob("*")):
        assert not any(top in path.read_bytes() for top in (b"/tmp/", b"/home/", b"/root/")), path


def test_a_built_plugin(files, released_machine):
    kept = pyffiops.register(files / "libkept.so")
    assert (kept.__name__, kept.__version__) == ("kept", "1.0")
    assert kept.scale(X).tolist() == [0, 2, 4, -6]
    assert kept.scale.description.gradient == "scale_backward"
    assert kept.scale.description.traits == {"straight_through"}
    sums, total = kept.pairs(np.int32([1, 2, 3, 4]))
    assert (sums.tolist(), total) == ([3, 7], 10)
    with pytest.raises(ValueError, match="by is negative"):
        kept.scale(X, -1)


def test_an_object_file_links_with_source_of_today(files, released_machine):
    text = '#include <pyffiops.hpp>\nPFO_OP(other, "()");'
    library = pyffiops.load_inline("linked", cpp=text, objects=[files / "typed.o"])
    assert library.__all__ == ["other", "shift"]
    assert library.shift(X, [10, 20], X).tolist() == [10, 22, 14, 14]
    assert library.shift(np.int32([1]), [2]).tolist() == [3]
    with pytest.raises(ValueError, match="steps is empty"):
        library.shift(X, [])


@pytest.mark.parametrize("old_libc", [False, True])
def test_a_carried_pickle(unpickle, released_machine, install, files, monkeypatch, old_libc):
    """conda's Python has no os.memfd_create, and an old libc has none at all."""
    install(files / "libkept.so")
    monkeypatch.delattr(os, "memfd_create", raising=False)
    if old_libc:
        monkeypatch.setattr(ctypes, "CDLL", lambda _: object())
    scale = unpickle("carried_op")
    assert (scale.library.__file__, scale(X).tolist()) == ("/sender/libkept.so", [0, 2, 4, -6])


def test_a_pickle_of_an_installed_op_takes_a_later_build(unpickle, later_build, install):
    signature = "(x: float32[N], by: float = 2, more: float = 1) -> (y: float32[N])"
    install(later_build(signature, FACTOR="pfo_float(call, 1) + pfo_float(call, 2)"))
    assert unpickle("installed_op")(X).tolist() == [0, 3, 6, -9]


def test_pickles_of_libquant(unpickle, quant):
    assert unpickle("quant_library") is quant
    assert unpickle("quant_op")(X, 0.5).tolist() == [0, 2, 4, -6]
    outputs = unpickle("outputs")
    assert (outputs.q.tolist(), outputs.scale.tolist()) == ([[127, -64], [0, 127]], [1, 2])
    assert type(outputs) is type(quant.quantize_rows(X))


def test_a_pickled_torch_module(unpickle):
    torch = pytest.importorskip("torch")
    assert unpickle("to_torch").quantize(torch.tensor(X), 0.5).tolist() == [0, 2, 4, -6]


def test_a_pickled_jax_module_and_function(unpickle):
    jax = pytest.importorskip("jax")
    assert unpickle("to_jax_op") is unpickle("to_jax").quantize
    found = unpickle("to_jax_op")(X, 0.5)
    assert isinstance(found, jax.Array)
    assert found.tolist() == [0, 2, 4, -6]


def test_jax_programs_of_libquant(files, quant):
    jax, gguf = pytest.importorskip("jax"), pytest.importorskip("gguf")
    pytest.importorskip("flatbuffers")
    pyffiops.to_jax(quant)
    layers, fake = (
        jax.export.deserialize(bytearray((files / f"{name}.jax").read_bytes()))
        for name in ("quant", "quant_gradient")
    )
    x = np.arange(64, dtype=np.float32).reshape(2, 32) / 4
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quants.quantize(x, kind)
    with jax.default_device(jax.devices("cpu")[0]):
        found = layers.call(x, blocks, np.full(32, 0xF0, np.uint8), np.float32([3]))
        rounded, gradient = fake.call(x), jax.grad(lambda x: fake.call(x).sum())(x)
    scale = x.max(1) / 127
    np.testing.assert_array_equal(found["round_trip"], x)
    np.testing.assert_allclose(found["scale"], scale, rtol=1e-6)
    np.testing.assert_allclose(found["q"], x / scale[:, None], atol=0.501)
    np.testing.assert_allclose(found["linear"], x @ gguf.quants.dequantize(blocks, kind).T, 1e-5)
    np.testing.assert_array_equal(found["nf4"], np.tile([3, -3], (2, 16)))
    np.testing.assert_array_equal(rounded, np.minimum(np.round(x * 2), 7) / 2)
    np.testing.assert_array_equal(gradient, np.round(x * 2) <= 7)


def test_libquant_takes_every_call_that_it_ever_took(files, quant):
    """New parameters go last, which is what a JAX program of 0.1.0 relies on."""
    for name, text in json.loads((files / "quant.json").read_text()).items():
        before, now = parse(text), getattr(quant, name).description.signature
        assert difference(before, now) is None, name
        assert key(before) in earlier(now), name
        names = [parameter.name for parameter in before.parameters]
        assert [parameter.name for parameter in now.parameters][: len(names)] == names, name
