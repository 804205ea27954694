"""Damage to the tables that the dynamic linker follows."""

import shutil

import pytest
from support.building import NUMBER, compile_text

import pyffiops
from pyffiops.platforms.linux.elf import ElfFile

TEXT = "#include <stdlib.h>\n" + NUMBER.replace("NUMBER", 'strtol("7", NULL, 10)')


@pytest.fixture(scope="module")
def sound(built):
    return compile_text(built / "libsound.so", TEXT, "-fuse-ld=bfd").read_bytes()


@pytest.mark.parametrize(
    ("section", "offset", "bit", "words"),
    [
        (".rela.dyn", 3, 1, "wrong place"),
        (".rela.dyn", 8, 1, "not all of one kind"),
        (".rela.dyn", 19, 1, "initialiser is not code"),
        (".rela.plt", 14, 1, "wrong place or symbol"),
        (".gnu.hash", 2, 1, "runs past its end"),
        (".gnu.hash", 8, 2, "hash table"),
        (".gnu.version", 3, 1, "version that is not listed"),
        (".gnu.version_r", 4, 1, "library that it does not need"),
        (".gnu.version_r", 10, 1, "runs past its end"),
        (".dynamic", 16 + 11, 1, "initialiser is not code"),
        (".dynamic", 3 * 16 + 8, 8, "does not match the table"),
    ],
)
def test_a_flipped_bit_is_refused(tmp_path, sound, section, offset, bit, words):
    data = bytearray(sound)
    data[next(s.offset for s in ElfFile(sound).sections if s.name == section) + offset] ^= bit
    (tmp_path / "libflipped.so").write_bytes(data)
    with pytest.raises(pyffiops.LoadError, match=f"is damaged: .*{words}"):
        pyffiops.register(tmp_path / "libflipped.so")


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
@pytest.mark.parametrize(
    "flags",
    ["-Wl,--hash-style=sysv,-z,nocombreloc", "-s -Wl,-z,now,--default-symver", "-nostartfiles"],
)
def test_every_linkers_sound_output_is_accepted(tmp_path, linker, flags):
    shutil.which(f"ld.{linker}") or pytest.skip(f"needs {linker}")
    flags = flags if linker == "bfd" else flags.replace(",--default-symver", "")
    path = compile_text(tmp_path / "libsound.so", TEXT, f"-fuse-ld={linker}", *flags.split())
    assert pyffiops.register(path).number() == 7
