"""Runs the command line as `python -m pyffiops`."""

import sys

from pyffiops.cli import main

sys.exit(main())
