"""Runs libquant's encoders on NumPy arrays, on the CPU or the GPU."""

import sys
from typing import Any

import numpy as np

import pyffiops
from pyffiops.quant.files.tensors import Array, CheckpointError


class Encoders:
    """`encoders("quantize_q4_0", x)` takes and returns NumPy arrays, wherever the op runs."""

    def __init__(self, device: str) -> None:
        self.library: Any = pyffiops.register("libquant.so")
        self.needs_gpu = device == "cuda"
        self.on_gpu = device != "cpu" and self._start_gpu(required=self.needs_gpu)

    def __call__(self, op: str, *arguments: Any, **options: Any) -> list[Array]:
        if self.on_gpu:
            arguments = tuple(
                pyffiops.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments
            )
        result = getattr(self.library, op)(*arguments, **options)
        outputs = result if isinstance(result, tuple) else [result]
        return [output.numpy() if self.on_gpu else output for output in outputs]

    def _start_gpu(self, required: bool) -> bool:
        reason = "there is no usable GPU"
        if pyffiops.cuda_available():
            try:
                self.library.quantize_q8_0(pyffiops.to_device(np.ones(32, np.float32)))
                return True
            except (TypeError, RuntimeError) as error:  # libquant was built without this GPU's code
                reason = str(error)
                if not required:
                    print(f"Not using the GPU: {reason}", file=sys.stderr)
        if required:
            raise CheckpointError(f"--device cuda: {reason}")
        return False
