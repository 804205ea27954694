"""Ops as `torch.library` operators."""

from pyffiops.frameworks.for_torch.plain import convert, take_over

__all__ = ["convert", "take_over"]
