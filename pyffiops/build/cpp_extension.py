"""`load` and its neighbours, as `paddle.utils.cpp_extension` spells them."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from pyffiops.build import jit
from pyffiops.build.cache.store import default_root
from pyffiops.devices.gpus import gpus

if TYPE_CHECKING:
    from pyffiops.build.options import Paths, StrPath, Words
    from pyffiops.loading.library import Library

IS_WINDOWS = sys.platform == "win32"
CUDA_HOME = next((os.path.dirname(os.path.dirname(p)) for p in gpus()["cuda"].locate() or ()), None)


def get_build_directory(verbose: bool = False) -> str:
    """Return the folder that `load` builds in: `PADDLE_EXTENSION_DIR`, or else the cache."""
    folder = os.environ.get("PADDLE_EXTENSION_DIR") or default_root()
    os.makedirs(folder, 0o700, exist_ok=True)
    if verbose:
        print(f"pyffiops: building in {folder}")
    return folder


def load(
    name: str,
    sources: Paths,
    extra_cxx_cflags: Words | None = None,
    extra_cuda_cflags: Words | None = None,
    extra_ldflags: Words | None = None,
    extra_include_paths: Paths | None = None,
    extra_library_paths: Paths | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    **options: Any,
) -> Library:
    """Call `pyffiops.load`, with the arguments named and ordered as in Paddle's `load`.

    It is for code that comes from `paddle.utils.cpp_extension`. New code can use `pyffiops.load`.
    """
    return jit.load(
        name,
        sources,
        extra_cxx_cflags=extra_cxx_cflags,
        extra_cuda_cflags=extra_cuda_cflags,
        extra_ldflags=extra_ldflags,
        extra_include_paths=extra_include_paths,
        extra_library_paths=extra_library_paths,
        build_directory=build_directory or os.environ.get("PADDLE_EXTENSION_DIR"),
        verbose=verbose,
        **options,
    )
