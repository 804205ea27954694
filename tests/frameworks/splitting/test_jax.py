"""Runs on_jax_devices.py in a process of its own, where JAX can have four devices."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


def run_on_devices(selection, **variables):
    tests = Path(__file__).with_name("on_jax_devices.py")
    command = [sys.executable, "-m", "pytest", "-qx", "-pno:cacheprovider", tests, "-k", selection]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_exported_gradient_on_four_devices(ops):
    run_on_devices("exported")


@pytest.mark.slow
def test_four_devices(ops):
    run_on_devices("not exported")


@pytest.mark.slow
def test_the_older_partitioner(ops):
    run_on_devices("Auto and (batched or gradients)", JAX_USE_SHARDY_PARTITIONER="0")
