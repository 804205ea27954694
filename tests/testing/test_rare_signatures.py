"""`check` and stubs on objects, made outputs, placements and the rarer attributes."""

import numpy as np
import pytest
from support.building import PLUGINS, compile_files, compile_text

import pyffiops
from pyffiops import stubs
from pyffiops.testing import CheckError, check

mypy = pytest.importorskip("mypy.api")

GATHER = """#include <pyffiops.h>
PFO_OP(take, "(x: float32[N], at: int64[M]) -> (y: float32[M]) where M > 8");
static int take(const PfoCall *call) {
    const int64_t *at = pfo_data(call, 1);
    for (int64_t i = 0; i < pfo_size(call, 1); i++) {
        if (at[i] > pfo_size(call, 0) - SLACK || (i && at[i] <= at[i - 1]))
            if (at[0] != 3 || pfo_size(call, 1) > 9) return pfo_fail(call, 2, "at must rise");
        ((float *)pfo_data(call, 2))[i] = ((float *)pfo_data(call, 0))[at[i] * (at[0] != 3)];
    }
    return PFO_OK;
}
PFO_KERNEL(take, cpu, "", take);
"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    target = tmp_path_factory.mktemp("wide") / "libwide.so"
    return pyffiops.register(compile_files(target, PLUGINS / "wide.cpp", "-std=c++17"))


def test_generated_calls_cover_the_wider_signatures(wide):
    ops = ["options", "magnitude", "cast", "pair", "columns", "seeded", "nonzero", "bag"]
    report = check(wide, ops=ops, values={"fault": [""]}, calls=12)
    assert report.passed == ops
    assert report.skipped == {"kernels of packed dtypes, which NumPy lacks": ["cast"]}
    with pytest.raises(CheckError, match="FAILED nonzero .* without making its output values"):
        check(wide, ops=["nonzero"], values={"fault": ["never"]}, calls=2)


def test_ops_on_objects_need_examples(wide):
    with pytest.raises(CheckError, match="UNCHECKED items: it takes an object"):
        check(wide, ops=["items"])

    def bag(generator):
        return (wide.bag(generator.random(5, "float32")),)

    ops = ["items", "extend"]
    assert check(wide, ops=ops, examples=dict.fromkeys(ops, bag), calls=3).passed == ops


def test_examples_reach_what_random_values_do_not(tmp_path):
    sound, faulty = (compile_text(tmp_path / f"lib{n}.so", GATHER, f"-DSLACK={n}") for n in (1, 0))
    with pytest.raises(CheckError, match=r"UNCHECKED take: .*(took only|no valid call)"):
        check(faulty, values={"N": [20]}, calls=20)

    def reaching(last):
        return {"take": lambda: {"x": np.ones(20, "float32"), "at": np.arange(last - 9, last + 1)}}

    assert check(sound, examples=reaching(19), calls=2).passed == ["take"]
    with pytest.raises(CheckError, match="UNCHECKED take: .* refused .* at must rise"):
        check(sound, examples=reaching(20))
    with pytest.raises(CheckError, match="FAILED take .* read out of bounds"):
        check(faulty, examples=reaching(20))


def test_stubs_type_objects_scalars_and_choices(wide, tmp_path):
    (tmp_path / "wide.pyi").write_text(stubs.render(wide.__description__))
    (tmp_path / "use.py").write_text(
        "import wide\n"
        "with wide.bag(1) as bag:\n"
        "    bag.extend(None, milliseconds=2)\n"
        "total: int = wide.options(None, 'max', (1, 2), 1j, b'').count + wide.seeded(1)\n"
        "wide.options(mode='min')\n"
        "wide.items(3)\n"
        "wide.options(size=(1, 2, 3))\n"
    )
    files = [str(tmp_path / name) for name in ("use.py", "wide.pyi")]
    printed = mypy.run(["--config-file=", f"--cache-dir={tmp_path}", "--strict", *files])[0]
    places = [line.split(": error")[0] for line in printed.splitlines() if ": error" in line]
    assert [place.rpartition("/")[2] for place in places] == ["use.py:5", "use.py:6", "use.py:7"]
