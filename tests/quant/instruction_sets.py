"""libquant's instruction sets on this kind of CPU, fastest first, with the features of each."""

import ctypes
import platform
import sys

from numpy._core._multiarray_umath import __cpu_features__

X86 = {
    "amx": ["AVX512_SPR"],
    "avx512_bf16": ["AVX512_CLX", "AVX512BF16"],
    "avx512": ["AVX512_CLX"],
    "avx2": ["AVX2", "FMA3", "F16C"],
}
ARM = {"neon_i8mm": ["ASIMDDP", "I8MM"], "neon_dotprod": ["ASIMDDP"], "neon": []}
FEATURES = {**(ARM if platform.machine().lower() in ("aarch64", "arm64") else X86), "portable": []}


def has_i8mm():
    """NumPy names the other features, but not this one."""
    if sys.platform == "win32":
        return ctypes.windll.kernel32.IsProcessorFeaturePresent(66)
    if sys.platform == "darwin":
        found, size = ctypes.c_int(), ctypes.c_size_t(4)
        name, places = b"hw.optional.arm.FEAT_I8MM", map(ctypes.byref, (found, size))
        ctypes.CDLL(None).sysctlbyname(name, *places, None, ctypes.c_size_t())
        return found.value
    return ctypes.CDLL(None).getauxval(ctypes.c_ulong(26)) & 1 << 13  # AT_HWCAP2


def is_supported(name):
    return all(has_i8mm() if f == "I8MM" else __cpu_features__.get(f) for f in FEATURES[name])
