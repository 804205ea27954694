import contextlib
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.pages import ROOT

import pyffiops
from pyffiops.testing import check

EXAMPLE = ROOT / "examples" / "arrayops"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def build(folder, device, libraries=""):
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(EXAMPLE):
        patch.setenv("ARRAYOPS_LIBRARIES", libraries)
        patch.setenv("PYFFIOPS_CUDA", str(int(device == "cuda")))
        return pyffiops.register(runpy.run_path("build_cffi.py")["plugin"].build(folder))


class OnDevice:
    """Calls ops with NumPy arrays, by way of `DeviceArray`s if the device is a GPU."""

    def __init__(self, library, device):
        self.library, self.device = library, device

    def __call__(self, name, *args, **kwargs):
        op = getattr(self.library, name)
        if self.device == "cpu":
            return op(*args, **kwargs)
        args = [pyffiops.to_device(a) if isinstance(a, np.ndarray) else a for a in args]
        result = op(*args, like=pyffiops.to_device(np.zeros(1)), **kwargs)
        return [r.numpy() for r in result] if isinstance(result, tuple) else result.numpy()


@pytest.fixture(scope="module", params=DEVICES)
def call(request, tmp_path_factory):
    return OnDevice(build(tmp_path_factory.mktemp("arrayops"), request.param), request.param)


@pytest.fixture(params=[np.float32, np.float64])
def draw(request):
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape).astype(request.param)


def assert_close(found, wanted):
    tolerance = 1000 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [((), ()), ((3, 1, 5), (4, 1)), ((7,), (2, 7)), ((0, 1), (3,)), ((9000,), ())],
)
def test_broadcasting(call, draw, left, right):
    a, b = draw(*left), draw(*right)
    np.testing.assert_array_equal(call("add", a, b), a + b, strict=True)
    np.testing.assert_array_equal(call("multiply", a, b), a * b, strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reductions(call, draw, axis):
    x = draw(4, 33, 5)
    assert_close(call("sum", x, axis), x.sum(axis))
    assert_close(call("sum", x[:, :0], axis), x[:, :0].sum(axis))
    x = x.round()  # makes ties
    x[1, 2:4, 3] = np.nan
    np.testing.assert_array_equal(call("argmax", x, axis), x.argmax(axis), strict=True)


def assert_multiplies(call, draw):
    for m, k, n in [(1, 1, 1), (5, 33, 7), (64, 9, 130), (3, 0, 2), (0, 4, 2)]:
        a, b = draw(m, k), draw(k, n)
        assert_close(call("matmul", a, b), np.einsum("mk,kn->mn", a, b))


def test_the_built_in_product(call, draw):
    assert_multiplies(call, draw)


@pytest.mark.parametrize(
    ("device", "library"),
    [("cpu", "openblas"), pytest.param("cuda", "cublas", marks=pytest.mark.gpu)],
)
def test_the_product_through_a_library(tmp_path, device, library):
    try:
        built = build(tmp_path, device, library)
    except pyffiops.BuildError as error:
        if ".h: No such file" not in str(error):
            raise
        pytest.skip(f"needs the headers of {library}")
    assert f"lib{library}.so".encode() in Path(built.__file__).read_bytes()
    generator = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        assert_multiplies(OnDevice(built, device), lambda *s, d=dtype: generator.random(s, d))
    check(built, ops=["matmul"], devices=[device], calls=12)


def test_uniform_gives_splitmix64s_published_sequence(call):
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    for dtype, digits in [("float32", 24), ("float64", 53)]:
        wanted = [(bits >> (64 - digits)) / 2**digits for bits in published]
        assert call("uniform", [3], 1234567, dtype=dtype).tolist() == wanted


def test_random_numbers_have_their_distribution_and_equal_the_cpus(call):
    import torch

    count = 20_000
    uniform, normal = (call(name, [count], 7) for name in ("uniform", "normal"))
    np.testing.assert_array_equal(uniform, call.library.uniform([count], 7))
    assert_close(normal, call.library.normal([count], 7))
    assert not np.array_equal(uniform, call("uniform", [count], 8))
    for ranks in (uniform, torch.special.ndtr(torch.from_numpy(normal)).numpy()):
        distance = np.abs(np.sort(ranks) - np.arange(count) / count).max()
        assert distance < 1.95 / count**0.5  # Kolmogorov and Smirnov's bound at 0.1%


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv2d", [(2, 3, 7, 6), (4, 3, 3, 2), (4,)], {}),
        ("conv2d", [(2, 3, 7, 6), (4, 3, 3, 2), (4,)], {"stride": 2, "padding": 3}),
        ("conv2d", [(1, 2, 8, 9), (3, 2, 2, 2)], {"stride": 3}),
        ("max_pool2d", [(2, 3, 7, 6)], {"size": 2, "stride": 2}),
        ("max_pool2d", [(3, 8, 9)], {"size": 3, "stride": 1}),
        ("max_pool2d", [(3, 8, 9)], {"size": 2, "stride": 3}),
        ("local_response_norm", [(2, 7, 3, 4)], {"size": 5}),
        ("local_response_norm", [(2, 6, 5)], {"size": 4, "alpha": 0.7, "beta": 0.6, "k": 2.0}),
    ],
)
def test_layers_and_their_gradients_agree_with_torch(call, draw, name, shapes, options):
    import torch

    arrays = [draw(*shape).round(1) for shape in shapes]  # rounding makes ties for pooling
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    theirs = dict(options)
    if name == "max_pool2d":
        theirs["kernel_size"] = theirs.pop("size")
    y = getattr(torch.nn.functional, name)(*tensors, **theirs)
    assert_close(call(name, *arrays, **options), y.detach().numpy())

    d_y = draw(*y.shape)
    y.backward(torch.from_numpy(d_y))
    gradients = call(f"{name}_backward", d_y, *arrays[:2], **options)
    for found, tensor in zip(gradients if name == "conv2d" else [gradients], tensors, strict=False):
        assert_close(found, tensor.grad.numpy())


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (3, 20), (16, 4)])
def test_rescaling_agrees_with_torch(call, draw, size):
    import torch

    x = draw(2, 3, 5, 7)
    wanted = torch.nn.functional.interpolate(torch.from_numpy(x), size, mode="bilinear")
    assert_close(call("resize_bilinear", x, *size), wanted.numpy())


def test_signatures_refuse_what_kernels_could_not_do(call):
    image = np.ones((1, 1, 2, 2))
    for name, args, options in [
        ("add", [np.ones(2), np.ones(3)], {}),
        ("sum", [image, 4], {}),
        ("argmax", [np.ones((2, 0))], {}),
        ("uniform", [[-1], 0], {}),
        ("conv2d", [image, np.ones((1, 1, 3, 3))], {}),
        ("conv2d", [image, image], {"stride": 0}),
        ("max_pool2d", [image, 3], {}),
        ("resize_bilinear", [image[..., :0], 2, 2], {}),
    ]:
        with pytest.raises(ValueError, match=name):
            call(name, *args, **options)


def test_generated_calls_find_no_fault(call):
    reference = {name: getattr(np, name) for name in ("add", "multiply", "sum", "argmax", "matmul")}
    report = check(call.library, devices=[call.device], calls=14, reference=reference)
    assert (report.passed, set(report.compared)) == (call.library.__all__, set(reference))
