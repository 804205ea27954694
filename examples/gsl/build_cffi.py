from pyffiops.build import Plugin

plugin = Plugin("curves.libgsl", libraries=["gsl", "gslcblas"])
plugin.include("gsl/gsl_errno.h")
plugin.include("gsl/gsl_sf_gamma.h")
plugin.include("gsl/gsl_spline.h")
plugin.op(
    "gamma",
    "(x: float64[*S]) -> (y: float64[*S], error: float64[*S])",
    "Return the gamma function, and an estimate of its absolute error.",
    each="""{
        gsl_set_error_handler_off();
        gsl_sf_result result;
        int status = gsl_sf_gamma_e(x, &result);
        y = result.val, error = result.err;
        return status;
    }""",
    error="gsl_strerror",
)
plugin.type("Spline", "gsl_spline_free", "A natural cubic spline.")
plugin.op(
    "spline",
    "(x: float64[N], y: float64[N]) -> (spline: Spline) where N >= 3",
    "Fit a spline through points whose x increases.",
    cpu="""{
        gsl_set_error_handler_off();
        spline = gsl_spline_alloc(gsl_interp_cspline, N);
        if (!spline) return fail(PFO_MEMORY_ERROR, "no memory for %d points", N);
        int status = gsl_spline_init(spline, x, y, N);
        if (status) return fail(PFO_VALUE_ERROR, "%s", gsl_strerror(status));
    }""",
)
plugin.op(
    "at",
    "(spline: Spline, x: float64[*S]) -> (y: float64[*S])",
    "Evaluate the spline. It is NaN beyond its first and last points.",
    each="gsl_spline_eval(spline, x, NULL)",
    grad="at_backward",
)
plugin.op(
    "at_backward",
    "(spline: Spline, x: float64[*S], d_y: float64[*S]) -> (d_x: float64[*S])",
    each="d_y * gsl_spline_eval_deriv(spline, x, NULL)",
)
ffibuilder = plugin.ffibuilder()
