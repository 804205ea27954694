"""Each planted bug is named by its array and index, or by its file and line."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.building import NUMBER, compile_text

import pyffiops
from pyffiops.build import Plugin
from pyffiops.testing import CheckError, check, compute_sanitizer

pytestmark = pytest.mark.posix
CPU, GPU = (Path(__file__).with_name(name) for name in ("bugs.cpp", "bugs.cu"))

# op: the kind of fault, and words of the message. LINE stands for the place of the bug.
IN_DEBUG_MODE = {
    "off_by_one": ("error", r"x\[1\] is out of bounds.*LINE"),
    "swapped_index": ("error", r"index 1 is out of bounds for axis . of y.*LINE"),
    "wrong_axis": ("error", "x has no axis 1.*LINE"),
    "small_scratch": ("error", "at byte 1 of scratch memory that has 1 bytes"),
    "unzeroed_scratch": ("unwritten scratch", r"y\[0\] depends on scratch"),
    "short_vector": ("crash", "Abort.*LINE"),
    "ragged_tail": ("write out of bounds", "element 1, past the end of y.*LINE"),
    "absent_bias": ("crash", "Segmentation fault.*LINE"),
    "exclusive_sum": ("wrong result", r"y\[0\] is 0.0, but the reference gives"),
}
WITH_ASAN = {
    "use_after_free": ("use after free", r"a read of 4 bytes \(at LINE, freed at \S*bugs.cpp"),
    "small_local": ("write out of bounds", "stack-buffer-overflow.*LINE"),
    "small_scratch": ("write out of bounds", "heap-buffer-overflow.*LINE"),
    "ragged_tail": ("read out of bounds", "outside an array of the call.*LINE"),
    "absent_bias": IN_DEBUG_MODE["absent_bias"],
}
ON_GPU = {
    "off_by_one": IN_DEBUG_MODE["off_by_one"],
    "swapped_index": IN_DEBUG_MODE["swapped_index"],
    "wrong_axis": ("error", "x has no axis 2.*LINE"),
    "small_scratch": IN_DEBUG_MODE["small_scratch"],
    "no_bounds_test": ("write out of bounds", "element 1, past the end of y"),
    "one_block": ("unwritten output", r"does not write y\[128\]"),
}
WITH_COMPUTE_SANITIZER = {
    "use_after_free": ("write out of bounds", "memcheck.*LINE"),
    "no_bounds_test": ("write out of bounds", "memcheck.*LINE"),
    "missing_barrier": ("race", "racecheck.*no barrier.*LINE"),
    "small_shared": ("write out of bounds", "__shared__.*LINE"),
    "misaligned": ("crash", "misaligned.*LINE"),
}


def failing(library, **options):
    with pytest.raises(CheckError) as caught:
        check(library, **options)
    return caught.value.report


def require_named(report, source, bugs):
    lines = source.read_text().splitlines()
    for op, (kind, words) in bugs.items():
        number = next((n for n, x in enumerate(lines, 1) if re.search(rf"; // .*\b{op}\b", x)), 0)
        pattern = words.replace("LINE", rf"\S*{source.name}:{number}\b")
        found = [each.message for each in report.findings if (each.op, each.kind) == (op, kind)]
        assert any(re.search(pattern, message) for message in found), f"{op}\n{report}"
    assert report.passed == ["sound"], str(report)


def test_check_builds_sources_in_debug_mode_and_names_each_bug():
    reference = dict.fromkeys(("exclusive_sum", "sound"), np.cumsum)
    report = failing(CPU, ops=[*IN_DEBUG_MODE, "sound"], calls=6, reference=reference)
    require_named(report, CPU, IN_DEBUG_MODE)


def test_sanitize_names_the_bugs_in_raw_memory():
    require_named(failing(CPU, ops=[*WITH_ASAN, "sound"], calls=8, sanitize=True), CPU, WITH_ASAN)


def test_without_debugging_information_a_crash_names_its_function(tmp_path):
    text = "#include <pyffiops.h>\n" + NUMBER.replace("= NUMBER", "= *(volatile int *)8")
    report = failing(compile_text(tmp_path / "libbare.so", text), calls=1, sanitize=True)
    assert "(in number; build it with debug=True" in report.findings[0].message
    assert "AddressSanitizer" in "".join(report.skipped)


def test_a_hang_names_its_line(tmp_path):
    text = NUMBER.replace("*(int64_t *)pfo_data(call, 0) = NUMBER", "for (;;)")
    report = failing(compile_text(tmp_path / "libhangs.so", text, "-g"), calls=1, timeout=0.3)
    assert re.search(r"does not return .*libhangs.c:4\)", report.findings[0].message)


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="needs a process with no sanitizer")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_sanitized_library_is_checked_and_register_says_how_to_load_it(
    tmp_path, monkeypatch, compiler
):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", compiler)
    source = tmp_path / "ops.c"
    source.write_text(
        NUMBER.replace("call, 0) = NUMBER", "call, 0) = ((char *)pfo_data(call, 0))[8]")
    )
    try:
        path = Plugin("ops", [source], extra_cflags="-fsanitize=address").build(tmp_path)
    except pyffiops.BuildError as error:
        if "asan" not in str(error):
            raise
        pytest.skip(f"needs {compiler}'s sanitizers")
    assert re.search(r"reads 1 bytes .*ops.c:4\)", failing(path, calls=1).findings[0].message)
    with pytest.raises(pyffiops.LoadError, match="AddressSanitizer") as caught:
        pyffiops.register(path)
    settings = dict(re.findall(r"(\w+)=(\S+)", str(caught.value)))
    code = "import sys, pyffiops; pyffiops.register(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, path], env=os.environ | settings, check=True)


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="needs a process with no sanitizer")
def test_only_the_wrapped_library_may_be_sanitized(tmp_path):
    text = "int second(const int *x) { return x[1]; }"
    wrapped = compile_text(
        tmp_path / "libsecond.so", text, "-g", "-fsanitize=address", hidden=False
    )
    plugin = Plugin("wrapper", objects=[wrapped])
    plugin.cdef("int second(const int *x);")
    plugin.op("second", "(x: int32[1]) -> (y: int)", cpu="y = second(x)")
    path = plugin.build(tmp_path / "out")
    with pytest.raises(pyffiops.LoadError, match="libsecond.so, which .* AddressSanitizer"):
        pyffiops.register(path)
    assert "libsecond.c:1)" in failing(path, calls=1).findings[0].message


def test_findings_reach_a_pipe_before_the_check_ends(tmp_path):
    """The second op waits for a file, which is made only once the first finding has been read."""
    text = f"""
    #include <pyffiops.h>
    #include <unistd.h>
    static int fails(const PfoCall *call) {{ return PFO_RUNTIME_ERROR; }}
    static int waits(const PfoCall *call) {{
        while (access("{tmp_path}/go", F_OK)) usleep(1000);
        return PFO_OK;
    }}
    PFO_OP(a, "(x: float32[N])"); PFO_KERNEL(a, cpu, "", fails);
    PFO_OP(b, "(x: float32[N])"); PFO_KERNEL(b, cpu, "", waits);
    """
    path = compile_text(tmp_path / "libtwo.so", text)
    command = [sys.executable, "-m", "pyffiops", "check", path, "--calls", "2"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert run.stdout.readline().startswith("FAILED a [cpu] error")
        (tmp_path / "go").touch()
        rest, progress = run.stdout.read(), run.stderr.read()
    assert rest.splitlines()[1:] == [
        "passed b",
        "two: 1 passed, 1 failed, 0 unchecked (4 calls, seed 0)",
    ]
    assert progress.splitlines() == ["checking a (1 of 2)", "checking b (2 of 2)"]


@pytest.mark.parametrize(
    "output",
    [
        "",
        "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n",
        "========= Error: Device not supported\npyffiops: done\n========= ERROR SUMMARY: 1 error\n",
    ],
)
def test_a_sanitizer_that_did_not_work_is_no_pass(output):
    with pytest.raises(compute_sanitizer.SanitizerError):
        compute_sanitizer.read("memcheck", output)


def test_a_report_of_compute_sanitizer_is_put_down_to_its_call():
    output = """========= COMPUTE-SANITIZER
pyffiops: call 0
pyffiops: call 1
========= Error: Race reported between Write access at f(float *)+0x5a0 in ops.cu:69
=========     and Read access at f(float *)+0x760 in ops.cu:70 [20 hazards]
pyffiops: call 2
pyffiops: done
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
    at, (kind, message) = compute_sanitizer.read("racecheck", output)
    assert (at, kind, message.partition(" (")[2]) == (1, "race", "at ops.cu:69 and ops.cu:70)")
    output = "pyffiops: call 4\npyffiops: spoilt: 4 misaligned\n========= ERROR SUMMARY: 0 errors\n"
    assert compute_sanitizer.read("synccheck", output)[0] == 4


@pytest.mark.gpu
def test_each_bug_on_the_gpu_is_named():
    require_named(failing(GPU, ops=[*ON_GPU, "sound"], calls=10), GPU, ON_GPU)


@pytest.mark.gpu
def test_compute_sanitizer_names_the_rest():
    if not compute_sanitizer.locate():
        pytest.skip("needs compute-sanitizer")
    ops = [*WITH_COMPUTE_SANITIZER, "sound"]
    report = failing(GPU, ops=ops, values={"N": [5]}, calls=1, sanitize=True)
    if "not supported" in report.unchecked.get("sound", ""):
        pytest.skip(report.unchecked["sound"])
    require_named(report, GPU, WITH_COMPUTE_SANITIZER)


@pytest.mark.gpu
def test_a_plugin_of_launches_is_sanitized_too(tmp_path):
    source = tmp_path / "fill.cu"
    source.write_text("__global__ void fill(const float *x, float *y) {\n y[threadIdx.x] = 1;\n}\n")
    plugin = Plugin("launched", debug=True)
    plugin.kernels(source)
    plugin.op("fill", "(x: float32[N]) -> (y: float32[N])", cuda="fill<<<1, 32>>>(x, y)")
    report = failing(plugin.build(tmp_path), values={"N": [5]}, calls=1, sanitize=True)
    if report.skipped or report.unchecked:
        pytest.skip(str(report))
    assert re.search(r"memcheck.*fill.cu:2\)", report.findings[-1].message), str(report)
