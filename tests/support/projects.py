"""A working folder in which tests build plugins."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from platforms.windows import launchers

import pyffiops
from pyffiops.build.cache.requests import FLAG_VARIABLES
from pyffiops.devices.cuda import GPU as CUDA

PACKAGE_PARENT = str(Path(pyffiops.__file__).parents[1])


class Project:
    """An empty working folder with a cache of its own."""

    def __init__(self, root, capfd):
        self.root, self._capfd = root, capfd
        self.cache = Path(os.environ["PYFFIOPS_CACHE_DIR"], "build-v1")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8", newline="")
        return name

    def op(self, name, value="1", op="value", before=""):
        """Write a source whose one op returns a C expression."""
        return self.write(name, f"{textwrap.dedent(before)}\n{self.op_text(value, op)}")

    @staticmethod
    def op_text(value="1", op="value"):
        return (
            f'#include <pyffiops.h>\nPFO_OP({op}, "() -> (y: int64[()])");\n'
            f"static int run(const PfoCall *c) {{\n"
            f"    *(int64_t *)pfo_data(c, 0) = {value};\n    return 0;\n}}\n"
            f'PFO_KERNEL({op}, cpu, "", run);\n'
        )

    def program(self, name, script):
        if os.name == "nt":
            return launchers.add_script(self.root / name, f"#!/bin/sh\n{textwrap.dedent(script)}\n")
        self.write(name, f"#!/bin/sh\n{textwrap.dedent(script)}\n")
        (self.root / name).chmod(0o755)
        return str(self.root / name)

    def run(self, *command, check=True, cwd=None, **variables):
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.root,
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert not check or result.returncode == 0, result.stdout
        return result

    def python(self, code, **keywords):
        return self.run(sys.executable, "-c", textwrap.dedent(code), **keywords).stdout.strip()

    def output(self):
        return self._capfd.readouterr().out

    def rebuilt(self):
        """Return what verbose builds built since the last look, with the reasons."""
        return dict(re.findall(r"^pyffiops: building (.+?): (.+)$", self.output(), re.MULTILINE))

    def tool(self, name):
        return shutil.which(name) or pytest.skip(f"needs {name}")


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    for name in (*FLAG_VARIABLES, *CUDA.arch_variables, "PYFFIOPS_CUDA", "MAX_JOBS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYFFIOPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [*map(os.path.abspath, inherited), PACKAGE_PARENT]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    return Project(root, capfd)
