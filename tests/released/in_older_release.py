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


def test_a_precheck_is_ignored(tmp_path):
    assert (
        pyffiops.register(build(tmp_path, 'PFO_PRECHECK_(number, cpu, "", number);')).number() == 4
    )
