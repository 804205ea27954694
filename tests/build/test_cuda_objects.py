"""Precompiled nvcc objects, unchanged: linked here, and run where there is a GPU."""

import runpy
import shutil

import numpy as np
import pytest
from support.pages import ROOT

import pyffiops
from pyffiops import KernelError
from pyffiops.build import Plugin
from pyffiops.devices.cuda.survey import survey

EXAMPLE = ROOT / "examples" / "scale"
CALLEE = "__device__ float triple(float v) { return 3 * v; }"
CALLER = """
#include <cuda_fp16.h>
extern __device__ float triple(float);
static __global__ void run(const __half *x, __half *y) { y[threadIdx.x] = triple(x[threadIdx.x]); }
extern "C" void launch(const __half *x, __half *y, int n, cudaStream_t s) {
    run<<<1, n, 0, s>>>(x, y);
}
extern "C" void legacy(const __half *x, __half *y, int n) { run<<<1, n>>>(x, y); }
extern "C" cudaError_t refuse() { return cudaErrorInvalidValue; }
"""


def gpu_flag():
    return f"-arch=sm_{survey().gpus[0][1]}"


def example(project, nvcc, flag):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True)
    project.run(nvcc, "-c", flag, "-Xcompiler", "-fPIC", "scale_kernel.cu", "-o", "scale_kernel.o")
    return runpy.run_path("build_cffi.py")["plugin"]


def relocatable(project, nvcc, flag):
    files = project.write("callee.cu", CALLEE), project.write("caller.cu", CALLER)
    project.run(nvcc, "-dc", flag, "-Xcompiler", "-fPIC", *files)
    project.run("ar", "rcs", "lib callee.a", "callee.o")
    plugin = Plugin("rdc", objects=["caller.o", "lib callee.a"])
    plugin.cdef("void launch(const __half *, __half *, int, cudaStream_t); cudaError_t refuse();")
    plugin.op("triple", "(x: float16[N]) -> (y: float16[N])", cuda="launch(x, y, N, stream)")
    plugin.cdef("void legacy(const __half *x, __half *y, int n);")
    plugin.op("legacy", "(x: float16[N]) -> (y: float16[N])", cuda="legacy(x, y, N)")
    plugin.op("refuse", "(x: float16[N])", cuda="refuse()")
    return pyffiops.register(plugin.build("out"))


def devices(library, op):
    return [kernel.device for kernel in pyffiops.describe(library.__file__).ops[op].kernels]


def test_a_cuda_object_is_linked_or_left_out(project, nvcc, request):
    plugin = example(project, nvcc, "-arch=sm_80")
    library = pyffiops.register(plugin.build("with"))
    assert devices(library, "scale") == ["cpu", "cuda"]
    assert library.scale(np.float32([1, 2]), 3).tolist() == [3, 6]
    request.getfixturevalue("no_cuda")
    with pytest.warns(UserWarning, match="leaving out scale_kernel.o, the cuda call of scale"):
        assert devices(pyffiops.register(plugin.build("without")), "scale") == ["cpu"]


def test_rdc_objects_are_device_linked_for_their_own_architecture(project, nvcc):
    assert devices(relocatable(project, nvcc, "-arch=sm_86"), "triple") == ["cuda"]


def test_a_function_without_a_stream_is_fenced_on_other_streams(project, nvcc):
    """A stand-in for the runtime logs the order of things, with a host that supplies a stream."""
    runtime = """
        #include <pyffiops.h>
        static int64_t events;
        int cudaStreamSynchronize(void *stream) { events = 10 * events + 1; return 0; }
        int cudaDeviceSynchronize(void) { events = 10 * events + 3; return 0; }
        void work(void *stream) { events = 10 * events + 2; }
        int pfo_fenced_bare_0(const PfoCall *), pfo_call_streamed_1(const PfoCall *);
        int64_t trace(bool bare, intptr_t stream) {
            PfoCall call = {.stream = (void *)stream};
            events = 0;
            return (bare ? pfo_fenced_bare_0 : pfo_call_streamed_1)(&call) ? -1 : events;
        }
    """
    plugin = Plugin("fence", project.write("runtime.c", runtime))
    plugin.cdef("void work(void *stream); int64_t trace(bool bare, intptr_t stream);")
    plugin.op("bare", "()", cuda="work(NULL)")
    plugin.op("streamed", "()", cuda="work(stream)")
    plugin.op("trace", "(bare: bool, s: int) -> (y: int64[()])", cpu="*y = trace(bare, s)")
    trace = pyffiops.register(plugin.build("out")).trace
    assert [trace(True, 0), trace(True, 1), trace(True, 4096), trace(False, 4096)] == [2, 2, 123, 2]


@pytest.mark.gpu
def test_the_example_runs_on_the_callers_stream(project, nvcc):
    torch = pytest.importorskip("torch")
    scale = pyffiops.register(example(project, nvcc, gpu_flag()).build("out")).scale
    x = torch.arange(100_003, dtype=torch.float32, device="cuda")
    assert torch.equal(scale(x, 0.5), x / 2) and scale(x[:0], 2).shape == (0,)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # captures only what is queued on its own stream
        y = scale(x, 3)
    x.fill_(2)
    graph.replay()
    assert bool((y == 6).all())


@pytest.mark.gpu
def test_rdc_objects_run_and_their_failures_are_reported(project, nvcc):
    torch = pytest.importorskip("torch")
    library = relocatable(project, nvcc, gpu_flag())
    x = torch.arange(5000, device="cuda").half()
    with pytest.raises(KernelError, match="the launch failed"):
        library.triple(x)  # more threads than a block has
    with pytest.raises(KernelError, match="refuse returned 1: invalid argument"):
        library.refuse(x)
    assert torch.equal(library.triple(x[:100]), 3 * x[:100])
    library.legacy(x[:100])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a function with no stream still runs in order
        late = torch.zeros_like(x[:100])
        torch.cuda._sleep(200_000_000)
        late.fill_(2)
        assert library.legacy(late).tolist() == [6] * 100


@pytest.mark.gpu
def test_inline_cuda_is_built_for_the_visible_gpu_and_then_warm(project, nvcc):
    torch = pytest.importorskip("torch")
    source = """
        PFO_OP(arch, "(y: Mut[int32[1]])");
        static __global__ void store(int32_t *y) {
        #ifdef __CUDA_ARCH__
            *y = __CUDA_ARCH__;
        #endif
        }
        static void arch(pfo::Context context, pfo::Array<int32_t> y) {
            store<<<1, 1, 0, (cudaStream_t)context.stream()>>>(y.data());
        }
        PFO_KERNELS(arch, cuda, arch);
    """
    y = torch.zeros(1, dtype=torch.int32, device="cuda")
    pyffiops.load_inline("arch", cuda=source).arch(y)
    major, minor = torch.cuda.get_device_capability()
    assert y.item() == 100 * major + 10 * minor
    warm = f"""
        import sys
        sys.modules.pop("subprocess", None)  # which a site's own start-up code may have imported
        import pyffiops
        pyffiops.load_inline("arch", cuda={source!r}, verbose=True)
        print("subprocess" in sys.modules)
    """
    said = project.python(warm)
    assert said.startswith("pyffiops: arch is up to date") and said.endswith("\nFalse"), said
