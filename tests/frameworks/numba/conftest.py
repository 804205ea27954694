from pathlib import Path

import pytest
from support.building import WARNINGS, compile_files

import pyffiops


@pytest.fixture(scope="session")
def jitted(built):
    source = Path(__file__).with_name("jitted.cpp")
    return pyffiops.register(compile_files(built / "libjitted.so", source, "-std=c++17", *WARNINGS))
