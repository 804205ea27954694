"""Test a plugin with calls generated from its signatures, and time its ops.

>>> pyffiops.testing.check("mypkg.libmyops")
"""

from pyffiops.testing.benchmarking import Measurement, bench
from pyffiops.testing.checking import check
from pyffiops.testing.report import CheckError, Finding, Report

__all__ = ["CheckError", "Finding", "Measurement", "Report", "bench", "check"]
