"""Zstandard compression."""

import pyffiops

_ops = pyffiops.register("squeeze.libzstd")
compressor = _ops.compressor
decompress = _ops.decompress
version = _ops.version

__all__ = ["compressor", "decompress", "version"]
