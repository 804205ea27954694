"""The exceptions that pyffiops raises besides Python's own."""


class Error(Exception):
    """The base of every pyffiops exception."""

    __module__ = "pyffiops"


class LoadError(Error, OSError):
    """A library cannot be found, read or loaded, or what it declares is wrong."""

    __module__ = "pyffiops"


class BuildError(Error, RuntimeError):
    """A plugin cannot be compiled or linked.

    If a tool failed, the message has its output and its command line.
    """

    __module__ = "pyffiops"


class KernelError(Error, RuntimeError):
    """A kernel, its launch or the GPU driver failed.

    The kernel may have written part of its outputs. A fault inside a GPU kernel is asynchronous,
    so it is raised by a later call or copy.
    """

    __module__ = "pyffiops"
