from pathlib import Path

import pytest

import pyffiops


@pytest.fixture(scope="session")
def derived():
    return pyffiops.load("derived", [Path(__file__).with_name("ops.cpp")])
