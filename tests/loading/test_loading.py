import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.building import NUMBER, compile_files, compile_text, run_python, run_tool

import pyffiops
from pyffiops import LoadError
from pyffiops.loading.description import from_records
from pyffiops.platforms import binary


def build_number(path, number, *flags, text=NUMBER, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return compile_text(path, text, f"-DNUMBER={number}", *flags, **options)


@pytest.fixture(scope="module")
def good(built):
    return build_number(built / "libgood.so", 1).read_bytes()


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def of_elf(*case):
    return pytest.param(*case, marks=pytest.mark.posix)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"INPUT(libreal.so)\n", "is a text file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"\xcf\xfa\xed\xfe" + data, "macOS"),
        (lambda data: b"!<arch>\n" + data, "static archive"),
        of_elf(lambda data: patched(data, 4, b"\1"), "32-bit"),
        of_elf(lambda data: patched(data, 18, b"\xf3\0"), "another architecture, riscv64"),
        of_elf(lambda data: patched(data, 16, b"\1"), "object file"),
        of_elf(lambda data: patched(data, 40, bytes(8)), "section headers"),
        of_elf(lambda data: data[:4096].ljust(len(data), b"\0"), "damaged"),
        (lambda data: patched(data, data.index(b"PFOR") + 8, b"\0"), "states ABI version 0"),
        (lambda data: patched(data, data.index(b"PFOR"), b"X"), "damaged"),
    ],
)
def test_each_bad_file_has_its_own_message(tmp_path, good, spoil, words):
    (tmp_path / "libbad.so").write_bytes(spoil(good))
    with pytest.raises(LoadError, match=f"libbad.so .*{words}"):
        pyffiops.register(tmp_path / "libbad.so")


def test_a_library_cut_short_anywhere_is_refused(tmp_path, good):
    for size in [*range(1, len(good), max(97, len(good) // 200)), len(good) - 1]:
        (tmp_path / "libcut.so").write_bytes(good[:size])
        with pytest.raises(LoadError, match="truncated"):
            pyffiops.register(tmp_path / "libcut.so")


@pytest.mark.posix
def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("nothing")
    cases = {"fifo": "not a regular", "link": "link to nothing", ".": "folder", "no": "not exist"}
    for name, words in cases.items():
        with pytest.raises(LoadError, match=words):
            pyffiops.register(tmp_path / name)
    with pytest.raises(TypeError, match="name or a path"):
        pyffiops.register(3)


@pytest.mark.posix
def test_dependencies(tmp_path):
    helper = compile_text(tmp_path / "libhelper.so", "int helper(void) { return 5; }", hidden=False)
    text = "int helper(void);" + NUMBER
    with pytest.raises(LoadError, match="undefined symbol: helper"):
        pyffiops.register(build_number(tmp_path / "liba.so", "helper()", text=text))
    link = (f"-L{tmp_path}", "-lhelper")
    with pytest.raises(LoadError, match="needs libhelper.so, a missing dependency"):
        pyffiops.register(build_number(tmp_path / "liba.so", "helper()", *link, text=text))
    path = build_number(tmp_path / "liba.so", "helper()", *link, "-Wl,-rpath,$ORIGIN", text=text)
    whole = helper.read_bytes()
    helper.write_bytes(whole[:5000])
    with pytest.raises(LoadError, match="libhelper.so, which .* needs, is truncated"):
        pyffiops.register(path)
    helper.write_bytes(whole)
    assert pyffiops.register(path).number() == 5
    build_number(path, "helper() + 1", *link, "-Wl,-rpath,$ORIGIN", text=text)
    assert pyffiops.register(path).number() == 6


def test_a_dependencys_table_is_not_taken_for_the_files_own(tmp_path):
    inner = build_number(tmp_path / "libinner.so", 1)
    outer = compile_text(tmp_path / "libouter.so", "int x;", "-Wl,--no-as-needed", inner)
    with pytest.raises(LoadError, match="no pyffiops_op_table of its own"):
        pyffiops.register(outer)
    outer = build_number(tmp_path / "libouter.so", 2, "-Wl,--no-as-needed", inner)
    assert pyffiops.register(outer).number() == 2


RUN = "static int run(const PfoCall *) { return 0; }"
TYPED = (
    'PFO_OP(f, "(x: T[N], n: int) -> (y: T[N])"); using pfo::Array; using In = Array<const float>;'
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('PFO_OP(f, "()"); PFO_OP(f, "()");', "op f: .*duplicate PFO_OP"),
        (RUN + 'PFO_KERNEL(f, cpu, "", run);', "op f: .*no PFO_OP declares it"),
        (RUN + 'PFO_OP(f, "()");' + 'PFO_KERNEL(f, cpu, "", run);' * 2, "duplicate kernel for cpu"),
        (RUN + 'PFO_OP(f, "(x: T[N])"); PFO_KERNEL(f, cpu, "", run);', "must bind T"),
        (RUN + 'PFO_OP(f, "(x: T[N])"); PFO_KERNEL(f, cpu, "T=float", run);', "not a dtype"),
        ('PFO_OP(f, "() -> (y: int8[_])");', "PFO_SHAPE"),
        ('PFO_OP(f, "()"); PFO_GRAD(f, g);', "PFO_GRAD names g"),
        ('PFO_OP(f, "(x: T[N])"); PFO_OP(g, "(z: T[N])"); PFO_GRAD(f, g);', "op f: .*takes z"),
        ('PFO_PLUGIN(a, "1"); PFO_PLUGIN(b, "1");', "PFO_PLUGIN more than once"),
        ('PFO_OP(__file__, "()");', "__name__"),
        ("", "declares no ops"),
        (TYPED + "static void f(In, int64_t) {} PFO_KERNELS(f, cpu, f);", "takes 2 parameters"),
        (
            TYPED + "static void f(In, double, Array<float>) {} PFO_KERNELS(f, cpu, f);",
            "takes n as double, but n: int needs int64_t",
        ),
        (
            TYPED + "static void f(In, int64_t, Array<double>) {} PFO_KERNELS(f, cpu, f);",
            "takes y as pfo::Array<float64>, .* needs pfo::Array<float32>",
        ),
        (
            TYPED + "static void f(Array<float>, int64_t, Array<float>) {} PFO_KERNELS(f, cpu, f);",
            "needs pfo::Array<const float32>",
        ),
    ],
)
def test_a_faulty_declaration_is_reported_at_register(tmp_path, text, words):
    header = "#include <pyffiops.hpp>\n" if "pfo::" in text else "#include <pyffiops.h>\n"
    path = compile_text(tmp_path / "libf.so", header + text, suffix=".cpp")
    with pytest.raises(LoadError, match=words):
        pyffiops.register(path)


def test_a_template_merged_across_devices_is_refused(tmp_path):
    kernel = "#include <pyffiops.hpp>\ntemplate <class T> void f(pfo::Array<const T>) {}\n"
    (tmp_path / "a.cpp").write_text(
        kernel + 'PFO_OP(f, "(x: T[N])"); PFO_KERNELS(f, cpu, f<float>);'
    )
    (tmp_path / "b.cpp").write_text(kernel + "PFO_KERNELS(f, cuda, f<float>);")
    with pytest.raises(LoadError, match="both cpu and cuda.*static"):
        pyffiops.register(
            compile_files(tmp_path / "libf.so", tmp_path / "a.cpp", tmp_path / "b.cpp")
        )


def test_the_number_of_ops_is_limited():
    def records(count):
        return b"".join(b"PFOR\x18\0\0\0\1\0\2\0o%06d\0()\0\0" % i for i in range(count))

    assert len(from_records(records(65536), "libmany.so").ops) == 65536
    with pytest.raises(LoadError, match="more than 65536 ops"):
        from_records(records(65537), "libmany.so")


def test_a_relink_gives_the_new_code_and_old_ops_keep_working(tmp_path):
    path, libraries = tmp_path / "libagain.so", []
    for number in range(6):
        libraries.append(pyffiops.register(build_number(path, number)))
        assert pyffiops.register(str(path)) is libraries[-1] is pyffiops.ops.again
    assert [library.number() for library in libraries] == list(range(6))
    os.utime(path, (1, 1))
    assert pyffiops.register(path) is libraries[-1]
    build_number(tmp_path / "other/libagain.so", 9).replace(path)
    assert pyffiops.register(path).number() == 9


@pytest.mark.posix
def test_a_file_overwritten_in_place_is_refused_and_nothing_crashes(tmp_path):
    paths = [build_number(tmp_path / f"lib{number}.so", number) for number in (1, 2)]
    printed = run_python(
        """
        import shutil
        old = pyffiops.register(sys.argv[1])
        shutil.copyfile(sys.argv[2], sys.argv[1])
        try:
            pyffiops.register(sys.argv[1])
        except pyffiops.LoadError as error:
            print("overwritten in place" in str(error))
        os.truncate(sys.argv[1], 0)
        print(old.number())
        """,
        *paths,
    )
    assert printed.split() == ["True", "1"]


@pytest.mark.posix
def test_plugins_with_the_same_symbols_never_call_into_each_other(tmp_path):
    def build(name, text, number, *flags):
        text += NUMBER.replace("NUMBER", "value(0)")
        return build_number(tmp_path / name, number, *flags, text=text, suffix=".cpp", hidden=False)

    weak = "inline int value(int) { return NUMBER; }"
    assert [pyffiops.register(build(f"lib{n}.so", weak, n)).number() for n in (1, 2)] == [1, 2]
    unique = "inline constexpr int numbers[] = {NUMBER, 0};"
    unique += "static int value(volatile int i) { return numbers[i]; }"
    assert pyffiops.register(build("libu.so", unique, 3)).number() == 3
    for name in ("libu.so", "libv.so"):
        with pytest.raises(LoadError, match="GNU unique symbol numbers.*-fvisibility=hidden"):
            pyffiops.register(build(name, unique, 4))
    assert pyffiops.register(build("libu.so", unique, 5, "-fvisibility=hidden")).number() == 5
    clash = "int nice(int i) { return NUMBER + i; }" + NUMBER.replace("NUMBER", "nice(0)")
    with pytest.raises(LoadError, match="defines nice, but so does a library already"):
        pyffiops.register(build_number(tmp_path / "libc.so", 6, text=clash, hidden=False))


def test_describe_and_inspect_run_none_of_the_librarys_code(tmp_path):
    text = "#include <stdlib.h>\n__attribute__((constructor)) static void f(void) { abort(); }"
    text += NUMBER + 'PFO_PLUGIN(bomb, "2.1"); PFO_RANDOM(number);'
    path = build_number(tmp_path / "libx.so", 1, text=text)
    description = pyffiops.describe(path)
    assert (description.name, description.version, list(description.ops)) == (
        "bomb",
        "2.1",
        ["number"],
    )
    command = (sys.executable, "-m", "pyffiops", "inspect")
    assert "number() -> (n: int64[()])\n    cpu" in run_tool(*command, path)
    (op,) = json.loads(run_tool(*command, path, "--json"))["ops"]
    assert (op["kernels"], op["traits"]) == ([{"device": "cpu", "dtypes": {}}], ["random"])
    failed = subprocess.run([*command, tmp_path / "libx.c"], capture_output=True, text=True)
    assert (failed.returncode, failed.stderr.count("\n"), failed.stdout) == (1, 1, "")


@pytest.mark.posix
def test_loading_leaves_the_process_as_it_found_it(tmp_path):
    fast = build_number(
        tmp_path / "libfast.so", 1, run_tool("gcc", "-print-file-name=crtfastmath.o").strip()
    )
    printed = run_python(
        """
        def state():
            status = open("/proc/self/status").read().splitlines()
            lines = [line for line in status if line.startswith(("SigCgt", "SigIgn", "Threads"))]
            return lines, os.listdir("/proc/self/fd"), dict(os.environ), float(sys.argv[2]) / 2 > 0
        before = state()
        pyffiops.register(sys.argv[1]).number(), pyffiops.register("libquant.so")
        heavy = {"torch", "jax", "cupy", "pycparser", "setuptools", "subprocess", "pyffiops.build"}
        has_driver = "libcuda" in open("/proc/self/maps").read()
        print(state() == before, heavy & set(sys.modules), has_driver)
        """,
        fast,
        "1e-310",
    )
    assert printed == "True set() False"
    with pytest.raises(LoadError, match="noexecstack"):
        pyffiops.register(build_number(tmp_path / "libstack.so", 1, "-Wl,-z,execstack"))


def test_where_names_are_sought(tmp_path, monkeypatch):
    here, on_path, site = (tmp_path / name for name in ("here é", "on path", "site"))
    thing = f"libthing{binary.LIBRARY_SUFFIX}"
    build_number(here / thing, 1)
    build_number(on_path / thing, 2)
    build_number(site / f"mypkg/libscale{binary.ABI3_SUFFIX}", 3)
    (site / "mypkg/__init__.py").write_text("raise SystemExit('imported')")
    (site / "mypkg-1.dist-info").mkdir()
    (site / "mypkg-1.dist-info/entry_points.txt").write_text(
        "[pyffiops.plugins]\nthing = mypkg.libscale\n"
    )
    monkeypatch.chdir(here)
    monkeypatch.syspath_prepend(here)
    monkeypatch.setenv("PYFFIOPS_PATH", os.pathsep)
    with pytest.raises(LoadError, match=f"give './{thing}'"):
        pyffiops.register("thing")
    monkeypatch.syspath_prepend(site)
    assert pyffiops.register("thing").number() == pyffiops.register("mypkg.libscale").number() == 3
    monkeypatch.setenv("PYFFIOPS_PATH", f"{tmp_path}/nowhere{os.pathsep}{on_path}")
    assert pyffiops.register("thing").number() == 2
    for spelling in (thing, f"./{thing}", Path(thing)):
        assert pyffiops.register(spelling).number() == 1
    shutil.move(here / thing, tmp_path)
    assert pyffiops.register("libthing.so").number() == 2
    with pytest.raises(AttributeError, match="no plugin named 'missing'"):
        pyffiops.ops.missing  # noqa: B018
