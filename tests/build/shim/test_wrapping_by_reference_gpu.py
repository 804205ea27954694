"""Wrapped GPU calls with workspace, references, host arrays and an object."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyffiops
from pyffiops.build import Plugin

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")

PROTOTYPES = """
typedef struct Table *Handle;
cudaError_t table_create(Handle *table, const float *values, int n, cudaStream_t stream);
void table_destroy(Handle table);
cudaError_t reverse_add(Handle table, const float *alpha, const float *x, float *work, float *y,
                        int n, cudaStream_t stream);
cudaError_t take(const float *x, int first, float *y, int n, cudaStream_t stream);
"""
SOURCE = f"""
extern "C" {{ {PROTOTYPES} int alive; }}
struct Table {{ float *values; }};

static __global__ void scale(float alpha, const float *x, float *y) {{
    y[blockIdx.x] = alpha * x[blockIdx.x];
}}
static __global__ void add_reversed(const float *a, const float *b, float *y) {{
    y[blockIdx.x] = a[blockIdx.x] + b[gridDim.x - 1 - blockIdx.x];
}}

cudaError_t table_create(Handle *table, const float *values, int n, cudaStream_t stream) {{
    *table = new Table(), ++alive;
    if (cudaError_t error = cudaMalloc(&(*table)->values, 4 * n)) return error;
    return take(values, 0, (*table)->values, n, stream);
}}
void table_destroy(Handle table) {{ cudaFree(table->values), delete table, --alive; }}

cudaError_t reverse_add(Handle table, const float *alpha, const float *x, float *work, float *y,
                        int n, cudaStream_t stream) {{
    scale<<<n, 1, 0, stream>>>(*alpha, x, work);
    add_reversed<<<n, 1, 0, stream>>>(table->values, work, y);
    return cudaGetLastError();
}}
cudaError_t take(const float *x, int first, float *y, int n, cudaStream_t stream) {{
    return cudaMemcpyAsync(y, x + first, 4 * n, cudaMemcpyDefault, stream);
}}
"""
X = np.arange(5000, dtype=np.float32)


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide_gpu")
    (folder / "table.cu").write_text(SOURCE)
    plugin = Plugin("wide_gpu_calls", folder / "table.cu", with_cuda=True)
    plugin.cdef(f"{PROTOTYPES} extern int alive;")
    plugin.type("Table", "table_destroy")
    plugin.op("table", "(x: float32[N]) -> (made: Table)", cuda="table_create(&made, x, N, stream)")
    plugin.op(
        "reverse_add",
        "(table: Table, x: float32[N], alpha: float) -> (y: float32[N])",
        cuda="reverse_add(table, &alpha, x, work, y, N, stream)",
        scratch={"work": "float32[N]"},
    )
    plugin.op(
        "take",
        "(first: Host[int32[1]], x: float32[N], n: int) -> (y: float32[n], end: int)",
        cuda="end = first[0] + n, take(x, first[0], y, n, stream)",
    )
    plugin.op("alive", "() -> (n: int)", cpu="alive")
    return pyffiops.register(plugin.build(folder))


@pytest.fixture(params=["torch", "cupy", "DeviceArray"])
def kind(request):
    """Return functions that copy to the GPU and back."""
    if request.param == "torch":
        return (lambda x: torch.tensor(x, device="cuda")), torch.Tensor.cpu
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        return cupy.asarray, cupy.ndarray.get
    return pyffiops.to_device, pyffiops.DeviceArray.numpy


def test_an_object_a_reference_and_workspace(ops, kind):
    there, back = kind
    before = ops.alive()
    with ops.table(there(X)) as table:
        y = table.reverse_add(there(X), 3)
        assert ops.alive() == before + 1
    assert ops.alive() == before
    assert_array_equal(back(y), X + 3 * X[::-1])


def test_a_graph_captures_them(ops):
    x = torch.tensor(X, device="cuda")
    with ops.table(x) as table:
        table.reverse_add(x, 3)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = table.reverse_add(x, 3)
        x.fill_(1)
        graph.replay()
        assert_array_equal(y.cpu(), X + 3)


@pytest.mark.parametrize("on_host", [np.asarray, torch.tensor], ids=["NumPy", "torch"])
def test_a_host_array_beside_device_arrays(ops, kind, on_host):
    there, back = kind
    y, end = ops.take(on_host(np.int32([7])), there(X), 3)
    assert (back(y).tolist(), end) == ([7, 8, 9], 10)


def test_a_host_array_in_a_compiled_graph(ops):
    torch.compiler.reset()
    take = torch.compile(lambda *a: ops.take(*a, 3).y, fullgraph=True, backend="aot_eager")
    for first in (7, 20):
        y = take(torch.tensor([first], dtype=torch.int32), torch.tensor(X, device="cuda"))
        torch.testing.assert_close(y, torch.tensor(X[first : first + 3], device="cuda"))
