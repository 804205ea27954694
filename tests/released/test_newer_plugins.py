"""A plugin of a later ABI gives this host all that it can use."""

import inspect
import json
import pydoc
import re

import numpy as np
import pytest
from support.building import NUMBER, WARNINGS, compile_text, run_tool

import pyffiops
from pyffiops import LoadError, cli, stubs
from pyffiops.loading.records import ABI_VERSION
from pyffiops.testing import CheckError, check

X = np.float32([1, 2])
NEWER_HEADERS = "#include <pyffiops/abi.h>\n#undef PFO_ABI_VERSION\n#define PFO_ABI_VERSION 90\n"
PRELUDE = r"""
#include <pyffiops.h>
#define SAME "(x: T[N]) -> (y: T[N])"
#define NEWER_KERNEL(op, device, binding) \
    PFO_CODE_(PFO_UNIQUE_, 92, PFO_RECORD_KERNEL, #op "\0" device "\0" binding, pfo_run_cpu_, copy)
static int copy(const PfoCall *call) {
    for (int64_t i = 0; i < pfo_size(call, 0); i++)
        ((float *)pfo_data(call, 1))[i] = ((float *)pfo_data(call, 0))[i];
    return PFO_OK;
}
"""
FUTURE = r"""
PFO_OP(plain, SAME);
PFO_KERNEL(plain, cpu, "T=float32", copy);
PFO_KERNEL(plain, npu, "T=float32", copy);
PFO_KERNEL(plain, cpu, "T=posit8", copy);
NEWER_KERNEL(plain, "cpu", "T=int32");
PFO_GRAD(plain, new_text);

PFO_OP(new_text, "(d_y: Ragged<T>) -> (d_x: Ragged<T>)", "In a later language.");
PFO_KERNEL(new_text, cpu, "T=float32", copy);

PFO_DECLARE_(91, PFO_RECORD_OP, "new_record\0" SAME "\0");
PFO_KERNEL(new_record, cpu, "T=float32", copy);

PFO_OP(new_kernel, SAME);
NEWER_KERNEL(new_kernel, "cpu", "T=float32");

PFO_OP(new_kind, SAME);
PFO_KERNEL(new_kind, cpu, "T=float32", copy);
PFO_DECLARE_(93, 77, "new_kind\0must not be ignored");

PFO_DECLARE_(94, 78, "NotAnOp");
"""
NEEDS = {"new_kernel": 92, "new_kind": 93, "new_record": 91, "new_text": 90}


@pytest.fixture(scope="module")
def future(tmp_path_factory):
    path = tmp_path_factory.mktemp("future") / "libfuture.so"
    return pyffiops.register(compile_text(path, NEWER_HEADERS + PRELUDE + FUTURE, *WARNINGS))


def needing(name):
    return f"future.{name} needs plugin ABI version {NEEDS[name]}, .* up to {ABI_VERSION}. Upgrade"


def test_an_op_that_needs_a_newer_host_says_so_when_it_is_used(future):
    assert future.__all__ == [*NEEDS, "plain"]
    assert future.plain(X).tolist() == [1, 2]
    for name in NEEDS:
        with pytest.raises(LoadError, match=needing(name)):
            getattr(future, name)(X)
    with pytest.raises(TypeError, match="knows plugin ABI version 92 and the dtype posit8"):
        future.plain(X.astype("int32"))


def test_a_kernel_keeps_the_name_of_a_device_that_is_not_here(future):
    kernels = pyffiops.describe(future.__file__).ops["plain"].kernels
    assert [(k.device, k.dtypes["T"]) for k in kernels] == [("cpu", "float32"), ("npu", "float32")]


def test_the_tools_show_such_ops(future, capsys):
    assert cli.main(["inspect", future.__file__]) == 0
    listing, stub = capsys.readouterr().out, stubs.render(future.__description__)
    assert "skipped: kernels that need plugin ABI version 92 or the dtype posit8" in listing
    compile(stub, "future.pyi", "exec")
    for name in NEEDS:
        for text in (listing, stub, pydoc.render_doc(getattr(future, name))):
            assert re.search(needing(name), " ".join(text.split()))
    assert "new_text" in pydoc.render_doc(future, renderer=pydoc.plaintext)
    assert str(inspect.signature(future.new_text)) == "(*args, **kwargs)"
    assert cli.main(["inspect", "--json", future.__file__]) == 0
    ops = json.loads(capsys.readouterr().out)["ops"]
    assert [op["name"] for op in ops if "refusal" in op] == list(NEEDS)


def test_check_tests_the_rest_and_does_not_pass_them(future):
    with pytest.raises(CheckError) as raised:
        check(future, calls=5)
    report = raised.value.report
    assert (report.passed, list(report.unchecked)) == (["plain"], list(NEEDS))
    assert re.search(needing("new_kind"), report.unchecked["new_kind"])
    for words in ("npu kernels", "posit8", "gradient ops that need a newer"):
        assert any(words in skipped for skipped in report.skipped)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_the_frameworks_take_the_rest(future, name):
    framework, convert = pytest.importorskip(name), getattr(pyffiops, f"to_{name}")
    if name == "torch":
        x, grad = framework.tensor(X), framework.func.grad
    else:
        x, grad = framework.device_put(X, framework.devices("cpu")[0]), framework.grad
    assert convert(future).plain(x).tolist() == [1, 2]
    for use in (convert, lambda op: op(x), lambda _: convert(future).new_kind(x)):
        with pytest.raises(LoadError, match=needing("new_kind")):
            use(future.new_kind)
    with pytest.raises(TypeError, match=f"its gradient op {needing('new_text')}"):
        grad(lambda x: future.plain(x).sum())(x)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('PFO_OP(f, "(x: Ragged<T>)");', "op f: "),
        ('PFO_OP(f, SAME); PFO_KERNEL(f, cpu, "T=flaot32", copy);', "not a dtype"),
        (r'PFO_OP(f, "()"); PFO_DECLARE_(91, PFO_RECORD_PLUGIN, "a\0b");', "version 91.*Upgrade"),
        (r'PFO_DECLARE_(91, PFO_RECORD_OP, "f\0()\0"); PFO_OP(g, "(");', "op g: "),
    ],
)
def test_what_is_malformed_or_wholly_newer_is_refused_at_once(tmp_path, text, words):
    with pytest.raises(LoadError, match=words):
        pyffiops.register(compile_text(tmp_path / "libbad.so", PRELUDE + text))


def test_a_newer_table_is_refused(tmp_path):
    path = compile_text(tmp_path / "libnew.so", NUMBER, "-DNUMBER=1")
    address = run_tool("objdump", "-F", "-D", "--disassemble=pyffiops_op_table", path)
    offset = int(re.search(r"<pyffiops_op_table> \(File Offset: (\w+)\):", address)[1], 16)
    data = bytearray(path.read_bytes())
    data[offset] = 90
    path.write_bytes(data)
    with pytest.raises(LoadError, match="ABI version 90"):
        pyffiops.register(path)


def test_typed_kernels_for_other_devices_and_dtypes_are_skipped(tmp_path):
    text = """
    #include <pyffiops.hpp>
    PFO_OP(fill, "(x: Mut[T[N]])");
    template <int N, class T> static void fill(pfo::Array<T> x) { x[0] = N; }
    PFO_KERNELS(fill, cpu, fill<1, float>, fill<2, uint16_t>);
    PFO_KERNELS(fill, linux, fill<3, float>);
    """
    path = compile_text(tmp_path / "libtyped.so", text, "-std=gnu++17", *WARNINGS, suffix=".cpp")
    assert path.read_bytes().count(b"\0uint16[]") == 1
    path.write_bytes(path.read_bytes().replace(b"\0uint16[]", b"\0posit8[]"))
    fill, x = pyffiops.register(path).fill, X * 0
    fill(x)
    assert x[0] == 1
    assert [kernel.device for kernel in fill.description.kernels] == ["cpu", "linux"]
    assert fill.description.skipped == ("the dtype posit8",)


def test_released_features_are_stamped_1_by_any_headers(tmp_path, files):
    text = NEWER_HEADERS + '#include "kept.c"\n#include "typed.cpp"\nPFO_RANDOM(shift);'
    path = compile_text(tmp_path / "libk.so", text, "-std=c++17", "-I", files.parent, suffix=".cpp")
    stamps = re.findall(rb"PFOR....(..)", path.read_bytes(), re.DOTALL)
    assert (len(stamps), set(stamps)) == (14, {b"\1\0"})
    assert pyffiops.register(path).shift(X, [1]).tolist() == [2, 3]


def test_no_service_beyond_the_hosts_size_is_called(tmp_path):
    """Each host's table ends one service sooner, and what lies beyond it ends the process."""
    (tmp_path / "host.c").write_text(r"""
    #include <pyffiops.h>
    #include <stdlib.h>
    #include <string.h>
    static int fail(const PfoCall *call, int status, const char *message) {
        return puts(message), status;
    }
    static int64_t serve(void) { return puts("served"), 0; }
    int main(void) {
        for (size_t size = offsetof(PfoHost, parallel_for); size <= sizeof(PfoHost); size += 8) {
            PfoHost host = {size, 1, fail};
            for (size_t at = offsetof(PfoHost, parallel_for); at < sizeof host; at += 8)
                memcpy((char *)&host + at, &(void *){at < size ? (void *)serve : abort}, 8);
            PfoValue value = {0};
            const PfoValue *slots[] = {&value};
            PfoCall call = {sizeof call, 1, slots, &host};
            value.data = slots;
            pfo_parallel_for(&call, 1, 1, NULL, NULL), pfo_num_threads(&call);
            pfo_scratch(&call, 1), pfo_axis(&call, "N");
            pfo_set_dim(&call, 0, 0, 1), pfo_set_item_dim(&call, 0, 0, 0, 1);
            puts("end");
        }
    }
    """)
    run_tool("cc", "-I", pyffiops.get_include(), tmp_path / "host.c", "-o", tmp_path / "host")
    *hosts, _ = run_tool(tmp_path / "host").split("end\n")
    assert [host.count("served") for host in hosts[:6]] == [0, 1, 2, 3, 4, 6]
    assert "needs the service scratch. Upgrade pyffiops" in hosts[2]
    assert "Upgrade" not in hosts[-1]
