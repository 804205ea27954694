"""The operators that an exported library defines in libtorch."""

import sys
from pathlib import Path

import numpy as np
import pytest
from export.driving import each, every_call, require_agreement
from export.exporting import run_program
from support.building import run_python

import pyffiops
from pyffiops.arrays.dtype_names import numpy_dtype
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks.arguments import has_objects, is_mutable

pytestmark = pytest.mark.posix
torch = pytest.importorskip("torch")

from pyffiops.frameworks.torch import overlap, schema  # noqa: E402

IN_TORCH = [name for name, dtype in DTYPES.items() if hasattr(torch, name) and dtype.lanes == 1]


def as_tensor(array, device):
    """Keep its layout on the CPU. On a GPU it is dense, as Python's was."""
    if not isinstance(array, np.ndarray):
        return array
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device=device)
    dense = torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)
    if device != "cpu":
        return dense.to(device)
    strides = [stride // array.itemsize for stride in array.strides]
    return torch.empty_strided(array.shape, strides, dtype=dtype).copy_(dense)


def as_array(tensor):
    if tensor is None:
        return None
    dtype = numpy_dtype(DTYPES[str(tensor.dtype).removeprefix("torch.")].code)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return dense.reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)


def spelled(call):
    values = {}
    for p in call.op.description.signature.parameters:
        device = "cpu" if p.array and p.array.host else call.device
        values[p.name] = each(lambda v, device=device: as_tensor(v, device), call.arguments[p.name])
    if schema.is_factory(call.op.description.signature):
        values["device"] = torch.device(call.device)
    return (pyffiops.to_torch(call.op).name(), *schema.spell(call.op, values))


def replay(folder, calls, work):
    """Require libtorch's operators to agree with Python. Returns how many calls were valid."""
    calls = [call for call in calls if not has_objects(call.op.description.signature)]
    torch.save(list(map(spelled, calls)), work / "calls")
    script = Path(__file__).with_name("in_torch.py")
    run_program(sys.executable, script, work / "calls", work / "results", *folder.glob("*.so"))
    answers = torch.load(work / "results", weights_only=False)
    for call, (text, returned, args, kwargs) in zip(calls, answers, strict=True):
        signature = call.op.description.signature
        assert text == str(pyffiops.to_torch(call.op)._schema)
        if args is None:
            require_agreement(call, None, returned)
            continue
        outputs = returned if len(signature.outputs) > 1 else [returned]
        results = {
            o.name: each(as_array, value) if o.array else value.item()
            for o, value in zip(signature.outputs, outputs, strict=False)
        }
        after = schema.read(call.op, args, kwargs)
        results |= {
            p.name: each(as_array, after[p.name]) for p in signature.parameters if is_mutable(p)
        }
        require_agreement(call, results)
    return sum(call.error is None for call in calls)


@pytest.mark.slow
@pytest.mark.parametrize("plugin", ["language", "wide", "forms", "quant"])
def test_generated_calls_agree_with_python(plugin, request, deploy, tmp_path):
    library = pyffiops.register(plugin) if plugin == "quant" else request.getfixturevalue(plugin)
    folder = deploy(plugin if plugin == "quant" else library)
    assert replay(folder, every_call(library, 24, dtypes=IN_TORCH), tmp_path) > 100


@pytest.fixture(scope="module")
def ops(language, wide, deploy):
    assert overlap.check  # the other tests of this process expect Python's
    for library in (language, wide):
        (path,) = deploy(library, "--namespace", "deployed").glob("*.so")
        torch.ops.load_library(path)
    return torch.ops.deployed


def test_none_stands_for_the_defaults_that_a_schema_cannot_hold(ops, language):
    assert bytes(ops.echo().tolist()) == bytes(language.echo())
    assert [each.item() for each in ops.options()] == [-761, 2.0, False]
    assert ops.cast(torch.ones(2, dtype=torch.float64)).dtype == torch.float64
    assert ops.convert(torch.ones(2).half()).dtype == torch.float32
    assert ops.pair(torch.ones(2), True, _absent="a")[0] is None


def test_a_functional_operator_writes_to_copies(ops):
    x, seen = torch.arange(6.0).reshape(2, 3), torch.zeros(2, 3)
    y, flat, (copy,) = ops.columns__functional(x, seen)
    assert torch.equal(copy, x) and torch.equal(y, x) and not seen.any()
    assert flat.tolist() == [0, 3, 1, 4, 2, 5]


def test_differentiating_is_an_error(ops):
    x = torch.ones(3, requires_grad=True)
    y = ops.axpy(x, x) + x
    assert y.tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match="derivative for deployed::axpy is not implemented"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="derivative for deployed::add_each"):
        (ops.add_each([x], [x])[0][0] + x).sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward AD"):
        ops.reverse(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def test_a_write_cannot_leave_a_wrong_gradient(ops):
    weight, two = torch.ones(3, requires_grad=True), torch.tensor([2.0])
    for write in (lambda x: ops.scale_([x], two), lambda x: ops.swap(x[:1], x[1:2])):
        saved = torch.arange(3.0)
        loss = (weight * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with pytest.raises(RuntimeError, match=r"xs\[0\] requires grad"):
        ops.scale_([weight * 1], two)
    with pytest.raises(RuntimeError, match=r"factor requires grad and xs\[0\] is written"):
        ops.scale_([torch.ones(3)], weight[:1])
    with torch.no_grad():
        ops.scale_([weight], two)
    assert weight.tolist() == [2, 2, 2] and weight._version == 1


def test_tensors_that_are_not_what_their_memory_says(ops):
    z = torch.tensor([3 + 4j])
    assert ops.axpy(z.conj().imag, torch.zeros(1)).tolist() == [-4]
    original = torch.ones(3)
    lazy = original._lazy_clone()
    ops.scale_([lazy], torch.tensor([2.0]))
    assert original.tolist() == [1, 1, 1] and lazy.tolist() == [2, 2, 2]
    assert ops.reverse(torch._efficientzerotensor(2)).tolist() == [0, 0]
    for x, words in ((original.to_sparse(), "not a dense"), (original.to("meta"), "neither on")):
        with pytest.raises(RuntimeError, match=rf"language.reverse\(\): x is {words}"):
            ops.reverse(x)
    with pytest.raises(RuntimeError, match="may overlap each other"):
        ops.swap(torch.ones(1).expand(3), original)
    with torch.inference_mode():
        made = torch.ones(3)
        ops.scale_([made], torch.tensor([2.0]))
    with pytest.raises(RuntimeError, match="inference tensor"):
        ops.scale_([made], torch.tensor([2.0]))
    assert made.tolist() == [2, 2, 2]


def test_no_call_keeps_its_tensors(ops):
    x = torch.ones(3)
    calls = (
        lambda: ops.add_each([x, x], [x, x]),
        lambda: ops.add_each([x, x], [x]),
        lambda: ops.matmul(x[None], x[:, None].expand(3, 3), x),
        lambda: ops.nonzero(x, "throw"),
        lambda: ops.scale___functional([x], x),
    )
    for call in calls:
        try:  # noqa: SIM105
            call()
        except RuntimeError:
            pass
        assert x._use_count() == 1


@pytest.mark.slow
def test_it_shares_a_process_with_pyffiops_and_with_copies_of_itself(language, deploy):
    folders = (deploy(language), deploy(language, "--op", "split"))
    code = """
        import pytest, torch
        for folder in sys.argv[2:]:
            torch.ops.load_library(f"{folder}/liblanguage_ops.so")
        x = torch.ones(4)
        with pytest.raises(RuntimeError, match="op..: a and c are both written"):
            torch.ops.pyffiops.require_disjoint("op", "a b c", [x[:2], x[3:], x[1:3]], [])
        torch.ops.pyffiops.require_disjoint_views("op", "a b", [x[::2], x[1::2]])
        split = pyffiops.to_torch(pyffiops.register(sys.argv[1]).split)
        print(split(x)[0].tolist())
    """
    assert run_python(code, language.__file__, *folders) == "[1.0, 1.0]"


@pytest.mark.slow
def test_loading_it_for_another_host_leaves_pyffiops_its_names(language, deploy):
    code = """
        import ctypes, torch
        library = pyffiops.register(sys.argv[1])
        ctypes.CDLL(f"{sys.argv[2]}/liblanguage_ops.so")
        print(pyffiops.to_torch(library.split).name())
    """
    name = run_python(code, language.__file__, deploy(language))
    assert name == pyffiops.to_torch(language.split).name() and "_exact" not in name
