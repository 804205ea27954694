"""The exceptions that pyffiops raises besides Python's own."""


class Error(Exception):
    """The base of every pyffiops exception."""

    __module__ = "pyffiops"


class LoadError(Error, OSError):
    """A library cannot be found, read or loaded, or what it declares is wrong."""

    __module__ = "pyffiops"


class BuildError(Error, RuntimeError):
    """A plugin cannot be compiled or linked."""

    __module__ = "pyffiops"


class KernelError(Error, RuntimeError):
    """A kernel, its launch or the GPU driver failed."""

    __module__ = "pyffiops"
