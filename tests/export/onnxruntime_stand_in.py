"""Plays onnxruntime's part for one node: an old release, or the CUDA provider, which is large.

It has only what the host calls. On CUDA its tensors are torch's, and its stream does not wait for
the default one, just as the provider's does not.
"""

import contextlib
import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
from export.onnx_models import as_reals, element_type
from onnx import AttributeProto, helper

PROVIDERS = {"cpu": b"CPUExecutionProvider", "cuda": b"CUDAExecutionProvider"}
NAME, PROVIDER, DESTROY, CREATE, COMPUTE = 2, 3, 9, 17, 18  # places in OrtCustomOp


class Refused(Exception):
    pass


def _set(address, kind, value):
    ctypes.cast(address, POINTER(kind))[0] = value


class StandIn:
    def __init__(self, library, device):
        self.device, self.handles, self.operators = device, [None], []
        self.stream = None
        if device == "cuda":
            import torch

            self.stream = torch.cuda.Stream()
        functions = {
            0: (2, lambda _, text: self.keep(ctypes.create_string_buffer(ctypes.string_at(text)))),
            2: (1, lambda status: ctypes.addressof(self.handles[status])),
            26: (2, lambda _, out: _set(out, c_void_p, 1)),
            27: (2, lambda _, op: self.operators.append(op)),
            51: (2, lambda value, out: _set(out, c_void_p, self.handles[value]["address"])),
            60: (2, lambda value, out: _set(out, c_int, self.handles[value]["type"])),
            61: (2, lambda value, out: _set(out, c_size_t, len(self.handles[value]["shape"]))),
            62: (2, self.get_dimensions),
            65: (2, lambda value, out: _set(out, c_void_p, value)),
            72: (2, lambda _, out: _set(out, c_int, 0)),
            77: (2, lambda _, out: _set(out, c_void_p, 1)),
            86: (3, self.get_int),
            87: (4, self.get_string),
            90: (3, lambda _, index, out: _set(out, c_void_p, self.inputs[index or 0])),
            91: (5, self.get_output),
            163: (4, self.get_ints),
            193: (2, lambda _, out: _set(out, c_void_p, self.stream.cuda_stream)),
            230: (2, lambda _, out: _set(out, c_size_t, len(self.node.inputs))),
            231: (2, lambda _, out: _set(out, c_size_t, len(self.node.outputs))),
            278: (3, lambda _, __, out: _set(out, c_void_p, 1)),
        } | dict.fromkeys((28, 93, 99, 101, 132), (0, lambda: None))
        self.table = (c_void_p * 280)()
        for place, (count, function) in functions.items():
            self.table[place] = self.export(count, function)
        self.version = ctypes.create_string_buffer(b"1.18.0")
        self.base = (c_void_p * 2)(
            self.export(0, lambda: ctypes.addressof(self.table)),
            self.export(0, lambda: ctypes.addressof(self.version)),
        )
        _kept.append(self)  # the library remembers each runtime by its address
        register = ctypes.CDLL(str(library)).RegisterCustomOps
        register.restype = c_void_p
        self.require(register(None, self.base))

    def keep(self, value):
        self.handles.append(value)
        return len(self.handles) - 1

    def export(self, count, function):
        callback = CFUNCTYPE(c_void_p, *[c_void_p] * count)(function)
        self.keep(callback)
        return ctypes.cast(callback, c_void_p).value

    def require(self, status):
        if status:
            raise Refused(self.handles[status].value.decode())

    def attribute(self, name, kind):
        name = ctypes.string_at(name).decode()
        found = [it for it in self.node.node.attribute if (it.name, it.type) == (name, kind)]
        return helper.get_attribute_value(found[0]) if found else None

    def get_int(self, _, name, out):
        value = self.attribute(name, AttributeProto.INT)
        return 1 if value is None else _set(out, c_int64, value)

    def get_string(self, _, name, out, size):
        value = self.attribute(name, AttributeProto.STRING)
        return 1 if value is None else self.give(np.frombuffer(value + b"\0", "uint8"), out, size)

    def get_ints(self, _, name, out, size):
        value = self.attribute(name, AttributeProto.INTS)
        return 1 if value is None else self.give(np.array(value, "int64"), out, size)

    def give(self, items, out, size):
        _set(size, c_size_t, items.size)
        if out:
            ctypes.memmove(out, items.tobytes(), items.nbytes)

    def get_dimensions(self, value, out):
        shape = np.array(self.handles[value]["shape"], "int64")
        ctypes.memmove(out, shape.tobytes(), shape.nbytes)

    def tensor(self, array):
        memory = np.frombuffer(bytearray(array.tobytes() + bytes(1)), "uint8")
        if self.device == "cuda":
            import torch

            source = torch.from_numpy(memory).cuda()
            memory = torch.zeros_like(source)
            torch.cuda._sleep(2_000_000)  # so that a read which does not wait finds zeros
            memory.copy_(source)
        address = memory.data_ptr() if self.device == "cuda" else memory.ctypes.data
        facts = {"shape": array.shape, "dtype": array.dtype, "type": element_type(array.dtype)}
        return self.keep(facts | {"memory": memory, "address": address})

    def get_output(self, _, index, sizes, count, out):
        shape = ctypes.cast(sizes, POINTER(c_int64))[: count or 0] if count else []
        dtype = as_reals(np.zeros((), self.node.outputs[index or 0][1])).dtype
        self.outputs[index or 0] = self.tensor(np.ones(shape, dtype))
        _set(out, c_void_p, self.outputs[index or 0])

    def read(self, value):
        tensor = self.handles[value]
        memory = tensor["memory"].cpu().numpy() if self.device == "cuda" else tensor["memory"]
        return memory[:-1].view(tensor["dtype"]).reshape(tensor["shape"])

    def method(self, op, place, result, *arguments):
        address = ctypes.cast(op, POINTER(c_void_p))[place]
        return CFUNCTYPE(result, *[c_void_p] * len(arguments))(address)(*arguments)

    def run(self, node):
        """Return what `OneNode.run` does."""
        self.node, self.outputs, kernel = node, {}, c_void_p()
        wanted = node.node.op_type.encode(), PROVIDERS[self.device]
        (op,) = (
            op
            for op in self.operators
            if tuple(self.method(op, place, c_char_p, op) for place in (NAME, PROVIDER)) == wanted
        )
        self.require(self.method(op, CREATE, c_void_p, op, None, 1, ctypes.addressof(kernel)))
        with self.stream or contextlib.nullcontext():
            self.inputs = [self.tensor(as_reals(array)) for _, array in node.inputs]
            status = self.method(op, COMPUTE, c_void_p, kernel, 1)
            self.method(op, DESTROY, None, kernel)
            self.require(status)
            return node.results([self.read(value) for _, value in sorted(self.outputs.items())])


_kept = []
