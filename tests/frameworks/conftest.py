from pathlib import Path

import pytest

import pyffiops


@pytest.fixture(scope="session")
def quant():
    return pyffiops.register("quant")


@pytest.fixture(scope="session")
def sample():
    source = Path(__file__).with_name("sample.c")
    return pyffiops.load("sample", [source], libraries=["m"])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
