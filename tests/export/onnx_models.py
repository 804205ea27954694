"""Writes models of one node from docs/abi.md alone, and runs models in onnxruntime."""

import ctypes
import struct

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from pyffiops.frameworks import inference
from pyffiops.signature import compatibility

DTYPES = [
    *("bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")),
]
NUMBERS = {"int": "int64", "float": "float64", "bool": "bool"}
ERRORS = tuple(
    getattr(onnxruntime.capi.onnxruntime_pybind11_state, name)
    for name in ("Fail", "InvalidArgument", "RuntimeException")
)


def options_for(*folders):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for library in (path for folder in folders for path in folder.glob("lib*_ops.so")):
        options.register_custom_ops_library(str(library))
    return options


def session_of(model, options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, enable_fallback=0)


def as_reals(array):
    array = np.asarray(array).copy()
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(as_reals(np.zeros((), dtype)).dtype)


def run(session, arrays):
    """Like `session.run`, for the dtypes that NumPy has only through ml_dtypes too."""
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    kept = [as_reals(array) for array in arrays]
    values = [wrap(it.view(f"u{it.itemsize}"), element_type(it.dtype)) for it in kept]
    names = [each.name for each in session.get_inputs()]
    results = session.run_with_ort_values(None, dict(zip(names, values, strict=True)))
    return [_to_numpy(results[index]) for index in range(len(results))]


def _to_numpy(value):
    array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _bits(number):
    return struct.unpack("q", struct.pack("d", number))[0]


def _attribute(parameter, value):
    parameter = parameter._replace(kind=parameter.number or parameter.kind)
    if parameter.kind in ("str", "type"):
        return helper.make_attribute(parameter.name, value)
    if parameter.kind in NUMBERS:
        number = _bits(value) if parameter.kind == "float" else int(value)
        return helper.make_attribute(parameter.name, number)
    if parameter.kind == "complex":
        value = [_bits(value.real), _bits(value.imag)]
    elif parameter.kind == "list[float]":
        value = map(_bits, value)
    elif parameter.kind == "list[str]":
        value = "".join(item + "\0" for item in value).encode()
    return helper.make_attribute(parameter.name, list(value), attr_type=onnx.AttributeProto.INTS)


def _outputs(call):
    """Yield each output's name and dtype. For a call that Python refuses, they are a guess."""
    signature, given = call.op.description.signature, call.arguments
    kernel = (inference.fitting_kernels(call.op, given) or call.op.description.kernels)[0]
    for output in signature.outputs:
        dtype = NUMBERS.get(output.kind) or output.array.dtype_in(kernel.dtypes)
        if call.results is not None:
            made = call.results[output.name]
            count = len(made) if isinstance(made, list) else made is not None
        elif output.is_list:
            count = len(given[dict(signature.same_length)[output.name]] or ())
        else:
            count = 1
        yield from [(output.name, dtype)] * count
    for parameter in signature.parameters:
        if parameter.array and parameter.array.mutable and given[parameter.name] is not None:
            arrays = given[parameter.name] if parameter.is_list else [given[parameter.name]]
            yield from ((parameter.name, array.dtype.name) for array in arrays)


class OneNode:
    """A call of `driving.calls`, as a node."""

    def __init__(self, call, **changes):
        self.call, self.inputs, self.outputs = call, [], list(_outputs(call))
        description, attributes, absent = call.op.description, [], []
        for parameter in description.signature.parameters:
            name, value = parameter.name, call.arguments[parameter.name]
            if value is None:
                absent.append(name)
            elif isinstance(value[0] if parameter.is_list and value else value, np.ndarray):
                self.inputs += [
                    (name, array) for array in (value if parameter.is_list else [value])
                ]
            else:
                attributes.append(_attribute(parameter, value))
        labels = [f"{n}:{a.dtype}" if a.dtype.kind == "c" else n for n, a in self.inputs]
        self.node = helper.make_node(
            description.name,
            [f"in{index}" for index in range(len(self.inputs))],
            [f"out{index}" for index in range(len(self.outputs))],
            domain=f"pyffiops.{call.op.library.__name__}",
            **{
                "_format": 1,
                "_key": compatibility.key(description.signature),
                "_signature": description.declaration,
                "_inputs": " ".join(labels),
                "_outputs": " ".join(name for name, _ in self.outputs),
                "_absent": " ".join(absent),
            }
            | changes,
        )
        self.node.attribute.extend(each for each in attributes if each.name not in changes)

    @property
    def model(self):
        def declare(names, dtypes):
            pairs = zip(names, map(element_type, dtypes), strict=True)
            return [helper.make_tensor_value_info(*pair, None) for pair in pairs]

        inputs = declare(self.node.input, [array.dtype for _, array in self.inputs])
        outputs = declare(self.node.output, [dtype for _, dtype in self.outputs])
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(self.node.domain, 1)]
        graph = helper.make_graph([self.node], "call", inputs, outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def results(self, arrays):
        """Return the node's outputs as a `driving.Call` has them."""
        signature = self.call.op.description.signature
        slots = {each.name: each for each in (*signature.parameters, *signature.outputs)}
        results = {
            n: [] if v == [] else None
            for n, v in (self.call.results or {}).items()
            if not isinstance(v, np.ndarray) and not v
        }
        for (name, dtype), array in zip(self.outputs, arrays, strict=True):
            value = array.view(dtype)[..., 0] if "complex" in dtype else array
            if slots[name].is_list:
                results.setdefault(name, []).append(value)
            else:
                results[name] = value if slots[name].array else value.item()
        return results

    def run(self, options):
        session = session_of(self.model, options)
        return self.results(run(session, [array for _, array in self.inputs]))
