"""The options that `check` and `bench` share."""

import argparse
import importlib
import json
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any


def add_plugin(parser: argparse.ArgumentParser) -> None:
    summary = "a plugin's path or name, or its source files"
    parser.add_argument("library", nargs="+", metavar="LIB", help=summary)


def values(settings: list[str]) -> dict[str, list[Any]]:
    """Return the values that `--value` gives to each name."""
    found: dict[str, list[Any]] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--value takes NAME=VALUE, not {setting!r}.")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        found.setdefault(name, []).append(value)
    return found


def function(text: str) -> Callable[..., Any]:
    """Import `module:function`. The module may be in the working folder, or be a file's path."""
    module, _, name = text.rpartition(":")
    if not (module and name):
        raise ValueError(f"--reference takes MODULE:FUNCTION, not {text!r}.")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
        sys.path.insert(0, folder)
    elif folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(f"{module}:{name}")
    except AttributeError as error:
        raise ValueError(f"--reference {text}: {error}.") from None
    if not callable(found):
        raise ValueError(f"--reference {text} is not a function.")
    return found
