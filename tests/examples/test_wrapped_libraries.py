"""The examples that wrap installed libraries, against SciPy and the zstandard package."""

import contextlib
import ctypes.util
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, interpolate, linalg, sparse, special
from support.pages import ROOT

import pyffiops
from pyffiops.testing import check

RANDOM = np.random.default_rng(0)


def build(name, folders):
    with contextlib.chdir(ROOT / "examples" / name):
        plugin = runpy.run_path("build_cffi.py")["plugin"]
        return pyffiops.register(plugin.build(folders.mktemp(name)))


@pytest.fixture(scope="module")
def lapack(tmp_path_factory):
    return build("lapack", tmp_path_factory)


@pytest.fixture(scope="module")
def bessel(tmp_path_factory):
    return build("bessel", tmp_path_factory)


@pytest.fixture(scope="module")
def zstd(tmp_path_factory):
    return build("zstd", tmp_path_factory)


@pytest.fixture(scope="module")
def gsl(tmp_path_factory):
    return build("gsl", tmp_path_factory)


@pytest.fixture(scope="module")
def eigen(tmp_path_factory):
    return build("eigen", tmp_path_factory)


@pytest.fixture(scope="module")
def transform(tmp_path_factory):
    ops = build("fftw", tmp_path_factory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pyffiops, "register", lambda name: ops)
        return runpy.run_path(str(ROOT / "examples/fftw/fourier/__init__.py"))["Transform"]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "k"), [(1, 1), (7, 3), (40, 2)])
def test_dense_systems(lapack, n, k, order):
    a, b = (np.asarray(RANDOM.normal(size=shape), order=order) for shape in [(n, n), (n, k)])
    x, info = lapack.gesv(a, b)
    assert info == 0
    assert_allclose(x, linalg.solve(a, b), rtol=1e-9)


def test_singular_and_empty_systems(lapack):
    a = np.ones((3, 3))
    assert lapack.gesv(a, a).info == linalg.lapack.dgesv(a, a)[-1] == 2
    assert lapack.gesv(a[:0, :0], a[:0]).x.shape == (0, 3)


@pytest.mark.parametrize("n", [2, 9])
def test_tridiagonal_systems(lapack, n):
    bands, b = RANDOM.normal(size=(3, n)), np.asfortranarray(RANDOM.normal(size=(n, 3)))
    expected = linalg.solve_banded((1, 1), bands, b)
    assert lapack.gtsv(bands[2, :-1], bands[1], bands[0, 1:], b) == 0
    assert_allclose(b, expected, rtol=1e-9)


def sparse_product(generator):
    dense = generator.normal(size=generator.integers(1, 20, 2))
    a = sparse.csr_matrix(dense * (dense > 0.3))
    return a.indptr, a.indices, a.data, generator.normal(size=a.shape[1])


def test_the_sparse_product(lapack):
    for _ in range(10):
        indptr, indices, data, x = sparse_product(RANDOM)
        a = sparse.csr_matrix((data, indices, indptr), (len(indptr) - 1, len(x)))
        assert_allclose(lapack.csr_product(indptr, indices, data, x), a @ x, atol=1e-13)
    with pytest.raises(pyffiops.KernelError, match="csr_product_ returned 2"):
        lapack.csr_product(np.int32([0, 1, 2]), np.int32([0, 2]), np.ones(2), np.ones(2))


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        yield jax


def test_systems_under_torch(lapack):
    torch = pytest.importorskip("torch")
    a, b, bands = (RANDOM.normal(size=shape) for shape in [(5, 5), (5, 2), (3, 5)])
    compiled = torch.compile(lambda a, b: lapack.gesv(a, b).x, fullgraph=True, backend="aot_eager")
    for solve in (lambda a, b: lapack.gesv(a, b).x, compiled):
        assert_allclose(solve(torch.tensor(a), torch.tensor(b)), linalg.solve(a, b), rtol=1e-9)
    x = torch.tensor(b.T.copy()).T
    assert lapack.gtsv(*map(torch.tensor, (bands[2, :-1], bands[1], bands[0, 1:])), x) == 0
    assert_allclose(x, linalg.solve_banded((1, 1), bands, b), rtol=1e-9)


def test_systems_under_jax(lapack, jax):
    a, b, bands = (RANDOM.normal(size=shape) for shape in [(5, 5), (5, 2), (3, 5)])
    x, info = jax.jit(jax.vmap(lapack.gesv, (0, None)))(np.stack([a, a * 0 + 1]), b)
    assert info.tolist() == [0, 2]
    assert_allclose(x[0], linalg.solve(a, b), rtol=1e-9)
    gtsv = pyffiops.to_jax(lapack.gtsv)
    for solve in (gtsv, jax.jit(gtsv)):
        found = solve(bands[2, :-1], bands[1], bands[0, 1:], b)
        assert found.info == 0
        assert_allclose(found.b, linalg.solve_banded((1, 1), bands, b), rtol=1e-9)


def test_the_sparse_product_under_torch_and_jax(lapack, jax):
    torch = pytest.importorskip("torch")
    indptr, indices, data, x = arrays = sparse_product(RANDOM)
    wanted = sparse.csr_matrix((data, indices, indptr), (len(indptr) - 1, len(x))) @ x
    assert_allclose(lapack.csr_product(*map(torch.tensor, arrays)), wanted, atol=1e-13)
    assert_allclose(jax.jit(lapack.csr_product)(*arrays), wanted, atol=1e-13)


def test_check_passes_with_examples(lapack):
    examples = {"csr_product": sparse_product}
    report = check(lapack, examples=examples, values={"N": [1, 5], "K": [0, 3]}, calls=6)
    assert sorted(report.passed) == ["csr_product", "gesv", "gtsv"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-7), ("float64", 2e-15)])
def test_j0(bessel, dtype, tolerance):
    x = RANDOM.uniform(-40, 40, (300, 500)).astype(dtype).T[::2]
    assert bessel.j0(x).dtype == dtype
    assert_allclose(bessel.j0(x), special.j0(x.astype(float)), rtol=0, atol=tolerance)


def test_j0_has_a_gradient_under_torch(bessel):
    torch = pytest.importorskip("torch")
    x = torch.linspace(-9, 9, 50, dtype=torch.float64, requires_grad=True)
    (3 * bessel.j0(x)).sum().backward()
    assert_allclose(x.grad, 3 * special.jvp(0, x.detach().numpy()), atol=1e-14)


def test_j0_has_a_gradient_under_jax(bessel, jax):
    x = np.linspace(-9, 9, 50)
    y, d_x = jax.jit(jax.vmap(jax.value_and_grad(bessel.j0)))(x)
    assert_allclose([y, d_x], [special.j0(x), special.jvp(0, x)], atol=1e-14)


def test_a_plan_takes_tensors_and_jax_arrays(transform, jax):
    torch = pytest.importorskip("torch")
    signal, plan = RANDOM.normal(size=24).view(complex), transform(12)
    for x in (torch.tensor(signal), jax.numpy.asarray(signal)):
        assert type(plan(x)) is type(x)
        assert_allclose(plan(x), fft.fft(signal), atol=1e-13)


def test_threads_share_plans_and_make_their_own(transform):
    signals = RANDOM.normal(size=(64, 2 * 1001)).view(complex)
    shared = transform(1001)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(shared, signals)), fft.fft(signals), atol=1e-11)
        found = list(pool.map(lambda n: transform(n, inverse=True)(signals[0, :n]), range(1, 60)))
    for n, y in enumerate(found, 1):
        assert_allclose(y, fft.ifft(signals[0, :n], norm="forward"), atol=1e-12)
    with pytest.raises(ValueError, match="1001"):
        shared(signals[0, :5])
    shared.close()
    with pytest.raises(ValueError, match="closed"):
        shared(signals[0])


@pytest.fixture
def zstandard():
    import zstandard

    return zstandard


def words(count):
    return " ".join(map(str, np.random.default_rng(count).zipf(1.5, count))).encode()


@pytest.mark.parametrize("data", [b"", b"\0", words(50_000), RANDOM.bytes(200_000)], ids=len)
def test_zstd_reads_and_writes_zstandard_s_frames(zstd, zstandard, data):
    assert zstandard.decompress(zstd.compressor().compress(data)) == data
    assert zstd.decompress(zstandard.compress(data)) == data


def test_zstd_s_settings_take_effect(zstd, zstandard):
    data = words(20_000)
    settings = [(-5, "auto"), (3, "auto"), (19, "auto"), (19, "fast"), (19, "lazy")]
    frames = [zstd.compressor(*setting).compress(data) for setting in settings]
    assert {zstandard.decompress(frame) for frame in frames} == {data}
    quick, usual, best, fast, lazy = map(len, frames)
    assert best < usual < quick and best < lazy < fast
    assert zstd.compressor(1000).compress(data) == zstd.compressor(22).compress(data)
    with pytest.raises(ValueError, match="does not fit int"):
        zstd.compressor(2**32 + 3)


def test_zstd_s_version_is_the_library_s(zstd):
    number = ctypes.CDLL(ctypes.util.find_library("zstd")).ZSTD_versionNumber()
    assert zstd.version() == f"{number // 10_000}.{number // 100 % 100}.{number % 100}"


def test_zstd_refuses_bad_frames(zstd, zstandard):
    data = words(100)
    frame = zstandard.ZstdCompressor(write_checksum=True).compress(data)
    for bad, message in [
        (data, "not a frame"),
        (zstandard.ZstdCompressor(write_content_size=False).compress(data), "with a size"),
        (frame[:-1] + bytes([frame[-1] ^ 1]), "doesn't match checksum"),
        (frame + frame, "too small"),
        (frame[:4] + b"\xe0" + (2**63).to_bytes(8, "little"), f"{2**63} bytes are over the limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            zstd.decompress(bad)
    for length in range(len(frame)):
        with pytest.raises(ValueError):
            zstd.decompress(frame[:length])
    assert zstd.decompress(frame, limit=len(data)) == data
    with pytest.raises(ValueError, match="over the limit"):
        zstd.decompress(frame, limit=len(data) - 1)


def test_threads_share_a_compressor(zstd, zstandard):
    texts = [words(count) for count in range(0, 20_000, 1000)]
    with zstd.compressor() as compressor, ThreadPoolExecutor(4) as pool:
        assert list(map(zstandard.decompress, pool.map(compressor.compress, texts))) == texts


def test_check_passes_zstd(zstd):
    def data(generator):
        return generator.integers(0, 4, generator.integers(1, 3000), "uint8")

    def frame(generator):
        return (np.frombuffer(zstd.compressor().compress(data(generator)), "uint8"),)

    examples = {"compress": lambda g: (zstd.compressor(), data(g)), "decompress": frame}
    assert len(check(zstd, examples=examples, calls=10).passed) == 4


def test_gamma_and_its_error(gsl):
    x = RANDOM.uniform(-20, 100, (40, 50)).T[::2]
    y, error = gsl.gamma(x)
    assert_allclose(y, special.gamma(x), rtol=1e-11)
    assert (error > 0).all() and (error < 1e-9 * abs(y)).all()


@pytest.mark.parametrize(
    ("x", "message"), [(-1, "domain error"), (200, "overflow"), (-200.5, "underflow")]
)
def test_gsl_s_errors_raise_rather_than_abort(gsl, x, message):
    with pytest.raises(pyffiops.KernelError, match=message):
        gsl.gamma(np.array([1.0, x]))


def knots(generator):
    n = generator.integers(3, 30)
    return np.linspace(-3, 3, n) + generator.uniform(-0.05, 0.05, n), generator.normal(size=n)


@pytest.fixture
def splines(gsl):
    x, y = knots(RANDOM)
    return gsl.spline(x, y), interpolate.CubicSpline(x, y, bc_type="natural", extrapolate=False)


def test_a_spline(gsl, splines):
    ours, theirs = splines
    x = np.append(RANDOM.uniform(-4, 4, 100_000), [*theirs.x, np.nan, np.inf])
    assert_allclose(ours.at(x), theirs(x), atol=1e-12)
    for bad in ([0, 1], [0, 1, 1], [0, 2, 1], [0, np.nan, 2]):
        with pytest.raises(ValueError):
            gsl.spline(np.float64(bad), np.ones(len(bad)))


def test_a_spline_has_a_gradient_under_torch(splines):
    torch = pytest.importorskip("torch")
    ours, theirs = splines
    x = torch.linspace(-2.9, 2.9, 50, dtype=torch.float64, requires_grad=True)
    (3 * ours.at(x)).sum().backward()
    assert_allclose(x.grad, 3 * theirs(x.detach().numpy(), 1), atol=1e-11)


def test_a_spline_has_a_gradient_under_jax(splines, jax):
    ours, theirs = splines
    x = np.linspace(-2.9, 2.9, 50)
    found = jax.vmap(jax.value_and_grad(ours.at))(x)
    assert_allclose(found, [theirs(x), theirs(x, 1)], atol=1e-11)


def test_check_passes_gsl(gsl):
    def at(generator):
        return gsl.spline(*knots(generator)), generator.uniform(-2, 2, 9)

    examples = {"spline": knots, "at": at, "at_backward": lambda g: (*at(g), g.normal(size=9))}
    assert len(check(gsl, examples=examples, calls=10).passed) == 4


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("n", [0, 1, 37])
def test_one_call_to_eigen_serves_each_dtype(eigen, dtype, n):
    a, b = (RANDOM.normal(size=(*shape, 2)).view(complex)[..., 0] for shape in [(n, n), (n,)])
    a, b = ((x if dtype == "complex128" else x.real).astype(dtype) for x in (a + 9 * np.eye(n), b))
    x = eigen.solve_lower(a, b)
    assert x.dtype == dtype
    assert_allclose(x, linalg.solve_triangular(a, b, lower=True), atol=20 * np.finfo(dtype).eps)


def definite(generator, n):
    a = generator.normal(size=(n, n))
    return a @ a.T + np.eye(n)


@pytest.mark.slow
def test_an_object_of_eigen_s(eigen):
    a, b = definite(RANDOM, 50), RANDOM.normal(size=50)
    factor = eigen.cholesky(np.tril(a))
    assert_allclose(factor.solve(b), linalg.solve(a, b), rtol=1e-9)
    with pytest.raises(ValueError, match="b needs 50 rows"):
        factor.solve(b[1:])
    with pytest.raises(ValueError, match="not positive definite"):
        eigen.cholesky(-a)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_boost_s_values_and_exceptions(eigen, dtype):
    k = RANDOM.uniform(-0.9, 0.9, 100_000).astype(dtype)
    expected = special.ellipk(k.astype(float) ** 2)
    assert_allclose(eigen.ellint(k), expected, rtol=8 * np.finfo(dtype).eps)
    k[-1] = 2
    with pytest.raises(pyffiops.KernelError, match=r"Got k = 2, function requires \|k\| <= 1"):
        eigen.ellint(k)


@pytest.mark.slow
def test_check_passes_eigen(eigen):
    examples = {
        "cholesky": lambda g: (definite(g, 7),),
        "solve": lambda g: (eigen.cholesky(definite(g, 7)), g.normal(size=7)),
        "ellint": lambda g: (g.uniform(-0.9, 0.9, 20),),
    }
    assert len(check(eigen, examples=examples, calls=20).passed) == 4
