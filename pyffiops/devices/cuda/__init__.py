"""NVIDIA's GPUs."""

from pyffiops.devices.gpus import Gpu

GPU = Gpu(
    name="cuda",
    title="CUDA",
    maker="NVIDIA",
    language="cuda",
    suffix=".cu",
    compiler="nvcc",
    # In the release that torch 2.11 pins, the nvcc extra leaves nvvm and crt unpinned.
    installation="pip install 'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]'",
    example_archs="8.0;9.0+PTX",
    home_variables=("CUDA_HOME", "CUDA_PATH", "CUDA_PREFIX"),
    arch_variables=("PYFFIOPS_CUDA_ARCH_LIST", "TORCH_CUDA_ARCH_LIST", "PADDLE_CUDA_ARCH_LIST"),
    flag_variables=("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    visibility_variables=("CUDA_VISIBLE_DEVICES",),
    device_files=("nvidia", "dxg"),
    headers=r"cu(da|blas|dnn|fft|rand|solver|sparse)\w*",
    libraries=frozenset(
        {"cuda", "cudart", "cudart_static", "cudadevrt", "cublas", "cublasLt", "cufft", "curand"}
        | {"cusolver", "cusparse", "nvrtc", "nvJitLink", "cudnn", "nccl"}
    ),
    streams={"cudaStream_t": "CUstream_st", "CUstream": "CUstream_st"},
    statuses=("cudaError_t", "CUresult", "cublasStatus_t"),
    elements={
        **dict.fromkeys(("__half", "half"), ("float16", "uint16_t bits")),
        **dict.fromkeys(("__nv_bfloat16", "nv_bfloat16"), ("bfloat16", "uint16_t bits")),
        **dict.fromkeys(("__half2", "half2", "__nv_bfloat162"), ("a pair", "uint32_t bits")),
        "__nv_fp8_e4m3": ("float8_e4m3fn", "uint8_t bits"),
        "__nv_fp8_e5m2": ("float8_e5m2", "uint8_t bits"),
        **dict.fromkeys(("cuComplex", "cuFloatComplex"), ("complex64", "float x, y")),
        "cuDoubleComplex": ("complex128", "double x, y"),
    },
    narrow_floats={
        "float16": ("__half", "cuda_fp16.h"),
        "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
        "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
        "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
    },
    shim_flags=("--extended-lambda",),
    wheel_folder="nvidia/cu",
    pci_folder="/proc/driver/nvidia/gpus",
    relocatable_section="__nv_relfatbin",
    windows_service="nvlddmkm",
)
