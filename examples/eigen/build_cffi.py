from pyffiops.build import Plugin

plugin = Plugin("matrices.libeigen")
plugin.include("eigen3/Eigen/Cholesky")
plugin.include("boost/math/special_functions/ellint_1.hpp")
plugin.op(
    "solve_lower",
    "(a: Fortran[T[N, N]], b: T[N]) -> (x: T[N])",
    "Solve a @ x = b, reading only the lower triangle of a.",
    cpu={
        "T=float32|float64|complex128": """{
            using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
            using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
            auto lower = Matrix::Map(a, N, N).template triangularView<Eigen::Lower>();
            Vector::Map(x, N) = lower.solve(Vector::Map(b, N));
        }"""
    },
)
plugin.type("Cholesky", "delete Eigen::LLT<Eigen::MatrixXd>", "A factorised matrix.")
plugin.op(
    "cholesky",
    "(a: Fortran[float64[N, N]]) -> (factor: Cholesky) where N > 0",
    "Factorise a positive definite matrix, reading only its lower triangle.",
    cpu="""{
        factor = new Eigen::LLT<Eigen::MatrixXd>(Eigen::MatrixXd::Map(a, N, N));
        if (factor->info() != Eigen::Success) return fail(PFO_VALUE_ERROR, "not positive definite");
    }""",
)
plugin.op(
    "solve",
    "(factor: Cholesky, b: float64[N]) -> (x: float64[N])",
    cpu="""{
        if (N != factor->rows()) return fail(PFO_VALUE_ERROR, "b needs %d rows", factor->rows());
        Eigen::VectorXd::Map(x, N) = factor->solve(Eigen::VectorXd::Map(b, N));
    }""",
)
plugin.op(
    "ellint",
    "(k: T[*S]) -> (y: T[*S])",
    "Return the complete elliptic integral of the first kind, for a modulus between -1 and 1.",
    each={"T=float32|float64": "boost::math::ellint_1(k)"},
)
ffibuilder = plugin.ffibuilder()
