"""Each row of the table of cases, for each kind of GPU array."""

import pickle

import numpy as np
import pytest
from support.building import run_python
from support.producers import Forged, OnlyCudaInterface, OnlyDLPack, OnlyLegacyDLPack

import pyffiops
from pyffiops import DeviceArray, to_device

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["torch", "cupy", "dlpack", "legacy dlpack", "interface"])
def kind(request, cupy):
    """Wraps a CuPy array, or a view of one, as an array of some kind."""
    return {
        "torch": torch.from_dlpack,
        "cupy": lambda array: array,
        "dlpack": OnlyDLPack,
        "legacy dlpack": OnlyLegacyDLPack,
        "interface": OnlyCudaInterface,
    }[request.param]


def host(array):
    if isinstance(array, DeviceArray):
        return array.numpy()
    return array.cpu().numpy() if isinstance(array, torch.Tensor) else array.get()


def flipped(array):
    return array.ravel()[::-1].reshape(array.shape)


def test_outputs_are_of_the_first_arrays_kind(kernels, cupy):
    x = np.arange(6, dtype="float32")
    arrays = [torch.tensor(x, device="cuda"), cupy.asarray(x), to_device(x)]
    for first in arrays:
        for second in arrays:
            result = kernels.add(first, second)
            assert type(result) is type(first)
            np.testing.assert_array_equal(host(result), 2 * x)
        assert type(kernels.empty(3, like=first)) is type(first)
    assert type(kernels.reverse(OnlyDLPack(arrays[1]))) is DeviceArray


@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", "float32", "float64", "complex64", "complex128"]
)
def test_views_are_copied_and_then_right(kernels, cupy, kind, dtype):
    base = (np.arange(4 * 6 * 10) % 251).astype(dtype).reshape(4, 6, 10)
    on_gpu = cupy.asarray(base)
    for view in (
        lambda a: a,
        lambda a: a.ravel()[1:],
        lambda a: a.transpose(2, 0, 1),
        lambda a: a[1:, ::2, 3:8],
        lambda a: a[2, 3, 4:5].reshape(()),
        lambda a: a[:, :0],
    ):
        result = kernels.reverse(kind(view(on_gpu)))
        np.testing.assert_array_equal(host(result), flipped(view(base)), strict=True)


def test_negative_and_zero_strides_are_right(kernels, cupy):
    base = np.arange(12, dtype="float32").reshape(3, 4)
    x = cupy.asarray(base)
    np.testing.assert_array_equal(kernels.reverse(x[::-1]).get(), flipped(base[::-1]))
    wide = kernels.reverse(cupy.broadcast_to(x, (5, 3, 4))).get()
    np.testing.assert_array_equal(wide, flipped(np.broadcast_to(base, (5, 3, 4))))


def test_a_view_larger_than_the_copy_kernels_grid_is_right(kernels):
    x = torch.randint(0, 255, (4100, 4100), dtype=torch.uint8, device="cuda").T
    assert torch.equal(kernels.reverse(x), x.flip(0, 1))


def test_misaligned_and_byte_swapped_inputs_are_right(kernels):
    values = np.arange(8, dtype="float32")
    raw = to_device(np.frombuffer(b"\0" + values.tobytes(), "uint8"))
    shifted = OnlyCudaInterface(raw, data=(raw.address + 1, False), shape=(8,), typestr="<f4")
    np.testing.assert_array_equal(kernels.reverse(shifted).numpy(), values[::-1])
    swapped = OnlyCudaInterface(to_device(values.astype(">f4").view("<f4")), typestr=">f4")
    np.testing.assert_array_equal(kernels.reverse(swapped).numpy(), values[::-1])
    with pytest.raises(ValueError, match="aligned"):
        kernels.fill_(shifted, 1.0)


def test_lazy_views_grad_and_versions_of_torch(kernels):
    z = torch.randn(5, dtype=torch.complex64, device="cuda")
    assert torch.equal(kernels.reverse(z.conj()), z.conj().flip(0))
    assert torch.equal(kernels.reverse(z.conj().imag), -z.imag.flip(0))
    x = torch.ones(3, device="cuda", dtype=torch.bfloat16)
    out = torch.empty_like(x)
    for version in (1, 2):
        assert kernels.reverse(x, out=out) is out
        assert out._version == version
    with pytest.raises(TypeError, match="grad"):
        kernels.reverse(x.requires_grad_())


def test_writes_land_in_the_callers_array_or_are_refused(kernels, cupy, kind):
    x = cupy.zeros(8, "float32")
    kernels.fill_(kind(x[2:]), 3.0)
    with pytest.raises(ValueError, match="dense"):
        kernels.fill_(kind(x[::2]), 1.0)
    with pytest.raises(ValueError, match="read-only"):
        kernels.fill_(OnlyCudaInterface(x, data=(x.data.ptr, True)), 1.0)
    assert x.get().tolist() == [0, 0, 3, 3, 3, 3, 3, 3]


def test_an_output_may_overlap_an_input(kernels, cupy, kind):
    x = cupy.arange(5000, dtype="float32")
    kernels.reverse(kind(x[:-1]), out=kind(x[1:]))
    np.testing.assert_array_equal(x.get()[1:], np.arange(4999)[::-1])


def test_wrong_dtypes_shapes_and_devices_are_refused(kernels, language, cupy, kind):
    x = kind(cupy.zeros(4, "float32"))
    with pytest.raises(TypeError, match="y is float64, but must be float32"):
        kernels.add(x, kind(cupy.zeros(4)))
    with pytest.raises(ValueError, match=r"y has shape \(3,\)"):
        kernels.add(x, kind(cupy.zeros(3, "float32")))
    with pytest.raises(ValueError, match="x is on cuda:0, but y is on cpu"):
        kernels.add(x, np.zeros(4, "float32"))
    with pytest.raises(TypeError, match="no kernel for cuda; kernels exist for cpu"):
        language.reverse(x)


def test_a_host_address_never_reaches_a_kernel(kernels):
    values = np.ones(4, "float32")
    liars = [
        Forged(values, device_type=2),
        OnlyCudaInterface(to_device(values), data=(values.ctypes.data, False)),
    ]
    for liar in liars:
        with pytest.raises(ValueError, match="driver does not know"):
            kernels.reverse(liar)
    with pytest.raises(ValueError, match="unknown to the driver"):
        DeviceArray.from_pointer(values.ctypes.data, (4,), "float32")
    assert kernels.reverse(to_device(values)).numpy().tolist() == [1] * 4


def test_a_failed_launch_is_reported_by_its_own_op(kernels):
    x = torch.zeros(4, device="cuda")
    with pytest.raises(pyffiops.KernelError, match=r"empty_launch\(\): the launch failed: invalid"):
        kernels.empty_launch(x)
    kernels.fill_(x, 2.0)
    assert x.sum().item() == 8


def test_running_out_of_memory_is_a_memory_error_and_the_next_call_works(kernels, cupy):
    x = to_device(np.arange(4, dtype="float32"))
    for like in (x, torch.zeros(1, device="cuda"), cupy.zeros(1)):
        with pytest.raises(MemoryError):
            kernels.empty(2**42, like=like)
    with pytest.raises(MemoryError):
        kernels.scratch_copy(x, 2**42)
    assert kernels.scratch_copy(x).numpy().tolist() == [0, 1, 2, 3]


def test_device_arrays_are_shared_without_copies(kernels, cupy):
    x = to_device(np.arange(6, dtype=">f4").reshape(2, 3).T)
    assert (x.shape, x.dtype, x.device, x.nbytes) == ((3, 2), np.float32, 0, 24)
    assert (
        torch.from_dlpack(x).data_ptr() == torch.as_tensor(x, device="cuda").data_ptr() == x.address
    )
    assert cupy.from_dlpack(x).data.ptr == cupy.asarray(x).data.ptr == x.address
    tensor = torch.from_dlpack(x)
    del x
    to_device(np.zeros(6, "float32"))
    assert tensor.tolist() == [[0, 3], [1, 4], [2, 5]]
    for wrapped in (
        to_device(tensor),
        DeviceArray.from_pointer(tensor.data_ptr(), (6,), "float32"),
    ):
        assert wrapped.address == tensor.data_ptr()
    assert to_device(cupy.ones(2)).numpy().tolist() == [1, 1]
    assert pickle.loads(pickle.dumps(to_device(tensor))).numpy().tolist() == tensor.tolist()
    narrow = torch.from_dlpack(
        kernels.reverse(to_device(torch.tensor([1, 2], dtype=torch.bfloat16)))
    )
    assert (narrow.dtype, narrow.tolist()) == (torch.bfloat16, [2, 1])
    assert to_device(np.float32(2)).numpy().shape == ()
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.asarray(to_device(tensor))
    with pytest.raises(ValueError, match="no GPU 99"):
        to_device(np.zeros(1), 99)


@pytest.mark.parametrize("name", ["torch", "cupy", "DeviceArray"])
def test_placements_zeros_seeds_objects_and_dynamic_outputs(kernels, cupy, name):
    move = {"torch": lambda a: torch.tensor(a, device="cuda"), "cupy": cupy.asarray}.get(
        name, to_device
    )
    values, by = np.arange(6, dtype="float32").reshape(2, 3), np.float32([1, 0, 2, 0, 3])[::2]
    x = move(values)
    for _ in range(3):  # the allocator's blocks are dirty by now
        y, total = kernels.shift(x, by, seed=100)
        assert (type(y), float(total)) == (type(x), 6)
        assert host(y).tolist() == [[101, 3, 5], [4, 6, 8]]
        assert host(kernels.reverse(y)).tolist() == [[8, 6, 4], [5, 3, 101]]
        assert torch.from_dlpack(y).stride() == (1, 2)
    assert len({host(kernels.shift(x, by).y)[0, 0] for _ in range(8)}) > 1
    with pytest.raises(ValueError, match="by must be in host memory"):
        kernels.shift(x, move(by.copy()))
    with kernels.keep(move(values[1])) as kept:
        again = kept.fetch(like=x)
    assert (type(again), host(again).tolist()) == (type(x), [3, 4, 5])


def test_device_memory_is_returned(kernels):
    like = to_device(np.zeros(1))
    for _ in range(torch.cuda.mem_get_info()[1] // 2**30 + 8):
        assert kernels.empty(2**30, like=like).nbytes == 2**30


def test_gpu_work_needs_no_framework_and_exits_cleanly(kernels):
    printed = run_python(
        """
        lib = pyffiops.register(sys.argv[1])
        assert "libcuda.so" not in open("/proc/self/maps").read()
        if os.fork() == 0:  # registering has not spoilt CUDA for a child
            os._exit(int(lib.reverse(pyffiops.to_device(np.arange(3.0))).numpy()[0]))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
        x = pyffiops.to_device(np.arange(3.0))
        if os.fork() == 0:
            try:
                lib.reverse(x)
            except pyffiops.KernelError as error:
                print("spawn" in str(error), pyffiops.cuda_available(), flush=True)
            del x
            os._exit(0)
        os.wait()
        print(lib.reverse(x).numpy(), {"torch", "cupy"} & set(sys.modules))
        still_running = lib.reverse(x, 200)
        """,
        kernels.__file__,
    )
    assert printed.splitlines() == ["True False", "[2. 1. 0.] set()"]
