"""Made files/*abi2*: what commit 22bf695 could store and 279a957 could not. Never run it again.

It ran on x86-64 Linux with 22bf695 built in RELEASE, Python 3.11, gcc 12, MinGW and clang 14:

    PYTHONPATH=RELEASE python tests/released/make_abi2.py
"""

import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pyffiops
from pyffiops.loading import records, registry

HERE = Path(__file__).parent
FILES = HERE / "files"


def compile_plugins(headers):
    Path(headers, "stdio.h").write_text("int vsnprintf(char *, unsigned long, const char *, ...);")
    elf = ["gcc", "-shared", "-s", "-Wl,-z,noseparate-code"]
    mach_o = ["clang", "--target=arm64-apple-macos11", "-fuse-ld=lld", "-shared", "-nostdlib"]
    mach_o += ["-ffreestanding", f"-I{headers}", "-Wl,-undefined,dynamic_lookup"]
    for command, name in (
        ([*elf, "abi2.c"], "libabi2.so"),
        ([*elf, "abi2_device.c"], "libabi2_device.so"),
        (["g++", "-std=c++17", "-c", "abi2_typed.cpp"], "abi2_typed.o"),
        (["x86_64-w64-mingw32-gcc", "-shared", "-s", "abi2.c"], "libabi2.dll"),
        ([*mach_o, "abi2.c"], "libabi2.dylib"),
    ):
        flags = ["-Os", "-fPIC", "-fvisibility=hidden", f"-I{pyffiops.get_include()}"]
        subprocess.run([*command, *flags, "-o", f"files/{name}"], cwd=HERE, check=True)


def main():
    assert (pyffiops.__version__, records.ABI_VERSION) == ("0.1.0", 2), "this is not the release"
    with tempfile.TemporaryDirectory() as headers:
        compile_plugins(headers)
    quant = pyffiops.register("quant")
    sys.path.append(str(FILES.absolute()))
    installed = pyffiops.register("libabi2")
    pyffiops.register("libabi2_device")
    pickles = {
        "library": installed,
        "op": installed.axpy,
        "quant_library": quant,
        "quant_op": quant.quantize,
        "outputs": installed.start(1.0).add(2.0),
        "device_array": pyffiops.to_device(np.int32([1, -2]), "stored:0"),
    }
    for name, stored in pickles.items():
        (FILES / f"abi2_{name}.pickle").write_bytes(pickle.dumps(stored))
    registry._by_inode.clear(), registry._by_path.clear()
    carried = registry.open_library(FILES / "libabi2.so", alias="/sender/libabi2.so")
    (FILES / "abi2_carried.pickle").write_bytes(pickle.dumps(carried))
    ops = quant.__description__.ops
    signatures = {name: " ".join(op.signature_text.split()) for name, op in ops.items()}
    (FILES / "abi2_quant.json").write_text(json.dumps(signatures, indent=1) + "\n")


if __name__ == "__main__":
    main()
