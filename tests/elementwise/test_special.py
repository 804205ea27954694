"""examples/special, against SciPy."""

import contextlib
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import betaln, digamma
from support.pages import ROOT

import pyffiops

RANDOM = np.random.default_rng(0)
A, B, WEIGHTS = (RANDOM.uniform(0.1, 30, shape) for shape in [(3, 1, 8), (5, 1), (3, 5, 8)])
D_A = (WEIGHTS * (digamma(A) - digamma(A + B))).sum(1, keepdims=True)
D_B = (WEIGHTS * (digamma(B) - digamma(A + B))).sum((0, 2))[:, None]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def special(device, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(ROOT / "examples" / "special"):
        patch.setenv("PYFFIOPS_CUDA", str(int(device == "cuda")))
        plugin = runpy.run_path("build_cffi.py")["plugin"]
        return pyffiops.register(plugin.build(tmp_path_factory.mktemp("special")))


@pytest.fixture
def evaluate(special, device):
    if device == "cpu":
        return special.betaln
    return lambda *arrays: special.betaln(*map(pyffiops.to_device, arrays)).numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-7), (np.float64, 1e-12)])
def test_values(evaluate, dtype, tolerance):
    x = np.geomspace(1e-30, 150, 400).astype(dtype)
    found = evaluate(x[:, None], x)
    assert found.dtype == dtype
    assert_allclose(found, betaln(x[:, None].astype(float), x), rtol=tolerance, atol=1e-13)


def test_extreme_arguments_keep_their_digits(evaluate):
    b = np.geomspace(1e-300, 1e300, 601)
    for n in (1, 2, 20):  # B(n, b) = (n - 1)! / (b (b + 1) ... (b + n - 1))
        wanted = np.log(np.arange(1, n)).sum() - np.log(b[:, None] + np.arange(n)).sum(1)
        assert_allclose(evaluate(np.array(float(n)), b), wanted, rtol=1e-14, atol=2e-14)


def test_the_edges_of_the_domain(evaluate):
    found = evaluate(np.array([0, np.inf, -1, -np.inf, np.nan]), np.array(2.0))
    assert_array_equal(found, [np.inf, -np.inf, np.nan, np.nan, np.nan])


def test_torch(special, device):
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(x, device=device, requires_grad=True) for x in (A, B))
    y = special.betaln(a, b)
    y.backward(torch.tensor(WEIGHTS, device=device))
    assert_allclose(y.detach().cpu(), betaln(A, B), rtol=1e-12)
    assert_allclose(a.grad.cpu(), D_A, rtol=1e-12, strict=True)
    assert_allclose(b.grad.cpu(), D_B, rtol=1e-12, strict=True)


def test_jax(special, device):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(), jax.default_device(jax.devices(device)[0]):
        y, pull_back = jax.vjp(jax.jit(special.betaln), *map(jax.numpy.asarray, (A, B)))
        d_a, d_b = pull_back(jax.numpy.asarray(WEIGHTS))
    assert_allclose(y, betaln(A, B), rtol=1e-12)
    assert_allclose(d_a, D_A, rtol=1e-12, strict=True)
    assert_allclose(d_b, D_B, rtol=1e-12, strict=True)
