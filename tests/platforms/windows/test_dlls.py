"""Windows' habits with DLLs: they cannot be replaced while loaded, and are known by name."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path

import pytest
from support.building import NUMBER, compile_files, compile_text, run_tool
from support.packages import CALL, backend, write_package

import pyffiops
from pyffiops import LoadError, load
from pyffiops.build import Plugin
from pyffiops.cli import main
from pyffiops.platforms.windows.pe import PeFile


@pytest.fixture
def name():
    """A DLL's name that no other test has loaded."""
    return f"{uuid.uuid4().hex[:8]}.dll"


def plugin(path, number, *flags):
    path.parent.mkdir(exist_ok=True)
    return compile_text(path, f"int helper(void);{NUMBER}", f"-DNUMBER={number}", *flags)


def helper(path, number, function="helper"):
    path.parent.mkdir(exist_ok=True)
    return compile_text(path, f"int {function}(void) {{ return {number}; }}")


@pytest.mark.parametrize("suffix", ["c", "cpp"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_records_survive_garbage_collection_lto_and_stripping(tmp_path, compiler, suffix):
    sources = [tmp_path / f"{each}.{suffix}" for each in ("a", "b")]
    for number, source in enumerate(sources):
        text = NUMBER.replace("number", source.stem).replace("NUMBER", str(number))
        source.write_text(text)
    flags = ["-O2", "-flto", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    if compiler == "clang":
        flags += ["-fuse-ld=lld", "-fno-exceptions"]
    elif suffix == "cpp":
        compiler = "g++"
    path = compile_files(tmp_path / "both.dll", *sources, *flags, compiler=compiler)
    run_tool("strip", path)
    library = pyffiops.register(path)
    assert (library.a(), library.b()) == (0, 1)


def test_a_registered_file_may_be_overwritten_and_deleted(tmp_path):
    path = plugin(tmp_path / "again.dll", 1)
    old = pyffiops.register(path)
    shutil.copyfile(plugin(tmp_path / "next.dll", 2), path)
    new = pyffiops.register(path)
    path.unlink()
    assert (old.number(), new.number()) == (1, 2)


def test_a_build_replaces_a_dll_that_something_else_has_loaded(project):
    path = Plugin("m", project.op("a.c", "1")).build("out")
    ctypes.CDLL(str(path.resolve()))
    with pytest.raises(PermissionError):
        path.unlink()
    assert Plugin("m", project.op("a.c", "2")).build("out") == path
    assert (
        project.python("import pyffiops; print(pyffiops.register('out/libm.dll').value())") == "2"
    )


def test_cleaning_the_cache_leaves_only_what_is_loaded(project):
    project.op("b.c", "3")
    project.python("import pyffiops; pyffiops.load('other', 'b.c')")
    library = load("m", project.op("a.c", "2"))
    assert main(["cache", "clean"]) == 0
    assert list(project.cache.iterdir()) == [Path(library.__file__)]
    assert library.value() == load("m", "a.c").value() == 2


def test_the_copies_that_an_ended_process_loaded_are_removed(project):
    plugin(project.root / "a.dll", 1)
    (temporary := project.root / "temporary").mkdir()
    for _ in range(3):
        project.python("import pyffiops; pyffiops.register('./a.dll')", TMPDIR=temporary)
    assert len(list(temporary.rglob("*.dll"))) == 1


def test_each_plugin_gets_the_dependency_beside_it(tmp_path, name):
    ctypes.CDLL(str(helper(tmp_path / "other" / name, 5)))
    paths = [
        plugin(tmp_path / f"{n}/ops.dll", "helper()", helper(tmp_path / str(n) / name, n))
        for n in (1, 2)
    ]
    assert [pyffiops.register(path).number() for path in paths] == [1, 2]


def test_a_dependency_that_cannot_serve_is_named(tmp_path, monkeypatch, name):
    dependency = helper(tmp_path / name, 5)
    path, whole = plugin(tmp_path / "ops/ops.dll", "helper()", dependency), dependency.read_bytes()
    monkeypatch.setenv("PATH", f"{tmp_path};{os.environ['PATH']}")
    with pytest.raises(LoadError, match=f"needs {name}, a missing dependency.*PATH is not"):
        pyffiops.register(path)
    (path.parent / name).write_bytes(whole[:5000])
    with pytest.raises(LoadError, match=f"{name}, which .* needs, is truncated"):
        pyffiops.register(path)
    (path.parent / name).unlink()
    with os.add_dll_directory(tmp_path):
        assert pyffiops.register(path).number() == 5


def test_mingws_runtime_is_explained(tmp_path):
    (source := tmp_path / "a.cpp").write_text(
        '#include <pyffiops.h>\nPFO_OP(f, "()");\nint *p = new int;'
    )
    run_tool("g++", "-shared", "-I", pyffiops.get_include(), source, "-o", tmp_path / "a.dll")
    with pytest.raises(LoadError, match=r"needs libstdc\+\+-6.dll.*-static"):
        pyffiops.register(tmp_path / "a.dll")


def test_another_processors_dll_is_refused(tmp_path):
    data = plugin(tmp_path / "a.dll", 1).read_bytes()
    (tmp_path / "a.dll").write_bytes(data.replace(b"PE\0\0\x64\x86", b"PE\0\0\x64\xaa", 1))
    with pytest.raises(LoadError, match="another architecture, aarch64, but this is x86_64"):
        pyffiops.register(tmp_path / "a.dll")


def test_paths_on_another_drive_with_spaces_and_other_scripts(tmp_path, monkeypatch, name):
    plugin(tmp_path / "a/libthing.dll", "helper()", helper(tmp_path / "a" / name, 7))
    folder = Path(shutil.copytree(tmp_path / "a", tempfile.mkdtemp(dir="C:/") + "/проба 试 é"))
    monkeypatch.setenv("PYFFIOPS_PATH", f"D:\\nowhere;{folder}")
    library = pyffiops.register("libthing.so")
    assert library.number() == 7
    monkeypatch.chdir(folder.parent)
    for spelling in (f"{folder.name}\\libthing.dll", (folder / "libthing.dll").as_posix()):
        assert pyffiops.register(spelling) is library
    with pytest.raises(LoadError, match="is a folder"):
        pyffiops.register(folder)


def test_other_scripts_can_be_printed_to_a_pipe(project):
    source = project.write("ядро.c", '#include <pyffiops.h>\nPFO_OP(f, "()", "试");')
    code = f"from pyffiops.build import Plugin; Plugin('m', {source!r}, verbose=True).build('.')"
    assert "building ????.c" in project.python(code)
    stub = subprocess.check_output([sys.executable, "-m", "pyffiops", "stubs", "./libm.dll"])
    assert "试" in stub.decode()


def test_a_library_is_found_from_its_import_library(project, name):
    (project.root / "lib").mkdir()
    (source := project.root / "h.c").write_text("int helper(void) { return 6; }")
    (project.root / "bin").mkdir()
    compile_files(f"bin/libdeep-{name}", source, "-Wl,--out-implib,lib/libdeep.dll.a")
    project.op("a.c", "helper()", before="int helper(void);")
    assert load("m", "a.c", libraries="deep", library_dirs="lib").value() == 6


def test_a_wheel_has_the_stable_abi_and_its_dlls_and_needs_no_compiler(project, tmp_path):
    write_package(project)
    wheel, _ = backend(project, "build_wheel")
    assert wheel.name.endswith("-cp311-abi3-win_amd64.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site é")
    own = {path.name for path in site.glob("mypkg/*.dll")}
    assert sorted(name[3:] for name in own) == ["dep.dll", "found.dll"]
    needed = PeFile((site / "mypkg/libmine.pyd").read_bytes()).needed
    assert set(needed) == {*own, "python3.dll", "kernel32.dll", "msvcrt.dll"}
    shutil.rmtree("vendor")
    path = f"{site};{os.environ['PYTHONPATH']}"
    for code in (CALL, "from mypkg.libmine import value; print(value())"):
        assert project.python(code, cwd="/", PATH="/nowhere", PYTHONPATH=path) == "1123"
