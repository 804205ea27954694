"""Lays a signature out in the structs of pyffiops/native/check/plan.h and frame/python_plan.h."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from pyffiops.core import ffi, lib
from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES
from pyffiops.signature import Expr, Parameter

if TYPE_CHECKING:
    from pyffiops.loading.description import OpDescription

# Any other operator's constant is NODE_ and its name.
_ACTIONS = {
    "_": "unset",
    "...": "free",
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "//": "divide",
    "%": "modulo",
    "**": "power",
    "&": "bits",
    "/": "ratio",
    "==": "equal",
    "!=": "unequal",
    "<": "less",
    "<=": "at_most",
    ">": "greater",
    ">=": "at_least",
}
_READS_A_PARAMETER = ("count", "present", "bool", "float", "str", "shape", "item", "stride")
Row = dict[str, Any]
Classes = dict[str, tuple[type, int]]
"""Each class of the plugin, with its record or its destructor."""


def kind_code(kind: str) -> int:
    """Return the `PfoKind` of a parameter's kind."""
    name = f"{kind[5:-1]}_list" if kind.startswith("list[") else kind
    return int(lib.KIND_TYPE if kind == "type" else getattr(lib, f"PFO_KIND_{name.upper()}"))


def make(
    name: str, op: OpDescription, code: dict[int, int], result: Any, classes: Classes
) -> tuple[int, object]:
    """Return a plan's address, and what keeps it alive. `code` has the function of each record."""
    signature = op.signature
    tables = Tables(op, {key: (kind, code[record]) for key, (kind, record) in classes.items()})
    parameters = [tables.parameter(p, is_output=False) for p in signature.parameters]
    parameters += [tables.parameter(output, is_output=True) for output in signature.outputs]
    conditions = [tables.condition(condition) for condition in signature.conditions]
    solutions = [tables.solution(*solution) for solution in signature.solutions]
    prechecks = op.prechecks() if any(row["zeros"] for row in parameters) else {}

    def functions(record: int) -> Row:
        if record in op.launches:
            from pyffiops.calling import launches

            tables.kept.append((own := Tables(op, {})).kept)
            return launches.kernel_fields(op, record, own)
        addresses = {"function": code[record], "precheck": code.get(prechecks.get(record, -1), 0)}
        return {field: ffi.cast("PfoFunction", address) for field, address in addresses.items()}

    kernels = [
        {
            "device": runtime.KINDS[kernel.device].type if kernel.device in runtime.KINDS else 0,
            "device_name": tables.text(kernel.device),
            **functions(kernel.record),
            "dtypes": tables.new("char[]", bytes(DTYPES[d].code for d in kernel.dtypes.values())),
        }
        for kernel in op.kernels
    ]
    names = [ffi.NULL if run else tables.text(each) for each, run in tables.names]
    shape_function = 0 if op.shape_record is None else code[op.shape_record]

    def any_has(*fields: str) -> bool:
        return any(row.get(field) for row in parameters for field in fields)

    has_unusual_outputs = any_has("is_made") or any(each.optional for each in signature.outputs)
    is_placed = any(row["array_flags"] & ~lib.WRITTEN for row in parameters)
    plan = {
        "name": tables.text(name),
        "parameter_count": len(signature.parameters),
        "output_count": len(signature.outputs),
        "slot_count": len(signature.slots),
        "variable_count": len(signature.variables),
        "name_count": len(names),
        "condition_count": len(conditions),
        "kernel_count": len(kernels),
        "is_elementwise": op.is_elementwise,
        "is_random": "random" in op.traits,
        "solution_count": len(solutions),
        "has_late_checks": bool(conditions) or any_has("has_checks"),
        "has_late_dtypes": any_has("counterparts")
        or any(p.default_variable for p in signature.parameters),
        "has_integers": any(row["binds"] >= 0 for row in parameters),
        "has_seeds": any_has("is_seed"),
        "has_objects": any(each.class_name for each in signature.slots),
        "has_zeros": any_has("zeros"),
        "has_unusual_outputs": has_unusual_outputs,
        "has_forms": any(p.array and p.array.forms for p in signature.parameters),
        "reads_strides": signature.reads_strides,
        "forms": tables.new("Form[]", tables.forms),
        "solutions": tables.new("Solution[]", solutions),
        "parameters": tables.new("Parameter[]", parameters),
        "nodes": tables.new("Node[]", tables.nodes),
        "axes": tables.new("Axis[]", tables.axes),
        "conditions": tables.new("Condition[]", conditions),
        "kernels": tables.new("Kernel[]", kernels),
        "names": tables.new("char *[]", names),
        "slot_names": tables.new("char *[]", [tables.text(each.name) for each in signature.slots]),
        "shape_function": ffi.cast("PfoFunction", shape_function),
    }
    objects = list(map(tables.python_parameter, (*signature.parameters, *signature.outputs)))
    python = {
        "plan": plan,
        "prefix": tables.pointer(f"{name}(): "),
        "result_type": tables.pointer(result),
        "positional_count": sum(not parameter.keyword_only for parameter in signature.parameters),
        "has_autocast": bool(op.autocast),
        "takes_memo": not (shape_function or is_placed or any_has("is_made", "is_seed", "zeros")),
        "parameters": tables.new("PythonParameter[]", objects),
    }
    return int(ffi.cast("uintptr_t", tables.new("PythonPlan *", python))), tables.kept


class Tables:
    def __init__(self, op: OpDescription, classes: Classes) -> None:
        self.signature = signature = op.signature
        self.classes = classes
        wholes = (*signature.shaping, *signature.conditions)
        parts = (part for whole in wholes for part in whole.walk())
        self.compared = {part.value for part in parts if part.operator == "float"}
        self.numbers = {p.name: number for number, p in enumerate(signature.parameters)}
        self.item_runs, self.same_length = dict(signature.item_runs), dict(signature.same_length)
        self.nodes: list[Row] = []
        self.axes: list[Row] = []
        self.forms: list[Row] = []
        self.names: dict[tuple[str, bool], int] = {}
        self.kept: list[object] = []

    def new(self, c_type: str, content: object) -> Any:
        self.kept.append(ffi.new(c_type, content))
        return self.kept[-1]

    def text(self, text: str) -> Any:
        return self.new("char[]", text.encode())

    def pointer(self, value: object) -> Any:
        self.kept.append(value)
        return ffi.cast("PyObject *", id(value))

    def python_parameter(self, parameter: Parameter) -> Row:
        row = {"keyword": self.pointer(sys.intern(parameter.name))}
        if parameter.has_default:
            row["default_value"] = self.pointer(parameter.default)
        if parameter.choices:
            row["choices"] = self.pointer(parameter.choices)
        if parameter.class_name:
            row["class_type"] = self.pointer(self.classes[parameter.class_name][0])
        return row

    def parameter(self, parameter: Parameter, *, is_output: bool) -> Row:
        array, name, kind = parameter.array, parameter.name, parameter.kind
        forms = [self._form(axes) for axes in (array.shapes if array else [()])]
        variable = array.dtype if array and array.is_generic else parameter.variable
        unnamed = (row["node"] for row in self.axes[forms[0]["first_axis"] :] if row["name"] < 0)
        checked = (self.nodes[node]["action"] != lib.NODE_FREE for node in unnamed)
        integer = parameter.number or kind
        written = is_output or parameter.mutable_object or bool(array and array.mutable)
        placement = array.fortran * lib.FORTRAN | array.host * lib.ON_HOST if array else 0
        placement |= lib.SHAPE_ONLY if array and array.shape_only else 0
        return (
            self._rarities(parameter, is_output, forms)
            | forms[0]
            | {
                "name": self.text(name),
                "kind": kind_code(kind),
                "dtype": DTYPES[array.dtype].code if array and not variable else 0,
                "variable": self.signature.variables.index(variable) if variable else -1,
                "written": written,
                "array_flags": written * lib.WRITTEN | placement,
                "strided": bool(array and array.strided),
                "optional": parameter.optional,
                "has_checks": not is_output and any(checked),
                "same_length": self.numbers.get(self.same_length.get(name, ""), -1),
                "binds": self._name(name, integer != "int")
                if integer in ("int", "list[int]")
                else -1,
            }
        )

    def _form(self, axes: tuple[Expr, ...]) -> Row:
        self.axes += map(self._axis, axes)
        return {
            "first_axis": len(self.axes) - len(axes),
            "axis_count": len(axes),
            "run_position": next((place for place, axis in enumerate(axes) if axis.is_run), -1),
        }

    def _rarities(self, parameter: Parameter, is_output: bool, forms: list[Row]) -> Row:
        array, followed = parameter.array, parameter.default_variable
        row: Row = {
            "is_seed": bool(array and array.seed),
            "zeros": bool(array and array.zeros),
            "is_made": is_output and (not array or array.dynamic),
            "is_compared": parameter.name in self.compared,
            "switch_on": self.node(parameter.switch) if parameter.switch else -1,
            "number": kind_code(parameter.number) if parameter.number else 0,
            "length": -1 if parameter.length is None else parameter.length,
            "default_variable": self.signature.variables.index(followed) if followed else -1,
        }
        if array and array.forms:
            row |= {"first_form": len(self.forms), "form_count": len(forms)}
            row["form_name"] = self._name(f"the form of {parameter.name}", True)
            for form, (condition, _) in zip(forms, array.forms, strict=True):
                self.forms.append(form | {"condition": self.node(condition) if condition else -1})
        if is_output and (model := self.signature.ordered_like(parameter)):
            row |= {"is_ordered": True, "ordered_like": self.numbers[model.name]}
        if parameter.choices:
            row["choices"] = self.new("char *[]", [*map(self.text, parameter.choices), ffi.NULL])
        if parameter.class_name:
            row["destroy"] = ffi.cast("void (*)(void *)", self.classes[parameter.class_name][1])
        if array and array.derived:
            codes = (DTYPES[array.dtype_in({array.dtype: name})].code for name in DTYPES)
            row["counterparts"] = self.new("char[]", bytes([0, *codes]))
        return row

    def solution(self, name: str, source: str, form: int, place: int, inverse: Expr) -> Row:
        return {
            "name": self._name(name, False),
            "parameter": self.numbers[source],
            "form": form,
            "axis": place,
            "node": self.node(inverse),
        }

    def condition(self, condition: Expr) -> Row:
        lists = (self.item_runs[n.value] for n in condition.leaves() if n.value in self.item_runs)
        listed = self.numbers.get(next(lists, ""), -1)
        return {"node": self.node(condition), "list": listed, "text": self.text(condition.text)}

    def _name(self, name: str, is_run: bool) -> int:
        return self.names.setdefault((name, is_run), len(self.names))

    def _axis(self, axis: Expr) -> Row:
        is_run = axis.operator == "run" and axis.value not in self.item_runs
        name, factor = (axis.value, 1) if is_run else axis.binder() or (None, 1)
        node = self.node(axis)
        return {"node": node, "name": self._name(name, is_run) if name else -1, "factor": factor}

    def _add(self, action: str, left: int, right: int, is_run: bool, value: int = 0) -> int:
        code = getattr(lib, f"NODE_{_ACTIONS.get(action, action).upper()}")
        row = {"action": code, "left": left, "right": right, "is_run": is_run, "value": value}
        self.nodes.append(row)
        return len(self.nodes) - 1

    def _join(self, items: tuple[Expr, ...]) -> int:
        """Join halves, so that a long tuple cannot make the evaluator recurse deeply."""
        if not items:
            return self._add("empty", -1, -1, True)
        half = len(items) // 2
        right = self._join(items[half:]) if half else self.node(items[0])
        return self._add("join", self._join(items[:half]), right, True)

    def node(self, expression: Expr) -> int:
        action, operands, value = expression.operator, expression.operands, expression.value
        if action == "tuple":
            return self._join(operands)
        if action in ("slice", "replace"):
            return self._add(action, self.node(operands[0]), self._join(operands[1:]), True)
        if action == "if":
            truth, then, otherwise = map(self.node, operands)
            pair = self._add("pair", then, otherwise, False)
            number = self._add(action, truth, pair, expression.is_run)
            self.nodes[number]["is_float"] = expression.is_float
            return number
        if action == "run" and value in self.item_runs:
            action, value = "item_run", self.numbers[self.item_runs[value]]
        elif action in ("axis", "run", "dynamic"):
            value = self._name(value, action == "run")
        elif action in _READS_A_PARAMETER:
            value = self.numbers[value]
        elif action == "number":
            value = ffi.cast("int64_t *", self.new("double *", value))[0]
        elif action == "text":
            value = int(ffi.cast("intptr_t", self.text(value)))
        elif action == "/" or any(operand.is_float for operand in operands):
            value = lib.ON_FLOATS
        elif operands and operands[0].operator in ("str", "text"):
            value = lib.ON_STRINGS
        left, right = (*map(self.node, operands), -1, -1)[:2]
        number = self._add(action, left, right, expression.is_run, value or 0)
        self.nodes[number]["is_float"] = expression.is_float
        return number
