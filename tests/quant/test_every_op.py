"""What holds for all ops, whatever the values: the paths agree, and stay inside their arrays."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from quant.backends import Cuda, Host
from quant.calls import assert_agree, every_call
from quant.samples import FLOATS
from support.pages import ROOT

import pyffiops


def test_every_op_is_called_here_and_documented(library):
    declared = set(pyffiops.describe(library.__file__).ops)
    assert {call.op for call in every_call(1, 1, "float32")} == declared
    manual = (ROOT / "docs" / "libquant.md").read_text()
    names = {re.sub(r"^linear_\w+_(backward|int8)$", r"linear_FORMAT_\1", op) for op in declared}
    assert [op for op in names if f"{op}(" not in manual and f"`{op}`" not in manual] == []


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), (37, 259), (67, 512)])
def test_paths_agree_on_hostile_data_in_views_between_guards(quant, portable, shape, dtype):
    for call in every_call(*shape, dtype):
        expected = call.run(portable)
        if isinstance(quant, Cuda) and call.op.endswith("_int8"):  # a GPU leaves x as it is
            expected = call._replace(op=call.op.removesuffix("_int8")).run(portable)
        for offset in (0, 1):
            results = call.run(quant, offset=offset, like=expected)
            assert_agree(call, results, expected, exact=call.exact)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((37, 259), "float32"), ((70, 2304), "bfloat16"), ((2, 140000), "float16")],
)
def test_device_arrays_of_the_exact_size(library, portable, shape, dtype):
    """For compute-sanitizer, which cannot see an access that lands in guard bytes."""

    class Unguarded(Host):
        def place(self, array, offset, guarded):
            return pyffiops.to_device(np.ascontiguousarray(array))

        def download(self, array):
            return array.numpy()

    for call in every_call(*shape, dtype):
        expected = call._replace(op=call.op.removesuffix("_int8")).run(portable)
        assert_agree(call, call.run(Unguarded(library)), expected, exact=call.exact)


@pytest.mark.parametrize(("shape", "dtype"), [((301, 779), "float32"), ((2, 140000), "bfloat16")])
def test_the_thread_count_changes_no_bit(vector, restored_threads, shape, dtype):
    for call in every_call(*shape, dtype):
        pyffiops.set_num_threads(1)
        expected = call.run(vector)
        pyffiops.set_num_threads(3)
        assert_agree(call, call.run(vector), expected, exact=True)


@pytest.mark.gpu
def test_the_gpu_repeats_its_sums_to_the_bit(cuda):
    for call in every_call(1000, 2560, "bfloat16"):
        if not call.exact:
            assert_agree(call, call.run(cuda), call.run(cuda), exact=True)


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "dtype"), [((37, 259), "float32"), ((64, 512), "bfloat16")])
def test_kernels_that_start_early_wait_for_their_inputs(library, cuda, shape, dtype):
    late = pyffiops.load("late_copy", [Path(__file__).with_name("late_copy.cu")])

    class LateInputs:
        def __getattr__(self, name):
            def call(*args, **kwargs):
                tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves(args))
                inputs = [tensor.view(torch.uint8) for tensor in tensors]
                saved = [tensor.clone() for tensor in inputs]
                late.copy_(saved, [tensor.zero_() for tensor in inputs])
                return getattr(library, name)(*args, **kwargs)

            return call

    for call in every_call(*shape, dtype):
        expected = call.run(cuda)
        assert_agree(call, call.run(Cuda(LateInputs())), expected, exact=True)


def test_a_thread_that_flushes_subnormals_gets_the_same_bits(vector):
    for call in every_call(37, 259, "float32"):
        expected = call.run(vector)
        torch.set_flush_denormal(True)
        try:
            results = call.run(vector)
        finally:
            torch.set_flush_denormal(False)
        assert_agree(call, results, expected, exact=True)
