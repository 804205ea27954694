"""onnxruntime: a custom operator for each op, on the CPU and on CUDA."""

from __future__ import annotations

from pyffiops.dtypes import DTYPES
from pyffiops.export import text
from pyffiops.export.parts import Job, Parts
from pyffiops.frameworks import onnx_nodes
from pyffiops.loading.description import OpDescription
from pyffiops.signature import Parameter, compatibility

_PROVIDERS = ("cpu", "cuda")


def refusal(op: OpDescription) -> str | None:
    if op.kernels and not any(kernel.device in _PROVIDERS for kernel in op.kernels):
        return "it has no kernel for the CPU or for CUDA"
    return onnx_nodes.refusal(op)


def generate(job: Job, ops: list[OpDescription]) -> Parts:
    types = (onnx_nodes.ELEMENT_TYPES.get(name, 0) for name in DTYPES)
    lines = [
        "#include <hosts/onnxruntime/node.h>",
        f"const char node_domain[] = {text.string(onnx_nodes.domain(job.description.name))};",
        f"const int node_format = {onnx_nodes.FORMAT};",
        f"const uint8_t element_types[] = {{0, {', '.join(map(str, types))}}};",
        f"const int dtype_count = {len(DTYPES) + 1};",
        f"const int node_type_count = {len(ops)};",
        "const NodeType node_types[] = {",
        *(f"    {{{', '.join(_fields(job, op))}}}," for op in ops),
        "};\n",
    ]
    return Parts(sources={"node_types.c": "\n".join(lines)}, symbols=["RegisterCustomOps"])


def _fields(job: Job, op: OpDescription) -> list[str]:
    """Return those of a `NodeType`."""
    own = compatibility.key(op.signature)
    keys = [own, *(key for key in compatibility.earlier(op.signature) if key != own)]
    words = [word for parameter in op.signature.parameters for word in _default(parameter)]
    defaults = ", ".join(f"(int64_t){word % 2**64}u" for word in [*words, 0])
    return [
        job.plan(op),
        *map(text.string, (op.name, " ".join(keys), op.declaration)),
        f"(const int64_t[]){{{defaults}}}",
        str(int(any(kernel.device == "cuda" for kernel in op.kernels))),
    ]


def _default(parameter: Parameter) -> list[int]:
    if not parameter.has_default or parameter.default is None:
        return [-1]
    value = onnx_nodes.attribute(parameter, parameter.default)
    words = (
        [value] if isinstance(value, int) else value.encode() if isinstance(value, str) else value
    )
    return [len(words), *words]
