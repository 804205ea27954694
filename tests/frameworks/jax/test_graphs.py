"""XLA replays a call from a CUDA graph only where that is as good as making it again."""

import re
from pathlib import Path

import numpy as np
import pytest

import pyffiops

jax = pytest.importorskip("jax")
jnp = jax.numpy

LENGTH, RUNS = 10, 40
"""XLA makes graphs of five calls or more, and records one again for each new set of buffers."""

DECLARATIONS = r"""
#include <math.h>
static int nothing(const PfoCall *call) { return PFO_OK; }
#define OP(name, signature) PFO_OP(name, signature); PFO_KERNEL(name, cpu, "", nothing)
#define CAPTURABLE(name, signature) OP(name, signature); PFO_CAPTURABLE(name)
PFO_OP(elementwise, "(x: float32[*S]) -> (y: float32[*S])");
PFO_ELEMENTWISE_KERNEL(elementwise, "", fabsf, float, float);
OP(undeclared, "(x: float32[N]) -> (y: float32[N])");
CAPTURABLE(declared, "(x: float32[N]) -> (y: float32[N])");
CAPTURABLE(from_host, "(x: Host[float32[N]]) -> (y: float32[N])");
CAPTURABLE(to_host, "(x: float32[N]) -> (y: int)");
CAPTURABLE(drawing, "(x: float32[N]) -> (y: float32[N])");
PFO_RANDOM(drawing);
"""


def test_which_calls_are_offered_to_a_graph():
    ops = pyffiops.load_inline("offered", c=DECLARATIONS)

    def targets(text):
        return set(re.findall(r"custom_call @(pyffiops\w+)", text))

    def is_offered(name, size=4):
        traced = jax.jit(getattr(ops, name)).trace(jax.ShapeDtypeStruct((size,), "float32"))
        (target,) = targets(traced.lower(lowering_platforms=("cuda",)).as_text())
        return target == "pyffiops_capturable_call"

    assert set(filter(is_offered, ops.__description__.ops)) == {"elementwise", "declared"}
    assert not is_offered("declared", size=0)
    checks = [jax.export.DisabledSafetyCheck.custom_call("pyffiops_call")]
    export = jax.export.export(jax.jit(ops.declared), platforms=["cuda"], disabled_checks=checks)
    assert targets(export(np.ones(4, "float32")).mlir_module()) == {"pyffiops_call"}


@pytest.fixture(scope="module")
def plugin():
    return pyffiops.load("captured", [Path(__file__).with_name("captured.cu")])


@pytest.fixture
def ops(plugin):
    plugin.count_calls()
    return pyffiops.to_jax(plugin)


def results(step, size=8):
    """Yield the first element of what a chain of steps gives for x = 0, 1, 2 and so on."""

    @jax.jit
    def chain(x):
        for _ in range(LENGTH):
            x = step(x)
        return x

    for run in range(RUNS):
        yield np.array(chain(jnp.full(size, run, "float32")))[:1].sum()


@pytest.mark.gpu
def test_capturable_calls_are_replayed_on_new_values(plugin, ops):
    def written(x):
        ones, x = ops.written(x)
        return x * ones

    for step in (ops.declared, written, ops.elementwise):
        assert list(results(step)) == [run + LENGTH for run in range(RUNS)]
        assert plugin.count_calls() < LENGTH * RUNS / 2


@pytest.mark.gpu
def test_a_replay_reads_the_new_seed(plugin, ops):
    found = results(lambda x: ops.seeded(x, seed=x[0].astype("int32")))
    assert list(found) == [run * 2**LENGTH for run in range(RUNS)]
    assert plugin.count_calls() < LENGTH * RUNS / 2


@pytest.mark.gpu
def test_calls_that_queue_nothing(ops):
    assert not any(results(lambda x: ops.elementwise(ops.declared(x)), size=0))
    found = results(lambda x: ops.declared(ops.idle(x)))
    assert list(found) == [run + LENGTH for run in range(RUNS)]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["counting", "drawing"])
def test_state_on_the_host_is_read_at_every_call(ops, name):
    found = results(lambda x: ops.elementwise(getattr(ops, name)(x)))
    calls = np.arange(RUNS * LENGTH).reshape(RUNS, LENGTH).sum(1)
    assert list(found) == [run + calls[run] + LENGTH for run in range(RUNS)]


@pytest.mark.gpu
def test_kernels_that_wait_allocate_or_use_host_memory_run_at_every_call(plugin, ops):
    for step in (ops.waiting, lambda x: ops.from_host(x, x)):
        assert list(results(step)) == [run * 2**LENGTH for run in range(RUNS)]
        assert plugin.count_calls() == LENGTH * RUNS
    found = results(lambda x: x * 0 + ops.to_host(x).calls)
    assert list(found) == [(run + 1) * LENGTH for run in range(RUNS)]
    assert list(results(ops.with_scratch)) == [run + LENGTH for run in range(RUNS)]


@pytest.mark.gpu
def test_scratch_memory_in_a_capturable_kernel_is_an_error(ops):
    for call in (lambda: ops.mistaken(jnp.ones(8)).tolist(), lambda: next(results(ops.mistaken))):
        with pytest.raises(Exception, match="PFO_CAPTURABLE, but its kernel uses scratch"):
            call()
    assert next(results(ops.declared)) == LENGTH


@pytest.mark.gpu
def test_a_launch_needs_no_declaration_and_is_first_loaded_while_xla_captures():
    from pyffiops.build import Plugin

    plugin = Plugin("launched")
    plugin.kernels("__global__ void step(const float *x, float *y) { y[threadIdx.x] = *x + 1; }")
    plugin.op("step", "(x: float32[N]) -> (y: float32[N])", cuda="step<<<1, N>>>(x, y)")
    step = plugin.load().step
    assert "pyffiops_capturable_call" in jax.jit(step).lower(jnp.ones(8)).as_text()
    assert list(results(step)) == [run + LENGTH for run in range(RUNS)]
