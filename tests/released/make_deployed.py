"""Wrote files/deployed, a folder of export format 1. Never run it again for that format."""

import subprocess
import tempfile
from pathlib import Path

import pyffiops
from pyffiops.cli import main

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder:
    plugin = f"{folder}/libdeployed.so"
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-Os", "-s", f"-I{pyffiops.get_include()}"]
    subprocess.run(["cc", *flags, HERE / "deployed.c", "-o", plugin], check=True)
    main(["export", plugin, "-o", str(HERE / "files/deployed"), "--namespace", "stored"])
