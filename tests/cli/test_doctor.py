"""`doctor`, and builds with an odd driver or toolkit."""

import os
import re
import shutil
import warnings
from pathlib import Path

import pytest

from pyffiops import load
from pyffiops.build import Plugin
from pyffiops.cli import main
from pyffiops.devices.cuda import architectures, diagnosis, survey
from pyffiops.devices.cuda.toolkit import CudaToolkit
from pyffiops.devices.gpus import GpuOptions
from pyffiops.platforms.linux.elf import ElfFile
from pyffiops.toolchains import host

KERNEL = "__global__ void idle() {} void launch() { idle<<<1, 1>>>(); }"
DRIVER = """
#include <string.h>
int cuDriverGetVersion(int *v) { *v = VERSION; return 0; }
int cuInit(unsigned flags) { return STATUS; }
int cuGetErrorString(int status, const char **text) { *text = "a mismatch"; return 0; }
int cuDeviceGetCount(int *n) { *n = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int n, int d) { strcpy(name, d ? "B" : "A"); return 0; }
int cuDeviceGetAttribute(int *v, int a, int d) { *v = a == 75 ? 8 + d : 6 - 6 * d; return 0; }
"""


@pytest.fixture
def driver(project, monkeypatch):
    """Installs a libcuda.so.1 with GPUs of compute capability 8.6 and 9.0."""

    def install(version, status=0, *flags):
        macros = (f"-DVERSION={version}", f"-DSTATUS={status}")
        source = project.write("driver.c", DRIVER)
        project.run("cc", "-shared", "-fPIC", *macros, source, *flags, "-o", "libcuda.so.1")

    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.root))
    return install


@pytest.fixture
def doctor(project, monkeypatch):
    monkeypatch.setenv("ROCM_HOME", str(project.root / "no-toolkit"))
    monkeypatch.delenv("ROCM_PATH", raising=False)
    return lambda: (main(["doctor"]), project.output())


@pytest.fixture
def toolkit(project, nvcc, monkeypatch):
    """A toolkit laid out as pip's is, of links to the real one's files, but with no libraries."""
    real = CudaToolkit(nvcc, GpuOptions(), host.find("c++"), [])
    home = project.root / "site-packages/nvidia/cu13"
    if not Path(real.root, "nvvm/bin/cicc").exists() or not Path(real.root, "bin/nvcc").exists():
        pytest.skip("needs a toolkit in NVIDIA's layout")
    for name in ("bin", "nvvm"):
        shutil.copytree(Path(real.root, name), home / name, copy_function=os.symlink)
    (home / "bin/nvcc").unlink()
    shutil.copy(Path(real.root, "bin/nvcc"), home / "bin")  # it finds the rest from its own path
    (home / "include").symlink_to(real.compiler.include_dirs[0])
    (home / "lib").mkdir()
    for name in ("CUDA_PATH", "CUDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(home))
    return home, Path(real.compiler.library_dirs[0])


def test_the_driver_is_asked_in_a_child_process(project, driver):
    driver(12040)
    assert survey.survey() == (12040, [("A", 86), ("B", 90)], "")
    assert str(project.root) not in Path("/proc/self/maps").read_text()


def test_a_driver_that_is_there_but_unusable_gives_its_reason(project, driver, no_cuda, doctor):
    project.run("cc", "-shared", project.write("gone.c", ""), "-o", "libgone.so")
    driver(12040, 0, "-L.", "-Wl,--no-as-needed", "-lgone")
    os.unlink("libgone.so")
    status, report = doctor()
    assert status == 1 and re.search("fault +NVIDIA driver +libcuda.* loaded: libgone.so", report)
    for damage, reason in (
        (lambda: project.write("libcuda.so.1", ""), "file too short"),
        (lambda: project.run("cc", "-shared", "gone.c", "-o", "libcuda.so.1"), "cuDriverGet"),
        (lambda: driver(0, 34), "a toolkit's stub"),
        (lambda: driver(12040, 803), "a mismatch (error 803)"),
    ):
        damage()
        assert reason in survey.survey().fault


@pytest.mark.parametrize(
    ("release", "archs", "verdict", "words"),
    [
        ((12, 4), "8.0+PTX", None, ""),
        ((12, 8), "8.0;9.0", None, ""),
        ((12, 8), "8.0;9.0+PTX", "warning", "its PTX cannot run here"),
        ((12, 8), "", "warning", "its PTX cannot run here"),
        ((12, 8), "8.0+PTX", "fault", "capability 9.0 has no other code"),
        ((13, 0), "8.6;9.0", "fault", "its code cannot run here"),
    ],
)
def test_what_an_older_driver_cannot_run(release, archs, verdict, words):
    found = survey.Survey(12040, [("A", 86), ("B", 90)])
    findings = list(diagnosis.of_newer_toolkit(release, architectures.parse(archs, "it"), found))
    assert [(v, words in text) for v, text in findings] == [(verdict, True)] * bool(verdict)


def test_a_build_for_the_visible_gpus_is_warm_in_the_next_process(
    project, nvcc, driver, monkeypatch
):
    monkeypatch.delenv("PYFFIOPS_CUDA_ARCH_LIST")
    driver(99000)
    code = f"""
        import os, sys
        listdir = os.listdir
        os.listdir = lambda path: ["nvidia0", "nvidiactl"] if path == "/dev" else listdir(path)
        import pyffiops
        pyffiops.load_inline("m", c={project.op_text()!r}, cuda={KERNEL!r})
        print("subprocess" in sys.modules)
    """
    assert [project.python(code) for _ in range(2)] == ["True", "False"]


def test_an_older_driver_is_named_by_the_build_and_by_doctor(project, nvcc, driver, doctor):
    driver(11010)
    complaint = r"nvcc \d+\.\d is newer than the driver, which is for CUDA 11.1"
    sources = [project.op("a.c"), project.write("a.cu", KERNEL)]
    with pytest.warns(UserWarning, match=complaint):
        load("m", sources)
    with pytest.warns(UserWarning, match=complaint):
        Plugin("m", sources).build("out")
    status, report = doctor()
    assert status == 1 and re.search(f"fault +CUDA toolkit +{complaint}", report)
    driver(99000)
    with warnings.catch_warnings(action="error"):
        load("m", sources)


def test_doctor_compiles_and_names_a_mix_of_wheels(project, toolkit, doctor):
    home, _ = toolkit
    (home / "nvvm/bin/cicc").unlink()
    project.program(home / "nvvm/bin/cicc", "echo from another release >&2; exit 1")
    for wheel in ("nvidia_cuda_nvcc-13.0.88", "nvidia_nvvm-13.5.79"):
        (home.parents[1] / f"{wheel}.dist-info").mkdir()
    status, report = doctor()
    assert status == 1 and re.search("fault +CUDA toolkit +it cannot build", report)
    assert "from another release" in report
    assert re.search(r"nvcc 13.0, nvidia-nvvm 13.5.*pip install 'cuda-toolkit\[nvcc,nvvm", report)


def test_a_toolkit_with_only_a_versioned_runtime(project, toolkit):
    home, libraries = toolkit
    runtime = min(libraries.glob("libcudart.so.*"))
    (home / "lib" / runtime.name).symlink_to(runtime)
    sources = [project.op("a.c"), project.write("a.cu", KERNEL)]
    for options in ({}, {"extra_ldflags": "-lcudart"}, {"libraries": "cudart_static"}):
        library = load("m", sources, extra_cuda_cflags="-rdc=true", **options)
        assert library.value() == 1
        assert runtime.name in ElfFile(Path(library.__file__).read_bytes()).needed


def test_doctor_gives_a_fix_for_each_lack(project, no_cuda, doctor, monkeypatch):
    monkeypatch.setenv("PYFFIOPS_PATH", str(project.root / "gone"))
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CFLAGS", "-nostdinc")
    status, report = doctor()
    assert status == 1
    for line in (
        r"ok +C compiler +(gcc|clang) \d",
        r"fault +C compiler +it cannot build a small plugin",
        r"fault +C\+\+ compiler +CXX is 'no-such-compiler'.*Correct or unset",
        r"absent +CUDA toolkit +no CUDA toolkit.*\n.*no-toolkit/bin/nvcc.*\n +Correct CUDA_HOME",
        r"NVIDIA driver +(no driver.*install|runs CUDA)",
        rf"ok +cache +{project.cache.parent}",
        r"absent +search path .*gone is no folder",
    ):
        assert re.search(line, report), report
