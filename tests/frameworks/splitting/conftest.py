from pathlib import Path

import pytest

import pyffiops


@pytest.fixture(scope="session")
def ops():
    return pyffiops.load("splitting", [Path(__file__).with_name("ops.cpp")])
