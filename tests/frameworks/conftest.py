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


@pytest.fixture(params=["plain", "operator"])
def wrap(request):
    """Each way of calling an op on tensors."""
    return pyffiops.to_torch if request.param == "operator" else lambda op: op


@pytest.fixture
def fresh_compiler(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    yield
    pytest.importorskip("torch").compiler.reset()


@pytest.fixture(scope="session")
def stateful():
    return pyffiops.load("stateful", [Path(__file__).with_name("stateful.cpp")])
