"""Expressions drawn at random, for which Python's own arithmetic is the oracle."""

import ast
import math
import random

import pytest
from support.building import compile_text

import pyffiops
from pyffiops.signature.shapes import Bindings

COUNT = 120
HEAD = "(i: int, j: int, p: float, z: list[float], n: int)"
INTS = [0, 1, -1, 2, -2, 3, 5, -7, 31, 62, 63, 64, 65, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.1, 1 / 3, 0.49999999999999994, 2.0**52 - 0.5]
FLOATS += [2.0**63, -(2.0**63), 1e308, 5e-324, math.inf, math.nan]
KERNEL = "#include <pyffiops.h>\nstatic int run(const PfoCall *call) { return !call; }\n"


def integer(draw, depth):
    if not depth:
        return draw.choice(["i", "j", "i", "j", "2", "(-1)", "7", "(-8)"])
    if draw.random() < 0.5:
        return f"{draw.choice(['round', 'floor', 'ceil'])}({real(draw, depth)})"
    sign = draw.choice(["**", "**", "&", "&", "+", "-", "*", "//", "%"])
    return f"({integer(draw, draw.randrange(depth))} {sign} {integer(draw, draw.randrange(depth))})"


def real(draw, depth):
    if not depth:
        return draw.choice(["p", "p", "(-p)", "z[0]", "z[-1]", "z[j]", "0.5"])
    sign = draw.choice("*/*/+-")
    readers = [draw.choice([real, integer]), draw.choice([real, integer]) if sign == "/" else real]
    draw.shuffle(readers)
    return f"({f' {sign} '.join(read(draw, draw.randrange(depth)) for read in readers)})"


def fitting(value):
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError
    return value


def step(sign, a, b):
    if sign == "Pow" and (b < 0 or (abs(a) > 1 and b > 64)):
        raise OverflowError
    a, b = (float(a), float(b)) if sign == "Div" else (a, b)
    node = ast.BinOp(ast.Constant(a), getattr(ast, sign)(), ast.Constant(b))
    return fitting(eval(compile(ast.fix_missing_locations(ast.Expression(node)), "", "eval")))


class Checked(ast.NodeTransformer):
    """Has each step overflow at 64 bits."""

    def visit_BinOp(self, node):
        sides = [self.visit(node.left), self.visit(node.right)]
        return ast.Call(ast.Name("step"), [ast.Constant(type(node.op).__name__), *sides], [])


def oracle(text):
    names = {"step": step, "round": lambda x: fitting(round(x))}
    names |= {"floor": lambda x: fitting(math.floor(x)), "ceil": lambda x: fitting(math.ceil(x))}
    code = compile(ast.unparse(Checked().visit(ast.parse(text, mode="eval"))), "", "eval")
    return lambda arguments: eval(code, names, arguments)


def test_c_and_python_compute_what_python_does(tmp_path):
    draw = random.Random(0)
    texts = [f"{name}(p)" for name in ("round", "floor", "ceil")] + ["i ** j", "i & j"]
    texts += [integer(draw, 1 + number % 3) for number in range(COUNT)]
    lines = [
        f'PFO_OP(op{at}, "{HEAD} where {text} == n"); PFO_KERNEL(op{at}, cpu, "", run);'
        for at, text in enumerate(texts)
    ]
    library = pyffiops.register(compile_text(tmp_path / "libdrawn.so", KERNEL + "\n".join(lines)))
    valid = 0
    for at, text in enumerate(texts):
        op, meaning = getattr(library, f"op{at}"), oracle(text)
        (condition,) = op.description.signature.conditions
        for trial in range(300 if at < 5 else 40):
            i, j = draw.choices(INTS[: 8 if trial % 2 else None], k=2)
            p, *z = draw.choices(FLOATS[: 10 if trial % 2 else None], k=3)
            given = {"i": i, "j": j, "p": p, "z": z}
            unchecked = op.description.signature._replace(conditions=())
            rules = Bindings(unchecked, given | {"n": 0})
            try:
                expected = meaning(given)
            except (ArithmeticError, IndexError, ValueError):
                with pytest.raises(ValueError, match=r"overflows|zero|range|exponent|integer of"):
                    rules.evaluate(condition.operands[0])
                for n in (0, 1, -1, -(2**63)):
                    with pytest.raises(ValueError):
                        op(**given, n=n)
            else:
                assert rules.evaluate(condition.operands[0]) == expected, (text, given)
                assert op(**given, n=expected) is None
                with pytest.raises(ValueError, match="is false"):
                    op(**given, n=expected ^ 1)
                valid += 1
    assert valid > 3000
