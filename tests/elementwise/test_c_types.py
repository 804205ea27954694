"""The types that a C kernel lists are the signature's, and its function's."""

import re

import pytest
from support.building import WARNINGS, compile_text

import pyffiops
from pyffiops.loading import description, records
from pyffiops.platforms.files import FileBytes, opened

LANGUAGES = {".c": ("-std=c11", "-pedantic"), ".cpp": ("-std=c++17", "-pedantic")}

# The first parameter, what the kernel lists for it, and the error if that is wrong.
CASES = [
    ("float", "PFO_IN(float)", None),
    ("float", "PFO_IN(const double)", None),
    ("float", "PFO_IN(int)", "has x as int32, but x: float needs float64 or float32"),
    ("float", "PFO_IN(int64_t)", "has x as int64"),
    ("int", "PFO_IN(long long)", None),
    ("int", "PFO_IN(double)", "has x as float64, but x: int needs int64"),
    ("int", "PFO_IN(size_t)", "has x as uint64"),
    ("bool", "PFO_IN(bool)", None),
    ("bool[*S]", "PFO_IN(uint8_t)", None),
    ("uint8[*S]", "PFO_IN(bool)", "has x as bool"),
    ("uint8[*S]", "PFO_IN(int8_t)", "has x as int8"),
    ("int32[*S]", "PFO_IN(float)", "has x as float32"),
    ("float64[*S]", "PFO_IN(float)", "has x as float32"),
    ("float64[*S]", "PFO_IN(char[8])", None),
    ("float64[*S]", "PFO_IN(char[4])", "has x as bytes of size 4"),
    ("float64[*S]", "PFO_IN(Pair)", "has x as a struct of size 8"),
    ("complex64[*S]", "PFO_IN(Pair)", None),
    ("complex64[*S]", "PFO_IN(double)", "has x as float64"),
    ("bfloat16[*S]", "PFO_IN(uint16_t)", None),
    ("float8_e5m2[*S]", "PFO_IN(uint8_t)", None),
    ("float32[*S]", "PFO_INOUT(float)", "must list x: float32[*S] with PFO_IN"),
    ("float32[*S]", "PFO_IN_CALL", "must list x: float32[*S] with PFO_IN"),
    ("Mut[float32[*S]]", "PFO_IN(float)", "with PFO_INOUT"),
    ("str", "PFO_IN(char *)", "must list x: str as PFO_IN_CALL"),
    ("float", "PFO_IN(float), PFO_IN(float)", "lists 4 types, but the signature gives it 3"),
]


@pytest.mark.parametrize("suffix", LANGUAGES)
def test_listed_types_must_be_the_signatures(tmp_path, suffix):
    source = """
        #include <pyffiops.h>
        typedef struct { float re, im; } Pair;
        static int loop(const PfoCall *call, int64_t count, void *const *data) {
            return !call + !count + !data;
        }
    """
    for index, (declared, listed, _) in enumerate(CASES):
        source += f"""
            PFO_OP(op{index}, "(x: {declared}, a: int8[*S]) -> (y: int8[*S])");
            PFO_ELEMENTWISE_LOOP(op{index}, "", loop, {listed}, PFO_IN(int8_t), PFO_OUT(int8_t));
        """
    flags = (*LANGUAGES[suffix], *WARNINGS, "-DPFO_NO_DISPATCH")
    path = str(compile_text(tmp_path / "libtypes.so", source, *flags, suffix=suffix))
    with pytest.raises(pyffiops.LoadError, match="an elementwise kernel"):
        pyffiops.register(path)
    with opened(path) as descriptor:
        data = records.read(FileBytes(descriptor), path, to_run=False)[0]
    ops = description.from_records(data, path, checked=True).ops  # each is read when it is used
    for index, (_, _, error) in enumerate(CASES):
        if error is None:
            assert len(ops[f"op{index}"].kernels) == 1
            continue
        with pytest.raises(pyffiops.LoadError, match=re.escape(error)):
            len(ops[f"op{index}"].kernels)


@pytest.mark.parametrize("suffix", LANGUAGES)
def test_listed_types_must_be_the_functions(tmp_path, suffix):
    source = """
        #include <math.h>
        #include <pyffiops.h>
        static float scale(const float x, int t) { return x * (float)t; }
        static int whole(float x) { return (int)x; }
        PFO_ELEMENTWISE_KERNEL(right, "", scale, float, float, int);
        PFO_ELEMENTWISE_KERNEL(from_libm, "", fabs, double, double);
        PFO_ELEMENTWISE_KERNEL(parameter, "", scale, float, float, double);
        PFO_ELEMENTWISE_KERNEL(result, "", whole, float, float);
    """
    with pytest.raises(AssertionError) as raised:
        compile_text(tmp_path / "libown.so", source, "-fsyntax-only", suffix=suffix)
    assert len(re.findall(r"error: .*must list the very types", str(raised.value))) == 2
    assert not re.search("right|from_libm", str(raised.value))
