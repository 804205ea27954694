"""Programs in C, C++ and Rust, which use exported libraries from folders that were moved."""

import contextlib
import runpy
import shutil
from pathlib import Path

import pytest
from export.driving import every_call
from export.exporting import build_program, export_moved, run_program
from export.replaying import replay
from support.building import PLUGINS, WARNINGS, compile_files, compile_text, run_tool
from support.pages import ROOT

import pyffiops

pytestmark = pytest.mark.posix

HERE = Path(__file__).parent
EXAMPLES = ("gsl", "searching", "special", "training", "zstd")


@pytest.fixture(scope="module")
def text(built):
    return compile_files(built / "libtext.so", PLUGINS / "text.cpp", "-std=c++17")


@pytest.mark.parametrize("plugin", ["language", "wide", "forms"])
def test_generated_calls_agree_with_python(plugin, request, deploy, tmp_path):
    library = request.getfixturevalue(plugin)
    valid, invalid = replay(deploy(library), every_call(library, 24), tmp_path)
    assert valid > 100 and invalid > 15


def test_a_program_uses_several_libraries_from_several_threads(
    language, wide, text, deploy, tmp_path
):
    folders = list(map(deploy, (language, wide, text)))
    program = build_program(tmp_path / "program", HERE / "program.c", folders, "-pedantic")
    assert run_program(program) == "done\n"


def build_example(name, folder):
    with contextlib.chdir(ROOT / "examples" / name):
        return runpy.run_path("build_cffi.py")["plugin"].build(folder)


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_programs_are_clean_under_sanitizers(sanitizer, tmp_path, monkeypatch):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g1", "-O1"]
    monkeypatch.setenv("PYFFIOPS_CUDA", "0")
    for variable in ("CFLAGS", "CXXFLAGS"):
        monkeypatch.setenv(variable, " ".join(flags))
    plugins = {name: build_example(name, tmp_path / name) for name in EXAMPLES}
    for name in ("language", "wide", "text"):
        source = PLUGINS / f"{name}.cpp"
        plugins[name] = compile_files(
            tmp_path / f"lib{name}.so", source, "-std=c++17", *flags, "-O0"
        )
    folders = [
        export_moved(tmp_path / name, p) for name, p in {**plugins, "quant": "quant"}.items()
    ]
    shutil.copy(HERE / "program.c", tmp_path / "program.cpp")
    for source in (HERE / "program.c", tmp_path / "program.cpp", HERE / "examples.cpp"):
        program = build_program(tmp_path / "program", source, folders, *flags)
        # ThreadSanitizer cannot start where addresses are randomized more than it expects.
        assert run_program("setarch", "-R", program, PYFFIOPS_NUM_THREADS="3") == "done\n"
    if sanitizer != "thread":
        valid, invalid = replay(
            folders[-1], every_call(pyffiops.register("quant"), 24), tmp_path, *flags
        )
        assert valid > 1000 and invalid > 300


@pytest.mark.slow
@pytest.mark.parametrize("name", ["arrayops", "searching", "special", "training"])
def test_the_examples_agree_with_python(name, deploy, tmp_path, monkeypatch):
    monkeypatch.setenv("PYFFIOPS_CUDA", "0")
    library = pyffiops.register(build_example(name, tmp_path))
    valid, invalid = replay(deploy(library), every_call(library, 45), tmp_path)
    assert valid > 30 and invalid > 5


AWKWARD = r"""
#include <pyffiops.h>
PFO_PLUGIN(awkward, "1 */ \"x\" \\");
static int subtract(const PfoCall *call) {
    *(int64_t *)pfo_data(call, 6) = pfo_int(call, 0) - pfo_int(call, 1);
    return PFO_OK;
}
#define ARGUMENTS "(new: int, new_: int, I: int, größe: int, int64_t: int, self: str = '*/ \\\\')"
PFO_OP(delete, ARGUMENTS " -> (type: int) where self != '\"); abort(); /*??/'",
       "Ends */ a comment, /* opens one,\r\n#error and joins a line \\\nor two ?\?/");
PFO_KERNEL(delete, cpu, "", subtract);
PFO_OP(error, ARGUMENTS " -> (NULL: int)");
PFO_KERNEL(error, cpu, "", subtract);
PFO_OP(maß, ARGUMENTS " -> (errno: int)");
PFO_KERNEL(maß, cpu, "", subtract);
""".replace("??/'", "?\\?/'")

USES_AWKWARD = r"""
#include <complex.h>
#include <errno.h>
#include <stdio.h>
#include "awkward_ops.h"
int main(void) {
    int64_t a, b, c;
    if (awkward_ops_delete(5, 3, 0, 0, 0, "", &a, NULL, NULL) ||
        awkward_ops_error_(7, 3, 0, 0, 0, "", &b, NULL, NULL) ||
        awkward_ops_maudf(9, 3, 0, 0, 0, "", &c, NULL, NULL))
        return 1;
    int status = awkward_ops_delete(5, 3, 0, 0, 0, "\"); abort(); /*?\?/", &a, NULL, NULL);
    printf("%d %d %d %d\n", (int)a, (int)b, (int)c, status);
}
"""


@pytest.fixture(scope="module")
def awkward(built, deploy):
    return deploy(compile_text(built / "libawkward.so", AWKWARD, *WARNINGS))


def test_any_name_and_any_text_compile(awkward, tmp_path):
    program = build_program(tmp_path / "program", USES_AWKWARD, [awkward], "-trigraphs")
    assert run_program(program) == "2 4 6 2\n"
    run_tool(
        "g++", "-std=c++20", "-fsyntax-only", "-pedantic", *WARNINGS, awkward / "awkward_ops.h"
    )


RUST = """
#[path = "AWKWARD/awkward_ops.rs"] mod awkward;
#[path = "WIDE/wide_ops.rs"] mod wide;
use std::{ffi::CStr, ptr::{null, null_mut}};
use wide::*;

fn main() { unsafe {
    let (mut data, mut size) = ([0f32, 5.0, 7.0], 3i64);
    let x = DLTensor {
        data: data.as_mut_ptr().cast(), device: DLDevice { device_type: kDLCPU, device_id: 0 },
        ndim: 1, dtype: DLDataType { code: kDLFloat, bits: 32, lanes: 1 },
        shape: &mut size, strides: null_mut(), byte_offset: 0,
    };
    let (mut bag, mut items) = (null_mut(), null_mut());
    assert_eq!(wide_ops_bag(&x, c"".as_ptr(), &mut bag, null_mut()), PFO_STATUS_OK);
    assert_eq!(wide_ops_items(bag, 0, &mut items, null(), null_mut()), PFO_STATUS_OK);
    println!("{:?}", std::slice::from_raw_parts((*items).data.cast::<f32>(), 3));
    wide_ops_free_tensor(items, null_mut());
    wide_ops_free_object(bag.cast());

    let (mut count, mut imag, mut is_max) = (0, 0.0, false);
    for mode in [c"max", c"min"] {
        let status = wide_ops_options(
            &4, mode.as_ptr(), PfoInts { items: [1, 2].as_ptr(), count: 2 },
            PfoComplex { real: 0.0, imag: 1.5 }, PfoBytes { items: c"abc".as_ptr(), count: 3 },
            null(), &mut count, &mut imag, &mut is_max, null(), null_mut());
        println!("{status} {count} {imag} {is_max}");
    }
    println!("{}", CStr::from_ptr(wide_ops_error()).to_str().unwrap());
    assert_eq!(awkward::awkward_ops_format(), 1);
} }
"""


@pytest.mark.slow
def test_rust(wide, awkward, deploy, tmp_path):
    folders = {"AWKWARD": awkward, "WIDE": deploy(wide)}
    source, options = RUST, []
    for name, folder in folders.items():
        source = source.replace(f'"{name}/', f'"{folder}/')
        options += ["-L", folder, "-C", f"link-arg=-Wl,-rpath,{folder}"]
    (tmp_path / "main.rs").write_text(source)
    run_tool(
        "rustc",
        "--edition=2021",
        "-Dwarnings",
        *options,
        tmp_path / "main.rs",
        "-o",
        tmp_path / "main",
    )
    assert run_program(tmp_path / "main").splitlines() == [
        "[0.0, 5.0, 7.0]",
        "0 4239 1.5 true",
        "2 4239 1.5 true",
        'wide.options(): mode is "min", which is none of its choices.',
    ]
