"""Signatures with alternatives, drawn at random, on which C and Python must agree."""

import contextlib
import json
import random

import numpy as np
from support.building import compile_text

import pyffiops
from pyffiops.signature import SignatureError, parse
from pyffiops.signature.shapes import output_shapes
from pyffiops.testing.generating import Generator
from pyffiops.testing.space import Space

KERNEL = "#include <pyffiops.h>\nstatic int run(const PfoCall *call) { return !call; }\n"
ATTRIBUTES = "i: int, j: int | None, t: bool, u: bool | None, p: float, m: Literal['a', 'b']"
EARLY = ["t", "not t", "u", "i > 0", "k > 1", "j is None", "j > 0", "p > 0.3", "m == 'a'"]
EARLY += ["ndim(x) == 2", "shape(y)[0] > 1", "y is None", "k is not None", "i // (i - 1) > 0"]
LATE = [*EARLY, "N > 1", "H == D", "len(S) == 1", "round(N * p) == 1"]
AXES = [*"NHDNHD2ijk", "H * D", "N + 1", "2 * H", "N + H", "round(N * p)", "N - 1"]


class Writer(random.Random):
    def any(self, *choices):
        return self.choice(choices)

    def condition(self, choices):
        first, second = self.choices(choices, k=2)
        return self.any(first, first, first, f"{first} and {second}", f"{first} or {second}")

    def array(self, rank=None):
        axes = self.choices(AXES, k=self.randrange(4) if rank is None else rank)
        if self.random() < 0.2:
            variadic = self.any("*S", "*S", "*shape(y)", "*replace(S, i, N)", "...")
            axes.insert(self.randint(0, len(axes)), variadic)
        return f"int8[{', '.join(axes) or '()'}]"

    def union(self):
        return " | ".join(map(self.array, self.sample(range(4), self.any(2, 2, 3))))

    def input(self):
        otherwise = self.any(self.array(), self.union())
        choice = f"{self.array()} if {self.condition(EARLY)} else {otherwise}"
        return self.any(self.array(), self.union(), choice)

    def output(self, depth=2):
        array = self.any(self.array(), self.array(), "int8[*shape(x)]", "None")
        if depth == 0 or self.random() < 0.3:
            return self.any(array, f"{array} | None") if depth == 2 else array
        return f"{array} if {self.condition(LATE)} else {self.output(depth - 1)}"

    def signature(self):
        maybe = self.choices(["", " | None"], k=2)
        return (
            f"(x: {self.input()}, y: ({self.input()}){maybe[0]}, "
            f"k: int | {self.any(self.array(1), self.union())}{maybe[1]}, {ATTRIBUTES}) -> "
            f"(z: {self.output()}, w: {self.output()})"
            + self.any("", f" where {self.condition(LATE)}")
        )

    def call(self, space):
        """Half are valid if that is easy, and most of the others nearly so."""
        x, y, k = (tuple(self.choices([0, 1, 1, 2, 2], k=self.randrange(4))) for _ in range(3))
        wild = {"x": x, "y": y, "k": self.any(1, 2, k), "i": self.any(0, 1, 2, -1)}
        wild |= {"j": self.any(None, 1), "t": self.any(True, False), "u": self.any(None, True)}
        wild |= {"p": self.any(0.0, 0.5), "m": self.any("a", "b")}
        try:
            valid = space.arguments(Generator(space, "", self).draw(None), {})
        except ValueError:
            return wild
        return self.any(valid, valid | dict([self.any(*wild.items())]))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError:
        return "refused"


def called(op, given):
    arrays = {name: np.zeros(it, "int8") for name, it in given.items() if isinstance(it, tuple)}
    return [getattr(output, "shape", None) for output in op(**given | arrays)]


def test_c_and_python_accept_the_same_calls_and_give_the_same_shapes(tmp_path):
    writer, texts = Writer(0), []
    while len(texts) < 60:
        with contextlib.suppress(SignatureError):
            texts.append(parse(writer.signature()).text)
    lines = [
        f'PFO_OP(op{at}, {json.dumps(text)}); PFO_KERNEL(op{at}, cpu, "", run);'
        for at, text in enumerate(texts)
    ]
    library = pyffiops.register(compile_text(tmp_path / "libdrawn.so", KERNEL + "\n".join(lines)))
    refusals = []
    for at in range(len(texts)):
        op = getattr(library, f"op{at}")
        space = Space(op.description.signature, {})
        for given in (writer.call(space) for _ in range(20)):
            expected = outcome(output_shapes, space.signature, given)
            for _ in range(2):  # the second may be remembered
                assert outcome(called, op, given) == expected, (space.signature.text, given)
            refusals.append(expected == "refused")
    assert 0.25 < np.mean(refusals) < 0.75
