"""An empty folder in which tests follow a page, or run commands as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.pages import blocks

import pyffiops

PROGRAMS = {"python": sys.executable, "pyffiops": f"{sys.executable} -m pyffiops"}


class Shell:
    """An empty folder, where pip installs into a private place and never uses an index."""

    def __init__(self, root):
        self.folder, self.site = root / "work", root / "site-packages"
        self.folder.mkdir()
        paths = [self.site, Path(pyffiops.__file__).parents[1]]
        paths += map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)))
        switches = ("NO_INDEX", "NO_DEPS", "NO_CACHE_DIR", "DISABLE_PIP_VERSION_CHECK", "UPGRADE")
        self.environment = {
            "PYFFIOPS_CUDA_ARCH_LIST": "9.0+PTX",
            **os.environ,
            **{f"PIP_{name}": "1" for name in switches},
            "PIP_TARGET": str(self.site),
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "MYPYPATH": str(Path(pyffiops.__file__).parents[1]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def run(self, *command, status=0):
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def python(self, *arguments, status=0):
        return self.run(sys.executable, *arguments, status=status)

    def script(self, text, status=0):
        functions = "".join(f'{name}() {{ {path} "$@"; }}\n' for name, path in PROGRAMS.items())
        return self.run("sh", "-ec", functions + text, status=status)

    def follow(self, page):
        """Do what a page says, block by block.

        A block that begins with a file's name is added to that file. A `console` block is one
        command, and lines that its output must have.
        """
        written = 0
        for language, code in blocks(page):
            if named := re.match(r"(?://|#) (?:add to )?(\S+\.\w+)\n", code):
                with (self.folder / named[1]).open("a") as file:
                    file.write(code)
                written += 1
            elif language == "python":
                self.python("-P", "-c", code)
            elif language == "console":
                command, *expected = code.removeprefix("$ ").splitlines()
                assert expected, f"{page} shows no output for {command}"
                output = self.script(f"{command} || true").splitlines()
                assert [line for line in expected if line not in output] == [], "\n".join(output)
            else:
                assert language == "sh"
                self.folder = Path(self.script(f"{code}pwd").splitlines()[-1])
        assert written < len(blocks(page)), f"{page} has nothing to run"


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)
