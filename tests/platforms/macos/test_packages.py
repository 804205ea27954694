"""Wheels of plugins."""

import shutil

import pytest
from support.building import NUMBER
from support.pages import ROOT

import pyffiops
from pyffiops.platforms.macos import macho, signing

BOTH = "-arch arm64 -arch x86_64"


def package(mac, settings=""):
    mac.write("p/ops.c", "int helper(void);\n" + NUMBER.replace("NUMBER", "helper()"))
    mac.write("p/helper.c", "int helper(void) { return 7; } /* .incbin has it preprocessed */\n")
    mac.write("p/pkg/__init__.py", "")
    script = (
        f"from pyffiops.build import Plugin\nffi = Plugin('pkg.libops', {settings}).ffibuilder()"
    )
    mac.write("p/build.py", script)
    setup = "setup(name='pkg', version='1', packages=['pkg'], cffi_modules=['build.py:ffi'])"
    mac.write("p/setup.py", f"from setuptools import setup\n{setup}")
    return "./p"


def test_an_example_builds_for_the_deployment_target(mac):
    project = shutil.copytree(ROOT / "examples/searching", mac.folder / "searching")
    name, folder = mac.wheel(project, MACOSX_DEPLOYMENT_TARGET="13.3", CXXFLAGS="-O0")
    assert name.endswith("-cp311-abi3-macosx_13_0_arm64.whl")
    path = folder / "searching/libsearching.abi3.so"
    assert mac.field(path, "LC_BUILD_VERSION", "minos") == ["13.3"]
    assert mac.exports(path) == ["_PyInit_libsearching", "_pyffiops_op_table"]
    assert {"nms", "unique"} <= pyffiops.describe(path).ops.keys()
    assert "def nms(" in (folder / "searching/libsearching.pyi").read_text()
    assert str(mac.folder).encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("environment", "tag", "architectures"),
    [
        ({"ARCHFLAGS": BOTH}, "macosx_11_0_universal2", ["arm64", "x86_64"]),
        (  # python.org's Python, building for one processor
            {
                "_PYTHON_HOST_PLATFORM": "macosx-10.9-universal2",
                "ARCHFLAGS": "-arch x86_64",
                "MACOSX_DEPLOYMENT_TARGET": "10.15",
            },
            "macosx_10_15_x86_64",
            ["x86_64"],
        ),
    ],
)
def test_the_tag_names_the_processors_that_were_built_for(mac, environment, tag, architectures):
    name, folder = mac.wheel(package(mac, "sources=['ops.c', 'helper.c']"), **environment)
    assert name == f"pkg-1-cp311-abi3-{tag}.whl"
    assert mac.architectures(folder / "pkg/libops.abi3.so") == architectures


def test_a_wheel_carries_its_libraries_and_needs_the_macos_that_they_do(mac):
    project = package(mac, "sources=['ops.c'], objects=['libhelper.dylib']")
    inner = mac.write("p/inner.c", "int inner(void) { return 7; }\n")
    mac.write("p/helper.c", "int inner(void);\nint helper(void) { return inner(); }\n")
    newer = ("-shared", "-mmacosx-version-min=12.0")
    mac.clang("p/libinner.dylib", inner, *newer, "-install_name", mac.folder / "p/libinner.dylib")
    mac.clang("p/libhelper.dylib", "p/helper.c", "p/libinner.dylib", *newer)
    name, folder = mac.wheel(project)
    assert name.endswith("macosx_12_0_arm64.whl")
    plugin, copies = folder / "pkg/libops.abi3.so", folder / "pkg/libops.libs"
    assert mac.needed(plugin) == [
        f"@loader_path/libops.libs/lib{n}.dylib" for n in ("helper", "inner")
    ]
    assert mac.needed(copies / "libhelper.dylib") == ["@loader_path/libinner.dylib"]
    for path in (plugin, copies / "libhelper.dylib", copies / "libinner.dylib"):
        assert str(mac.folder).encode() not in path.read_bytes()
        signing.check(macho.MachOFile(path.read_bytes()))
