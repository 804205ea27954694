"""Other systems' binaries: how to make them without their SDKs, and the fuzzers' target."""

import contextlib
import struct
from pathlib import Path

from support.building import run_tool

import pyffiops
from pyffiops import BuildError, LoadError, platforms
from pyffiops.build import objects
from pyffiops.loading import description, records
from pyffiops.platforms.macos import dependencies, macho, signing
from pyffiops.platforms.windows import dependencies as dlls
from pyffiops.platforms.windows import pe

BARE = Path(__file__).with_name("bare.c")


def link_mach_o(path, *flags, target="arm64-apple-macos11", source=BARE):
    run_tool(
        *("clang", f"--target={target}", "-fuse-ld=lld", "-shared", "-nostdlib", "-ffreestanding"),
        *("-I", pyffiops.get_include(), source, *flags, "-o", path),
    )
    return path


def link_pe(path, *flags, target="x86_64-pc-windows-msvc", source=BARE):
    own = ("-Wl,-noentry",) if target.endswith("msvc") else ("-Wl,--entry=",)
    return link_mach_o(path, *own * ("-c" not in flags), *flags, target=target, source=source)


def universal(*files):
    """Join thin files as <mach-o/fat.h> says, with 64-bit offsets."""
    table, offset = b"", 8 + 32 * len(files)
    for file in files:
        table += struct.pack(">IIQQ8x", *struct.unpack_from("<II", file, 4), offset, len(file))
        offset += len(file)
    return b"".join((struct.pack(">II", 0xCAFEBABF, len(files)), table, *files))


def seed(folder):
    arm = link_mach_o(folder / "arm64", "-Wl,-rpath,@loader_path")
    intel = link_mach_o(folder / "x86_64", target="x86_64-apple-macos10.13")
    (folder / "universal").write_bytes(universal(arm.read_bytes(), intel.read_bytes()))
    (source := folder / "helper.c").write_text(
        "__declspec(dllexport) int helper(void) { return 1; }"
    )
    link_pe(folder / "helper.dll", source=source)
    source.write_text("int helper(void); __declspec(dllexport) int f(void) { return helper(); }")
    link_pe(folder / "plugin.dll", source, folder / "helper.lib")
    for name in ("helper.c", "helper.dll", "helper.lib", "plugin.lib"):
        (folder / name).unlink()


def seed_objects(folder):
    """An object, and the members of an import library."""
    source = folder / "helper.c"
    source.write_text("__declspec(dllexport) int helper(void) { return 1; }")
    link_pe(folder / "plugin.obj", "-c")
    link_pe(folder / "helper.dll", source=source)
    source.unlink(), (folder / "helper.dll").unlink()


def linkable(data):
    """Read an object or an archive as a build for Windows does."""
    try:
        is_archive = data.startswith(b"!<arch>\n")
        for name, member in objects._members("fuzz", data) if is_archive else [("fuzz", data)]:
            platforms.format_of(member, name).read_object(member, name, [".pforec$m"])
    except (LoadError, BuildError):
        return False
    return True


def target(data):
    """Read a file as a build does, as `describe` does, and as its system's `register` would."""
    with contextlib.suppress(LoadError):
        binary = platforms.format_of(data, "fuzz")
        binary.read_object(binary.target_part(data, "fuzz"), "fuzz", ())
    try:
        declared, file = records.read(data, "libfuzz", to_run=False)
        description.from_records(declared, file.name)
    except LoadError:
        return False
    if isinstance(file, macho.MachOFile):
        with contextlib.suppress(LoadError):
            _ = file.platforms, file.install_name, file.uuid, list(dependencies.find(file))
            signing.check(file)
    if isinstance(file, pe.PeFile):
        with contextlib.suppress(LoadError):
            dlls.find(file), file.renamed({name: name.upper() for name in file.needed})
            file.check_integrity()
    return True
