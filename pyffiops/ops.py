"""Every registered library by name, as in `pyffiops.ops.quant.quantize`.

The newest registration holds a name. This module defines nothing else, so any name is free.
"""

from typing import Any as __Any__


def __getattr__(name: str) -> __Any__:
    known = ", ".join(sorted(key for key in globals() if not key.startswith("__"))) or "none"
    raise AttributeError(
        f"no plugin named {name!r} is registered (registered: {known}). "
        f"Call pyffiops.register({name!r}) first."
    )
