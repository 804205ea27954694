"""Answers a whole `load` from the cache, with no compiler, no process and no writing."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import pyffiops
from pyffiops.build.cache.snapshots import FileTracker
from pyffiops.build.cache.store import Store, key_of
from pyffiops.build.recipe import Recipe
from pyffiops.devices.gpus import fingerprint, gpus
from pyffiops.platforms import system
from pyffiops.toolchains import discovery, variables

FLAG_VARIABLES = [*variables.COMPILER_FLAGS, "FFLAGS", "LDFLAGS"]
FLAG_VARIABLES += [name for gpu in gpus().values() for name in gpu.flag_variables]
_VARIABLES = [*FLAG_VARIABLES, *variables.PATHS, *variables.SETTINGS]
_VARIABLES += [name for gpu in gpus().values() for name in (gpu.switch, *gpu.arch_variables)]
_PATH_FLAGS: tuple[str, ...] = ("-I", "-L", "-B", "-T", "-isystem", "-iquote", "-idirafter")
_PATH_FLAGS += ("-include", "-imacros", "/I", "/FI", "/LIBPATH:", "/libpath:")


def _may_be_relative_path(flag: str) -> bool:
    if flag.startswith(("-D", "-U")):
        return False
    if flag.startswith(("@", "-optf", "--options-file")):  # whose own flags may
        return True
    if flag.startswith(("-Wl,", "-Wp,", "-Wa,", "-Xcompiler=")):
        return any(map(_may_be_relative_path, flag.replace("=", ",", 1).split(",")[1:]))
    for prefix in _PATH_FLAGS:
        if flag.startswith(prefix):
            return flag != prefix and not os.path.isabs(flag.removeprefix(prefix))
    value = flag.partition("=")[2] if flag.startswith("-") else flag
    return bool(value) and not os.path.isabs(value) and os.path.lexists(value)


def implicit_inputs(flags: Iterable[str], tracker: FileTracker) -> list[object]:
    """Return what flags mean beyond their text: the working folder, or this processor."""
    flags = list(flags)
    lists = filter(None, map(os.environ.get, variables.PATHS))
    folders = [folder for text in lists for folder in text.split(os.pathsep)]
    facts: list[object] = []
    if any(map(_may_be_relative_path, flags)) or not all(map(os.path.isabs, folders)):
        facts.append(tracker.portable(os.getcwd()))
    if any(flag.endswith("native") for flag in flags):
        facts += [system.cpu_fingerprint(), fingerprint()]
    return facts


def key_for(recipe: Recipe, wrapped: object = None) -> str:
    """Return the key of all that the caller chose. Files and tools are compared on look-up."""
    options = recipe.options._replace(verbose=False, debug=recipe.options.is_debug)
    flags = [flag for name in FLAG_VARIABLES for flag in variables.from_environment(name)]
    flags += (*options.compiler_flags, *options.extra_ldflags)
    return key_of(
        recipe._replace(options=options),
        wrapped,
        [os.environ.get(name, "") for name in _VARIABLES],
        implicit_inputs(flags, FileTracker()),
        (pyffiops.__version__, pyffiops.get_include(), system.machine()),
    )


def look_up(store: Store, key: str) -> dict[str, Any] | None:
    """Return the variant that is still current. A missing compiler could do no better."""
    tracker = FileTracker()
    located: dict[str, list[str] | None] = {}
    for variant in store.variants(key):
        for role in variant["tools"].keys() - located.keys():
            located[role] = _locate(role)
        tools = variant["tools"]
        lacks_compiler = any(tool["command"] and not located[role] for role, tool in tools.items())
        if (
            all(_is_same(tool, located[role]) for role, tool in tools.items() if located[role])
            and (lacks_compiler or variant["gpus"] is None or variant["gpus"] == fingerprint())
            and tracker.change(variant["snapshot"], without_toolchain=lacks_compiler) is None
            and store.has(variant["output"])
        ):
            store.mark_used(key)
            return variant
    return None


def _locate(role: str) -> list[str] | None:
    if role == "nvrtc":
        from pyffiops.devices.cuda import nvrtc

        return nvrtc.locate()
    return gpus()[role].locate() if role in gpus() else discovery.locate(role)


def _is_same(tool: dict[str, Any], command: list[str] | None) -> bool:
    return tool["command"] == command and all(
        discovery.program_stamp(path) == stamp for path, stamp in tool["programs"].items()
    )
