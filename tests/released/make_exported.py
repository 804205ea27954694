"""Made files/exported_*.pt2, the programs of torch.export that commit 22bf695 could store.

They are never made again. It ran with that commit built in RELEASE, Python 3.11 and torch 2.10:

    PYTHONPATH=RELEASE python tests/released/make_exported.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import pyffiops

HERE = Path(__file__).parent


def install(folder):
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", f"-I{pyffiops.get_include()}"]
    subprocess.run(
        ["cc", *flags, HERE / "exported.c", "-o", f"{folder}/libexported.so"], check=True
    )
    sys.path.append(folder)
    return pyffiops.register("libexported")


def save(name, function, *examples, functional=False):
    class Program(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    program = torch.export.export(Program(), examples)
    program = program.run_decompositions({}) if functional else program
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths
    torch.export.save(program, HERE / "files" / f"exported_{name}.pt2")


def main(folder):
    quant, ops = pyffiops.register("quant"), install(folder)
    chosen = pyffiops.to_torch(ops, namespace="released")

    def forms(x):
        given = ops.options(x, 1 - 2j, b"\0\xff", [x, x], seed=7)
        return given.y, given.size + x, ops.options(x, 3, b"ab").y

    def gradient(a, b, d_y):
        d_a, _ = pyffiops.to_torch(ops.product_backward)(a, b, d_y, _absent="d_b")
        return ops.product(a, b), d_a, chosen.product(a, a)

    def swap(flat):
        return ops.swap_(flat[:2], flat[2:])

    save("outputs", quant.quantize_rows, torch.ones(1, 2))
    save("forms", forms, torch.ones(1))
    save("gradient", gradient, torch.ones(2), torch.ones(2), torch.ones(2))
    save("functional", swap, torch.ones(4), functional=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
