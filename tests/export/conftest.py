import os
from pathlib import Path

import pytest
from export.exporting import export_moved
from export.model import SOURCE
from support.building import WARNINGS, compile_files

import pyffiops


@pytest.fixture(scope="session")
def deploy(tmp_path_factory):
    """Export a plugin with some options, once, and return the folder to which it was moved."""
    folders = {}

    def deploy(library, *options):
        key = getattr(library, "__file__", library), *options
        if key not in folders:
            folders[key] = export_moved(tmp_path_factory.mktemp("deploy"), *key)
        return folders[key]

    return deploy


@pytest.fixture(scope="session")
def gating(built):
    return pyffiops.register(compile_files(built / "libgating.so", SOURCE, *WARNINGS))


@pytest.fixture(scope="session")
def onnxruntime_prefix():
    """Where conda-forge's onnxruntime-cpp is. `scripts/test-on hosts` installs it."""
    return Path(os.environ.get("ONNXRUNTIME_PREFIX") or pytest.skip("needs ONNXRUNTIME_PREFIX"))
