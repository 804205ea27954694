"""What the fuzzers call. Only pyffiops' own errors may come out of these.

python tests/fuzz/targets.py signature|library|foreign|objects CORPUS_FOLDER -max_total_time=600

That needs atheris. The folder gets starting inputs if it is empty.
"""

import contextlib
import sys
from pathlib import Path
from types import SimpleNamespace

if __name__ == "__main__":
    import atheris

    sys.path.append(str(Path(__file__).parents[1]))
    instrumented = atheris.instrument_imports(include=["pyffiops"])
else:
    instrumented = contextlib.nullcontext()

with instrumented:
    from fuzz import foreign
    from support.building import PLUGINS, compile_files

    from pyffiops import LoadError
    from pyffiops.calling import plan
    from pyffiops.loading import description, records
    from pyffiops.platforms.linux import dependencies, loader, symbols
    from pyffiops.signature import parse, shapes

SIGNATURES = [
    "(x: T[*S], y: T[*S], alpha: float = 1.0) -> (result: T[*S])",
    "(a: T[M, K], b: T[K, N], bias: T[N] | None = None) -> (c: T[M, N])",
    "(x: F[*B, 32*G], s: str = 'a', b: bool = True) -> (blocks: uint8[*B, 34*G, _])",
    "(x: F[*S], c: float32[C], *, axis: int = 0, dtype: type[Q] = int8) -> (q: Q[*drop(S, axis)])"
    " where C == S[axis] and 0 <= C % 2 < max(1, 2)",
    "(xs: list[Mut[F[*S]]], y: Strided[F[...]]) -> (ys: list[F[*S[1:], len(xs)]], t: F[()])",
    "(x: T[*A], k: list[int] = [1, -2]) -> (z: T[*broadcast(A, (*k, 1)), cdiv(prod(A), len(k))])",
]
_ARGUMENTS = {"array": (2, 2), "list[array]": [(2,), (1, 2)], "int": 1, "list[int]": (2, 0)}


def signature(data):
    try:
        parsed = parse(data.decode(errors="surrogateescape"))
    except LoadError:
        return False
    plain = {"shape_record": None, "is_elementwise": False, "autocast": None}
    op = SimpleNamespace(signature=parsed, kernels=(), traits=(), **plain)
    plan.make("", op, {0: 0}, None, {p.class_name: (object, 0) for p in parsed.slots})
    with contextlib.suppress(ValueError):
        shapes.output_shapes(parsed, {p.name: _ARGUMENTS.get(p.kind) for p in parsed.parameters})
    return True


def library(data):
    try:
        declared, file = records.read(data, "libfuzz.so", to_run=True)
        description.from_records(declared, file.name)
        loader.check(file, may_be_damaged=True)
        dependencies.find(file)
        symbols.check(file)
    except LoadError:
        return False
    return True


TARGETS = {"signature": signature, "library": library, "foreign": foreign.target}
TARGETS["objects"] = foreign.linkable


def seed(name, folder):
    if name == "signature":
        for number, text in enumerate(SIGNATURES):
            (folder / str(number)).write_text(text)
        return
    if name == "foreign":
        return foreign.seed(folder)
    if name == "objects":
        return foreign.seed_objects(folder)
    small = ("-Os", "-s", "-Wl,-z,noseparate-code,-z,max-page-size=16,-rpath,$ORIGIN")
    compile_files(folder / "plain", PLUGINS / "plain.c", *small, hidden=False)
    compile_files(folder / "typed", PLUGINS.parents[2] / "benchmarks/calls/ours.cpp", *small)


if __name__ == "__main__":
    name, corpus = sys.argv.pop(1), Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    if not any(corpus.iterdir()):
        seed(name, corpus)
    atheris.Setup(sys.argv, TARGETS[name])
    atheris.Fuzz()
