from pathlib import Path

import pytest
from support.building import WARNINGS, compile_cuda, compile_files

import pyffiops

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def on_cpu(tmp_path_factory):
    target = tmp_path_factory.mktemp("elementwise") / "libscalars.so"
    flags = ["-std=c++17", "-O3", *WARNINGS]
    return pyffiops.register(compile_files(target, HERE / "scalars.cpp", *flags))


@pytest.fixture(scope="session")
def on_gpu(tmp_path_factory):
    target = tmp_path_factory.mktemp("elementwise") / "libscalars.so"
    return pyffiops.register(compile_cuda(target, HERE / "scalars.cpp", "-x", "cu", "-arch=native"))


@pytest.fixture(scope="session")
def in_c(tmp_path_factory):
    target = tmp_path_factory.mktemp("elementwise") / "libscalars_c.so"
    flags = ["-std=c11", "-pedantic", "-O2", *WARNINGS]
    return pyffiops.register(compile_files(target, HERE / "scalars.c", *flags))
