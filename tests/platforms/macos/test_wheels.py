"""pyffiops itself, with its core and libquant, and an example package."""

from support.pages import ROOT

import pyffiops
from pyffiops import stubs
from pyffiops.platforms.macos import macho, signing


def test_pyffiops_builds_for_apple_silicon(mac):
    # Warnings are errors, since Apple's headers have other types than Linux's for int64_t.
    flags = "-O0 -fno-lto -Wall -Werror"
    name, folder = mac.wheel(ROOT, CFLAGS=flags, CXXFLAGS=flags)
    assert name.endswith("-cp311-cp311-macosx_11_0_arm64.whl")
    core, libquant = (
        folder / "pyffiops/_core.cpython-311-darwin.so",
        folder / "pyffiops/libquant.abi3.so",
    )
    assert mac.exports(core) == ["_PyInit__core"]
    assert mac.exports(libquant) == ["_PyInit_libquant", "_pyffiops_op_table"]
    for path in (core, libquant):
        assert mac.architectures(path) == ["arm64"]
        assert mac.field(path, "LC_BUILD_VERSION", "minos") == ["11.0"]
        assert mac.needed(path) == mac.field(path, "LC_RPATH", "path") == []
        signing.check(macho.MachOFile(path.read_bytes()))
        # Whatever the system's libraries lack is left to be found in the process.
        symbols = mac.run("llvm-nm", "-m", "--undefined-only", path).splitlines()
        left = [line.split()[-4] for line in symbols if line.endswith("(dynamically looked up)")]
        assert left and all(name.startswith(("_Py", "__Py")) for name in left), left
    description = pyffiops.describe(libquant)
    on_linux = (ROOT / "pyffiops/libquant.pyi").read_text().partition("\n")[2]
    assert stubs.render(description).removeprefix(stubs.MARK) == on_linux
    assert all({k.device for k in op.kernels} == {"cpu"} for op in description.ops.values())
