"""A launch that disagrees with its kernel, or with its op, does not build."""

from pathlib import Path

import pytest
from support import launches
from support.launches import needs_nvrtc, plugin_of

import pyffiops
from pyffiops import BuildError
from pyffiops.build import Plugin
from pyffiops.devices.cuda import GPU as CUDA
from pyffiops.devices.cuda import nvrtc

SIGNATURE = """(x: float32[N], d: float64[N], h: Host[float32[N]], factor: float, z: complex,
                s: str, xs: list[float32[L]], m: Shape[float32[N]], k: int | int32[N])
               -> (y: float32[N])"""


@needs_nvrtc
@pytest.mark.parametrize(
    ("parameters", "arguments", "complaint"),
    [
        ("const float *, float *", "x, y, N", "k takes 2 arguments, but is given 3"),
        (
            "const float *, float *",
            "d, y",
            "d is an array of float64, but parameter 1 of k is a pointer to const float32",
        ),
        (
            "const float4 *, float *",
            "x, y",
            r"pointer to const a type that is no dtype|write a cast",
        ),
        (
            "const double *, float *",
            "(const float *)d, y",
            "The cast gives a pointer to const float32",
        ),
        ("float *, float *", "x, y", "If the kernel writes x, declare it Mut"),
        ("pfo::View<float, 1>, float *", "x, y", "If the kernel writes x, declare it Mut"),
        (
            "pfo::View<const float, 2>, float *",
            "x, y",
            r"with 2 axes. It has the type float32\[N\]",
        ),
        ("const float *, const float *", "x, y", "the output y is never written"),
        ("int, float *", "factor, y", "factor is a float, but .* int32. Say how it rounds"),
        ("int, float *", "N / 2, y", "N / 2 is a float"),
        ("float, float *", "z, y", "z is a complex number"),
        ("long long, float *", "x, y", "x is an array of float32, but .* a number of type int64"),
        ("const float *, float *", "N, y", "N is an integer, but .* a pointer"),
        ("int, float *", "NULL, y", "None is a null pointer"),
        ("const double &, float *", "factor, y", "k takes a reference"),
        ("int3, float *", "N, y", "a struct or class of 12 bytes"),
    ],
)
def test_arguments_must_fit_the_parameters(parameters, arguments, complaint):
    plugin = plugin_of(
        f"__global__ void k({parameters}) {{}}", SIGNATURE, f"k<<<1, 1>>>({arguments})"
    )
    with pytest.raises(
        BuildError, match=f"(?s)^op op, cuda launch: .*({complaint}).*\n    k<<<1, 1>>>"
    ):
        plugin.load()


@pytest.mark.parametrize(
    ("launch", "complaint"),
    [
        ("k<<<1, 1>>(y)", "a launch reads name<<<grid"),
        ("k<<<1, 1, 0, stream>>>(y)", "Leave out the stream"),
        ("k<<<1>>>(y)", "give the size of a block"),
        ("k<<<(1, 2, 3, 4), 1>>>(y)", "one, two or three sizes"),
        ("k<<<(N + 255) / 256, 256>>>(y)", "use // or cdiv"),
        ("k<<<BLOCKS, 1>>>(y)", "BLOCKS is no parameter of the op"),
        ("k<<<L, 1>>>(y)", "L is no parameter of the op, nor an axis of one of its single arrays"),
        ("k<<<1, 1>>>(y, (int)N)", "no casts of numbers"),
        ("k<<<1, 1>>>(y) k<<<1, 1>>>(y)", "Join launches by `;`"),
        ("k<<<1, 1>>>((float *)N)", "N is no array, so it cannot be cast"),
        ("k<<<1, 1>>>(y + 1)", "a number is needed here, but y is of the kind array"),
        ("k<<<1, 1>>>(y, s)", "s is of the kind str"),
        ("k<<<1, 1>>>(y, xs)", r"xs is of the kind list\[array\]|only a PFO_KERNEL"),
        ("k<<<1, 1>>>(y, h)", "may have no data on the GPU"),
        ("k<<<1, 1>>>(y, m)", "may have no data on the GPU|only its shape|Shape"),
        ("k<<<1, 1>>>(y, k)", "may have no data on the GPU"),
        ("k<<<1, 1>>>(y, stream)", "a kernel takes no stream"),
        ("k<<<1, 1>>>(y, n=N)", "only a Triton kernel takes arguments by name"),
        ("k<<<1, 1, sizeof(Thing)>>>(y)", "sizeof takes a dtype variable or a plain type"),
        ("k<N><<<1, 1>>>(y)", "N must be known when the kernel is compiled"),
        ("k<<<1, 1>>>(y, __import__('os').getpid())", "the functions are"),
    ],
)
def test_malformed_launches(launch, complaint):
    with pytest.raises(BuildError, match=f"(?s)^op op.*({complaint})"):
        plugin_of("__global__ void k(float *) {}", SIGNATURE, launch).load()


@pytest.mark.parametrize("output", ["int", "Dynamic[float32[M]]", "Host[float32[N]]"])
def test_outputs_that_no_launch_can_make(output):
    plugin = plugin_of(launches.SCALE, f"(x: float32[N]) -> (y: {output})", "scale<<<1, 1>>>(x)")
    with pytest.raises(BuildError, match="a launch cannot make the output y"):
        plugin.load()


@needs_nvrtc
def test_a_compile_error_quotes_the_users_line(project):
    text = "// first\n__global__ void k(float *y) {\n    y[0] = missing + 1;\n}\n"
    for given, label in ((text, "kernels 1"), (Path(project.write("k.cu", text)), "k.cu")):
        with pytest.raises(BuildError) as caught:
            plugin_of(given, "() -> (y: float32[1])", "k<<<1, 1>>>(y)").load()
        assert f'{label}(3): error: identifier "missing" is undefined' in str(caught.value)
        assert "y[0] = missing + 1;" in str(caught.value) and "pfo" not in str(caught.value)


@needs_nvrtc
@pytest.mark.parametrize(
    ("kernels", "launch", "complaint"),
    [
        (launches.SCALE, "scal", "kernels 1 has no kernel scal. It has scale"),
        (
            [launches.SCALE, launches.AXPY],
            "scal",
            "the plugin has no kernel scal. It has scale, axpy",
        ),
        (
            [launches.SCALE, launches.SCALE + " "],
            "scale",
            "a kernel scale in kernels 1 and in kernels 2",
        ),
        (launches.AXPY, "axpy", "all its template arguments"),
        ("__global__ void k(int) {} __global__ void k(float) {}", "k", "Overloaded kernels"),
        ("__device__ void k(float *) {}", "k", "__global__"),
        ([], "k", "the plugin has no kernel k|Plugin.kernels"),
    ],
)
def test_missing_and_ambiguous_kernels(kernels, launch, complaint):
    with pytest.raises(BuildError, match=complaint):
        plugin_of(kernels, "() -> (y: float32[1])", f"{launch}<<<1, 1>>>(y)").load()


def test_what_kernels_does_not_take(project):
    with pytest.raises(TypeError, match="kernels takes a path.*not function"):
        Plugin("mine").kernels(lambda: None)
    with pytest.raises(BuildError, match="k.cpp is of no known kind"):
        Plugin("mine").kernels("k.cpp")
    with pytest.raises(BuildError, match="k.cubin is GPU code. Give it to Plugin.kernels"):
        pyffiops.load("mine", ["k.cubin"])
    for given, complaint in (
        ("k.cu", "k.cu is missing"),
        (b"junk", "neither a cubin, a fatbin nor PTX"),
    ):
        with pytest.raises(BuildError, match=complaint):
            plugin_of(given, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH).load()


def test_without_a_compiler_for_the_gpu(project, no_cuda, monkeypatch):
    monkeypatch.setattr(nvrtc, "locate", lambda: None)
    assert not CUDA.locate()
    plugin = plugin_of(launches.SCALE, launches.SCALE_SIGNATURE, launches.SCALE_LAUNCH)
    with pytest.raises(BuildError, match=r"needs NVRTC or nvcc.*pyffiops\[nvrtc\]"):
        plugin.load()
    plugin.op("one", "() -> (n: int)", cpu="1")
    with pytest.warns(UserWarning, match="built without CUDA, leaving out the launches of op"):
        library = plugin.load()
    assert (library.one(), library.op.description.kernels) == (1, ())
