"""Drawn programs give the same results eagerly, compiled and under JAX, or are clearly refused."""

import functools
import types

import numpy as np
import pytest
from frameworks.differential import programs

torch = pytest.importorskip("torch")

from frameworks.differential import references  # noqa: E402
from frameworks.differential.comparing import (  # noqa: E402
    Comparison,
    Torch,
    derived,
    drawn,
    inputs,
    loss,
    run_torch,
    stateful,
)

ALL = "writes", "aliases", "objects", "generators"


def torch_function(ops, program, backend):
    function = program.function()
    if backend:
        torch.compiler.reset()
        is_whole = program.features.isdisjoint({"objects", "generators"})
        options = {"backend": backend, "dynamic": program.dynamic, "fullgraph": is_whole}
        function = torch.compile(function, **options)
    return functools.partial(function, ops, Torch(program))


def error_without_pyffiops(program, backend):
    """torch cannot compile some programs even when they call only its own operations."""
    function = torch_function(references, program, backend)
    try:
        for call in program.calls:
            run_torch(function, program, call)
    except (RuntimeError, references.OverlapError) as error:
        return type(error)


def check_torch(ops, seeds, backend):
    comparison = Comparison(run_torch)
    for program in map(programs.draw, seeds):
        try:
            comparison.add(program, torch_function(ops, program, backend))
        except RuntimeError as error:
            if error_without_pyffiops(program, backend) is not type(error):
                raise
    return comparison


@drawn([*range(60), *stateful(*range(60)), *derived(*range(30))], 2000)
def test_eager_torch(ops, seeds):
    check_torch(ops, seeds, None).require(*ALL, "jvp", "grad")


@drawn([1, 3, 4, 5, 9, 286, *stateful(0, 1), *derived(7)], 150)
def test_aot_eager(ops, seeds):
    check_torch(ops, seeds, "aot_eager").require(*ALL)


@drawn([3, 17, 388], 15)
def test_inductor(ops, seeds, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    check_torch(ops, seeds, "inductor").require("writes")


def test_refusals_do_not_pass_for_agreement(ops):
    def refuse(*_):
        raise RuntimeError("it keeps its own random state")

    comparison = Comparison(run_torch)
    drawing = (it for it in map(programs.draw, range(100)) if "checkpointed draw" in it.features)
    comparison.add(next(it for it in drawing if it.differentiated), refuse)
    with pytest.raises(AssertionError, match="'refused': 3"):
        comparison.require()


def jax_function(jax, ops, program):
    framework = types.SimpleNamespace(
        stack=jax.numpy.stack,
        cat=jax.numpy.concatenate,
        checkpoint=lambda function, x: jax.checkpoint(function)(x),
        jvp=lambda function, x, tangent: jax.jvp(function, (x,), (tangent,))[1],
        grad=lambda function, x: jax.grad(function)(x),
        vmap=lambda function, rows: jax.vmap(function)(rows),
        scan=lambda step, carry: jax.lax.scan(lambda carry, _: step(carry), carry, None, 2),
    )
    function = functools.partial(program.function(), ops, framework)

    def with_loss(*arguments):
        values, draws = function(*arguments)
        return loss(values, draws), {"values": values, "draws": draws}

    def with_gradients(*arguments):
        gradients, found = jax.grad(with_loss, (0, 1, 2), has_aux=True)(*arguments)
        return found | dict(zip(("d_x", "d_y", "d_w"), gradients, strict=True))

    return with_gradients if program.differentiated else lambda *given: with_loss(*given)[1]


@drawn([*range(9), 55, *derived(7)], 400)
def test_jax(ops, seeds):
    """JAX's arrays cannot be written, and its traces hold neither objects nor generators."""
    jax = pytest.importorskip("jax")

    def run(function, program, call):
        *arrays, both = (jax.device_put(array, jax.devices("cpu")[0]) for array in inputs(call))
        found = function(*arrays, both[: call.n], both[-call.n :], call.s, call.k)
        return {name: np.asarray(array) for name, array in found.items()}

    comparison = Comparison(run)
    for program in (it for it in map(programs.draw, seeds) if it.features.isdisjoint(ALL)):
        function = jax_function(jax, ops, program)
        if program.seed % 4:
            function = jax.jit(function, static_argnums=(7, 8))
        comparison.add(program, function)
    comparison.require()
