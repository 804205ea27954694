"""What `pyffiops export` writes, what it leaves alone, and what it refuses."""

import shutil
import sys
import zipfile

import pytest
from export.exporting import build_program, export_moved, run_program
from support.building import NUMBER, compile_text, run_tool
from support.pages import ROOT

from pyffiops import platforms
from pyffiops.cli import main
from pyffiops.export import exporting

pytestmark = pytest.mark.posix

PRINTS_NUMBERS = """
#include <stdio.h>
INCLUDES
#define PRINT(stem) { \\
    DLTensor *n = NULL; \\
    if (stem##_number(&n, NULL, NULL)) return fputs(stem##_error(), stderr), 1; \\
    printf("%d ", (int)*(int64_t *)n->data); }
int main(void) { PRINTS }
"""


def printer(target, *folders, options=()):
    stems = [header.stem for folder in folders for header in sorted(folder.glob("*.h"))]
    source = PRINTS_NUMBERS.replace("INCLUDES", "".join(f'#include "{s}.h"\n' for s in stems))
    return build_program(
        target, source.replace("PRINTS", "".join(f"PRINT({s})" for s in stems)), folders, *options
    )


def numbered(folder, name, number, *flags, text=NUMBER):
    folder.mkdir(exist_ok=True)
    return compile_text(folder / f"lib{name}.so", text, f"-DNUMBER={number}", *flags)


def export(plugin, folder, *options):
    return main(["export", str(plugin), "-o", str(folder), *options])


@pytest.mark.parametrize(
    "more", ["", "void *dlopen(), *kept = (void *)dlopen;"], ids=["", "dlopen"]
)
def test_each_plugin_keeps_its_own_libraries(more, tmp_path, monkeypatch):
    """Both need a libouter.so that needs a libinner.so. One has a search path, and one does not.

    Beside a library that uses dlopen, the copies cannot be renamed.
    """
    for name, number in (("first", 1), ("second", 2)):
        home = tmp_path / name
        home.mkdir()
        found = [f"-L{home}", *[f"-Wl,-rpath,{home}"] * (number == 1)]
        compile_text(home / "libinner.so", f"int inner(void) {{ return {number}; }}", hidden=False)
        outer = "int inner(void); int outer(void) { return 10 * inner(); }" + more
        compile_text(home / "libouter.so", outer, *found, "-linner", hidden=False)
        plugin = numbered(
            home, name, "outer()", *found, "-louter", "-Wl,-z,now", text=f"int outer(void);{NUMBER}"
        )
        if number == 2:
            assert export(plugin, tmp_path / "deploy") == 1
            monkeypatch.setenv("LD_LIBRARY_PATH", str(home))
        assert export(plugin, tmp_path / "deploy") == 0
        shutil.rmtree(home)
    folder = (tmp_path / "deploy").rename(tmp_path / "moved")
    assert run_program(printer(tmp_path / "program", folder)) == "10 20 "
    others = "int inner(void) { return 3; } int outer(void) { return 4; }"
    options = ("-Wl,--no-as-needed", compile_text(tmp_path / "libothers.so", others, hidden=False))
    assert run_program(printer(tmp_path / "program", folder, options=options)) == "10 20 "


def test_a_plugin_keeps_the_symbols_that_it_does_not_hide(tmp_path):
    text = "int offset = OFFSET; int twice(int n) { return FACTOR * n; }\n"
    flags = ("-DOFFSET=1", "-DFACTOR=2", "-DNUMBER=twice(3) + offset")
    plugin = compile_text(tmp_path / "libmine.so", text + NUMBER, *flags, hidden=False)
    others = compile_text(tmp_path / "libothers.so", text, "-DOFFSET=0", "-DFACTOR=0", hidden=False)
    options = ("-Wl,--no-as-needed", others)
    assert (
        run_program(printer(tmp_path / "program", export_moved(tmp_path, plugin), options=options))
        == "7 "
    )


def test_a_folder_that_has_lost_its_plugin_says_so(tmp_path):
    folder = export_moved(tmp_path, numbered(tmp_path, "mine", 7))
    program = printer(tmp_path / "program", folder)
    assert "must be a number from 1" in run_program(program, status=1, PYFFIOPS_NUM_THREADS="many")
    copy = folder / "mine_ops.libs/plugin.so"
    shutil.copy(numbered(tmp_path, "other", 8, text=NUMBER.replace("(n:", "(m:")), copy)
    assert "is not the plugin that was exported" in run_program(program, status=1)
    copy.unlink()
    assert "mine.number(): the plugin cannot be loaded" in run_program(program, status=1)


def test_a_program_runs_with_a_later_export_only_if_the_arguments_are_the_same(tmp_path):
    folder = tmp_path / "deploy"
    assert export(numbered(tmp_path, "mine", 1), folder) == 0
    program = printer(tmp_path / "program", folder)
    assert export(numbered(tmp_path, "mine", 2), folder) == 0
    assert run_program(program) == "2 "
    assert (
        export(numbered(tmp_path, "mine", 3, text=NUMBER.replace('"()', '"(k: int)')), folder) == 0
    )
    assert "PYFFIOPS_FORMAT_1_ARGUMENTS_" in run_program(program, status=1)


def test_a_program_does_not_start_with_an_output_that_it_would_misread(tmp_path):
    def export_as(signature):
        text = NUMBER.replace("() -> (n: int64[()])", signature)
        assert export(numbered(tmp_path, "mine", 1, text=text), tmp_path / "deploy") == 0

    export_as("() -> (n: int64[()])")
    program = printer(tmp_path / "program", tmp_path / "deploy")
    for output in ("float64[()]", "int64[2]"):
        export_as(f"() -> (n: {output})")
        assert "PYFFIOPS_FORMAT_1_ARGUMENTS_" in run_program(program, status=1)


@pytest.mark.parametrize("name", ["mine_ops.h", "mine_ops.rs"])
def test_an_edited_source_is_not_replaced(name, tmp_path, capsys):
    plugin, folder = numbered(tmp_path, "mine", 1), tmp_path / "deploy"
    assert export(plugin, folder) == 0
    edited = (folder / name).read_text() + "// my helpers\n"
    (folder / name).write_text(edited)
    assert export(plugin, folder) == 1 and "has changed since its export" in capsys.readouterr().err
    assert (folder / name).read_text() == edited
    (folder / name).unlink()
    (folder / "mine_ops.libs/plugin.so").write_bytes(b"damaged")
    assert export(plugin, folder) == 0
    assert run_program(printer(tmp_path / "program", folder)) == "1 "


def test_only_an_earlier_export_s_files_are_replaced(tmp_path, capsys):
    helper = compile_text(tmp_path / "libhelper.so", "int help(void) { return 4; }", hidden=False)
    found = (f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}", "-lhelper")
    plugin = numbered(tmp_path, "mine", "help()", *found, text=f"int help(void);{NUMBER}")
    folder, own = tmp_path / "deploy", tmp_path / "deploy/mine_ops.h"
    folder.mkdir()
    own.write_text("my own")
    assert export(plugin, folder) == 1 and "no export wrote it" in capsys.readouterr().err
    assert list(folder.iterdir()) == [own] and own.read_text() == "my own"
    own.unlink()
    assert export(plugin, folder) == 0 and helper.exists()
    assert len(list(folder.glob("*/*helper.so"))) == 1
    (folder / "mine_ops.libs/notes").write_text("")
    assert export(numbered(tmp_path, "mine", 1), folder) == 0
    assert sorted(p.name for p in folder.glob("*/*")) == ["export.json", "notes", "plugin.so"]
    (folder / "mine_ops.libs/export.json").write_text('{"format": 99, "files": []}')
    assert export(plugin, folder) == 1 and "newer pyffiops" in capsys.readouterr().err


def test_it_says_what_it_leaves_out_and_refuses(wide, tmp_path, capsys, monkeypatch):
    assert export(wide.__file__, tmp_path / "some", "--op", "bag", "--op", "cast") == 0
    printed = capsys.readouterr()
    assert (
        "bag is left out of libtorch: an operator cannot take or return an object." in printed.err
    )
    assert "C: bag, cast\nlibtorch: cast\n" in printed.out
    symbols = run_tool("nm", "-D", "--defined-only", tmp_path / "some/libwide_ops.so")
    assert {line.split()[2][:8] for line in symbols.splitlines()} == {
        "wide_ops",
        "PYFFIOPS",
        "Register",
    }
    assert "wide_ops_pair" not in symbols
    python = numbered(
        tmp_path, "mine", "Py_IsInitialized()", text=f"int Py_IsInitialized(void);{NUMBER}"
    )
    refused = {
        "there is no op 'nope'": (wide.__file__, "--op", "nope"),
        "a namespace has ASCII letters": (wide.__file__, "--namespace", 'a"b'),
        "cannot run without Python": (python,),
    }
    for words, (plugin, *options) in refused.items():
        assert export(plugin, tmp_path / "none", *options) == 1 and words in capsys.readouterr().err
    monkeypatch.setattr(exporting, "TARGET", platforms.PLATFORMS["darwin"])
    assert export(wide.__file__, tmp_path / "none") == 1
    assert "only on and for Linux, and this is macOS" in capsys.readouterr().err
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
def test_the_runtime_adds_under_300_kilobytes_to_libquant(deploy):
    assert (deploy("quant") / "libquant_ops.so").stat().st_size < 300_000


@pytest.mark.slow
def test_an_installed_wheel_exports_without_torch(tmp_path, shell):
    source = tmp_path / "source"
    for name in run_tool("git", "-C", ROOT, "ls-files", "pyffiops", ":(glob)*").splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    shell.environment |= {"PYFFIOPS_QUANT": "0", "PYTHONPATH": str(shell.site)}
    shell.run(
        "env",
        "CFLAGS=-O0 -fno-lto",
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-build-isolation",
        source,
    )
    with zipfile.ZipFile(*shell.folder.glob("*.whl")) as wheel:
        wheel.extractall(shell.site)
    shutil.rmtree(source)
    code = (
        "import sys; sys.modules['torch'] = None; import pyffiops.cli; print(pyffiops.__file__); "
        "sys.exit(pyffiops.cli.main())"
    )
    plugin = numbered(tmp_path, "mine", 5)
    printed = shell.run(sys.executable, "-c", code, "export", plugin, "-o", "deploy")
    assert str(shell.site) in printed and "libtorch: number" in printed
    assert run_program(printer(tmp_path / "program", shell.folder / "deploy")) == "5 "
