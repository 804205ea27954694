"""Imports the native core: `lib` has its cffi functions, and `native` its types."""

import os
from typing import Any

from pyffiops.dtypes import DTYPES

try:
    import pyffiops._core as _core
except ModuleNotFoundError as error:
    if error.name != "pyffiops._core":
        raise
    raise ImportError(
        f"pyffiops in {os.path.dirname(__file__)} has no native core for this Python. To use an "
        "installed pyffiops, start Python in another folder. To use this one, run "
        "`pip install -e .` in its checkout."
    ) from None

native: Any = _core
ffi: Any = _core.ffi
lib: Any = _core.lib

if lib.pfo_install(id(_core), id(DTYPES)) != 0:
    raise ImportError("pyffiops' native core could not start. Is NumPy 1.26 or newer installed?")
