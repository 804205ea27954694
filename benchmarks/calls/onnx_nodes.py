"""What a node costs in onnxruntime, beside its own `Add`: a chain of each, on four elements."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import torch
from timing import report

import pyffiops
from pyffiops.cli import main

NODES = 200
library = pyffiops.load("calls_cpu", [Path(__file__).parent / "ours.cpp"])


class Chain(torch.nn.Module):
    def __init__(self, add: Any) -> None:
        super().__init__()
        self.add = add

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> Any:
        for _ in range(NODES):
            x = self.add(x, y)
        return x


def session_of(add: Any, folder: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(f"{folder}/libcalls_cpu_ops.so")
    example = torch.ones(4), torch.ones(4)
    program: Any = torch.onnx.export(Chain(add).eval(), example, dynamo=True, verbose=False)
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(["export", str(library.__file__), "-o", folder])
        scope = {"own": session_of(torch.add, folder), "ours": session_of(library.axpy, folder)}
    scope["feed"] = dict.fromkeys("xy", np.ones(4, "float32"))
    statements = {"Add": "own.run(None, feed)", "pyffiops": "ours.run(None, feed)"}
    report(f"a node in onnxruntime {onnxruntime.__version__}", statements, scope, 20, calls=NODES)
