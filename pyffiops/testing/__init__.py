"""Test a plugin with calls generated from its signatures.

>>> pyffiops.testing.check("mypkg.libmyops")
"""

from pyffiops.testing.checking import check
from pyffiops.testing.report import CheckError, Finding, Report

__all__ = ["CheckError", "Finding", "Report", "check"]
