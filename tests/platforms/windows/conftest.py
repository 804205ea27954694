"""Tests that run only in the wine that `scripts/test-on windows` sets up."""

import os
import shutil

import pytest
from platforms.windows import studio

collect_ignore_glob = [] if os.name == "nt" and shutil.which("launcher") else ["test_*.py"]


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """What stands for `Program Files (x86)`, with the folder of its cl.exe."""
    folder = tmp_path_factory.mktemp("Program Files (x86) é", numbered=False)
    return folder, studio.install(folder)


@pytest.fixture
def msvc(project, programs, monkeypatch):
    """Has pyffiops find Visual Studio, and returns the folder of its cl.exe."""
    monkeypatch.setenv("ProgramFiles(x86)", str(programs[0]))
    return programs[1]
