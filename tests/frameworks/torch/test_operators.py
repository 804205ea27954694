import io
import pickle

import numpy as np
import pytest
from frameworks import cases

import pyffiops

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("fresh_compiler")


class Graphs(list):
    """A backend that keeps the graphs that it is given."""

    def __call__(self, graph, inputs):
        self.append(graph)
        return graph.forward


def test_a_library_becomes_a_module_of_operators(quant):
    ops = pyffiops.to_torch(quant)
    assert ops is pyffiops.to_torch(quant) is pickle.loads(pickle.dumps(ops))
    assert ops.quantize is pyffiops.to_torch(quant.quantize)
    assert str(ops.unscale_._schema).endswith(
        "::unscale_(Tensor(a0!)[] grads, Tensor inv_scale, Tensor(a2!) found_inf) -> ()"
    )
    assert ops.quantize(torch.tensor([1.0]), 0.5, dtype=torch.uint8).tolist() == [2]
    with pytest.raises(TypeError, match="takes an op or a library, not str"):
        pyffiops.to_torch("quant")


def test_two_builds_of_one_name_stay_apart():
    def build(value):
        return pyffiops.load_inline(
            "twin",
            c='PFO_OP(get, "() -> (x: int32[()])", "");\n'
            f"static int get(const PfoCall *c) {{ *(int *)pfo_data(c, 0) = {value}; return 0; }}\n"
            'PFO_KERNEL(get, cpu, "", get);',
        )

    old, new = pyffiops.to_torch(build(1)), pyffiops.to_torch(build(2))
    assert (old.get().item(), new.get().item()) == (1, 2)


@pytest.mark.parametrize("name", [*cases.DIFFERENTIABLE, "quantize_rows", "dequantize_nf4"])
def test_opcheck(quant, device, name):
    args, kwargs, positions = cases.call_of(quant, name)
    args = cases.converted(args, lambda array: torch.tensor(array, device=device))
    for position in positions:
        args[position].requires_grad_()
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    checks += [] if name == "linear_fp8" else ["test_schema"]  # which cannot compare float8
    operator = pyffiops.to_torch(getattr(quant, name))
    results = torch.library.opcheck(operator, tuple(args), kwargs, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


def test_opcheck_of_mutation_lists_factories_and_shape_functions(quant, sample):
    xs = [torch.ones(2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    for op, args in [
        (quant.unscale_, ([torch.ones(3), torch.ones(2, 2)], torch.tensor([0.5]), torch.zeros(1))),
        (sample.scale_all, (3, xs)),
        (sample.iota, (4,)),
        (sample.pair_sums, (torch.ones(4),)),
        (sample.name, (torch.ones(2, 4),)),
    ]:
        assert set(torch.library.opcheck(pyffiops.to_torch(op), args).values()) == {"SUCCESS"}


def test_attributes_and_defaults_reach_the_kernel(sample):
    ops, x = pyffiops.to_torch(sample), torch.ones(2, 6)
    assert ops.name(x).tolist() == [3, 6, 3, 1, 3, 0.5, 0, 1, -1]
    found = ops.name(x, None, False, [4, 5], [1.5], words=["ab", "c"], limit=1.0)
    assert found.tolist() == [3, 6, 3, 0, 9, 1.5, 3, 0, -1]
    assert ops.iota(3, step=2).tolist() == [0, 2, 4]
    assert ops.iota(3, device="meta").is_meta
    assert ops.scale_all(2, []) == []
    with torch.inference_mode():
        assert ops.axpy(torch.ones(1), torch.ones(1), 2.0).item() == 3
    with pytest.raises(ValueError, match="alpha is too small"):
        ops.axpy(x, x, -1000.0)


def test_meta_tensors_get_shapes_and_the_usual_errors(quant, sample, wrap):
    x = torch.empty(5, 64, device="meta")
    blocks = wrap(quant.quantize_q4_0)(x)
    assert (blocks.shape, blocks.dtype, blocks.is_meta) == ((5, 36), torch.uint8, True)
    assert wrap(sample.pair_sums)(x[0]).shape == (64 * 63 // 2,)
    with pytest.raises(ValueError, match="multiple of 32"):
        wrap(quant.quantize_q4_0)(x[:, :33])
    with pytest.raises(TypeError, match="x is int32, but kernels exist"):
        wrap(quant.quantize_q4_0)(x.int())
    with pytest.raises(ValueError, match="x is on meta, but weight is on cpu"):
        wrap(quant.linear_q4_0)(x, torch.zeros(5, 36, dtype=torch.uint8))


def test_vmap_keeps_items_apart(sample, wrap):
    x = torch.arange(6.0).reshape(2, 3)
    running_sum = torch.vmap(wrap(sample.running_sum), in_dims=1)
    torch.testing.assert_close(running_sum(x), x.T.cumsum(1))
    assert running_sum(x[:, :0]).shape == (0, 2)


def test_dispatch_modes_see_the_operator(sample, wrap):
    seen = []

    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    x = torch.ones(2)
    with Watcher():
        y = wrap(sample.axpy)(x, x)
    assert y.tolist() == [2, 2]
    assert pyffiops.to_torch(sample.axpy) in seen


def test_one_graph_serves_every_size(quant, sample, wrap):
    ops, others, graphs = wrap(quant), wrap(sample), Graphs()

    @torch.compile(fullgraph=True, dynamic=True, backend=graphs)
    def program(x):
        packed, absmax = ops.quantize_nf4(x)
        restored = ops.dequantize_nf4(packed, absmax, x.shape)
        return ops.quantize_q8_0(restored), others.pair_sums(x[:, 0])

    for rows, columns in [(3, 64), (5, 128), (7, 96)]:
        x = torch.randn(rows, columns)
        restored = quant.dequantize_nf4(*quant.quantize_nf4(x), x.shape)
        wanted = quant.quantize_q8_0(restored), sample.pair_sums(x[:, 0])
        torch.testing.assert_close(program(x), wanted)
    assert len(graphs) == 1


def test_a_plain_op_keeps_its_calling_convention_when_compiled(quant, sample):
    def program(x, out):
        rows = quant.quantize_rows(x, dtype=np.int8)
        quant.quantize(x, 0.5, dtype="uint8", out=out)
        quant.quantize(x, 0.5, dtype=np.dtype("uint8"), out=out)
        return rows.scale, sample.iota(x.shape[0], like=x)

    x, out = torch.rand(3, 4) * 9, torch.zeros(3, 4, dtype=torch.uint8)
    scale, numbers = torch.compile(program, fullgraph=True, backend="aot_eager")(x, out)
    torch.testing.assert_close(scale, x.amax(1) / 127)
    assert torch.equal(out, (x * 2).round().byte())
    assert numbers.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [(float, "float64"), (int, "int64"), (np.half, "float16"), (np.byte, "int8")],
)
def test_a_dtype_means_what_numpy_means_by_it_when_compiled(given, wanted):
    source = """
        #include <pyffiops.h>
        PFO_OP(empty, "(x: float32[N], dtype: type[T]) -> (y: T[0])");
        static int run(const PfoCall *call) { return !call; }
    """
    for name in ("float16", "float32", "float64", "int8", "int32", "int64"):
        source += f'PFO_KERNEL(empty, cpu, "T={name}", run);\n'
    empty = pyffiops.load_inline("dtypes", c=source).empty
    program = torch.compile(lambda x: empty(x, given), fullgraph=True, backend="eager")
    assert program(torch.ones(1)).dtype == getattr(torch, wanted)


@pytest.mark.parametrize(
    "keywords", [{"dtype": "qint8"}, {"dtype": "char"}, {"zero_point": True}, {"zero": 1}]
)
def test_compiled_code_refuses_what_the_op_refuses(quant, keywords):
    def program(x):
        return quant.quantize(x, 0.5, **keywords)

    with pytest.raises(TypeError) as eager:
        program(torch.ones(2))
    with pytest.raises(TypeError) as compiled:
        torch.compile(program, backend="eager")(torch.ones(2))
    assert str(compiled.value) == str(eager.value)


def test_compiled_code_refuses_one_tensor_for_two_outputs(sample):
    def program(x, out):
        return sample.scale_all(2, [x, x + 1], out=[out, out])

    out = torch.zeros(2).double()
    with pytest.raises(ValueError, match="out"):
        torch.compile(program, backend="eager")(torch.ones(2).double(), out)
    assert out.tolist() == [0, 0]


def exported(program):
    class Program(torch.nn.Module):
        def forward(self, *args):
            return program(*args)

    def run(*args):
        file = io.BytesIO()
        torch.export.save(torch.export.export(Program(), args), file)
        return torch.export.load(io.BytesIO(file.getvalue())).module()(*args)

    return run


def batched(program):
    return lambda *args: torch.vmap(program)(*(arg[None] for arg in args))


TRACERS = {
    "eager": lambda program: torch.compile(program, fullgraph=True, backend="eager"),
    "aot": lambda program: torch.compile(program, fullgraph=True, backend="aot_eager"),
    "inductor": lambda program: torch.compile(program, fullgraph=True, dynamic=True),
    "export": exported,
    "vmap": batched,
    "compiled vmap": lambda program: torch.compile(batched(program), fullgraph=True),
    "functionalize": torch.func.functionalize,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_traced_outputs_may_interleave_but_not_overlap(sample, tracer):
    def run(first, second):
        def program(x, out):
            return sample.scale_all(2, [x, x + 1], out=[out[first], out[second]])[0] + 1

        TRACERS[tracer](program)(torch.ones(2).double(), out)

    out = torch.zeros(4).double()
    for second in (slice(0, 2), slice(1, 3)):
        with pytest.raises(ValueError, match=r"out\[0\] and out\[1\] are both written"):
            run(slice(0, 2), second)
    assert out.tolist() == [0, 0, 0, 0]
    run(slice(0, 4, 2), slice(1, 4, 2))
    assert out.tolist() == [2, 4, 2, 4]


def test_a_graph_compiled_for_separate_outputs_refuses_overlapping_ones(quant, device):
    program = torch.compile(lambda v, g, w, n: quant.weight_norm(v, g, out=(w, n)), fullgraph=True)
    v, g = torch.full((2, 4), 2.0, device=device), torch.ones(2, device=device)
    w, norms = program(v, g, torch.zeros_like(v), torch.zeros_like(g))
    assert (w.tolist(), norms.tolist()) == ([[0.5] * 4] * 2, [4, 4])
    for inside in (w[1, :2], w.detach()[0, :2]):
        with pytest.raises(ValueError, match="overlap in memory"):
            program(v, g, w, inside)
    assert w.tolist() == [[0.5] * 4] * 2


@pytest.mark.parametrize("tracer", ["inductor", "export"])
def test_a_traced_output_may_not_overlap_a_mutated_input(sample, tracer):
    both = torch.tensor([1.0, 2, 0, 0]).double()
    TRACERS[tracer](lambda x: sample.advance(x[:2], out=x[2:]) + 1)(both)
    assert both.tolist() == [2, 3, 1, 2]
    with pytest.raises(ValueError, match="state and out are both written"):
        TRACERS[tracer](lambda x: sample.advance(x[:2], out=x[1:3]) + 1)(both)


def test_an_op_without_outputs_is_not_optimised_away(sample):
    program = torch.compile(lambda x: (sample.require_positive(x), x)[1], fullgraph=True)
    assert program(torch.ones(2)).tolist() == [1, 1]
    with pytest.raises(pyffiops.KernelError, match="item 0 is not positive"):
        program(-torch.ones(2))


def test_a_symbolic_integer_may_come_before_any_tensor(sample):
    trace = torch.fx.experimental.proxy_tensor.make_fx(
        lambda x: sample.scale_all(x.shape[0], [x]), tracing_mode="symbolic"
    )
    assert trace(torch.ones(2).double())(torch.ones(3).double())[0].tolist() == [3, 3, 3]


def test_compiled_code_follows_the_op_that_it_is_given(quant):
    apply = torch.compile(lambda op, x: op(x), fullgraph=True, backend="eager")
    assert apply(quant.quantize_q8_0, torch.ones(32)).shape == (34,)
    assert apply(quant.quantize_q4_0, torch.ones(32)).shape == (18,)
    assert torch.compile(quant.quantize_q4_1, backend="eager")(torch.ones(32)).shape == (20,)


def test_a_call_without_tensors_breaks_the_graph_and_names_to_torch(sample):
    def program(x):
        return x + int(sample.iota(3).sum())

    with pytest.raises(Exception, match="to_torch"):
        torch.compile(program, fullgraph=True, backend="eager")(torch.ones(1))
    assert torch.compile(program, backend="eager")(torch.ones(1)).item() == 4


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_inductor_trains_and_mutates(quant, wrap, device, mode):
    ops = wrap(quant)

    def step(x, weight, grads, inv_scale, found_inf):
        ops.unscale_(grads, inv_scale, found_inf)
        return ops.linear_q8_0(ops.fake_quantize(x, 0.05), weight)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, mode=mode)
    weight = quant.quantize_q8_0(torch.randn(8, 64, device=device))
    for rows in (3, 3, 3, 5):
        x, results = torch.randn(rows, 64, device=device, requires_grad=True), []
        for function in (step, compiled):
            grads, found_inf = [x.new_tensor([2, 4, torch.inf])], x.new_zeros(1)
            y = function(x, weight, grads, x.new_tensor([0.5]), found_inf)
            results.append((y.clone(), torch.autograd.grad(y.sum(), x)[0].clone()))
            assert (grads[0].tolist(), found_inf.item()) == ([1, 2, torch.inf], 1)
        torch.testing.assert_close(*results)


@pytest.mark.gpu
def test_reduce_overhead_replays_a_cuda_graph(quant):
    ops, counters = pyffiops.to_torch(quant), torch._dynamo.utils.counters
    weight = quant.quantize_q4_0(torch.randn(64, 256, device="cuda"))

    def program(x):
        return ops.linear_q4_0(ops.fake_quantize(x, 0.05), weight)

    counters.clear()
    compiled = torch.compile(program, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(2, 256, device="cuda")
        torch.testing.assert_close(compiled(x), program(x))
    assert counters["inductor"]["cudagraph_skips"] == 0
    assert torch._inductor.cudagraph_trees.get_manager(0, False).current_node.graph is not None


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_batch_dynamic_and_survives_saving(quant, wrap, strict):
    ops = wrap(quant)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", quant.quantize_q4_0(torch.randn(8, 64)))
            self.bias = torch.nn.Parameter(torch.randn(8))

        def forward(self, x):
            return ops.quantize_rows(ops.linear_q4_0(x, self.weight, self.bias).detach())[1]

    layer, file = Layer(), io.BytesIO()
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(
        layer, (torch.randn(3, 64),), dynamic_shapes=shapes, strict=strict
    )
    torch.export.save(program, file)
    x = torch.randn(7, 64)
    torch.testing.assert_close(torch.export.load(file).module()(x), layer(x))
