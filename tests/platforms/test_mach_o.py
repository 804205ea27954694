"""Mach-O files on any system, and what macOS's loader decides before it calls dyld.

`scripts/test-on macos` has the tests that need Apple's linker.
"""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest
from fuzz.foreign import link_mach_o, universal

import pyffiops
from pyffiops import LoadError
from pyffiops.platforms import files, system
from pyffiops.platforms.macos import loader, macho

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("clang") and shutil.which("ld.lld")),
    reason="needs Linux, clang and lld",
)


@pytest.fixture(scope="module")
def arm(built):
    return link_mach_o(built / "libarm.dylib", "-flto", "-Wl,-dead_strip").read_bytes()


@pytest.fixture(scope="module")
def intel(built):
    return link_mach_o(built / "libintel.dylib", target="x86_64-apple-macos10.13").read_bytes()


def test_it_is_described_but_not_registered(tmp_path, arm, intel):
    for data in (arm, intel, universal(arm, intel)):
        (path := tmp_path / "libbare.dylib").write_bytes(data)
        description = pyffiops.describe(path)
        assert (description.name, list(description.ops)) == ("bare", ["bare"])
        with pytest.raises(LoadError, match="another system, macOS. Rebuild it for Linux"):
            pyffiops.register(path)


def test_the_bundled_plugin_has_each_systems_name():
    assert pyffiops.register("libquant.dylib") is pyffiops.register("libquant.so")


def test_a_truncated_file_is_refused_wherever_it_ends(tmp_path, arm, intel):
    for data in (arm, universal(intel, arm)):
        for size in (*range(1, 80), *range(80, len(data), 397), len(data) - 1):
            (tmp_path / "libcut.dylib").write_bytes(data[:size])
            with pytest.raises(LoadError, match="is truncated"):
                pyffiops.describe(tmp_path / "libcut.dylib")


@pytest.mark.parametrize(
    ("offset", "new", "words"),
    [
        (0, b"\xce", "32-bit"),
        (0, b"\xca\xfe\xba\xbe\0\0\0\x41", "Java class"),
        (0, b"\xca\xfe\xba\xbe\0\0\0\0", "nothing in it"),
        (12, b"\x0a", "debugging information"),
        (16, b"\xff\xff\xff\xff", "runs past its end"),
        (36, bytes(4), "a size of 0 bytes"),
        (32 + 64, b"\xff", "sections do not fit"),
    ],
)
def test_each_bad_file_has_its_own_message(tmp_path, arm, offset, new, words):
    (tmp_path / "libbad.dylib").write_bytes(arm[:offset] + new + arm[offset + len(new) :])
    with pytest.raises(LoadError, match=f"libbad.dylib .*{words}"):
        pyffiops.describe(tmp_path / "libbad.dylib")


def test_what_would_kill_the_process_or_cannot_run_is_refused(tmp_path, monkeypatch, arm, intel):
    def check(data):
        loader.check(macho.for_machine(data, "it", "aarch64"), may_be_damaged=True)

    monkeypatch.setattr(system, "machine", lambda: "aarch64")
    check(universal(intel, arm))
    for data, words in [
        (intel, "another architecture, x86_64, but this is aarch64"),
        (arm.replace(b"float32", b"float64"), "differs from its code signature"),
        (link_mach_o(tmp_path / "a", "-Wl,-no_adhoc_codesign").read_bytes(), "is not signed"),
        (link_mach_o(tmp_path / "b", "-Wl,-flat_namespace").read_bytes(), "-flat_namespace"),
        (link_mach_o(tmp_path / "c", target="arm64-apple-ios14").read_bytes(), "such as iOS"),
    ]:
        with pytest.raises(LoadError, match=words):
            check(data)


@pytest.fixture
def dyld(monkeypatch):
    """Stands in for dyld, which opens anything unless it is given an `error`."""

    def open_library(path, explain):
        if fake.error:
            raise LoadError(explain(b"dlopen(%s, 0x0106): %s" % (path, fake.error)))

    def load(path):
        with files.opened(str(path)) as descriptor:
            file = macho.MachOFile(path.read_bytes(), str(path))
            loader.load(file, descriptor, bool, detach=False)

    fake = SimpleNamespace(error=b"", load=load)
    monkeypatch.setattr(loader.loader, "open_library", open_library)
    monkeypatch.setattr(loader.loader, "table_of", lambda *_: None)
    monkeypatch.setattr(loader, "_brought_by_plugins", {})
    return fake


def with_helper(folder, number, name="libhelper.dylib"):
    folder.mkdir(exist_ok=True)
    (source := folder / "helper.c").write_text(f"int helper(void) {{ return {number}; }}")
    helper = link_mach_o(folder / name, f"-Wl,-install_name,@rpath/{name}", source=source)
    return link_mach_o(folder / "libops.dylib", helper, "-Wl,-rpath,@loader_path")


def test_a_plugin_that_would_get_another_dependency_than_its_own_is_refused(tmp_path, dyld):
    dyld.load(with_helper(tmp_path / "first", 1))
    dyld.load(with_helper(tmp_path / "same", 1))
    with pytest.raises(LoadError, match="first/libhelper.dylib, also @rpath/libhelper.dylib, is"):
        dyld.load(with_helper(tmp_path / "other", 2))
    with pytest.raises(LoadError, match="an earlier build of it is already loaded"):
        dyld.load(with_helper(tmp_path / "first", 3))
    for number in (1, 2):
        dyld.load(with_helper(tmp_path / str(number), number, "libruntime.5.dylib"))
    os.truncate(tmp_path / "same/libhelper.dylib", 5000)
    with pytest.raises(LoadError, match="libhelper.dylib, which .* needs, is truncated"):
        dyld.load(tmp_path / "same/libops.dylib")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (
            b"Library not loaded: @rpath/liba.dylib\n  Referenced from: x",
            "needs @rpath/liba.dylib,",
        ),
        (b"Symbol not found: _helper\n  Referenced from: x", "undefined symbol: helper\\."),
        (b"symbol not found in flat namespace '_helper'", "undefined symbol: helper\\."),
        (b"tried: 'x' (no such file)", "refused by the dynamic linker: tried"),
    ],
)
def test_dylds_refusals_are_explained(built, arm, dyld, error, words):
    dyld.error = error
    with pytest.raises(LoadError, match=words):
        dyld.load(built / "libarm.dylib")
