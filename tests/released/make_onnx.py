"""Wrote files/nodes.onnx, in node format 1. A stored file is never written again."""

from pathlib import Path

import torch

import pyffiops

HERE = Path(__file__).parent
quant = pyffiops.register("quant")
report = pyffiops.to_torch(pyffiops.load("nodes", [HERE / "nodes.cpp"]).report)


class Model(torch.nn.Module):
    def forward(self, x):
        written = [x + 1, x + 2]
        given = 2**53 + 1, x.shape[0], 0.1, True, "é", b"\0\xff", 1 + 0.3j, [4, -5], [0, 0.7]
        facts, same = report(written, torch.complex(x, -x), *given, ["", "abc"], None)
        return quant.quantize(x, 0.5, dtype=torch.uint8), facts, same, written[1]


if __name__ == "__main__":
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.onnx.export(Model().eval(), (torch.ones(4),), dynamic_shapes=shapes)
    for node in program.model.graph:
        node.metadata_props.clear()  # which name this machine's files
    program.save(HERE / "files" / "nodes.onnx", external_data=False)
