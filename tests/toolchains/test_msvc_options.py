"""What MSVC is given for gcc's options. Expected values are from Microsoft's reference."""

import importlib.util
import sysconfig

import pytest

from pyffiops import BuildError
from pyffiops.toolchains import msvc_flags


def added(*flags, language="c++"):
    always = msvc_flags.for_compiler([], language, "msvc")
    return [flag for flag in msvc_flags.for_compiler(flags, language, "msvc") if flag not in always]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-mavx512f -mfma -mavx", "/arch:AVX512"),
        ("-march=x86-64-v3 -mavx", "/arch:AVX2"),
        ("-mavx512f /arch:AVX", "/arch:AVX512 /arch:AVX"),
        ("-fpack-struct", "/Zp1"),
        ("-fpack-struct=4", "/Zp4"),
        ("-Wp,-DA=1,-Iinc -Wno-unused", "-DA=1 /Iinc"),
        ("-fno-math-errno -funroll-loops -ffile-prefix-map=a=b -march=native", ""),
        ("-fp:strict -favor:AMD64", "-fp:strict -favor:AMD64"),
    ],
)
def test_translations(flags, expected):
    assert added(*flags.split()) == expected.split()


@pytest.mark.parametrize("flag", ["-fshort-enums", "-fwrapv", "-mno-ms-bitfields", "-fshort-wchar"])
def test_an_option_that_could_change_the_meaning_is_refused(flag):
    with pytest.raises(BuildError, match=f"no option like {flag}"):
        added(flag)


def test_only_cxx_files_see_the_true_value_of_cplusplus():
    for language in ("c", "c++", "cuda"):
        flags = msvc_flags.for_compiler([], language, "msvc")
        assert ("/Zc:__cplusplus" in flags) == (language == "c++")


@pytest.mark.parametrize("free_threaded", [0, 1])
def test_sources_are_told_of_a_free_threaded_python(monkeypatch, free_threaded):
    spec = importlib.util.find_spec("pyffiops.platforms.windows.linker")
    linker = importlib.util.module_from_spec(spec)
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": free_threaded}.get)
    spec.loader.exec_module(linker)
    assert linker.COMPILE_FLAGS.count("-DPy_GIL_DISABLED=1") == free_threaded
