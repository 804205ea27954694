"""What needs two GPUs, an AMD one or none at all, against a stand-in for the driver."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
from support.building import PLUGINS, compile_files, compile_text, run_python

import pyffiops

PLUGIN = """
#include <pyffiops.h>
int fake_current(void);
PFO_OP(where, "(x: float32[4]) -> (facts: float32[4])");
static int where(const PfoCall *call) {
    float *facts = pfo_data(call, 1), *x = pfo_data(call, 0);
    facts[0] = call->device, facts[1] = fake_current(), facts[2] = (uintptr_t)pfo_stream(call);
    facts[3] = x[2];
    return PFO_OK;
}
PFO_KERNEL(where, cuda, "", where);
PFO_KERNEL(where, rocm, "", where);
PFO_OP(empty, "(size: int) -> (x: uint8[size])");
static int empty(const PfoCall *call) { return !pfo_scratch(call, 8); }
PFO_KERNEL(empty, cuda, "", empty);
"""
PRELUDE = """
import ctypes, pytest
from support.producers import Forged
driver = ctypes.CDLL(sys.argv[1])
lib = pyffiops.register(sys.argv[2])
values = np.arange(4, dtype="float32")
"""


@pytest.fixture
def simulate(tmp_path):
    def run(soname, code):
        flags = (PLUGINS / "fake_driver.c", "-std=gnu11", f"-Wl,-soname,{soname}")
        driver = compile_files(tmp_path / soname, *flags, hidden=False)
        plugin = compile_text(tmp_path / "libwhere.so", PLUGIN, driver)
        path = f"sys.path.append({str(Path(__file__).parents[1])!r})"
        return run_python(path + PRELUDE + textwrap.dedent(code) + "print('ran')", driver, plugin)

    return run


def test_the_arrays_gpu_is_made_current_and_then_restored(simulate):
    code = """
    first, second = pyffiops.to_device(values, 0), pyffiops.to_device(values, 1)
    for current in (0, 1):
        driver.cuCtxSetCurrent(ctypes.c_void_p(current + 1))
        for x in (first, second) * 2 + (first,) * 20 + (second,) * 20:
            result = lib.where(x)
            assert (result.device, result.numpy().tolist()) == (x.device, [2, x.device, 1, 2])
            assert driver.fake_current() == current
    assert driver.fake_waits() == 0
    assert lib.where(second, stream=8192).numpy()[2] == 8192
    assert driver.fake_waits() > 0
    assert lib.where(second, out=second).numpy().tolist() == [2, 1, 1, 2]
    with pytest.raises(ValueError, match="x is on cuda:0, but out is on cuda:1"):
        lib.where(first, out=second)
    with pytest.raises(MemoryError):
        lib.empty(2**31, like=second)
    with pytest.raises(TypeError, match="no kernel for cpu.*Choose the device with like="):
        lib.empty(3)
    assert lib.empty(3, like=second).device == pyffiops.to_device(first, 1).device == 1
    forged = Forged(values, device_type=2)
    assert lib.where(forged, stream=8192).numpy()[3] == lib.where(forged).numpy()[3] == 2
    assert (forged.streams, forged.deletions) == ([8192, 1], 2)
    first.__dlpack__(), first.__dlpack__(max_version=(1, 0))
    del first, second, x, result
    import gc; gc.collect()
    assert driver.fake_live_allocations() == 0
    """
    assert simulate("libcuda.so.1", code) == "ran"


def test_to_device_takes_any_layout_and_byte_order(simulate):
    code = """
    table = np.arange(24).reshape(4, 6)
    swapped = (table.astype(">i2"), table.astype(">f8")[::2], (table * 1j + 1).astype(">c8"))
    for array in (table.T, table[::-1, 1::2], np.broadcast_to(values, (2, 4)), *swapped):
        back = pyffiops.to_device(array).numpy()
        assert (back.dtype, back.tolist()) == (array.dtype.newbyteorder("="), array.tolist())
    """
    assert simulate("libcuda.so.1", code) == "ran"


def test_rocm_arrays_get_the_rocm_kernel(simulate):
    code = """
    facts = np.zeros(4, "float32")
    x, out = (Forged(array, device_type=10, device_id=1) for array in (values, facts))
    lib.where(x, out=out)
    assert (facts.tolist(), x.streams, driver.fake_current()) == ([10, 1, 0, 2], [0], 0)
    assert lib.where(x).numpy().tolist() == [10, 1, 0, 2]
    lib.where(Forged(values[1:], shape=(4,), strides=(0,), device_type=10, device_id=1), out=out)
    assert facts[3] == 1
    """
    assert simulate("libamdhip64.so.6", code) == "ran"


def test_dropping_an_array_does_not_spoil_a_capture(simulate):
    code = """
    for capture in (1, 2):
        plain, shared, elsewhere = (pyffiops.to_device(values) for _ in range(3))
        shared.__dlpack__(stream=8192)
        lib.where(plain, out=elsewhere, stream=8192)
        wrapped = pyffiops.DeviceArray.from_pointer(plain.address, 4, "float32", owner=plain)
        driver.fake_capture(capture)
        del plain, shared, elsewhere, wrapped
        driver.fake_capture(0)
    assert (driver.fake_spoilt(), driver.fake_live_allocations()) == (0, 0)
    """
    assert simulate("libcuda.so.1", code) == "ran"


def test_a_driver_that_cannot_load_gives_the_linkers_reason(tmp_path):
    text = "int absent(void); int cuInit(void) { return absent(); }"
    compile_text(tmp_path / "libcuda.so.1", text, hidden=False)
    code = "try: pyffiops.to_device(np.ones(1))\nexcept pyffiops.KernelError as e: print(e)"
    assert "undefined symbol: absent" in run_python(code, LD_LIBRARY_PATH=str(tmp_path))


def test_two_hip_runtimes_are_refused(simulate, tmp_path):
    flags = (PLUGINS / "fake_driver.c", "-std=gnu11", "-Wl,-soname,libamdhip64.so.7")
    other = compile_files(tmp_path / "libamdhip64.so.7", *flags, hidden=False)
    code = f"""
    ctypes.CDLL({str(other)!r})
    with pytest.raises(pyffiops.KernelError, match="two HIP runtimes"):
        lib.where(Forged(values, device_type=10))
    """
    assert simulate("libamdhip64.so.6", code) == "ran"


def test_a_plugin_registered_before_torch_gets_torchs_hip_runtime(tmp_path):
    flags = (PLUGINS / "fake_driver.c", "-std=gnu11", "-Wl,-soname,libamdhip64.so.6")
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    bundled = compile_files(tmp_path / "torch/lib/libamdhip64.so", *flags, hidden=False)
    (tmp_path / "rocm").mkdir()
    system = compile_files(tmp_path / "rocm/libamdhip64.so.6", *flags, hidden=False)
    (tmp_path / "plugin").mkdir()
    plugin = compile_text(
        tmp_path / "plugin/libwhere.so", PLUGIN, system, f"-Wl,-rpath,{system.parent}"
    )
    code = """
    sys.path.insert(0, sys.argv[2])
    pyffiops.register(sys.argv[1])
    print(*{line.split()[-1] for line in open("/proc/self/maps") if "libamdhip" in line})
    """
    assert run_python(code, plugin, tmp_path) == str(bundled)


def test_an_old_cupy_is_named():
    code = """
    import types
    array = type("ndarray", (), {"__module__": "cupy"})
    sys.modules["cupy"] = types.SimpleNamespace(ndarray=array, __version__="12.3.0")
    try:
        pyffiops.register("quant").quantize(array(), 1.0)
    except ImportError as error:
        print(error)
    """
    assert run_python(code) == "pyffiops needs CuPy 13 or newer, but this is 12.3.0."


def test_without_a_gpu_the_error_says_so():
    if pyffiops.cuda_available():
        pytest.skip("there is a GPU")
    with pytest.raises(pyffiops.KernelError, match="no driver|sees no GPU"):
        pyffiops.to_device(np.ones(1))
