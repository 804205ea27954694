"""The narrow floats under C++'s standard library, against ml_dtypes and arithmetic."""

import math
import re
import shutil

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.building import PLUGINS, WARNINGS, compile_cuda, compile_files, compile_text

import pyffiops
from pyffiops.dtypes import DTYPES

NAMES = [name for name in DTYPES if name.endswith("float16") or "float8" in name]


@pytest.fixture(scope="module")
def narrow(built):
    flags = ("-std=c++17", "-Wpedantic", "-Wshadow", *WARNINGS)
    return pyffiops.register(compile_files(built / "libnarrow.so", PLUGINS / "narrow.cpp", *flags))


@pytest.fixture(params=NAMES)
def dtype(request):
    with np.errstate(all="ignore"):
        yield np.dtype(getattr(ml_dtypes, request.param, request.param))


def every(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def wide(values):
    return np.asarray(values).astype("float64")


def test_numeric_limits(narrow, dtype):
    info, infinity = ml_dtypes.finfo(dtype), wide(np.float32("inf").astype(dtype))
    values, numbers = narrow.limits(dtype)
    wanted = wide([info.min, info.max, info.tiny, info.smallest_subnormal, info.eps])
    assert_array_equal(wide(values), [*wanted, 0.5, infinity, np.nan, np.nan])
    lowest, largest, least = wanted[:3]
    assert numbers.tolist() == [
        info.nmant + 1,
        math.frexp(least)[1],
        math.frexp(largest)[1],
        math.floor(info.nmant * math.log10(2)),
        math.ceil(1 + (info.nmant + 1) * math.log10(2)),
        math.ceil(math.log10(least)),
        math.floor(math.log10(largest)),
        np.isinf(infinity),
        lowest < 0,
    ]


def test_neighbours_and_classes(narrow, dtype):
    x = wide(every(dtype))
    found, ordered = narrow.neighbours(every(dtype)), np.unique(x[~np.isnan(x)])
    ends = np.where(np.isinf(ordered[[0, -1]]), ordered[[0, -1]], np.nan)
    padded, place = np.r_[ends[0], ordered, ends[1], np.nan], np.searchsorted(ordered, x)
    assert_array_equal(wide(found.down), np.where(np.isnan(x), x, padded[place]))
    assert_array_equal(wide(found.up), np.where(np.isnan(x), x, padded[place + 2]))
    assert_array_equal(found.size, abs(x))
    assert_array_equal(
        found.is_normal, np.isfinite(x) & (abs(x) >= wide(ml_dtypes.finfo(dtype).tiny))
    )


def test_doubles_and_integers_are_rounded_once(narrow, dtype):
    """Just beside a tie, a float would be the tie itself."""
    values = np.unique(wide(every(dtype)))
    values = values[np.isfinite(values)]
    ties = values[1:] / 2 + values[:-1] / 2
    is_whole = (abs(ties) < 2**62) & (ties % 1 == 0) & (np.diff(values) > 2)
    for step, wanted in [(-1, values[:-1]), (1, values[1:])]:
        x, n = np.nextafter(ties, step * np.inf), ties[is_whole].astype("int64") + step
        y, scaled, whole = map(wide, narrow.convert(x, n, dtype))
        assert_array_equal(y, wanted)
        assert_array_equal(scaled, wanted)
        assert_array_equal(whole, wanted[is_whole])
    x, n = np.array([1e300, -np.inf, np.nan, 0]), np.array([-(2**63), 2**63 - 1, 0, -1, 3])
    y, _, whole = narrow.convert(x, n, dtype)
    assert_array_equal(wide(y), wide(x.astype("float32").astype(dtype)))
    assert_array_equal(wide(whole), wide(n.astype("float32").astype(dtype)))


def test_what_has_no_right_answer_does_not_compile(tmp_path):
    uses = [
        "std::fpclassify(x)",
        "std::hash<pfo::float16>()(x)",
        "std::common_type<pfo::float16, float>::type()",
        "std::numeric_limits<__half>::digits",
    ]
    lines = ["#include <pyffiops.hpp>", "#include <cmath>", "#line 1"]
    lines += [f"int use{i}(pfo::float16 x) {{ return {use}; }}" for i, use in enumerate(uses)]
    lines += ["template <> struct std::numeric_limits<__nv_bfloat16> {};  // a program's own"]
    with pytest.raises(AssertionError) as raised:
        compile_text(tmp_path / "libno.so", "\n".join(lines), "-std=c++17", suffix=".cpp")
    assert set(re.findall(r"libno.cpp:(\d+):\d+: error", str(raised.value))) == set("1234")


ON_GPU = """
#include <pyffiops.hpp>
#include <cuda/std/limits>
static_assert(cuda::std::numeric_limits<pfo::bfloat16>::lowest().bits == 0xff7f);
PFO_OP(floor_of, "(x: T[*S], t: float) -> (y: T[*S])");
template <class T> static __device__ T floor_of(T x, double t) {
    return x < 0 ? std::numeric_limits<T>::lowest() : std::nextafter(T(t), x);
}
PFO_ELEMENTWISE(floor_of, cuda, floor_of<pfo::float16>);
"""


@pytest.fixture(scope="module")
def on_gpu(built):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    (built / "narrow.cu").write_text(ON_GPU)
    return pyffiops.register(compile_cuda(built / "libnarrow_gpu.so", built / "narrow.cu"))


def test_nvcc_takes_them_in_device_code(on_gpu):
    assert [kernel.device for kernel in on_gpu.floor_of.description.kernels] == ["cuda"]


@pytest.mark.gpu
def test_on_a_gpu(on_gpu):
    x = pyffiops.to_device(np.float16([-1, 2]), "cuda")
    assert on_gpu.floor_of(x, 1 + 2**-11 + 2**-40).numpy().tolist() == [-65504, 1 + 2**-9]
