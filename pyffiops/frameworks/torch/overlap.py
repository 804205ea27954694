"""Checks that written tensors do not overlap, where the op itself is not given their memory.

That is known only when a compiled program runs, since torch reuses a graph for inputs that alias
differently. So the checks are operators, and stay in the graph.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from pyffiops.arrays import overlap
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks.torch import is_ordinary, private

_CODES = {getattr(torch, name, None): dtype.code for name, dtype in DTYPES.items()}
_META_ADDRESS = 4096
"""Where a meta tensor's storage is taken to begin."""


def require_disjoint(op_name: str, labels: str, tensors: Sequence[torch.Tensor], *_: Any) -> None:
    """Raise `ValueError` if two of the tensors overlap. Spaces part the labels."""
    groups: dict[Any, list[overlap.Row]] = collections.defaultdict(list)
    for label, tensor in zip(labels.split(), tensors, strict=True):
        if not is_ordinary(tensor) or tensor.dtype not in _CODES:
            continue  # it has no memory of its own, or the op will refuse it
        if tensor.is_meta:
            group = groups[private.storage_id(tensor)]
            address = _META_ADDRESS + int(tensor.storage_offset()) * tensor.itemsize
        else:
            group, address = groups[tensor.device], tensor.data_ptr()
        group.append((label, address, _CODES[tensor.dtype], tensor.shape, tensor.stride()))
    for rows in groups.values():
        overlap.require_disjoint(f"{op_name}(): ", rows)


def check_views(op_name: str, written: dict[str, torch.Tensor]) -> None:
    """While a graph is functionalized, add a check that writes nothing.

    Only views of one storage are compared: a compiler may merge others that hold equal values.
    """
    groups: dict[int, dict[str, torch.Tensor]] = collections.defaultdict(dict)
    for label, tensor in written.items():
        groups[private.storage_id(tensor)][label] = tensor
    for group in groups.values():
        if len(group) > 1:
            torch.ops.pyffiops.require_disjoint_views(op_name, " ".join(group), [*group.values()])


def _below_transforms(op_name: str, labels: str, *lists: list[torch.Tensor]) -> None:
    """`vmap` and its kin have no rule for an operator that writes, and wrap the real tensors."""
    with private.without_transforms():
        check(op_name, labels, *([torch.func.debug_unwrap(t) for t in each] for each in lists))


private.require("register_effect", "ORDERED")

# Exported programs name these operators, so they keep their names and schemas in every release.
# The first changes nothing. Declared to write `written`, it is given their real memory; declared to
# write `results`, it is neither dropped nor moved past the copies into `out=`.
library: Any = torch.library.Library("pyffiops", "FRAGMENT")  # type: ignore[no-untyped-call]
for _schema in (
    "require_disjoint(str op, str labels, Tensor(a!)[] written, Tensor(b!)[] results) -> ()",
    "require_disjoint_views(str op, str labels, Tensor[] views) -> ()",
):
    with contextlib.suppress(RuntimeError):  # an exported library has defined it
        library.define(_schema)
check = torch.ops.pyffiops.require_disjoint.default
for _name in ("require_disjoint", "require_disjoint_views"):
    library.impl(_name, require_disjoint, "CompositeExplicitAutograd")
    library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
library.impl("require_disjoint", _below_transforms, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake("pyffiops::require_disjoint_views", lambda *_: None, lib=library)
private.register_effect(library, "pyffiops::require_disjoint_views", private.ORDERED)
