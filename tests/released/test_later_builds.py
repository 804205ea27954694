"""An installed plugin is known by its name, and an embedded one by its bytes."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.building import run_python

import pyffiops

X = np.float32([0, 1, 2, -3])
FIRST = "(x: float32[N], by: float = 2) -> (y: float32[N])"
SUM = "pfo_float(call, 1) + pfo_float(call, 2)"
_builds = itertools.count()


def taking(parameters, output="float32[N]"):
    return f"(x: float32[N], {parameters}) -> (y: {output})"


@pytest.fixture
def upgrade(later_build, install):
    def upgrade(signature, **macros):
        # The handler never forgets a build, so each must differ from all that it has seen.
        install(later_build(signature + " " * next(_builds), NO_GRADIENT=1, **macros))
        return pyffiops.register("libkept")

    return upgrade


def test_a_pickled_op_takes_a_build_with_the_same_calls(upgrade):
    stored = pickle.dumps(upgrade(FIRST).scale)
    upgrade(taking("by: float = 2, *, more: float = 1"), FACTOR=SUM)
    assert pickle.loads(stored)(X).tolist() == [0, 3, 6, -9]
    upgrade(taking("more: float = 1, by: float = 2"), FACTOR=SUM)
    with pytest.raises(pyffiops.LoadError, match="scale of kept 1.0.*by is no longer argument 2"):
        pickle.loads(stored)


def test_a_pickled_library_refuses_only_the_ops_that_changed(upgrade, later_build, install):
    install(later_build(FIRST))
    stored = pickle.dumps(pyffiops.register("libkept"))
    current = upgrade(taking("by: float = 3"))
    for _ in range(2):  # it stays so when it is stored again
        library = pickle.loads(stored)
        assert library.pairs is current.pairs
        with pytest.raises(pyffiops.LoadError, match="by no longer defaults to 2.0"):
            library.scale(X)
        with pytest.raises(pyffiops.LoadError, match="it has no such op"):
            library.scale_backward(X, 1)
        stored = pickle.dumps(library)
    assert current.scale(X).tolist() == [0, 3, 6, -9]


def test_a_carried_op_ignores_an_installed_plugin_of_its_name(upgrade, later_build):
    stored = pickle.dumps(pyffiops.register(later_build(FIRST, FACTOR=5)).scale)
    upgrade(FIRST)
    assert pickle.loads(stored)(X).tolist() == [0, 5, 10, -15]


@pytest.fixture
def jax():
    pytest.importorskip("flatbuffers")
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.fixture
def run(jax):
    """Runs the stored words of `scale(X, 3)`, as if their build were gone."""

    def run(library, words):
        pyffiops.to_jax(library)
        words = np.array(words, np.int64)
        words[1] = next(_builds)
        call = jax.ffi.ffi_call("pyffiops_call", jax.ShapeDtypeStruct(X.shape, X.dtype))
        return call(X, call=words).tolist()

    return run


def words_of(op):
    from pyffiops.frameworks.inference import Layout
    from pyffiops.frameworks.jax import lowering

    values = {"x": Layout("float32", X.shape), "by": 3.0}
    return np.frombuffer(lowering.prepare(op, values, ["cpu"])[1], np.int64)


def released_words():
    """As 0.1.0 wrote them, with no signature at the end."""
    name, three = np.frombuffer(b"kept.scale".ljust(16, b"\0"), np.int64), 0x4008 << 48
    return [1, 0, 3, 3, 1, 10, *name, 1, 12, 3, three, 1, 12, 1, ord("N"), 4]


@pytest.mark.parametrize(
    ("later", "factor", "named", "unnamed"),
    [
        (FIRST, "pfo_float(call, 1)", 3, 3),
        (taking("by: float = 2, more: float = 1"), SUM, 4, 4),
        (taking("by: float = 2, *, more: int = 2"), "pfo_float(call, 1) * pfo_int(call, 2)", 6, 6),
        (
            "(x: float32[K], by: float = 2, b: float32[K] | None = None) -> (y: float32[K])",
            'pfo_axis(call, "K") + !pfo_data(call, 2)',
            5,
            5,
        ),
        (taking("by: float = 2, *, more: float = 1"), SUM, 4, "could be meant for by or more"),
        (taking("by: int = 2"), "1", "by no longer defaults", "do not fit"),
        (taking("by: float = 2, *, n: int"), "1", "needs the new argument n", "do not fit"),
        (taking("by: float = 2", "float32[2*N]"), "1", "y was float32", "it returns"),
        (taking("by: float = 2", "float64[N]"), "1", "y was float32", "it returns"),
        (FIRST + " where N > 4", "1", "N > 4", "N > 4"),
    ],
)
def test_a_jax_call_takes_a_build_with_the_same_calls(upgrade, run, later, factor, named, unnamed):
    stored = words_of(upgrade(FIRST).scale)
    library = upgrade(later, FACTOR=factor)
    for words, wanted in ((stored, named), (released_words(), unnamed)):
        if isinstance(wanted, str):
            with pytest.raises(Exception, match=wanted):
                run(library, words)
        else:
            assert run(library, words) == (X * wanted).tolist()


def test_a_jax_call_gives_its_whole_array_to_a_build_that_takes_the_shape(upgrade, jax):
    stored = np.array(words_of(upgrade(FIRST).scale))
    stored[1] = next(_builds)
    later = FIRST.replace("x: float32[N]", "x: Shape[float32[N]]")
    pyffiops.to_jax(upgrade(later, FACTOR="pfo_size(call, 0)"))  # which reads x all the same
    call = jax.ffi.ffi_call("pyffiops_call", jax.ShapeDtypeStruct(X.shape, X.dtype))
    assert call(X, call=stored).tolist() == (4 * X).tolist()


def test_a_jax_call_of_a_carried_plugin_takes_no_other_build(upgrade, later_build, run):
    stored = words_of(pyffiops.register(later_build(FIRST, FACTOR=7)).scale)
    with pytest.raises(Exception, match="only if both are installed"):
        run(upgrade(FIRST), stored)


def test_exported_programs_run_in_a_process_with_later_builds(jax, upgrade, later_build, tmp_path):
    """The last call is never awaited, so the process ends while XLA's thread may need Python."""
    allowed = [jax.export.DisabledSafetyCheck.custom_call("pyffiops_call")]
    export = jax.export.export(
        jax.jit(upgrade(FIRST).pairs), platforms=["cpu"], disabled_checks=allowed
    )
    (tmp_path / "new.jax").write_bytes(export(np.int32([1, 2, 3, 4])).serialize())
    later = later_build(taking("by: float = 2, more: int = 0"), FACTOR="pfo_float(call, 1) + 1")
    script = """
    import jax
    jax.config.update("jax_platforms", "cpu")
    sys.path.append(sys.argv[1])
    pyffiops.to_jax(pyffiops.register("libkept"))
    old, new = (jax.export.deserialize(bytearray(open(p, "rb").read())) for p in sys.argv[2:])
    x = np.float32([0, 1, 2, -3])
    print(old.call(x), old.call(-x), new.call(np.int32([1, 2, 3, 4])).sums)
    jax.jit(jax.grad(lambda x: old.call(x).sum() * jax.numpy.sin(x[0] + np.ones(10**6)).sum()))(x)
    """
    released = Path(__file__).parent / "files/kept.jax"
    printed = run_python(script, later.parent, released, tmp_path / "new.jax")
    assert printed == "[  0.   4.   8. -12.] [-0. -4. -8. 12.] [3 7]"
