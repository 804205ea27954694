"""Builds for macOS, with the tools that `scripts/test-on macos` installs. Nothing built is run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pyffiops

TOOLCHAIN = os.environ.get("PYFFIOPS_TEST_MACOS_TOOLCHAIN")
collect_ignore_glob = [] if TOOLCHAIN else ["test_*.py"]


class Mac:
    """A shell's view of a cross build for macOS, in a folder."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            **os.environ,
            "PATH": f"{TOOLCHAIN}/bin:{os.environ['PATH']}",
            "PYTHONPATH": f"{TOOLCHAIN}/python:{Path(pyffiops.__file__).parents[1]}",
            "CC": "clang",
            "CXX": "clang++",
            "CCACHE_DISABLE": "1",
            "NO_CODESIGN": "1",  # or these builds of Apple's tools would sign what they change
            "PYFFIOPS_CACHE_DIR": str(folder / "cache"),
            "PYFFIOPS_CUDA": "0",
            "PYFFIOPS_ROCM": "0",
            "_PYTHON_HOST_PLATFORM": "macosx-11.0-arm64",
            "_PYTHON_SYSCONFIGDATA_NAME": "_sysconfigdata__darwin_darwin",
        }

    def run(self, *command, fails=False, **environment):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env={**self.environment, **environment},
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == fails, (done.stdout + done.stderr)[-6000:]
        return done.stdout + done.stderr

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return name

    def clang(self, output, *arguments):
        compiler = "clang++" if any(str(each).endswith(".cpp") for each in arguments) else "clang"
        flags = ["-mmacosx-version-min=11.0", "-Wall", "-Wextra", "-Werror"]
        self.run(compiler, *flags, "-I", pyffiops.get_include(), *arguments, "-o", output)
        return self.folder / output

    def pyffiops(self, *arguments, **options):
        return self.run(sys.executable, "-m", "pyffiops", *arguments, **options)

    def python(self, code, **options):
        return self.run(sys.executable, "-c", code, **options)

    def wheel(self, project, **environment):
        """Build a wheel and unpack it. Return its name and its folder."""
        command = ("-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index")
        self.run(sys.executable, *command, "--wheel-dir", "dist", project, **environment)
        (wheel,) = (self.folder / "dist").iterdir()
        self.run(sys.executable, "-m", "zipfile", "--extract", wheel, "unpacked")
        return wheel.name, self.folder / "unpacked"

    # LLVM's view of a file.

    def exports(self, path):
        lines = self.run("llvm-objdump", "--macho", "--exports-trie", path).splitlines()
        return sorted(line.split()[1] for line in lines if line.startswith("0x"))

    def field(self, path, command, name):
        """Return a field of each load command of a kind."""
        text = self.run("llvm-objdump", "--macho", "--private-headers", path)
        blocks = [block for block in text.split("Load command") if f"cmd {command}\n" in block]
        return [block.split(f" {name} ")[1].split("\n")[0].split(" (offset")[0] for block in blocks]

    def needed(self, path):
        """Return the libraries that it needs, other than the system's."""
        names = self.field(path, "LC_LOAD_DYLIB", "name")
        return [name for name in names if not name.startswith("/usr/lib/")]

    def architectures(self, path):
        return sorted(self.run("llvm-lipo", "-archs", path).split())


@pytest.fixture
def mac(tmp_path):
    return Mac(tmp_path)
