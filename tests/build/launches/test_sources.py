"""Building from CUDA source, PTX, cubins and fatbins, and knowing when to build again."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from fuzz.mutations import outcomes
from support import launches
from support.building import run_tool
from support.launches import SCALE, SCALE_LAUNCH, SCALE_SIGNATURE, needs_nvrtc, plugin_of

import pyffiops
from pyffiops import BuildError
from pyffiops.build.cache.snapshots import FileTracker
from pyffiops.build.launches.precompiled import Precompiled
from pyffiops.build.shim import gpu_sources
from pyffiops.devices.cuda import nvrtc

TWO_RELEASES = [
    "libnvrtc.so.13",
    "libnvrtc-builtins.so.13.0",
    "libnvrtc.so.12",
    "libnvrtc-builtins.so.12.9",
]
FILL = "() -> (y: float32[1])", "fill<<<1, 1>>>(y)"


def code_of(plugin):
    """Return the PTX of a plugin's one op."""
    (text,) = (i.data for i in plugin.load().op.description.gpu_images.values() if "PTX" in i.title)
    return text.decode()


def passed(plugin):
    (text,) = plugin.load().op.description.launches.values()
    (variant,) = json.loads(text)["launches"][0]["variants"]
    return [each["type"] for each in variant["arguments"]]


@needs_nvrtc
@pytest.mark.posix
def test_nothing_but_nvrtc_is_needed_to_build_and_nothing_to_describe(project):
    code = f"""
    import pyffiops
    from pyffiops.build import Plugin
    plugin = Plugin("mine", cuda_archs="8.0;9.0+PTX")
    plugin.kernels({launches.AXPY!r})
    plugin.op("axpy", {launches.AXPY_SIGNATURE!r}, "Add.",
              cuda={{"T=float32|float16": {launches.AXPY_LAUNCH!r}}})
    print(plugin.build("out").name, plugin.build("out") == plugin.build("out"))
    """
    assert (
        project.python(code, PATH="", CUDA_HOME="/none", CC="none", CXX="none")
        == "libmine.pfo True"
    )
    op = pyffiops.describe("out/libmine.pfo").ops["axpy"]
    assert [(k.device, k.dtypes["T"]) for k in op.kernels] == [
        ("cuda", "float32"),
        ("cuda", "float16"),
    ]
    assert [image.title for image in op.gpu_images.values()] == ["9.0", "8.0", "9.0 as PTX"]
    assert (op.doc, op.traits) == ("Add.", {"capturable"})
    found = project.python(
        "import pyffiops; print(pyffiops.register('mine').axpy)", PYFFIOPS_PATH="out"
    )
    assert found == "<pyffiops.Op mine.axpy>"


@needs_nvrtc
def test_a_change_to_anything_that_was_read_rebuilds(project, monkeypatch):
    monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "9.0+PTX")
    project.write("late/inner.h", "#define INNER 1")
    project.write(
        "src/outer.h",
        "#include <inner.h>\n#if __has_include(<more.h>)\n#define MORE 8\n"
        "#else\n#define MORE 0\n#endif",
    )
    source = '#include "outer.h"\n'
    source += "__global__ void fill(float *y) { *(int *)y = 7000 + INNER + MORE + OWN; }"
    project.write("src/k.cu", source)

    def value(own=0, **options):
        paths = {"extra_include_paths": ["early"], "extra_cuda_cflags": ["-I", "late", "-O3"]}
        plugin = plugin_of(
            Path("src/k.cu"), *FILL, define_macros={"OWN": own}, verbose=True, **paths | options
        )
        text = code_of(plugin)
        return next(
            n - 7000 for n in range(7000, 7999) if f", {n};" in text
        ), "up to date" in project.output()

    assert [value(), value()] == [(1, False), (1, True)]
    project.write("late/inner.h", "#define INNER 2")
    assert value() == (2, False)
    project.write("early/inner.h", "#define INNER 3")
    assert value() == (3, False)
    project.write("late/more.h", "")
    assert [value(), value(100)] == [(11, False), (111, False)]
    project.write("src/k.cu", '#define NAME "outer.h"\n' + source.replace('"outer.h"', "NAME"))
    assert value() == (11, False)
    project.write("src/outer.h", "#define INNER 4\n#define MORE 0")
    assert value() == (4, False)


@needs_nvrtc
def test_text_finds_no_header_in_the_working_folder_by_chance(project, no_cuda):
    project.write("here.h", "")
    with pytest.raises(BuildError, match="here.h"):
        plugin_of('#include "here.h"\n__global__ void fill(float *) {}', *FILL).load()


@needs_nvrtc
def test_the_usual_headers_and_kernels_from_macros():
    text = """
    #include <cstdint>
    #include <cuda_runtime.h>
    #include <float.h>
    #include <limits>
    #include <math.h>
    #define T float
    #define Type pfo::View<T, 1>
    #define KERNEL(name) __global__ void name(float *__restrict__ y, std::int8_t, volatile void *)
    namespace ns { static KERNEL(fill) {
        *y = fminf(FLT_MAX, INFINITY) * M_PI + INT_MAX + std::numeric_limits<float>::lowest();
    } }
    """
    plugin = plugin_of([SCALE, text], FILL[0], "ns::fill<<<1, 1>>>(y, 1, y)")
    assert passed(plugin) == ["pointer", "int8", "pointer"]


@needs_nvrtc
def test_a_debug_build_checks_its_views(monkeypatch):
    monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "9.0+PTX")
    text = "__global__ void fill(pfo::View<float, 1> y) { y[threadIdx.x] = 1; }"
    assert "atom" not in code_of(plugin_of(text, *FILL))
    assert "atom" in code_of(plugin_of(text, *FILL, debug=True))


@pytest.mark.parametrize("reason", ["no NVRTC", pytest.param("host code", marks=pytest.mark.slow)])
def test_nvcc_takes_the_place_of_nvrtc(nvcc, monkeypatch, reason):
    text = launches.AXPY + "void run(float *x) { axpy<<<1, 1>>>(x, x, 1, x, 1); }"
    if reason == "no NVRTC":
        monkeypatch.setattr(nvrtc, "locate", lambda: None)
    plugin = plugin_of(text, launches.AXPY_SIGNATURE, {"T=bfloat16": launches.AXPY_LAUNCH})
    assert passed(plugin) == ["pointer", "pointer", "float32", "pointer", "int64"]
    (image,) = plugin.load().op.description.gpu_images.values()
    assert image.title == "8.0" and b"pfo_kernel" not in image.data and b"_Z4axpy" in image.data


@pytest.mark.slow
@pytest.mark.parametrize("value", ["std::sqrt(2.0f)", "UINT8_MAX"])
def test_nvcc_has_the_rest_of_the_standard_library(nvcc, value):
    text = (
        f"#include <cmath>\n#include <cstdint>\n__global__ void fill(float *y) {{ *y = {value}; }}"
    )
    assert passed(plugin_of(text, *FILL)) == ["pointer"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    text = f"""
    #include <pyffiops/kernel.cuh>
    {SCALE}
    namespace ns {{
    template <class T, int N>
    __global__ void put(pfo::View<const T, 1> x, T by, T *y) {{ y[N] = x[0] + by; }}
    template __global__ void put<float, 1>(pfo::View<const float, 1>, float, float *);
    using pfo::float16;
    template __global__ void put<float16, 1>(pfo::View<const float16, 1>, float16, float16 *);
    }}
    """
    return launches.precompile(tmp_path_factory.mktemp("compiled"), text)


@pytest.mark.posix
@pytest.mark.parametrize("form", range(3), ids=["ptx", "cubin", "fatbin"])
def test_compiled_kernels_are_checked(compiled, form):
    given, signature = compiled[form], "(x: T[N]) -> (y: T[N])"
    assert passed(plugin_of(given, SCALE_SIGNATURE, SCALE_LAUNCH)) == [
        "pointer",
        "float32",
        "pointer",
        "int32",
    ]
    put = plugin_of(given, signature, {"T=float16": "ns::put<T><<<1, 1>>>(x, 2, y)"})
    assert passed(put) == ["view", "float16", "pointer"]
    for launch, complaint in (
        ("scale<<<1, 1>>>(x, 2.0, y)", "takes 4 arguments, but is given 3"),
        ("scale<<<1, 1>>>(x, y, 2.0, N)", "y is an array of float32, but parameter 2 of scale"),
        ("scal<<<1, 1>>>(x)", "the plugin has no kernel scal. It has .*ns::put"),
        ("ns::put<<<1, 1>>>(x, 2, y)", "could be .* and .*. Give a symbol"),
        ("ns::put<T, 2><<<1, 1>>>(x, 2, y)", "is none of the compiled kernels"),
        (
            "ns::put<pfo::float16><<<1, 1>>>(x, 2, y)",
            "x is an array of float32, but .* const float16",
        ),
        *[("scale<<<1, 1>>>(y, 2.0, x, N)", "scale writes to x, which is an input")] * (form == 0),
        *[("scale<<<1, 1>>>(N, 2.0, y, N)", "N is an integer, but .* is a pointer")] * (form == 0),
        *[("scale<<<1, 1>>>(x, 2.0, y, 2.0)", "2.0 is a float, but .* an integer")] * (form == 0),
    ):
        with pytest.raises(BuildError, match=complaint):
            plugin_of(given, signature, {"T=float32": launch}).load()


@pytest.mark.posix
def test_a_compressed_fatbin(compiled, tmp_path):
    pytest.importorskip("zstandard")
    packed = tmp_path / "packed.fatbin"
    run_tool("nvcc", "-fatbin", "-arch=sm_90", "-Xfatbin=-compress-all", compiled[0], "-o", packed)
    assert packed.stat().st_size < compiled[2].stat().st_size
    assert passed(plugin_of(packed, SCALE_SIGNATURE, SCALE_LAUNCH))[1] == "float32"


@pytest.mark.posix
@pytest.mark.parametrize("form", range(3), ids=["ptx", "cubin", "fatbin"])
def test_truncated_and_damaged_code(compiled, form, tmp_path):
    data, path = compiled[form].read_bytes(), tmp_path / compiled[form].name
    for size in (0, 3, 40, len(data) - 300, len(data) - 8):
        path.write_bytes(data[:size])
        with pytest.raises(BuildError, match=f"{path.name} is (truncated|not PTX|neither)"):
            plugin_of(path, SCALE_SIGNATURE, SCALE_LAUNCH).load()
    build = SimpleNamespace(snapshots=[], context=SimpleNamespace(tracker=FileTracker()))

    def is_read(mutated):
        try:
            return bool(Precompiled(gpu_sources.read(mutated, "it"), build))
        except BuildError:
            return False

    assert outcomes(is_read, [data], keep_size=True, count=300) == {True, False}


@pytest.mark.posix
def test_a_host_library_is_no_cubin():
    given = Path(shutil.which("sh") or os.devnull).resolve().read_bytes()
    with pytest.raises(BuildError, match="is no cubin|neither a cubin"):
        plugin_of(given, SCALE_SIGNATURE, SCALE_LAUNCH).load()


def test_nvcc_lists_the_headers_that_only_it_finds(project, nvcc, monkeypatch):
    monkeypatch.setenv("PYFFIOPS_CUDA_ARCH_LIST", "8.0+PTX")
    monkeypatch.setenv("CPATH", str(project.root / "elsewhere"))
    text = "#include <far.h>\n__global__ void fill(float *y) { *(int *)y = FAR; }"
    for value in (7001, 7002):
        project.write("elsewhere/far.h", f"#define FAR {value}")
        assert f", {value};" in code_of(plugin_of(text, *FILL))


@pytest.mark.parametrize(
    ("names", "driver", "chosen"),
    [
        (["libnvrtc.so.12", "libnvrtc-builtins.so.12.1"], 13, None),
        (["nvrtc64_120_0.dll", "nvrtc-builtins64_128.dll"], 13, "nvrtc64_120_0.dll"),
        (TWO_RELEASES, 12, "libnvrtc.so.12"),
        (TWO_RELEASES, 13, "libnvrtc.so.13"),
    ],
)
def test_an_nvrtc_is_chosen_that_suits_us_and_the_driver(
    tmp_path, monkeypatch, names, driver, chosen
):
    homes = [tmp_path / str(place) for place in range(0, len(names), 2)]
    for place, name in enumerate(names):
        (homes[place // 2] / "lib").mkdir(parents=True, exist_ok=True)
        (homes[place // 2] / "lib" / name).touch()
    monkeypatch.setattr(nvrtc, "_homes", lambda: map(str, homes))
    monkeypatch.setattr(nvrtc, "_driver_release", lambda: driver)
    found = [Path(path) for path in nvrtc.locate() or () if path.startswith(str(tmp_path))]
    assert [path.name for path in found] == [chosen] * bool(chosen)


@needs_nvrtc
@pytest.mark.slow
def test_cudas_own_headers(nvcc):
    text = """
    #include <cub/block/block_reduce.cuh>
    #include <cuda/std/complex>
    #include <cuda_bf16.h>
    __global__ void fill(__nv_bfloat16 *y, const cuda::std::complex<float> *z, __nv_bfloat16 by) {
        __shared__ cub::BlockReduce<float, 32>::TempStorage shared;
        *y = cub::BlockReduce<float, 32>(shared).Sum(z[threadIdx.x].imag() * float(by));
    }
    """
    plugin = plugin_of(text, "(z: complex64[32]) -> (y: bfloat16[1])", "fill<<<1, 32>>>(y, z, 0.5)")
    assert passed(plugin) == ["pointer", "pointer", "bfloat16"]
