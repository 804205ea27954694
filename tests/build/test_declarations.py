"""`load` accepts and refuses just the declarations that `register` does."""

import numpy as np
import pytest

import pyffiops
from pyffiops import LoadError, load_inline
from pyffiops.build.cache.store import Store

MISSPELT = """
PFO_OP(f, "(x: T[N]) -> (y: T[N])");
PFO_OP(g, "(grad_y: T[N]) -> (d_x: T[N])");
PFO_GRAD(f, g);
"""
MISTYPED = """
PFO_OP(f, "(n: int)");
static void f(double) {}
PFO_KERNELS(f, cpu, f);
"""


@pytest.mark.parametrize(
    ("language", "text"), [("c", MISSPELT), ("c", 'PFO_OP(f, "nonsense");'), ("cpp", MISTYPED)]
)
def test_load_gives_the_error_that_describe_gives_cold_and_warm(project, language, text):
    for _ in range(2):
        with pytest.raises(LoadError, match="op f: ") as loading:
            load_inline("m", **{language: text})
        with pytest.raises(LoadError) as describing:
            pyffiops.describe(*project.cache.glob("*.so"))
        assert str(loading.value) == str(describing.value)


def test_a_cache_that_records_no_check_lets_nothing_through(project):
    with pytest.raises(LoadError):
        load_inline("m", c=MISSPELT)
    records = list(project.cache.glob("record.*"))
    assert records
    for path in records:
        key = path.name.split(".")[1]
        for variant in Store().variants(key):
            variant.pop("checked", None)
            Store().remember(key, variant)
    with pytest.raises(LoadError, match="takes grad_y"):
        load_inline("m", c=MISSPELT)


def test_a_warm_load_parses_only_the_ops_that_are_used(project):
    load_inline("m", c=project.op_text())
    code = f"""
        import pyffiops
        library = pyffiops.load_inline("m", c={project.op_text()!r})
        print("signature" in vars(library.value.description))
    """
    assert project.python(code) == "False"


def test_an_op_with_a_mut_array_has_a_gradient_through_either_way(project):
    text = """
        PFO_OP(f, "(x: float64[()], calls: Mut[int64[()]]) -> (y: float64[()])");
        PFO_OP(g, "(d_y: float64[()]) -> (d_x: float64[()])");
        PFO_GRAD(f, g);
        static int f(const PfoCall *c) {
            ++*(int64_t *)pfo_data(c, 1);
            *(double *)pfo_data(c, 2) = 3 * *(double *)pfo_data(c, 0);
            return 0;
        }
        PFO_KERNEL(f, cpu, "", f);
    """
    library, calls = load_inline("m", c=text), np.array(0)
    assert (library.f(np.array(2.0), calls), calls) == (6, 1)
    assert pyffiops.describe(library.__file__).ops["f"].gradient == "g"


def test_a_gradient_op_that_writes_its_cotangent_spoils_no_other_gradient(project):
    torch = pytest.importorskip("torch")
    text = """
        PFO_OP(f, "(x: float64[1]) -> (y: float64[1])");
        PFO_OP(g, "(d_y: Mut[float64[1]]) -> (d_x: float64[1])");
        PFO_GRAD(f, g);
        #define AT(slot) *(double *)pfo_data(c, slot)
        static int f(const PfoCall *c) { AT(1) = 3 * AT(0); return 0; }
        static int g(const PfoCall *c) { AT(1) = AT(0) *= 3; return 0; }
        PFO_KERNEL(f, cpu, "", f);
        PFO_KERNEL(g, cpu, "", g);
    """
    f, x = load_inline("m", c=text).f, torch.ones(1, dtype=torch.float64, requires_grad=True)
    (f(x) + f(x)).sum().backward()
    assert x.grad == 6
