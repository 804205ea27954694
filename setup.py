import os
import sys

from setuptools import setup

# build_cffi.py builds pyffiops with pyffiops' own builder, and pip does not put it on the path.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

quant = os.environ.get("PYFFIOPS_QUANT") or "1"
if quant == "1":
    setup(cffi_modules=["build_cffi.py:core", "build_cffi.py:libquant"])
elif quant == "0":
    # A wheel takes all that is in the build folder, where an earlier build may have left libquant.
    setup(cffi_modules=["build_cffi.py:core"], options={"build": {"build_base": "build/core"}})
else:
    sys.exit(f"PYFFIOPS_QUANT is {quant!r}. Set it to 0 to leave out libquant, to 1, or unset it.")
