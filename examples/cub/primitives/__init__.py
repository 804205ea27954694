"""Center, sort and scan arrays on an NVIDIA GPU."""

from primitives.libprimitives import center, cumsum, sort

__all__ = ["center", "cumsum", "sort"]
