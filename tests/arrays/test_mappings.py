"""Arrays that share memory under different addresses, against what plain copies of them give."""

import mmap
import os
import sys
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from support.building import compile_text, run_python
from support.producers import OnlyDLPack

import pyffiops

PAGE = mmap.ALLOCATIONGRANULARITY // 4
VALUES = np.arange(4 * PAGE, dtype="float32")

OPS = """
#include <pyffiops.h>
PFO_OP(reverse, "(x: float32[N]) -> (y: float32[N])");
static int reverse(const PfoCall *call) {
    float *x = pfo_data(call, 0), *y = pfo_data(call, 1);
    for (int64_t i = 0, n = pfo_size(call, 0); i < n; i++) y[i] = x[n - 1 - i];
    return PFO_OK;
}
PFO_KERNEL(reverse, cpu, "", reverse);
PFO_OP(address, "(x: float32[N], y: Mut[float32[M]]) -> (of_x: int)");
static int address(const PfoCall *call) {
    pfo_set_int(call, 2, (intptr_t)pfo_data(call, 0));
    return PFO_OK;
}
PFO_KERNEL(address, cpu, "", address);
PFO_OP(mark, "(a: Mut[Strided[float32[N]]], b: Mut[Strided[float32[M]]])");
static int mark(const PfoCall *call) {
    *(float *)pfo_data(call, 0) = *(float *)pfo_data(call, 1) = -1;
    return PFO_OK;
}
PFO_KERNEL(mark, cpu, "", mark);
"""


@pytest.fixture(scope="module")
def ops(built):
    return pyffiops.register(compile_text(built / "libmapped.so", OPS))


@pytest.fixture
def path(tmp_path):
    VALUES.tofile(tmp_path / "values")
    return tmp_path / "values"


def memmap(path, mode="r+", page=0):
    return np.memmap(path, "float32", mode, offset=4 * PAGE * page)


def from_file(path):
    return pytest.importorskip("torch").from_file(str(path), shared=True, size=VALUES.size)


def through_mmap(path):
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("f")


def through_a_link(path):
    if not (link := path.with_name("link")).exists():
        os.link(path, link)
        return memmap(link)
    return memmap(path)


MAPPINGS = {
    "memmap": memmap,
    "ndarray": lambda path: np.asarray(memmap(path))[:],
    "mmap": through_mmap,
    "dlpack": lambda path: OnlyDLPack(np.asarray(memmap(path))),
    "from_file": from_file,
    "from_file.numpy": lambda path: from_file(path).numpy(),
    "from_numpy": lambda path: pytest.importorskip("torch").from_numpy(memmap(path)),
    "link": pytest.param(through_a_link, marks=pytest.mark.posix),
}


@pytest.mark.parametrize("make", MAPPINGS.values(), ids=MAPPINGS)
def test_an_input_is_read_before_another_mapping_of_it_is_written(ops, path, make):
    x, out = make(path), make(path)
    if isinstance(out, OnlyDLPack):
        out = memmap(path)
    for _ in range(2):  # so that the op remembers a call like it, which passed
        ops.reverse(ops.reverse(x), out=ops.reverse(x))
    ops.reverse(x, out=out)
    np.testing.assert_array_equal(memmap(path, "r"), VALUES[::-1])


@pytest.mark.parametrize("mode", ["r", "c"])
@pytest.mark.parametrize(("read", "written"), [(0, 1), (1, 0), (0, 2)])
def test_mappings_may_begin_anywhere_in_the_file(ops, path, mode, read, written):
    ops.reverse(memmap(path, mode, read)[: 2 * PAGE], out=memmap(path, "r+", written)[: 2 * PAGE])
    expected = VALUES.copy()
    expected[written * PAGE :][: 2 * PAGE] = VALUES[read * PAGE :][: 2 * PAGE][::-1]
    np.testing.assert_array_equal(memmap(path, "r"), expected)


def test_shared_memory_that_is_attached_twice(ops):
    first = SharedMemory(create=True, size=VALUES.nbytes)
    second = SharedMemory(first.name)
    first.unlink()
    x, out = (np.ndarray(VALUES.shape, "float32", block.buf) for block in (first, second))
    x[:] = VALUES
    assert ops.reverse(x, out=out).tolist() == VALUES[::-1].tolist()


def test_only_an_input_that_overlaps_is_copied(ops, path):
    VALUES.tofile(other := path.with_name("other"))
    x = memmap(path)[:PAGE]
    apart = [memmap(other), memmap(path, "c"), VALUES.copy(), np.from_dlpack(VALUES.copy())]
    if os.name == "posix":
        apart += [memmap(path, page=1), memmap(path)[PAGE:]]
    assert {ops.address(x, y) for y in apart if y.flags.writeable} == {x.ctypes.data}
    assert ops.address(x, memmap(path)[PAGE - 1 :]) != x.ctypes.data


def test_written_mappings_are_refused_if_they_share_an_element(ops, path):
    with pytest.raises(ValueError, match="a and b are both written.* overlap"):
        ops.mark(memmap(path)[: PAGE + 1][::-1], memmap(path, page=1))
    np.testing.assert_array_equal(memmap(path, "r"), VALUES)
    ops.mark(memmap(path, "c"), memmap(path, "c"))
    if os.name == "posix":
        ops.mark(memmap(path)[::2], memmap(path)[1::2])
        ops.mark(memmap(path)[:PAGE][::-1], memmap(path, page=1))
        assert np.flatnonzero(memmap(path) == -1).tolist() == [0, 1, PAGE - 1, PAGE]


@pytest.mark.skipif(sys.platform != "linux", reason="is about Linux before 6.11")
def test_a_kernel_without_the_query_for_mappings(ops, path):
    text = "#include <errno.h>\nint ioctl() { errno = ENOTTY; return -1; }"
    older = compile_text(path.with_name("libolder.so"), text, hidden=False)
    code = """
        ops = pyffiops.register(sys.argv[1])
        x, y, z = (np.memmap(sys.argv[2], "float32", "r+", at)[:8] for at in (8192, 8208, 12288))
        wrapped = np.frombuffer(memoryview(bytearray(32)), "float32")
        print([ops.address(x, written) == x.ctypes.data for written in (y, z, wrapped)])
        """
    preload = f"{os.environ.get('LD_PRELOAD', '')} {older}"
    assert run_python(code, ops.__file__, path, LD_PRELOAD=preload) == "[False, True, True]"
