"""What launches of CUDA kernels give the driver. test_simulated.py runs this file."""

import contextlib
import ctypes
import math
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import launches
from support.building import run_python
from support.launches import plugin_of
from support.producers import Forged

import pyffiops
from pyffiops.build import Plugin


def on_gpu(shape, dtype="float32", device=0):
    return pyffiops.to_device(np.zeros(shape, dtype), device)


def lent(array, **layout):
    """The simulated GPU's memory is the host's, so any view can pose as its array."""
    return Forged(array, device_type=2, **layout)


def address(array):
    return array.ctypes.data


@pytest.fixture(scope="module")
def axpy():
    calls = {"T=float32|bfloat16": launches.AXPY_LAUNCH}
    return plugin_of(launches.AXPY, launches.AXPY_SIGNATURE, calls, cuda_archs="8.0;9.0").load().op


def test_a_launch_gets_its_sizes_arguments_and_stream(driver, axpy):
    x, y, seen = on_gpu((3, 100)), on_gpu((3, 100)), driver.expect("P P f P q")
    results = [axpy(x, y, alpha) for alpha in (0.5, 0.25, -3.0)] + [axpy(x, y, stream=8192)]
    assert [each.arguments for each in seen] == [
        [x.address, y.address, alpha, result.address, 300]
        for alpha, result in zip((0.5, 0.25, -3.0, 1.0), results, strict=True)
    ]
    assert {(each.grid, each.block, each.shared) for each in seen} == {((2, 1, 1), (256, 1, 1), 0)}
    assert [each.stream for each in seen] == [1, 1, 1, 8192]
    narrow = on_gpu(5, ml_dtypes.bfloat16)
    axpy(narrow, narrow)
    assert ["Narrow" in each.symbol for each in seen[-2:]] == [False, True]


def test_each_gpu_gets_its_own_code_once_even_from_new_threads(driver):
    text = launches.SCALE + launches.SCALE.replace("scale", "other")
    plugin = plugin_of(text, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH, cuda_archs="8.0;9.0")
    plugin.op(
        "other", launches.SCALE_SIGNATURE, cuda=launches.SCALE_LAUNCH.replace("scale", "other")
    )
    library, before, seen = plugin.load(), driver.library.fake_loads(), driver.expect()
    arrays = [on_gpu(4, device=device) for device in (0, 1)] * 3
    threads = [
        threading.Thread(target=op, args=[x]) for x in arrays for op in (library.op, library.other)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (
        sorted((each.device, each.code) for each in seen) == [(0, "sm_90")] * 6 + [(1, "sm_80")] * 6
    )
    assert driver.library.fake_loads() - before == 2


def test_without_a_list_the_gpus_choose_the_architectures(driver, monkeypatch):
    monkeypatch.delenv("PYFFIOPS_CUDA_ARCH_LIST", raising=False)
    op = plugin_of(launches.SCALE, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH).load().op
    titles = [image.title for image in op.description.gpu_images.values()]
    assert titles == ["9.0", "8.6", "9.0 as PTX"]


def test_numbers_are_converted_to_the_parameters_types(driver):
    text = """
    enum class Mode : short {};
    __global__ void k(float *y, bool a, signed char b, unsigned short c, int d, unsigned e,
                      size_t f, double g, float h, pfo::float16 i, pfo::bfloat16 j, float2 z,
                      Mode m, const int *p) {}
    """
    signature = """(flag: bool, n: int, r: float, z: complex, how: Literal['a', 'b'], ks: list[int])
                   -> (y: float32[1])"""
    launch = """k<<<1, 1>>>(y, flag, -n, n, ks[-1], len(ks), 2**62, n, 1.0f / n, r, r, z,
                            how == 'b', NULL)"""
    op, like = plugin_of(text, signature, launch).load().op, on_gpu(1)
    seen = driver.expect("P ? b H i I Q d f H H 2f h P")
    op(True, 128, 0.1, 1 - 2j, "b", [7, -9], like=like)
    assert seen[0].arguments[1:9] == [True, -128, 128, -9, 2, 2**62, 128.0, 1 / 128]
    assert seen[0].arguments[11:] == [(1.0, -2.0), 1, 0]
    for n, ks, complaint in (
        (129, [0], "-n is -129, which does not fit the kernel's int8"),
        (-1, [0], "n is -1, which does not fit the kernel's uint16"),
        (1, [2**31], r"ks\[-1\] is 2147483648, which does not fit the kernel's int32"),
        (0, [0], "1.0 / n overflows 64 bits, divides by zero"),
        (1, [], "names a missing axis"),
    ):
        with pytest.raises(ValueError, match=complaint):
            op(True, n, 0.0, 0j, "a", ks, like=like)

    generator = np.random.default_rng(0)
    reals = [
        0.0,
        -0.0,
        math.inf,
        65519.9,
        65520.0,
        2.0**-25,
        2.0**-25 * 1.01,
        1e-320,
        1e39,
        1 + 2**-11,
    ]
    reals += list(generator.normal(size=200) * 2.0 ** generator.integers(-30, 20, 200))
    seen = driver.expect("P ? b H i I Q d f H H")
    for real in (*reals, math.nan):
        op(False, 1, float(real), 0j, "a", [0], like=like)
    halves, brains = np.array([each.arguments[9:] for each in seen], "uint16").T.copy()
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(halves[:-1], np.array(reals).astype("float16").view("uint16"))
        wanted = np.array(reals).astype(ml_dtypes.bfloat16).view("uint16")
    np.testing.assert_array_equal(brains[:-1], wanted)
    assert np.isnan(halves.view("float16")[-1]) and np.isnan(brains.view(ml_dtypes.bfloat16)[-1])


def test_axes_are_found_wherever_the_signature_binds_them(driver):
    signature = """(bias: float32[K] | None, x: float32[A, *S, 4 * G, M + 1],
                    w: float32[K] | float32[J, K], dtype: type[Q] = int8) -> (y: Q[1])"""
    launch = """k<<<(A, len(S), 2), (1, G)>>>(
        y, prod(S), S[-1], M, K, dim(x, -1), size(x), ndim(w), bias, next_power_of_2(M))"""
    text = (
        "__global__ void k(void *, int, int, int, int, int, int, int, const float *, long long) {}"
    )
    op = plugin_of(text, signature, {"Q=int8": launch}).load().op
    x, bias, seen = on_gpu((2, 3, 5, 28, 10)), on_gpu(6), driver.expect("P i i i i i i i P q")
    op(bias, x, on_gpu(6))
    op(None, x, on_gpu((4, 7)))
    assert (seen[0].grid, seen[0].block) == ((2, 2, 2), (1, 7, 1))
    assert seen[0].arguments[1:] == [15, 5, 9, 6, 10, 8400, 1, bias.address, 16]
    assert seen[1].arguments[1:] == [15, 5, 9, 7, 10, 8400, 2, 0, 16]


def test_a_launch_follows_the_form_of_each_call(driver):
    signature = """(x: float32[N, H * D] | float32[N, H, D], like_: Shape[int8[D]], zoom: float,
                    flip: bool = False) -> (y: float32[H, N] if flip else float32[N, H],
                                            z: float32[round(N * zoom)] if zoom > 1 else None)"""
    launch = "k<<<N, H>>>(x, y, z, D, dim(y, 0), size(z) if z is not None else -1)"
    text = "__global__ void k(const float *, float *, float *, int, int, int) {}"
    op, like = plugin_of(text, signature, launch).load().op, on_gpu(4, "int8")
    for shape in ((5, 12), (5, 3, 4)):
        for zoom, flip, wanted in ((1.5, False, [5, 8]), (2.5, True, [3, 12]), (1, True, [3, -1])):
            seen = driver.expect("P P P i i i")
            for _ in range(3):
                op(on_gpu(shape), like, zoom, flip)
            assert [(it.grid[0], it.block[0], *it.arguments[3:]) for it in seen] == [
                (5, 3, 4, *wanted)
            ] * 3


def test_an_absent_number_is_an_error(driver):
    signature = "(y: Mut[float32[N]], n: int | None = None, b: float32[K] | None = None) -> ()"
    op = (
        plugin_of("__global__ void k(float *, int, int) {}", signature, "k<<<1, 1>>>(y, n, K)")
        .load()
        .op
    )
    with pytest.raises(ValueError, match="n needs an argument that is None"):
        op(on_gpu(1), b=on_gpu(1))
    with pytest.raises(ValueError, match="K needs an argument that is None"):
        op(on_gpu(1), 1)
    assert driver.launches == []


def test_an_argument_may_choose_between_floats(driver):
    launch = "k<<<1, 1>>>(y, 2 * (eps if eps is not None else N))"
    signature = "(y: Mut[float32[N]], eps: float | None = None) -> ()"
    op = plugin_of("__global__ void k(float *, double) {}", signature, launch).load().op
    seen = driver.expect("P d")
    op(on_gpu(3)), op(on_gpu(3), 0.1)
    assert [each.arguments[1] for each in seen] == [6.0, 0.2]


def test_views_and_strides(driver):
    text = """
    __global__ void viewed(pfo::View<const float, 2> x, pfo::View<const float, 1> b,
                           pfo::View<float, 2> w) {}
    __global__ void rows(const float *x, int stride, float *y) {}
    __global__ void dense(const float4 *x, float *y) {}
    """
    plugin, signature = Plugin("mine"), "(x: Strided[float32[M, N]]) -> (y: float32[M])"
    plugin.kernels(text)
    plugin.op(
        "viewed",
        "(x: Strided[float32[*S]], b: float32[K] | None = None) -> ()",
        cuda="viewed<<<1, 1>>>(x, b, work)",
        scratch={"work": "float32[len(S), prod(S)]"},
    )
    plugin.op("rows", signature, cuda="rows<<<M, 32>>>(x, stride(x, 0), y)")
    plugin.op("dense", signature, cuda="dense<<<M, 32>>>((const float4 *)x, y)")
    library, table = plugin.load(), np.zeros((7, 12), "float32")
    table = table.ravel()[-address(table) % 16 // 4 :][:72].reshape(6, 12)
    seen = driver.expect("P4q P2q P4q")
    library.viewed(lent(table, shape=(3, 4), strides=(24, 3)))
    x, b, work = seen[0].arguments
    assert (x, b, work[1:]) == ((address(table), 3, 4, 24, 3), (0, 0, 0), (2, 12, 12, 1))
    assert work[0] % 256 == 0 and work[0] != 256
    with pytest.raises(ValueError, match="x has 1 axes, but the kernel's pfo::View has 2"):
        library.viewed(on_gpu(3))

    seen = driver.expect("P i")
    library.rows(lent(table, shape=(3, 4), strides=(24, 1)))
    library.rows(on_gpu((3, 0)))
    assert [each.arguments[1] for each in seen] == [24, 0]
    with pytest.raises(ValueError, match="x is not dense along axis 1"):
        library.rows(lent(table, shape=(3, 4), strides=(24, 3)))
    with pytest.raises(ValueError, match="x is not dense along axis 0"):
        library.dense(lent(table, shape=(3, 4), strides=(24, 1)))
    with pytest.raises(ValueError, match="x must be aligned to 16 bytes"):
        library.dense(lent(table[0, 1:], shape=(2, 4), strides=(4, 1)))
    library.dense(lent(table))
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("condition", "passed", "address_of"),
    [
        ("", "stride(x, -2)", lambda b, m, n, s: (3 * b + m) * s[1] + n),
        ("", "stride(x, 0)", lambda b, m, n, s: b * s[0] + 4 * m + n),
        ("", "stride(x, B - 2)", lambda b, m, n, s: 12 * b + 4 * m + n),
        (
            "where stride(x, 0) == 1 and stride(x, 1) == B",
            "stride(x, 2)",
            lambda b, m, n, s: b + 2 * m + n * s[2],
        ),
    ],
)
def test_a_layout_is_taken_if_the_strides_passed_describe_it(driver, condition, passed, address_of):
    signature = f"(x: Strided[float32[B, 3, 4]]) -> () {condition}"
    text = "__global__ void k(const float *, int) {}"
    op, memory = (
        plugin_of(text, signature, f"k<<<1, 1>>>(x, {passed})").load().op,
        np.zeros(99, "f"),
    )
    layouts = (12, 4, 1), (15, 5, 1), (16, 4, 1), (4, 8, 1), (4, 0, 1), (24, 8, 2), (1, 2, 7)
    for strides in layouts:
        x, indices = lent(memory, shape=(2, 3, 4), strides=strides), np.ndindex(2, 3, 4)
        if all(address_of(*index, strides) == np.dot(index, strides) for index in indices):
            op(x)
        else:
            with pytest.raises(ValueError, match="not dense|stride"):
                op(x)
    assert driver.launches


def test_limits_are_checked_before_anything_is_written(driver):
    signature = "(g: list[int], b: list[int], shared: int = 0) -> (y: Zeros[float32[2]])"
    launch = "k<<<1, 1>>>(y); k<<<(g[0], g[1], g[2]), dim3(b[0], b[1], b[2]), shared>>>(y)"
    op, one = plugin_of("__global__ void k(float *) {}", signature, launch).load().op, [1, 1, 1]
    out = pyffiops.to_device(np.ones(2, "float32"))
    for arguments, complaint in (
        (
            ([2**31, 1, 1], one),
            "grid has 2147483648 blocks along x, but the limit .* is 2147483647",
        ),
        (([2**32 + 1, 1, 1], one), "grid has 4294967297 blocks along x"),
        (([1, 65536, 1], one), "grid has 65536 blocks along y"),
        (([1, 1, -1], one), "its grid has the negative size -1"),
        ((one, [1025, 1, 1]), "block has 1025 threads along x"),
        ((one, [1, 1, 65]), "block has 65 threads along z"),
        ((one, [32, 32, 1]), "block has 1024 threads, but the limit for this kernel .* is 768"),
        ((one, one, 100353), "needs 100353 bytes of dynamic shared memory, but .* is 100352"),
        ((one, one, -1), "shared memory has the negative size"),
    ):
        with pytest.raises(ValueError, match=f"mine.op\\(\\): the launch of k: .*{complaint}"):
            op(*arguments, out=out)
    assert (driver.launches, out.numpy().tolist()) == ([], [1, 1])
    op([2**31 - 1, 2, 3], [4, 5, 6], 100352, out=out)
    op([0, 2, 3], [2000, 1, 1], out=out)
    shapes = [(each.grid, each.block, each.shared) for each in driver.launches]
    assert shapes[1:] == [((2**31 - 1, 2, 3), (4, 5, 6), 100352), ((1, 1, 1), (1, 1, 1), 0)]


def test_a_grid_with_no_blocks_is_skipped_unless_that_leaves_an_output_unwritten(driver, axpy):
    assert axpy(on_gpu((0, 3)), on_gpu((0, 3))).shape == (0, 3)
    text, launch = "__global__ void k(const float *, float *) {}", "k<<<N // 4, 4>>>(x, y)"
    op = plugin_of(text, "(x: float32[N]) -> (y: float32[()])", launch).load().op
    with pytest.raises(ValueError, match="nothing would write the output y"):
        op(on_gpu(3))
    assert driver.launches == []


STEPS = """
template <bool On> __global__ void fill(float *y) { if (On) y[threadIdx.x] = 1; }
__global__ void copy(const float *x, float *y) { y[threadIdx.x] = x[threadIdx.x]; }
__global__ void add(float *y) { atomicAdd(y, 1); }
__global__ void root(float *y) { y[threadIdx.x] = sqrtf(y[threadIdx.x]); }
__global__ void own(float *y) { y[threadIdx.x] = 1; __syncthreads(); atomicAdd(y, 1); }
"""
MAYBE = "fill<true><<<1 if on else 0, 4>>>"


@pytest.mark.parametrize(
    ("launch", "complaint"),
    [
        (f"{MAYBE}(work); copy<<<1, 4>>>(work, y)", "copy: it may read work, which is still unin"),
        ("fill<on><<<1, 4>>>(work); copy<<<1, 4>>>(work, y)", "copy: it may read work"),
        (f"{MAYBE}(y); add<<<1, 4>>>(y)", "add: it may read y.* declare it Zeros"),
        (f"{MAYBE}(y); root<<<1, 4>>>(y)", "root: it may read y"),
        ("fill<on><<<1, 4>>>(y)", "nothing would write the output y"),
        (f"{MAYBE}(y); own<<<0 if on else 1, 4>>>(y)", None),
        (f"{MAYBE}(fitted); copy<<<1, 4>>>(fitted, y)", None),
    ],
)
def test_what_a_skipped_launch_would_fill_is_not_read(driver, launch, complaint):
    scratch = {"work": "float32[4]", "fitted": "float32[4 if on else 0]"}
    signature, like = "(on: bool) -> (y: float32[4])", on_gpu(1)
    op = plugin_of(STEPS, signature, launch, scratch, cuda_archs="9.0").load().op
    op(True, like=like)
    seen = driver.expect()
    with pytest.raises(ValueError, match=complaint) if complaint else contextlib.nullcontext():
        op(False, like=like)
    assert len(seen) == (complaint is None)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a host compiler")
def test_a_call_on_the_cpu_shares_scratch_whose_size_is_a_choice():
    plugin = Plugin("choosing")
    plugin.op(
        "op",
        "(on: bool, x: float32[N] | None, n: int) -> (y: int64[1])",
        cpu="{ y[0] = 7; }",
        scratch={"work": "int8[n if on else 0, 1 if x is not None else 2, 1 if n != 5 else 0]"},
    )
    op = plugin.load().op
    assert op(False, None, 2**61).tolist() == [7]
    with pytest.raises(MemoryError):
        op(True, None, 2**61)


def test_a_cubin_is_taken_to_read_what_it_is_given(driver):
    given = "(on: bool) -> (y: float32[4])", f"{MAYBE}(y); add<<<1, 4>>>(y)"
    images = plugin_of(STEPS, *given, cuda_archs="9.0").load().op.description.gpu_images
    op = plugin_of(images[0].data, *given).load().op
    with pytest.raises(ValueError, match="add: it may read y"):
        op(False, like=on_gpu(1))
    op(True, like=on_gpu(1))
    assert len(driver.launches) == 2


def test_clusters_and_cooperative_grids_are_checked_before_any_launch(driver):
    def op_of(declaration, body):
        text = f"__global__ void {declaration} k(float *y) {{ {body} }}"
        launch = "first<<<1, 1>>>(y); k<<<(a, b), 256, shared>>>(y)"
        signature = "(y: Mut[float32[1]], a: int, b: int, shared: int = 0) -> ()"
        given = [text, "__global__ void first(float *) {}"]
        built = plugin_of(given, signature, launch, cuda_archs="9.0+PTX").load().op.description
        texts = [each.data.decode() for each in built.gpu_images.values() if "PTX" in each.title]
        return plugin_of(texts, signature, launch).load().op

    clustered, huge = op_of("__cluster_dims__(2, 3)", ""), op_of("__cluster_dims__(4, 4)", "")
    waiting = op_of("", 'int r; asm volatile("mov.u32 %0, %%envreg1;" : "=r"(r)); *y = r;')
    for op, sizes, complaint in (
        (clustered, (3, 3), "3 blocks along x, which is no multiple of its cluster's 2"),
        (clustered, (4, 4), "4 blocks along y, which is no multiple of its cluster's 3"),
        (huge, (4, 4), "cluster has 16 blocks, but the limit .* is 8"),
        (waiting, (9, 9), "cooperative grid has 81 blocks, but the limit .* is 80"),
        (waiting, (11, 1, 90000), "cooperative grid has 11 blocks, but the limit .* is 10"),
    ):
        with pytest.raises(ValueError, match=complaint):
            op(on_gpu(1), *sizes)
    assert driver.launches == []
    clustered(on_gpu(1), 4, 6), waiting(on_gpu(1), 8, 10)
    assert [each.grid for each in driver.launches[1::2]] == [(4, 6, 1), (8, 10, 1)]


def test_template_arguments_may_depend_on_the_call(driver):
    text = "template <class T, int D, bool Causal, int Block> __global__ void k(T *) {}"
    signature = "(x: Mut[T[N, D]], causal: bool) -> () where D in (2, 4)"
    launch = "k<T, D, causal, (32 if N < 10 else 64)><<<1, 1>>>(x)"
    op = plugin_of(text, signature, {"T=int16": launch}).load().op
    op(on_gpu((9, 2), "int16"), True), op(on_gpu((10, 4), "int16"), False)
    assert [each.symbol for each in driver.launches] == [
        "_Z1kIsLi2ELb1ELi32EEvPT_",
        "_Z1kIsLi4ELb0ELi64EEvPT_",
    ]


def test_ptx_cubins_and_fatbins(driver, tmp_path):
    ptx, cubin, fatbin = launches.precompile(tmp_path, launches.SCALE)
    older = launches.precompile(tmp_path, launches.SCALE, "80")[1]
    x, seen = on_gpu(200), driver.expect("P f P i")
    for given in (
        ptx,
        ptx.read_text(),
        str(cubin),
        cubin.read_bytes(),
        fatbin,
        [ptx, older, cubin],
    ):
        op = plugin_of(given, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH).load().op
        assert [x.address, 2.0, op(x).address, 200] == seen[-1].arguments
    op(on_gpu(1, device=1))
    assert [each.code for each in seen] == [
        "ptx",
        "ptx",
        "sm_90",
        "sm_90",
        "fatbin",
        "sm_90",
        "sm_80",
    ]

    op = plugin_of(cubin, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH, name="other").load().op
    with pytest.raises(
        pyffiops.KernelError,
        match="no code for this GPU, of compute capability 8.6. It has code for 9.0",
    ):
        op(on_gpu(1, device=1))
    assert op(x).shape == (200,)


def test_the_drivers_refusals_are_explained_and_not_remembered(driver):
    given = launches.SCALE, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH
    op, x = plugin_of(*given, name="refused", cuda_archs="9.0").load().op, on_gpu(1)
    for release, errors, kind, complaint in (
        (
            11080,
            (200, 0),
            pyffiops.KernelError,
            "too old for the kernel scale: it runs code of CUDA up to 11.8",
        ),
        (13000, (222, 0), pyffiops.KernelError, "driver is too old"),
        (
            13000,
            (218, 0),
            pyffiops.KernelError,
            "loading the kernel scale failed: .*218.*\nline 9: bad",
        ),
        (13000, (2, 0), MemoryError, "loading the kernel scale failed"),
        (13000, (0, 701), pyffiops.KernelError, "the launch of scale failed: .*701"),
    ):
        driver.library.fake_release(release)
        driver.library.fake_errors(*errors)
        with pytest.raises(kind, match=complaint):
            op(x)
    driver.library.fake_errors(0, 0)
    op(x)
    assert len(driver.launches) == 1


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a host compiler")
def test_launches_share_a_plugin_with_calls(driver, tmp_path):
    plugin = Plugin("mixed")
    plugin.kernels(launches.SCALE)
    loop = "{ for (int64_t i = 0; i < N; i++) y[i] = factor * x[i]; }"
    plugin.op("scale", launches.SCALE_SIGNATURE, cpu=loop, cuda=launches.SCALE_LAUNCH)
    path = plugin.build(tmp_path)
    op = pyffiops.register(path).scale
    assert (path.name, op(np.ones(2, "float32")).tolist()) == ("libmixed.so", [2, 2])
    op(on_gpu(129))
    assert [each.grid for each in driver.launches] == [(2, 1, 1)]


def test_a_pickle_carries_the_plugin(axpy, tmp_path):
    path = shutil.copy(axpy.library.__file__, tmp_path / "libmoved.pfo")
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(pyffiops.register(path).op))
    Path(path).unlink()
    code = """
    import pickle
    x = pyffiops.to_device(np.ones(7, "float32"))
    op = pickle.load(open(sys.argv[1], "rb"))
    print(op(x, x).shape, "pyffiops.devices.cuda.nvrtc" in sys.modules)
    """
    assert run_python(code, tmp_path / "op.pickle") == "(7,) False"


def test_the_file_of_release_0_2_still_launches(driver):
    library = pyffiops.register(Path(__file__).parents[3] / "released/files/liblaunches.pfo")
    x, seen = on_gpu((3, 100)), driver.expect("P4q P i", "P f P i")
    y = library.row_sums(x, 0.5)
    assert seen[0].arguments[0] == (x.address, 3, 100, 100, 1)
    assert (seen[0].grid, seen[0].block, seen[0].shared) == ((3, 1, 1), (128, 1, 1), 512)
    assert seen[1].arguments == [seen[0].arguments[1], 0.5, y.address, 3]


def command(*arguments):
    line = [sys.executable, "-m", "pyffiops", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False).stdout


@pytest.mark.slow
def test_check_launches_the_kernels(axpy):
    report = command("check", axpy.library.__file__)
    assert "FAILED op [cuda T=bfloat16] unwritten output" in report  # since nothing really runs


@pytest.mark.slow
def test_an_exported_library_launches(driver, axpy, tmp_path):
    assert "C: op" in command("export", axpy.library.__file__, "-o", tmp_path)
    exported, seen = ctypes.CDLL(str(tmp_path / "libmine_ops.so")), driver.expect("P P f P q")
    x, result = np.zeros(300, "float32"), np.zeros(300, "float32")
    owners = lent(x), lent(result)
    given, out = (ctypes.pointer(each.managed.tensor) for each in owners)
    assert exported.mine_ops_op(given, given, ctypes.c_double(0.5), ctypes.byref(out), None) == 0
    assert seen[0].arguments == [address(x), address(x), 0.5, address(result), 300]
    assert (seen[0].grid, seen[0].code) == ((2, 1, 1), "sm_90")
