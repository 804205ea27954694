"""A package with a plugin, an object and two shared libraries."""

from pyffiops.platforms import binary

SO = binary.LIBRARY_SUFFIX
PYPROJECT = """
[build-system]
requires = ["setuptools", "pyffiops"]
build-backend = "setuptools.build_meta"
[project]
name = "mypkg"
version = "1.0"
[project.entry-points."pyffiops.plugins"]
mine = "mypkg.libmine"
[tool.setuptools]
package-dir = { "" = "src" }
packages = ["mypkg"]
"""
SCRIPT = f"""
from pathlib import Path
from pyffiops.build import Plugin

ffibuilder = Plugin(
    "mypkg.libmine",
    sources=[Path("csrc/a.c").resolve(), "csrc/b.c", *Path("csrc").glob("*.cu")],
    objects=["vendor/old.o", "vendor/libdep{SO}"],
    extra_include_paths=["include"],
    libraries=["found"],
    library_dirs=["vendor"],
).ffibuilder()
"""
CALL = "import pyffiops; print(pyffiops.register('mine').value())"


def write_package(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write(
        "setup.py", "import setuptools\nsetuptools.setup(cffi_modules='build_cffi.py:ffibuilder')"
    )
    project.write("build_cffi.py", SCRIPT)
    project.write("src/mypkg/__init__.py", "")
    project.write("include/deep/v.h", '#include "../../tables/v.def"\n')
    project.write("tables/v.def", "#define V 1000\n")
    head = "#include <assert.h>\n#include <deep/v.h>\nint old(void), dep(void), found(void);"
    project.op("csrc/a.c", "(assert(c), V + old() + dep() + found())", before=head)
    project.op("csrc/b.c", "2", "other")
    for name, value, output, flag in (
        ("old", 100, "old.o", "-c"),
        ("dep", 20, f"libdep{SO}", "-shared"),
        ("found", 3, f"libfound{SO}", "-shared"),
    ):
        source = project.write(f"{name}.c", f"int {name}(void) {{ return {value}; }}")
        debug = ["-g"] * (flag == "-c")
        project.run(
            "cc", flag, *debug, "-fPIC", source, "-o", project.write(f"vendor/{output}", "")
        )


def backend(project, hook, **keywords):
    """Call one of setuptools' build hooks as pip would, and return the file made and the log."""
    code = f"import setuptools.build_meta as b; print(b.{hook}({str(project.root / 'dist')!r}))"
    log = project.python(code, **keywords)
    return project.root / "dist" / log.splitlines()[-1], log
