"""Calls as ranges in torch's profiler, and in tools that speak NVTX."""

from pathlib import Path

import numpy as np
import pytest
from support.building import compile_text, run_python

import pyffiops

# Attaches as Nsight's tools do, by the definitions in NVIDIA's own header.
TOOL = r"""
#include <stdio.h>
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static int push(const char *name) { return printf("push %s\n", name), fflush(stdout); }
static int pop(void) { return printf("pop\n"), fflush(stdout); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
    const NvtxExportTableVersionInfo *version = export_table(NVTX_ETID_VERSIONINFO);
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (version->struct_size < sizeof *version || version->version != NVTX_VERSION ||
        !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) ||
        size < NVTX_CBID_CORE2_SIZE ||
        !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) ||
        size < NVTX_CBID_CORE_SIZE)
        return 0;
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
"""
CALLS = """
quant = pyffiops.register("quant")
for x in (np.ones(2, "float32"), np.ones(2, "float32"), "no array"):
    try:
        quant.quantize(x, 1.0)
    except TypeError:
        pass
"""


@pytest.mark.posix
def test_each_call_is_an_nvtx_range(tmp_path):
    headers = sorted(Path("/usr/local").glob("cuda*/include/nvtx3"))
    if not headers:
        pytest.skip("needs NVTX's headers")
    tool = compile_text(tmp_path / "libtool.so", TOOL, f"-I{headers[-1].parent}", hidden=False)
    printed = run_python(CALLS, NVTX_INJECTION64_PATH=str(tool))
    assert printed.splitlines() == ["push quant.quantize", "pop"] * 3
    assert run_python(CALLS, NVTX_INJECTION64_PATH=str(tmp_path / "missing.so")) == ""


def test_each_call_is_one_range_in_torch():
    torch = pytest.importorskip("torch")
    op, x = pyffiops.register("quant").fake_quantize, torch.ones(5)
    op(x, 1.0)
    with torch.profiler.profile(record_shapes=True) as profile:
        op(x, 1.0)
        op(np.ones(2, "float32"), 1.0)
        op(x.clone().requires_grad_(), 1.0).sum().backward()
        with pytest.raises(TypeError, match="x is float64|no kernel|int"):
            op(x.int(), 1.0)
    op(x, 1.0)
    events = [event for event in profile.events() if event.name.startswith("quant.")]
    names = [event.name.removeprefix("quant.") for event in events]
    assert names == [*["fake_quantize"] * 3, op.description.gradient, "fake_quantize"]
    assert events[0].input_shapes == [[5]]


@pytest.mark.gpu
def test_gpu_time_goes_to_the_op_that_launched_it():
    torch = pytest.importorskip("torch")
    op, x = pyffiops.register("quant").quantize, torch.ones(1 << 20, device="cuda")
    with torch.profiler.profile() as profile:
        op(x, 1.0)
        torch.cuda.synchronize()
    (event,) = [event for event in profile.events() if event.name == "quant.quantize"]
    assert event.kernels
