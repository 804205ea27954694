"""Windows: PE and COFF files, the linkers of MSVC and MinGW, and processes with no fork."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING and sys.platform == "win32":
    from pyffiops.platforms import interfaces
    from pyffiops.platforms.windows import binary, libraries, linker, loader, processes, system

    interfaces.check(binary, libraries, linker, loader, processes, system)
