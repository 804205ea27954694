import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from frameworks import cases
from support.pages import ROOT

import pyffiops

jax = pytest.importorskip("jax")
jnp = jax.numpy
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


@pytest.fixture(autouse=True)
def on_the_cpu_unless_asked():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def put(device):
    return functools.partial(jax.device_put, device=jax.devices(device)[0])


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("name", [*cases.DIFFERENTIABLE, "quantize_rows", "dequantize_nf4"])
def test_results_are_those_of_numpy_calls(quant, put, name):
    args, kwargs, _ = cases.call_of(quant, name)
    op, (first, *others) = getattr(quant, name), cases.converted(args, put)
    wanted = op(*args, **kwargs)
    for function in (op, pyffiops.to_jax(op)):
        call = lambda first: function(first, *others, **kwargs)  # noqa: B023, E731
        for found in (call(first), jax.jit(call)(first)):
            assert jax.tree.structure(found) == jax.tree.structure(wanted)
            for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
                assert (ours.dtype, ours.devices()) == (theirs.dtype, first.devices())
                close(ours, theirs)


@pytest.mark.parametrize("name", cases.DIFFERENTIABLE)
def test_gradients_are_those_of_torch(quant, put, name):
    torch = pytest.importorskip("torch")
    args, kwargs, positions = cases.call_of(quant, name)

    def loss(fixed, *varying):
        given = dict(enumerate(fixed)) | dict(zip(positions, varying, strict=True))
        result = getattr(quant, name)(*given.values(), **kwargs)
        return sum((y * y).sum() for y in cases.differentiable_outputs(name, result))

    tensors, arrays = cases.converted(args, torch.tensor), cases.converted(args, put)
    leaves = [tensors[position].requires_grad_() for position in positions]
    wanted = torch.autograd.grad(loss(tensors, *leaves), leaves)
    gradient = jax.jit(jax.grad(lambda varying: loss(arrays, *varying)))
    for ours, theirs in zip(gradient([arrays[i] for i in positions]), wanted, strict=True):
        close(ours, theirs, rtol=1e-3, atol=1e-3)


def test_it_lowers_to_one_custom_call_with_no_callback_or_transfer(quant, put):
    x, function = put(np.ones(64, np.float32)), jax.jit(quant.quantize_q8_0)
    text = function.lower(x).as_text()
    assert text.count("custom_call @") == text.count("custom_call @pyffiops_") == 1
    assert "callback" not in text
    with jax.transfer_guard("disallow"):
        assert function(x).shape == quant.quantize_q8_0(x).shape == (68,)


def test_vmap_and_scan_and_remat(quant, put):
    x = put(np.linspace(-2, 2, 12, dtype=np.float32).reshape(4, 3))
    total = jax.checkpoint(lambda row: quant.fake_quantize(row, 0.25, 0, -4, 3).sum())
    wanted = (np.round(np.asarray(x) * 4) >= -4) & (np.round(np.asarray(x) * 4) <= 3)
    close(jax.vmap(jax.grad(total))(x), wanted)
    close(jax.grad(lambda x: jax.vmap(total)(x).sum())(x), wanted)
    close(jax.grad(lambda x: jax.lax.scan(lambda c, r: (c + total(r), 0), 0.0, x)[0])(x), wanted)


def test_vmap_keeps_items_apart(sample):
    x = jnp.arange(6.0).reshape(2, 3)
    close(jax.vmap(sample.running_sum, in_axes=1)(x), x.T.cumsum(1))
    close(jax.vmap(sample.axpy, in_axes=(0, None))(x, x[0]), x + x[0])


def test_narrow_dtypes_and_transposes_and_empty_arrays(quant, put):
    x = put(np.arange(6, dtype=jnp.bfloat16).reshape(2, 3))
    q = jax.jit(lambda x: quant.quantize(x.T, 0.5, dtype=jnp.float8_e4m3fn))(x)
    assert q.dtype == jnp.float8_e4m3fn
    close(q.astype(np.float32), [[0, 6], [2, 8], [4, 10]])
    assert quant.quantize(x[:0], 0.5).shape == (0, 3)
    assert quant.quantize(x[0, 1], 0.5) == 2


def test_attributes_and_axes_reach_the_kernel(sample):
    x = jnp.ones((2, 6))
    assert sample.name(x).tolist() == [3, 6, 3, 1, 3, 0.5, 0, 1, -1]
    found = sample.name(x, "12345678", False, [4, 5], [], words=["é", "", "abc"], limit=0.0)
    assert found.tolist() == [3, 6, 8, 0, 9, 0, 5, 0, -1]
    assert [sample.name(x, limit=zero)[7] for zero in (0.0, -0.0)] == [0, 1]
    assert sample.name(x, sizes=[2**40, -(2**40), 1])[4] == 1


def test_factories_and_shape_functions(sample):
    assert pyffiops.to_jax(sample).iota(3, step=2).tolist() == [0, 2, 4]
    assert isinstance(sample.iota(3, like=jnp.ones(1)), jax.Array)
    assert jax.jit(sample.pair_sums)(jnp.arange(3.0)).tolist() == [1, 2, 3]


def test_second_derivatives_and_lists_and_complex_numbers(sample, x64):
    x = jnp.array([1.0, -2.0])
    close(jax.jacrev(jax.grad(lambda x: sample.cube(x).sum()))(x), np.diag(6 * x))
    xs = [np.full(i % 3, 1.0) for i in range(40)]  # too many for the handler's stack
    found = jax.jit(jax.grad(lambda xs: sum(y.sum() for y in sample.scale_all(3, xs)[1:])))(xs)
    close(np.concatenate(found), 3)
    z, by = jnp.array([[1 + 2j, -1j], [3 - 1j, 2 + 1j]])
    wanted = jax.grad(lambda z: abs(z * by + 1).sum())(z)
    close(jax.grad(lambda z: abs(sample.times(z, by=by) + 1).sum())(z), wanted)


def test_missing_derivatives_are_type_errors(quant, sample):
    x = jnp.ones((1, 3))
    with pytest.raises(TypeError, match="y is being differentiated, but the op has no gradient"):
        jax.grad(lambda y: sample.axpy(x, y).sum())(x)
    close(jax.grad(lambda y: (y * sample.axpy(x, jax.lax.stop_gradient(y))).sum())(x), 2)
    first = jax.grad(lambda xg: quant.gru_cell(xg, x, x[:, :1]).h_next.sum())
    with pytest.raises(TypeError, match="no second derivative"):
        jax.grad(lambda xg: first(xg).sum())(x)


def test_a_gradient_op_may_return_a_workspace_but_not_write_an_input_or_take_a_scalar():
    source = """
    #include <pyffiops.h>
    static int run(const PfoCall *call) {
        *(float *)pfo_data(call, call->slot_count - 1) = 7;
        return PFO_OK;
    }
    #define OP(name, signature) PFO_OP(name, signature); PFO_KERNEL(name, cpu, "", run)
    OP(f, "(x: float32[()]) -> (y: float32[()])");
    OP(f_1, "(d_y: float32[()]) -> (work: int8[9], d_x: float32[()])");
    OP(g, "(x: float32[()]) -> (y: float32[()])");
    OP(g_1, "(d_y: float32[()], x: Mut[float32[()]]) -> (d_x: float32[()])");
    OP(h, "(x: float32[()]) -> (n: int, y: float32[()])");
    OP(h_1, "(d_y: float32[()], n: int) -> (d_x: float32[()])");
    PFO_GRAD(h, h_1);
    PFO_GRAD(f, f_1);
    PFO_GRAD(g, g_1);
    """
    ops = pyffiops.load_inline("untidy", c=source)
    assert jax.grad(ops.f)(1.0) == 7
    with pytest.raises(ValueError, match=r"g_1\(\): this gradient op writes x"):
        jax.grad(ops.g)(1.0)
    with pytest.raises(TypeError, match="its gradient op takes n, which JAX traces"):
        jax.grad(lambda x: ops.h(x).y)(1.0)


def test_a_kernels_error_arrives_with_its_message(quant, put):
    x = put(np.ones((1, 4), np.float32))
    with pytest.raises(Exception, match=r"quant.lstm_cell\(\): .*bits"):
        jax.block_until_ready(jax.jit(lambda x: quant.lstm_cell(x, x, x[:, :1], bits=99))(x))


@pytest.mark.parametrize(
    "message",
    [
        b"caf\xe9 \xc3\xa9 \xe2\x82\xac \xf0\x9f\x99\x82",
        b"\xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \x80 \xff",
        "é".encode() * 600,  # which pfo_fail cuts in the middle of a letter
    ],
    ids=["latin-1", "forbidden", "cut"],
)
def test_a_message_that_is_not_utf_8_arrives(message):
    source = r"""
    #include <pyffiops.h>
    PFO_OP(fail, "(text: uint8[N]) -> (y: uint8[N])");
    static int fail(const PfoCall *call) { return pfo_fail(call, 1, "%s", pfo_str(call, 0)); }
    PFO_KERNEL(fail, cpu, "", fail);
    """
    fail = pyffiops.load_inline("failing", c=source).fail
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        fail(jnp.frombuffer(message + b"\0", np.uint8)).tolist()
    assert f"failing.fail(): {message[:1023].decode(errors='replace')}" in str(raised.value)


def test_random_and_output_free_ops_are_not_optimised_away(sample):
    assert jax.jit(lambda x: abs(sample.ticket(x) - sample.ticket(x)))(jnp.ones(1)) == 1
    with pytest.raises(Exception, match="item 1 is not positive"):
        jax.jit(lambda x: (sample.require_positive(x), x)[1])(jnp.array([1.0, -1.0])).tolist()


def test_bad_calls_are_explained(quant, sample):
    x = jnp.ones(32)
    for kind, message, call in [
        (ValueError, "immutable", lambda: quant.quantize(x, 0.1, out=np.empty(32, np.int8))),
        (ValueError, "immutable", lambda: quant.unscale_([x], x[:1], x[:1])),
        (
            ValueError,
            "XLA chooses the stream",
            lambda: pyffiops.to_jax(quant).quantize(x, 1, stream=1),
        ),
        (TypeError, "static_argnames", lambda: jax.jit(quant.quantize)(x, 0.1)),
        (TypeError, "y is float64, which JAX", lambda: sample.axpy(x, np.ones(32))),
        (TypeError, "y must be a JAX or NumPy array", lambda: sample.axpy(x, [1.0])),
        (TypeError, "x is int32, but kernels", lambda: quant.quantize_q4_0(x.astype(int))),
        (ValueError, "multiple of 32", lambda: jax.jit(quant.quantize_q4_0)(x[1:])),
        (TypeError, "Did you mean 'alpha'", lambda: pyffiops.to_jax(sample).axpy(x, x, alfa=1)),
        (TypeError, "missing the required argument y", lambda: pyffiops.to_jax(sample).axpy(x)),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert jax.jit(quant.quantize, static_argnames="scale")(x, 0.5)[0] == 2


def test_functions_pickle(quant):
    function = pyffiops.to_jax(quant.quantize)
    assert pickle.loads(pickle.dumps(function)) is function is pyffiops.to_jax(quant).quantize


def test_the_stored_attribute_keeps_its_format(sample):
    """Exported programs hold these words, so they must run in every later release."""
    from pyffiops.frameworks.jax import encoding

    pyffiops.to_jax(sample)
    digest = encoding.hashlib.sha256(f"{sample.__image__.digest} axpy float32".encode()).digest()
    key, two = np.frombuffer(digest, np.int64)[0], np.float64(2).view(np.int64)
    words = np.array([1, key, 4, 4, 0, 1, ord("f"), 1, 12, 1, 12, 3, two, 1, 12], np.int64)
    x = jnp.ones(2)
    call = jax.ffi.ffi_call("pyffiops_call", jax.ShapeDtypeStruct((2,), np.float32))
    assert call(x, x, call=words).tolist() == [3, 3]
    for index, message in [(1, "has not given to pyffiops.to_jax"), (0, "newer pyffiops")]:
        words[index] += 100
        with pytest.raises(Exception, match=message):
            call(x, x, call=words.copy()).tolist()


def test_an_old_jax_is_told_which_version_is_needed():
    script = """
import jax, pyffiops
jax.__version__, jax.__version_info__ = "0.9.2", (0, 9, 2)
quantize = pyffiops.register("quant").quantize
for call in (lambda: pyffiops.to_jax(quantize), lambda: quantize(jax.numpy.ones(1), 1)):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("needs JAX 0.10 or newer, but this is JAX 0.9.2") == 2, done.stderr


def test_a_private_name_that_jax_has_lost_is_reported(monkeypatch):
    from pyffiops.frameworks.jax import internals

    monkeypatch.setattr(jax, "__version_info__", (0, 12, 1))
    monkeypatch.delattr(jax._src.lax.control_flow.loops, "_scan_known_hoisting", raising=False)
    with pytest.raises(ImportError, match=f"JAX {jax.__version__} lacks. It works with JAX 0.10"):
        internals.keep_in_loops(frozenset())


def test_a_user_may_still_name_the_outputs_for_export():
    pytest.importorskip("flatbuffers")
    source = '#include <pyffiops.h>\nPFO_OP(f, "() -> (mine: int8[()], own: int8[()])");'
    op = pyffiops.load_inline("named", c=source).f
    pyffiops.to_jax(op)
    jax.export.register_namedtuple_serialization(op._result_type, serialized_name="mine")
    program = jax.export.export(jax.jit(lambda x: op._result_type(x, -x)))(1.0).serialize()
    assert jax.export.deserialize(program).call(1.0).own == -1


def test_sharding_over_two_devices():
    script = """
import jax, numpy as np, pyffiops
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
quant, P = pyffiops.register("quant"), jax.P
weight = quant.quantize_q8_0(np.eye(32, dtype=np.float32) * 127)
layer = jax.shard_map(
    quant.linear_q8_0, mesh=jax.sharding.Mesh(jax.devices(), ("rows",)),
    in_specs=(P("rows"), P(), P()), out_specs=P("rows"),
)
x, bias = np.ones((4, 32), np.float32), np.zeros(32, np.float32)
d_x, d_bias = jax.grad(lambda x, bias: layer(x, weight, bias).sum(), (0, 1))(x, bias)
print(round(float(layer(x, weight, bias).mean())), d_x.mean(), d_bias.mean())
with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
    x = jax.device_put(x, P("rows"))
    print(jax.grad(lambda x: quant.linear_q8_0(x, weight).mean())(x).sum())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["127", "127.0", "4.0", "127.0"], done.stderr


def test_vmap_and_draws_over_sharded_axes(sample):
    script = """
import sys, jax, numpy as np, pyffiops
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
sample, quant = (pyffiops.to_jax(pyffiops.register(name)) for name in (sys.argv[1], "quant"))
P, mesh = jax.P, jax.make_mesh((2, 2), ("a", "b"))
x = np.arange(32, dtype=np.float32).reshape(4, 2, 4)
put = lambda *spec: jax.device_put(x, jax.NamedSharding(mesh, P(*spec)))
same, one = np.testing.assert_array_equal, np.ones(1, np.float32)
sums = x.reshape(4, 8).cumsum(1).reshape(x.shape)
same(jax.vmap(sample.running_sum)(put("a")), sums)
with jax.set_mesh(mesh):
    for spec in [("a",), ("a", "b"), (("a", "b"),), (None, "b")]:
        found = jax.jit(jax.vmap(sample.running_sum))(put(*spec))
        same(found, sums)
        assert found.sharding.spec[0] == spec[0]
    same(jax.vmap(jax.vmap(sample.running_sum))(put("a", "b")), x.cumsum(2))
    found = jax.vmap(sample.axpy, (2, None), 2)(put(None, None, "a"), x[..., 0])
    same(found, x + x[..., :1])
    fake = lambda x: quant.fake_quantize(x, 1.0, 0, 0, 9).sum()
    same(jax.grad(lambda x: jax.vmap(fake)(x).sum())(put("a", "b")), x <= 9)
    same(jax.vmap(jax.grad(fake))(put("a")), x <= 9)
    assert len(np.unique(jax.vmap(lambda _: sample.ticket(one))(put(("a", "b"))))) == 4
    draw = lambda spec: jax.jit(jax.shard_map(sample.ticket, in_specs=P(), out_specs=spec))(one)
    assert len(np.unique(draw(P(("a", "b"))))) == 4
    np.testing.assert_raises_regex(ValueError, "replicat", draw, P())
    for refused in (sample.require_positive, jax.vmap(lambda _: sample.ticket(one))):
        np.testing.assert_raises_regex(ValueError, "all mesh axes", refused, put("a")[:, 0, 0])
"""
    command = [sys.executable, "-c", script, sample.__file__]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_our_structs_are_laid_out_as_jaxlibs_are():
    structs = {
        "Extension Extension_Base": "type next",
        "Version Api_Version": "major:major_version minor:minor_version",
        "Metadata Metadata": "version:api_version traits",
        "MetadataRequest Metadata_Extension": "metadata",
        "ErrorRequest Error_Create_Args": "message code:errc",
        "StreamRequest Stream_Get_Args": "context:ctx stream",
        "DeviceRequest DeviceOrdinal_Get_Args": "context:ctx index:device_ordinal",
        "Api Api": "create_error:XLA_FFI_Error_Create get_stream:XLA_FFI_Stream_Get "
        "get_device:XLA_FFI_DeviceOrdinal_Get",
        "Buffer Buffer": "dtype data ndim:rank shape:dims",
        "Buffers Args": "count:size items:args",
        "Buffers Rets": "count:size items:rets",
        "Array Array": "dtype count:size data",
        "Attributes Attrs": "count:size types items:attrs",
        "Frame CallFrame": "extensions:extension_start api context:ctx stage inputs:args "
        "outputs:rets attributes:attrs",
    }
    constants = {
        "METADATA_EXTENSION": "Extension_Metadata",
        "EXECUTE": "ExecutionStage_EXECUTE",
        "ARRAY_ATTRIBUTE": "AttrType_ARRAY",
        "COMMAND_BUFFER_COMPATIBLE": "HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE",
        "BOOL": "DataType_PRED",
        "INT32": "DataType_S32",
        "INT64": "DataType_S64",
        "FLOAT32": "DataType_F32",
        **{n: f"Error_Code_{n}" for n in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INTERNAL")},
    }
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    if "XLA_FFI_InternalExtension" in header:  # its name from jaxlib 0.11 on
        structs["Extension InternalExtension"] = structs.pop("Extension Extension_Base")
    claims = [f"(int)XLA_{ours} == (int)XLA_FFI_{theirs}" for ours, theirs in constants.items()]
    for names, fields in structs.items():
        ours, theirs = names.split()
        claims += [
            f"offsetof(Xla{ours}, {pair[0]}) == offsetof(XLA_FFI_{theirs}, {pair[-1]})"
            for pair in (field.split(":") for field in fields.split())
        ]
    source = '#include "xla_abi.h"\n#include "xla/ffi/api/c_api.h"\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    folder = ROOT / "pyffiops/native/xla"
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{folder}", f"-I{jax.ffi.include_dir()}"]
    done = subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
