"""Takes private names from a fork each, and prints what became of each feature, as JSON."""

import json
import os
import pkgutil
import sys

import torch
import torch._dynamo  # once, for all the forks
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import pyffiops
from pyffiops.frameworks.torch import private

op = pyffiops.register("quant").fake_quantize
X, Y = [0.25, 1.0], [0.0, 1.0]


def eager():
    x, out = torch.tensor(X), torch.empty(2)
    for _ in range(40):
        assert op(x, 1.0).tolist() == op(x, 1.0, out=out).tolist() == Y
    assert out._version == 40
    assert op(x._neg_view(), 1.0).tolist() == [0, -1]
    assert op(torch._efficientzerotensor(2), 1.0).tolist() == [0, 0]


def operators():
    class Listens(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            heard.append(str(function))
            return function(*args, **kwargs or {})

    heard, x = [], torch.tensor(X)
    with Listens():
        op(x, 1.0)
    assert any("fake_quantize" in name for name in heard)
    with FakeTensorMode():
        assert op(torch.empty(3), 1.0).shape == (3,)


def autograd():
    x = torch.tensor([0.25, 999.0], requires_grad=True)
    op(x, 1.0).sum().backward()
    assert x.grad.tolist() == [1, 0]


def vmap():
    assert torch.vmap(lambda x: op(x, 1.0))(torch.tensor([X, X])).tolist() == [Y, Y]


def compiled():
    function = torch.compile(lambda x: op(x, 1.0), backend="eager", fullgraph=True)
    assert function(torch.tensor(X)).tolist() == Y


def outcome(use):
    try:
        use()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "works"


def without(names, uses):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    for feature in private.FEATURES.values():
        feature.update(dict.fromkeys(feature.keys() & names, "_C:_renamed"))
    if len(names) > 1:
        del torch.utils.checkpoint._infer_device_type
    print(json.dumps([names[0], {use.__name__: outcome(use) for use in uses}]), flush=True)
    os._exit(0)


paths = {name: path for feature in private.FEATURES.values() for name, path in feature.items()}
for path in paths.values():
    pkgutil.resolve_name(f"torch.{path}".replace(".:", ":"))
if sys.argv[1] == "all":
    without(list(paths), [eager, operators, autograd, vmap])
else:
    torch.compile(lambda x: -x, backend="eager")(torch.ones(1))
    for name in paths:
        without([name], [eager, operators, autograd, vmap, compiled])
