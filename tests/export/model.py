"""A small model with quantized layers and an op of its own, for the hosts that run models."""

from support.building import PLUGINS

from pyffiops import quant

FEATURES = 64
QUANT_OPS = ("linear_q4_0", "linear_nf4", "linear_nf4_rounded")

SOURCE = PLUGINS / "gating.c"


def make_model(gating, device="cpu"):
    """`gating` is the plugin of SOURCE. The model takes float32[batch, FEATURES]."""
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            dense = [torch.nn.Linear(FEATURES, width, device=device) for width in (128, 32)]
            self.up = quant.Linear.from_linear(dense[0], "q4_0")
            self.down = quant.Linear.from_linear(dense[1], "nf4")

        def forward(self, x):
            return self.down(gating.gate(self.up(x), 0.1))

    torch.manual_seed(0)
    return Model().eval().requires_grad_(False)
