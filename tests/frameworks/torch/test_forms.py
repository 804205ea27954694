"""Types with alternatives, sizes from floats, strides and made lists, under torch's tracers."""

import io
import math

import numpy as np
import pytest

import pyffiops

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("fresh_compiler")


def numbers(*shape):
    return torch.arange(1.0, 1 + math.prod(shape)).reshape(shape)


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


def exported(function, *example, dynamic=None):
    """Return the module of a program that has been saved and loaded."""
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, *given: function(*given)})()
    shapes = dynamic and (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic),)
    torch.export.save(
        torch.export.export(module, example, dynamic_shapes=shapes), file := io.BytesIO()
    )
    file.seek(0)
    return torch.export.load(file).module()


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_conditions_switch_outputs(forms):
    moments = compiled(forms.moments, dynamic=True)
    for n, p, has_state in [(3, 0.5, True), (2, 0.5, True), (4, 0.0, False), (4, 0.25, False)]:
        x = numbers(n)
        found = moments(x, has_state, x if has_state else None, p)
        assert [it is not None for it in found] == [not has_state, has_state, p > 0 and n > 2, True]
        same(found, forms.moments(x, has_state, x if has_state else None, p))


@pytest.mark.parametrize("zoom", [1.5, 0.5, 1 / 3, 0.1 * 7])
def test_a_rounded_size_is_right_for_every_symbolic_size(forms, zoom):
    def function(x):
        y = forms.zoom(x, zoom)
        return y + torch.ones(y.shape)

    programs = [exported(function, numbers(2, 7), dynamic=[[1]]), compiled(function, dynamic=True)]
    for program in programs:
        for size in (5, 6, 7, 9, 15, 35, 45):
            same(program(numbers(2, size)), numbers(2, round(size * zoom)))


def test_sizes_are_fixed_where_a_graph_cannot_have_a_new_one(forms):
    zoom = compiled(forms.zoom, fullgraph=False)
    for size, factor in [(5, 0.7), (15, 0.7), (35, 0.7), (35, 0.3), (35, 1.5)]:
        assert zoom(numbers(size), factor).shape == (round(size * factor),)


def test_powers_masks_floors_and_ceilings_stay_symbolic(forms):
    def function(x):
        return torch.ones(forms.resize(x, (1.25, 3.0), 2).shape)

    program = exported(function, numbers(7, 10), dynamic=[[0, 1]])
    for h, w in [(4, 6), (5, 7), (11, 8), (7, 13)]:
        assert program(numbers(h, w)).shape == (
            h * 5 // 4,
            math.ceil(w / 3),
            4,
            math.ceil(w / 4) * 4,
        )


def test_flags_and_ranks_choose_forms(forms):
    def function(x, weight):
        first = forms.arrange(x, weight, "NH", True)
        flat = forms.per_head(forms.arrange(first, weight, "HN"), weight[:2]).y
        return forms.per_head(flat.reshape(-1, 2, 2), weight[:2]).y

    weight = numbers(4)
    factor = (weight**2 * weight[:2].repeat(2) ** 2).reshape(2, 2)
    program = exported(function, numbers(3, 4), weight, dynamic=[[0], []])
    for run in (function, compiled(function, dynamic=True), program):
        for n in (3, 5):
            same(run(numbers(n, 4), weight), numbers(n, 2, 2) * factor)
    for shape in [(3, 4), (3, 2, 2)]:
        x = numbers(*shape).requires_grad_()
        forms.per_head(x, weight[:2]).y.sum().backward()
        same(x.grad, weight[:2].repeat(6).reshape(shape))


def test_a_number_or_a_tensor(forms):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, k = numbers(2, 3), torch.tensor([0, 2], dtype=torch.int32)

    def expected(k):
        return x * (torch.arange(3) < torch.as_tensor(k).reshape(-1, 1))

    for top in (forms.top, pyffiops.to_torch(forms.top), compiled(forms.top)):
        same(top(x), expected(1))
        for given in (2, 3, 0, k):
            same(top(x, given), expected(given))
            same(top(x, k=given), expected(given))
    with pytest.raises(TypeError, match="not None"):
        pyffiops.to_torch(forms.top)(x, None)
    program = exported(
        lambda x, k: (forms.top(x, k), forms.top(x, x.shape[1] - 1)),
        numbers(2, 5),
        k,
        dynamic=[[1], []],
    )
    same(program(x, k), (expected(k), expected(2)))
    same(torch.vmap(lambda x: forms.top(x, 2))(torch.stack([x, x]))[1], expected(2))
    same(torch.vmap(lambda k: forms.top(x, k))(torch.stack([k, k + 1]))[1], expected(k + 1))
    graph = make_fx(lambda x: forms.times(x.shape[0], x), tracing_mode="symbolic")(numbers(3))
    same(graph(numbers(3)), 3 * numbers(3))


def test_gradients_with_a_number_or_a_tensor(forms):
    for times in (forms.times, pyffiops.to_torch(forms.times), compiled(forms.times)):
        for s in (0, 1, 2.5, np.float32(4) if times is forms.times else 4.0):
            x = numbers(3).requires_grad_()
            times(s, x).sum().backward()
            same(x.grad, torch.full((3,), float(s)))
        s, x = (2 * numbers(3)).requires_grad_(), numbers(3).requires_grad_()
        times(s, x).sum().backward()
        same((s.grad, x.grad), (x.detach(), s.detach()))
    same(torch.func.grad(lambda x: forms.times(3, x).sum())(numbers(2)), torch.full((2,), 3.0))


def test_a_fake_strided_output_has_the_real_strides(forms):
    negate = pyffiops.to_torch(forms.negate)
    whole = numbers(2, 3, 8)
    for x in (whole.permute(2, 0, 1), whole[:, :1, ::2].permute(1, 2, 0), whole[0].expand(2, 3, 8)):
        y = forms.negate(x)
        same(y, -x)
        meta = torch.empty_strided(x.shape, x.stride(), device="meta")
        assert negate(meta).stride() == y.stride()
        assert compiled(forms.negate, dynamic=True)(x).stride() == y.stride()


def test_a_condition_on_strides_holds_in_a_graph(forms):
    rows, x = compiled(forms.rows, dynamic=True), numbers(4, 6)
    same(rows(x[:, :3]), x[:, :3])
    same(compiled(forms.columns)(x.T), x)
    with pytest.raises(ValueError, match=r"stride\(x, -1\) == 1 fails"):
        rows(x.T)


def test_each_item_of_a_dynamic_list_has_sizes_of_its_own(forms):
    def function(*files):
        images, rows = forms.decode(list(files))
        return [image.sum((0, 2)) + row for image, row in zip(images, rows, strict=True)]

    files = [torch.tensor(file, dtype=torch.uint8) for file in ([2, 5, 1], [4, 3, 2])]
    for run in (function, compiled(function), exported(function, *files)):
        assert [it.tolist() for it in run(*files[::-1])] == [[18] * 4, [15] * 2]


def test_a_list_of_any_length_leaves_the_graph(forms):
    x = torch.tensor([1.0, 0, 2, 3])
    parts, starts, *_ = compiled(lambda x: forms.runs(x + 0), fullgraph=False)(x)
    assert ([part.tolist() for part in parts], starts) == ([[1], [2, 3]], [0, 2])
    with pytest.raises(TypeError, match="operators cannot hold"):
        exported(forms.runs, x)


def test_inductor_and_its_caches_follow_floats_and_strides(forms):
    def function(s, x, volume):
        return forms.times(s, x), forms.zoom(x, s), forms.negate(volume)

    volume = numbers(2, 3, 4).permute(2, 0, 1)
    for first in (1.5, 2.5):  # the second round starts from what the first left on disk
        torch.compiler.reset()
        run = torch.compile(function, dynamic=True)
        for s in (first, first + 2):
            found = run(s, numbers(3), volume)
            same(found, (s * numbers(3), numbers(round(3 * s)) - 1, -volume))
            assert found[2].stride() == volume.stride()
