"""What the host does for an elementwise op: numbers, layouts, copies, and checks at `register`."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.building import compile_text

import pyffiops
from pyffiops.calling import elementwise


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        (np.float32, [0.1, 0.7, 3, 4, True, np.inf, 1e-60, 2**70]),
        (np.float64, [0.1, 1e300, 3, 4]),
        (np.int8, [-128, 127, False]),
        (ml_dtypes.bfloat16, [0.1, 257, 259, -np.inf, 3e38]),
        (np.complex128, [2, 2, 2, 0.5, 1 + 2j, 3j]),
    ],
)
def test_a_number_takes_the_dtype_of_the_arrays(on_cpu, dtype, numbers):
    x = np.zeros(3, dtype)
    for number in numbers * 2:  # the second time, a remembered call may serve
        wanted = np.array(number if abs(number) < 2**63 else float(number)).astype(dtype)
        assert_array_equal(on_cpu.subtract(number, x), wanted - x, strict=True)
        found = elementwise.as_array(on_cpu.subtract, "a", number, np.dtype(dtype).name)
        assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(
    ("dtype", "number", "error", "message"),
    [
        (np.int8, 128, ValueError, "b is 128, which is out of range for int8"),
        (np.int8, 1.0, TypeError, "b is the float 1.0, but stands for an array of int8"),
        (np.float64, 1j, TypeError, "b is the complex 1j, but stands for an array of float64"),
        (np.float64, 10**5000, ValueError, "b is a very large int, which is out of range"),
        (np.float32, 1e39, ValueError, r"1e\+39.* is out of range for float32"),
        (ml_dtypes.bfloat16, 3.4e38, ValueError, "out of range for bfloat16"),
        (np.float32, np.float64(1), TypeError, "float64"),
        (np.float16, 1.0, TypeError, "float16"),
    ],
    ids=lambda value: "" if isinstance(value, int) else None,
)
def test_a_number_that_does_not_fit(on_cpu, dtype, number, error, message):
    x = np.ones(3, dtype)
    on_cpu.subtract(np.ones(3, np.float32), 1.0, out=np.ones(3, np.float32))
    with pytest.raises(error, match=message):
        on_cpu.subtract(x, number, out=x)
    assert_array_equal(x, np.ones(3, dtype))


def test_numbers_alone_choose_among_the_kernels(on_cpu):
    assert_array_equal(on_cpu.subtract(3, 1), np.int8(2), strict=True)
    assert_array_equal(on_cpu.subtract(3, 0.5), np.float64(2.5), strict=True)
    assert_array_equal(on_cpu.subtract(True, 1j), np.complex128(1 - 1j), strict=True)
    assert_array_equal(on_cpu.affine(3, 2), np.float64(6), strict=True)


def test_a_number_cannot_be_written(on_cpu):
    with pytest.raises(TypeError, match=r"total.*float"):
        on_cpu.accumulate_(1.0, np.ones((), np.float32))


def laid_out(shape, order):
    return np.zeros([shape[axis] for axis in order], np.float32).transpose(np.argsort(order))


def long_strides(array):
    return [stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1]


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 1, 5), (2, 1, 4, 5)])
def test_outputs_keep_a_shared_layout(on_cpu, shape):
    bias, dense = np.zeros((shape[1], 1, 1), np.float32), np.zeros(shape, np.float32)
    for order in itertools.permutations(range(4)):
        x = laid_out(shape, order)
        cases = [
            (x, x, x),
            (bias, x, x),
            (x[..., ::-1], x, x),
            (x, dense, dense),
            (dense, x, dense),
        ]
        for a, b, like in [*cases, (np.broadcast_to(bias, shape), x, x)]:
            assert long_strides(on_cpu.subtract(a, b)) == long_strides(like)
            said = elementwise.output_order(shape, [(a.shape, a.strides), (b.shape, b.strides)])
            assert long_strides(laid_out(shape, said)) == long_strides(like)
        assert long_strides(on_cpu.subtract(x, 1.0)) == long_strides(x)


def test_torch_keeps_channels_last(on_cpu):
    torch = pytest.importorskip("torch")
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    y = on_cpu.subtract(x, 1)
    assert y.stride() == x.stride()
    assert torch.equal(y, x - 1)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[::-2, 1:]])
def test_neither_strides_nor_out_cause_a_copy(in_c, index):
    for _ in range(3):
        x = np.zeros((6, 4), np.int64)[index]
        assert (in_c.address(x) == x.ctypes.data).all()
        assert (in_c.address(x, out=x) == x.ctypes.data).all()


def test_any_other_overlap_is_as_if_copied(on_cpu):
    x = np.arange(10_000, dtype=np.float32).reshape(100, 100)
    line = x.reshape(-1)
    for a, out in [(x, x), (x.T, x), (x[0], x), (line[1:], line[1:]), (line[:-1], line[1:])] * 2:
        wanted = np.broadcast_to(a - 1, out.shape).copy()
        assert_array_equal(on_cpu.subtract(a, np.ones_like(out), out=out), wanted)


def test_objects_and_strings_reach_every_run(on_cpu, in_c):
    curve, by = on_cpu.parabola(2, 1), in_c.factor(4)
    long = np.arange(150_000.0).reshape(-1, 5)
    for x in (long, long[::-3, 1:], long[0], long[:0], 3.0):
        assert_array_equal(curve.height(x), 2 * x * x + 1)
        assert_array_equal(on_cpu.slope(x, np.ones_like(x), curve), 4 * x)
        assert_array_equal(by.apply(x, "divide"), x / 4)
        for which in "abab":
            assert_array_equal(on_cpu.pick(x, 7, which), x if which == "a" else x * 0 + 7)
        assert_array_equal(on_cpu.pick(7, x, "b", curve), x + 1)
    curve.close()
    with pytest.raises(ValueError, match="curve is closed"):
        curve.height(long)


def test_torch_differentiates_through_an_object(on_cpu):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 3.0], dtype=torch.float64, requires_grad=True)
    on_cpu.parabola(2, 1).height(x).sum().backward()
    assert x.grad.tolist() == [4, 12]
    curve = on_cpu.parabola(1, 0)
    compiled = torch.compile(lambda x: on_cpu.height(curve, x) + 1, backend="eager")
    assert compiled(x.detach()).tolist() == [2, 10]


def test_the_description(on_cpu):
    description = on_cpu.order.description
    assert description.is_elementwise
    assert all(slot.array.strided for slot in description.signature.slots)


UNARY = "(x: T[*S]) -> (y: T[*S])"
FAULTS = {
    "must be variadic axes": "(x: T[N]) -> (y: T[N])",
    "shape must be [*broadcast(A, B)]": "(a: T[*A], b: T[*B]) -> (y: T[*A])",
    "cannot have x: list[T[*S]]": "(x: list[T[*S]]) -> (y: list[T[*S]])",
    "cannot have b: T[*S] | None": "(a: T[*S], b: T[*S] | None) -> (y: T[*S])",
    "cannot have how: list[str]": "(x: T[*S], how: list[str]) -> (y: T[*S])",
    "cannot have text: str": "(x: T[*S]) -> (y: T[*S], text: str)",
    "cannot have tree: Mut[Tree]": "(tree: Mut[Tree], x: T[*S]) -> (y: T[*S])",
    "needs `where S == broadcast(B, S)`": "(x: Mut[T[*S]], y: T[*B]) where B == broadcast(S, B)",
    "needs an output": "(x: T[*S])",
    "the signature gives it 3: x, t, y": "(x: T[*S], t: float) -> (y: T[*S])",
    "must take x: Mut[T[*S]] by reference": "(x: Mut[T[*S]]) -> (y: T[*S])",
    "has y as float32, but y: int8[*S] needs int8": "(x: T[*S]) -> (y: int8[*S])",
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """The bytes of a plugin with room for any signature, which saves compiling each."""
    source = f"""
        #include <pyffiops.hpp>
        PFO_OP(same, "{UNARY:80}");
        static float same(float x) {{ return x; }}
        PFO_ELEMENTWISE(same, cpu, same);
    """
    target = tmp_path_factory.mktemp("faults") / "libsame.so"
    return compile_text(target, source, "-std=c++17", suffix=".cpp").read_bytes()


@pytest.mark.parametrize("message", FAULTS)
def test_a_signature_that_no_loop_serves(template, tmp_path, message):
    path = tmp_path / "libfaulty.so"
    path.write_bytes(template.replace(f"{UNARY:80}".encode(), f"{FAULTS[message]:80}".encode()))
    with pytest.raises(pyffiops.LoadError, match=re.escape(message)):
        pyffiops.describe(path)


def test_an_ordinary_kernel_cannot_join_in(tmp_path):
    source = f"""
        #include <pyffiops.h>
        PFO_OP(same, "{UNARY}");
        static float same(float x) {{ return x; }}
        static int dense(const PfoCall *call) {{ return PFO_OK; }}
        PFO_ELEMENTWISE_KERNEL(same, "T=float32", same, float, float);
        PFO_KERNEL(same, cpu, "T=float64", dense);
    """
    with pytest.raises(pyffiops.LoadError, match="only some of its kernels are elementwise"):
        pyffiops.describe(compile_text(tmp_path / "libmixed.so", source))
