"""onnxruntime and ggml, called with as little overhead as they allow."""

import ctypes
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from results import Work

Array = NDArray[Any]


def onnx_node(op: str, x: Array, scale: Array, out: Array, threads: int, axis: int = 0) -> Work:
    """QuantizeLinear or DequantizeLinear, bound to its arrays."""
    kinds = [onnx.helper.np_dtype_to_tensor_dtype(array.dtype) for array in (x, out)]
    zero = np.zeros(scale.shape, min(x.dtype, out.dtype, key=lambda dtype: dtype.itemsize))
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, ["x", "scale", "zero"], ["y"], axis=axis)],
        op,
        [onnx.helper.make_tensor_value_info("x", kinds[0], x.shape)],
        [onnx.helper.make_tensor_value_info("y", kinds[1], x.shape)],
        [onnx.numpy_helper.from_array(scale, "scale"), onnx.numpy_helper.from_array(zero, "zero")],
    )
    opsets = [onnx.helper.make_opsetid("", 21)]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, kinds[0], x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, kinds[1], x.shape, out.ctypes.data)
    return partial(session.run_with_iobinding, binding)


class Ggml:
    """ggml's row functions, which have no threads: each of a pool's gets a share of the rows."""

    def __init__(self, threads: int) -> None:
        spec = importlib.util.find_spec("ggml")
        if spec is None or spec.origin is None:
            raise SystemExit(
                "This benchmark needs ggml, built for this CPU:\n"
                "CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-deps ggml-python"
            )
        folder = Path(spec.origin).parent / "lib"
        self.base = ctypes.CDLL(str(folder / "libggml-base.so"), ctypes.RTLD_GLOBAL)
        self.cpu = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        self.cpu.ggml_cpu_init()
        self.threads, self.pool = threads, ThreadPoolExecutor(threads)

    def shared(self, function: Any, source: Array, target: Array) -> Work:
        """Calls function(source address, target address, rows) on each thread's rows."""
        calls = [
            (ctypes.c_void_p(a.ctypes.data), ctypes.c_void_p(b.ctypes.data), len(a))
            for a, b in zip(
                np.array_split(source, self.threads),
                np.array_split(target, self.threads),
                strict=True,
            )
        ]
        if self.threads == 1:
            return partial(function, *calls[0])
        return lambda: list(self.pool.map(lambda call: function(*call), calls))

    def quantize_chunk(self, name: str, x: Array, blocks: Array) -> Work:
        kind, size = int(gguf.GGMLQuantizationType[name.upper()]), ctypes.c_int64

        def run(source: object, target: object, rows: int) -> None:
            shape = size(0), size(rows), size(x.shape[1])
            self.base.ggml_quantize_chunk(kind, source, target, *shape, None)

        return self.shared(run, x, blocks)

    def by_rows(self, function: Any, source: Array, target: Array, columns: int) -> Work:
        return self.shared(
            lambda a, b, rows: function(a, b, ctypes.c_int64(rows * columns)), source, target
        )

    def quantize_row_q8_0(self, x: Array, blocks: Array) -> Work:
        return self.by_rows(self.cpu.quantize_row_q8_0, x, blocks, x.shape[1])

    def dequantize(self, name: str, blocks: Array, x: Array) -> Work:
        function = getattr(self.base, f"dequantize_row_{name.replace('_k', '_K')}")
        return self.by_rows(function, blocks, x, x.shape[1])

    def product(self, name: str, x: Array, weight: Array) -> Work:
        """ggml_mul_mat, which first quantizes x to q8_0."""

        class Setup(ctypes.Structure):
            _fields_ = (
                ("size", ctypes.c_size_t),
                ("buffer", ctypes.c_void_p),
                ("no_alloc", ctypes.c_bool),
            )

        def pointer(function: str, *args: object) -> ctypes.c_void_p:
            getattr(self.base, function).restype = ctypes.c_void_p
            return ctypes.c_void_p(getattr(self.base, function)(*args))

        def tensor(kind: str, array: Array) -> ctypes.c_void_p:
            shape = ctypes.c_int64(x.shape[1]), ctypes.c_int64(len(array))
            code = int(gguf.GGMLQuantizationType[kind.upper()])
            made = pointer("ggml_new_tensor_2d", context, code, *shape)
            ctypes.memmove(pointer("ggml_get_data", made), array.ctypes.data, array.nbytes)
            return made

        # Every run takes its workspace from the context, so leave room.
        context = pointer("ggml_init", Setup(weight.nbytes + 2**28, None, False))
        result = pointer("ggml_mul_mat", context, tensor(name, weight), tensor("f32", x))
        graph = pointer("ggml_new_graph", context)
        self.base.ggml_build_forward_expand(graph, result)
        return partial(self.cpu.ggml_graph_compute_with_ctx, context, graph, self.threads)
