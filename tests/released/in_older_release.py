"""`scripts/test-on released` runs these in each earlier release, with today's headers."""

import pytest
from core.building import NUMBER, compile_text

import pyffiops

NEWER = {
    "text": """
        PFO_OP(newer, "() -> (text: str)");
        static void newer(std::string &text) { text = "a"; }
        PFO_KERNELS(newer, cpu, newer);""",
    "bytes_in_c": """
        PFO_OP(newer, "() -> (data: bytes)");
        static int newer(const PfoCall *call) { return pfo_set_bytes(call, 0, "a", 1); }
        PFO_KERNEL(newer, cpu, "", newer);""",
    "string_in_a_loop": """
        PFO_OP(newer, "(how: str, x: int8[*S]) -> (y: int8[*S])");
        static int newer(const PfoCall *, int64_t, void *const *) { return PFO_OK; }
        PFO_ELEMENTWISE_LOOP(newer, "", newer, PFO_IN_CALL, PFO_IN(int8_t), PFO_OUT(int8_t));""",
    "in_place": """
        PFO_OP(newer, "(x: Mut[float32[*S]], y: float32[*B]) where S == broadcast(S, B)");
        static void newer(float &x, float y) { x += y; }
        PFO_ELEMENTWISE(newer, cpu, newer);""",
}
SIGNATURES = [
    "(x: Shape[int8[N]])",
    "(x: Shape[int8[*S]])",
    "(x: int8[N] | int8[M, N])",
    "(x: Host[int8[N] | int8[M, N]])",
    "(x: int8[N, M] if t else int8[M, N], t: bool)",
    "(k: int | int8[N] | None)",
    "(t: bool) -> (y: int8[1] if not t else None)",
    "(t: bool | None) -> (y: int8[1] if t else None)",
    "(t: bool) -> (y: int8[1] if t else int8[2])",
    "(x: int8[*S]) -> (y: int8[*replace(S, 0, 1)])",
    "(x: int8[...]) -> (y: int8[*shape(x)])",
    "(n: int) -> (y: int8[2 ** n])",
    "(n: int) -> (y: int8[n & 1])",
    "(n: int, z: float) -> (y: int8[round(n * z)])",
    "(z: float) where 2 * z < 1",
    "(x: Strided[int8[N]]) where stride(x, 0) == 1",
    "(xs: list[int8[N]]) -> (ys: list[Dynamic[int8[K]]])",
    "() -> (sizes: list[int])",
]


def build(folder, text):
    source = "#include <pyffiops.hpp>" + NUMBER + text
    return compile_text(folder / "libnew.so", source, "-std=c++17", "-DNUMBER=4", suffix=".cpp")


@pytest.mark.parametrize("feature", NEWER)
def test_a_newer_op_is_refused(tmp_path, feature):
    path = build(tmp_path, NEWER[feature])
    if not hasattr(pyffiops, "Object"):  # the release of ABI 1
        with pytest.raises(pyffiops.LoadError):
            pyffiops.register(path)
        return
    library = pyffiops.register(path)
    assert library.number() == 4
    with pytest.raises(pyffiops.LoadError, match="newer needs plugin ABI version 3"):
        library.newer()


@pytest.mark.skipif(not hasattr(pyffiops, "Object"), reason="ABI 1 refuses the whole plugin")
def test_each_newer_form_of_signature_is_refused(tmp_path):
    lines = [
        f'PFO_OP(op{at}, "{text}"); PFO_KERNEL(op{at}, cpu, "", number);'
        for at, text in enumerate(SIGNATURES)
    ]
    library = pyffiops.register(build(tmp_path, "\n".join(lines)))
    assert library.number() == 4
    for at in range(len(SIGNATURES)):
        with pytest.raises(pyffiops.LoadError, match="needs plugin ABI version 3"):
            getattr(library, f"op{at}")()


def test_a_precheck_is_ignored(tmp_path):
    assert (
        pyffiops.register(build(tmp_path, 'PFO_PRECHECK_(number, cpu, "", number);')).number() == 4
    )


def test_a_renamed_gradient_and_a_tangent_op_are_not_taken_for_a_plain_gradient(tmp_path):
    text = """
        PFO_OP(f, "(x: T[N]) -> (y: T[N])");
        PFO_OP(g, "(d_y: T[N], x: T[N]) -> (d_x: T[N])");
        PFO_GRAD(f, g, "d_y=x, x=d_y");
        PFO_JVP(f, g, "d_y=t_x, t_y=d_x");
        PFO_OP(plain, "(x: T[N]) -> (y: T[N])");
        PFO_GRAD(plain, g);"""
    path = build(tmp_path, text)
    assert pyffiops.register(path).number() == 4
    ops = pyffiops.describe(path).ops
    assert (ops["f"].gradient, ops["plain"].gradient) == (None, "g")
