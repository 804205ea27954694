"""Writes files/layers*.pt. Run it with pyffiops at 22bf695, and the oldest supported torch."""

from pathlib import Path

import torch
from torch import nn

from pyffiops import quant

FILES = Path(__file__).parent / "files"

torch.manual_seed(0)
layers = nn.ModuleDict(
    {name: quant.Linear.from_linear(nn.Linear(64, 3), name) for name in ("q4_0", "nf4", "fp8")}
)
tied = nn.Sequential(nn.Embedding(5, 32), nn.Linear(32, 5))
tied[1].weight = tied[0].weight
layers["tied"] = quant.quantize_(tied, "q8_0")
inputs = dict.fromkeys(layers, torch.randn(2, 64)) | {"tied": torch.tensor([4, 0])}
with torch.no_grad():
    calls = {name: (x, layers[name](x)) for name, x in inputs.items()}

torch.save(layers, FILES / "layers_pickled.pt")
torch.save(layers.state_dict(), FILES / "layers_state_dict.pt")
torch.save(calls, FILES / "layers_calls.pt")
