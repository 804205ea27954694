"""Draws small programs, as source that torch, JAX and Paddle can all run.

A program is `program(ops, t, x, y, w, c, flat, p, q, s, k)`, and returns `(values, draws)`:

    t           the framework's checkpoint, reenter, vmap, scan, jvp, grad, stack, cat and generator
    x, y        vectors that are differentiated
    w, c        vectors of ones, of which w is differentiated
    flat, p, q  buffers that may be written; p and q may be views of one
    s, k        a float and an int, which change from call to call

Draws never feed the values, since frameworks may make them in different orders. Seeds from
`STATEFUL` on also give programs that read what they write, or use an object or the generator.
Those from `DERIVED` on nest `jvp` and `grad` round ops whose derivatives are other ops renamed.
"""

from dataclasses import dataclass
from random import Random

STATEFUL, DERIVED = 10_000, 20_000
FLOATS = ["s", "2 * s", "2 * s", "1 - s", "0.5"]
INTS = ["k", "k + 1", "n", "1"]
APART = [
    ("flat[:n]", "flat[n : 2 * n]"),
    ("flat[n : 2 * n]", "flat[:n]"),
    ("flat[1 : n + 1]", "flat[-n:]"),
    ("flat[-n:]", "p"),
    ("p", "q"),
    ("p", "q"),
]
OVERLAPPING = [
    ("flat[:n]", "flat[:n]"),
    ("flat[:n]", "flat[1 : n + 1]"),
    ("flat[1 : n + 1]", "flat[:n]"),
]


@dataclass(frozen=True)
class Call:
    n: int
    s: float
    k: int
    offsets: tuple[int, int] | None
    """Where p and q begin in one buffer, unless they are separate."""


@dataclass(frozen=True)
class Program:
    seed: int
    source: str
    calls: list[Call]
    dynamic: bool | None
    differentiated: bool
    features: frozenset[str]
    """Of writes, aliases, objects, generators, jvp, grad, "checkpointed draw" and the like."""

    def __str__(self):
        settings = f"dynamic={self.dynamic}, differentiated={self.differentiated}"
        return f"program {self.seed} ({settings}):\n{self.source}\n{self.calls}"

    def function(self):
        scope = {"__name__": "drawn_program"}
        exec(compile(self.source, "<drawn>", "exec"), scope)
        return scope["program"]


def draw(seed):
    return _Drawer(seed).program()


class _Drawer:
    def __init__(self, seed):
        self.seed, self.random = seed, Random(seed)
        self.pick = self.random.choice
        self.names = ["x", "y"]
        self.features, self.last_lines = set(), []

    def program(self):
        kinds = self.pick(["vvd", "vdd", "vvv", "vww", "wwv", "wvd"])
        if self.seed >= STATEFUL:
            kinds = self.pick(["aav", "awa", "avg", "oov", "ova", "ggv", "ggo"])
        if self.seed >= DERIVED:
            kinds = self.pick(["tt", "tt", "tr", "trd", "rrd"])
        writers = {"v": self.value_lines, "d": self.draw_lines, "w": self.write_lines}
        writers |= {"a": self.alias_lines, "o": self.object_lines, "g": self.generator_lines}
        writers |= {"t": self.transform_lines, "r": self.renamed_lines}
        lines = ["n, values, draws = x.shape[0], [x * y], [w[None][:0]]"]
        for kind in self.random.sample(kinds, len(kinds)):
            lines += writers[kind]()
        lines += [*self.last_lines[:1], "return t.stack(values), t.cat(draws)"]
        head = "def program(ops, t, x, y, w, c, flat, p, q, s, k):"
        source, dynamic = "\n    ".join([head, *lines]), self.pick([True, True, None, False])
        differentiated = self.random.random() < 0.75
        flags = differentiated, frozenset(self.features)
        return Program(self.seed, source, self.calls(), dynamic, *flags)

    def calls(self):
        """What stays the same matters too, since a compiled graph is then used again."""
        changing = self.pick(["", "s", "s", "n", "k", "nsk", "nsk"])
        sizes = self.pick([(3, 5, 5), (4, 3, 6)]) if "n" in changing else (3, 3, 3)
        floats = (0.5, 0.25, -1.5) if "s" in changing else (0.5, 0.5, 0.5)
        ints = (2, 3, 4) if "k" in changing else (1, 1, 1)
        places = self.pick(["...", "..x", "ab.", ".ba", "aax"] if changing else ["..x", "aax"])
        return [
            Call(n, s, k, {".": None, "a": (0, n), "b": (n + 1, 0), "x": (0, n - 1)}[place])
            for n, s, k, place in zip(sizes, floats, ints, places, strict=True)
        ]

    def assign(self, expression):
        name = f"v{len(self.names)}"
        self.names.append(name)
        return [f"{name} = {expression}", f"values.append({name})"]

    def value_lines(self):
        return self.assign(self.value(self.names[-1], depth=2))

    def value(self, name, depth, in_vmap=False):
        """Return an expression for a vector that depends on the variable `name`."""
        other, by, inner = self.pick(self.names), self.pick(FLOATS), f"u{depth}"
        kind = self.pick(["checkpoint", "vmap", "scan", "op", "op"]) if depth else "op"
        if kind == "op" or (kind == "checkpoint" and in_vmap):  # which torch refuses
            return self.pick(
                [
                    f"ops.affine({name} * s, {by}, {self.pick(INTS)})",
                    f"ops.affine({name}, {by})",
                    f"ops.mix({name}, {other}).{self.pick(['gap', 'product'])}",
                    f"t.stack(list(ops.mix({other}, {name}))).sum(0)",
                    f"ops.scaled([{name}, {other}[1:]], [{by}, 2.0])[0]",
                    f"ops.scaled([{other}, {name}, {name}], [s, 0.5, {by}])[2]",
                ]
            )
        body = f"lambda {inner}: {self.value(inner, depth - 1, in_vmap or kind == 'vmap')}"
        if kind == "vmap":
            return f"t.vmap({body}, t.stack([{name}, {other}])).sum(0)"
        if kind == "scan":
            return f"t.scan(lambda carry: (({body})(carry), carry), {name})[0]"
        return f"t.checkpoint({body}, {name})"

    def transform_lines(self):
        return self.assign(self.derived(self.names[-1], 2, ["jvp", "jvp", "grad", "vmap"]))

    def renamed_lines(self):
        """torch cannot mix checkpoints with `jvp` and `grad`."""
        return self.assign(self.derived(self.names[-1], 1, ["checkpoint", "scan", "vmap", "op"]))

    def derived(self, name, depth, kinds):
        other, by, inner = self.pick(self.names[:2]), self.pick(FLOATS), f"u{depth}"
        kind = self.pick(kinds) if depth else "op"
        if kind == "op":
            return self.pick(
                [
                    f"ops.roll({name} * {name}, {by}) * {name} / 4",
                    f"ops.spread({other}, ops.total({name} * {other})) * {name} / 8",
                    f"ops.weigh({name} * {name}, {other})",
                    f"ops.weigh(ops.total({name}), {name}) * {name}",
                    f"ops.scaled([{other}, {name} * {name}], [s, {by}])[1]",
                ]
            )
        body = f"lambda {inner}: {self.derived(inner, depth - 1, kinds)}"
        self.features |= {kind} & {"jvp", "grad"}
        return {
            "jvp": f"t.jvp({body}, {name}, {other} / 4)",
            "grad": f"t.grad(lambda r: ({body})(r).sum(), {name})",
            "vmap": f"t.vmap({body}, t.stack([{name}, {other}])).sum(0)",
            "scan": f"t.scan(lambda carry: (({body})(carry), carry), {name} / 4)[0]",
            "checkpoint": f"t.checkpoint({body}, {name})",
        }[kind]

    def draw_lines(self):
        return [f"draws.append({self.draws('w', depth=2)})"]

    def generator_lines(self):
        self.features.add("generators")
        if self.random.random() < 0.25:
            return [f"draws.append(t.reenter(lambda u: {self.draws('u', 0, seeded=True)}, w))"]
        return [f"draws.append({self.draws('w', depth=2, seeded=True)})"]

    def draws(self, ones, depth, in_vmap=False, seeded=False):
        """Return an expression for a matrix with a draw in each row, times the variable `ones`."""
        inner = f"u{depth}"
        kind = self.pick(["checkpoint", "vmap", "scan", "twice", "op", "op"]) if depth else "op"
        if kind == "op" or (kind == "checkpoint" and in_vmap):
            unused, used = "ops.noise(c)", f"ops.jitter({ones}).y"
            if seeded:
                unused, used = (f"ops.sprinkle({it}, seed=t.generator)" for it in ("c", ones))
            return self.pick([f"({ones} * {unused})[None]", f"{used}[None]"])
        if kind == "twice":
            return f"t.cat([{', '.join([self.draws(ones, depth - 1, in_vmap, seeded)] * 2)}])"
        if kind == "checkpoint":
            self.features |= set() if seeded else {"checkpointed draw"}
            body = self.draws(inner, depth - 1, seeded=seeded)
            return f"t.checkpoint(lambda {inner}: {body}, {ones})"
        # A loop may hand its body the ones, or the body may ignore the loop.
        body = self.draws(self.pick([inner, ones]), depth - 1, in_vmap or kind == "vmap", seeded)
        if kind == "vmap":
            return f"t.vmap(lambda {inner}: {body}, t.stack([{ones}, {ones}])).reshape(-1, n)"
        return f"t.scan(lambda {inner}: ({inner}, {body}), {ones})[1].reshape(-1, n)"

    def write_lines(self):
        self.features.add("writes")
        a, b = self.pick(APART) if self.random.random() < 0.95 else ("flat[:n]", "flat[1 : n + 1]")
        by = self.pick(FLOATS)
        whole, cut = self.pick([("q", 1), ("flat", 3), ("flat", "n"), ("p", "k")])
        write = self.pick(
            [
                f"ops.scale_([{a}, {b}], {by})",
                f"ops.scale_([{whole}[:{cut}], {whole}[{cut}:]], {by})",
                f"ops.scale_([{a}], {by}), ops.scale_([], {by})",
                f"ops.swap_({a}, {b})",
                f"values.append(ops.advance({a}, {self.pick(INTS)}))",
                f"ops.mix(c * s, c + k, out=({a}, {b}))",
            ]
        )
        return [write, *self.assign(f"ops.affine({self.pick([a, b])}, {by}) + {self.names[-1]}")]

    def alias_lines(self):
        """An op reads memory that it writes, and that is read again or saved for the gradient."""
        self.features.add("aliases")
        read, written = self.pick([*OVERLAPPING, ("p", "q"), ("q", "p"), ("p", "q")])
        last, kind = self.names[-1], self.pick(["add", "add", "blend", "blend last"])
        if kind == "add":
            added = self.pick(["old", read])
            lines = [f"old = {read} * 2", f"ops.add_({written}, {added})"]
            return lines + self.assign(f"old + {read} + {last}")
        if kind == "blend last":  # a later write to what it saves would rightly be an error
            self.last_lines.append(f"values.append(ops.blend({last}, {read}, {written}))")
            return []
        read, written = (it.replace("flat", "own") for it in self.pick(OVERLAPPING))
        return ["own = flat + 1", *self.assign(f"ops.blend({last}, {read}, {written}) + {read}")]

    def object_lines(self):
        self.features.add("objects")
        name, change = f"gain{len(self.names)}", self.pick(["", "before", "before", "after"])
        put = [f"ops.put({name}, {self.pick(FLOATS)} + 3)"]
        call = self.pick(["({})({})", "t.checkpoint({}, {})"])
        use = self.assign(call.format(f"lambda u: ops.amplify(u, {name})", self.names[-1]))
        self.features |= {"changed object"} if change == "after" else set()
        lines = [f"{name} = ops.gain({self.pick(FLOATS)})"]
        return lines + put * (change == "before") + use + put * (change == "after")
