import warnings
from pathlib import Path

import numpy as np
import pytest
from quant.backends import Cuda, Host

import pyffiops


@pytest.fixture(scope="session")
def library():
    return pyffiops.register("libquant.so")


@pytest.fixture(scope="session")
def vector(library):
    return Host(library)


@pytest.fixture(scope="session")
def portable(library, tmp_path_factory):
    """A second copy of the library, loaded while the portable path is forced."""
    copy = tmp_path_factory.mktemp("portable") / "libquant.so"
    copy.write_bytes(Path(library.__file__).read_bytes() + b"portable")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYFFIOPS_QUANT_PORTABLE", "1")
        forced = pyffiops.register(copy)
    pyffiops.register("libquant.so")  # takes back the name in pyffiops.ops
    return Host(forced)


@pytest.fixture(scope="session")
def cuda(library):
    return Cuda(library)


@pytest.fixture(params=["vector", "portable", pytest.param("cuda", marks=pytest.mark.gpu)])
def quant(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def quiet_overflow():
    """The data overflows on purpose, and so do the oracles."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@pytest.fixture(scope="session")
def checkpoint():
    """The path of a real checkpoint."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    except Exception as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
