import numpy as np
import pytest
from numpy.testing import assert_array_equal

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")


def test_xarray_aligns_and_broadcasts_by_name(ops):
    a = xr.DataArray(np.arange(9.0).reshape(3, 3), {"x": [1, 2, 3], "y": [4, 5, 6]})
    b = xr.DataArray([1.0, 2, 3], {"x": [3, 2, 0]})
    xr.testing.assert_identical(ops.add(a, b, factor=2), a + 2 * b)
    xr.testing.assert_identical(ops.add(a, a.T), a + 10 * a.T)
    both = xr.Dataset({"a": a, "b": a.astype("float32")})
    found = ops.add(both, 1)
    xr.testing.assert_identical(found, both + 10)
    assert dict(found.dtypes) == dict(both.dtypes)


def test_xarray_over_dask_stays_lazy(ops):
    da = pytest.importorskip("dask.array")
    a = xr.DataArray(np.arange(6.0) / 2, {"x": list("abcdef")})
    whole, rest = ops.parts(a.chunk(2))
    assert whole.chunks == rest.chunks == ((2, 2, 2),)
    xr.testing.assert_identical(whole.compute(), a.astype("int64"))
    xr.testing.assert_identical(ops.add(da.ones(6, chunks=3), a).compute(), 1 + 10 * a)
    with pytest.raises(TypeError, match=r"xarray\.apply_ufunc"):
        ops.center(a)


def test_pandas_aligns_by_label_and_runs_the_op_rather_than_its_namesake(ops):
    a, b = pd.Series([1.0, 2, 3], list("abc")), pd.Series([4.0, 5, 6], list("cbd"))
    pd.testing.assert_series_equal(ops.add(a, b), a + 10 * b)
    pd.testing.assert_index_equal(ops.add(pd.Index([1.0, 2]), 1), pd.Index([11.0, 12]))
    frame = pd.DataFrame({"p": a, "q": 2 * a})
    other = frame.iloc[::-1, ::-1]
    pd.testing.assert_frame_equal(ops.add(frame, other), frame + 10 * other)
    assert ops.parts(frame / 2).rest.q.tolist() == [0, 0, 0]
    assert ops.parts(a / 2, out=(None, False)).whole.to_dict() == {"a": 0, "b": 1, "c": 1}


def test_dtypes_stay_strict(ops):
    single, exact = pd.Series([1, 2], dtype="float32"), pd.Series([2**60 + 1, 1])
    mixed = pd.DataFrame({"single": single, "exact": exact})
    pd.testing.assert_frame_equal(ops.times(mixed, 3), mixed * 3)
    with pytest.raises(TypeError, match="float32"):
        ops.times(single, single.astype("float64"))
    with pytest.raises(TypeError, match="int64, but its library turned it into float64"):
        ops.times(exact, exact.set_axis([1, 2]))
    with pytest.raises(TypeError, match="each column"):
        ops.times(mixed, mixed)


def test_missing_values_stay_missing(ops):
    a, b = pd.Series([1, None, 3], dtype="Int64"), pd.Series([None, 2, 5], dtype="Int64")
    pd.testing.assert_series_equal(ops.times(a, b), a * b)
    pd.testing.assert_frame_equal(ops.times(a.to_frame(), 2), a.to_frame() * 2)
    pd.testing.assert_series_equal(ops.parts(a.astype("Float64")).whole, a)
    with pytest.raises(TypeError, match="each column"):
        ops.times(a.to_frame(), b.to_frame())
    with pytest.raises(TypeError, match="masked"):
        ops.times(pd.Series([1.0, 2]), np.ma.masked_less([1.0, 2], 2))
    with pytest.raises(TypeError, match="missing values"):
        ops.times(pd.Series(["1", None], dtype="string"), 2)


def test_units_are_never_dropped(ops):
    metres = pytest.importorskip("pint").UnitRegistry().Quantity(np.ones(2), "m")
    for length in (metres, xr.DataArray(metres)):
        with pytest.raises(TypeError, match="declined"):
            ops.add(length, length)


class Tagged(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = map(np.asarray, inputs)
        return type(self), super().__array_ufunc__(ufunc, method, *plain, **options)


def test_a_subclass_is_asked_before_its_base_and_only_by_elementwise_ops(ops):
    class Special(Tagged):
        pass

    x = np.arange(3.0)
    ops.add(x, x)
    asked, y = ops.add(x.view(Tagged), x.view(Special))
    assert asked is Special and y.tolist() == [0, 11, 22]
    assert ops.add(x, x.view(Tagged))[0] is Tagged
    assert_array_equal(ops.center(x.view(Tagged)), x - 1)
    out = np.empty(3).view(Tagged)
    assert ops.add(x, x, out=out) is out and out.tolist() == [0, 11, 22]


def test_nothing_is_written_through_labels(ops):
    a = pd.Series([1.0, 2])
    with pytest.raises(TypeError, match="cannot write x"):
        ops.scale_(np.ones(2), a)
    with pytest.raises(ValueError, match="out="):
        ops.times(a, a, out=np.ones(2))
    with pytest.raises(TypeError, match="must be an array"):
        ops.scale_(a, 2)


@pytest.mark.parametrize("kind", [pd.Series, pd.Index])
@pytest.mark.parametrize("dtype", ["timedelta64[s]", "datetime64[s]"])
def test_times_are_refused_by_name(ops, kind, dtype):
    with pytest.raises(TypeError, match=r"times.*(timedelta|datetime)64"):
        ops.times(kind(np.array([1, 2], dtype)), 2)
