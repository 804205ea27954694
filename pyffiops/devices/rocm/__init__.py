"""AMD's GPUs."""

from pyffiops.devices.gpus import Gpu

GPU = Gpu(
    name="rocm",
    title="ROCm",
    maker="AMD",
    language="hip",
    suffix=".hip",
    compiler="hipcc",
    installation="on Debian or Ubuntu: apt install hipcc",
    example_archs="gfx90a;gfx1100",
    home_variables=("ROCM_HOME", "ROCM_PATH"),
    arch_variables=("PYFFIOPS_ROCM_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
    flag_variables=("HIPCC_COMPILE_FLAGS_APPEND",),
    visibility_variables=("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    device_files=("kfd", "dxg"),
    headers=r"hip\w*",
    libraries=frozenset(
        {"amdhip64", "hipblas", "hipfft", "hiprand", "hipsparse", "rocblas", "rccl"}
    ),
    streams={"hipStream_t": "ihipStream_t"},
    statuses=("hipError_t",),
    elements=dict.fromkeys(("__hip_bfloat16", "hip_bfloat16"), ("bfloat16", "uint16_t bits")),
    narrow_floats={
        "float16": ("__half", "hip/hip_fp16.h"),
        "bfloat16": ("hip_bfloat16", "hip/hip_bfloat16.h"),
    },
    host_only_flags=("--cuda-host-only",),
)
