import numpy as np
import pytest
from frameworks.differential import sharded
from numpy.testing import assert_allclose, assert_array_equal

da = pytest.importorskip("dask.array")

X = np.random.default_rng(0).normal(size=(7, 6))
W = np.random.default_rng(1).normal(size=(3, 6))


@pytest.fixture
def x():
    return da.from_array(X, chunks=((3, 0, 1, 3), (4, 2)))


def test_an_elementwise_call_keeps_its_chunks_and_computes_only_those_asked_for(ops, x):
    seen = []
    watched = x.map_blocks(lambda chunk: seen.append(chunk.shape) or chunk, meta=x._meta)
    y = ops.times(watched, 2)
    assert (y.chunks, y.dtype, seen) == (x.chunks, "float64", [])
    assert_array_equal(y[:3, :4].compute(), 2 * X[:3, :4])
    assert seen == [(3, 4)]


@pytest.mark.parametrize("shape", [(7, 6), (6,), (7, 1), (1, 1), (), (2, 1, 6)])
@pytest.mark.parametrize("kind", [np.asarray, lambda array: da.from_array(array, chunks=2)])
def test_arrays_are_broadcast_whatever_their_chunks(ops, x, shape, kind):
    other = np.random.default_rng(2).normal(size=shape)
    assert_allclose(ops.add(kind(other), x, factor=3).compute(), other + 3 * X)


def test_a_batched_op_joins_the_chunks_of_its_other_axes(ops, x):
    y = ops.dense(x, da.from_array(W, chunks=2), bias=W[:, 0])
    assert y.chunks == (x.chunks[0], (3,))
    assert_allclose(y.compute(), np.tanh(X @ W.T + W[:, 0]))
    sums, total = ops.running(x)
    assert (sums.chunks, total.chunks) == (((7,), (4, 2)), ((4, 2),))
    assert_allclose(sums.compute(), X.cumsum(0))
    assert_allclose(total.compute(), X.sum(0))


def test_one_axis_may_be_the_batch(ops, x):
    y = ops.shift(x, X[:, 0])
    assert y.chunks == ((7,), (4, 2))
    assert_array_equal(y.compute(), X + X[:, :1])


def test_joining_does_not_make_huge_chunks(ops):
    wide = da.ones((2**15, 2**15), chunks=2**12)
    y = ops.flip(wide)
    assert y.chunksize[1] == 2**15 and y.blocks[0].nbytes <= wide.blocks[0, 0].nbytes


def test_other_ops_see_the_whole_array(ops, x):
    assert_allclose(ops.center(x).compute(), X - X.mean())
    assert_array_equal(ops.negate_many(x).compute(), -X)
    assert_array_equal(ops.tiled(x).compute(), np.repeat(X[..., None], X.size, -1))
    found, count = ops.positive(x)
    assert_array_equal(found.compute(), X[X > 0])
    assert count.compute() == (X > 0).sum()
    first, second = da.compute(*ops.doubled([x, W]))
    assert_array_equal(first, 2 * X)
    assert_array_equal(second, 2 * W)


def test_an_optional_output_can_be_left_out(ops, x):
    whole, rest = ops.parts(x, out=(None, False))
    assert rest is None and whole.dtype == "int64"
    assert_array_equal(whole.compute(), X.astype("int64"))


def test_a_seed_is_drawn_once_and_gives_the_numbers_of_a_plain_call(ops, x):
    assert_array_equal(ops.dropout(x, seed=5).compute(), ops.dropout(X, seed=5))
    first, second = ops.dropout(x), ops.dropout(x)
    assert_array_equal(first.compute(), first.compute())
    assert (first != second).all().compute()
    with pytest.raises(TypeError, match="PFO_RANDOM"):
        ops.noisy(x)


def test_calls_that_differ_in_a_number_or_an_attribute_are_different_tasks(ops, x):
    zero, negative_zero = da.compute(ops.times(x, 0.0), ops.times(x, -0.0))
    assert (np.signbit(zero) != np.signbit(negative_zero)).all()
    assert_allclose((ops.add(x, x, 2) - ops.add(x, x, 1)).compute(), X)
    found = da.compute(ops.pick(x, None, 2.0), ops.pick(None, x, 2.0), ops.pick(x, None, x))
    assert_array_equal(found, (2 * X, -2 * X, X * X))
    assert ops.add(x, x, 2).name == ops.add(x, x, 2).name


def test_arguments_that_change_before_the_call_is_computed(ops, x):
    row, factor = np.ones(6), ops.factor(2)
    y, z = ops.times(x, row), factor.apply(x)
    row[:] = 0
    assert_array_equal(y.compute(), X)
    assert_array_equal(z.compute(), 2 * X)
    factor.change(3)
    with pytest.raises(RuntimeError, match="has changed factor"):
        z.compute()


def test_unknown_sizes_are_taken_only_for_batch_axes(ops, x):
    rows = x[x[:, 0] > 0]
    assert_allclose(ops.dense(rows, W).compute(), np.tanh(X[X[:, 0] > 0] @ W.T))
    with pytest.raises(ValueError, match=r"x.compute_chunk_sizes\(\)"):
        ops.center(rows)
    line = da.arange(6.0, chunks=3)
    with pytest.raises(ValueError, match="a chunk of b has"):
        ops.times(line[line % 3 == 0], line[line % 3 != 0]).compute()


def test_mistakes_are_raised_by_the_call(ops, x):
    with pytest.raises(TypeError, match="float32"):
        ops.times(x, x.astype("float32"))
    with pytest.raises(TypeError, match=r"the float 0\.5"):
        ops.times(x.astype("int64"), 0.5)
    with pytest.raises(ValueError, match="broadcast"):
        ops.times(x, np.ones(4))
    for masked in (da.ma.masked_less(x, 0), np.ma.masked_less(X, 0)):
        with pytest.raises(TypeError, match=r"(?i)masked"):
            ops.times(x, masked)


def test_nothing_is_written_lazily(ops, x):
    with pytest.raises(ValueError, match="no memory to write to"):
        ops.scale_(x, 2)
    with pytest.raises(ValueError, match="cannot write x"):
        ops.scale_(X.copy(), x)
    with pytest.raises(ValueError, match="out="):
        ops.times(x, 2, out=X.copy())


def test_drawn_programs_agree_with_numpy(ops):
    def move(array, layout):
        chunks = {axis: 3 - layout.count(axis) for axis in layout if axis is not None}
        return da.asarray(array).rechunk(-1).rechunk(chunks)

    for program in map(sharded.draw, range(20)):
        found = program.run(vars(ops), move, *map(move, program.inputs(), program.layouts))
        wanted = program.run(sharded.references(np), lambda it, _: it, *program.inputs())
        sharded.compare(program, da.compute(*found, scheduler="synchronous"), wanted)


def test_a_shape_argument_is_not_computed(ops, x):
    unreadable = x.map_blocks(lambda chunk: 1 // 0, meta=x._meta)
    assert_allclose(ops.shift_backward(x, unreadable).d_by.compute(), X.sum(1))
