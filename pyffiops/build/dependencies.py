"""Decides which libraries a plugin links to, and how it finds them when it is loaded."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from pyffiops.build import inputs
from pyffiops.build.cache.snapshots import is_within
from pyffiops.build.targets import Placement
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.gpus import gpus
from pyffiops.platforms import binary, libraries, linker, system
from pyffiops.toolchains.variables import from_environment


class Dependencies(NamedTuple):
    flags: list[str]
    vendored: dict[str, str]
    """The shared objects that travel with the plugin, by the name that it asks for."""
    shared: list[str]
    """Those, or the ones that it uses where they are."""
    absent: list[str]
    """Paths that would have been used, had they existed."""
    in_place: tuple[list[str], list[str]]
    """What it is to use where it lies: its own libraries, and those that others may load too."""
    watched: list[str]
    """Other shared libraries that it uses, and that a user may rebuild."""


def belongs_to(project: str, path: str) -> bool:
    """Return whether a path is the project's own, and not of an environment inside it."""
    return is_within(path, project) and "site-packages" not in path[len(project) :].split(os.sep)


def resolve(shared: Sequence[str], toolchain: Toolchain, place: Placement) -> Dependencies:
    options, toolkits = toolchain.options, toolchain.toolkits
    unwanted = {n for gpu in gpus().values() if gpu.name not in toolkits for n in gpu.libraries}
    toolkit_dirs = [f for toolkit in toolkits.values() for f in toolkit.compiler.library_dirs]
    toolkit_dirs += [os.path.join(folder, "lib") for folder in toolchain.packages]
    folders = [*options.library_dirs, *toolkit_dirs]
    names = [name for name in options.libraries if name not in unwanted]
    ldflags = list(options.extra_ldflags)
    for device, toolkit in toolkits.items():
        own = [f[2:] for f in ldflags if f.startswith("-l") and f[2:] in gpus()[device].libraries]
        names = toolkit.with_runtime([*names, *own], is_shipped=place.site is not None)
    bundled, flags, runpath, outside = list(shared), [], [], []
    tried = [path for name in names for path in libraries.candidates(name, options.library_dirs)]
    for name in names:
        path = libraries.find(name, folders)
        in_toolkit = os.path.dirname(path or "") in toolkit_dirs
        if path and place.project and belongs_to(place.project, path) and not in_toolkit:
            bundled.append(path)
            continue
        flags.append(linker.library_flag(name, path))
        ldflags = [flags[-1] if f == linker.library_flag(name, None) else f for f in ldflags]
        if path:
            runpath += _homes(name, path, in_toolkit, toolchain, place)
            outside += [path] * (not in_toolkit)
    bundled += libraries.needed_beside(bundled, place.vendored is not None, tried)
    kept = [*bundled, *_needed_indirectly(outside, bundled, options.library_dirs, tried)]
    watched = _watched(names, [*bundled, *outside], toolchain, toolkit_dirs, tried)
    vendored = libraries.by_name(bundled)
    if place.vendored is None:
        runpath[:0] = libraries.folders_of(vendored)
    elif bundled:
        runpath.insert(0, place.vendored)
    if place.site is None:
        runpath += options.library_dirs  # for the libraries that extra_ldflags name
    runpath[:0] = options.runtime_library_dirs
    command = [*linker.library_flags(folders, kept), *flags, *ldflags, *linker.rpath_flags(runpath)]
    absent = [path for path in tried if not os.path.exists(path)]
    others = [] if place.site else [*outside, *kept[len(bundled) :]]
    in_place = [] if place.vendored else bundled, others
    watched = [path for path in watched if path not in bundled]
    vendored = vendored if place.vendored else {}
    if place.site is not None and system.HAS_MSVC and toolchain.host("c").is_msvc:
        from pyffiops.toolchains import visual_studio

        vendored = visual_studio.redistributables(toolchain.host("c").command[0]) | vendored
    return Dependencies(command, vendored, bundled, absent, in_place, watched)


def _needed_indirectly(
    outside: Sequence[str], bundled: Sequence[str], folders: Sequence[str], tried: list[str]
) -> list[str]:
    """Return the libraries that others need and would not find. A plugin's rpath does not apply to
    its libraries, so it has to need those itself."""
    known, queue = list(bundled), [*bundled, *outside]
    folders = [f for f in folders if not any(is_within(f, own) for own in system.LIBRARY_FOLDERS)]
    for path in queue:
        own: list[str] = []
        found = libraries.needed_beside([path], False, own, known)
        settled = {os.path.basename(each) for each in (*known, *filter(os.path.isfile, own))}
        for name in libraries.needed_by(path):
            if name not in settled and os.path.basename(name) == name:
                own += (paths := [os.path.join(folder, name) for folder in folders])
                found += [*filter(os.path.isfile, paths)][:1]
        tried += own
        known += found
        queue += found
    return known[len(bundled) :]


def _watched(
    names: Sequence[str],
    found: Sequence[str],
    toolchain: Toolchain,
    toolkit_dirs: Sequence[str],
    tried: list[str],
) -> list[str]:
    """Return the shared libraries that the link or the plugin may use, except the toolchain's."""
    flags = [*from_environment("LDFLAGS"), *toolchain.options.extra_ldflags]
    folders = [*map(inputs.anchored, inputs.values_of("(?i:[-/]LIBPATH:)|-L", flags))]
    folders += (*toolchain.options.library_dirs, *inputs.inherited_folders("LIBRARY_PATH"))
    folders += (os.path.join(prefix, "lib") for prefix in system.LOCAL_PREFIXES)
    queue = [*found, *inputs.named_by(flags)]
    for name in (*names, *inputs.values_of("-l", flags)):
        if name.startswith(":"):
            tried += (paths := [os.path.join(folder, name[1:]) for folder in folders])
            queue += filter(os.path.isfile, paths)
        else:
            tried += libraries.candidates(name, folders)
            queue += filter(None, [libraries.find(name, folders)])
    theirs = [*toolkit_dirs, *system.LIBRARY_FOLDERS]
    watched = []
    for path in queue:
        folder, name = os.path.split(path)
        is_own = not any(is_within(os.path.realpath(folder), each) for each in theirs)
        if path not in watched and is_own and binary.is_library_name(name):
            watched.append(path)
            paths = [os.path.join(folder, os.path.basename(libraries.soname(path)))]
            libraries.needed_beside([path], False, paths)
            queue += filter(os.path.isfile, paths)
    return watched


def _homes(
    name: str, path: str, in_toolkit: bool, toolchain: Toolchain, place: Placement
) -> list[str]:
    """Return the folders where a library that does not travel will be at run time."""
    if place.site is None:
        return [os.path.dirname(path)]
    homes = [f for toolkit in toolchain.toolkits.values() for f in toolkit.wheel_folders(name)]
    if in_toolkit and homes:
        return [f"{place.site}/{home}" for home in homes]
    if not toolchain.options.runtime_library_dirs:
        toolchain.notes.append(
            f"{path} is outside the project, so the wheel neither holds it nor records its "
            "folder. List it in `objects` to ship it, or name runtime_library_dirs."
        )
    return []
