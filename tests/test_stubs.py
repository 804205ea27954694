import ast
from pathlib import Path

import pyffiops
from pyffiops import stubs
from pyffiops.build import Plugin

PACKAGE = Path(pyffiops.__file__).parent

AWKWARD = r"""
#include <pyffiops.h>
#include <stdlib.h>
__attribute__((constructor)) static void must_not_run(void) { abort(); }
PFO_OP(int, "(self: list[T[*S]], n: int = -1) -> (ys: list[T[*S]])", "\"\"\"\nx = 1\n\\ \x1b \"");
PFO_OP(list, "(text: str = '\"\\n\xc3\xa9', *, k: list[int] = [1], f: float = 1e999)");
PFO_OP(_typing, "(x: T[N], b: T[N] | None = None) -> (count: T[N], list: T[N], index: T[N])");
PFO_OP(lambda, "()");
"""

USES = """
import awkward
import pyffiops

ys: list[object] = awkward.int([1], n=2)
awkward.list("a", k=(1, 2))
awkward._typing(1).count
awkward.int([1], n="2")  # error
awkward.list("a", [1])  # error
awkward._typing(1).other  # error

quant = pyffiops.register("libquant.so")
op: pyffiops.Op = quant.quantize
quant.quantize_rows(1, dtype="int8").scale
quant.quantize(1, scale="1")  # error
pyffiops.ops.quant.quantize(1)  # error
pyffiops.register("other").anything(1)
"""


def test_stubs_pass_mypy_and_catch_wrong_calls(shell):
    (shell.folder / "ops.c").write_text(AWKWARD)
    library = Plugin("awkward", [shell.folder / "ops.c"]).build(shell.folder)
    text = shell.python("-m", "pyffiops", "stubs", library)
    functions = {n.name: n for n in ast.parse(text).body if isinstance(n, ast.FunctionDef)}
    assert sorted(functions) == ["_typing", "int", "list"]
    assert ast.get_docstring(functions["int"]).startswith('"""\nx = 1\n\\ \x1b "\n')
    assert functions["list"].args.defaults[0].value == '"\n\xe9'

    (shell.folder / "awkward.pyi").write_text(text)
    (shell.folder / "uses.py").write_text(USES)
    # Following the frameworks' own stubs would take a minute.
    (shell.folder / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nfollow_imports = silent\n"
        "[mypy-torch.*,jax.*,numpy.*,setuptools.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    output = shell.python("-m", "mypy", "uses.py", "awkward.pyi", status=1)
    found = [line.split(": error")[0] for line in output.splitlines() if ": error" in line]
    lines = enumerate(USES.splitlines(), 1)
    assert found == [f"uses.py:{n}" for n, line in lines if line.endswith("# error")], output


def test_libquants_stubs_are_current():
    description = pyffiops.describe("quant")
    stub = (PACKAGE / "libquant.pyi").read_text().partition("\n")[2]
    assert stub == stubs.render(description).removeprefix(stubs.MARK)
    members = (PACKAGE / "bundled.pyi").read_text().partition("class Quant(Library):\n")[2]
    assert members == "".join(f"    {op} = _TypedOp(libquant.{op})\n" for op in description.ops)
