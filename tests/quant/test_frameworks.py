"""What libquant declares to frameworks: batch axes, autocast, graphs and derivatives."""

import itertools

import numpy as np
import pytest
from quant.calls import every_call
from quant.oracles import to_torch

import pyffiops


def declaring(library, trait):
    """Return one call of each op that makes a declaration."""
    calls = {call.op: call for call in every_call(4, 256, "float32")}
    ops = library.__description__.ops
    return [calls[name] for name in ops if getattr(ops[name], trait)]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def mapped_and_looped(op, call, convert, vmap):
    """Each item has two rows, and they are mapped over the second axis."""
    run, parameters = op.description.batched, op.description.signature.parameters
    args = [convert(arg) if isinstance(arg, np.ndarray) else arg for arg in call.args]
    has_run = [bool(p.array) and p.array.axes[0].value == run for p in parameters[: len(args)]]
    places = np.flatnonzero(has_run).tolist()

    def on_item(*item):
        given = dict(enumerate(args)) | dict(zip(places, item, strict=True))
        return as_tuple(op(*given.values(), **call.kwargs))

    batch = [args[place][:4].reshape(2, 2, *args[place].shape[1:]) for place in places]
    looped = [on_item(*(array[:, index] for array in batch)) for index in range(2)]
    return tuple(vmap(on_item, 1)(*batch)), looped


def assert_items_agree(call, mapped, looped, as_numpy):
    for index, item in enumerate(looped):
        for found, wanted in zip(mapped, item, strict=True):
            found, wanted = as_numpy(found[index]), as_numpy(wanted)
            if call.exact:
                np.testing.assert_array_equal(found, wanted, call.op, strict=True)
            else:
                limit = 1e-5 * abs(wanted).max()
                np.testing.assert_allclose(found, wanted, 0, limit, err_msg=call.op, strict=True)


def test_torchs_vmap_of_each_batched_op_equals_a_loop(library):
    torch = pytest.importorskip("torch")

    def convert(array):
        dtype = getattr(torch, array.dtype.name)
        return torch.from_numpy(array.copy().view(f"i{array.itemsize}")).view(dtype)

    calls = declaring(library, "batched")
    assert {"quantize", "fake_quantize_backward", "linear_nf4"} <= {call.op for call in calls}
    for call in calls:
        found = mapped_and_looped(getattr(library, call.op), call, convert, torch.vmap)
        assert_items_agree(call, *found, lambda tensor: tensor.float().numpy())


def test_jaxs_vmap_of_each_batched_op_is_one_call_that_equals_a_loop(library):
    jax = pytest.importorskip("jax")
    calls = declaring(library, "batched")

    @jax.jit
    def everything():
        convert = jax.numpy.asarray
        return [mapped_and_looped(getattr(library, c.op), c, convert, jax.vmap) for c in calls]

    with jax.default_device(jax.devices("cpu")[0]):
        lowered = everything.lower()
        assert "stablehlo.while" not in lowered.as_text()
        for call, found in zip(calls, lowered.compile()(), strict=True):
            assert_items_agree(call, *found, lambda array: np.asarray(array).astype("float32"))


@pytest.mark.parametrize(("family", "target"), [("linear_", "bfloat16"), ("_cell", "float32")])
def test_autocast_settles_only_arrays_that_must_agree_and_do_not(library, family, target):
    """The cells have no 16-bit kernels."""
    torch = pytest.importorskip("torch")
    calls = [call for call in declaring(library, "autocast") if family in call.op]
    assert len(calls) >= 2
    for call in calls:
        op = getattr(library, call.op)
        args = [to_torch(a) if isinstance(a, np.ndarray) else a for a in call.args]
        if call.op == "linear_nf4_rounded":
            args.append(torch.ones(args[-1]))  # a bias
        mixed = [args[0].bfloat16(), *args[1:]]
        settled = [
            a.to(getattr(torch, target)) if torch.is_tensor(a) and p.array.is_generic else a
            for p, a in zip(op.description.signature.parameters, mixed, strict=False)
        ]
        with torch.autocast("cpu", torch.bfloat16):
            found = op(*args), op(*mixed), pyffiops.to_torch(op)(*mixed)
        wanted = op(*args), op(*settled), op(*settled)
        torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.gpu
def test_each_capturable_op_gives_the_same_bits_in_a_graph_of_xlas(library):
    jax = pytest.importorskip("jax")
    ops, described = pyffiops.to_jax(library), library.__description__.ops
    calls = {call.op: call for call in every_call(4, 256, "float32")}
    calls = [call for name, call in calls.items() if "capturable" in described[name].traits]
    assert {"quantize", "quantize_q4_k", "unscale_", "gru_cell_backward"} <= {c.op for c in calls}
    leaves, tree = jax.tree.flatten([call.args for call in calls])
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]

    def everything(arrays):
        given = (dict(enumerate(leaves)) | dict(zip(places, arrays, strict=True))).values()
        pairs = zip(calls, tree.unflatten(given), strict=True)
        return [getattr(ops, call.op)(*args, **call.kwargs) for call, args in pairs]

    replayed = jax.jit(everything)
    launched = jax.jit(everything, compiler_options={"xla_gpu_enable_command_buffer": ""})
    for shift in range(4):
        arrays = [np.roll(leaves[index], shift) for index in places]
        found, wanted = (jax.tree.leaves(each(arrays)) for each in (replayed, launched))
        assert [it.tobytes() for it in found] == [it.tobytes() for it in wanted]


@pytest.mark.parametrize("name", ["q4_0", "nf4", "fp8", "fake_quantize"])
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_kind_of_second_derivative(name, place):
    torch, quant = pytest.importorskip("torch"), pyffiops.register("quant")
    x, bias = torch.linspace(-1, 1, 64)[None].to(place), torch.linspace(0, 1, 4).to(place)
    dense = torch.linspace(-2, 3, 256).sin().reshape(4, 64).to(place)
    if name == "q4_0":
        weights = [quant.quantize_q4_0(dense)]
        dense = quant.dequantize_q4_0(*weights)
    elif name == "nf4":
        weights = [*quant.quantize_nf4(dense), 4]
        dense = quant.dequantize_nf4(*weights[:2], [4, 64])
    elif name == "fp8":
        weights = quant.quantize_rows(dense, dtype=torch.float8_e4m3fn)
        dense = weights[0].float() * weights[1][:, None]

    def ours(x, bias):
        if name == "fake_quantize":
            return quant.fake_quantize(x, 0.005)[:, ::16] + bias
        return getattr(quant, f"linear_{name}")(x, *weights, bias)

    def theirs(x, bias):
        if name == "fake_quantize":
            rounded = torch.fake_quantize_per_tensor_affine(x.detach(), 0.005, 0, -128, 127)
            return (rounded + (x - x.detach()) * (x.abs() < 0.635))[:, ::16] + bias
        return x @ dense.T + bias

    def of_one_vector(function):
        return lambda both: function(both[None, :64], both[64:]).sin().sum()

    both, modes = torch.cat([x[0], bias]), (torch.func.jacfwd, torch.func.jacrev)
    wanted = torch.func.jacrev(torch.func.jacrev(of_one_vector(theirs)))(both)
    for outer, inner in itertools.product(modes, repeat=2):
        found = outer(inner(of_one_vector(ours)))(both)
        torch.testing.assert_close(found, wanted, rtol=2e-2, atol=2e-2)
