"""Foreign arrays: each speaks one protocol, and is no framework's type."""

import ctypes


class OnlyDLPack:
    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self.array.__dlpack__(**options)


class OnlyLegacyDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class OnlyCudaInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


EXCHANGE_NAME = b"dlpack_exchange_api"  # a capsule does not copy its name


class Forged:
    """Exports a float32 NumPy array with any field overridden, and counts what happens."""

    def __init__(self, array, *, shape=None, strides=None, major=1, flags=0, **fields):
        shape = array.shape if shape is None else shape
        self.array, self.exports, self.deletions, self.streams = array, 0, 0, []
        tensor = Tensor(array.ctypes.data, 1, 0, len(shape), 2, 32, 1)
        tensor.shape = (ctypes.c_int64 * len(shape))(*shape)
        if strides is not None:
            tensor.strides = (ctypes.c_int64 * len(strides))(*strides)
        for name, value in fields.items():
            setattr(tensor, name, value)
        self.managed = Versioned(major, 0, None, Deleter(self._delete), flags, tensor)

    def _delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id

    def __dlpack__(self, stream=None, max_version=None):
        self.exports += 1
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.managed), b"dltensor_versioned", None)


class Exchanged(Forged):
    """The same through the C exchange API alone."""

    _Export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.c_void_p))

    @_Export
    def _export(self, place):
        self.exports += 1
        place[0] = ctypes.addressof(self.managed)
        return 0

    _table = (ctypes.c_void_p * 7)(1, None, None, ctypes.cast(_export, ctypes.c_void_p))
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(_table), EXCHANGE_NAME, None)

    def __dlpack__(self, **options):
        raise AssertionError("the exchange API comes first")
