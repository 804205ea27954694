"""Made files/libmarked.so and files/marked*.jax. Those files are never made again.

The programs have calls of format 2, and each call holds its plugin's name and its op's signature.
It ran on x86-64 Linux with commit 22bf695 built in RELEASE, Python 3.11, gcc 12 and JAX 0.10.2:

    PYTHONPATH=RELEASE python tests/released/make_jax.py
"""

import subprocess
import sys

import jax
import numpy as np
from make import FILES, HERE, export

import pyffiops


def main():
    assert not hasattr(pyffiops.Object, "_version"), "this is not the release"
    jax.config.update("jax_traceback_in_locations_limit", 0)  # which would store paths
    flags = ["-Os", "-fPIC", "-fvisibility=hidden", f"-I{pyffiops.get_include()}"]
    command = ["gcc", "-shared", "-s", "-Wl,-z,noseparate-code", "marked.c", *flags]
    subprocess.run([*command, "-o", "files/libmarked.so"], cwd=HERE, check=True)
    sys.path.append(str(FILES.absolute()))
    ops = pyffiops.to_jax(pyffiops.register("libmarked"))

    def program(x, at, totals):
        return {
            "options": ops.options(3 - 4j, b"a\0\xff"),
            "columns": ops.columns(x),
            "tally": ops.tally(at, totals),
            "cast": ops.cast(x[1], "int32"),
        }

    floats, integers = np.zeros((2, 3), np.float32), np.zeros(3, np.int32)
    export("marked", program, floats, integers, integers, vjp_order=0)
    export("marked_seed", lambda x: ops.noisy(x, seed=0x8807060504030201), np.zeros(8, np.float32))
    export("marked_draw", ops.ticket, vjp_order=0)


if __name__ == "__main__":
    main()
