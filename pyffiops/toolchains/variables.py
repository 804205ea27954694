"""The environment variables that change what the host's compilers build."""

import os

from pyffiops.errors import BuildError
from pyffiops.platforms import TARGET_VARIABLE

COMPILER_FLAGS = ("CPPFLAGS", "CFLAGS", "CXXFLAGS")
INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
PATHS = (*INCLUDE_PATHS, "LIBRARY_PATH")
SETTINGS: tuple[str, ...] = (
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "SOURCE_DATE_EPOCH",
    TARGET_VARIABLE,
)
SETTINGS += ("ARCHFLAGS", "MACOSX_DEPLOYMENT_TARGET", "SDKROOT", "DEVELOPER_DIR")
SETTINGS += ("LD_RUN_PATH", "CCC_OVERRIDE_OPTIONS")
SETTINGS += ("INCLUDE", "LIB", "CL", "_CL_", "LINK", "_LINK_")


def split(text: str, origin: str) -> tuple[str, ...]:
    """Split flags at spaces, honouring quotes. Nothing is expanded."""
    if not any(character in text for character in "'\"\\"):
        return tuple(text.split())
    import shlex

    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = words.escape.replace(os.sep, "")  # on Windows, backslashes are part of paths
    try:
        return tuple(words)
    except ValueError as error:
        raise BuildError(f"{origin} cannot be split into words ({error}): {text}") from None


def from_environment(variable: str) -> tuple[str, ...]:
    return split(os.environ.get(variable, ""), variable)
