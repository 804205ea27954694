"""A Dask cluster on the loopback interface, over an array that its workers cannot hold."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
xr = pytest.importorskip("xarray")

WORKERS, MEMORY = 2, 400 * 2**20
ROWS, COLUMNS = 2**17, 2**10


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    import dask

    options = {"n_workers": WORKERS, "threads_per_worker": 1, "memory_limit": MEMORY}
    options |= {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False}}
    options |= {"local_directory": tmp_path_factory.mktemp("workers")}
    # A worker that runs out of memory then fails the test, and cannot make room on disk.
    limits = {"scheduler.allowed-failures": 0, "worker.memory.target": False}
    limits |= {"worker.memory.spill": False, "worker.memory.pause": False}
    with (
        dask.config.set({f"distributed.{key}": value for key, value in limits.items()}),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def x():
    """Row i holds i."""
    x = da.arange(float(ROWS), chunks=2**10)[:, None] + da.zeros(COLUMNS, chunks=COLUMNS // 2)
    assert x.nbytes > WORKERS * MEMORY
    return x


def test_an_elementwise_op_and_a_batched_one(ops, client, x):
    total = ops.running(ops.add(x, 1, factor=2).T).total
    np.testing.assert_array_equal(total.compute(), COLUMNS * (np.arange(ROWS) + 2))


def test_through_xarray(ops, client, x):
    labels = {"time": np.arange(ROWS) * 60}
    field = xr.DataArray(x, labels, ("time", "station"))
    weighted = ops.times(field, xr.DataArray(np.arange(float(COLUMNS)), dims="station"))
    core = {"input_core_dims": [["station"]], "output_core_dims": [["station"]]}
    flipped = xr.apply_ufunc(ops.flip, weighted, **core, dask="allowed")
    wanted = xr.DataArray(np.arange(float(ROWS)) * (COLUMNS - 1), labels)
    xr.testing.assert_equal(flipped.isel(station=0).compute(), wanted)
