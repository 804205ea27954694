"""What Apple's linker and tools make of the headers, from a bare compiler."""

import pytest
from fuzz import foreign, mutations
from support.building import NUMBER, PLUGINS, compile_files

import pyffiops
from pyffiops.platforms.macos import macho, signing

SEVEN = NUMBER.replace("NUMBER", "7")
SECOND = '#include <pyffiops.h>\nPFO_OP(second, "()");\nPFO_PLUGIN(both, "2");\n'


def declared(path):
    ops = pyffiops.describe(path).ops
    return {
        n: (op.signature_text, op.doc, [(k.device, k.dtypes) for k in op.kernels])
        for n, op in ops.items()
    }


@pytest.mark.parametrize(
    "flags",
    [
        "-shared -O2 -Wl,-dead_strip",
        "-shared -O2 -flto -Wl,-dead_strip,-fixup_chains",
        "-bundle -O2 -flto=thin -Wl,-dead_strip -mmacosx-version-min=14.0",
        "-shared -arch x86_64 -arch arm64 -Wl,-dead_strip",
        "-shared -arch x86_64 -mmacosx-version-min=10.13 -Wl,-image_base,0x10000000",
        "-shared -arch arm64e -mmacosx-version-min=12.0",
    ],
)
def test_records_and_entries_survive_the_linker_and_strip(mac, flags):
    sources = mac.write("a.c", SEVEN), mac.write("b.c", SECOND)
    path = mac.clang("liba.dylib", *sources, *flags.split())
    mac.run("strip", "-x", "-S", path)
    description = pyffiops.describe(path)
    assert (description.name, description.version) == ("both", "2")
    assert {name: len(op.kernels) for name, op in description.ops.items()} == {
        "number": 1,
        "second": 0,
    }
    assert "Section pyffiops_entries: 32\n" in mac.run("llvm-size", "-m", "--arch=all", path)


@pytest.mark.parametrize("source", ["plain.c", "wide.cpp"])
def test_a_source_declares_what_it_does_on_linux(mac, source):
    standard = "-std=c11" if source.endswith(".c") else "-std=c++17"
    path = mac.clang("lib.dylib", PLUGINS / source, standard, "-shared", "-Wl,-dead_strip")
    assert declared(path) == declared(
        compile_files(mac.folder / "lib.so", PLUGINS / source, standard)
    )


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (SEVEN, "-c", "is an object file"),
        (SEVEN + "int main(void) { return 0; }", "", "is an executable"),
        (SEVEN, "-shared -Wl,-unexported_symbol,_pyffiops_op_table", "must have hidden it"),
        ("int pyffiops_op_tables;", "-shared", "not a pyffiops plugin.*Declare ops"),
        ("#include <pyffiops.h>", "-shared", "declares no ops"),
    ],
)
def test_each_other_kind_of_file_has_its_own_message(mac, text, flags, words):
    path = mac.clang("liba.dylib", mac.write("a.c", text), *flags.split())
    with pytest.raises(pyffiops.LoadError, match=words):
        pyffiops.describe(path)


def test_a_change_is_noticed_until_the_file_is_signed_again(mac):
    path = mac.clang("liba.dylib", mac.write("a.c", SEVEN), "-shared")
    mac.run("codesign", "--force", "--sign", "-", path)
    path.write_bytes(path.read_bytes().replace(b"int64[()]", b"int32[()]"))
    with pytest.raises(pyffiops.LoadError, match="changed after it was signed"):
        signing.check(macho.MachOFile(path.read_bytes()))
    mac.run("codesign", "--force", "--sign", "-", path)
    signing.check(macho.MachOFile(path.read_bytes()))


def test_mutations_of_chained_and_universal_files_are_accepted_or_refused(mac):
    flags = ("-shared", "-Os", "-mmacosx-version-min=13.0", "-Wl,-fixup_chains,-rpath,@loader_path")
    seeds = [
        mac.clang("lib.dylib", mac.write("a.c", SEVEN), *flags, *architectures.split()).read_bytes()
        for architectures in ("-arch arm64", "-arch arm64e -arch x86_64")
    ]
    assert mutations.outcomes(foreign.target, seeds, keep_size=True) == {True, False}
