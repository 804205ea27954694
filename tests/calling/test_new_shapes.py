"""Calls of an op that has seen more shapes than it remembers, against NumPy."""

import numpy as np
import pytest

import pyffiops

SOURCE = """
PFO_OP(repeat, "(x: T[*S, K], w: T[K], times: int, shift: float = 0.0, dtype: type[Q] = 'float64')"
               " -> (y: Q[*S, K * times]) where K != 7");
static void repeat(pfo::Array<const float> x, pfo::Array<const float> w, int64_t times,
                   double shift, pfo::Array<double> y) {
    for (int64_t i = 0; i < y.size(); ++i)
        y[i] = x[i / times] * w[i / times % w.size()] + shift + y.stride(0);
}
PFO_KERNELS(repeat, cpu, repeat);

PFO_OP(reverse, "(x: float32[N]) -> (y: float32[N])");
static int reverse(const PfoCall *call) {
    const float *x = (const float *)pfo_data(call, 0);
    float *y = (float *)pfo_data(call, 1);
    for (int64_t i = 0, n = pfo_axis(call, "N"); i < n; ++i) y[i] = x[n - 1 - i];
    return PFO_OK;
}
PFO_KERNEL(reverse, cpu, "", reverse);

PFO_OP(subtract, "(x: float32[*S], y: float32[*S]) -> (z: float64[*S])");
static void subtract(pfo::Array<const float> x, pfo::Array<const float> y, pfo::Array<double> z) {
    for (int64_t i = 0; i < z.size(); ++i) z[i] = x[i] - y[i];
}
PFO_KERNELS(subtract, cpu, subtract);
"""
WARM_UP = 300


@pytest.fixture(scope="module")
def ops():
    return pyffiops.load_inline("new_shapes", SOURCE)


@pytest.fixture(params=["numpy", "torch"])
def convert(request):
    """Gives an array of a framework that shares a NumPy array's memory and strides."""
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy


@pytest.mark.parametrize("gives_out", [False, True])
def test_arrays_that_share_one_shape(ops, convert, gives_out):
    random = np.random.default_rng(0)
    for step in range(3000):
        shape = tuple(map(int, random.integers(1, 9, random.integers(4))))
        x, y = (np.array(random.integers(9, size=shape), "float32") for _ in "xy")
        y = np.array(y, order="F" if step % 7 == 0 else "C")
        out = convert(np.empty(shape)) if gives_out else None
        assert ops.subtract(convert(x), convert(y), out=out).tolist() == (x - y).tolist()
        if step % 5 == 0:
            with pytest.raises(ValueError, match="shape"):
                ops.subtract(convert(x), convert(y[None]), out=out)
        if step % 5 == 2 and gives_out:
            with pytest.raises(ValueError, match="shape"):
                ops.subtract(convert(x), convert(y), out=out[..., None])


def test_autograd_still_hears_of_calls(ops):
    torch = pytest.importorskip("torch")
    for size in range(2, 2 * WARM_UP):
        x, out = torch.ones(size), torch.empty(size)
        assert ops.reverse(x, out=out)._version == 1
        if size > WARM_UP:
            with pytest.raises(TypeError, match="requires grad"):
                ops.reverse(x.requires_grad_(), out=out)


@pytest.mark.parametrize("gives_out", [False, True])
def test_results_and_refusals_stay_right(ops, convert, gives_out):
    random = np.random.default_rng(0)
    for step in range(6000):
        shape = tuple(map(int, random.integers(0, 9, random.integers(1, 4))))
        x = random.integers(9, size=shape).astype("float32")
        w = random.integers(9, size=shape[-1] + (step % 11 == 0)).astype("float32")
        is_wrong_out = gives_out and step % 13 == 0
        out = np.empty((*shape[:-1], 2 * shape[-1] + is_wrong_out)) if gives_out else None
        arrays, out = (convert(x), convert(w)), out if out is None else convert(out)
        if len(w) != shape[-1] or len(w) == 7 or is_wrong_out:
            with pytest.raises(ValueError, match=r"shape|condition|axis"):
                ops.repeat(*arrays, 2, float(step), out=out)
        else:
            y = np.asarray(ops.repeat(*arrays, 2, float(step), out=out))
            expected = np.repeat(x * w, 2, axis=-1)
            assert y.shape == expected.shape
            assert np.array_equal(y, expected + step + y.strides[0] // 8)


def test_axes_overlap_and_layouts_are_seen(ops):
    for size in range(2, 2 * WARM_UP):
        x, out = np.arange(size, dtype="float32"), np.empty(size, "float32")
        assert ops.reverse(x, out=out).tolist() == list(range(size))[::-1]
        if size > WARM_UP:
            assert ops.reverse(x[::-1], out=out).tolist() == list(range(size))
            assert ops.reverse(x, out=x).tolist() == list(range(size))[::-1]
            out.flags.writeable = False
            with pytest.raises(ValueError, match="read-only"):
                ops.reverse(x, out=out)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["torch", "DeviceArray"])
def test_on_a_gpu(kind):
    torch, quant = pytest.importorskip("torch"), pyffiops.register("libquant.so")
    send = pyffiops.to_device if kind == "DeviceArray" else lambda x: torch.from_numpy(x).cuda()
    for size in range(2, 2 * WARM_UP):
        x = (np.arange(2 * size, dtype="float32") % 100).reshape(2, size)
        found = torch.from_dlpack(quant.quantize(send(x), 1.0))
        assert found.is_cuda and found.tolist() == x.tolist()
