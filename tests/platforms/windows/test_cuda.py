"""NVIDIA's own nvcc.exe, as far as it goes without MSVC, and a stand-in for the driver."""

import os
import shutil
import sys
import winreg
from pathlib import Path

import pytest
from platforms.windows import studio
from support.building import PLUGINS

import pyffiops
from pyffiops import BuildError, load
from pyffiops.build import Plugin, options
from pyffiops.build.commands import Commands, Source
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices import gpus
from pyffiops.devices.cuda import GPU, survey
from pyffiops.toolchains import host, visual_studio

HOME = Path(sys.prefix, "Lib/site-packages/nvidia/cu13")
DRIVER = (
    "int cuInit(int flags) { return 100; } int cuDriverGetVersion(int *v) { return *v = 12040, 0; }"
)


@pytest.fixture
def toolchain(msvc):
    found = Toolchain(options.read({"cuda_archs": "8.0"}))
    found.consider(GPU, ["a.cu"])
    return found


def test_pips_toolkit_is_found_and_takes_the_commands(project, toolchain, msvc):
    nvcc = toolchain.toolkits["cuda"].compiler
    assert nvcc.command == (str(HOME / "bin/nvcc.exe"),) and nvcc.version == (13, 0)
    assert (nvcc.include_dirs[0], nvcc.library_dirs[0]) == (
        str(HOME / "include"),
        str(HOME / "lib/x64"),
    )
    path = str(PLUGINS / "gpu.cu")
    command = Commands(toolchain, []).compile(Source(path, "cuda", path), str)
    command += [path, "-MF", "a.d", "-MT", "object", "-MD", "-c", "-o", "a.obj", "--dryrun"]
    plan = host.ask(command, toolchain.host("c++").environment)
    last = plan.strip().splitlines()[-1]
    assert all(word in last.split() for word in ("cl.exe", "/MD", "/EHsc-", "/Zc:preprocessor"))
    assert "-fPIC" not in plan and "sm_80" in plan and "/Zc:__cplusplus" not in plan


def test_a_visual_studio_too_new_for_nvcc_is_passed_over(project, msvc, programs, monkeypatch):
    newer = studio.add_2026(programs[0])
    try:
        visual_studio._ask_vswhere.cache_clear()
        (found := Toolchain(options.read({}))).consider(GPU, ["a.cu"])
        assert found.host("c++").version[:2] == (19, 50)
        assert found.toolkits["cuda"].host.command == (str(msvc / "cl.exe"),)
        monkeypatch.setenv("CXX", str(newer))
        with pytest.raises(BuildError, match=r"accepts MSVC up to version 19\.49"):
            Toolchain(options.read({})).consider(GPU, ["a.cu"])
    finally:
        shutil.rmtree(programs[0] / "Microsoft Visual Studio/18")
        visual_studio._ask_vswhere.cache_clear()


def test_a_wrapped_call_links_the_runtime_and_gets_its_words(project, msvc):
    source = project.write("f.c", "int fail(void) { return 2; }")
    plugin = Plugin("m", source, with_cuda=True, cuda_archs="8.0")
    plugin.cdef("cudaError_t fail(void);")
    plugin.op("fail", "()", cpu="fail()")
    plugin.op("fenced", "(x: float32[N])", cuda="fail()")
    with pytest.raises(pyffiops.KernelError, match="fail returned 2: out of memory"):
        pyffiops.register(plugin.build("out")).fail()


def test_the_newest_of_nvidias_installations_is_found(project, msvc, monkeypatch):
    monkeypatch.setattr(gpus, "USUAL_PARENTS", (str(project.root),))
    monkeypatch.setattr(GPU, "wheel_folder", "")
    for version in ("9.2", "12.8", "12.10"):
        project.write(f"CUDA/v{version}/bin/nvcc.exe", "")
    assert Path(*GPU.locate()) == project.root / "CUDA/v12.10/bin/nvcc.exe"


def test_with_mingw_cuda_is_left_out_and_the_reason_given(project):
    sources = [project.op("a.c"), project.write("a.cu", "")]
    with pytest.warns(UserWarning, match="without CUDA.*nvcc works only with MSVC"):
        assert load("m", sources).value() == 1
    with pytest.raises(BuildError, match="with_cuda=True, but on Windows, nvcc works only"):
        load("m", sources, with_cuda=True)


def test_the_driver_is_nvcuda_dll(project):
    assert survey.survey() == (0, [], "") and not pyffiops.cuda_available()
    project.run("cc", "-shared", project.write("driver.c", DRIVER), "-o", "nvcuda.dll")
    installed = shutil.copy("nvcuda.dll", Path(os.environ["SYSTEMROOT"], "System32"))
    try:
        assert survey.survey() == (12040, [], "")
        code = "import pyffiops, numpy; pyffiops.to_device(numpy.ones(1), 0)"
        assert "this one is too old" in project.python(code, check=False)
    finally:
        os.unlink(installed)


def test_another_gpu_changes_the_caches_key():
    path, seen = r"SYSTEM\CurrentControlSet\Services\nvlddmkm\Enum", [GPU.fingerprint()]
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        for model in ("2684", "2330"):
            winreg.SetValueEx(key, "0", 0, winreg.REG_SZ, rf"PCI\VEN_10DE&DEV_{model}")
            seen.append(GPU.fingerprint())
    winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, path)
    assert [] == seen[0] != seen[1] != seen[2]
