import numpy as np
import pytest
import torch
from quant.backends import assert_rounded, assert_same_bits
from quant.oracles import to_numpy, to_torch
from quant.samples import FLOATS, KINDS, sample


@pytest.mark.parametrize("dtype", FLOATS)
def test_unscale_matches_torch(quant, dtype):
    sizes = [0, 1, 7, 8192, 70001, 0, *range(450)]
    grads = [sample(KINDS[i % 6], (size + 4,), dtype)[:size] for i, size in enumerate(sizes)]
    inv_scale, found = np.float32([1.37]), np.float32([0.25])
    *scaled, flag = quant.unscale_(grads, inv_scale, found)
    expected = [to_torch(grad.astype(np.float32)) for grad in grads]
    torch._amp_foreach_non_finite_check_and_unscale_(expected, torch.zeros(1), to_torch(inv_scale))
    assert_same_bits(np.concatenate(scaled), to_numpy(torch.cat(expected)).astype(dtype))
    assert flag == 0.25, "a product that overflows is not a non-finite input"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_unscale_finds_one_bad_value_anywhere(quant, dtype, value):
    for tensor, index in [(0, 0), (1, 9000), (1, 70000), (2, 4)]:
        grads = [np.ones(size, dtype) for size in (3, 70001, 5)]
        grads[tensor][index] = value
        assert quant.unscale_(grads, np.float32([0]), np.float32([0]))[-1] == 1


def test_unscale_takes_an_empty_list(quant):
    assert quant.unscale_([], np.float32([2]), np.float32([0]))[-1] == 0


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(5,), (130, 3, 3), (7, 64), (9, 16, 5, 5), (3, 4099), (3, 20000), (2, 140008)]
)
def test_weight_norm_and_its_gradient_match_float64(quant, dtype, shape):
    v, d_w = sample("gaussian", shape, dtype), sample("gaussian", shape, dtype, seed=1)
    g = sample("gaussian", shape[:1], dtype, seed=2)
    exact_v = torch.tensor(v.astype("f8").reshape(len(g), -1), requires_grad=True)
    exact_g = torch.tensor(g.astype("f8")[:, None], requires_grad=True)
    exact_w = torch._weight_norm(exact_v, exact_g)
    exact_w.backward(torch.tensor(d_w.astype("f8")).reshape(exact_w.shape))
    exact_norms = to_numpy(exact_v.norm(dim=1))

    w, norms = quant.weight_norm(v, g)
    assert_rounded(norms, exact_norms, exact_norms)
    assert_rounded(w.reshape(len(g), -1), to_numpy(exact_w), abs(to_numpy(exact_w)))
    d_v, d_g = quant.weight_norm_backward(d_w, v, g, norms)
    size = 4 * abs(g.astype("f8")) / exact_norms
    assert_rounded(d_v.reshape(len(g), -1), to_numpy(exact_v.grad), size[:, None])
    assert_rounded(d_g, to_numpy(exact_g.grad)[:, 0], exact_norms)


def test_empty_slices_give_g_no_gradient(quant):
    v, g = np.zeros((3, 0), np.float32), np.ones(3, np.float32)
    w, norms = quant.weight_norm(v, g)
    assert quant.weight_norm_backward(w, v, g, norms)[1].tolist() == [0, 0, 0]
