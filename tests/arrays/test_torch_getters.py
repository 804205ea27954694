"""The tests of torch's tensors again, in a process where C asks torch's getters about them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.posix  # elsewhere every test goes this way


@pytest.mark.parametrize(
    ("files", "marks"),
    [
        (["test_torch_tensors.py", "../calling/test_new_shapes.py"], "not gpu"),
        pytest.param(
            ["test_torch_tensors.py", "test_gpu_streams.py", "test_gpu_arrays.py"],
            "gpu",
            marks=pytest.mark.gpu,
        ),
    ],
)
def test_without_the_probed_layout(files, marks):
    paths = [Path(__file__).parent / name for name in files]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", marks, "-k", "not both_paths", *paths],
        capture_output=True,
        text=True,
        env={**os.environ, "PYFFIOPS_TORCH_FAST_PATH": "0"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
