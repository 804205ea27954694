"""Holds the C core to its layers: `python scripts/check_layers.py FOLDER [compiler options]`.

A file may include and use only what is in its own layer or below it, the layers below `python` know
nothing of Python, and no files depend on each other in a circle.
"""

import graphlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# From the bottom. "." is the module, whose files lie in no folder.
LAYERS = "platforms, devices, runtime, check, launch, standalone xla, "
LAYERS += "python, frame, arrays frameworks, call numba, ."
RANKS = {name: rank for rank, names in enumerate(LAYERS.split(",")) for name in names.split()}
OTHER_SYSTEMS = ("darwin.c", "win32.c")  # which scripts/test-on compiles


def rank(file: Path) -> int:
    return RANKS[file.parts[0] if file.parent.name else "."]


def wrong_includes(root: Path, file: Path) -> Iterator[str]:
    for name in re.findall(r'(?m)^\s*#\s*include\s*["<](.+)[">]', (root / file).read_text()):
        places = ((root / file).parent / name, root / name)
        if ours := next((place.resolve() for place in places if place.is_file()), None):
            is_above = ours.is_relative_to(root) and rank(ours.relative_to(root)) > rank(file)
        else:
            is_above = bool(re.search(r"Python\.h|numpy/", name)) and rank(file) < RANKS["python"]
        if is_above:
            yield f"{file} includes {name}, which is above it"


def symbols(source: Path, options: list[str]) -> tuple[set[str], set[str]]:
    """Return the global symbols that a file defines, and those that it needs."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", *options, "-c", source, "-o", f"{folder}/o"], check=True)
        listing = subprocess.check_output(["nm", "-gP", f"{folder}/o"], text=True)
    kinds = dict(line.split()[:2] for line in listing.splitlines())
    needed = {name for name, kind in kinds.items() if kind == "U"}
    return set(kinds) - needed, needed


def wrong_uses(root: Path, sources: list[Path], options: list[str]) -> Iterator[str]:
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda file: symbols(root / file, options), sources))
    homes = {name: file for file, (own, _) in zip(sources, found, strict=True) for name in own}
    graph: graphlib.TopologicalSorter[Path] = graphlib.TopologicalSorter()
    for file, (_, needed) in zip(sources, found, strict=True):
        for name in sorted(needed):
            if name in homes and rank(homes[name]) > rank(file):
                yield f"{file} uses {name} of {homes[name]}, which is above it"
            elif re.match(r"_*Py", name) and rank(file) < RANKS["python"]:
                yield f"{file} uses {name} of Python, which is above it"
        # A system's own file and posix.c are two halves of one part.
        if rank(file) > RANKS["platforms"]:
            graph.add(file, *(homes[name] for name in needed if name in homes))
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        yield f"a circle: {' -> '.join(map(str, error.args[1]))}"


def main(folder: str, *options: str) -> str | None:
    root = Path(folder).resolve()
    files = sorted(path.relative_to(root) for path in root.glob("**/*.[ch]"))
    if strays := [file for file in files if file.parent.name and file.parts[0] not in RANKS]:
        return f"{strays[0]} is in no layer. Add its folder to LAYERS in {__file__}."
    sources = [file for file in files if file.suffix == ".c" and file.name not in OTHER_SYSTEMS]
    faults = [fault for file in files for fault in wrong_includes(root, file)]
    return "\n".join([*faults, *wrong_uses(root, sources, list(options))]) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
