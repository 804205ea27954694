"""Turns sources and precompiled objects into plugins, and plugins into wheels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyffiops.build.packaging.extensions import CppExtension, CUDAExtension, setup
    from pyffiops.build.plugin import Plugin

__all__ = ["CUDAExtension", "CppExtension", "Plugin", "setup"]

if not TYPE_CHECKING:  # imported on first use, since a warm `load` needs none of them

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "plugin" if name == "Plugin" else "packaging.extensions"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return __all__
