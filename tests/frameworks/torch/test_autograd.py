import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from frameworks import cases

torch = pytest.importorskip("torch")


def doubles(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


def test_the_cases_cover_every_differentiable_op(quant):
    ops = quant.__description__.ops

    def form(name):  # the GGUF formats' products differ only in their bytes
        both = ops[name].signature, ops[ops[name].gradient].signature
        return tuple((p.name, p.kind) for it in both for p in (*it.parameters, *it.outputs))

    differentiable = [n for n, op in ops.items() if op.gradient and not n.endswith("_backward")]
    assert set(map(form, differentiable)) == set(map(form, cases.DIFFERENTIABLE))


@pytest.mark.filterwarnings("ignore:Input #")
@pytest.mark.parametrize("name", [n for n in cases.DIFFERENTIABLE if not n.startswith("fake")])
def test_gradcheck(quant, wrap, device, name):
    args, kwargs, positions = cases.call_of(quant, name)
    args = cases.converted(args, lambda array: torch.tensor(array, device=device))
    op = getattr(quant, name)
    has_doubles = any("float64" in kernel.dtypes.values() for kernel in op.description.kernels)
    for position in positions:
        args[position] = (
            args[position].double() if has_doubles else args[position]
        ).requires_grad_()
    tolerances = {} if has_doubles else {"eps": 1e-2, "atol": 2e-3, "rtol": 1e-2}
    assert torch.autograd.gradcheck(
        lambda *args: cases.differentiable_outputs(name, wrap(op)(*args, **kwargs)),
        args,
        **tolerances,
    )


def test_fake_quantize_has_torchs_straight_through_gradient(quant, wrap, device):
    x = torch.linspace(-2, 2, 33, device=device).reshape(11, 3).requires_grad_()
    scales, zeros = x.new_tensor([0.1, 0.2, 0.3]), torch.zeros(3, dtype=torch.int32, device=device)
    pairs = [
        (
            wrap(quant.fake_quantize)(x, 0.1, 1, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 1, -8, 7),
        ),
        (
            wrap(quant.fake_quantize_per_channel)(x, scales, zeros, -4, 3, axis=1),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -4, 3),
        ),
    ]
    for ours, theirs in pairs:
        (found,), (wanted,) = (torch.autograd.grad(y, x, x.detach() + 3) for y in (ours, theirs))
        assert 0 < wanted.count_nonzero() < x.numel()
        torch.testing.assert_close(found, wanted)


def test_a_quantized_lstm_cell_is_differentiated_as_if_rounding_were_the_identity(quant, device):
    args, _, _ = cases.call_of(quant, "lstm_cell")
    xg, hg, c = (torch.tensor(array, device=device, requires_grad=True) for array in args[:3])
    _, c_next, gates = quant.lstm_cell(xg, hg, c, bits=4)
    assert not gates.requires_grad
    c_next.sum().backward()  # h_next is unused, so its gradient arrives as zeros
    i, f, g, o = gates.chunk(4, 1)
    wanted = [g * i * (1 - i), c * f * (1 - f), i * (1 - g * g), 0 * o]
    torch.testing.assert_close(xg.grad, torch.cat(wanted, 1))
    torch.testing.assert_close(c.grad, f)


def test_declared_second_derivatives(sample, wrap):
    cube, x = wrap(sample.cube), doubles(4)
    assert torch.autograd.gradgradcheck(cube, x)
    hessian = torch.func.jacrev(torch.func.grad(lambda x: cube(x).sum()))(x.detach())
    torch.testing.assert_close(hessian, torch.diag(6 * x.detach()))


def test_an_undeclared_second_derivative_raises_rather_than_being_zero(quant, wrap):
    xg, hg, h = (torch.ones(1, size, requires_grad=True) for size in (3, 3, 1))

    def total(xg):  # gru_cell_backward takes nothing that requires grad
        return wrap(quant.gru_cell)(xg, hg.detach(), h.detach())[0].sum()

    (first,) = torch.autograd.grad(total(xg), xg, create_graph=True)
    with pytest.raises(TypeError, match="no second derivative.*gru_cell_backward has no PFO_GRAD"):
        torch.autograd.grad((first * xg).sum(), xg)
    torch.testing.assert_close(torch.func.grad(total)(xg.detach()), first)
    with pytest.raises(TypeError, match="no second derivative"):
        torch.func.grad(lambda xg: torch.func.grad(total)(xg).sum())(xg.detach())


def test_lists_and_complex_numbers_and_keywords(sample, wrap):
    scale_all = wrap(sample.scale_all)
    assert torch.autograd.gradcheck(
        lambda *xs: tuple(scale_all(3, xs)), (doubles(2), doubles(1, 3))
    )
    x, by = torch.tensor([[1 + 2j, -1j], [3 - 1j, 2 + 1j]], dtype=torch.complex128)
    assert torch.autograd.gradcheck(lambda x: wrap(sample.times)(x, by=by), x.requires_grad_())


def test_arguments_reach_the_gradient_however_they_are_given(quant, wrap):
    x, op = torch.linspace(-2, 2, 9).requires_grad_(), wrap(quant.fake_quantize)
    expected = torch.fake_quantize_per_tensor_affine(x, 0.5, 0, -128, 2)
    (expected,) = torch.autograd.grad(expected.sum(), x)
    for y in (op(x, 0.5, 0, -128, 2), op(x, qmax=2, scale=0.5), op(qmax=2, x=x, scale=0.5)):
        assert torch.equal(*torch.autograd.grad(y.sum(), x), expected)


def test_a_missing_gradient_is_a_type_error(sample, wrap):
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(
        TypeError, match=r"sample.axpy\(\): y requires grad, but the op has no grad"
    ):
        wrap(sample.axpy)(x.detach(), x)
    with torch.no_grad():
        assert wrap(sample.axpy)(x, x).tolist() == [2, 2]
    z = torch.ones(2, dtype=torch.complex128, requires_grad=True)
    with pytest.raises(TypeError, match="by requires grad.*returns no d_by"):
        wrap(sample.times)(z, by=z)


def test_forward_mode_is_refused(sample, wrap):
    x = doubles(2).detach()
    with pytest.raises(TypeError, match="no forward-mode derivative"):
        torch.func.jvp(wrap(sample.cube), (x,), (x,))


def test_overwriting_a_saved_tensor_is_noticed(quant, wrap):
    x = torch.ones(4, requires_grad=True) * 1
    y = wrap(quant.fake_quantize)(x, 0.1)
    with torch.no_grad():
        wrap(quant.unscale_)([x], torch.tensor([0.5]), torch.zeros(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_only_what_the_gradient_op_takes_is_kept(quant):
    weight = quant.quantize_q8_0(torch.ones(2, 32))
    leaf = torch.ones(1, 32, requires_grad=True)
    x = leaf + 1
    gc.disable()
    try:
        y, reference = quant.linear_q8_0(x, weight).relu_(), weakref.ref(x)
        del x
        assert reference() is None
    finally:
        gc.enable()
    y.sum().backward()
    torch.testing.assert_close(leaf.grad, torch.full((1, 32), 2.0), atol=1e-3, rtol=0)


def test_per_sample_gradients_and_checkpointing(sample, wrap):
    cube, x = wrap(sample.cube), doubles(3, 2)
    found = torch.vmap(torch.func.grad(lambda row: cube(row).sum()))(x.detach())
    torch.testing.assert_close(found, 3 * x.detach() ** 2)
    torch.utils.checkpoint.checkpoint(cube, x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(x.grad, found)


def test_vectorized_jacobians(sample, wrap):
    x, functional = doubles(3), torch.autograd.functional
    found = functional.jacobian(wrap(sample.cube), x, vectorize=True)
    torch.testing.assert_close(found, torch.diag(3 * x**2))
    found = functional.hessian(lambda x: wrap(sample.cube)(x).sum(), x, vectorize=True)
    torch.testing.assert_close(found, torch.diag(6 * x))
    found = functional.jacobian(lambda x: wrap(sample.scale_all)(2, [x, x])[1], x, vectorize=True)
    torch.testing.assert_close(found, 2 * torch.eye(3).double())


def test_an_op_may_write_one_array_and_differentiate_another(sample, wrap):
    x, total = doubles(2), torch.ones(2).double()
    wrap(sample.tally)(x, total, 3.0).sum().backward()
    assert (x.grad.tolist(), total.tolist()) == ([3, 3], (1 + x).tolist())
    assert not total.requires_grad
    with pytest.raises(TypeError, match="total requires grad, but is written"):
        wrap(sample.tally)(x, x + 1)


def test_bad_calls_with_grad_are_explained(quant):
    x = torch.ones(1, 32, requires_grad=True)
    with pytest.raises(TypeError, match="weight must be a tensor here, not ndarray"):
        quant.linear_q8_0(x, np.zeros((1, 34), np.uint8))
    with pytest.raises(TypeError, match="cannot follow a write to out="):
        quant.fake_quantize(x, 0.1, out=torch.empty(1, 32))
    with pytest.raises(TypeError, match="scale must be a float, not str"):
        quant.fake_quantize(x, "0.1")
    with pytest.raises(ValueError, match="weight has shape"):
        quant.linear_q8_0(x, torch.zeros(1, 33, dtype=torch.uint8))


@pytest.mark.slow
def test_without_the_fast_path_for_tensors():
    script = """
import torch, pyffiops
op = pyffiops.register("quant").fake_quantize
x = torch.tensor([0.26, 99.0], requires_grad=True)
for function in op, pyffiops.to_torch(op):
    function(x, 0.1).sum().backward()
    x.grad += torch.func.grad(lambda x: function(x, 0.1).sum())(x.detach())
print(x.grad.tolist())
"""
    environment = {**os.environ, "PYFFIOPS_TORCH_FAST_PATH": "0"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert done.stdout == b"[4.0, 0.0]\n", done.stderr
