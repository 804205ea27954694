"""Which gradient ops and tangent ops fit an op, and how they are declared."""

import json

import pytest
from support.building import WARNINGS, compile_text

import pyffiops
from pyffiops import BuildError, LoadError, cli
from pyffiops.build import Plugin
from pyffiops.loading import derivatives, records
from pyffiops.loading.description import OpDescription

FORWARD = "(x: T[N], state: Mut[T[N]], size: Shape[T[N]], n: int, a: float) -> (y: T[N])"
OTHER = "(src: T[N]) -> (result: T[N])"


def op(name, signature, *more):
    declared = [(records.OP, [signature, "", "3"]), (records.KERNEL, ["cpu", "T=float32", ""])]
    return OpDescription(name, [records.Record(0, *each) for each in (*declared, *more)])


def check(kind, signature, renames, complaint, forward=FORWARD):
    ops = {"f": op("f", forward, (kind, ["g", renames])), "g": op("g", signature)}
    if complaint is None:
        assert derivatives.check(ops["f"], ops) is None
    else:
        with pytest.raises(LoadError, match=complaint):
            derivatives.check(ops["f"], ops)


@pytest.mark.parametrize(
    ("backward", "complaint"),
    [
        ("(d_y: T[N], state: Mut[T[N]]) -> (d_x: T[N], d_state: T[N])", None),
        ("(d_y: T[N], n: float) -> (d_x: T[N], workspace: T[N], d_a: T[()])", None),
        ("(d_y: T[N], mask: T[N] | None = None) -> (x: T[N])", None),
        ("(x: T[N]) -> (d_x: T[N])", None),
        ("(x: T[N], grad_y: T[N] | None = None) -> (d_x: T[N])", "takes grad_y"),
        ("(d_y: Mut[T[N]]) -> (d_x: T[N])", None),
        ("(d_y: T[N], a: int) -> (d_x: T[N])", "takes a as int, not as float"),
        ("(d_y: T[N]) -> (grad_x: T[N])", "returns the array grad_x"),
        ("(d_y: T[N]) -> (d_x: T[N], d_z: T[N])", "returns the array d_z"),
        ("(d_y: T[N], x: Shape[T[N]], size: Shape[T[N]]) -> (d_x: T[N])", None),
        ("(d_y: T[N], size: T[N]) -> (d_x: T[N])", "reads size, but the op has only its Shape"),
    ],
)
def test_which_gradient_ops_fit(backward, complaint):
    check(records.GRAD, backward, "", complaint)


@pytest.mark.parametrize(
    ("other", "renames", "complaint"),
    [
        (OTHER, " src = d_y,\nd_x=result", None),
        (OTHER, "src=d_y", "returns the array result"),
        (OTHER, "d_x=result", "takes src"),
        (OTHER, "src=x, d_x=result", "is given none of d_y"),
        (OTHER, "d_y=src, d_x=result", "the rename 'd_y=src'"),
        (OTHER, "src=d_y, result=d_x", "the rename 'result=d_x'"),
        (OTHER, "src=d_y, d_x=result,", "the rename ''"),
        (OTHER, "src=d_y, src=x, d_x=result", "renames src twice"),
        (OTHER, "src=n, d_x=result", "takes src as array, not as int"),
        ("(src: T[N]) -> (x: T[N])", "src=d_y", "returns the array x"),
        ("(d_x: T[N]) -> (y: T[N])", "d_x=y", "both a parameter and an output"),
    ],
)
def test_which_renames_fit(other, renames, complaint):
    check(records.RENAMED_GRAD, other, renames, complaint)


def test_a_renamed_output_loses_its_own_name():
    signature = "(d_y: T[N], x: T[N]) -> (d_x: T[N])"
    both = op("f", signature, (records.RENAMED_GRAD, ["f", "d_y=d_d_x, d_d_y=d_x"]))
    names = derivatives.match(both, both, derivatives.REVERSE)
    assert names == ({"d_y": "d_d_x", "x": "x"}, {"d_y": "d_x"})


@pytest.mark.parametrize(
    ("tangent", "complaint"),
    [
        ("(t_x: T[N], x: T[N], y: T[N], a: float, state: Shape[T[N]]) -> (t_y: T[N])", None),
        ("(x: T[N]) -> (t_y: T[N])", "is given none of t_x"),
        ("(t_x: T[N]) -> (y: T[N])", "returns the array y"),
        ("(t_x: T[N])", "returns no t_y"),
        ("(t_x: T[N], state: T[N]) -> (t_y: T[N])", "takes state, which is Mut"),
        ("(t_x: Mut[T[N]]) -> (t_y: T[N])", "takes t_x, which is Mut"),
    ],
)
def test_which_tangent_ops_fit(tangent, complaint):
    check(records.JVP, tangent, "", complaint)


@pytest.mark.parametrize(
    ("seeds", "tangents", "complaint"),
    [
        ("d_y: T[N]", "t_y: T[N]", None),
        ("d_y: T[N], d_z: T[N]", "t_y: T[N]", "returns no t_z"),
        ("d_y: T[N]", "t_y: T[N], t_z: T[N]", "takes no d_z"),
    ],
)
def test_the_modes_agree_on_what_is_differentiable(seeds, tangents, complaint):
    declared = (records.GRAD, ["g", ""]), (records.JVP, ["t", ""])
    ops = {
        "f": op("f", "(x: T[N]) -> (y: T[N], z: T[N])", *declared),
        "g": op("g", f"({seeds}) -> (d_x: T[N])"),
        "t": op("t", f"(t_x: T[N]) -> ({tangents})"),
    }
    if complaint is None:
        assert derivatives.check(ops["f"], ops) is None
    else:
        with pytest.raises(LoadError, match=complaint):
            derivatives.check(ops["f"], ops)


def test_the_macros(tmp_path, capsys):
    text = """
    #include <pyffiops.h>
    #define g 1
    #define RENAMES "x=d_y, " "d_x=y"
    PFO_OP(f, "(x: T[N]) -> (y: T[N])");
    PFO_OP(g, "(d_y: T[N]) -> (d_x: T[N])");
    PFO_OP(h, "(x: T[N]) -> (y: T[N])");
    PFO_OP(t, "(t_x: T[N]) -> (t_y: T[N])");
    PFO_GRAD(f, g);
    PFO_JVP(f, t);
    PFO_GRAD(h, f, RENAMES);
    PFO_JVP(h, h, "x=t_x, t_y=y");
    """
    path = compile_text(tmp_path / "libm.so", text, *WARNINGS)
    ops = pyffiops.describe(path).ops
    assert [(ops[name].gradient, ops[name].tangent) for name in "fgh"] == [
        ("g", "t"),
        (None, None),
        ("f", "h"),
    ]
    assert cli.main(["inspect", str(path)]) == 0
    assert "gradient: f with x=d_y, d_x=y\n    tangent: h with x=t" in capsys.readouterr().out
    assert cli.main(["inspect", "--json", str(path)]) == 0
    assert json.loads(capsys.readouterr().out)["ops"][2]["gradient_renames"] == "x=d_y, d_x=y"
    with pytest.raises(LoadError, match="duplicate PFO_GRAD"):
        pyffiops.describe(compile_text(tmp_path / "libn.so", text + "PFO_GRAD(h, g);"))


def test_a_wrapped_op():
    plugin, signature = Plugin("doubling"), "(x: float64[*S]) -> (y: float64[*S])"
    plugin.op("f", signature, each="2 * x", grad=("f", "x=d_y, d_x=y"), jvp=("f", "x=t_x, t_y=y"))
    assert plugin.load().f.description.derivative_lines == [
        "gradient: f with x=d_y, d_x=y",
        "tangent: f with x=t_x, t_y=y",
    ]
    with pytest.raises(BuildError, match="cannot name its tangent op"):
        plugin.op("g", signature, each="x", jvp="f, x=t_x")
    with pytest.raises(TypeError, match="or a pair"):
        plugin.op("g", signature, each="x", grad=("f", {"x": "d_y"}))
