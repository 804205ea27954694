import functools
import warnings
from pathlib import Path

import numpy as np
import pytest
from quant import instruction_sets
from quant.backends import Cuda, Host

import pyffiops


@pytest.fixture(scope="session")
def library():
    return pyffiops.register("libquant.so")


@pytest.fixture(scope="session")
def vector(library):
    return Host(library)


@pytest.fixture(scope="session")
def loaded_with(library, tmp_path_factory):
    """Gives another copy of the library, loaded while an environment variable is set."""

    def load(variable, value):
        copy = tmp_path_factory.mktemp("copy") / "libquant.so"
        copy.write_bytes(Path(library.__file__).read_bytes() + f"{variable}={value}".encode())
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(variable, value)
            forced = pyffiops.register(copy)
        pyffiops.register("libquant.so")  # takes back the name in pyffiops.ops
        return Host(forced)

    return load


@pytest.fixture(scope="session")
def portable(loaded_with):
    return loaded_with("PYFFIOPS_QUANT_PORTABLE", "1")


@pytest.fixture(scope="session")
def held_to(loaded_with):
    """Gives the library on the named instruction set, or skips the test."""

    @functools.cache
    def load(name):
        if not instruction_sets.is_supported(name):
            pytest.skip(f"this CPU has no {name}")
        return Host(loaded_with("PYFFIOPS_QUANT_ISA", name).library, held_to=name)

    return load


@pytest.fixture(scope="session")
def cuda(library):
    return Cuda(library)


@pytest.fixture(params=["vector", "portable", pytest.param("cuda", marks=pytest.mark.gpu)])
def quant(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def restored_threads():
    before = pyffiops.get_num_threads()
    yield
    pyffiops.set_num_threads(before)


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
