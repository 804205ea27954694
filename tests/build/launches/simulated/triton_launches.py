"""What launches of Triton's kernels give the driver. test_simulated.py runs this file."""

import ctypes
import itertools
import re

import numpy as np
import pytest
from support import triton_kernels
from support.launches import plugin_of
from support.producers import Forged
from triton.runtime.jit import mangle_type

import pyffiops

ADD = "(x: float32[N], y: float32[N]) -> (result: float32[N])"


def on_gpu(shape, dtype="float32", device=0):
    return pyffiops.to_device(np.zeros(shape, dtype), device)


def shifted(array, elements=0, **layout):
    """Return a view of a simulated GPU's array, whose memory is the host's."""
    memory = (ctypes.c_float * 8).from_address(array.address + 4 * elements)
    return Forged(np.frombuffer(memory, "float32"), device_type=2, **layout)


def test_only_calls_that_keep_its_promises_get_the_specialised_code(driver):
    launch = "add<<<cdiv(N, 1024)>>>(x, y, result, N, BLOCK=1024, num_warps=2)"
    op = plugin_of(triton_kernels.add, ADD, launch, cuda_archs="8.0+PTX").load().op
    x, seen = on_gpu(4096), driver.expect("P P P i P P")
    result = op(x, x)
    assert seen[0].arguments == [x.address, x.address, result.address, 4096, 0, 0]
    assert (seen[0].grid, seen[0].block, seen[0].code) == ((4, 1, 1), (64, 1, 1), "ptx")
    aligned, misaligned = (shifted(x, at, shape=(2048,)) for at in (4, 1))
    op(aligned, aligned), op(aligned, misaligned), op(on_gpu(1000), on_gpu(1000))
    op(aligned, aligned, out=shifted(on_gpu(4096), 1, shape=(2048,)))
    assert ["global.v4" in each.ptx for each in seen] == [True, True, False, False, False]

    large, seen = shifted(x, shape=(2**31 + 16,)), driver.expect("P P P q")
    far = Forged(np.zeros(1, "float32"), device_type=2, shape=(2**31 + 16,), byte_offset=2**40)
    op(large, large, out=far)
    assert seen[0].arguments[3] == 2**31 + 16
    assert ".u64 add_param_3" in seen[0].ptx or ".b64 add_param_3" in seen[0].ptx


def test_constants_options_and_absent_arrays(driver):
    signature = """(x: Strided[T[N]], bias: T[N] | None, factor: float, how: Literal["+", "-"])
                   -> (y: T[N]) where N == 64"""
    launch = """affine<<<1>>>(x, bias, factor, y, stride(x, 0), N, how == '-', T,
                              num_warps=1 if bias is None else 2)"""
    op = (
        plugin_of(triton_kernels.affine, signature, {"T=float64": launch}, cuda_archs="8.0+PTX")
        .load()
        .op
    )
    x, seen = on_gpu(64, "float64"), driver.expect("P d P", "P P d P", "P d P i")
    results = op(x, None, 0.1, "+"), op(x, x, 0.1, "-")
    assert seen[0].arguments == [x.address, 0.1, results[0].address]
    assert seen[1].arguments == [x.address, x.address, 0.1, results[1].address]
    assert [each.block[0] for each in seen] == [32, 64]
    op(Forged(np.zeros(192), device_type=2, shape=(64,), strides=(3,), bits=64), None, 0.1, "+")
    assert seen[2].arguments[3] == 3


def test_workspace_and_clusters(driver):
    signature = "(x: float32[M, 64]) -> (y: float32[M, 64])"
    launch = "by_descriptor<<<cdiv(M, 32)>>>(x, y, M, 32)"
    op = plugin_of(triton_kernels.by_descriptor, signature, launch, cuda_archs="9.0").load().op
    seen = driver.expect("P P i P P")
    op(on_gpu((100, 64)))
    assert seen[0].arguments[3] % 256 == 0 < seen[0].arguments[3] and seen[0].shared >= 32 * 64 * 4
    assert "capturable" not in op.description.traits
    with pytest.raises(pyffiops.KernelError, match="no code for this GPU.* has code for 9.0a"):
        op(on_gpu((100, 64), device=1))

    launch = "add<<<cdiv(N, 256)>>>(x, y, result, N, num_ctas=2, launch_cooperative_grid=True)"
    op, seen = (
        plugin_of(triton_kernels.add, ADD, launch, cuda_archs="9.0").load().op,
        driver.expect(),
    )
    op(on_gpu(700), on_gpu(700))
    assert (seen[0].grid, seen[0].cluster, seen[0].is_cooperative) == ((6, 1, 1), 2, True)


def test_annotations_defaults_and_functions_as_constants(driver):
    launch = "annotated<<<1>>>(x, y, 1, N, 0.5, N > 3, F=doubled, SUM=tl.float32)"
    kernels = [triton_kernels.annotated, triton_kernels.doubled]
    op = (
        plugin_of(kernels, "(x: float32[N]) -> (y: float32[1])", launch, cuda_archs="9.0").load().op
    )
    seen = driver.expect("P P i q e ? i")
    op(on_gpu(5))
    assert seen[0].arguments[2:] == [1, 5, 0.5, True, 3]


def test_num_warps_may_be_an_argument_too_and_true_stays_a_bool(driver):
    launch = "count_warps<<<1>>>(y, 1, True, num_warps=8)"
    plugin = plugin_of(triton_kernels.count_warps, "() -> (y: int32[1])", launch, cuda_archs="9.0")
    seen = driver.expect("P ?")
    plugin.load().op(like=on_gpu(1))
    assert (seen[0].block, seen[0].arguments[1]) == ((256, 1, 1), True)


def test_a_descriptors_address_and_strides_are_checked(driver):
    signature, launch = "(x: float32[M, N]) -> (y: float32[1])", "corner<<<1>>>(x, y, M, N)"
    op = plugin_of(triton_kernels.corner, signature, launch, cuda_archs="9.0").load().op
    op(on_gpu((9, 32))), op(on_gpu((9, 36)))
    with pytest.raises(ValueError, match="N is 34, but as the stride .* a multiple of 4"):
        op(on_gpu((9, 34)))
    x = on_gpu(100)
    with pytest.raises(ValueError, match="x must be aligned to 16 bytes"):
        op(shifted(x, 1, shape=(8, 8)))
    assert len(driver.launches) == 2


def test_a_stride_that_the_kernel_computes_is_checked(driver):
    signature = "(x: float32[8, H, D]) -> (y: float32[1])"
    given = triton_kernels.heads, signature
    op = plugin_of(*given, "heads<<<1>>>(x, y, H, D, False)", cuda_archs="9.0").load().op
    op(on_gpu((8, 2, 6)))
    with pytest.raises(ValueError, match=r"H \* D is 18, but as the stride .* a multiple of 4"):
        op(on_gpu((8, 3, 6)))
    assert len(driver.launches) == 1
    with pytest.raises(pyffiops.BuildError, match="stride .* does not follow from the arguments"):
        plugin_of(*given, "heads<<<1>>>(x, y, H, D, True)", cuda_archs="9.0").load()


def test_only_a_keyword_sets_an_option_as_in_tritons_jit(driver):
    kernels = [triton_kernels.count_warps, triton_kernels.plain_warps]
    launch = "count_warps<<<1>>>(y, 1, True, 8); plain_warps<<<1>>>(y, 8);"
    launch += "plain_warps<<<1>>>(y, num_warps=8)"
    plugin_of(kernels, "() -> (y: int32[1])", launch, cuda_archs="9.0").load().op(like=on_gpu(1))
    assert [each.block[0] for each in driver.launches] == [128, 128, 256]


def widths(launch):
    return re.findall(r"\.param \.\w(\d+) mixed_param_[1-4]", launch.ptx)


def test_each_integer_has_the_width_that_tritons_jit_gives_it(driver):
    signature, launch = "(a: int, ks: list[int]) -> (y: int64[1])", "mixed<<<1>>>(y, a, {}, 7)"
    given = triton_kernels.mixed, signature, launch.format("ks[0], a + ks[1]")
    op = plugin_of(*given, cuda_archs="8.0+PTX").load().op
    for a, b, c in itertools.product((2**31 - 1, 2**31), (-(2**31), -(2**31) - 1), (5, 2**40)):
        op(a, [b, c - a], like=on_gpu(1))
        assert widths(driver.launches[-1]) == [mangle_type(each)[1:] for each in (a, b, c, 7)]


def test_widths_that_were_not_compiled_are_refused(driver):
    signature = "(a: int, b: int, c: int, d: int) -> (y: int64[1])"
    given = triton_kernels.mixed, signature, "mixed<<<1>>>(y, a, b, c, d)"
    op = plugin_of(*given, cuda_archs="8.0+PTX").load().op
    op(2, 2, 2**40, 2, like=on_gpu(1))
    with pytest.raises(ValueError, match="does not fit .* Annotate it as tl.int64"):
        op(2**40, 2, 2**40, 2, like=on_gpu(1))
    assert list(map(widths, driver.launches)) == [["32", "32", "64", "32"]]


def test_a_large_array_does_not_change_what_wraps(driver):
    large = shifted(on_gpu(8), shape=(2**16, 2**16))
    given = triton_kernels.mixed, "(y: Mut[float32[M, N]], a: int) -> ()"
    plugin_of(*given, "mixed<<<1>>>(y, a, 3, 5, 7)", cuda_archs="8.0+PTX").load().op(large, 9)
    op = plugin_of(*given, "mixed<<<1>>>(y, N, 3, 5, 7)", cuda_archs="8.0+PTX").load().op
    with pytest.raises(ValueError, match="may give other values, if its sizes have 64 bits"):
        op(large, 9)
    assert list(map(widths, driver.launches)) == [["32"] * 4]
