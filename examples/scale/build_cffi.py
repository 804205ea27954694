from pyffiops.build import Plugin

plugin = Plugin("scaling.libscale", sources=["scale_cpu.c"], objects=["scale_kernel.o"])
plugin.include("scale_cpu.h")
plugin.include("scale_kernel.hpp")
plugin.op(
    "scale",
    "(x: float32[*S], s: float) -> (y: float32[*S])",
    "Return s * x.",
    cpu="scale_cpu(x, y, prod(S), s)",
    cuda="launch_scale(x, y, prod(S), s, stream)",
    batched="S",
    capturable=True,
)
ffibuilder = plugin.ffibuilder()
