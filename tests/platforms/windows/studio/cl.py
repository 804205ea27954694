#!/usr/bin/env -S python3 -IS
"""Runs on Linux, and acts as cl.exe with clang's MSVC mode. It refuses gcc's options."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ONLY_MSVC_HAS = ("/Zc:preprocessor", "/Zc:lambda", "/experimental:c11atomics")
CLANG = ["clang", "--driver-mode=cl", "-fms-compatibility-version=19.39"]
STRICT = ["-Werror=unknown-argument", "-Werror=gnu", "-Werror=vla", "-Werror=pointer-arith"]
QUIET = ["-Wno-unknown-pragmas", "-Wno-#warnings", "-Wno-gnu-zero-variadic-macro-arguments"]
QUIET.append("-Wno-unused-function")


def cxx_headers():
    command = ["x86_64-w64-mingw32-g++", "-print-file-name=include/c++"]
    folder = subprocess.check_output(command, text=True).strip()
    intrinsics = (
        os.environ["INCLUDE"].partition(";")[0] + "/intrinsics"
    )  # which must come before clang's
    return [f"/I{intrinsics}", f"-imsvc{folder}", f"-imsvc{folder}/x86_64-w64-mingw32"]


def main(arguments):
    if "/EP" in arguments or "-E" in arguments:
        hidden = [f"-U__clang{name}__" for name in ("", "_major", "_minor", "_patchlevel")]
        return subprocess.call([*CLANG, "-w", *hidden, *arguments])
    if others := [each for each in arguments if not each.startswith(("/", "-D", "-U"))]:
        sys.exit(f"cl : Command line error D8021 : invalid argument {others[0]}")
    source, flags = arguments[-1], [each for each in arguments if each not in ONLY_MSVC_HAS]
    own = ["-Xclang", "-fgnuc-version=12.2", "/FIas_msvc.h"]
    own += cxx_headers() if source.startswith("/Tp") else []
    print(os.path.basename(source), flush=True)
    if "/P" in flags:
        return 2 * bool(subprocess.call([*CLANG, "-w", *own, *flags]))
    at = flags.index("/sourceDependencies")
    listing, flags = Path(flags[at + 1]), flags[:at] + flags[at + 2 :]
    own += ["/clang:-MD", f"/clang:-MF{listing}"]
    if subprocess.call([*CLANG, *own, *flags, *STRICT, *QUIET]):
        return 2
    paths = re.findall(r"(?:\\ |[^\s\\])+", listing.read_text().partition(": ")[2])[1:]
    paths = [os.path.abspath(path.replace("\\ ", " ")).replace("/", "\\") for path in paths]
    data = {"Source": source[3:], "Includes": [f"z:{path.lower()}" for path in paths]}
    listing.write_text(json.dumps({"Version": "1.2", "Data": data}, ensure_ascii=False))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
