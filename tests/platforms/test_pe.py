"""Windows' DLLs, read on another system. `scripts/test-on windows` loads them."""

import shutil
import struct
import sys

import pytest
from fuzz.foreign import BARE, link_pe
from support.building import run_tool

import pyffiops
from pyffiops import LoadError
from pyffiops.platforms.windows import binary, pe

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("clang") and shutil.which("lld-link")),
    reason="needs Linux, clang and lld",
)


@pytest.fixture(scope="module")
def dll(built):
    return link_pe(built / "bare.dll").read_bytes()


def patched(data, offset, new):
    """The offset counts from the PE signature."""
    offset += struct.unpack_from("<I", data, 60)[0]
    return data[:offset] + new + data[offset + len(new) :]


@pytest.mark.parametrize("target", ["x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"])
def test_records_survive_the_linker_and_are_described_but_not_registered(tmp_path, target):
    (other := tmp_path / "other.c").write_text(BARE.read_text().replace('"bare', '"more'))
    flags = ("-O2", "-flto", "-fdata-sections", "-Wl,-opt:ref,-opt:icf")
    path = link_pe(tmp_path / "libbare.dll", other, *flags, target=target)
    description = pyffiops.describe(path)
    assert (description.name, sorted(description.ops)) == ("bare", ["bare", "more"])
    with pytest.raises(LoadError, match="another system, Windows. Rebuild it for Linux"):
        pyffiops.register(path)


def test_the_commands_read_it(built, dll):
    command = (sys.executable, "-m", "pyffiops")
    assert "bare(x: float32[N])" in run_tool(*command, "inspect", built / "bare.dll")
    assert "def bare(" in run_tool(*command, "stubs", built / "bare.dll")


def test_the_bundled_plugin_has_windows_name_too():
    assert pyffiops.register("libquant.dll") is pyffiops.register("libquant.so")


def test_a_truncated_file_is_refused_wherever_it_ends(tmp_path, dll):
    for size in (*range(1, 80), *range(80, len(dll), 37), len(dll) - 1):
        (tmp_path / "cut.dll").write_bytes(dll[:size])
        with pytest.raises(LoadError, match="is truncated"):
            pyffiops.describe(tmp_path / "cut.dll")


@pytest.mark.parametrize(
    ("offset", "new", "words"),
    [
        (0, b"NE", "no PE header"),
        (6, b"\xff\xff", "counts are impossible"),
        (22, b"\x22\0", "an executable, not a DLL"),
        (24, b"\x0b\x01", "32-bit"),
        (136, bytes(8), "a .def file or --exclude-symbols must have hidden it"),
        (136, b"\0\0\0\x7f", "nothing is loaded at address"),
    ],
)
def test_each_bad_file_has_its_own_message(tmp_path, dll, offset, new, words):
    (tmp_path / "bad.dll").write_bytes(patched(dll, offset, new))
    with pytest.raises(LoadError, match=f"bad.dll .*{words}"):
        pyffiops.describe(tmp_path / "bad.dll")


def test_what_would_crash_windows_loader_is_refused(dll):
    pe.PeFile(dll).check_integrity()
    for offset, new, words in [(40, b"\x10", "entry point"), (80, bytes(4), "outside its image")]:
        with pytest.raises(LoadError, match=words):
            pe.PeFile(patched(dll, offset, new)).check_integrity()


def test_an_object_lists_its_symbols_and_is_no_plugin(tmp_path):
    source = tmp_path / "a.c"
    source.write_text(
        "__declspec(dllimport) int a_long_name(void); int f() { return a_long_name(); }"
    )
    path = link_pe(tmp_path / "a.obj", "-c", source=source)
    file = binary.read_object(path.read_bytes(), "a.obj", ())
    assert (file.machine, file.defined, file.undefined) == ("x86_64", {"f"}, {"a_long_name"})
    with pytest.raises(LoadError, match="is an object file"):
        pyffiops.describe(path)
