"""Objects: their classes, their one destruction, and their exclusion between threads."""

import copy
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.building import WARNINGS, compile_text, run_python

import pyffiops

X = np.array([1, 2], "float32")


@pytest.fixture(autouse=True)
def nothing_is_left(wide):
    before = wide.census().alive
    yield
    assert wide.census().alive == before


def test_ops_on_an_object_are_its_methods(wide):
    bag = wide.bag(X)
    assert type(bag) is wide.Bag
    assert isinstance(bag, pyffiops.Object)
    assert (wide.Bag.__doc__, bag.items.__doc__[:15]) == ("Some floats.", "List the items.")
    bag.extend(wide.bag(X * 7))
    wide.extend(bag)
    assert bag.items().tolist() == wide.Bag.items(bag).tolist() == [1, 2, 7, 0]


def test_an_object_is_destroyed_exactly_once(wide):
    before = wide.census().alive
    with wide.bag(X) as bag:
        dropped, closed = wide.bag(X), wide.bag(X)
        assert wide.census().alive == before + 3
        del dropped
        closed.close(), closed.close()
        assert wide.census().alive == before + 1
    assert (bag.closed, wide.census().alive) == (True, before)
    with pytest.raises(ValueError, match=r"items\(\): bag is closed"):
        bag.items()


def test_the_version_counts_the_kernels_that_may_have_changed_an_object(wide):
    bag, other = wide.bag(X), wide.bag(X)
    bag.items(), bag.extend(other), bag.extend()
    with pytest.raises(TypeError, match="milliseconds"):
        bag.extend(milliseconds="many")
    assert (bag._version, other._version) == (2, 0)
    with pytest.raises(AttributeError):
        bag._version = 0


def test_wrong_objects_are_refused(wide, tmp_path):
    bag, other = (
        wide.bag(X),
        pyffiops.register(shutil.copy(wide.__file__, tmp_path / "libother.so")),
    )
    with pytest.raises(TypeError, match="must be a wide.Bag, not one of another build"):
        wide.items(other.bag(X))
    with pytest.raises(TypeError, match="bag must be a wide.Bag, not ndarray"):
        wide.items(X)
    with pytest.raises(ValueError, match="bag and other are the same object"):
        bag.extend(bag)
    for misuse in (pickle.dumps, copy.copy, wide.Bag):
        with pytest.raises(TypeError, match="a Bag "):
            misuse(bag)
    assert bag.items().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("never", pyffiops.KernelError, "without making its output bag"),
        ("twice", pyffiops.KernelError, "made its output bag twice"),
        ("throw", ValueError, "too late"),
    ],
)
def test_a_kernel_that_fails_leaves_no_object(wide, fault, error, words):
    with pytest.raises(error, match=words):
        wide.bag(X, fault)


def test_readers_share_an_object_and_a_writer_excludes_all(wide):
    bag = wide.bag(X)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bag.items, [300] * 4))
        assert wide.census().most_inside > 1
        list(pool.map(lambda _: bag.extend(milliseconds=2), range(20)))
        assert wide.census().most_inside == 1
    assert len(bag.items()) == 22


def test_opposite_orders_of_two_objects_do_not_deadlock(wide):
    pair = wide.bag(X), wide.bag(X)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: pair[i % 2].extend(pair[1 - i % 2]), range(2000)))
    assert [len(bag.items()) for bag in pair] == [1002, 1002]


def test_closing_waits_for_a_call(wide):
    bag = wide.bag(X)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(bag.items, 200)
        while not (wide.census().inside or reading.done()):
            time.sleep(0.001)
        bag.close()
        assert wide.census().inside == 0
        assert reading.result().tolist() == [1, 2]


def test_objects_and_made_outputs_in_c(tmp_path):
    text = """#include <pyffiops.h>
    #include <stdlib.h>
    PFO_TYPE(Count, free, "A number.");
    PFO_OP(count, "(start: int | None = None) -> (made: Count)");
    static int count(const PfoCall *call) {
        int64_t *number = malloc(sizeof *number);
        *number = pfo_present(call, 0) ? pfo_int(call, 0) : 1;
        return pfo_set_object(call, 1, number);
    }
    PFO_KERNEL(count, cpu, "", count);
    PFO_OP(step, "(self: Mut[Count], by: complex) -> (ones: Dynamic[Zeros[int8[K]]], now: int)");
    static int step(const PfoCall *call) {
        int64_t *number = pfo_data(call, 0);
        pfo_set_int(call, 3, *number += (int64_t)pfo_complex(call, 1)[1]);
        return pfo_allocate(call, 2, 1, number) ? PFO_OK : PFO_MEMORY_ERROR;
    }
    PFO_KERNEL(step, cpu, "", step);
    """
    library = pyffiops.register(compile_text(tmp_path / "libcounts.so", text, *WARNINGS))
    zeros, now = library.count().step(2j)
    assert (zeros.tolist(), now, library.count(5).step(0).now) == ([0, 0, 0], 3, 5)


def test_an_object_that_a_graph_captured_lives_until_it_is_closed(tmp_path):
    text = """#include <pyffiops/device.h>
    #include <stdlib.h>
    static int alive;
    static void destroy(void *pointer) { free(pointer), alive--; }
    static int one(int *count) { return *count = 1, 0; }
    static int start(int index, void **stream) { return *stream = &alive, 0; }
    static int take(int index, void *stream, size_t n, void **at) { return !(*at = malloc(n)); }
    static void give(int index, void *stream, void *at) { free(at); }
    static int nothing() { return 0; }
    static int is_capturing(int index, void *stream) { return stream == (void *)4096; }
    static const PfoDeviceTable table = {sizeof table, 12, 0, one, start, (void *)nothing, take,
        give, (void *)nothing, nothing, .is_capturing = is_capturing};
    PFO_DEVICE(toy, table);
    PFO_TYPE(Plan, destroy, "Nothing.");
    PFO_OP(plan, "() -> (made: Plan)");
    static int plan(const PfoCall *call) { return alive++, pfo_set_object(call, 0, malloc(1)); }
    PFO_KERNEL(plan, cpu, "", plan);
    PFO_OP(run, "(plan: Plan, x: float32[N])");
    static int run(const PfoCall *call) { return PFO_OK; }
    PFO_KERNEL(run, toy, "", run);
    PFO_OP(count, "() -> (alive: int)");
    static int count(const PfoCall *call) { return pfo_set_int(call, 0, alive), PFO_OK; }
    PFO_KERNEL(count, cpu, "", count);
    """
    code = """
        toy = pyffiops.register(sys.argv[1])
        x = pyffiops.to_device(np.ones(1, "float32"), "toy:0")
        for stream in (8192, 4096):
            toy.plan().run(x, stream=stream)
            print(toy.count(), end=" ")
        with toy.plan() as plan:
            plan.run(x, stream=4096)
        print(toy.count())
        """
    assert run_python(code, compile_text(tmp_path / "libtoy.so", text, "-std=gnu11")) == "0 1 1"
