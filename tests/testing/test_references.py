"""A reference passes kernels that only round differently, and fails all others."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import pyffiops
from pyffiops.cli import main
from pyffiops.testing import CheckError, check, references
from pyffiops.testing.cases import Case
from pyffiops.testing.examples import pack
from pyffiops.testing.running import FaultError, Runner

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS = ["float64", "float32", "float16", "bfloat16"]


@pytest.fixture(scope="module")
def ops():
    return pyffiops.load("referenced", [Path(__file__).with_name("referenced.cpp")])


def compare(op, reference, dtype=None, seed=1, tolerance=0.0, example=b"", **arguments):
    """Compare one call in this process. Return the fault, or whether any number was compared."""
    case = Case(op.__name__, "cpu", {"T": dtype} if dtype else {}, arguments, seed, example=example)
    runner = Runner(
        op, case._replace(reference=pack(reference), tolerance=tolerance), lambda _: None
    )
    try:
        return references.check(runner, runner.run())
    except FaultError as error:
        return ": ".join(error.fault)


def scaled(x, factor, error):
    return x * factor


def softmax(x):
    powers = np.exp(x)
    return powers / powers.sum(), powers.sum(), x.argmax()


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_is_no_fault(ops, dtype):
    for seed, n in enumerate([1, 1, 1, 2, 3, 17, 257, 4099, 4099, 20001]):
        assert compare(ops.matmul, np.matmul, dtype, seed, a=(2, n), b=(n, 3)) is True
        assert compare(ops.softmax, softmax, dtype, seed, x=(n,)) is True
        assert compare(ops.versine, lambda x: 2 * np.sin(x / 2) ** 2, dtype, seed, x=(n,)) is True


@pytest.mark.parametrize(
    ("dtype", "error"), list(zip(FLOATS, [1e-12, 3e-5, 6e-3, 5e-2], strict=True))
)
def test_a_small_error_is_found_unless_it_is_allowed(ops, dtype, error):
    call = {"x": (17,), "factor": 3.0, "error": error}
    assert compare(ops.scale, scaled, dtype, **call).startswith("wrong result: y[")
    assert compare(ops.scale, scaled, dtype, tolerance=error, **call) is True


def test_tiny_results_are_judged_by_their_own_size(ops):
    call = {"x": (5,), "factor": 1e-20, "error": 0.01}
    assert "5 of 5 elements differ" in compare(ops.scale, scaled, "float32", **call)


def test_ties_in_an_example_are_not_put_down_to_rounding(ops):
    def last_largest(x):
        return *softmax(x)[:2], x.size - 1 - x[::-1].argmax()

    tied = pack(lambda: {"x": np.array([1, 2.5, 2.5])})
    assert compare(ops.softmax, softmax, "float32", example=tied) is True
    assert "largest is 1, but" in compare(ops.softmax, last_largest, "float32", example=tied)


def test_lists_text_and_numbers_in_place_of_arrays(forms):
    assert compare(forms.times, np.multiply, s=2.0, x=(3,)) is True
    assert compare(forms.times, np.multiply, s=(3,), x=(3,)) is True
    right = forms.runs
    assert compare(right, lambda x: right(x), x=(9,)) is True
    for field in right(np.ones(1, "float32"))._fields:

        def shortened(x, field=field):
            return {**right(x)._asdict(), field: getattr(right(x), field)[:-1]}

        assert compare(right, shortened, x=(9,)).startswith("wrong result")


def test_a_sum_kept_in_a_narrow_float_is_wrong(ops):
    def total(x):
        return x.sum(dtype="float64")

    assert compare(ops.narrow_sum, total, "float32", seed=3, x=(66001,)) is True
    assert "wrong result" in compare(ops.narrow_sum, total, "float16", seed=3, x=(4099,))


@pytest.mark.parametrize(
    ("reference", "outcome"),
    [
        (lambda x: np.log(x, out=x), True),
        (lambda x: {"y": np.log(x)}, True),
        (lambda x: np.log(abs(x)), "is nan, but the reference gives"),
        (lambda x: np.where(x > 1, np.nan, np.log(x)), "but the reference gives nan"),
        (lambda x: np.where(x > 1, np.inf, np.log(x)), "but the reference gives inf"),
        (lambda x: np.log(x) + 1j, "wrong result"),
        (lambda x: np.log(x)[:1], "has the shape (20,), but the reference gives (1,)"),
        (lambda x: None, "reference error: the reference gives nothing, but the op gives y"),
        (lambda x: {"z": x}, "the reference gives nothing"),
        (lambda x: object(), "must return numbers for y"),
        (lambda x, z: x, "reference error: TypeError"),
        (lambda x: x[99], "reference error: IndexError"),
    ],
)
def test_what_a_reference_may_return(ops, reference, outcome):
    found = compare(ops.log, reference, x=(20,))
    assert found is True if outcome is True else outcome in found


def test_a_written_array_is_updated_or_returned(ops):
    def in_place(x, y):  # by name, so in any order
        y -= x

    call = {"seed": 3, "y": (9,), "x": (9,)}
    assert compare(ops.subtract, in_place, **call) is True
    assert compare(ops.subtract, lambda a, b: a - b, **call) is True
    for wrong in (lambda y, x: None, lambda y, x: y - x + 0.5, lambda y, x: y - x + 1):
        assert "wrong result: y[" in compare(ops.subtract, wrong, **call)


def test_an_op_whose_reference_never_gave_a_number_is_unchecked(ops):
    with pytest.raises(CheckError, match="UNCHECKED scale: its reference gave no finite number"):
        check(ops, ops="scale", values={"factor": [np.nan]}, calls=3, reference={"scale": scaled})


def test_a_reference_that_ends_the_process_is_not_the_kernels_crash(ops):
    with pytest.raises(CheckError, match="reference error: the reference exits with status 3"):
        check(ops, ops="log", values={"N": [1]}, reference={"log": lambda x: os._exit(3)})


def test_references_that_could_never_run_are_refused(ops):
    with pytest.raises(ValueError, match="no op 'lgo'"):
        check(ops, reference={"lgo": np.log})
    with pytest.raises(TypeError, match="a function for each op"):
        check(ops, reference=np.log)


def test_the_command_finds_the_op_of_each_reference(ops, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "oracles.py").write_text("def minus(y, x):\n    return y - x\n")
    command = ["check", ops.__file__, "--calls", "4", "--op", "log", "--op", "subtract"]
    assert (
        main([*command, "--reference", "numpy:log", "--reference", "subtract=oracles:minus"]) == 0
    )
    assert capsys.readouterr().out.count(", and agrees with its reference") == 2
    assert main([*command, "--reference", "oracles.py:minus"]) == 1
    assert "say which op the reference is for" in capsys.readouterr().err
