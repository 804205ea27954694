import pytest

import pyffiops


@pytest.fixture(autouse=True)
def one_architecture(request, monkeypatch):
    if not request.node.get_closest_marker("gpu") and not pyffiops.cuda_available():
        monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "9.0")
