"""Whatever is done to the files round a build, `load` gives what a build from nothing would."""

import os
import random
import shutil
from pathlib import Path

import pytest

from pyffiops import BuildError, load

pytestmark = pytest.mark.posix


def relink(name, target):
    Path(name).unlink(missing_ok=True)
    os.symlink(target, name)


class Headers:
    """A source that includes three headers, and the places where the compiler seeks them."""

    PLACES = (".", "quote", "first", "more", "v1", "v2", "e1", "e2", "p", "late")

    def __init__(self, project, monkeypatch, draw):
        self.project, self.monkeypatch, self.draw = project, monkeypatch, draw
        self.number = 0
        for folder in (*self.PLACES, "files"):
            os.makedirs(folder, exist_ok=True)
        for name in "abc":
            project.write(f"late/{name}.h", self.text(name))
        relink("current", "v1"), relink("inherited", "e1")
        head = '#include "a.h"\n#include <b.h>\n#define NAME <c.h>\n'
        head += "#if __has_include(NAME)\n#include NAME\n#else\n#define c_value 0\n#endif\n"
        project.op(
            "main.c",
            "a_value + 1000 * b_value + 1000000LL * c_value + 1000000000LL * D",
            before=head,
        )
        self.response_file()
        flags = ["-isystem", os.path.abspath("current"), "-idirafter", "late", "-I./first/"]
        self.options = {"extra_cflags": [*flags, "@flags.txt", "-iquote", "quote"]}
        self.changes = [self.edit, self.edit, self.replace, self.remove, self.link_file]
        self.changes += [self.link_folder, self.variable, self.response_file, self.precompile]

    def text(self, name):
        self.number += 1
        return f"#define {name}_value {self.number:3}\n"

    def header(self):
        """Half of the time it is one that exists, which is more likely to be in use."""
        existing = sorted(p for f in self.PLACES for p in Path(f).glob("?.h"))
        if self.draw.random() < 0.5:
            return self.draw.choice(existing)
        return Path(self.draw.choice(self.PLACES), self.draw.choice(("a.h", "b.h", "c.h")))

    def edit(self):
        path = self.header()
        before = path.stat() if path.exists() else None
        path.write_text(self.text(path.stem))
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def replace(self):
        path = self.header()
        os.replace(self.project.write("new", self.text(path.stem)), path)

    def remove(self):
        if (path := self.header()) not in (Path("late/a.h"), Path("late/b.h")):
            path.unlink(missing_ok=True)

    def link_file(self):
        path = self.header()
        target = self.project.write(f"files/{self.number}", self.text(path.stem))
        relink(path, os.path.abspath(target))

    def link_folder(self):
        name, stem = self.draw.choice((("current", "v"), ("inherited", "e")))
        relink(name, stem + "12"[os.readlink(name).endswith("1")])

    def variable(self):
        name = self.draw.choice(("CPATH", "C_INCLUDE_PATH"))
        values = ("", os.path.abspath("inherited"), "p", "first/../p", "p:")
        self.monkeypatch.setenv(name, self.draw.choice(values))

    def response_file(self):
        self.project.write("flags.txt", self.draw.choice(("@inner.txt", "-Imore @inner.txt")))
        self.project.write("inner.txt", f"-DD={self.draw.randrange(3)}")

    def precompile(self):
        for path in Path().rglob("a.h"):
            if path.with_suffix(".h.gch").exists():
                path.with_suffix(".h.gch").unlink()
            else:
                flags = ("-O3", "-fPIC", "-std=gnu11", "-x", "c-header")
                self.project.run("cc", *flags, path, "-o", f"{path}.gch")


class Libraries:
    """A source that calls into two libraries, one of which needs a third."""

    PLACES = ("one", "two", "l1", "l2", "env")

    def __init__(self, project, monkeypatch, draw):
        self.project, self.draw, self.number = project, draw, 0
        self.stem = f"s{os.getpid()}x{id(self)}"  # which no other test has loaded
        for folder in self.PLACES:
            os.mkdir(folder)
        relink("current", "l1")
        monkeypatch.setenv("LIBRARY_PATH", os.path.abspath("env"))
        for name in "ab":
            self.archive("env", name)
        self.inner()
        self.shared("one", "given", f"{self.stem}inner() + ", "-Lone", f"-l{self.stem}inner")
        calls = [f"{self.stem}{name}()" for name in ("a", "b", "given")]
        value = f"{calls[0]} + 1000 * {calls[1]} + 1000000 * {calls[2]}"
        project.op("main.c", value, before=f"int {', '.join(calls)};")
        self.options = {
            "objects": f"one/lib{self.stem}given.so",
            "libraries": f"{self.stem}a",
            "library_dirs": ["one", "current"],
            "runtime_library_dirs": "two",
            "extra_ldflags": ["-Ltwo", "@link.txt"],
        }
        project.write("link.txt", f"-l{self.stem}b")
        self.changes = [self.archive, self.shared, self.shared, self.remove, self.link_folder]
        self.changes += [self.inner, self.given]

    def source(self, name, term=""):
        self.number += 1
        text = f"int {self.stem}inner(); int {self.stem}{name}() {{ return {term}{self.number}; }}"
        return self.project.write("part.c", text)

    def place(self):
        return self.draw.choice(self.PLACES[:-1]), self.draw.choice("ab")

    def archive(self, *place):
        folder, name = place or self.place()
        path, member = Path(folder, f"lib{self.stem}{name}.a"), f"{folder}/{name}.o"
        self.project.run("cc", "-c", "-fPIC", self.source(name), "-o", member)
        if not path.exists() or not path.read_bytes().startswith(b"!<thin>"):
            path.unlink(missing_ok=True)
            self.project.run("ar", self.draw.choice(("rcs", "rcsT")), path, member)

    def shared(self, folder=None, name=None, term="", *flags):
        folder, name = (folder, name) if folder else self.place()
        self.project.run("cc", "-shared", "-fPIC", self.source(name, term), *flags, "-o", "new")
        self.draw.choice((shutil.copyfile, os.replace))("new", f"{folder}/lib{self.stem}{name}.so")

    def inner(self):
        self.shared("one", "inner")

    def given(self):
        self.shared("one", "given", f"{self.stem}inner() + ", "-Lone", f"-l{self.stem}inner")

    def remove(self):
        found = sorted(p for f in self.PLACES[:-1] for p in Path(f).glob(f"lib{self.stem}?.*"))
        if found:
            self.draw.choice(found).unlink()

    def link_folder(self):
        relink("current", "l2" if os.readlink("current") == "l1" else "l1")


def cold(project, world, step):
    """Build with no cache. Libraries also need a process that has loaded none of them."""
    options = world.options | {"build_directory": str(project.root.parent / f"cold{step}")}
    if isinstance(world, Headers):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CCACHE_DISABLE", "1")
            return load("m", "main.c", **options).value()
    return int(
        project.python(
            f"from pyffiops import load; print(load('m', 'main.c', **{options}).value())"
        )
    )


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "steps"), [(Headers, 16), (Libraries, 7)])
def test_each_load_equals_a_cold_build(project, monkeypatch, kind, steps, seed):
    if seed % 2:
        monkeypatch.delenv("CCACHE_DISABLE")
        monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime")
    draw = random.Random(seed)
    world, done, values = kind(project, monkeypatch, draw), [], set()
    for step in range(steps):
        values.add(found := int(load("m", "main.c", **world.options).value()))
        assert found == cold(project, world, step), done
        for change in draw.choices(world.changes, k=2):
            change()
            done.append(change.__name__)
    assert len(values) > steps // 3


def test_ccache_serves_headers_that_are_named_in_two_ways_or_not_at_all(project, monkeypatch):
    project.tool("ccache")
    monkeypatch.delenv("CCACHE_DISABLE")
    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime")
    project.write("v.h", "#pragma once\n#define V 1\n"), project.write("unused/w.h", "")
    project.write("sub/w.h", '#include "../v.h"\n')
    head = '#include "sub/w.h"\n#include "v.h"\n#if 0\n#include "unused/w.h"\n#endif'
    for cache in ("one", "two"):
        load("m", project.op("a.c", "V", before=head), build_directory=cache, verbose=True)
        assert project.output().count(" -c -o ") == 1


def test_a_precompiled_header_hides_no_edit(project):
    project.write("v.h", "#define V 1\n"), project.op("a.c", "V", before='#include "v.h"')
    project.run("cc", "-O3", "-fPIC", "-std=gnu11", "-x", "c-header", "v.h", "-o", "v.h.gch")
    for value in (1, 2):
        project.write("v.h", f"#define V {value}\n")
        assert load("m", "a.c").value() == value


@pytest.mark.parametrize("source", ["a.c", "a.cu"])
def test_a_link_to_system_headers_is_followed_again(project, request, source):
    if source == "a.cu":
        request.getfixturevalue("nvcc")
    project.op(source, "V", before="#include <v.h>")
    flags = dict.fromkeys(
        ("extra_cflags", "extra_cuda_cflags"), ("-isystem", f"{project.root}/current")
    )
    for value in (1, 2):
        project.write(f"{value}/v.h", f"#define V {value}\n")
        relink("current", str(value))
        assert load("m", source, **flags).value() == value


def test_a_new_header_beside_the_source_hides_the_systems(project):
    project.op("a.c", "INT8_MAX + V", before='#define V 0\n#include "iso646.h"')
    assert load("m", "a.c").value() == 127
    project.write("iso646.h", "#undef V\n#define V 1\n")
    assert load("m", "a.c").value() == 128


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_unusual_names(project, monkeypatch, compiler):
    monkeypatch.setenv("CC", project.tool(compiler))
    project.op("a\\ b/c\\d#$.c", "V", before='#include "v.h"')
    for value in (1, 2):
        project.write("a\\ b/v.h", f"#define V {value}\n")
        assert load("m", "a\\ b/c\\d#$.c").value() == value
    with pytest.raises(BuildError, match="which cannot be found"):
        load("m", project.op("new\nline.c"))


def test_suffixes_have_any_case(project):
    names = "OPS.CPP", "B.CC", "C.C"
    sources = [project.op(name, "sizeof('a')", name[0]) for name in names]
    library = load("m", [*sources, project.write("A.H", "")])
    assert (library.O(), library.B(), library.C()) == (1, 1, 1)


@pytest.mark.parametrize("where", ["extra_cflags", "CFLAGS", "CC"])
def test_a_makefiles_mmd_does_not_hide_an_edit_in_a_system_folder(project, monkeypatch, where):
    source, flags = project.op("main.c", "V", before="#include <v.h>\n"), ["-isystem", "vendor"]
    if where == "extra_cflags":
        flags += ["-MMD", "-MP"]
    else:
        monkeypatch.setenv(where, "cc -MMD" if where == "CC" else "-MMD -MP")
    for value in (1, 2):
        project.write("vendor/v.h", f"#define V {value}\n")
        assert load("m", source, extra_cflags=flags).value() == value
