from pyffiops.build import Plugin

plugin = Plugin("scaling.libscale", sources=["scale_cpu.c"], objects=["scale_kernel.o"])
plugin.cdef("""
    void scale_cpu(const float *x, float *y, size_t n, float s);
    cudaError_t launch_scale(const float *x, float *y, int64_t n, float s, cudaStream_t stream);
""")
plugin.op(
    "scale",
    "(x: float32[*S], s: float) -> (y: float32[*S])",
    "Return s * x.",
    cpu="scale_cpu(x, y, prod(S), s)",
    cuda="launch_scale(x, y, prod(S), s, stream)",
)
ffibuilder = plugin.ffibuilder()
