"""macOS: Mach-O files, Apple's linker and dyld."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyffiops.platforms import interfaces
    from pyffiops.platforms.macos import binary, libraries, linker, loader, processes, system

    interfaces.check(binary, libraries, linker, loader, processes, system)
