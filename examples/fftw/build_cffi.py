from pyffiops.build import Plugin

plugin = Plugin("fourier.libfftw", libraries=["fftw3_threads", "fftw3"])
plugin.include("fftw3.h")
plugin.type("Plan", "fftw_destroy_plan", "An FFTW plan.")
plugin.op(
    "plan",
    "(n: int, inverse: bool) -> (plan: Plan) where n > 0",
    cpu="""
        fftw_make_planner_thread_safe(),
        fftw_plan_dft_1d(n, x, y, inverse ? 1 : -1,
                         FFTW_ESTIMATE | FFTW_UNALIGNED | FFTW_PRESERVE_INPUT)
    """,
    scratch={"x": "complex128[n]", "y": "complex128[n]"},
)
plugin.op(
    "execute",
    "(plan: Plan, n: int, x: complex128[n]) -> (y: complex128[n])",
    "Transform x. n must be the plan's length, which FFTW cannot tell.",
    cpu="fftw_execute_dft(plan, (fftw_complex *)x, y)",  # the plan preserves its input
)
ffibuilder = plugin.ffibuilder()
