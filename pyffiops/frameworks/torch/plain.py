"""What makes a call plain: tensors of no subclass, which nothing but autograd is watching."""

import torch

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class RequiresGrad(str):
    """The reason for a call that only autograd must see: no mode or transform is active."""


class Unheard(str):
    """The reason for a call that began before checkpointing was watched, and must begin again."""
