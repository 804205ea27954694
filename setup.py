import os
import sys
import sysconfig

from setuptools import setup

# build_cffi.py builds pyffiops with pyffiops' own builder, and pip does not put it on the path.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

needs = ["cffi>=1.17.1", "cloudpickle", "numpy>=1.26", "psutil", "setuptools>=70.1"]
needs += ["tree-sitter>=0.25", "tree-sitter-c>=0.24"]
# The C++ grammar does not compile for free-threaded Python, and no marker can say so.
if not sysconfig.get_config_var("Py_GIL_DISABLED"):
    needs.append("tree-sitter-cpp>=0.23.4")

quant = os.environ.get("PYFFIOPS_QUANT") or "1"
if quant == "1":
    setup(install_requires=needs, cffi_modules=["build_cffi.py:core", "build_cffi.py:libquant"])
elif quant == "0":
    # A wheel takes all that is in the build folder, where an earlier build may have left libquant.
    options = {"build": {"build_base": "build/core"}}
    setup(install_requires=needs, cffi_modules=["build_cffi.py:core"], options=options)
else:
    sys.exit(f"PYFFIOPS_QUANT is {quant!r}. Set it to 0 to leave out libquant, to 1, or unset it.")
