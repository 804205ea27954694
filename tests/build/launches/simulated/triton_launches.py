"""What launches of Triton's kernels give the driver. test_simulated.py runs this file."""

import ctypes
import re

import numpy as np
import pytest
from support import triton_kernels
from support.launches import plugin_of
from support.producers import Forged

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


def test_a_large_seed_leaves_the_other_integers_narrow(driver):
    signature, launch = (
        "(factor: int, seed: int) -> (y: int64[1])",
        "hashed<<<1>>>(y, factor, seed)",
    )
    op = plugin_of(triton_kernels.hashed, signature, launch, cuda_archs="8.0+PTX").load().op
    seen = driver.expect("P i q")
    op(12345, 2**40 + 1, like=on_gpu(1))
    assert seen[0].arguments[1:] == [12345, 2**40 + 1]
    assert re.search(r"32 hashed_param_1,\s*.param .\w64 hashed_param_2", seen[0].ptx)
