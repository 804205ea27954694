"""The two extension modules of pyffiops, for `cffi_modules`: the native core, and libquant.

Run it from the repository's root to build them in place: `python build_cffi.py [core|libquant]`.
"""

import re
import runpy
import sys
from pathlib import Path

import cffi
import numpy

from pyffiops import BuildError
from pyffiops.build import Plugin, options
from pyffiops.build.packaging.cffi_modules import ffibuilder
from pyffiops.build.packaging.modules import Module
from pyffiops.build.recipe import Recipe
from pyffiops.platforms import TARGET

SHARED_WITH_PYTHON = (
    "exports.h",
    "check/flags.h",
    "check/plan.h",
    "check/regions.h",
    "frame/python_plan.h",
    "launch/layout.h",
    "numba/host.h",
)

# Used when no GPU is visible and none is asked for. Each further architecture adds minutes to the
# installation. Naming 9.0a also gets a visible Hopper card the kernels made for it.
LIBQUANT_ARCHS = "7.5;8.0+PTX;9.0a"


def core() -> cffi.FFI:
    native = Path("pyffiops/native")
    sources = [path for path in sorted(native.glob("**/*.c")) if path.parent.name != "platforms"]
    sources += [native / "platforms" / name for name in TARGET.native]
    declared = "".join((native / name).read_text() for name in SHARED_WITH_PYTHON)
    settings = {
        "extra_cflags": ["-O2"],
        "debug": False,
        "extra_include_paths": ["pyffiops/native", numpy.get_include()],
    }
    recipe = Recipe("core", options.paths("sources", sources), (), options.read(settings))
    return ffibuilder(
        Module(
            "pyffiops._core",
            recipe,
            is_plugin=False,
            optional_cflags=("-flto",),
            cdef=re.sub(r"(?m)^#.*", "", declared),
            preamble='#include "core.h"',
        )
    )


def libquant() -> cffi.FFI:
    kernels = runpy.run_path("kernels/sources.py")
    plugin = Plugin(
        "pyffiops.libquant",
        sources=kernels["SOURCES"],
        extra_cflags=kernels["CFLAGS"],
        extra_cuda_cflags=kernels["CUDA_CFLAGS"],
        extra_ldflags=kernels.get("LDFLAGS"),
        default_cuda_archs=LIBQUANT_ARCHS,
        debug=False,
    )
    return plugin.ffibuilder()


if __name__ == "__main__":
    builders = {"core": core, "libquant": libquant}
    try:
        for name in sys.argv[1:] or builders:
            if name not in builders:
                sys.exit(__doc__)
            print(builders[name]().compile())
    except BuildError as error:
        sys.exit(str(error))
