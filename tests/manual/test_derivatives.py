"""Runs the code in the page on derivatives."""

import runpy

import pytest
from support.pages import code


def test_the_manual(tmp_path, monkeypatch):
    pytest.importorskip("torch"), pytest.importorskip("jax")
    monkeypatch.chdir(tmp_path)
    for name, language in (("indexing.cpp", "cpp"), ("manual.py", "python")):
        (tmp_path / name).write_text("\n".join(code("docs/derivatives.md", language)))
    runpy.run_path("manual.py")
