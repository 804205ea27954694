"""The loop and the launch, against NumPy's ufuncs, on arrays of every layout."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import pyffiops

DTYPES = [np.float32, np.float64, np.int8, ml_dtypes.bfloat16, np.complex128]


def filled(shape, dtype=np.float32, seed=0):
    values = np.random.default_rng(seed).integers(-50, 50, shape)
    return np.array(values * (1 + 2j) if dtype is np.complex128 else values, dtype)


@st.composite
def views(draw, shape, dtype):
    """An array with its axes in any order, and with gaps, reversals and an offset."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    margin = draw(st.sampled_from([0, 0, 1]))
    whole = [shape[axis] * abs(steps[axis]) + margin for axis in order]
    base = filled(whole, dtype, draw(st.integers(0, 9))).transpose(np.argsort(order))
    return base[..., *(slice(margin, None) for _ in shape)][..., *(np.s_[::s] for s in steps)]


@st.composite
def operands(draw, dtypes):
    """Two inputs that broadcast, and an array for the result."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 4, 8]), max_size=3))
    shape.insert(draw(st.integers(0, len(shape))), draw(st.sampled_from([0, 1, 5, 16, 130, 700])))
    dtype = draw(st.sampled_from(dtypes))
    inputs = []
    for _ in range(2):
        own = [n if draw(st.integers(0, 3)) else 1 for n in shape]
        inputs.append(draw(views(own[draw(st.sampled_from([0, 0, 1, 9])) :], dtype)))
    return *inputs, draw(views(np.broadcast_shapes(*(x.shape for x in inputs)), dtype))


def base_of(array):
    return array if array.base is None else array.base


class GpuView:
    """A copy of a NumPy view on the GPU, with the same strides and offset."""

    def __init__(self, array):
        self.array, self.base = array, base_of(array)
        self.memory = pyffiops.to_device(self.base.reshape(-1).view(np.uint8))
        offset = array.ctypes.data - self.base.ctypes.data if array.size else 0
        self.__cuda_array_interface__ = {
            **array.__array_interface__,
            "data": (self.memory.address + offset, False),
        }

    def fetch(self):
        self.base.reshape(-1).view(np.uint8)[:] = self.memory.numpy()


@pytest.fixture(
    scope="module", params=["cpu", "pieces", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def subtract(request):
    """Writes a - b to `out`. `pieces` runs the launches of a GPU on the CPU."""

    def on_gpu(a, b, out):
        written = GpuView(out)
        inputs = [written if x is out else x if np.isscalar(x) else GpuView(x) for x in (a, b)]
        op(*inputs, out=written)
        written.fetch()

    op = request.getfixturevalue(
        {"pieces": "in_c"}.get(request.param, f"on_{request.param}")
    ).subtract
    function = on_gpu if request.param == "gpu" else lambda a, b, out: op(a, b, out=out)
    function.dtypes = {"cpu": DTYPES, "pieces": DTYPES[:1], "gpu": DTYPES[:3] + DTYPES[4:]}[
        request.param
    ]
    return function


def assert_subtracts(subtract, a, b, out):
    """Nothing between or around the output's elements may change."""
    base = base_of(out)
    before = base.copy()
    np.subtract(a, b, out=out)
    wanted = base.copy()
    base[...] = before
    subtract(a, b, out)
    assert_array_equal(base, wanted, strict=True)


@given(data=st.data())
def test_any_layouts(subtract, data):
    assert_subtracts(subtract, *data.draw(operands(subtract.dtypes)))


@given(data=st.data())
def test_in_place(subtract, data):
    _, b, out = data.draw(operands(subtract.dtypes))
    assert_subtracts(subtract, out, b, out)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300_003,), (300_003,)),
        ((300_003,), ()),
        ((300, 1000), (1000,)),
        ((300, 1), (1001,)),
        ((7, 9001, 3), (7, 1, 3)),
        ((2, 1) * 6, (1, 3) * 6),
    ],
)
def test_large_arrays_on_several_threads(subtract, left, right):
    before = pyffiops.get_num_threads()
    pyffiops.set_num_threads(3)
    try:
        for dtype in subtract.dtypes:
            a, b = filled(left, dtype), filled(right, dtype, seed=1)
            assert_subtracts(subtract, a, b, np.zeros(np.broadcast_shapes(left, right), dtype))
    finally:
        pyffiops.set_num_threads(before)


@pytest.mark.parametrize("length", [7, 4096])
def test_numbers(subtract, length):
    for dtype in subtract.dtypes:
        x = filled(length, dtype)
        assert_subtracts(subtract, x, 3, np.zeros_like(x))
        assert_subtracts(subtract, -2 if dtype is np.int8 else 0.5, x, np.zeros_like(x))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """The ops, and how an array gets to them and back."""
    ops = request.getfixturevalue(f"on_{request.param}")
    if request.param == "cpu":
        return ops, np.copy, np.asarray
    return ops, pyffiops.to_device, lambda array: array.numpy()


@pytest.mark.parametrize("length", [5, 4096])
def test_attributes(device, length):
    ops, send, fetch = device
    x = filled(length)
    assert_array_equal(fetch(ops.affine(send(x))), x.astype(float), strict=True)
    found = ops.affine(send(x), 0.5, 2**40, negate=True)
    assert_array_equal(fetch(found), x.astype(float) * -0.5 + 2**40, strict=True)


@pytest.mark.parametrize("length", [5, 4096])
def test_several_outputs_and_mut(device, length):
    ops, send, fetch = device
    a, b = filled(length), filled((3, length), seed=1)
    low = send(b)
    swapped = ops.order(send(a), low, out=(low, None)).swapped
    assert_array_equal(fetch(low), np.minimum(a, b), strict=True)
    assert_array_equal(fetch(swapped), b < a, strict=True)
    ops.accumulate_(low, send(b))
    assert_array_equal(fetch(low), np.minimum(a, b) + b)


def test_derived_dtypes_and_an_absent_output(device):
    ops, send, fetch = device
    z = filled(5000, np.complex128)
    x, y = ops.parts(send(z), 2, out=(False, None))
    assert x is None
    assert_array_equal(fetch(y), 2 * z.imag, strict=True)


@pytest.mark.gpu
def test_more_elements_than_32_bits_count(on_gpu):
    torch = pytest.importorskip("torch")
    x = torch.ones(2**32 + 5, dtype=torch.int8, device="cuda")
    x[-3:] = 9
    on_gpu.subtract(x, 2, out=x)
    assert x[-3:].tolist() == [7, 7, 7]
    assert (x[:-3].min().item(), x[:-3].max().item()) == (-1, -1)


@pytest.mark.gpu
def test_bfloat16_in_channels_last_in_a_graph(on_gpu):
    torch = pytest.importorskip("torch")
    x = torch.randn(2, 16, 5, 7, device="cuda").bfloat16().to(memory_format=torch.channels_last)
    bias = torch.randn(16, 1, 1, device="cuda").bfloat16()
    on_gpu.subtract(x, bias)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = on_gpu.subtract(on_gpu.subtract(x, bias), 0.5)
    graph.replay()
    assert y.stride() == x.stride()
    assert torch.equal(y, x - bias - 0.5)


def test_strides_beyond_32_bits(in_c, on_cpu):
    far = np.zeros((3, 2**28), np.float32)[:, :3]  # only the pages that are touched get memory
    far[...] = filled((3, 3))
    for ops in (in_c, on_cpu):
        assert_array_equal(ops.subtract(far[::-1].T, np.ones((3, 3), "f")), far[::-1].T - 1)


def test_a_strided_mut_array(on_cpu):
    base = filled((40, 50))
    wanted = base.copy()
    wanted[::2, ::-3] *= 2
    on_cpu.accumulate_(base[::2, ::-3], base[::2, ::-3])
    assert_array_equal(base, wanted)


def test_an_exception_fails_the_call(on_cpu):
    x = np.ones(100_000, np.float32)
    x[77_777] = 0
    with pytest.raises(ValueError, match=r"positive\(\): x must be above 0"):
        on_cpu.positive(x)


def test_a_function_in_c(in_c):
    a, b = filled((3, 1)), filled(200)[::-2]
    assert_array_equal(in_c.mix(a, b, 0.25), a + 0.25 * (b - a), strict=True)


def test_a_loop_in_c(in_c):
    a = np.arange(12, dtype=np.int32).reshape(3, 4).T
    assert_array_equal(in_c.divide(a, 5), divmod(a, 5))
    with pytest.raises(ValueError, match="7 was divided by zero"):
        in_c.divide(a, a - 7)
