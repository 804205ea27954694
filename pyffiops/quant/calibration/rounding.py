"""Rounds a matrix to NF4 a column at a time, feeding each one's error into those that are left.

This is GPTQ (Frantar et al., 2022). With inputs X and errors E in the weights, the outputs' squared
error is |E L|², where L Lᵀ = Xᵀ X. L is lower triangular, so column k of E L depends only on the
columns of E from k on. Rounding from the last to the first thus lets each cancel what it can.
"""

import dataclasses
from typing import Any, Self

import torch
from torch import Tensor

from pyffiops.quant.packed import ops

BLOCK = 64
_PANEL = 64  # columns whose errors reach the rest in one matrix multiplication
_CLIPPINGS = (0.96, 0.92, 0.88, 0.84, 0.8)
_DAMPING = 0.01


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What rounding needs to know of a layer's inputs."""

    importance: Tensor
    """Each column's sum of squares."""
    order: Tensor
    """The columns by rising importance, so that those that matter most are rounded first."""
    feedback: Tensor
    """L for that order, with each column divided by its diagonal element."""

    @classmethod
    def of(cls, x: Tensor) -> Self:
        """`x` has a row for each token, and must be finite and not all zeros."""
        x = x / x.abs().max()
        products = x.T @ x
        importance = products.diagonal().clone()
        order = importance.argsort(stable=True)
        products = products[order][:, order]
        # The fewer the tokens, the more of the columns' correlation is chance.
        doubt = x.shape[1] / len(x)
        products.diagonal().mul_(1 + doubt).add_(_DAMPING * importance.mean())
        factor = torch.linalg.cholesky(products)
        return cls(importance, order, factor.div_(factor.diagonal().clone()))


def choose_scales(weight: Tensor, inputs: Inputs) -> Tensor:
    """Return each block's absmax. Clipping a few weights may leave finer steps for the rest."""
    blocks = weight.view(len(weight), -1, BLOCK)
    importance = inputs.importance.view(-1, BLOCK)
    importance = importance + _DAMPING * importance.mean()
    largest = blocks.abs().amax(2)

    def error(scales: Tensor) -> Any:
        clipped = blocks.clamp(-scales[..., None], scales[..., None])
        rounded = ops.dequantize_nf4(*ops.quantize_nf4(clipped), list(blocks.shape))
        return rounded.sub_(blocks).square_().mul_(importance).sum(2)

    best, least = largest, error(largest)
    for share in _CLIPPINGS:
        errors = error(scales := largest * share)
        best, least = torch.where(errors < least, scales, best), torch.minimum(errors, least)
    return best.reshape(-1)


def pack(weight: Tensor, scales: Tensor, levels: Tensor, inputs: Inputs) -> Tensor:
    """Return NF4's bytes for the given scales. `levels` is its code book."""
    order, feedback = inputs.order, inputs.feedback
    scales = scales.view(len(weight), -1).T.contiguous()
    divisors, blocks = torch.where(scales == 0, torch.inf, scales), (order // BLOCK).tolist()
    boundaries = (levels[:-1] + levels[1:]) / 2
    columns = weight.T[order].contiguous()  # each is replaced by its error once it is rounded
    codes = torch.empty_like(columns, dtype=torch.uint8)
    for end in range(len(columns), 0, -_PANEL):
        start = max(end - _PANEL, 0)
        targets = torch.addmm(columns[start:end], feedback[end:, start:end].T, columns[end:])
        for k in reversed(range(start, end)):
            target = torch.addmv(
                targets[k - start], columns[k + 1 : end].T, feedback[k + 1 : end, k]
            )
            codes[k] = nearest = torch.bucketize(target / divisors[blocks[k]], boundaries)
            columns[k].addcmul_(levels[nearest], scales[blocks[k]], value=-1)
    pairs = codes[order.argsort()].T.reshape(-1, 2)
    return pairs[:, 0] << 4 | pairs[:, 1]
