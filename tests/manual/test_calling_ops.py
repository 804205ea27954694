"""Runs the code in the README and in the manual's pages on ops, arrays, loading and libquant."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.building import run_python, run_tool
from support.pages import ROOT, blocks, code

import pyffiops
from pyffiops.signature import parse

PAGES = ("writing-ops", "signatures", "arrays", "loading", "objects", "elementwise")


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in PAGES)],
)
def test_the_python_runs(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    include = Path(pyffiops.get_include()).as_posix()
    for language in ("c", "cpp"):
        Path(f"ops.{language}").write_text("".join(code(page, language)))
    for language, command in blocks(page):
        if language == "sh" and command.startswith("cc "):
            run_tool(*shlex.split(command.replace("$(pyffiops include)", include)))
    script = "".join(code(page, "python"))
    assert "assert" in script
    run_python(script, cwd=tmp_path)


def test_the_first_example_of_libquant_runs():
    run_python(code("docs/libquant.md", "python")[0])


def test_the_signatures_parse():
    lines = code("docs/signatures.md", "text")[0].splitlines()
    assert [str(parse(line)) for line in lines] == lines


def test_the_error_is_worded_as_shown():
    with pytest.raises(TypeError) as caught:
        pyffiops.register("libquant.so").quantize(np.ones(1), 1.0)
    assert f"TypeError: {caught.value}\n" == code("docs/errors.md", "text")[0]


def test_links_lead_somewhere():
    links = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        links += [(page, target) for target in re.findall(r"\]\((?!http)([^)#]+)", prose)]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []
