"""`load` and `load_inline`: what is built, and when it is built again."""

import os
import subprocess
import sys
import time

import pytest

import pyffiops
from pyffiops import BuildError, load, load_inline
from pyffiops.build import runner
from pyffiops.platforms import binary, system


def test_c_cpp_and_assembler_make_one_plugin(project):
    project.op(
        "a.c", "from_cpp() + in_assembler", before="int from_cpp(void); extern int in_assembler;"
    )
    project.write(
        "b.cpp", '#include <string>\nextern "C" int from_cpp() { return std::stoi("40"); }'
    )
    hidden = "#ifdef __ELF__\n.hidden in_assembler\n#endif"
    project.write("c.S", f".data\n.globl in_assembler\n{hidden}\nin_assembler: .long 2\n")
    library = load("library_ops", ["a.c", "b.cpp", "c.S"], extra_cflags=["-std=c++20", "-Werror"])
    assert library.value() == 42
    assert library.__name__.endswith("library_ops")


def test_inline_text_gets_the_header_and_an_unchanged_call_the_same_library(project):
    text = project.op_text("7").partition("\n")[2]
    first = load_inline("inline", c=text)
    assert first.value() == 7
    assert load_inline("inline", c=text) is first
    assert load_inline("inline", c=text.replace("= 7", "= 8")).value() == 8
    assert first.value() == 7


def test_one_changed_file_costs_one_compile_and_one_link(project):
    sources = [project.op(f"f{n}.c", str(n), f"op{n}") for n in range(20)]
    load("many", sources)
    project.op("f7.c", "700", "op7")
    library = load("many", sources, verbose=True)
    lines = project.output().splitlines()
    assert [" -c " in line for line in lines if not line.startswith("pyffiops:")] == [True, False]
    assert f"pyffiops: building f7.c: {project.root / 'f7.c'} changed" in lines
    assert (library.op7(), library.op8()) == (700, 8)


def test_a_nested_header_edit_is_seen_even_with_its_size_and_time_restored(project, monkeypatch):
    monkeypatch.setattr("pyffiops.build.cache.snapshots._SETTLED_NS", 0)  # so stamps are trusted
    project.write("inc/outer.h", '#include "inner.h"\n')
    project.write("inc/inner.h", "#define V 1\n")
    project.op("a.c", "V", before="#include <outer.h>")
    assert load("m", "a.c", extra_include_paths="inc").value() == 1
    before = os.stat("inc/inner.h")
    project.write("inc/inner.h", "#define V 2\n")
    os.utime("inc/inner.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load("m", "a.c", extra_include_paths="inc").value() == 2


def test_touching_a_file_or_undoing_an_edit_builds_nothing(project):
    load("m", project.op("a.c", "1"))
    load("m", project.op("a.c", "2"))
    assert load("m", project.op("a.c", "1"), verbose=True).value() == 1
    assert project.rebuilt() == {}


@pytest.mark.parametrize("ccache", [False, True])
@pytest.mark.parametrize("hiding", ["v.h", "first/v.h"])
def test_a_new_header_that_hides_another_is_seen(project, monkeypatch, hiding, ccache):
    if ccache:
        project.tool("ccache")
        monkeypatch.delenv("CCACHE_DISABLE")
        monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime")
    project.write("first/other.h", "")
    project.write("second/v.h", "#define V 1\n")
    project.op("a.c", "V", before='#include "v.h"')
    assert load("m", "a.c", extra_include_paths=["first", "second"]).value() == 1
    project.write(hiding, "#define V 2\n")
    assert load("m", "a.c", extra_include_paths=["first", "second"]).value() == 2


def test_flags_from_every_origin_are_in_the_key(project, monkeypatch):
    project.op("a.c", "V")
    assert load("m", "a.c", extra_cflags="-O1 -DV=1").value() == 1
    assert load("m", "a.c", define_macros={"V": 2}, verbose=True).value() == 2
    assert project.rebuilt()["a.c"] == "its flags changed"
    for value in (3, 4):
        monkeypatch.setenv("CFLAGS", f"-DV={value}")
        assert load("m", "a.c").value() == value
    monkeypatch.delenv("CFLAGS")
    for value in (5, 6):
        project.write("flags.txt", f"-DV={value}\n")
        assert load("m", "a.c", extra_cflags=["@flags.txt"]).value() == value


def test_a_relative_flag_means_another_folder_after_chdir(project, monkeypatch):
    source = project.root / project.op("a.c", "V", before="#include <v.h>")
    for value in (1, 2):
        project.write(f"{value}/inc/v.h", f"#define V {value}\n")
        monkeypatch.chdir(project.root / str(value))
        assert load("m", source, extra_cflags=["-Iinc"]).value() == value


def test_an_upgraded_compiler_builds_again(project, monkeypatch):
    project.op("a.c", "V")
    for value in (1, 20):
        monkeypatch.setenv("CC", project.program("mycc", f'exec cc -DV={value} "$@"'))
        assert load("m", "a.c", verbose=True).value() == value
    assert project.rebuilt()["a.c"] == "the compiler changed"


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_changed_static_library_is_linked_again(project, linker):
    project.tool(f"ld.{linker}")
    project.op("a.c", "dep()", before="int dep(void);")
    for value in (1, 2):
        project.run(
            "cc", "-c", "-fPIC", project.write("dep.c", f"int dep(void) {{ return {value}; }}")
        )
        project.run("ar", "rcs", "libdep.a", "dep.o")
        options = {"libraries": "dep", "library_dirs": ".", "extra_ldflags": f"-fuse-ld={linker}"}
        assert load("m", "a.c", **options).value() == value


def test_clang_builds_too_and_c_needs_no_cxx_compiler(project, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CC", project.tool("clang"))
    assert load("m", project.op("a.c", "__clang_major__")).value() > 3


def test_a_file_edited_during_its_compilation_is_compiled_again(project, monkeypatch):
    project.write("v.h", "#define V 1\n")
    script = """
        cc "$@" || exit
        case " $* " in *" -c "*) grep -q 2 v.h || echo "#define V 2" > v.h;; esac
    """
    monkeypatch.setenv("CC", project.program("mycc", script))
    assert load("m", project.op("a.c", "V", before='#include "v.h"')).value() == 2


def test_awkward_paths_and_equal_file_names(project, monkeypatch):
    odd = "sp ace,$(x) #é'"
    monkeypatch.setenv("PYFFIOPS_CACHE_DIR", str(project.root / odd / "cache"))
    project.write(f"{odd}/inc/v v.h", "#define V 1\n")
    sources = [
        project.op(f"{odd}/a/op.c", "V", "first", before="#include <v v.h>"),
        project.op(f"{odd}/b/op.c", "2", "second"),
        project.op(f"{odd}/a/op.cpp", "3", "third"),
    ]
    library = load("m", sources, extra_include_paths=f"{odd}/inc")
    assert (library.first(), library.second(), library.third()) == (1, 2, 3)
    project.write(f"{odd}/inc/v v.h", "#define V 9\n")
    assert load("m", sources, extra_include_paths=f"{odd}/inc").first() == 9


def test_only_the_table_is_exported_and_a_reload_gets_new_constants(project):
    for value in (1, 2):
        table = f'__attribute__((visibility("default"))) inline int table[] = {{{value}}};'
        library = load("m", project.op("a.cpp", "table[0]", before=table))
        assert library.value() == value
    with open(library.__file__, "rb") as file:
        assert binary.read_object(file.read(), "m", ()).defined == {"pyffiops_op_table"}


def test_openmp_reaches_the_link_and_fast_math_does_not(project):
    project.op("a.c", "omp_get_max_threads()", before="#include <omp.h>")
    assert load("m", "a.c", extra_cflags=["-fopenmp", "-ffast-math"]).value() >= 1
    assert sys.float_info.min / float(len("ab")) > 0


def test_ccache_is_used_and_a_broken_one_is_skipped(project, monkeypatch):
    project.tool("ccache")
    monkeypatch.delenv("CCACHE_DISABLE")
    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime")
    project.op("a.c", "5")
    for folder in ("one", "two"):
        assert load("m", "a.c", build_directory=folder).value() == 5
    assert "direct_cache_hit\t1" in project.run("ccache", "--print-stats").stdout
    monkeypatch.setenv("CCACHE_DIR", str(project.root / "a.c" / "not a folder"))
    assert load("m", "a.c", build_directory="three").value() == 5


def test_an_error_has_the_compilers_words_and_the_command(project):
    with pytest.raises(BuildError, match=r"(?s)compiling a.c.*'nonsense' undeclared.*was: .*-O3"):
        load("m", project.op("a.c", "nonsense"))
    assert load("m", project.op("a.c", "1")).value() == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("int f(void) { return 0; }", "declares no ops"),
        ("#include <torch/extension.h>", "uses no framework's headers"),
        ("#include <pyffiops.h>\nint g(void);\nint f(void) { return g(); }", "Nothing defines g"),
    ],
)
def test_common_mistakes_are_explained(project, text, complaint):
    with pytest.raises(BuildError, match=complaint):
        load_inline("m", c=text)


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        ({"name": "../up"}, ValueError, "cannot name a plugin"),
        ({"sources": ["gone.c"]}, BuildError, "gone.c is missing"),
        ({"sources": ["a.rs"]}, BuildError, "no known kind"),
        ({"sources": []}, BuildError, "nothing to build"),
        ({"sources": [3]}, TypeError, "strings or paths"),
        ({"extra_link_args": []}, TypeError, "Use extra_ldflags"),
        ({"define_macros": ["A"]}, TypeError, "pairs"),
        ({"define_macros": {"A": "1\n#error"}}, ValueError, "one line"),
        ({"with_cuda": "no"}, TypeError, "True, False or None"),
        ({"libraries": ["no_such_library"]}, BuildError, "library_dirs"),
        ({"build_directory": "a.c"}, BuildError, "cannot be written"),
    ],
)
def test_bad_arguments_are_named(project, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        load(**{"name": "m", "sources": [project.op("a.c")], **arguments})


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CC", "no-such-cc"),
        ("MAX_JOBS", "0"),
        ("PYFFIOPS_CACHE_SIZE", "big"),
        ("PYFFIOPS_CUDA", "2"),
    ],
)
def test_bad_variables_are_named(project, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match=f"{variable} is '{value}'"):
        load("m", project.op("a.c"))


def test_jobs_are_limited_by_max_jobs_and_by_memory(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "6")
    for gib, on_host, on_gpu in ((64, 6, 6), (4, 4, 2), (0, 1, 1)):
        monkeypatch.setattr(system, "available_memory", lambda gib=gib: gib << 30)
        assert (runner.job_limit(is_gpu=False), runner.job_limit(is_gpu=True)) == (on_host, on_gpu)


@pytest.mark.posix
def test_compilers_run_together_and_one_killed_for_memory_is_tried_alone(project, monkeypatch):
    script = """
        case " $* " in *" -c "*)
            mkdir busy 2>/dev/null || { touch killed; kill -9 $$; }
            while [ ! -e killed ]; do sleep 0.02; done
            trap "rmdir busy" EXIT;;
        esac
        cc "$@"
    """
    monkeypatch.setenv("CC", project.program("mycc", script))
    monkeypatch.setenv("MAX_JOBS", "2")
    monkeypatch.setattr(system, "available_memory", lambda: 8 << 30)
    library = load("m", [project.op("a.c", "1", "a"), project.op("b.c", "2", "b")], verbose=True)
    assert library.a() + library.b() == 3
    assert "ran out of memory, and will run alone" in project.output()


def test_the_first_error_stops_the_other_compilers(project, monkeypatch):
    script = 'case "$*" in *slow.c*) sleep 60; touch finished;; esac; exec cc "$@"'
    monkeypatch.setenv("CC", project.program("mycc", script))
    monkeypatch.setenv("MAX_JOBS", "2")
    monkeypatch.setattr(system, "available_memory", lambda: 8 << 30)
    with pytest.raises(BuildError, match="bad.c"):
        load("m", [project.op("slow.c"), project.op("bad.c", "nonsense")])
    assert not os.path.exists("finished")


@pytest.mark.posix
def test_an_interrupt_stops_the_compiler_and_leaves_no_scratch(project):
    script = (
        'case " $* " in *" -c "*) kill -INT $PPID; sleep 60; touch finished;; esac; exec cc "$@"'
    )
    code = """
        import pyffiops, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            pyffiops.load("m", "a.c")
        except KeyboardInterrupt:
            print("interrupted")
    """
    project.op("a.c")
    assert project.python(code, CC=project.program("mycc", script)) == "interrupted"
    assert not os.path.exists("finished") and not list(project.cache.glob("scratch.*"))


def test_an_atexit_handler_can_build(project):
    project.op("a.c", "7"), project.op("b.c", op="other")
    code = """
        import atexit, pyffiops, threading
        atexit.register(lambda: print(pyffiops.load("m", ["a.c", "b.c"]).value()))
    """
    assert project.python(code) == "7"


@pytest.mark.posix
def test_a_long_build_shows_progress_only_on_a_terminal(project):
    compiler = project.program("mycc", 'case " $* " in *" -c "*) sleep 1.5;; esac; exec cc "$@"')
    code = "import pyffiops, sys; pyffiops.load('m', 'a.c', build_directory=sys.argv[1])"
    project.op("a.c")
    screen, terminal = os.openpty()
    shown, piped = (
        subprocess.Popen(
            [sys.executable, "-c", code, str(stream)],
            stderr=stream,
            env={**os.environ, "CC": compiler},
        )
        for stream in (terminal, subprocess.PIPE)
    )
    assert (piped.communicate()[1], shown.wait()) == (b"", 0)
    time.sleep(0.05)
    text = os.read(screen, 65536).decode()
    os.close(screen), os.close(terminal)
    assert "building m" in text and "0/1 done; a.c" in text and text.endswith("\r\x1b[K")


def test_the_builder_imports_without_the_native_core(project):
    code = """
        import sys
        sys.modules["pyffiops._core"] = None
        from pyffiops.build import CUDAExtension, Plugin, setup
        print(Plugin("m", "a.c").build(".").name)
    """
    project.op("a.c")
    assert project.python(code) == f"libm{binary.LIBRARY_SUFFIX}"
    assert list(pyffiops.describe(f"./libm{binary.LIBRARY_SUFFIX}").ops) == ["value"]
