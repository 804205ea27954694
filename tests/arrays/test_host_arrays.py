"""Each row of the table of cases, for each kind of host array."""

import array
import ctypes
import gc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.producers import Exchanged, Forged, OnlyDLPack, OnlyLegacyDLPack

import pyffiops
from pyffiops.signature import parse

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
DTYPES += ["complex64", "complex128", "longlong"]
NARROW = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
KINDS = {
    "numpy": lambda x: x,
    "buffer": memoryview,
    "dlpack": OnlyDLPack,
    "legacy dlpack": OnlyLegacyDLPack,
}


@pytest.fixture(params=[*KINDS, "torch"])
def kind(request):
    if request.param == "torch":
        return pytest.importorskip("torch").from_numpy
    return KINDS[request.param]


def flipped(x):
    return np.ascontiguousarray(x.ravel()[::-1], x.dtype.newbyteorder("=")).reshape(x.shape)


@st.composite
def views(draw, dtypes, *, odd):
    """Any view of random bytes; if `odd`, also misaligned, byte-swapped and read-only ones."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    shape = draw(st.lists(st.integers(0, 4), max_size=4))
    unit = draw(st.sampled_from([1, dtype.itemsize])) if odd else dtype.itemsize
    strides = [unit * draw(st.integers(-20, 20)) for _ in shape]
    if odd and dtype.kind in "iufc" and dtype.type not in NARROW and draw(st.booleans()):
        dtype = dtype.newbyteorder()
    memory = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 64, 8192, "uint8")
    offset = 4096 + unit * draw(st.integers(0, 3))
    view = np.ndarray(shape, dtype, memory, offset, None if draw(st.booleans()) else strides)
    view.flags.writeable = not odd or draw(st.booleans())
    return view


def assert_same_bytes(result, expected):
    assert (type(result), result.shape, result.dtype) == (
        np.ndarray,
        expected.shape,
        expected.dtype,
    )
    assert result.tobytes() == expected.tobytes()


@given(views(DTYPES + NARROW, odd=True))
def test_any_numpy_view_gives_the_right_answer(language, x):
    assert_same_bytes(language.reverse(x), flipped(x))


@given(views(DTYPES, odd=True))
def test_any_buffer_gives_the_right_answer(language, x):
    assert_same_bytes(language.reverse(memoryview(x)), flipped(x))


@given(views(DTYPES, odd=False), st.sampled_from([OnlyDLPack, OnlyLegacyDLPack]))
def test_any_dlpack_view_gives_the_right_answer(language, x, wrap):
    assert_same_bytes(language.reverse(wrap(x)), flipped(x))


def test_a_large_view_is_copied_on_many_threads(language, threads):
    threads(5)
    x = np.arange(70 * 90 * 110, dtype=">i4").reshape(70, 90, 110).transpose(1, 2, 0)[::-1, 1::2]
    assert_same_bytes(language.reverse(x), flipped(x))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1), (2, 3)])
def test_ordinary_0d_and_empty_arrays(language, kind, shape):
    x = np.arange(int(np.prod(shape)), dtype="float32").reshape(shape)
    assert_same_bytes(np.asarray(language.reverse(kind(x))), flipped(x))


@given(start=st.integers(0, 12), target=st.integers(0, 12), step=st.sampled_from([1, 2]))
@pytest.mark.parametrize("name", KINDS)
def test_an_output_may_overlap_an_input(language, name, start, target, step):
    memory = np.arange(32, dtype="float32")
    expected = memory.copy()
    expected[target : target + 8] = memory[start::step][:8][::-1]
    out = KINDS[name](memory[target : target + 8])
    assert language.reverse(KINDS[name](memory[start::step][:8]), out=out) is out
    np.testing.assert_array_equal(memory, expected)


def test_wrong_dtypes_and_shapes_are_refused(language, kind):
    x = kind(np.ones(3, "float32"))
    with pytest.raises(TypeError, match="y is int16, but x is float32"):
        language.axpy(x, kind(np.ones(3, "int16")))
    with pytest.raises(ValueError, match=r"y has shape \(2,\)"):
        language.axpy(x, kind(np.ones(2, "float32")))


def test_writes_never_go_to_a_copy(language, kind):
    memory, x = np.zeros(9, "float32"), np.ones(4, "float32")
    with pytest.raises(ValueError, match="out is written, so it must be dense"):
        language.reverse(x, out=kind(memory[:8:2]))
    with pytest.raises(ValueError, match="overlap"):
        language.split(x, out=(kind(memory[:2]), kind(memory[1:3])))
    with pytest.raises(ValueError, match="aligned"):
        language.reverse(x, out=kind(memory.view("uint8")[1:17].view("float32")))
    assert not memory.any()


def test_read_only_and_swapped_arrays_are_read_but_not_written(language):
    x = np.ones(4, "float32")
    frozen = np.frombuffer(bytes(16), "float32")
    for target in (frozen, memoryview(frozen), Forged(x * 0, flags=1), Exchanged(x * 0, flags=1)):
        assert language.reverse(target).tolist() == [0] * 4
        with pytest.raises(ValueError, match="read-only"):
            language.reverse(x, out=target)
    with pytest.raises(ValueError, match="gave a copy"):
        language.reverse(x, out=Forged(x.copy(), flags=2))
    with pytest.raises(ValueError, match="byte order"):
        language.reverse(x, out=x.astype(">f4"))


def test_a_jax_array_is_never_written(language):
    immutable = pytest.importorskip("jax.numpy").zeros(2)
    with pytest.raises(ValueError, match="immutable"):
        language.reverse(np.ones(2, "float32"), out=immutable)


@pytest.mark.parametrize("module", ["tensorflow.python.framework.ops", "mlx.core", "pyarrow.lib"])
def test_values_that_dlpack_calls_writable_are_read_but_not_written(language, module):
    constant = type("Array", (OnlyLegacyDLPack,), {"__module__": module})(np.arange(2.0))
    assert language.reverse(constant).tolist() == [1, 0]
    with pytest.raises(ValueError, match="immutable"):
        language.reverse(np.ones(2), out=constant)
    assert constant.array.tolist() == [0, 1]


def test_other_host_objects(language, tmp_path):
    mapped = np.memmap(tmp_path / "x", "int32", "w+", shape=3)
    language.reverse((ctypes.c_int32 * 3)(1, 2, 3), out=mapped)
    assert type(language.reverse(mapped)) is np.ndarray
    assert np.fromfile(tmp_path / "x", "int32").tolist() == [3, 2, 1]
    assert language.reverse(array.array("d", [1, 2])).tolist() == [2, 1]
    assert bytes(language.reverse(b"abc", out=bytearray(3))) == b"cba"
    assert language.reverse(np.float32(2)) == language.reverse(ml_dtypes.bfloat16(2)) == 2
    with pytest.raises(TypeError, match="no kernel"):
        language.reverse((ctypes.py_object * 1)(1))
    with pytest.raises(TypeError, match="x must be an array, not str"):
        language.reverse("abc")


@pytest.mark.parametrize("producer", [Forged, Exchanged])
def test_a_byte_offset_and_absent_strides_are_honoured(language, producer):
    forged = producer(np.arange(6, dtype="float32"), shape=(2, 2), byte_offset=8)
    assert language.reverse(forged).tolist() == [[5, 4], [3, 2]]
    assert language.reverse(producer(forged.array, shape=(0, 2), data=None)).shape == (0, 2)
    assert (forged.exports, forged.deletions, forged.streams[:1] in ([], [None])) == (1, 1, True)


@pytest.mark.parametrize("producer", [Forged, Exchanged])
@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"shape": (3,)}, ValueError, "shape"),
        ({"shape": (-4,)}, ValueError, "negative"),
        ({"shape": (2**62, 2**62)}, ValueError, "large"),
        ({"shape": (1,) * 33}, ValueError, "limit is 32"),
        ({"strides": (2**62,)}, ValueError, "overflow"),
        ({"strides": (2**60,)}, ValueError, "outside any memory"),
        ({"data": None}, ValueError, "no memory"),
        ({"bits": 64}, TypeError, "float64"),
        ({"lanes": 4}, TypeError, "4 lanes"),
        ({"major": 2}, TypeError, "version 2"),
        ({"device_type": 8}, TypeError, "device type 8"),
        ({"device_type": 2}, ValueError, "x is on cpu, but y is on cuda:0"),
    ],
)
def test_a_refused_tensor_is_deleted_exactly_once(language, producer, fields, error, words):
    good, bad = producer(np.ones(4, "float32")), producer(np.ones(4, "float32"), **fields)
    with pytest.raises(error, match=words):
        language.axpy(good, bad)
    gc.collect()
    assert (good.deletions, bad.deletions) == (1, bad.exports)


def test_no_call_touches_the_warning_filters(language, monkeypatch):
    """They are shared by all threads, so even restoring them can leave another's in place."""

    class Packed(ctypes.Structure):
        _layout_, _pack_, _fields_ = "ms", 1, (("a", ctypes.c_int8), ("b", ctypes.c_int32))

    with monkeypatch.context() as patch:
        patch.delattr("warnings.catch_warnings")
        assert language.reverse(array.array("f", [1, 2])).tolist() == [2, 1]
        assert parse("(s: str = '\\n', t: str = r'\\d')").parameters[1].default == "\\d"
        with pytest.raises(pyffiops.LoadError, match="invalid escape"):
            parse("(s: str = '\\d')")
        with pytest.raises(TypeError, match="which no kernel takes"):
            language.reverse((Packed * 2)())
