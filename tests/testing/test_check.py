from pathlib import Path

import numpy as np
import pytest

import pyffiops
from pyffiops.build import Plugin
from pyffiops.cli import main
from pyffiops.testing import CheckError, check
from pyffiops.testing.cases import Case
from pyffiops.testing.comparing import disagreement
from pyffiops.testing.running import Runner

HERE = Path(__file__).parent

# op: the kind of fault, the smallest length that shows it, and words of the message
FAULTS = {
    "writes_past": ("write out of bounds", 17, "element 17, past the end of y"),
    "writes_before": ("write out of bounds", 3, "element -1, before the start of y"),
    "reads_past": ("read out of bounds", 5, "past the end of x"),
    "reads_before": ("read out of bounds", 1, "before the start of x"),
    "uses_past": ("read out of bounds", 1, "y[0] depends on bytes outside"),
    "skips_tail": ("unwritten output", 1, "does not write y[0]"),
    "accumulates": ("unwritten output", 1, "what an output held"),
    "changes_input": ("changed input", 2, "writes to x"),
    "varies": ("varying result", 1, "PFO_RANDOM"),
    "crashes": ("crash", 7, "Segmentation fault"),
    "exits": ("crash", 0, "exits with status 0"),
    "hangs": ("hang", 1, "does not return"),
    "fails": ("error", 0, "no work"),
    "assumes_alignment": ("wrong on a view", 1, "one element past an aligned address"),
    "ignores_strides": ("wrong on a view", 2, "not dense"),
    "nearly_square": ("wrong gradient", 1, "finite differences"),
    "truncates": ("wrong gradient", 1, "finite differences give 0"),
    "takes_wrong_op": ("wrong gradient", 1, "d_x[0] is"),
    "nearly_tangent": ("wrong tangent", 1, "finite differences"),
    "bent_tangent": ("wrong tangent", 1, "t_x[0] gives"),
    "modes_differ": ("wrong tangent", 1, "but its gradient op gives"),
}
GPU_FAULTS = {
    "writes_past": "write out of bounds",
    "reads_past": "read out of bounds",
    "skips_last": "unwritten output",
    "changes_input": "changed input",
    "varies": "varying result",
    "disagrees": "devices disagree",
    "crashes": "crash",
    "empty_launch": "error",
}


def failing(library, **options):
    with pytest.raises(CheckError) as caught:
        check(library, **options)
    return caught.value.report


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return Plugin("planted", [HERE / "planted.c"]).build(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def report(planted):
    return failing(planted, calls=30, timeout=2)


@pytest.mark.parametrize("op", FAULTS)
def test_a_fault_is_found_and_shrunk(report, op):
    kind, length, words = FAULTS[op]
    (finding,) = [each for each in report.findings if each.op == op]
    assert (finding.kind, finding.call) == (kind, f"{op}(x=float32[{length}])")
    assert words in finding.message
    assert finding.arguments["x"].shape == (length,)


def test_lists_and_each_dtype_are_tried(report):
    found = {each.op: each for each in reversed(report.findings)}
    assert found["overruns_item"].call == "overruns_item(xs=[float32[()], float32[()]])"
    assert "past the end of xs[1]" in found["overruns_item"].message
    assert [each.kernel for each in report.findings if each.op == "one_dtype"] == ["cpu T=int64"]


def test_each_axis_is_empty_in_turn(planted):
    (finding,) = failing(planted, ops=["needs_third_axis"], calls=8).findings
    assert finding.call == "needs_third_axis(x=float32[1, 0, 0, 0])"


def test_every_other_op_passes_or_is_unchecked(report, planted):
    assert set(report.unchecked) == {"impossible", "only_empty", "needs_word", "no_kernels"}
    assert "bad mode" in report.unchecked["needs_word"]
    others = {*FAULTS, "overruns_item", "one_dtype", "needs_third_axis", *report.unchecked}
    assert set(report.passed) == set(pyffiops.describe(planted).ops) - others


def test_given_values_make_an_op_checkable(planted):
    assert not failing(planted, ops=["sound", "needs_word"], calls=5).findings
    report = check(planted, ops=["needs_word"], values={"needs_word.mode": ["wrap"]}, calls=5)
    assert (report.passed, report.calls) == (["needs_word"], 5)


def test_a_gradient_that_was_never_compared_is_listed(report, planted):
    assert not report.skipped
    too_large = check(planted, ops=["nearly_square"], values={"N": [5000]}, calls=2)
    assert list(too_large.skipped.values()) == [["nearly_square"]]


def test_the_seed_decides_the_calls(planted):
    reports = [failing(planted, ops="nearly_square", seed=seed, calls=4) for seed in (1, 1, 2)]
    first, same, other = (report.findings[0].message for report in reports)
    assert first == same != other


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ops": ["nope"]}, "no op 'nope'"),
        ({"devices": ["tpu"]}, "no device 'tpu'"),
        ({"devices": ["rocm"]}, "cannot be checked here"),
        ({"values": {"nope": [1]}}, "no op's attribute"),
        ({"values": {"mode": "wrap"}}, "must be a list"),
        ({"values": {"N": ["many"]}}, "of its type"),
        ({"calls": 0}, "positive"),
    ],
)
def test_bad_options_are_refused(planted, options, words):
    with pytest.raises(ValueError, match=words):
        check(planted, **options)


def test_the_command_reports_by_its_status(planted, capsys):
    command = ["check", str(planted), "--calls", "4", "--op"]
    assert main([*command, "needs_word", "--value", "mode=wrap", "--value", "N=3"]) == 0
    assert "passed needs_word" in capsys.readouterr().out
    assert main([*command, "accumulates"]) == 1
    assert "\n    accumulates(x=float32[1])\n" in capsys.readouterr().out


def test_a_crash_on_loading_is_a_load_error(tmp_path):
    source = tmp_path / "ops.c"
    source.write_text(
        '#include <pyffiops.h>\n#include <stdlib.h>\nPFO_OP(op, "(x: float32[N])");\n'
        "__attribute__((constructor)) static void start(void) { abort(); }\n"
    )
    with pytest.raises(pyffiops.LoadError, match="Aborted"):
        check(Plugin("aborts", [source]).build(tmp_path))


def test_rounding_is_told_from_disagreement(planted):
    case = Case("square", "cpu", {}, {"x": (5,)}, seed=1)
    runner = Runner(pyffiops.register(planted).square, case, lambda crash: None)
    y = runner.run()["y"]
    assert disagreement(runner, {"y": y}, {"y": np.nextafter(y, np.float32(9))}) is None
    for wrong in (y[3] * 1.01 + 0.01, np.nan, np.inf):
        other = np.where(np.arange(5) == 3, np.float32(wrong), y)
        assert disagreement(runner, {"y": y}, {"y": other})[0] == "y[3]"


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        ([-np.inf, 1], [np.nan, 1], True),
        ([np.inf, np.nan, 1], [63000, 70, 1], True),
        ([np.inf, 1], [70, 1], False),
        ([np.inf, 1], [63000, 2], False),
    ],
)
def test_float16_may_overflow_in_another_place(planted, one, other, agree):
    case = Case("square", "cpu", {}, {"x": (len(one),)}, seed=1)
    runner = Runner(pyffiops.register(planted).square, case, lambda crash: None)
    runner.run = lambda inputs: {"y": np.float16(one)}
    assert (disagreement(runner, {"y": np.float16(one)}, {"y": np.float16(other)}) is None) == agree


@pytest.mark.parametrize("calls", [5, pytest.param(60, marks=pytest.mark.slow)])
def test_libquant_passes_on_the_cpu(calls):
    quant = pyffiops.register("quant")
    assert check(quant, devices=["cpu"], calls=calls).passed == quant.__all__


@pytest.mark.gpu
@pytest.mark.parametrize("calls", [8, pytest.param(60, marks=pytest.mark.slow)])
def test_libquant_passes_on_the_gpu(calls):
    assert check("quant", devices=["cuda"], calls=calls).passed == list(
        pyffiops.describe("quant").ops
    )


@pytest.mark.gpu
def test_faults_on_the_gpu_are_found(tmp_path):
    report = failing(Plugin("planted", [HERE / "planted.cu"]).build(tmp_path), calls=6)
    assert {each.op: each.kind for each in report.findings} == GPU_FAULTS, str(report)
    assert {each.kernel for each in report.findings} == {"cuda"}
    assert report.passed == ["approximates", "sound", "strided"]
