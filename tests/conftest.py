import os

import pytest
from hypothesis import HealthCheck, settings

import pyffiops

pytest_plugins = ["support.fixtures", "support.projects", "support.shell"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# JAX would otherwise take three quarters of the GPU from the tests that follow it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("is about what Windows lacks")
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("runs with --slow")
    if item.get_closest_marker("gpu") and not pyffiops.cuda_available():
        if os.environ.get("PYFFIOPS_REQUIRE_GPU") == "1":
            pytest.fail("PYFFIOPS_REQUIRE_GPU=1, but there is no usable GPU")
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_build_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYFFIOPS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
