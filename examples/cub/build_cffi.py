from pyffiops.build import Plugin

plugin = Plugin("primitives.libprimitives", objects=["center.o"], with_cuda=True)
plugin.include("center.hpp")
plugin.include("cub/device/device_radix_sort.cuh")
plugin.include("cub/device/device_scan.cuh")
plugin.op(
    "center",
    "(x: T[N]) -> (y: T[N])",
    "Subtract the mean.",
    cuda={
        "T=float16|float32|float64": (
            "stats::center(x, y, N, scratch(stats::workspace_bytes(N)), stream)"
        )
    },
)
# Given no workspace, each of CUB's functions only says how much it needs.
SORT = """{
    size_t bytes = 0;
    if (cudaError_t error = cub::DeviceRadixSort::SortKeys(nullptr, bytes, x, y, N)) return error;
    void *work = scratch(bytes);
    return cub::DeviceRadixSort::SortKeys(work, bytes, x, y, N, 0, 8 * sizeof(T), stream);
}"""
SCAN = """{
    size_t bytes = 0;
    if (cudaError_t error = cub::DeviceScan::InclusiveSum(nullptr, bytes, x, y, N)) return error;
    return cub::DeviceScan::InclusiveSum(scratch(bytes), bytes, x, y, N, stream);
}"""
plugin.op("sort", "(x: T[N]) -> (y: T[N])", "Sort upwards.", cuda={"T=float32|int64": SORT})
plugin.op("cumsum", "(x: T[N]) -> (y: T[N])", "Sum cumulatively.", cuda={"T=float32|int64": SCAN})
ffibuilder = plugin.ffibuilder()
