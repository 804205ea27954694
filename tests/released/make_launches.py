"""Made files/liblaunches.pfo, with release 0.2.0 and NVRTC 13.0. Never run it again."""

from pathlib import Path

from pyffiops.build import Plugin

KERNELS = """
__global__ void add_up(pfo::View<const float, 2> x, float *sums, int n) {
    extern __shared__ float parts[];
    parts[threadIdx.x] = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) parts[threadIdx.x] += x(blockIdx.x, i);
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int i = 1; i < blockDim.x; ++i) parts[0] += parts[i];
    sums[blockIdx.x] = parts[0];
}
__global__ void scale(const float *sums, float factor, float *y, int m) {
    for (int i = threadIdx.x; i < m; i += blockDim.x) y[i] = factor * sums[i];
}
"""
plugin = Plugin("launches", cuda_archs="9.0+PTX")
plugin.kernels(KERNELS)
plugin.op(
    "row_sums",
    "(x: Strided[float32[M, N]], factor: float = 1.0) -> (y: float32[M])",
    "Return factor * x.sum(1).",
    scratch={"sums": "float32[M]"},
    cuda="""add_up<<<M, next_power_of_2(min(N, 512)), next_power_of_2(min(N, 512)) * 4>>>(
                x, sums, N);
            scale<<<1, 32>>>(sums, factor, y, M)""",
)
plugin.build(Path(__file__).parent / "files")
