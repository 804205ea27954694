"""Fixtures that several folders of tests share."""

import os

import pytest
from support.building import PLUGINS, WARNINGS, compile_cuda, compile_files

import pyffiops
from pyffiops.devices.cuda import GPU as CUDA


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("plugins")


@pytest.fixture(scope="session")
def language(built):
    source = PLUGINS / "language.cpp"
    return pyffiops.register(
        compile_files(built / "liblanguage.so", source, "-std=c++17", *WARNINGS)
    )


@pytest.fixture(scope="session")
def wide(built):
    source = PLUGINS / "wide.cpp"
    return pyffiops.register(compile_files(built / "libwide.so", source, "-std=c++17", *WARNINGS))


@pytest.fixture(scope="session")
def plain(built):
    source = PLUGINS / "plain.c"
    return pyffiops.register(compile_files(built / "libplain.so", source, "-std=c11", *WARNINGS))


@pytest.fixture(scope="session")
def kernels(built):
    """The GPU plugin."""
    return pyffiops.register(compile_cuda(built / "libgpu.so", PLUGINS / "gpu.cu", "-arch=native"))


@pytest.fixture
def threads():
    """Sets the size of the pool for one test."""
    before = pyffiops.get_num_threads()
    yield pyffiops.set_num_threads
    pyffiops.set_num_threads(before)


@pytest.fixture
def nvcc(project, monkeypatch, request):
    """Return nvcc's path. Unless the test runs on a GPU, it builds for one architecture."""
    (path,) = CUDA.locate() or pytest.skip("needs a CUDA toolkit")
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "8.0")
    return path


@pytest.fixture
def no_cuda(project, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(project.root / "no-toolkit"))
    for name in ("CUDA_PATH", "CUDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def site(project, monkeypatch):
    """Have pip install into a new folder on the path, and never use an index."""
    folder = project.root.parent / "site-packages"
    monkeypatch.setenv("PIP_TARGET", str(folder))
    for name in (
        "PIP_NO_INDEX",
        "PIP_NO_DEPS",
        "PIP_NO_CACHE_DIR",
        "PIP_DISABLE_PIP_VERSION_CHECK",
    ):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("PYTHONPATH", f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}")
    return folder


@pytest.fixture(scope="session")
def forms(built):
    source = PLUGINS / "forms.cpp"
    return pyffiops.register(compile_files(built / "libforms.so", source, "-std=c++17", *WARNINGS))
