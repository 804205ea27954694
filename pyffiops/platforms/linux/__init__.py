"""Linux: ELF files, the GNU linkers and glibc's dynamic linker."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyffiops.platforms import interfaces
    from pyffiops.platforms.linux import binary, libraries, linker, loader, processes, system

    interfaces.check(binary, libraries, linker, loader, processes, system)
