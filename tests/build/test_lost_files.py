"""No build destroys a file that is not its own earlier output."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.packages import SO, write_package

import pyffiops
from pyffiops import BuildError
from pyffiops.build import Plugin
from pyffiops.cli import main
from pyffiops.platforms import binary


def library(project, path, text, *flags):
    project.run("cc", "-shared", "-fPIC", project.write(f"{path}.c", text), *flags, "-o", path)
    return path


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_only_a_plugin_is_replaced_by_a_plugin(project):
    project.op("a.c", "1")
    library(project, f"libother{SO}", "int other(void) { return 1; }")
    project.write(f"libnotes{SO}", "pyffiops_op_table")
    before = contents()
    for name in ("other", "notes"):
        with pytest.raises(BuildError, match="exists and is not a plugin"):
            Plugin(name, "a.c").build()
        assert main(["build", "a.c", "-o", f"lib{name}{SO}"]) != 0
    assert main(["build", "a.c", "-o", "a.c"]) != 0
    assert contents() == before
    project.write(f"libm2{SO}", "")  # as mktemp leaves it
    for value in (2, 3):
        assert pyffiops.register(Plugin("m2", project.op("a.c", value)).build()).value() == value


@pytest.mark.parametrize(
    "options",
    [
        {"objects": f"libbase{SO}"},
        {"libraries": "base", "library_dirs": "."},
        {"extra_ldflags": "-L. -lbase"},
    ],
)
def test_a_plugin_that_the_build_links_to_is_not_replaced(project, options):
    library(project, f"libbase{SO}", project.op_text(), f"-I{pyffiops.get_include()}")
    plugin, before = Plugin("base", project.op("a.c"), **options), contents()
    with pytest.raises(BuildError, match="is one of the inputs"):
        plugin.build()
    assert contents() == before


def test_an_original_beside_the_plugin_is_not_taken_for_a_copy(project):
    source = project.op("a.c", "kept()", before="int kept(void);")
    for value, folder in enumerate(("out", "new")):
        original = library(project, f"{folder}/libkept{SO}", f"int kept() {{ return {value}; }}")
        before = Path(f"out/libkept{SO}").read_bytes()
        assert (
            pyffiops.register(Plugin("m", source, objects=original).build("out")).value() == value
        )
        assert Path(f"out/libkept{SO}").read_bytes() == before


def test_an_input_is_not_rewritten_when_what_it_needs_is_renamed(project):
    library(project, f"out/liblow{SO}", "int unrelated;")
    low = library(project, f"new/liblow{SO}", "int low(void) { return 4; }")
    text = "int low(void); int high(void) { return low(); }"
    high = library(project, f"new/libhigh{SO}", text, "-Lnew", "-llow")
    shutil.copy(high, "out")
    before, source = contents("out"), project.op("a.c", "high()", before="int high(void);")
    assert pyffiops.register(Plugin("m", source, objects=[high, low]).build("out")).value() == 4
    assert before.items() <= contents("out").items()


def test_a_package_built_in_place_and_cleaned_keeps_the_users_files(project):
    write_package(project)
    project.write("src/mypkg/libmine.libs/LICENSE", "mine")
    project.write("src/mypkg/libmine.libs/docs/notes.txt", "mine")
    library(project, f"src/mypkg/libmine.libs/libextra{SO}", "int extra;")
    project.write("elsewhere/mypkg/libmine.pyi", "mine")
    before = contents("src") | contents("elsewhere")
    project.run(sys.executable, "setup.py", "build_ext", "--inplace", "--build-lib", "elsewhere")
    assert before.items() < (contents("src") | contents("elsewhere")).items()
    Path("src/mypkg/libmine.pyi").unlink()
    project.run(sys.executable, "setup.py", "clean")
    assert before.items() <= (contents("src") | contents("elsewhere")).items()
    assert os.name == "nt" or {p for p in contents("src") if p not in before} == set()

    module = Path(project.write(f"src/mypkg/libmine{binary.ABI3_SUFFIX}", "mine"))
    script = "setup.py", "clean", "build_ext", "--inplace"
    assert "is not a plugin" in project.run(sys.executable, *script, check=False).stdout
    assert module.read_text() == "mine"
