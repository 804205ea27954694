"""Outputs that are a str or bytes."""

import contextlib
import inspect
import re
import sys

import numpy as np
import pytest
from calling.test_leaks import in_use
from support.building import PLUGINS, WARNINGS, compile_files

import pyffiops
import pyffiops.testing
from pyffiops import stubs
from pyffiops.signature import parse


@pytest.fixture(scope="module")
def text(built):
    source = PLUGINS / "text.cpp"
    return pyffiops.register(compile_files(built / "libtext.so", source, "-std=c++17", *WARNINGS))


@pytest.mark.parametrize("word", ["", "a\0b\0", "wörd 🙂", "long" * 100_000], ids=len)
def test_text_arrives_whole(text, word):
    assert text.echo(word.encode()) == (word, word.encode())


def test_bytes_may_be_anything(text):
    assert text.raw(np.arange(256, dtype="uint8")) == bytes(range(256))


@pytest.mark.parametrize("given", [b"\xff", b"w\xc3", b"\xed\xa0\x80"])
def test_a_str_must_be_utf8(text, given):
    with pytest.raises(pyffiops.KernelError, match=r"text\.echo\(\): its output text is not UTF-8"):
        text.echo(given)
    with pytest.raises(ValueError, match="told to fail"):
        text.echo(given, fails=True)


def test_the_functions_for_c(text):
    assert [text.in_c(how) for how in ("twice", "never", "threads")] == ["fir", "", "each"]
    with pytest.raises(MemoryError, match="bytes of its output text"):
        text.in_c("huge")
    with pytest.raises(pyffiops.KernelError, match="NULL for its output text"):
        text.in_c("null")
    with pytest.raises(pyffiops.KernelError, match="no such output"):
        text.in_c("slot")


def test_a_kernel_may_fill_them_where_they_lie(text):
    assert [text.filled(0), text.filled(3), text.filled(10**6, 2)] == [b"", b"\0aa", b"aa"]
    with pytest.raises(pyffiops.KernelError, match="data with one size, which is not negative"):
        text.filled(-1)
    with pytest.raises(MemoryError):
        text.filled(2**63 - 1)


def test_beside_an_array(text):
    x, y = np.float32([1, 2, 3]), np.zeros(3, "float32")
    for _ in range(2):
        assert text.square(x, out=(y, None)).note == "3 squares"
    assert y.tolist() == [1, 4, 9]
    with pytest.raises(TypeError, match="the kernel makes note itself"):
        text.square(x, out=(y, "note"))


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
def test_nothing_leaks(text):
    good, bad = b"a" * 100_000, b"\xff" * 100_000
    used = []
    for _ in range(4):
        for given, fails in [(good, False), (good, True), (bad, False)] * 20:
            with contextlib.suppress(ValueError, pyffiops.KernelError):
                text.echo(given, fails)
        used.append(in_use()[1])
    assert np.diff(used).min() < len(good)


def test_help_and_stubs_show_them(text):
    assert str(inspect.signature(text.echo)).endswith("-> tuple[str, bytes]")
    stub = stubs.render(pyffiops.describe(text.__file__))
    assert "    text: str\n    data: bytes\n" in stub
    assert ") -> bytes:" in stub


@pytest.mark.parametrize(
    ("kind", "words"), [("str | None", "only if it is an array"), ("Literal['a']", "Return str")]
)
def test_other_text_is_no_output(kind, words):
    with pytest.raises(pyffiops.LoadError, match=words):
        parse(f"() -> (text: {kind})")


def test_a_kernel_takes_a_string(text, tmp_path):
    with open(text.__file__, "rb") as file:
        (tmp_path / "libother.so").write_bytes(
            file.read().replace(b"(data: bytes)", b"(data: float)")
        )
    with pytest.raises(pyffiops.LoadError, match=re.escape("takes data as std::string &")):
        pyffiops.describe(tmp_path / "libother.so")


def test_check_compares_them(text):
    with pytest.raises(pyffiops.testing.CheckError) as raised:
        pyffiops.testing.check(text, ops=["square", "raw", "count"], calls=8)
    report = raised.value.report
    assert (report.passed, report.skipped) == (["square", "raw"], {})
    assert [(found.op, found.kind) for found in report.findings] == [("count", "varying result")]


def test_torch(text):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert text.raw(torch.tensor([7, 0], dtype=torch.uint8)) == b"\7\0"

    def model(x):
        y, note = text.square(x + 1)
        return y.sum(), note

    for run in (model, torch.compile(model, backend="eager")):
        total, note = run(x)
        assert (note, torch.autograd.grad(total, x)[0].tolist()) == ("2 squares", [4, 6])
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, x: model(x)})()
    with pytest.raises(TypeError, match="str or bytes"):
        torch.export.export(module, (x,))


def test_jax(text):
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(3.0)
    y, note = text.square(x)
    assert (isinstance(y, jax.Array), y.tolist(), note) == (True, [0, 1, 4], "3 squares")
    with pytest.raises(TypeError, match="note: str, which is not an array"):
        jax.jit(lambda x: text.square(x).y)(x)
