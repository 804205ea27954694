from pyffiops.build import Plugin

plugin = Plugin("solvers.liblapack", sources=["csr.f90"], libraries=["openblas"])
plugin.include("lapack.h")
plugin.cdef("""
    int csr_product_(const int *m, const int *n, const int *count, const int *indptr,
                     const int *indices, const double *data, const double *x, double *y);
""")
plugin.op(
    "gesv",
    "(a: Fortran[float64[N, N]], b: Fortran[float64[N, K]])"
    " -> (x: Fortran[float64[N, K]], info: int)",
    "Solve a @ x = b. If info is not 0, a is singular and x is no solution.",
    cpu="""
        (void)memcpy(lu, a, size(a) * sizeof *a), (void)memcpy(x, b, size(b) * sizeof *b),
        LAPACK_dgesv(&N, &K, lu, &max(N, 1), pivots, x, &max(N, 1), &info)
    """,
    scratch={"lu": "float64[N, N]", "pivots": "int32[N]"},
)
plugin.op(
    "gtsv",
    "(lower: Mut[float64[N - 1]], diagonal: Mut[float64[N]], upper: Mut[float64[N - 1]],"
    " b: Mut[Fortran[float64[N, K]]]) -> (info: int) where K > 0",  # it writes one column anyway
    "Solve a tridiagonal system into b, overwriting the diagonals. Return 0 unless it is singular.",
    cpu="LAPACK_dgtsv(&N, &K, lower, diagonal, upper, b, &N, &info)",
)
plugin.op(
    "csr_product",
    "(indptr: int32[M + 1], indices: int32[Z], data: float64[Z], x: float64[N]) -> (y: float64[M])",
    "Multiply a matrix of compressed sparse rows by x. A bad row fails, with its number from 1.",
    cpu="csr_product_(&M, &N, &Z, indptr, indices, data, x, y)",
)
ffibuilder = plugin.ffibuilder()
