"""The systems that define libquant's formats, on NumPy arrays.

The large ones are imported where they are used, so that an emulated machine can do without them.
"""

import gguf
import numpy as np


def onnx_node(op, x, scale, zero_point, dtype, axis=0):
    """One QuantizeLinear or DequantizeLinear. Binding by address lets float8 through."""
    import onnx
    import onnxruntime

    result = np.empty(x.shape, dtype)
    kinds = [onnx.helper.np_dtype_to_tensor_dtype(array.dtype) for array in (x, result)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, ["x", "scale", "zero_point"], ["y"], axis=axis)],
        op,
        [onnx.helper.make_tensor_value_info("x", kinds[0], x.shape)],
        [onnx.helper.make_tensor_value_info("y", kinds[1], x.shape)],
        [
            onnx.numpy_helper.from_array(np.asarray(scale, np.float32), "scale"),
            onnx.numpy_helper.from_array(zero_point, "zero_point"),
        ],
    )
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    x = np.ascontiguousarray(x)
    binding.bind_input("x", "cpu", 0, kinds[0], x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, kinds[1], x.shape, result.ctypes.data)
    session.run_with_iobinding(binding)
    return result


def onnx_quantize(x, scale, zero_point, dtype, axis=0):
    zero_point = np.asarray(zero_point).astype(dtype)
    return onnx_node("QuantizeLinear", x.astype(np.float32), scale, zero_point, dtype, axis)


def onnx_dequantize(q, scale, zero_point, axis=0):
    zero_point = np.asarray(zero_point).astype(q.dtype)
    return onnx_node("DequantizeLinear", q, scale, zero_point, np.float32, axis)


def gguf_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def gguf_quantize(x, name):
    return gguf.quants.quantize(x.astype(np.float32), gguf_type(name))


def gguf_dequantize(blocks, name):
    return gguf.quants.dequantize(blocks, gguf_type(name))


def fp8_dequantize(codes, scales):
    return codes.astype(np.float32) * scales[:, None]


def to_torch(array):
    import torch

    if array.dtype.name in ("bfloat16", "float8_e4m3fn"):
        return torch.tensor(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.tensor(array)


def to_numpy(tensor):
    import torch

    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view("bfloat16")
    return tensor.detach().numpy()


def bnb_quantize(x, block=64):
    import bitsandbytes.functional

    packed, state = bitsandbytes.functional.quantize_4bit(
        to_torch(x), blocksize=block, quant_type="nf4"
    )
    return packed.numpy().reshape(-1), state.absmax.numpy()


def bnb_dequantize(packed, absmax, shape, block=64):
    """Decodes whole blocks of at most 1,024, which is what bitsandbytes' native CPU code takes."""
    import bitsandbytes  # noqa: F401  (registers the operator)
    import torch

    padded = np.zeros(absmax.size * block // 2, np.uint8)
    padded[: packed.size] = packed
    piece = min(block, 1024)
    scales = torch.tensor(np.repeat(absmax, block // piece))
    x = torch.ops.bitsandbytes.dequantize_4bit(
        torch.tensor(padded), scales, piece, "nf4", (scales.numel(), piece), torch.float32
    )
    return x.numpy().reshape(-1)[: int(np.prod(shape))].reshape(shape)
