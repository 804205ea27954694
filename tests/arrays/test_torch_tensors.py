"""torch's own kinds of trouble. Each comes after plain calls that have warmed every shortcut."""

import os

import numpy as np
import pytest
from support.building import run_python

torch = pytest.importorskip("torch")


@pytest.fixture
def reverse(language):
    def call(x, **options):
        plain = {name: torch.zeros(x.shape, dtype=x.dtype) for name in options}
        for _ in range(40):
            language.reverse(torch.zeros(x.shape, dtype=x.dtype), **plain)
        return language.reverse(x, **options)

    return call


@pytest.mark.parametrize(
    "name", ["bool", "uint16", "int64", "float16", "bfloat16", "float8_e4m3fn", "complex64"]
)
def test_outputs_are_tensors_of_the_same_dtype(reverse, name):
    x = torch.tensor([[0, 1, 1], [1, 1, 0]]).to(getattr(torch, name)).T
    result = reverse(x)
    assert (type(result), result.dtype) == (torch.Tensor, x.dtype)
    assert result.tolist() == [row[::-1] for row in x.tolist()[::-1]]
    assert result.resize_(100).shape == (100,)


def test_the_first_array_or_like_decides_the_kind(language):
    x, tensor = np.ones(2, "float32"), torch.ones(2)
    assert type(language.axpy(x, tensor)) is np.ndarray
    assert type(language.axpy(tensor, x)) is torch.Tensor
    assert language.iota(tensor.shape, like=tensor.requires_grad_()).dtype == torch.int64
    assert language.convert(torch.ones(1), dtype=torch.bfloat16).dtype == torch.bfloat16
    with torch.device("meta"):
        assert language.reverse(tensor.detach()).tolist() == [1, 1]


def test_lazy_views_are_resolved_for_reading_and_refused_for_writing(reverse):
    z = torch.tensor([1 + 2j, 3 + 4j])
    assert reverse(z.conj()).tolist() == [3 - 4j, 1 - 2j]
    assert reverse(z.conj().imag).tolist() == [-4, -2]
    assert reverse(torch.tensor([1.0, 2.0])._neg_view()).tolist() == [-2, -1]
    assert reverse(torch._efficientzerotensor(2)).tolist() == [0, 0]
    with pytest.raises(ValueError, match="lazy"):
        reverse(z, out=z.clone().conj())


def test_a_tensor_that_requires_grad_is_never_silently_detached(reverse):
    for x in (torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(2))):
        with pytest.raises(TypeError, match="grad"):
            reverse(x)
        with pytest.raises(TypeError, match="out is written, but requires grad"):
            reverse(torch.ones(2), out=x)
        with torch.no_grad():
            assert reverse(x).tolist() == [1, 1]
    with torch.autograd.forward_ad.dual_level(), pytest.raises(TypeError, match="tangent"):
        reverse(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_overwriting_a_tensor_saved_for_backward_is_noticed(reverse, language):
    for write in (
        lambda saved: reverse(torch.zeros(2), out=saved),
        lambda saved: language.scale_([saved[1:]], torch.ones(1)),
    ):
        saved = torch.ones(2)
        loss = (torch.ones(2, requires_grad=True) * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_inference_tensors(reverse):
    with torch.inference_mode():
        x = torch.arange(2.0)
        assert reverse(x, out=torch.empty(2)).tolist() == [1, 0]
        assert reverse(x).is_inference()
    assert not reverse(x).is_inference()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x.to_sparse_csr(), "sparse"),
        (lambda x: torch.nested.nested_tensor(list(x)), "nested"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), "masked"),
        (lambda x: torch.quantize_per_tensor(x, 1.0, 0, torch.qint8), "quantized"),
        (lambda x: x.to(torch.complex32), "complex32"),
    ],
)
def test_tensors_that_are_more_than_their_memory_are_refused(language, reverse, make, words):
    reverse(torch.eye(2))
    with pytest.raises(TypeError, match=words):
        language.reverse(make(torch.eye(2)))


def test_a_tensor_whose_storage_was_freed_is_refused(reverse):
    for start in (0, 2):
        x = torch.ones(6)[start:]
        x.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="no memory|freed"):
            reverse(x)


@pytest.mark.parametrize("fast", ["0", "1"])
def test_both_paths_agree_whatever_mode_the_first_call_is_in(language, fast):
    printed = run_python(
        """
        import torch
        reverse = pyffiops.register(sys.argv[1]).reverse
        with torch.inference_mode(), torch.device("meta"):
            reverse(torch.arange(3.0, device="cpu"))
        x, out = torch.arange(3.0), torch.empty(3)
        for _ in range(40):
            reverse(x._neg_view(), out=out), reverse(x, out=out)
        from pyffiops.frameworks.torch import probe
        print(out.tolist(), out._version, probe.connect())
        """,
        language.__file__,
        PYFFIOPS_TORCH_FAST_PATH=fast,
    )
    way = "layout" if fast == "1" and os.name == "posix" else "getters"
    assert printed == f"[2.0, 1.0, 0.0] 80 {way}"


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_what_a_signal_raises_inside_a_call_is_never_swallowed(language, error):
    """A mode runs Python inside the call, as `torch.set_default_device` does."""

    class Interrupts(torch.overrides.TorchFunctionMode):
        left = -1

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.left -= 1
            if self.left == 0:
                raise error
            return function(*args, **kwargs or {})

    x = torch.ones(2)._neg_view()  # which only Python can read
    with Interrupts() as mode:
        for mode.left in range(1, 60):
            with pytest.raises(error):
                for _ in range(100):
                    language.reverse(x)


def test_a_mode_that_begins_between_calls_sees_the_next_one(language):
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._python_dispatch import TorchDispatchMode

    class Listens(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            heard.append(str(function))
            return function(*args, **kwargs or {})

    heard, x = [], torch.arange(2.0)
    for _ in range(40):
        language.reverse(x)
    with Listens():
        language.reverse(x)
    assert any("reverse" in name for name in heard)
    for options in {}, {"pre_dispatch": True}:
        assert make_fx(lambda x: language.reverse(x), **options)(x)(x + 5).tolist() == [6, 5]
    assert torch.vmap(language.reverse)(torch.stack([x, x + 2])).tolist() == [[1, 0], [3, 2]]
    assert torch.func.functionalize(language.reverse)(x).tolist() == [1, 0]
    assert language.reverse(x.to("meta")).is_meta


@pytest.mark.gpu
def test_remembered_calls_on_a_gpu_follow_the_stream_and_make_every_check(kernels):
    x, out = torch.arange(4.0, device="cuda"), torch.zeros(4, device="cuda")
    z = torch.complex(x, x)
    for _ in range(40):
        kernels.reverse(x, out=out), kernels.reverse(x), kernels.reverse(z)
    x.add_(0), torch.cuda._sleep(1)  # loading a kernel would wait for all streams
    assert out._version == 40
    assert kernels.reverse(x._neg_view()).tolist() == [-3, -2, -1, 0]
    assert kernels.reverse(z.conj()).tolist() == [3 - 3j, 2 - 2j, 1 - 1j, 0]
    assert kernels.reverse(x[1:]).tolist() == [3, 2, 1]
    with pytest.raises(TypeError, match="grad"):
        kernels.reverse(x.clone().requires_grad_())
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.add_(1)
        kernels.reverse(x, out=out)
        made = kernels.reverse(x)
    torch.cuda.synchronize()
    assert made.device == x.device
    assert out.tolist() == made.tolist() == [4, 3, 2, 1]
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory|freed"):
        kernels.reverse(x)
