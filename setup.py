import os
import sys

from setuptools import setup

# build_cffi.py builds pyffiops with pyffiops' own builder, and pip does not put it on the path.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

setup(cffi_modules=["build_cffi.py:core", "build_cffi.py:libquant"])
