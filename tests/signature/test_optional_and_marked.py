"""Optional and typed attributes, dtypes from others, placements, seeds and made outputs."""

import gc
import random
import sys
import tracemalloc

import numpy as np
import pytest
from support.building import compile_text

import pyffiops

X = np.array([0, 3, 0, 5], "float32")


def test_attributes_and_scalar_outputs(wide):
    assert wide.options() == (-1000 + 200 + 30 + 9, 2.0, False)
    found = wide.options(7, "max", [3, 4], np.complex64(-3j), bytearray(5), (0.5,))
    assert (found.count, found.imag, found.is_max) == (7451, -3.0, True)
    assert list(map(type, found)) == [int, float, bool]
    assert wide.options(z=2).imag == 0


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"mode": "min"}, ValueError, r"mode must be one of \('sum', 'max'\), not 'min'"),
        ({"size": (1, 2, 3)}, ValueError, "size must have 2 items, not 3"),
        ({"size": 3}, TypeError, "size must be a list or a tuple"),
        ({"size": None}, TypeError, "not NoneType"),
        ({"z": "1j"}, TypeError, "z must be a complex"),
        ({"key": "text"}, TypeError, "key must be bytes"),
        ({"out": (np.zeros(()), None, None)}, TypeError, "the kernel makes count itself"),
    ],
)
def test_wrong_attributes_are_refused(wide, arguments, error, words):
    with pytest.raises(error, match=words):
        wide.options(**arguments)


def test_a_dtype_follows_another(wide):
    for z, real in (("complex64", "float32"), ("complex128", "float64")):
        result = wide.magnitude(np.array([3 + 4j], z), np.array([2], real))
        assert (result.dtype, result.tolist()) == (real, [10])
    with pytest.raises(TypeError, match="weight is float64, but must be float32"):
        wide.magnitude(np.ones(1, "complex64"), np.ones(1))
    for _ in range(2):
        found = [wide.cast(X), wide.cast(np.ones(4)), wide.cast(X, "float64"), wide.cast(X, None)]
        assert [y.dtype for y in found] == ["float32", "float64", "float64", "float32"]
    with pytest.raises(TypeError, match="x is int8, but kernels exist for"):
        wide.cast(np.ones(1, "int8"))


def test_torchs_packed_floats_are_a_dtype(wide):
    torch = pytest.importorskip("torch")
    packed = torch.tensor([0x17, 0xF0], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    for _ in range(3):
        result = wide.cast(packed)
        assert (result.dtype, result.view(torch.uint8).tolist()) == (packed.dtype, [0x17, 0xF0])


def test_outputs_are_switched_left_out_and_zeroed(wide):
    assert wide.pair(X).b is None
    dirty = np.full(4, 9, "float32")
    for _ in range(3):
        assert wide.pair(X, True).b.tolist() == [1, 4, 1, 6]
        a, b = wide.pair(X, True, out=(False, dirty))
        assert (a, b is dirty, dirty.tolist()) == (None, True, [1, 4, 1, 6])
    assert wide.pair(dirty, True, out=(None, dirty)).b.tolist() == [2, 5, 2, 7]
    with pytest.raises(ValueError, match="this call has no b"):
        wide.pair(X, out=(None, dirty))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (1, 3), (2, 0), (2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_fortran_arrays_are_column_major(wide, shape, order):
    x = np.array(np.arange(np.prod(shape, dtype=int)).reshape(shape), "float32", order=order)
    seen = np.zeros(shape, "float32", order="F")
    y, flat = wide.columns(x, seen)
    assert y.flags.f_contiguous
    assert flat.tolist() == x.ravel("F").tolist()
    assert y.tolist() == seen.tolist() == x.tolist()


def test_a_written_fortran_array_is_never_copied(wide):
    square = np.ones((2, 2), "float32")
    with pytest.raises(ValueError, match="seen is written, so it must be column-major"):
        wide.columns(square, square.copy())
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0).reshape(2, 3)
    y = wide.columns(x, torch.zeros(3, 2).T).y
    assert (y.stride(), y.tolist(), y._base) == ((1, 2), x.tolist(), None)


def test_a_seed_is_given_or_drawn(wide):
    assert [wide.seeded(X, seed=s) for s in (5, np.uint64(2**64 - 1), np.array([7]))] == [5, -1, 7]
    for make in (np.random.default_rng, np.random.RandomState, random.Random):
        generator = make(1)
        first, second = (wide.seeded(X, seed=generator) for _ in range(2))
        assert first != second
        assert first == wide.seeded(X, seed=make(1))
    np.random.seed(3)
    drawn = [wide.seeded(X), wide.seeded(X)]
    np.random.seed(3)
    assert drawn[1] != drawn[0] == wide.seeded(X)
    for wrong, error in ((0.5, TypeError), (2**64, ValueError), (np.zeros(1), TypeError)):
        with pytest.raises(error, match="seed"):
            wide.seeded(X, seed=wrong)


def test_a_kernel_allocates_dynamic_outputs_of_the_callers_kind(wide):
    at, values = wide.nonzero(X)
    assert (at.tolist(), values.tolist()) == ([1, 3], [[3, 0], [5, 0]])
    assert wide.nonzero(X * 0).values.shape == (0, 2)
    torch = pytest.importorskip("torch")
    assert torch.equal(wide.nonzero(torch.tensor(X)).at, torch.tensor([1, 3]))


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("never", pyffiops.KernelError, "returned without making its output values"),
        ("twice", pyffiops.KernelError, "made its output at twice"),
        (
            "rank",
            pyffiops.KernelError,
            "allocated values with 1 axes, but its signature gives it 2",
        ),
        ("unequal", pyffiops.KernelError, "axis 0 of values the size 40001"),
        ("fixed", pyffiops.KernelError, "axis 1 of values the size 3"),
        ("negative", pyffiops.KernelError, "axis 0 of at the size -1"),
        ("thread", pyffiops.KernelError, "by the thread that runs the kernel"),
        ("huge", MemoryError, "the output at, int64 of shape"),
        ("throw", ValueError, "too late"),
    ],
)
def test_a_faulty_allocation_is_named_and_leaks_nothing(wide, fault, error, words):
    x = np.ones(40_000, "float32")
    references = sys.getrefcount(x)
    tracemalloc.start()
    try:
        for _ in range(10):
            with pytest.raises(error, match=words):
                wide.nonzero(x, fault)
        gc.collect()
        sizes = [trace.size for trace in tracemalloc.take_snapshot().traces]
    finally:
        tracemalloc.stop()
    refused = 8 << 58  # NumPy reports even the allocation that failed
    assert sum(size for size in sizes if size != refused) < 8 * x.size
    assert sys.getrefcount(x) == references, "an exception, and so its frames, was kept"


@pytest.mark.parametrize(
    ("declarations", "words"),
    [
        ('PFO_OP(f, "(n: List[int])"); PFO_KERNEL(f, cpu, "", run);', r"List\[X\] is spelt list"),
        ('PFO_OP(f, "(n: Optional[int])");', r"Optional\[X\] is spelt X \| None"),
        ('PFO_OP(f, "(x: Float32[N])"); PFO_KERNEL(f, cpu, "", run);', "Float32 is spelt float32"),
        ('PFO_OP(f, "(x: Tensor)");', "Tensor is spelt as a dtype and axes"),
        ('PFO_OP(f, "(x: Tree)");', "no such class is declared"),
        (
            'PFO_OP(f, "(x: T[N]) -> (y: complex(T)[N])"); PFO_KERNEL(f, cpu, "T=int8", run);',
            "no dtype",
        ),
        ('PFO_OP(f, "(x: T[N])"); PFO_AUTOCAST(f, half);', "float32 or lower"),
        ('PFO_OP(f, "(x: T[N])"); PFO_BATCHED(f, B);', "no array has the variadic axes"),
        ('PFO_OP(f, "(x: T[*B]) -> (y: T[prod(B)])"); PFO_BATCHED(f, B);', "stand alone"),
        ('PFO_OP(f, "(x: T[*B]) -> (y: T[()])"); PFO_BATCHED(f, B);', "in every output"),
    ],
)
def test_a_misspelt_declaration_gets_the_right_spelling(tmp_path, declarations, words):
    text = f"#include <pyffiops.h>\nint run(const PfoCall *c) {{ return !c; }}\n{declarations}"
    with pytest.raises(pyffiops.LoadError, match=words):
        pyffiops.register(compile_text(tmp_path / "libbad.so", text))


def test_names_that_were_dtype_variables_still_are(tmp_path):
    text = """#include <pyffiops.h>
    static int run(const PfoCall *call) { return !call; }
    PFO_OP(f, "(x: Float32[*S], y: Host[S[0]]) -> (z: Host[*S])");
    PFO_KERNEL(f, cpu, "Float32=float32,Host=int8", run);
    """
    library = pyffiops.register(compile_text(tmp_path / "libold.so", text))
    assert library.f(X, np.zeros(4, "int8")).dtype == np.int8
