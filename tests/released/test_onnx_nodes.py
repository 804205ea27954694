"""A model in node format 1 runs on libraries that this release exports."""

import numpy as np
import pytest
from export.exporting import export_moved
from support.building import compile_files

pytest.importorskip("onnxruntime")
from export.onnx_models import options_for, session_of


@pytest.mark.posix
def test_a_stored_model(files, tmp_path):
    plugin = compile_files(tmp_path / "libnodes.so", files.parent / "nodes.cpp", "-std=c++17")
    folders = (
        export_moved(tmp_path / "a", plugin),
        export_moved(tmp_path / "b", "quant", "--op=quantize"),
    )
    session = session_of(files / "nodes.onnx", options_for(*folders))
    q, facts, same, written = session.run(None, {"x": np.float32([1, 2, 3])})
    assert (q.dtype, q.tolist(), same, written.tolist()) == (
        "uint8",
        [2, 4, 6],
        2**53 + 1,
        [-1, 4, 5],
    )
    assert facts.tolist() == [-2, 3, 0.1, 1, 2, 255, 0.3, -5, 0.7, 3, 2, -1]
