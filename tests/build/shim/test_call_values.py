"""A generated call gives the value that Python does, or refuses one that its place cannot hold.

The manual names two ways in which C is followed instead: integer division rounds toward zero, and
arithmetic on unsigned numbers alone wraps.
"""

import math
import operator
import random
import shutil
from typing import NamedTuple

import numpy as np
import pytest

from pyffiops.build import Plugin

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
EDGES = [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 53, 63, 64) for step in (-1, 0, 1)]
FLOATS = [0.0, -0.0, 0.5, -2.5, 3.0, -1.0, 255.0, 2.0**31, 2.0**53, -(2.0**63), 2.0**64, math.nan]
ARRAYS = ", ".join(f"{dtype}s: {dtype}[1]" for dtype in INTEGERS)
HEADER = "#include <stdint.h>\n" + "".join(
    f"static inline {t}_t same_{t}({t}_t v) {{ return v; }}\n"
    f"static inline {t}_t read_{t}(const {t}_t *v) {{ return *v; }}\n"
    f"#define twice_{t}(v) same_{t}((v) * 2)\n"
    f"typedef struct {{ char first; {t}_t value; }} Box_{t};\n"
    for t in INTEGERS
)
ORDERS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


class Refused(Exception):
    pass


class Form(NamedTuple):
    text: str
    kind: str
    """`signed`, `literal`, `real`, `uint32` or `uint64`; `small` is a narrower unsigned type."""
    value: object
    """It takes the arguments, and a list to which it adds every intermediate value."""


def kind_of(dtype):
    return dtype if dtype in ("uint32", "uint64") else "small" if dtype[0] == "u" else "signed"


def fitted(value, dtype):
    limits = np.iinfo(dtype)
    if not (value == value and limits.min <= value <= limits.max and value == int(value)):
        raise Refused
    return int(value)


def quotient(a, b):
    if b == 0:
        raise Refused
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def leaf(rng):
    choice = rng.choice([*INTEGERS, "a", "a", "b", "b", "flag", "literal", "literal"])
    if choice == "literal":
        number = rng.choice([0, 1, 2, 3, 7, 100, 65536, 2**31 - 1])
        return Form(str(number), "literal", lambda given, seen: number)
    if choice in INTEGERS:
        return Form(
            f"{choice}s[0]", kind_of(choice), lambda given, seen: int(given[f"{choice}s"][0])
        )
    return Form(
        choice, "small" if choice == "flag" else "signed", lambda given, seen: given[choice]
    )


def noted(text, kind, compute):
    def value(given, seen):
        seen.append(compute(given, seen))
        return seen[-1]

    return Form(text, kind, value)


def arithmetic(sign, a, b):
    kinds = {a.kind, b.kind}
    wraps = max(kinds & {"uint32", "uint64"}, default="") if "signed" not in kinds else ""
    exact = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": quotient}
    exact["%"] = lambda x, y: x - y * quotient(x, y)

    def compute(given, seen):
        seen += (x := a.value(given, seen)), (y := b.value(given, seen))
        return exact[sign](x, y) % 2 ** int(wraps[4:]) if wraps else exact[sign](x, y)

    return noted(f"({a.text} {sign} {b.text})", wraps or "signed", compute)


def integer(rng, depth):
    if depth == 0:
        return leaf(rng)
    a, b, dtype = integer(rng, depth - 1), integer(rng, rng.randrange(depth)), rng.choice(INTEGERS)
    how = rng.choice(
        [
            *"+-*/%+-*",
            *ORDERS,
            "float",
            "?",
            "min",
            "max",
            "cdiv",
            "call",
            "&",
            "macro",
            "shift",
            "negate",
            "bits",
        ]
    )

    def both(function):
        def compute(given, seen):
            seen += (x := a.value(given, seen)), (y := b.value(given, seen))
            return function(x, y)

        return compute

    if how in "+-*/%":
        return arithmetic(how, a, b)
    if how in ORDERS:
        return noted(
            f"(int)({a.text} {how} {b.text})", "signed", both(lambda x, y: int(ORDERS[how](x, y)))
        )
    if how == "float":
        sign = rng.choice(list(ORDERS))
        return noted(
            f"(int)({a.text} {sign} f)",
            "signed",
            lambda g, s: int(ORDERS[sign](a.value(g, s), g["f"])),
        )
    if how == "?":
        return noted(
            f"(flag ? a : {b.text})", "signed", lambda g, s: g["a"] if g["flag"] else b.value(g, s)
        )
    if how in ("min", "max"):
        return noted(f"{how}({a.text}, {b.text})", "signed", both(min if how == "min" else max))
    if how == "cdiv":
        return noted(
            f"cdiv({a.text}, {b.text})",
            "signed",
            both(lambda x, y: -(-x // y) if y else quotient(x, y)),
        )
    if how in ("call", "&", "macro"):
        text = {"call": "same_{}({})", "&": "read_{}(&({} + b))", "macro": "twice_{}({})"}[how]
        other = (
            Form("2", "literal", lambda g, s: 2)
            if how == "macro"
            else Form("b", "signed", lambda g, s: g["b"])
        )
        inner = a if how == "call" else arithmetic("*" if how == "macro" else "+", a, other)
        return noted(
            text.format(dtype, a.text),
            kind_of(dtype),
            lambda g, s: fitted(inner.value(g, s), dtype),
        )
    signed = arithmetic("+", a, Form("b", "signed", lambda g, s: g["b"]))
    if how == "negate":
        return noted(f"(-{signed.text})", "signed", lambda g, s: -signed.value(g, s))
    if how == "bits":
        sign = rng.choice(list(BITWISE))
        return noted(
            f"({signed.text} {sign} a)",
            "signed",
            lambda g, s: BITWISE[sign](signed.value(g, s), g["a"]),
        )
    count, (sign, shift) = (
        rng.choice([1, 8, 31, 33]),
        rng.choice([("<<", operator.lshift), (">>", operator.rshift)]),
    )
    return noted(
        f"({signed.text} {sign} {count})", "signed", lambda g, s: shift(signed.value(g, s), count)
    )


PLACES = [
    "*y = {value}",
    "y[0] = same_{dtype}({value})",
    "{{ {dtype}_t kept = {value}; y[0] = kept; }}",
    "{{ Box_{dtype} box = {{'x', {value}}}; *y = box.value; }}",
    "{{ Box_{dtype} box; box.value = {value}; *y = box.value; }}",
    "{{ {dtype}_t items[] = {{0, {value}}}; *y = items[1]; }}",
    "{{ *y = 0; for (int i = 0; i < 2; i++) if (i) y[i - 1] += {value} + 0 * a; }}",
]


def programs(seed):
    rng = random.Random(seed)
    for index in range(56):
        form, dtype = integer(rng, rng.choice([1, 1, 2, 3])), rng.choice(INTEGERS)
        place = PLACES[index % len(PLACES)]
        if index % 14 in (7, 9, 11):
            form = Form("f * 2", "real", lambda given, seen: given["f"] * 2)
        yield place.format(value=form.text, dtype=dtype), form, dtype


def arguments(rng):
    def number(dtype):
        limits = np.iinfo(dtype)
        edges = [n for edge in EDGES for n in (edge, -edge) if limits.min <= n <= limits.max]
        return rng.choice(edges) if rng.random() < 0.3 else max(rng.randrange(-9, 10), limits.min)

    given = {f"{dtype}s": np.array([number(dtype)], dtype) for dtype in INTEGERS}
    return given | {
        "a": number("int64"),
        "b": number("int64"),
        "f": rng.choice(FLOATS),
        "flag": rng.random() < 0.5,
    }


@pytest.mark.parametrize(
    ("seed", "language", "compiler"),
    [
        (1, "c", None),
        (2, "c++", None),
        *(
            pytest.param(seed, language, compiler, marks=pytest.mark.slow)
            for seed in (3, 4)
            for language in ("c", "c++")
            for compiler in (None, "clang")
        ),
    ],
)
def test_values_are_pythons_or_refused(project, monkeypatch, seed, language, compiler):
    if compiler:
        monkeypatch.setenv("CC", shutil.which("clang") or pytest.skip("needs clang"))
        monkeypatch.setenv("CXX", shutil.which("clang++"))
    plugin, cases = Plugin("values", extra_cflags="-O1"), list(programs(seed))
    plugin.include(project.write("types.h", HEADER), language)
    for index, (call, _, dtype) in enumerate(cases):
        plugin.op(
            f"f{index}",
            f"({ARRAYS}, a: int, b: int, f: float, flag: bool) -> (y: {dtype}[1])",
            cpu=call,
        )
    ops, rng, right, refused = plugin.load(), random.Random(seed), 0, 0
    for index, (call, form, dtype) in enumerate(cases):
        for given in (arguments(rng) for _ in range(150)):
            seen = []
            try:
                expected = fitted(form.value(given, seen), dtype)
            except Refused:
                expected = "refused"
            try:
                got = int(getattr(ops, f"f{index}")(**given)[0])
            except ValueError as error:
                if "too large" in str(error) and max(map(abs, seen), default=0) >= 2**126:
                    continue
                got = "refused"
            assert got == expected, (call, dtype, given)
            right, refused = right + (got != "refused"), refused + (got == "refused")
    assert right > 4000 and refused > 1000
