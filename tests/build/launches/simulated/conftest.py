import ctypes
import struct
from types import SimpleNamespace

import pytest

_ON_LAUNCH = ctypes.CFUNCTYPE(
    None,
    *(ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint)),
    *(ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)),
)


class Driver:
    """Writes down what tests/support/plugins/fake_launches.c is asked to launch."""

    def __init__(self):
        self.library, self.launches, self.layouts = ctypes.CDLL("libcuda.so.1"), [], []
        self._callback = _ON_LAUNCH(self._note)
        self.library.fake_on_launch(self._callback)

    def _note(self, symbol, kind, sizes, stream, parameters):
        layout = self.layouts[min(len(self.launches), len(self.layouts) - 1)]
        values = [
            struct.unpack(each, ctypes.string_at(parameters[i], struct.calcsize(each)))
            for i, each in enumerate(layout.split())
        ]
        self.launches.append(
            SimpleNamespace(
                symbol=symbol.decode(),
                code="ptx" if len(kind) > 7 else kind.decode(),
                ptx=kind.decode(),
                grid=tuple(sizes[:3]),
                block=tuple(sizes[3:6]),
                shared=sizes[6],
                cluster=sizes[7],
                is_cooperative=bool(sizes[8]),
                stream=stream,
                device=self.library.fake_current(),
                arguments=[each[0] if len(each) == 1 else each for each in values],
            )
        )

    def expect(self, *layouts):
        """Start a new list. A layout has a `struct` format for each parameter, with spaces."""
        self.launches, self.layouts = [], layouts or [""]
        return self.launches


@pytest.fixture
def driver():
    found = Driver()
    found.expect()
    yield found
    found.library.fake_on_launch(None)
    found.library.fake_errors(0, 0)
    found.library.fake_release(13000)
    assert found.library.fake_spoilt() == 0
