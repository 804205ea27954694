"""Calls into real libraries through their headers. `scripts/test-on headers` installs them all."""

import numpy as np
import pytest
from support.installed_libraries import CXX, C

from pyffiops.build import Plugin

pytestmark = pytest.mark.slow


def call(case, language, folder):
    plugin = Plugin(f"from_{folder.name}", libraries=case.libraries.split(), **case.options)
    plugin.include(case.header, language)
    for name, destroy in case.classes.items():
        plugin.type(name, destroy)
    plugin.op("call", case.signature, cpu=case.call)
    found = plugin.load().call(*case.arguments)
    return found[0] if isinstance(found, tuple) else found


def assert_same(found, expected):
    if isinstance(expected, str | bytes | int):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize(("language", "compiler"), [("c", "gcc"), ("c", "clang"), ("c++", "gcc")])
@pytest.mark.parametrize("case", C, ids=lambda case: case.header)
def test_a_c_library(case, language, compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", compiler)
    assert_same(call(case, language, tmp_path), case.expected)


@pytest.mark.parametrize("case", CXX, ids=lambda case: case.header)
def test_a_cxx_library(case, tmp_path):
    assert_same(call(case, "c++", tmp_path), case.expected)
