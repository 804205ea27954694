"""Ordering between streams. A slow kernel makes each missing wait give a wrong result."""

import threading
import time
import weakref

import numpy as np
import pytest
from support.producers import OnlyCudaInterface, OnlyDLPack

from pyffiops import DeviceArray, to_device

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
SLOW = 100  # milliseconds
SIZE = 1000


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def warm(kernels, cupy):
    """Loading a kernel waits for all streams, which would hide a missing wait."""
    x = torch.zeros(SIZE, device="cuda")
    kernels.fill_(x, 0.0)
    kernels.add(x, kernels.reverse(x))
    kernels.reverse(x[::2])
    x.clone().fill_(1).mul_(2)
    torch.cuda._sleep(1)
    cupy.zeros(SIZE, "float32").copy().fill(1)
    to_device(np.zeros(SIZE, "float32"))
    torch.cuda.synchronize()
    yield
    torch.cuda.synchronize()


def zeros(count):
    tensors = [torch.zeros(SIZE, device="cuda") for _ in range(count)]
    torch.cuda.synchronize()
    return tensors


def slowly_fill(tensor, value):
    """With torch's own kernels, on its current stream."""
    torch.cuda._sleep(200_000_000)
    tensor.fill_(value)


def values(array):
    torch.cuda.synchronize()
    return set(array.tolist() if hasattr(array, "tolist") else array.numpy().tolist())


def test_a_call_runs_on_torchs_side_stream_without_blocking(kernels):
    x, y, z = zeros(3)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        slowly_fill(x, 1)
        kernels.reverse(x, SLOW, out=y)
        assert not side.query()
        z.copy_(y)
    assert values(z) == {1}


def test_a_call_runs_on_cupys_side_stream(kernels, cupy):
    x, y = zeros(2)
    a, b = cupy.asarray(x), cupy.asarray(y)
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            slowly_fill(x, 2)
        kernels.reverse(a, out=b)
        assert not side.done
        assert values(b) == {2}


def test_a_call_waits_for_a_slow_producer_of_another_framework(kernels, cupy):
    x, y, z = zeros(3)
    a, c = cupy.asarray(x), cupy.asarray(z)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        slowly_fill(y, 3)
        kernels.add(a, y, out=c)
        assert values(c) == {3}


def test_another_framework_waits_for_what_a_call_writes(kernels, cupy):
    x, y, z = zeros(3)
    a = cupy.asarray(x + 2)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        kernels.add(a, a, SLOW, out=y)
        z.copy_(y)
        assert values(z) == {4}


@pytest.mark.parametrize("spell", [lambda stream: stream, lambda stream: stream.cuda_stream])
def test_a_given_stream_is_used_and_ordered_both_ways(kernels, spell):
    x, y, z = zeros(3)
    given = torch.cuda.Stream()
    slowly_fill(x, 5)
    kernels.reverse(x, SLOW, out=y, stream=spell(given))
    assert not given.query()
    z.copy_(y)
    assert values(z) == {5}


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
def test_a_foreign_producers_stream_is_honoured(kernels, cupy, protocol):
    x, y, z = zeros(3)
    foreign = cupy.asarray(y)
    with cupy.cuda.Stream(non_blocking=True) as producer:
        wrapped = OnlyCudaInterface(foreign) if protocol == "interface" else OnlyDLPack(foreign)
        with torch.cuda.stream(torch.cuda.ExternalStream(producer.ptr)):
            slowly_fill(y, 6)
        with torch.cuda.stream(torch.cuda.Stream()):
            kernels.add(x, wrapped, out=z)
        assert values(z) == {6}


def test_device_arrays_are_ordered_across_streams(kernels):
    x, y = (to_device(np.zeros(SIZE, "float32")) for _ in range(2))
    (z,) = zeros(1)
    first, second, third = (torch.cuda.Stream() for _ in range(3))
    kernels.fill_(x, 1.0, SLOW)
    kernels.add(x, x, SLOW, out=y, stream=first)
    kernels.add(y, y, SLOW, out=x, stream=second)
    with torch.cuda.stream(third):
        z.copy_(torch.from_dlpack(x))
    assert values(z) == {4}
    kernels.fill_(y, 7.0, SLOW, stream=first)
    assert set(y.numpy().tolist()) == {7}


def test_a_dropped_torch_input_is_not_reused_under_a_slow_kernel(kernels, cupy):
    x, z = zeros(2)
    a, c, y = cupy.asarray(x), cupy.asarray(z), x + 8
    address = y.data_ptr()
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        kernels.add(a, y, SLOW, out=c)
        del y
        others = [torch.empty(SIZE, device="cuda").fill_(-1) for _ in range(64)]
        assert address in [other.data_ptr() for other in others]
        assert values(c) == {8}


def test_a_dropped_device_array_is_not_reused_under_a_slow_kernel(kernels):
    x, y = to_device(np.full(SIZE, 9, "float32")), to_device(np.zeros(SIZE, "float32"))
    kernels.reverse(x, SLOW, out=y, stream=torch.cuda.Stream())
    del x
    others = [to_device(np.full(SIZE, -1, "float32")) for _ in range(8)]
    assert values(y) == {9}
    assert values(others[0]) == {-1}


@pytest.mark.parametrize("wrap", ["dlpack", "interface", "pointer"])
def test_a_dropped_foreign_input_lives_until_the_kernel_ends(kernels, cupy, wrap):
    x, y = zeros(2)
    owner = OnlyCudaInterface(x) if wrap == "interface" else OnlyDLPack(cupy.asarray(x))
    alive = weakref.ref(owner)
    if wrap == "pointer":
        owner = DeviceArray.from_pointer(x.data_ptr(), (SIZE,), "float32", owner=owner)
    kernels.add(y, owner, 3 * SLOW)
    del owner
    assert alive() is not None
    torch.cuda.synchronize()
    deadline = time.monotonic() + 20
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert alive() is None


def test_calls_are_captured_in_torchs_graphs_and_replayed(kernels):
    x = torch.arange(16.0, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernels.scratch_copy(kernels.add(kernels.reverse(x[::2]), x[:8]))
    for _ in range(3):
        x.mul_(2)
        graph.replay()
        assert torch.equal(y, x[::2].flip(0) + x[:8])


def test_device_arrays_are_captured_on_a_given_stream(kernels, cupy):
    x, y = to_device(np.ones(SIZE, "float32")), to_device(np.zeros(SIZE, "float32"))
    stream = cupy.cuda.Stream(non_blocking=True)
    torch.cuda.synchronize()
    stream.begin_capture()
    kernels.add(x, x, out=y, stream=stream)
    with pytest.raises(ValueError, match="Pass out="):
        kernels.add(x, x, stream=stream)
    graph = stream.end_capture()
    assert values(y) == {0}
    graph.launch(stream)
    assert values(y) == {2}


def test_an_array_shared_with_a_slow_stream_is_not_reused_under_it(kernels):
    (z,) = zeros(1)
    x, side = to_device(np.full(SIZE, 9, "float32")), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        z.copy_(torch.from_dlpack(x))
    assert not side.query()
    del x
    assert side.query()
    assert values(z) == {9}


@pytest.mark.parametrize("capturer", ["torch", "cupy", "blocking cupy"])
def test_dropping_device_arrays_does_not_spoil_a_capture(kernels, cupy, capturer):
    x, y = zeros(2)
    dropped = [to_device(np.ones(SIZE, "float32")) for _ in range(3)]
    dropped.append(cupy.asarray(dropped.pop()))
    kernels.fill_(dropped[0], 1.0, stream=torch.cuda.Stream())
    dropped.append(DeviceArray.from_pointer(x.data_ptr(), SIZE, "float32", owner=x))
    if capturer == "torch":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            dropped.clear()
            kernels.fill_(y, 3.0)
        graph.replay()
    else:
        target = cupy.asarray(y)
        with cupy.cuda.Stream(non_blocking=capturer == "cupy") as stream:
            stream.begin_capture()
            dropped.clear()
            kernels.fill_(target, 3.0)
            stream.end_capture().launch()
    assert values(y) == {3}


def test_work_on_an_object_is_ordered_and_outlived(kernels):
    (x,) = zeros(1)
    kernels.keep(x).fetch(like=x)
    with torch.cuda.stream(torch.cuda.Stream()):
        slowly_fill(x, 4)
        kept = kernels.keep(x)
    with torch.cuda.stream(reader := torch.cuda.Stream()):
        y = kept.fetch(like=x)
    assert not reader.query()
    kept.close()
    assert reader.query()
    assert values(y) == {4}


def test_a_new_thread_can_call(kernels, cupy):
    ones = np.ones(4, "float32")
    arrays = [to_device(ones), torch.ones(4, device="cuda"), cupy.asarray(ones)]
    results = []
    for x in (*arrays, OnlyCudaInterface(arrays[2])):
        thread = threading.Thread(target=lambda x=x: results.append(kernels.add(x, x)))
        thread.start()
        thread.join()
    assert [values(result) for result in results] == [{2}] * 4


def test_the_callers_context_is_restored(kernels):
    cuda = pytest.importorskip("cuda.bindings.driver")
    x = to_device(np.ones(4, "float32"))
    _, own = cuda.cuCtxCreate(None, 0, 0)
    try:
        y = kernels.add(x, x)
        assert int(cuda.cuCtxGetCurrent()[1]) == int(own)
        assert y.numpy().tolist() == [2] * 4
    finally:
        cuda.cuCtxDestroy(own)
