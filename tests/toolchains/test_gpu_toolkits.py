"""Finding toolkits, and building for CUDA and ROCm without a GPU."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

import pyffiops
from pyffiops import BuildError, load
from pyffiops.build import Plugin
from pyffiops.cli import main
from pyffiops.devices import cuda, gpus, rocm
from pyffiops.devices.cuda import fatbin, survey
from pyffiops.devices.cuda.toolkit import CudaToolkit, newest_hosts
from pyffiops.devices.gpus import GpuOptions
from pyffiops.devices.rocm.toolkit import visible_architectures
from pyffiops.platforms.linux.elf import ElfFile
from pyffiops.toolchains import host

GPU_KERNEL = """
#include <pyffiops.h>
static __global__ void store(int64_t *y) { *y = %s; }
static int launch(const PfoCall *call) {
    store<<<1, 1, 0, (%sStream_t)pfo_stream(call)>>>((int64_t *)pfo_data(call, 0));
    return PFO_OK;
}
PFO_KERNEL(value, %s, "", launch);
"""


def cuda_kernel(value="1"):
    return GPU_KERNEL % (value, "cuda", "cuda")


def devices(path):
    return [kernel.device for kernel in pyffiops.describe(path).ops["value"].kernels]


def images(path):
    file = ElfFile(Path(path).read_bytes())
    (section,) = [section for section in file.sections if section.name == ".nv_fatbin"]
    return sorted(fatbin.architectures(file.contents(section)))


def test_toolkits_are_found_in_order(project, monkeypatch):
    found = ["home", "path", "conda", "site/nvidia/cu13", "opt/cuda-12.10", "opt/cuda-12.9"]
    programs = [project.program(f"{folder}/bin/nvcc", "") for folder in found]
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_PREFIX", "home")
    monkeypatch.setenv("PATH", str(project.root / "path/bin"))
    monkeypatch.setenv("CONDA_PREFIX", str(project.root / "conda"))
    monkeypatch.setattr(sys, "prefix", str(project.root / "venv"))
    monkeypatch.setattr(sys, "path", [str(project.root / "site")])
    monkeypatch.setattr(gpus, "USUAL_PARENTS", (str(project.root / "opt"),))
    for program in programs:
        assert cuda.GPU.locate() == [program]
        os.unlink(program)
        monkeypatch.delenv("CUDA_PREFIX", raising=False)
    assert cuda.GPU.locate() is None
    assert all(program in cuda.GPU.lack() for program in programs[2:])


def test_without_a_toolkit_cuda_is_left_out_aloud_unless_required(project, no_cuda, monkeypatch):
    sources = [project.op("a.c"), project.write("a.cu", cuda_kernel())]
    for _ in ("cold", "warm"):
        with pytest.warns(
            UserWarning, match=r"(?s)without CUDA, leaving out a.cu, cublas.*no-tool"
        ):
            assert devices(load("m", sources, libraries="cublas").__file__) == ["cpu"]
    with pytest.raises(BuildError, match="with_cuda=True, but no CUDA toolkit"):
        load("m", sources, with_cuda=True)
    with pytest.raises(BuildError, match=r"(?s)nothing to build.*no-toolkit/bin/nvcc"):
        load("m", "a.cu")
    monkeypatch.setenv("PYFFIOPS_CUDA", "1")
    with pytest.raises(BuildError, match="PYFFIOPS_CUDA=1, but"):
        load("m", sources)


@pytest.mark.filterwarnings("error")
def test_switching_cuda_off_is_silent(project, monkeypatch):
    monkeypatch.setenv("PYFFIOPS_CUDA", "0")
    assert load("m", [project.op("a.c"), project.write("a.cu", "nonsense")]).value() == 1


def test_cuda_builds_through_a_wrapper_in_awkward_folders_and_loads(project, nvcc, monkeypatch):
    odd = "a b,$(touch run)"
    project.write(f"{odd}/inc/device.h", "#define V (sizeof TEXT)\n")
    include = '#ifdef __CUDA_ARCH__\n#include "device.h"\n#else\n#define V 0\n#endif\n'
    sources = [
        project.op(f"{odd}/op.c", "CUDART_VERSION", before="#include <cuda_runtime_api.h>"),
        project.write(f"{odd}/op.cu", include + cuda_kernel("V")),
    ]
    options = {"extra_include_paths": f"{odd}/inc", "define_macros": {"TEXT": '"a, `b`"'}}
    monkeypatch.setenv("CUDA_HOME", str(project.root / "wrapped"))
    for name in ("CUDA_PATH", "CUDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    with pytest.warns(UserWarning, match="without CUDA"):
        load("m", [project.op("plain.c"), sources[1]], **options)
    project.program("wrapped/bin/nvcc", f'exec {nvcc} "$@"')
    assert devices(load("m", ["plain.c", sources[1]], **options).__file__) == ["cpu", "cuda"]
    library = load("m", sources, **options)
    assert library.value() >= 11020 and images(library.__file__) == ["80"]
    assert not any("cuda" in name for name in ElfFile(Path(library.__file__).read_bytes()).needed)
    project.write(f"{odd}/inc/device.h", "#error only the device pass reads this\n")
    with pytest.raises(BuildError, match=re.escape(f"{odd}/inc/device.h")):
        load("m", sources, **options)
    assert not os.path.exists("run")


def test_ccache_does_not_hide_nvccs_own_variables(project, nvcc, monkeypatch):
    project.tool("ccache")
    monkeypatch.delenv("CCACHE_DISABLE")
    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime")
    for value in (1, 2):
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DVALUE={value}")
        assert load("m", project.op("a.cu", "VALUE")).value() == value


def test_other_gpus_mean_another_build(project, nvcc, monkeypatch):
    monkeypatch.delenv("PYFFIOPS_CUDA_ARCH_LIST")
    sources = [project.op("a.c"), project.write("a.cu", cuda_kernel())]
    for capability in (80, 86):
        found = survey.Survey(99000, [("a GPU", capability)])
        monkeypatch.setattr(survey, "survey", lambda found=found: found)
        monkeypatch.setattr(gpus.Gpu, "fingerprint", lambda _, c=capability: [str(c)])
        assert images(load("m", sources, verbose=True).__file__) == [str(capability)] * 2
        reasons = project.rebuilt()
    assert reasons == {"a.cu": "the GPU architectures changed", "libm.so": "its objects changed"}


def test_a_host_compiler_too_new_for_nvcc_is_replaced_or_named(project, nvcc, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    real = host.find("c++")
    newest = newest_hosts(CudaToolkit(nvcc, GpuOptions(), real, []).compiler, real)["gcc"]
    future = real._replace(family="gcc", version=(newest + 1, 1, 0))
    older = project.program(f"bin/g++-{newest}", f'exec {real.command[0]} "$@"')
    monkeypatch.setenv("PATH", f"{project.root}/bin:{os.environ['PATH']}")
    assert CudaToolkit(nvcc, GpuOptions(), future, []).host.command == (older,)
    monkeypatch.setenv("CXX", real.command[0])
    with pytest.raises(BuildError, match=re.escape(f"set CXX=g++-{newest}")):
        CudaToolkit(nvcc, GpuOptions(), future, [])
    anyway = GpuOptions(("-allow-unsupported-compiler",))
    assert CudaToolkit(nvcc, anyway, future, []).host == future


def test_a_library_with_only_a_versioned_name_is_found(project):
    project.write("lib/dep.c", "int dep(void) { return 11; }")
    soname = "libversioned.so.3"
    project.run(
        "cc", "-shared", "-fPIC", "lib/dep.c", f"-Wl,-soname,{soname}", "-o", f"lib/{soname}"
    )
    project.op("a.c", "dep()", before="int dep(void);")
    assert load("m", "a.c", libraries="versioned", library_dirs="lib").value() == 11


@pytest.mark.slow
def test_pips_toolkit_builds_a_plugin(project, monkeypatch):
    """Downloads NVIDIA's wheels, by the advised command, at the release that torch 2.11 pins."""
    packages = project.root / "packages"
    advised = shlex.split(cuda.GPU.installation)
    project.run(sys.executable, "-m", *advised, "cuda-toolkit==13.0.2", "-t", packages)
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_PREFIX", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    folders = [f for f in os.get_exec_path() if not os.path.exists(f"{f}/nvcc")]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.syspath_prepend(packages)
    sources = [
        project.op("a.c"),
        project.write("a.cu", "#include <cuda/std/array>" + cuda_kernel()),
    ]
    for libraries in ([], ["cudart"]):
        library = load("m", sources, cuda_archs="9.0", libraries=libraries, verbose=True)
        assert library.value() == 1 and devices(library.__file__) == ["cpu", "cuda"]
    assert f"{packages}/nvidia/" in project.output()


def test_hip_builds_links_and_registers(project, monkeypatch):
    if rocm.GPU.locate() is None:
        pytest.skip("needs hipcc")
    project.write("a b/device.h", "#define VALUE 1\n")
    include = '#ifdef __gfx90a__\n#include "device.h"\n#else\n#define VALUE 0\n#endif\n'
    sources = [
        project.op("a.c"),
        project.write("a b/a.hip", include + GPU_KERNEL % ("VALUE", "hip", "rocm")),
    ]
    library = load("m", sources, rocm_archs="gfx90a")
    data = Path(library.__file__).read_bytes()
    assert library.value() == 1 and devices(library.__file__) == ["cpu", "rocm"]
    assert set(re.findall(rb"amdhsa--(gfx[0-9a-f]+)", data)) == {b"gfx90a"}
    project.write("a b/device.h", "#error only the device pass reads this\n")
    with pytest.raises(BuildError, match="only the device pass"):
        load("m", sources, rocm_archs="gfx90a")
    with pytest.raises(BuildError, match="rocm_archs holds '9.0'"):
        load("m", sources, rocm_archs="9.0")
    monkeypatch.setenv("ROCM_HOME", str(project.root))
    monkeypatch.delenv("ROCM_PATH", raising=False)
    with pytest.warns(UserWarning, match="without ROCm"):
        assert devices(Plugin("m", sources).build("out")) == ["cpu"]


def test_amd_gpus_are_read_from_the_kernels_topology(project):
    for node, version in enumerate((0, 90010, 110000)):
        project.write(f"nodes/{node}/properties", f"simd_count 4\ngfx_target_version {version}\n")
    assert visible_architectures("nodes") == ["gfx90a", "gfx1100"]


def test_the_build_command(project, capfd):
    project.write("inc/v.h", "#define V (W + X)\n")
    project.op("a.c", "V", before="#include <v.h>")
    assert main(["build", "a.c", "-Iinc", "-DW=4", "--cflags=-O1 -DX=1", "-o", "o/libcli.so"]) == 0
    assert project.output() == "o/libcli.so: value\n"
    sound = Path("o/libcli.so").read_bytes()
    project.write("bad.c", '#include <pyffiops.h>\nPFO_OP(bad, "(x: float33[N])");\n')
    for source, complaint in (("a.c", "v.h"), ("bad.c", "libcli.so: op bad"), ("x.c", "missing")):
        assert main(["build", source, "-o", "o/libcli.so"]) == 1
        assert complaint in capfd.readouterr().err
    assert main(["build", "a.c", "-o", "bad.c"]) == 1
    assert Path("o/libcli.so").read_bytes() == sound
    assert pyffiops.register("o/libcli.so").value() == 5
