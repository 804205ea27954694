"""Exports plugins, and builds and runs programs that use them with no Python."""

import os
import subprocess

from support.building import WARNINGS, run_tool

from pyffiops.cli import main


def export_moved(root, library, *options):
    assert main(["export", str(library), "-o", str(root / "written"), *options]) == 0
    return (root / "written").rename(root / "moved here")


def linking(*folders):
    """Return the options with which a compiler finds these exported libraries."""
    return [
        option
        for folder in folders
        for library in sorted(folder.glob("lib*_ops.so"))
        for option in (
            f"-I{folder}",
            f"-L{folder}",
            f"-l:{library.name}",
            "-Xlinker",
            f"-rpath={folder}",
        )
    ]


def build_program(target, source, folders, *options):
    """`source` is a path, or C to write beside the target."""
    if isinstance(source, str):
        target.with_suffix(".c").write_text(source)
        source = target.with_suffix(".c")
    language = ("g++", "-std=c++17") if source.suffix == ".cpp" else ("gcc", "-std=gnu11")
    run_tool(*language, *WARNINGS, source, *linking(*folders), *options, "-pthread", "-o", target)
    return target


def run_program(*command, status=0, **environment):
    """Run it with nothing of Python's in its environment, and return what it prints."""
    kept = {n: v for n, v in os.environ.items() if n.startswith(("CUDA", "NVIDIA", "LD_LIBRARY"))}
    done = subprocess.run(
        list(map(str, command)),
        env={**kept, "PATH": os.defpath, **environment},
        cwd="/",
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout if status == 0 else done.stderr
