from pyffiops.build import Plugin

plugin = Plugin("bessels.libbessel")
plugin.op(
    "j0",
    "(x: T[*S]) -> (y: T[*S])",
    "Return the Bessel function of the first kind and order 0.",
    each={"T=float32": "j0f(x)", "T=float64": "j0(x)"},
    grad="j0_backward",
)
plugin.op(
    "j0_backward",
    "(x: T[*S], d_y: T[*S]) -> (d_x: T[*S])",
    each={"T=float32": "-d_y * j1f(x)", "T=float64": "-d_y * j1(x)"},
)
ffibuilder = plugin.ffibuilder()
