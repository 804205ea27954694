"""Devices that plugins bring: examples/opencl, on whatever OpenCL is installed, and bad tables."""

import ctypes
import ctypes.util
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.building import WARNINGS, compile_files, compile_text, run_python
from support.pages import ROOT
from support.producers import Forged, OnlyDLPack

import pyffiops
from pyffiops import DeviceArray, cli

EXAMPLE = ROOT / "examples/opencl"
VALUES = np.arange(24, dtype="float32")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("needs OpenCL: apt install pocl-opencl-icd ocl-icd-opencl-dev")
    folder = tmp_path_factory.mktemp("opencl")
    return [
        compile_files(folder / f"libcl_{name}.so", EXAMPLE / f"{name}.c", "-lOpenCL", *WARNINGS)
        for name in ("device", "ops")
    ]


@pytest.fixture(scope="module")
def ops(files):
    library = pyffiops.register(files[1])
    assert library.axpy(VALUES, VALUES)[1] == 2  # its plan is made before the device is known
    pyffiops.register(files[0])
    return library


def on_device(array):
    return pyffiops.to_device(np.array(array, "float32"), "opencl:0")


def view(array, shape, strides=None, start=0):
    """A DLPack view of a DeviceArray's buffer, as another library would export it."""
    fields = {"data": array.address, "device_type": 4, "byte_offset": 4 * start}
    return Forged(VALUES, shape=shape, strides=strides, **fields)


def test_arrays_are_copied_both_ways_and_pickled(ops):
    x = pyffiops.to_device(VALUES.reshape(4, 6).T, "opencl")
    assert repr(x) == "DeviceArray(shape=(6, 4), dtype=float32, device='opencl:0')"
    assert (x.device, x.device_name, x.__dlpack_device__()) == (0, "opencl:0", (4, 0))
    assert not hasattr(x, "__cuda_array_interface__")
    again = pickle.loads(pickle.dumps(x))
    assert (again.device_name, again.numpy().tolist()) == ("opencl:0", x.numpy().tolist())
    np.testing.assert_array_equal(x.numpy(), VALUES.reshape(4, 6).T)
    assert pyffiops.to_device(OnlyDLPack(x), "opencl:0").address == x.address
    assert ops.sum(on_device([])).numpy() == 0


def test_repeated_calls_allocate_or_write_to_out(ops):
    x, out = on_device(VALUES), on_device(VALUES * 0)
    tail = DeviceArray.from_pointer(x.address, 20, "float32", "opencl:0", x, offset=16)
    head = DeviceArray.from_pointer(x.address, 20, "float32", "opencl:0", x)
    for alpha in (1.0, 2.0, 3.0):
        np.testing.assert_array_equal(ops.axpy(x, x, alpha).numpy(), (alpha + 1) * VALUES)
        assert ops.axpy(x, x, alpha, out=out) is out
        np.testing.assert_array_equal(out.numpy(), (alpha + 1) * VALUES)
        assert [ops.sum(each).numpy() for each in (head, tail)] == [190, 270]


@pytest.mark.parametrize(
    ("shape", "strides", "start"), [((6, 4), (1, 6), 0), ((5,), (-3,), 20), ((3, 2), (0, 7), 2)]
)
def test_strided_inputs_are_copied(ops, shape, strides, start):
    x = on_device(VALUES)
    expected = np.lib.stride_tricks.as_strided(VALUES[start:], shape, [4 * s for s in strides])
    strided = view(x, shape, strides, start)
    np.testing.assert_array_equal(ops.axpy(strided, strided).numpy(), 2 * expected)
    assert strided.streams == [None, None]


def test_writes_honour_offsets_strides_and_overlap(ops):
    x, other = on_device(VALUES), on_device(VALUES)
    ops.fill_(view(x, (3,), (-2,), 5), -1.0)
    assert x.numpy()[:7].tolist() == [0, -1, 2, -1, 4, -1, 6]
    ops.axpy(view(other, (23,)), view(other, (23,)), out=view(other, (23,), start=1))
    np.testing.assert_array_equal(other.numpy()[1:], 2 * VALUES[:-1])
    with pytest.raises(ValueError, match="must be dense"):
        ops.axpy(view(x, (2,)), view(x, (2,)), out=view(other, (2,), (2,)))
    with pytest.raises(ValueError, match="begins before its memory"):
        ops.sum(view(x, (3,), (-1,), 1))


def test_a_sub_buffer_overlaps_its_parent(ops):
    opencl, values = ctypes.CDLL(ctypes.util.find_library("OpenCL")), np.arange(4096.0)
    opencl.clCreateSubBuffer.restype = ctypes.c_void_p
    x, out = on_device(values), on_device(values[:3072])
    region = (ctypes.c_size_t * 2)(4 * 1024, 4 * 3072)
    part = opencl.clCreateSubBuffer(
        ctypes.c_void_p(x.address), ctypes.c_uint64(0), 0x1220, region, None
    )
    head, tail = (
        DeviceArray.from_pointer(handle, 3072, "float32", "opencl:0", x)
        for handle in (x.address, part)
    )
    for target in (out, out, tail):
        ops.axpy(head, head, out=target)
    np.testing.assert_array_equal(x.numpy()[1024:], 2 * values[:3072])


def test_another_queue_is_ordered_with_the_default_one(ops):
    opencl, x = ctypes.CDLL(ctypes.util.find_library("OpenCL")), on_device(np.zeros(1 << 20))
    context, device = ctypes.c_void_p(), ctypes.c_void_p()
    size, handle = ctypes.c_size_t(8), ctypes.c_void_p(x.address)
    opencl.clGetMemObjectInfo(handle, 0x1106, size, ctypes.byref(context), None)
    opencl.clGetContextInfo(context, 0x1081, size, ctypes.byref(device), None)
    opencl.clCreateCommandQueue.restype = ctypes.c_void_p
    queue = opencl.clCreateCommandQueue(context, device, ctypes.c_uint64(0), None)
    for step in range(1, 9):
        ops.fill_(x, float(step), stream=queue if step % 2 else None)
        assert ops.sum(x, stream=None if step % 2 else queue).numpy() == step << 20


def test_many_threads_share_the_device(ops):
    def work(size):
        return ops.sum(ops.axpy(x := on_device(np.ones(size)), x)).numpy().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == list(range(0, 80, 2))


def test_errors_name_their_cause_and_the_next_call_works(ops, language):
    x = on_device(VALUES)
    with pytest.raises(MemoryError, match="workspace failed: out of memory"):
        ops.sum(x, 2**42)
    with pytest.raises(MemoryError, match="needs 17,592,186,044,416 bytes"):
        ops.axpy(huge := view(x, (2**42,), (0,)), huge)
    with pytest.raises(
        pyffiops.KernelError, match=r"copying a DeviceArray failed: OpenCL error -30"
    ):
        DeviceArray.from_pointer(x.address, 25, "float32", "opencl:0").numpy()
    with pytest.raises(ValueError, match="x is on opencl:0, but y is on cpu"):
        ops.axpy(x, VALUES)
    with pytest.raises(TypeError, match="no kernel for opencl; kernels exist for cpu"):
        language.reverse(x)
    for name, words in (("opencl:9", "no opencl device 9"), ("npu:0", "one of cuda, rocm, opencl")):
        with pytest.raises(ValueError, match=words):
            pyffiops.to_device(VALUES, name)
    assert ops.sum(x).numpy() == VALUES.sum()


def test_a_device_belongs_to_the_first_plugin(ops, files, tmp_path):
    assert list(pyffiops.describe(files[0]).devices) == ["opencl"]
    with pytest.raises(pyffiops.LoadError, match="libcl_device.so has brought it already"):
        pyffiops.register(shutil.copy(files[0], tmp_path))


def test_check_passes_the_example_and_finds_a_stray_write(files, tmp_path, capsys):
    options = ["--device", "opencl", "--device-plugin", str(files[0]), "--calls", "6"]
    assert cli.main(["check", str(files[1]), *options]) == 0
    assert re.search(r"3 (ops )?passed", capsys.readouterr().out)
    text = (EXAMPLE / "ops.c").read_text().replace("z[z_at + i]", "z[i]")
    faulty = compile_text(tmp_path / "libfaulty.so", text, "-lOpenCL", f"-I{EXAMPLE}")
    assert cli.main(["check", str(faulty), "--op", "axpy", *options]) == 1
    assert "write out of bounds" in capsys.readouterr().out


def test_the_examples_readme_runs(files):
    code = re.search(r"```python\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.S)[1]
    assert run_python(code + "print('ran')", cwd=EXAMPLE) == "ran"


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("npu", ".dlpack_type = 12", "its table needs size, count, open"),
        ("cuda", "ALL, .dlpack_type = 12", "it is built in"),
        ("npu", "ALL, .dlpack_type = 2", "is that of another device"),
        ("npu", "ALL, .dlpack_type = 13", "is that of another device"),
        ("npu", "ALL, .dlpack_type = 12, .record = F", "needs wait, query and destroy"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, name, fields, words):
    needed = "count open explain allocate free copy synchronize"
    text = f"""
    #include <pyffiops/device.h>
    #define F (void *)puts
    #define ALL {", ".join(f".{field} = F" for field in needed.split())}
    static const PfoDeviceTable table = {{.size = sizeof table, {fields}}};
    PFO_DEVICE({name}, table);
    """
    with pytest.raises(pyffiops.LoadError, match=f"cannot bring the device {name}: .*{words}"):
        pyffiops.register(compile_text(tmp_path / "libbad.so", text))
