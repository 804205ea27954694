"""The binary contract: these numbers hold in every release."""

import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.building import (
    NUMBER,
    PLUGINS,
    WARNINGS,
    compile_cuda,
    compile_files,
    compile_text,
    run_tool,
)
from support.pages import ROOT

import pyffiops
from pyffiops.arrays import views
from pyffiops.calling import plan
from pyffiops.devices import DEVICES
from pyffiops.dtypes import DTYPES

LAYOUTS = {
    "PfoValue": (
        64,
        "size 0 kind 4 data 8 count 16 shape 24 strides 32 ndim 40 dtype 44 scalar 48 offset 56",
    ),
    "PfoHost": (
        112,
        "size 0 abi_version 4 fail 8 parallel_for 16 num_threads 24 scratch 32 axis 40 set_dim 48 "
        "allocate 56 set_object 64 for_each_run 72 for_each_piece 80 set_bytes 88 debug 96 "
        "bad_index 104",
    ),
    "PfoBadIndex": (304, "size 0 kind 4 value 8 index 16 low 24 high 32 axis 40 line 44 file 48"),
    "PfoCall": (40, "size 0 slot_count 4 slots 8 host 16 stream 24 device 32 device_index 36"),
    "PfoDeviceTable": (
        168,
        "size 0 dlpack_type 4 flags 8 count 16 open 24 explain 32 allocate 40 free 48 copy 56 "
        "synchronize 64 order 72 enter 80 leave 88 record 96 wait 104 query 112 destroy 120 "
        "is_capturing 128 gather 136 locate 144 zero 152 parent 160",
    ),
    "PfoGather": (592, "target 0 source 16 count 32 ndim 40 unit 44 axes 48"),
    "PfoPiece": (1464, "width 8 groups 12 dense 16 shape 24 strides 56 data 1080 elements 1208"),
    "PfoRecord": (12, "magic 0 size 4 version 8 kind 10"),
    "PfoEntry": (32, "size 0 version 4 record 8 function 16 identity 24"),
    "PfoTable": (
        40,
        "abi_version 0 size 4 records_begin 8 records_end 16 entries_begin 24 entries_end 32",
    ),
}


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"needs {tool}")


def assert_in_c(tmp_path, preamble, facts, *flags):
    lines = [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    compile_text(tmp_path / "facts.so", "\n".join([preamble, *lines]), *flags)


def test_struct_layouts_are_pinned(tmp_path):
    facts = []
    for name, (size, fields) in LAYOUTS.items():
        facts.append(f"sizeof({name}) == {size}")
        facts += [f"offsetof({name}, {f}) == {at}" for f, at in re.findall(r"(\w+) (\d+)", fields)]
    assert_in_c(tmp_path, "#include <pyffiops/device.h>", facts)


def test_python_c_and_the_manual_agree_on_constants(tmp_path):
    facts = [f"PFO_{name.upper()} == {dtype.code}" for name, dtype in DTYPES.items()]
    facts += [f"PFO_{name.upper()} == {code}" for name, code in DEVICES.items()]
    kinds = "array int float bool str list[array] list[int] list[float] list[str]"
    assert list(map(plan.kind_code, kinds.split())) == list(range(1, 10))
    assert_in_c(tmp_path, "#include <pyffiops.h>", facts)
    header = Path(pyffiops.get_include(), "pyffiops/abi.h").read_text()
    rows = re.findall(r'X\(PFO_\w+, "(\w+)", (\d+), (\d+)\)', header)
    assert [(n, int(c), int(b)) for n, c, b in rows] == [dtype[:3] for dtype in DTYPES.values()]
    manual = (ROOT / "docs/signatures.md").read_text()
    for name, dtype in DTYPES.items():
        alone = name.removesuffix("_x2")
        assert np.dtype(getattr(ml_dtypes, alone, alone)).itemsize == dtype.itemsize
        assert f"`{name}`" in manual


def test_dlpack_layouts_match_the_header_that_torch_ships(tmp_path):
    torch = pytest.importorskip("torch")
    pairs = {
        ("DlTensor", "DLTensor"): "data device_type:device.device_type device_id:device.device_id "
        "ndim code:dtype.code bits:dtype.bits lanes:dtype.lanes shape strides byte_offset",
        ("DlLegacy", "DLManagedTensor"): "tensor:dl_tensor manager:manager_ctx deleter",
        ("DlVersioned", "struct DLManagedTensorVersioned"): "major:version.major "
        "manager:manager_ctx deleter flags tensor:dl_tensor",
        (
            "DlExchange",
            "DLPackExchangeAPI",
        ): "older:header.prev_api current_stream:current_work_stream "
        "export_tensor:managed_tensor_from_py_object_no_sync view:dltensor_from_py_object_no_sync",
    }
    facts = [f"{views.DLPACK_READ_ONLY} == DLPACK_FLAG_BITMASK_READ_ONLY"]
    facts.append(f"{views.DLPACK_COPIED} == DLPACK_FLAG_BITMASK_IS_COPIED")
    for (ours, theirs), fields in pairs.items():
        facts.append(f"sizeof({ours}) == sizeof({theirs})")
        for field in fields.split():
            own, other = field.split(":")[0], field.split(":")[-1]
            facts.append(f"offsetof({ours}, {own}) == offsetof({theirs}, {other})")
    for name, dtype in DTYPES.items():
        family = name.removesuffix("_x2") if "_" in name else name.rstrip("0123456789")
        facts.append(f"kDL{family.capitalize().replace('Uint', 'UInt')} == {dtype.dlpack_code}")
    includes = ("-I", Path(torch.__file__).parent / "include", "-I", ROOT / "pyffiops/native")
    assert_in_c(
        tmp_path, "#include <ATen/dlpack.h>\n#include <arrays/dlpack_abi.h>", facts, *includes
    )


@pytest.mark.parametrize(
    "command",
    [
        "gcc -std=c11 -Wpedantic -Wshadow -Wconversion",
        "g++ -std=c++17 -Wpedantic -xc++",
        "g++ -std=c++20 -fno-exceptions -xc++",
        "gcc -O2 -flto -Wl,--gc-sections,-z,start-stop-gc -s",
        "gcc -O2 -DPFO_NO_RETAIN -fdata-sections -Wl,--gc-sections,-z,start-stop-gc",
        pytest.param("gcc -O2 -fuse-ld=gold -Wl,--gc-sections", marks=needs("ld.gold")),
        pytest.param("clang -std=c11 -Wpedantic", marks=needs("clang")),
        pytest.param("clang++ -std=c++17 -Wpedantic -xc++", marks=needs("clang++")),
        pytest.param("clang -O2 -flto -fuse-ld=lld -Wl,--gc-sections -s", marks=needs("ld.lld")),
    ],
)
def test_a_c_plugin_survives_any_compiler_and_linker(tmp_path, plain, command):
    compiler, *flags = command.split()
    path = tmp_path / "libplain.so"
    compile_files(path, *WARNINGS, *flags, PLUGINS / "plain.c", compiler=compiler)
    run_tool("strip", path)
    library = pyffiops.register(path)
    assert library.__all__ == plain.__all__
    assert bytes(library.spell("abc")) == b"abc"
    exported = run_tool("nm", "-D", "--defined-only", path).split()[2::3]
    assert [name for name in exported if not name.startswith("_")] == ["pyffiops_op_table"]
    assert "pfo" not in run_tool("nm", "-D", "--undefined-only", path).lower()


@needs("ld.lld")
def test_typed_kernels_survive_clang_with_lto(tmp_path):
    flags = ("-std=c++17", "-O1", "-flto", "-fuse-ld=lld", "-Wl,--gc-sections", *WARNINGS)
    source = ROOT / "benchmarks/calls/ours.cpp"
    library = pyffiops.register(
        compile_files(tmp_path / "liba.so", source, *flags, compiler="clang++")
    )
    assert library.axpy(np.ones(2), np.ones(2), 2).tolist() == [3, 3]


@needs("nvcc")
def test_nvcc_compiles_both_headers_and_the_result_loads_without_a_driver(tmp_path):
    flags = ("-I", PLUGINS, "-Xlinker", "--gc-sections,-z,start-stop-gc")
    (tmp_path / "both.cu").write_text('#include "gpu.cu"\n#include "plain.c"\n')
    library = pyffiops.register(compile_cuda(tmp_path / "libboth.so", tmp_path / "both.cu", *flags))
    assert bytes(library.spell("abc")) == b"abc"
    assert [k.dtypes["T"] for k in library.reverse.description.kernels][2] == "bfloat16"


def test_declarations_and_kernels_may_stand_in_different_files(tmp_path):
    declaration, rest = NUMBER.split("static")
    (tmp_path / "a.c").write_text(declaration)
    (tmp_path / "b.cpp").write_text("#include <pyffiops.h>\nstatic" + rest)
    for order in (("a.c", "b.cpp"), ("b.cpp", "a.c")):
        sources = [tmp_path / name for name in order]
        path = compile_files(tmp_path / "libab.so", "-DNUMBER=4", *sources, compiler="g++")
        assert pyffiops.register(path).number() == 4


def test_a_plugin_written_against_version_1_without_the_headers_loads(tmp_path):
    """It has longer records and entries than ours, and a kind of record that we do not know."""
    text = r"""
    #define RECORD(name, kind, text) __attribute__((used, section("pyffiops_records"))) \
        static const struct { char m[4]; int size; short v, k; char t[sizeof text]; } name = \
        {{'P', 'F', 'O', 'R'}, 12 + sizeof text, 1, kind, text}
    RECORD(op, 2, "seven\0() -> (n: int64[()])\0doc\0more");
    RECORD(kernel, 3, "seven\0cpu\0");
    RECORD(hint, 99, "anything");
    static int run(void ****call) { *(long *)call[1][0][1] = 7; return 0; }
    __attribute__((used, section("pyffiops_entries"), aligned(8)))
    static struct { int size, v; const void *r, *f, *id, *more; } entry = {40, 1, &kernel, run};
    extern char __start_pyffiops_records[], __stop_pyffiops_records[];
    extern char __start_pyffiops_entries[], __stop_pyffiops_entries[];
    __attribute__((visibility("default"))) const struct { int v, size; void *p[4]; }
    pyffiops_op_table = {1, 40, {__start_pyffiops_records, __stop_pyffiops_records,
                                 __start_pyffiops_entries, __stop_pyffiops_entries}};
    """
    assert pyffiops.register(compile_text(tmp_path / "libold.so", text)).seven() == 7


@pytest.mark.parametrize("name", [n for n in DTYPES if n.endswith("float16") or "float8" in n])
def test_narrow_floats_convert_as_ml_dtypes_does(language, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    unsigned = f"u{dtype.itemsize}"
    every = np.arange(256**dtype.itemsize).astype(unsigned).view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype("float32")
        np.testing.assert_array_equal(language.convert(every), exact)
        finite = np.sort(exact[np.isfinite(exact)])
        ties = (finite[1:].astype("float64") / 2 + finite[:-1] / 2).astype("float32")
        noise = np.random.default_rng(0).integers(0, 2**32, 50_000, "uint32").view("float32")
        x = np.concatenate(
            [exact, ties, np.nextafter(ties, 9e99), np.nextafter(ties, -9e99), noise]
        )
        x = x.astype("float32")
        ours, theirs = language.convert(x, dtype=name), x.astype(dtype)
        known = ~np.isnan(theirs.astype("float32"))
        np.testing.assert_array_equal(~np.isnan(ours.astype("float32")), known)
    np.testing.assert_array_equal(ours.view(unsigned)[known], theirs.view(unsigned)[known])


def test_a_precheck_refuses_a_call_before_its_output_is_zeroed(tmp_path):
    text = """
    #include <pyffiops.h>
    PFO_OP(mark, "(k: int, dtype: type[T]) -> (h: Zeros[T[2]])");
    static int check(const PfoCall *call) { return pfo_int(call, 0) > 1 ? PFO_VALUE_ERROR : 0; }
    static int mark(const PfoCall *call) { ((char *)pfo_data(call, 1))[0] = 1; return PFO_OK; }
    PFO_KERNEL(mark, cpu, "T=uint8", mark);
    PFO_KERNEL(mark, cpu, "T=int8", mark);
    PFO_PRECHECK_(mark, cpu, "T=int8", check);
    """
    mark, out = pyffiops.register(compile_text(tmp_path / "libpre.so", text)).mark, np.int8([7, 7])
    with pytest.raises(ValueError, match="status 2"):
        mark(2, "int8", out=out)
    assert out.tolist() == [7, 7]
    assert mark(1, "int8", out=out).tolist() == [1, 0]
    assert mark(2, "uint8", out=np.uint8([7, 7])).tolist() == [1, 0]
