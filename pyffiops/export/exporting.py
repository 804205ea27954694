"""Takes a plugin to a folder: choose the ops of each host, generate, compile, and bundle."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from pyffiops.build import options, pipeline
from pyffiops.build.cache.store import Store, key_of
from pyffiops.build.recipe import Recipe
from pyffiops.build.targets import Target
from pyffiops.errors import BuildError
from pyffiops.export import bundling, folder, hosts, plans, text
from pyffiops.export.parts import Host, Job, Parts
from pyffiops.loading import records, search
from pyffiops.loading.description import OpDescription, from_records
from pyffiops.platforms import PLATFORMS, RUNNING, TARGET
from pyffiops.platforms.files import FileBytes, opened, require_machine
from pyffiops.platforms.linux import system
from pyffiops.toolchains.variables import from_environment

_HERE = Path(__file__).parent
_NATIVE = _HERE.parent / "native"
_LAYERS = ("devices", "runtime", "check", "launch", "standalone")
"""Those of the core that need no Python, besides `platforms`."""


class Exported(NamedTuple):
    files: list[str]
    """Relative to the folder."""
    ops: dict[str, list[str]]
    """Those of each host."""
    left_out: list[tuple[str, str, str]]
    """A host, an op and the reason."""


def export(
    library: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    names: Iterable[str] = (),
    namespace: str | None = None,
) -> Exported:
    """Write the folder for some of a plugin's ops, or for all. None of the plugin's code runs."""
    if {RUNNING, TARGET} != {PLATFORMS["linux"]}:
        other = TARGET if RUNNING is PLATFORMS["linux"] else RUNNING
        raise BuildError(f"export works only on and for Linux, and this is {other.title}.")
    if namespace is not None and not re.fullmatch(r"[A-Za-z]\w*", namespace, re.ASCII):
        raise ValueError(
            f"a namespace has ASCII letters, digits and underscores, not {namespace!r}."
        )
    found = search.find(library)
    with opened(found.path) as descriptor:
        content = FileBytes(descriptor)[:]
    declared, file = records.read(content, found.path, to_run=True)
    description = from_records(declared, found.path)
    if file:
        require_machine(found.path, file.machine, system.machine())
    job = Job(description, found.module, hashlib.sha256(content).hexdigest(), namespace)
    ops = _choose(job, list(names))
    bundled = bundling.bundle(found.path, content) if file else {}

    stem, usable = f"{job.name}_ops", [op for op in ops if not op.refusal]
    sources = {
        "packed_plans.c": plans.source(job, usable),
        "plugin.c": _plugin(job, declared, bundled),
    }
    files = {f"{stem}.libs/{name}": data for name, data in bundled.items()}
    exported = Exported([], {}, [])
    symbols: list[str] = []
    folders: list[Path] = []
    for title, package in hosts.HOSTS.items():
        host = cast("Host", importlib.import_module(f"{hosts.__name__}.{package}"))
        reasons = {op.name: op.refusal or host.refusal(op) for op in ops}
        taken = [op for op in ops if not reasons[op.name]]
        exported.ops[title] = [op.name for op in taken]
        exported.left_out.extend((title, name, why) for name, why in reasons.items() if why)
        parts = host.generate(job, taken) if taken else Parts()
        sources |= parts.sources
        files |= {name: code.encode() for name, code in parts.files.items()}
        symbols += parts.symbols
        folders += [Path(host.__file__).parent] * bool(taken)
    if not folders:
        reason = f": {exported.left_out[0][2]}" if exported.left_out else "."
        raise BuildError(f"{found.path} has no op that can be exported{reason}")
    files[f"lib{stem}.so"] = _compile(stem, sources, folders, symbols)
    folder.write(os.fspath(destination), f"{stem}.libs/export.json", files)
    return exported._replace(files=sorted(files))


def _choose(job: Job, names: list[str]) -> list[OpDescription]:
    ops = job.description.ops
    for name in names:
        if name not in ops:
            raise ValueError(f"there is no op {name!r}; there are {', '.join(ops)}.")
    return [op for name, op in ops.items() if name in names or not names]


def _plugin(job: Job, declared: bytes, bundled: dict[str, bytes]) -> str:
    """Return the C file that says how to load the plugin."""
    names = [name for name in (bundling.ROOT, bundling.PLUGIN) if name in bundled]
    paths = "".join(f"{text.string(f'{job.name}_ops.libs/{name}')}, " for name in names)
    devices = job.description.devices.items()
    return (
        "#include <library/library.h>\n"
        "const PluginFile plugin_file = {\n"
        f"    (const char *[]){{{paths}NULL}},\n"
        f"    {len(declared)}, {_checksum(declared)}u,\n"
        f"    (PluginDevice[]){{{''.join(f'{{{text.string(n)}, {at}}}, ' for n, at in devices)}"
        "{NULL, 0}}};\n"
    )


def _checksum(data: bytes) -> int:
    """FNV-1a, as library.c has it."""
    value = 0x811C9DC5
    for byte in data:
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value


def _version_script(symbols: Sequence[str]) -> str:
    versions: dict[str, list[str]] = {}
    for name, _, version in (symbol.partition("@") for symbol in symbols):
        versions.setdefault(version or "PYFFIOPS", []).append(name)
    nodes = [f"{version} {{ global: {'; '.join(names)}; }};" for version, names in versions.items()]
    return "\n".join([*nodes, "PYFFIOPS_PRIVATE { local: *; };\n"])


def _compile(stem: str, texts: dict[str, str], folders: list[Path], symbols: list[str]) -> bytes:
    layers = [*(_NATIVE / name for name in _LAYERS), _HERE / "library", *folders]
    sources = [_NATIVE / "platforms" / name for name in TARGET.native]
    sources += [path for layer in layers for path in sorted(layer.glob("*.c"))]
    recipe, store = Recipe(stem, tuple(map(str, sources)), (), options.read({})), Store()
    target = Target(is_plugin=False)
    with pipeline.build_context(recipe, store, key_of("export", stem), target) as context:
        script = store.path(context.keep("exports.map", _version_script(symbols).encode()))
        settings = {
            "extra_cflags": ["-O2", "-fexceptions", "-ffunction-sections", "-fdata-sections"],
            "extra_include_paths": [_NATIVE, _HERE],
            "debug": False,
            # It cannot be unloaded: its threads, and the operators that it defined, live on.
            "extra_ldflags": [
                f"-Wl,-soname,lib{stem}.so,-z,nodelete,--gc-sections",
                *("-Xlinker", f"--version-script={script}"),
                *["-s"] * (not from_environment("CFLAGS")),  # which may ask for -g or a sanitizer
            ],
        }
        recipe = recipe._replace(options=options.read(settings), texts=tuple(texts.items()))
        return Path(pipeline.build(recipe, context, target).product.path).read_bytes()
