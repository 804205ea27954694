"""Exported libraries on a plugin's own device, and on two simulated GPUs."""

import pytest
from export.exporting import build_program, export_moved, run_program
from support.building import PLUGINS, compile_files, compile_text

pytestmark = pytest.mark.posix

DEVICE = """
#include <pyffiops/device.h>
#include <stdlib.h>
#include <string.h>
/* A handle is the address of a pointer to the memory. */
static char *at(PfoMemory memory) { return *(char **)memory.base + memory.offset; }
static int count(int *count) { return *count = 1, 0; }
static int open_(int index, void **stream) { return *stream = "", index; }
static int explain(int error, char *text, size_t size) { return *text = 0, PFO_RUNTIME_ERROR; }
static int allocate(int index, void *stream, size_t bytes, void **memory) {
    *(void **)(*memory = malloc(sizeof(void *))) = malloc(bytes);
    return 0;
}
static void free_(int index, void *stream, void *memory) { free(*(void **)memory), free(memory); }
static int copy(int index, void *stream, int way, PfoMemory to, PfoMemory from, size_t bytes) {
    return 1;
}
static int synchronize(int index) { return 0; }
static int is_capturing(int index, void *stream) { return *(char *)stream == 'c'; }
static const PfoDeviceTable table = {sizeof table, 12, PFO_DEVICE_HANDLES, count, open_, explain,
                                     allocate, free_, copy, synchronize,
                                     .is_capturing = is_capturing};
PFO_DEVICE(boxed, table);
PFO_OP(next, "(x: uint8[1]) -> (y: uint8[1])");
static int next(const PfoCall *call) {
    PfoMemory x = {pfo_data(call, 0), pfo_offset(call, 0)};
    PfoMemory y = {pfo_data(call, 1), pfo_offset(call, 1)};
    return *at(y) = *at(x) + 1, PFO_OK;
}
PFO_RANDOM(next);
PFO_KERNEL(next, boxed, "", next);
"""

USES_DEVICE = """
#include <stdio.h>
#include "boxed_ops.h"
int main(void) {
    const char *memory = "abc";
    DLTensor x = {&memory, {kDLExtDev, 0}, 1, {kDLUInt, 8, 1}, &(int64_t){1}, NULL, 2}, *y = NULL;
    if (boxed_ops_next(&x, &y, NULL)) return fputs(boxed_ops_error(), stderr), 1;
    putchar(**(char **)y->data);
    if (boxed_ops_next(&x, &y, "capturing")) puts(boxed_ops_error());
    boxed_ops_free_tensor(y, NULL);
}
"""


def test_a_device_whose_memory_is_handles(tmp_path):
    folder = export_moved(tmp_path, compile_text(tmp_path / "libboxed.so", DEVICE))
    printed = run_program(build_program(tmp_path / "program", USES_DEVICE, [folder]))
    assert printed.startswith("dboxed.next(): it is random, and each replay of a graph")


WHERE = """
#include <pyffiops.h>
int fake_current(void);
PFO_OP(where, "(x: int32[1], y: int32[1]) -> (gpu: int32[1])");
static int where(const PfoCall *call) { return *(int *)pfo_data(call, 2) = fake_current(), 0; }
PFO_KERNEL(where, cuda, "", where);
"""

USES_WHERE = """
#include <stdio.h>
#include "where_ops.h"
int fake_current(void), fake_live_allocations(void), cuCtxSetCurrent(intptr_t);
int main(void) {
    int data;
    DLTensor x = {&data, {kDLCUDA, 1}, 1, {kDLInt, 32, 1}, &(int64_t){1}, NULL, 0};
    DLTensor other = x, *gpu = NULL;
    cuCtxSetCurrent(1);
    other.device.device_id = 0;
    if (where_ops_where(&x, &other, &gpu, NULL)) puts(where_ops_error());
    other.device = (DLDevice){kDLCUDAManaged, 1};
    if (where_ops_where(&x, &other, &gpu, NULL)) return 1;
    printf("%d %d %d", *(int *)gpu->data, gpu->device.device_id, fake_live_allocations());
    where_ops_free_tensor(gpu, NULL);
    printf(" %d %d", fake_live_allocations(), fake_current());
}
"""


def test_a_call_runs_on_its_arrays_gpu_and_puts_the_current_one_back(tmp_path):
    source = PLUGINS / "fake_driver.c", "-Wl,-soname,libcuda.so.1"
    driver = compile_files(tmp_path / "libcuda.so.1", *source, hidden=False)
    folder = export_moved(tmp_path, compile_text(tmp_path / "libwhere.so", WHERE, driver))
    program = build_program(tmp_path / "program", USES_WHERE, [folder], driver)
    assert run_program(program, LD_LIBRARY_PATH=str(tmp_path)).splitlines() == [
        "where.where(): x and y are on different devices.",
        "1 1 1 0 0",
    ]
