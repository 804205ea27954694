"""Each plugin runs its own shared libraries, whatever else has the same name."""

import ctypes
import os
import shutil
import sys
import tarfile
import uuid
import zipfile

import pytest

import pyffiops
from pyffiops import BuildError, LoadError, load
from pyffiops.build import Plugin
from pyffiops.platforms import binary

SO = binary.LIBRARY_SUFFIX


@pytest.fixture
def name():
    """A library's name that no other test has loaded."""
    return f"lib{uuid.uuid4().hex[:8]}{SO}"


def shared(project, path, text, *flags, compiler="cc"):
    source = project.write(f"{path}.{'c' if compiler == 'cc' else 'cpp'}", text)
    project.run(compiler, "-shared", "-fPIC", source, *flags, "-o", path)
    return path


def helper(project, path, value, soname=True):
    """It gives `value` only if its constructor has run."""
    text = f"static int v; __attribute__((constructor)) static void f(void) {{ v = {value}; }}"
    flags = [f"-Wl,-soname,{os.path.basename(path)}"] * soname
    return shared(project, path, f"{text} int helper(void) {{ return v; }}", *flags)


def top(project, folder, inner):
    """It needs the library beside it as early as its own constructor, and has no rpath."""
    text = "int helper(void); static int v; int top(void) { return 10 * v; }"
    text += "__attribute__((constructor)) static void f(void) { v = helper(); }"
    return shared(project, f"{folder}/libtop{inner[3:]}", text, f"-L{folder}", f"-l:{inner}")


def calling(project, function="helper"):
    return project.op(f"{function}.c", f"{function}()", before=f"int {function}(void);")


def by_hand(project, path, library, rpath):
    flags = ("-fvisibility=hidden", f"-I{pyffiops.get_include()}", f"-Wl,-rpath,{rpath}")
    text = "int helper(void);\n" + project.op_text("helper()")
    return f"./{shared(project, path, text, library, *flags)}"


@pytest.mark.parametrize(
    ("version", "soname"), [("", False), pytest.param(".1", True, marks=pytest.mark.posix)]
)
def test_load_gives_each_its_own_and_a_rebuilt_one_afresh(project, name, version, soname):
    plugins = [
        load("m", calling(project), objects=helper(project, f"{f}/{name}{version}", value, soname))
        for f, value in (("a", 1), ("b", 2), ("b", 3))
    ]
    assert [plugin.value() for plugin in plugins] == [1, 2, 3]


def test_load_shares_a_library_with_whatever_else_opened_that_file(project, name):
    path = shared(project, f"a/{name}", "int state; int helper(void) { return state; }")
    plugin = load("m", calling(project), objects=path)
    ctypes.c_int.in_dll(ctypes.CDLL(os.path.abspath(path)), "state").value = 7
    assert plugin.value() == 7


def test_built_plugins_get_their_own_even_in_one_folder(project, name):
    for value, (plugin, folder) in enumerate((("a", "one"), ("b", "two"), ("c", "one"))):
        library = helper(project, f"{plugin}/{name}", value)
        Plugin(plugin, calling(project), objects=library).build(folder)
    paths = (f"one/liba{SO}", f"two/libb{SO}", f"one/libc{SO}")
    assert [pyffiops.register(path).value() for path in paths] == [0, 1, 2]
    Plugin("b", calling(project), objects=helper(project, f"b/{name}", 9)).build("two")
    assert sorted(os.listdir("two")) == sorted([name, f"libb{SO}"])
    assert pyffiops.register(paths[1]).value() == 9


def test_a_library_that_an_object_needs_is_found_beside_it(project, name):
    for value, folder in enumerate(("a", "b", "c"), 1):
        helper(project, f"{folder}/{name}", value)
    source, short = calling(project, "top"), f"top{name[3:11]}"
    assert load("m", source, objects=top(project, "a", name)).value() == 10
    top(project, "b", name)
    assert load("m", source, libraries=short, library_dirs="b").value() == 20
    path = Plugin("m", source, objects=top(project, "c", name)).build("out")
    shutil.rmtree("c")
    assert pyffiops.register(path).value() == 30


def test_wheels_get_their_own_when_python_imports_them(project, site, tmp_path):
    for value, package in enumerate(("one", "two"), 1):
        helper(project, f"vendor/libhelper{SO}", value, soname=value == 1)
        library = top(project, "vendor", f"libhelper{SO}")
        files = f"{[calling(project, 'top')]}, objects={library!r}"
        call = f"setup(name={package!r}, version='1', ext_modules=CppExtension({files}))"
        project.write("setup.py", f"from pyffiops.build import CppExtension, setup\n{call}")
        project.python("import setuptools.build_meta as b; b.build_sdist('dist')")
        with tarfile.open(f"dist/{package}-1.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        code = "import setuptools.build_meta as b; b.build_wheel('dist')"
        project.run(sys.executable, "-c", code, cwd=tmp_path / f"{package}-1")
        zipfile.ZipFile(*tmp_path.glob(f"{package}-1/dist/*.whl")).extractall(site)
    assert project.python("import one, two; print(one.value(), two.value())", cwd="/") == "10 20"


@pytest.mark.posix
def test_plugins_linked_by_hand_get_their_own(project, name):
    ctypes.CDLL(os.path.abspath(helper(project, f"other/{name}", 5)))
    first = by_hand(project, "a/liba.so", helper(project, f"a/{name}", 1), "$ORIGIN")
    second = by_hand(project, "libb.so", helper(project, f"b/{name}", 2), project.root / "b")
    assert (pyffiops.register(first).value(), pyffiops.register(second).value()) == (1, 2)


@pytest.mark.posix
def test_where_its_own_cannot_be_had_the_error_says_why(project, name):
    other = os.path.abspath(helper(project, f"other/{name}", 5))
    plugin = by_hand(project, "a/liba.so", helper(project, f"a/{name}", 1), "$ORIGIN")
    for opening, complaint in (
        (f"CDLL({other!r}, RTLD_GLOBAL)", "its helper would be used instead, since that one is"),
        (f"CDLL({other!r}), CDLL({plugin!r})", f"already loaded, and uses another {name}"),
    ):
        code = f"from ctypes import *\nimport pyffiops\n{opening}\npyffiops.register({plugin!r})"
        assert complaint in project.python(code, check=False)


def with_inline(project, path, variable, value, *flags, function="helper"):
    """g++ makes an inline variable a GNU unique symbol. Each call adds one to this one."""
    text = (
        f'inline int {variable} = {value}; extern "C" int {function}() {{ return {variable}++; }}'
    )
    return shared(project, path, text, "-std=c++17", *flags, compiler="g++")


@pytest.mark.posix
@pytest.mark.parametrize("begins_without", [False, True])
def test_each_build_of_a_library_has_its_own_inline_variables(project, name, begins_without):
    if begins_without:
        load("m", calling(project), objects=helper(project, f"first/{name}", 0))
    plugins = [
        load("m", calling(project), objects=with_inline(project, f"{f}/{name}", name[:-3], value))
        for f, value in (("a", 10), ("a", 20), ("b", 30), ("b", 40))
    ]
    assert [plugin.value() for plugin in plugins * 2] == [10, 20, 30, 40, 11, 21, 31, 41]


@pytest.mark.posix
def test_libraries_go_on_sharing_an_inline_variable_or_are_refused(project, name):
    before = "int helper(void), second(void);"
    source = project.op("both.c", "(second(), helper())", before=before)
    libraries = [f"a/{name}", f"a/libsecond{name[3:]}"]
    for value in (10, 20):
        with_inline(project, libraries[0], name[:-3], value)
        with_inline(project, libraries[1], name[:-3], value, function="second")
        assert load("m", source, objects=libraries).value() == value + 1
    with_inline(project, libraries[0], name[:-3], 30)
    with pytest.raises(LoadError, match=f"shares the GNU unique symbol {name[:-3]} with"):
        load("m", source, objects=libraries)


@pytest.mark.posix
def test_a_new_version_of_a_library_does_not_get_the_old_ones_inline_variable(project, name):
    def plugin(version):
        soname = f"{name}.{version}"
        path = with_inline(project, f"a/{soname}", name[:-3], version, f"-Wl,-soname,{soname}")
        return load("m", calling(project), objects=path)

    assert plugin(1).value() == 1
    with pytest.raises(LoadError, match="GNU unique symbol"):
        plugin(2)


def test_one_plugin_cannot_have_two_libraries_of_one_name(project, name):
    libraries = [helper(project, f"{value}/{name}", value) for value in (1, 2)]
    with pytest.raises(BuildError, match=f"both are known as {name}"):
        load("m", calling(project), objects=libraries)


@pytest.mark.parametrize("apart", [False, True])
def test_a_listed_library_that_only_another_needs(project, name, apart):
    helper(project, f"a/{name}", 5)
    outer = top(project, "a", name)
    os.mkdir("b")
    shutil.move(outer, "b" if apart else outer)
    given = {"libraries": [f"top{name[3:11]}", name[3:11]], "library_dirs": ["a", "b"]}
    assert load("m", calling(project, "top"), **given).value() == 50


@pytest.mark.posix
@pytest.mark.parametrize("how", ["objects", "libraries", "path", "environment"])
def test_a_library_may_be_rebuilt_or_copied_over_while_it_is_loaded(project, name, how):
    options = {
        "objects": {"objects": f"a/{name}"},
        "libraries": {"libraries": name[3:11], "library_dirs": "a"},
        "path": {"extra_ldflags": [f"{project.root}/a/{name}"]},
        "environment": {"extra_ldflags": f"-La -l{name[3:11]}"},
    }[how]
    for value in (1, 2, 3):
        helper(project, f"{value}/{name}", value, soname=False)
    code = f"""
        import os, shutil, pyffiops
        plugins = []
        for value, put in ((1, shutil.copy), (2, shutil.copy), (3, os.replace), (2, shutil.copy)):
            put(f"{{value}}/{name}", "a/{name}")
            plugins.append(pyffiops.load("m", {calling(project)!r}, **{options}))
        print(*(plugin.value() for plugin in plugins))
    """
    os.mkdir("a")
    found = project.python(code, LD_LIBRARY_PATH=project.root / "a" if how == "environment" else "")
    assert found == "1 2 3 2"
