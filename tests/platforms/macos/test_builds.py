"""Plugins from pyffiops' builder."""

import pytest
from support.building import NUMBER

import pyffiops
from pyffiops.platforms.macos import dependencies, macho, signing

CALLER = "int helper(void);\n" + NUMBER.replace("NUMBER", "helper()")
HELPER = "int helper(void) { return 7; }\n"
# `load` up to where it would register the library.
IN_CACHE = """
from pyffiops.build import options, pipeline, recipe
from pyffiops.build.cache import requests, store
files, cache = recipe.sort_files(options.paths("", {files})), store.Store()
made = recipe.Recipe("ops", *files, options.read({settings}))
print(cache.path(pipeline.build_request(made, cache, requests.key_for(made))["output"]))
"""


def read(path):
    with open(path, "rb") as file:
        return macho.MachOFile(file.read(), str(path))


def test_a_plugin_exports_its_table_alone_and_names_no_folder(mac):
    public = mac.write("helper.c", '__attribute__((visibility("default"))) ' + HELPER)
    mac.pyffiops("build", mac.write("ops.c", CALLER), public, "-o", "libops.dylib")
    assert mac.exports("libops.dylib") == ["_pyffiops_op_table"]
    assert mac.field("libops.dylib", "LC_ID_DYLIB", "name") == ["@loader_path/libops.dylib"]
    assert "def number(" in mac.pyffiops("stubs", "libops.dylib")
    assert "number() -> (n: int64[()])" in mac.pyffiops("inspect", "libops.dylib")
    mac.pyffiops("build", "ops.c", public, "-o", "libops.dylib", MACOSX_DEPLOYMENT_TARGET="14")
    assert mac.field("libops.dylib", "LC_BUILD_VERSION", "minos") == ["14.0"]


def test_ops_in_a_universal_archive_are_kept_under_lto(mac):
    mac.write("ops.c", CALLER)
    for arch in ("x86_64", "arm64"):
        mac.clang(f"an_object_for_{arch}.o", "-arch", arch, "-c", "ops.c")
        mac.run("ar", "rcs", f"{arch}.a", f"an_object_for_{arch}.o")
    mac.run("lipo", "-create", "x86_64.a", "arm64.a", "-output", "libboth.a")
    helper = mac.write("helper.c", HELPER)
    mac.pyffiops("build", helper, "libboth.a", "-o", "libops.dylib", CFLAGS="-flto")
    assert list(pyffiops.describe(mac.folder / "libops.dylib").ops) == ["number"]
    said = mac.pyffiops("build", helper, "x86_64.a", "-o", "libops.dylib", fails=True)
    assert "x86_64.a(an_object_for_x86_64.o) was not built for arm64, only for x86_64" in said
    with pytest.raises(pyffiops.LoadError, match="is a static archive"):
        pyffiops.describe(mac.folder / "libboth.a")


def test_the_linkers_complaints_are_explained(mac):
    helper, ops = mac.write("helper.cpp", HELPER), mac.write("ops.c", CALLER)
    said = mac.pyffiops("build", ops, helper, "-o", "libops.dylib", fails=True)
    assert "defines helper as a C++ function" in said
    said = mac.pyffiops("build", ops, "-o", "libops.dylib", fails=True, LDFLAGS="-lnothing")
    assert "name its folder in library_dirs" in said
    said = mac.pyffiops("build", mac.write("helper.c", HELPER), "-o", "libops.dylib", fails=True)
    assert "declares no ops" in said
    mac.run("/usr/bin/cc", "-c", "helper.c", PATH="/usr/bin")
    said = mac.pyffiops("build", ops, "helper.o", "-o", "libops.dylib", fails=True)
    assert "helper.o was built for another system, Linux. Rebuild it for macOS." in said


def test_a_copy_beside_the_plugin_is_signed_and_leaves_the_original(mac):
    original = mac.clang("libhelper.dylib", mac.write("helper.c", HELPER), "-shared").read_bytes()
    arguments = ("build", mac.write("ops.c", CALLER), "libhelper.dylib", "-o", "libops.dylib")
    said = mac.pyffiops(*arguments, fails=True, INSTALL_NAME_TOOL="absent")
    assert "xcode-select --install" in said
    mac.pyffiops(*arguments)
    (copy,) = mac.folder.glob("libhelper-*.dylib")
    assert mac.needed("libops.dylib") == [f"@loader_path/{copy.name}"]
    assert (mac.folder / "libhelper.dylib").read_bytes() == original
    plugin = read(mac.folder / "libops.dylib")
    signing.check(plugin)
    assert [path for _, path, _ in dependencies.find(plugin)] == [str(copy)]


@pytest.mark.parametrize("install_name", ["libhelper.dylib", "@rpath/libhelper.dylib"])
def test_load_finds_libraries_where_they_are(mac, install_name):
    flags = ("-shared", "-install_name", install_name)
    helper = mac.clang("libhelper.dylib", mac.write("helper.c", HELPER), *flags)
    mac.write("ops.c", CALLER)
    own = mac.python(IN_CACHE.format(files=["ops.c", "libhelper.dylib"], settings={})).strip()
    assert mac.needed(own) == [str(helper)]
    signing.check(read(own))
    settings = {"libraries": ["helper"], "library_dirs": ["."]}
    settings["runtime_library_dirs"] = ["$ORIGIN/lib", "@loader_path/lib/"]
    shared = mac.python(IN_CACHE.format(files=["ops.c"], settings=settings)).strip()
    assert mac.needed(shared) == [install_name if "@" in install_name else str(helper)]
    assert mac.field(shared, "LC_RPATH", "path") == ["@loader_path/lib", str(mac.folder)]
    assert [path for _, path, _ in dependencies.find(read(shared))] == [str(helper)]


def test_a_wrapped_function_gets_a_shim(mac):
    mac.write("twice.c", "void twice(const float *x, float *y) { *y = 2 * *x; }\n")
    mac.clang("twice.o", "-c", "twice.c")
    mac.python(
        "from pyffiops.build import Plugin\n"
        "plugin = Plugin('libwrapped', objects=['twice.o'])\n"
        "plugin.cdef('void twice(const float *x, float *y); double j0(double);')\n"
        "plugin.op('twice', '(x: float32[1]) -> (y: float32[1])', cpu='twice(x, y)')\n"
        "plugin.op('j0', '(x: float64[*S]) -> (y: float64[*S])', each='j0(x)')\n"
        "plugin.build()"
    )
    assert sorted(pyffiops.describe(mac.folder / "libwrapped.dylib").ops) == ["j0", "twice"]
