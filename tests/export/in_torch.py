"""Runs in a process that has torch, but not pyffiops: `in_torch.py CALLS RESULTS LIBRARY...`.

It makes the calls that test_libtorch.py saved, and saves what each returned and did to its
arguments, or its error. It also saves the schema of each operator.
"""

import sys

import torch

sys.modules["pyffiops"] = None
calls, results, *libraries = sys.argv[1:]
for library in libraries:
    torch.ops.load_library(library)


def make(name, args, kwargs):
    namespace, name = name.split("::")
    operator = getattr(getattr(torch.ops, namespace), name).default
    try:
        return str(operator._schema), operator(*args, **kwargs), args, kwargs
    except RuntimeError as error:
        return str(operator._schema), error.args[0], None, None


torch.save([make(*call) for call in torch.load(calls, weights_only=False)], results)
