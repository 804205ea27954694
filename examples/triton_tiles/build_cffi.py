import runpy

from pyffiops.build import Plugin

kernels = runpy.run_path("tile_kernels.py")
plugin = Plugin("tiles.libtiles")
plugin.kernels(kernels["softmax"], kernels["matmul"])
plugin.op(
    "softmax",
    "(x: T[*B, N]) -> (y: T[*B, N]) where N <= 8192",
    "Return the softmax of each row.",
    cuda={
        "T=float32|bfloat16": """
            softmax<<<prod(B)>>>(x, y, N, BLOCK=max(next_power_of_2(N), 1024), num_warps=8)
        """
    },
)
plugin.op(
    "matmul",
    "(a: float16[M, K], b: Strided[float16[K, N]]) -> (c: float16[M, N])",
    "Return a @ b. A transposed b is not copied.",
    cuda="""
        matmul<<<(cdiv(M, 128), cdiv(N, 128))>>>(
            a, b, c, M, N, K, stride(a, 0), stride(a, 1), stride(b, 0), stride(b, 1),
            TILE=128, STEP=32, num_warps=8)
    """,
)
ffibuilder = plugin.ffibuilder()
