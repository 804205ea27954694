"""The table of platforms."""

import runpy
import sys
from types import SimpleNamespace

import pytest

import pyffiops
from pyffiops import platforms


def test_another_systems_file_is_described_but_not_registered(tmp_path, monkeypatch):
    binary = SimpleNamespace(
        read_plugin=lambda data, name: (1, data[4:], None),
    )
    toy = platforms.Platform("toy", "toy", tag="toy", suffix=".toy", magics=(b"TOY!",), native=())
    monkeypatch.setitem(platforms.PLATFORMS, "toy", toy)
    monkeypatch.setitem(sys.modules, "pyffiops.platforms.toy.binary", binary)
    (tmp_path / "libm.toy").write_bytes(b"TOY!PFOR\x18\0\0\0\1\0\2\0nothing\0()\0\0")
    assert list(pyffiops.describe(tmp_path / "libm.toy").ops) == ["nothing"]
    with pytest.raises(pyffiops.LoadError, match="built for another system, toy"):
        pyffiops.register(tmp_path / "libm.toy")
    assert pyffiops.register("libquant.toy") is pyffiops.register("quant")


def test_an_unknown_system_is_named(monkeypatch):
    monkeypatch.setattr(sys, "platform", "plan9")
    with pytest.raises(ImportError, match="runs on Linux.*, not on plan9"):
        runpy.run_path(platforms.__file__)


@pytest.mark.parametrize(
    ("tag", "machine"), [("linux-aarch64", "aarch64"), ("win-amd64", "x86_64")]
)
def test_builds_are_for_the_processor_that_python_is_told_of(monkeypatch, tag, machine):
    monkeypatch.setenv("_PYTHON_HOST_PLATFORM", tag)
    assert platforms.target_machine() == machine
