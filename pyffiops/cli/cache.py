"""`pyffiops cache`."""

import argparse
import os

from pyffiops.build.cache import upkeep
from pyffiops.build.cache.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("info", "clean"))
    parser.add_argument("folder", nargs="?", help="a build_directory, in place of the user's cache")


def run(arguments: argparse.Namespace) -> int:
    store = Store(arguments.folder and os.path.abspath(arguments.folder))
    if arguments.action == "clean":
        print(f"Freed {upkeep.size_text(upkeep.clean(store))} in {store.root}.")
        return 0
    entries = upkeep.entries(store)
    size, limit = sum(entry.size for entry in entries), upkeep.size_limit()
    print(f"folder:    {store.root}")
    print(f"size:      {upkeep.size_text(size)} of {upkeep.size_text(limit)}")
    print(f"libraries: {sum(entry.name.endswith('.so') for entry in entries)}")
    print(f"objects:   {sum(entry.name.endswith('.o') for entry in entries)}")
    return 0
