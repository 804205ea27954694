"""The reference in docs/reference is current, and has every public name."""

import importlib
import re

import pytest
from support.pages import ROOT

import pyffiops
import pyffiops.cli

REFERENCE = ROOT / "docs" / "reference"


def page(name):
    return (REFERENCE / name).read_text("utf-8")


def missing(names, *pages):
    assert names
    words = set(re.findall(r"[\w-]+", " ".join(map(page, pages))))
    return sorted(set(names) - words)


def headers():
    """Return the public headers' code, without comments."""
    paths = [p for p in (ROOT / "pyffiops" / "include").rglob("*.h*") if p.parent.name != "wrapped"]
    text = "".join(path.read_text("utf-8") for path in paths)
    return re.sub(r"(?s)/\*.*?\*/|//(?! namespace)[^\n]*", "", text)


def test_the_generated_pages_are_current(shell):
    shell.python(ROOT / "scripts" / "reference.py", shell.folder)
    written = {path.name: path.read_text("utf-8") for path in shell.folder.iterdir()}
    assert len(written) == 5
    stale = [name for name, text in written.items() if text != page(name)]
    assert stale == [], "run `python scripts/reference.py`"


@pytest.mark.parametrize("module", ["", ".build", ".testing", ".quant"])
def test_every_python_name(module):
    names = importlib.import_module(f"pyffiops{module}").__all__
    assert [n for n in names if f"### `pyffiops{module}.{n}`" not in page("python.md")] == []


def test_every_c_name():
    names = re.findall(r"\b(?:PFO_|pfo_|Pfo)\w*[^\W_]\b", headers())
    stems = {"PFO_MAP"}  # pasted into private names
    assert missing(set(names) - stems, "c.md", "cpp.md") == []


def test_every_cpp_name():
    code = re.sub(r"namespace detail \{[^{}]*\}\n", "", headers())
    code = re.sub(r"(?s)namespace (detail|std) \{.*?\} // namespace \1", "", code)
    code = "".join(re.findall(r"(?s)inline namespace v1 \{(.*?)\} // namespace v1", code))
    names = re.findall(r"(?m)^(?:template <.*?> )?(?:class|struct|using) (\w+)", code)
    assert "Array" in names
    assert [name for name in names if f"`pfo::{name}`" not in page("cpp.md")] == []


def test_every_command_and_flag(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            pyffiops.cli.main([*command, "--help"])
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    commands = re.findall(r"(?m)^    (\w+) ", help_of())
    assert "build" in commands
    for command in commands:
        section = page("commands.md").split(f"## `pyffiops {command}`")[1].split("\n## ")[0]
        flags = set(re.findall(r"(?m)(?:^  |, )(--?[a-zA-Z][\w-]*)", help_of(command)))
        assert flags - set(re.findall(r"`(-[\w-]+)", section)) == {"-h", "--help"}


def test_every_environment_variable():
    sources = [*(ROOT / "pyffiops").rglob("*.py"), *(ROOT / "kernels").rglob("*.cpp")]
    text = "".join(path.read_text("utf-8") for path in [*sources, ROOT / "setup.py"])
    names = set(re.findall(r'"(PYFFIOPS_\w+)"', text))
    names -= {"PYFFIOPS_SCRIPT", "PYFFIOPS_VERSION"}  # set by pyffiops, for Visual Studio's script
    assert missing(names, "environment.md") == []


def test_every_op_of_libquant():
    ops = pyffiops.describe("quant").ops
    assert re.findall(r"(?m)^## `(\w+)`", page("libquant.md")) == list(ops)
