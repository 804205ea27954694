"""Launches on a real GPU, against torch."""

import runpy
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import launches
from support.launches import needs_triton, plugin_of
from support.packages import backend
from support.pages import ROOT, code

import pyffiops
from pyffiops.build import Plugin
from pyffiops.testing import CheckError, check

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def rms_norm():
    return runpy.run_path(str(ROOT / "examples/rms_norm/norms.py"))["rms_norm"]


@pytest.fixture(scope="module")
def axpy():
    calls = {"T=float32|float16|bfloat16|float64": launches.AXPY_LAUNCH}
    return plugin_of(launches.AXPY, launches.AXPY_SIGNATURE, calls).load().op


def capability(torch):
    return "{}{}".format(*torch.cuda.get_device_capability())


def random(torch, *shape, dtype="float32"):
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.randn(shape, device="cuda", dtype=getattr(torch, dtype), generator=generator)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(7,), (2, 50, 1000), (3, 20000), (0, 8)])
def test_rms_norm_and_its_gradient(torch, rms_norm, dtype, shape):
    given = [random(torch, *each, dtype=dtype).requires_grad_() for each in (shape, shape[-1:])]
    exact = [each.detach().double().requires_grad_() for each in given]
    y, wanted = rms_norm(*given), torch.rms_norm(exact[0], shape[-1:], exact[1], 1e-6)
    d_y = torch.cos(y.detach() * 3)
    found = (y, *torch.autograd.grad(y, given, d_y))
    expected = (wanted, *torch.autograd.grad(wanted, exact, d_y.double()))
    rounding = max(torch.finfo(y.dtype).eps, 1e-5)
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=rounding, atol=rounding)


def test_a_row_too_wide_for_the_card_is_refused_and_the_next_call_works(torch, rms_norm):
    with pytest.raises(ValueError, match="needs 4000000 bytes of dynamic shared memory"):
        rms_norm(random(torch, 1, 10**6), random(torch, 10**6))
    assert rms_norm(
        torch.full((4,), 3.0, device="cuda"), torch.ones(4, device="cuda"), 0.0
    ).tolist() == pytest.approx([1] * 4)


def test_it_trains_under_torch_compile(torch, rms_norm):
    x, target = random(torch, 64, 300), random(torch, 300)

    def train(norm, compile):
        weight = torch.ones(300, device="cuda", requires_grad=True)
        loss = compile(lambda w: (norm(x, w) - x * target).square().sum() / 256)
        for _ in range(20):
            weight = (
                (weight - torch.autograd.grad(loss(weight), weight)[0]).detach().requires_grad_()
            )
        return weight

    ours = train(rms_norm, lambda f: torch.compile(f, fullgraph=True))
    torch.testing.assert_close(
        ours, train(lambda x, w: torch.rms_norm(x, [300], w, 1e-6), lambda f: f)
    )
    assert (ours - target).abs().max() < 0.2


def test_it_trains_under_jax_jit(rms_norm):
    jax = pytest.importorskip("jax")
    x, target = (jax.random.normal(jax.random.key(0), shape) for shape in ((64, 300), (300,)))

    def train(norm):
        step = jax.jit(
            lambda w: w - jax.grad(lambda w: ((norm(x, w) - x * target) ** 2).sum() / 256)(w)
        )
        weight = jax.numpy.ones(300)
        for _ in range(20):
            weight = step(weight)
        return weight

    plain = train(lambda x, w: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w)
    np.testing.assert_allclose(train(rms_norm), plain, rtol=1e-4, atol=1e-5)


def test_threads_streams_and_other_arrays(torch, axpy):
    x, found = random(torch, 1000), []

    def on_a_side_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            found.append(axpy(x * 2, x, 3.0).cpu())

    torch.cuda.synchronize()
    threads = [threading.Thread(target=on_a_side_stream) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(found, [7 * x.cpu()] * 3)
    ours = pyffiops.to_device(np.arange(5.0))
    assert axpy(ours, ours, 0.5).numpy().tolist() == [0, 1.5, 3, 4.5, 6]
    torch.testing.assert_close(axpy(x[1::3], x[2::3]), x[1::3] + x[2::3])


def test_the_first_call_of_all_may_be_captured_in_a_graph(torch):
    text = """
    __global__ void first(const float *x, float *work) {
        extern __shared__ float far[];
        far[20000 + threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        work[threadIdx.x] = far[20031 - threadIdx.x];
    }
    __global__ void second(const float *work, float *y) { y[threadIdx.x] = 2 * work[threadIdx.x]; }
    """
    launch = "first<<<1, 32, 90000>>>(x, work); second<<<1, 32>>>(work, y)"
    op = (
        plugin_of(text, "(x: float32[32]) -> (y: float32[32])", launch, {"work": "float32[32]"})
        .load()
        .op
    )
    x, graph = random(torch, 32), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = op(x)
    for _ in range(2):
        x += 1
        graph.replay()
        torch.testing.assert_close(y, 2 * x.flip(0))


def test_ops_share_their_sources_variables(torch):
    plugin = Plugin("counting")
    plugin.kernels("""
        __device__ int count = 40;
        __global__ void add(int *y) { *y = ++count; }
        __global__ void look(int *y) { *y = count; }
    """)
    for name in ("add", "look"):
        plugin.op(name, "() -> (y: int32[()])", cuda=f"{name}<<<1, 1>>>(y)")
    library, like = plugin.load(), random(torch, 1)
    assert [op(like=like).item() for op in (library.add, library.look, library.add)] == [41, 41, 42]


def test_views_and_the_debug_mode(torch):
    text = """
    template <class T> __global__ void flip(pfo::View<const T, 2> x, T by, int last,
                                            pfo::View<T, 2> y) {
        y[blockIdx.x][threadIdx.x] = by * x(blockIdx.x, last - int(threadIdx.x));
    }
    """
    signature = "(x: Strided[T[M, N]], by: float, last: int) -> (y: T[M, N])"
    plugin = plugin_of(text, signature, {"T=float16": "flip<T><<<M, N>>>(x, by, last, y)"})
    x = random(torch, 10, 12, dtype="float16").T[::2]
    for debug in (False, True):
        op = plugin.load(debug=debug).op
        torch.testing.assert_close(op(x, 0.5, 9), 0.5 * x.flip(1))
    with pytest.raises(
        pyffiops.KernelError, match=r"index 10 .* axis 1 of x, whose size is 10 \(at kernels 1:4"
    ):
        op(x, 0.5, 10)


def test_one_stride_serves_the_rows_of_a_batch(torch):
    text = """
    __global__ void rows(const float *x, int stride, float *y) {
        y[blockIdx.x * blockDim.x + threadIdx.x] = x[blockIdx.x * stride + threadIdx.x];
    }
    """
    signature = "(x: Strided[float32[*S, N]]) -> (y: float32[*S, N])"
    op = plugin_of(text, signature, "rows<<<prod(S), N>>>(x, stride(x, -2), y)").load().op
    x = random(torch, 4, 6, 20)
    for view in (x, x[..., 1:9], x[:, ::2], x[:1, :3]):
        torch.testing.assert_close(op(view), view)
    for view in (x.transpose(0, 1), x[::2], x[..., ::2]):
        with pytest.raises(ValueError, match="x is not dense"):
            op(view)


def test_ptx_a_cubin_and_a_fatbin(torch, tmp_path):
    x, given = random(torch, 1000), (launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH)
    ptx, *binaries = launches.precompile(tmp_path, launches.SCALE, capability(torch))
    other = launches.precompile(
        tmp_path, launches.SCALE, "75" if capability(torch) != "75" else "80"
    )[1]
    for code_, complaint in (
        (other, "has no code for this GPU"),
        (ptx.read_text().replace(".version ", ".version 1"), "driver is too old"),
        (
            ptx.read_text().replace("ret;", "nonsense;"),
            "(?s)loading the kernel scale failed.*nonsense",
        ),
    ):
        with pytest.raises(pyffiops.KernelError, match=complaint):
            plugin_of(code_, *given).load().op(x)
    for each in (ptx, *binaries):
        torch.testing.assert_close(plugin_of(each, *given).load().op(x, 3.0), 3 * x)


def test_nvcc_in_place_of_nvrtc(torch, nvcc):
    text = "#include <utility>\n" + launches.AXPY
    op = plugin_of(text, launches.AXPY_SIGNATURE, {"T=bfloat16": launches.AXPY_LAUNCH}).load().op
    x = random(torch, 300, dtype="bfloat16")
    torch.testing.assert_close(op(x, x, 3.0), 4 * x)


def test_the_file_of_release_0_2(torch):
    x = random(torch, 70, 900).T
    library = pyffiops.register(Path(__file__).parents[2] / "released/files/liblaunches.pfo")
    torch.testing.assert_close(library.row_sums(x, 0.5), 0.5 * x.sum(1))


def test_check_passes_the_example_and_finds_an_unwritten_element(rms_norm):
    report = check(rms_norm.library)
    assert report.passed == ["rms_norm", "rms_norm_backward"], str(report)
    launch = "scale<<<cdiv(N, 128), 128>>>(x, factor, y, max(N - 1, 0))"
    with pytest.raises(CheckError, match="unwritten output"):
        check(plugin_of(launches.SCALE, launches.SCALE_SIGNATURE, launch).load())


def test_the_example_needs_no_compiler_and_building_leaves_forking_possible(project):
    shutil.copytree(ROOT / "examples/rms_norm", project.root, dirs_exist_ok=True)
    before = """
import os, norms
if os.fork() != 0:
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    (example,) = code("examples/rms_norm/README.md", "python")
    nothing = {"PATH": "", "CUDA_HOME": "/none", "CC": "none", "CXX": "none"}
    assert project.python(f"{before}{example}print('ran')", **nothing).endswith("ran")


@needs_triton
def test_tritons_kernels_from_a_wheel(project):
    shutil.copytree(ROOT / "examples/triton_tiles", project.root, dirs_exist_ok=True)
    zipfile.ZipFile(backend(project, "build_wheel")[0]).extractall("installed")
    (example,) = code("examples/triton_tiles/README.md", "python")
    unaligned = """
for dtype in (torch.float32, torch.bfloat16):
    for rows, n, start in ((1, 1, 0), (5, 1024, 0), (5, 1024, 1), (3, 1025, 0), (2, 8192, 3)):
        x = torch.randn(start + rows * n, device="cuda", dtype=dtype)[start:].view(rows, n)
        torch.testing.assert_close(tiles.softmax(x), x.softmax(-1))
sizes = (1, 1, 1), (100, 64, 48), (64, 64, 64), (64, 33, 64), (32, 64, 7), (5, 0, 5)
for m, k, n, start in [(*each, start) for each in sizes for start in (0, 1)]:
    a = torch.randn(start + m * k, device="cuda").half()[start:].view(m, k)
    wide = torch.randn(2 * k, 2 * n, device="cuda").half()
    for b in (wide[:k, :n], wide[:k, :n].T.contiguous().T, wide[::2, 1::2]):
        exact = a.double() @ b.double()
        torch.testing.assert_close(tiles.matmul(a, b).double(), exact, atol=1e-3, rtol=1e-3)
print("ran", [name for name in sys.modules if "nvrtc" in name])
"""
    program = f"import sys\nsys.modules['triton'] = None\n{example}{unaligned}"
    assert project.python(program, cwd=project.root / "installed", PATH="").endswith("ran []")


@needs_triton
def test_tritons_constants_workspace_clusters_and_large_arrays(torch):
    from support import triton_kernels

    plugin = Plugin("tritons")
    plugin.kernels(triton_kernels.add, triton_kernels.affine, triton_kernels.by_descriptor)
    has_clusters = int(capability(torch)) >= 90
    plugin.op(
        "add",
        "(x: int8[N], y: int8[N]) -> (z: int8[N])",
        cuda=f"add<<<cdiv(N, 4096)>>>(x, y, z, N, BLOCK=4096, num_ctas={1 + has_clusters})",
    )
    plugin.op(
        "affine",
        "(x: Strided[T[N]], bias: T[N] | None, factor: float, negate: bool) "
        "-> (y: T[N]) where N == 64",
        cuda={"T=float64": "affine<<<1>>>(x, bias, factor, y, stride(x, 0), N, negate, T)"},
    )
    plugin.op(
        "more",
        "(x: float32[M, 64]) -> (y: float32[M, 64])",
        cuda="by_descriptor<<<cdiv(M, 32)>>>(x, y, M, 32)",
    )
    library, x = plugin.load(), random(torch, 192, dtype="float64")
    torch.testing.assert_close(
        library.affine(x[::3], None, 0.1, False), x[::3] * 0.1, rtol=1e-15, atol=0
    )
    torch.testing.assert_close(library.affine(x[1:65], x[:64], 2.0, True), -2 * x[1:65] - x[:64])
    table = random(torch, 1000, 64)
    torch.testing.assert_close(library.more(table), table + 1)
    ones = torch.ones(2**31 + 4096, dtype=torch.int8, device="cuda")
    for part in (ones[:5000], ones[3:4099], ones, ones[1:]):
        assert [each.item() for each in library.add(part, part).aminmax()] == [2, 2]


def test_float16_converts_on_the_gpu_as_numpy_does():
    text = """
    __global__ void convert(const pfo::float16 *a, const float *b, float *wide,
                            pfo::float16 *half) {
        int i = blockIdx.x * 256 + threadIdx.x;
        wide[i] = a[i], half[i] = b[i];
    }
    """
    signature = "(a: float16[N], b: float32[N]) -> (wide: float32[N], half: float16[N])"
    op = plugin_of(text, signature, "convert<<<N // 256, 256>>>(a, b, wide, half)").load().op
    every = np.arange(2**16, dtype="uint16").view("float16")
    for step in (0, 0x0FFF, 0x1000, 0x1001):  # around the ties
        near = (every.astype("float32").view("uint32") + np.uint32(step)).view("float32")
        found = [each.numpy() for each in op(*map(pyffiops.to_device, (every, near)))]
        with np.errstate(all="ignore"):
            wanted = every.astype("float32"), near.astype("float16")
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs)
            np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


def test_whole_grids_and_clusters_can_wait_for_each_other(torch):
    text = """
    #include <cooperative_groups.h>
    __global__ void flip(const float *x, float *work, float *y) {
        work[blockIdx.x] = x[blockIdx.x];
        cooperative_groups::this_grid().sync();
        y[blockIdx.x] = work[gridDim.x - 1 - blockIdx.x];
    }
    #if __CUDA_ARCH__ >= 900
    __global__ void __cluster_dims__(2) ranks(int *y) {
        y[blockIdx.x] = __clusterRelativeBlockRank();
    }
    #endif
    """
    signature, scratch = "(x: float32[N]) -> (y: float32[N])", {"work": "float32[N]"}
    op, x = (
        plugin_of(text, signature, "flip<<<N, 1>>>(x, work, y)", scratch).load().op,
        random(torch, 50),
    )
    with pytest.raises(ValueError, match="flip: its cooperative grid has 1000000 blocks"):
        op(random(torch, 10**6))
    torch.testing.assert_close(op(x), x.flip(0))
    if int(capability(torch)) >= 90:
        op = plugin_of(text, "() -> (y: int32[4])", "ranks<<<4, 1>>>(y)").load().op
        assert op(like=x).tolist() == [0, 1, 0, 1]
