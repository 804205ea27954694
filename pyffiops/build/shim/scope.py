"""The op's own names in a wrapped call: the variables that they become, and how they were used."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyffiops.build.shim.ops import NARROW_FLOATS, Kernel, Op
from pyffiops.build.shim.text import OWN, literal, names_in
from pyffiops.devices.gpus import gpus
from pyffiops.errors import BuildError
from pyffiops.signature import Parameter

NUMBERS = {"int": "int64_t", "float": "double", "bool": "bool"}
_REALS = {"bool": "bool", "float32": "float", "float64": "double"}
_COMPLEX = {"complex64": "float", "complex128": "double"}
_ITEMS = {"str": "str", "bytes": "uint8", "list[int]": "int64", "list[float]": "float64"}


def element_type(dtype: str, device: str, is_cxx: bool) -> str:
    if dtype in _COMPLEX:
        part = _COMPLEX[dtype]
        return f"std::complex<{part}>" if is_cxx else f"Pfo{part.title()}Complex_"
    if dtype not in NARROW_FLOATS:
        return "char" if dtype == "str" else _REALS.get(dtype, f"{dtype}_t")
    if not is_cxx:
        return f"struct pfo_{dtype}"
    own = gpus()[device].narrow_floats if device in gpus() else {}
    return own[dtype][0] if dtype in own else f"pfo::{dtype}"


class Pointer(NamedTuple):
    """An array, a string, bytes or a run, which the call sees as a pointer."""

    name: str
    dtype: str
    description: str
    is_read_only: bool
    is_on_device: bool
    bounds: tuple[str, str]
    """The lowest index, and one more than the highest."""


class Class(NamedTuple):
    type: str
    read_only_type: str
    destroy: str
    """A function, or `delete`."""


class Scope:
    def __init__(self, op: Op, kernel: Kernel, classes: Mapping[str, Class], is_cxx: bool) -> None:
        self.op, self.kernel, self.classes, self._is_cxx = op, kernel, classes, is_cxx
        self.outputs = op.signature.outputs
        self.slots = {each.name: slot for slot, each in enumerate(op.signature.slots)}
        self.parameters = {each.name: each for each in (*op.signature.slots, *op.scratch)}
        self.made = [each.name for each in self.outputs if each.class_name]
        self.pointers: dict[str, Pointer] = {}
        self.runs: set[str] = set()
        """The runs of axes, and the lists of numbers."""
        self._declarations: dict[str, str] = {}
        self.epilogue: list[str] = []
        """What follows a call that succeeded."""
        self.writes: dict[str, list[str]] = collections.defaultdict(list)
        """For each name, the conditions under which it is written, for the compiler to judge."""
        self.reads: set[str] = set()
        self.copied: set[str] = set()
        """The `str` and `bytes` outputs that are assigned, and so have no pointer."""
        self.strides: dict[str, set[int | None]] = collections.defaultdict(set)
        """The axes whose strides the call reads. None is any."""
        for variable, dtype in kernel.dtypes.items():
            self._declarations[OWN + variable] = f"typedef {self.element(dtype)} {OWN}{variable};"
        for each in self.parameters.values():
            self._bind(each)
        for each in op.signature.slots:
            self._bind_axes(each)
        stream = "void"
        if is_cxx and kernel.device in gpus():
            stream = f"struct {next(iter(gpus()[kernel.device].streams.values()))}"
        self._declare(f"{stream} *const", "stream", f"({stream} *)pfo_stream(pfo_call)")

    def element(self, dtype: str) -> str:
        return element_type(dtype, self.kernel.device, self._is_cxx)

    def dtype(self, each: Parameter) -> str:
        return each.array.dtype_in(self.kernel.dtypes) if each.array else _ITEMS[each.kind]

    def _declare(self, c_type: str, name: str, value: str, prefix: str = OWN) -> None:
        self._declarations.setdefault(prefix + name, f"{c_type} {prefix}{name} = {value};")

    def _bind(self, each: Parameter) -> None:
        name, slot, is_output = each.name, self.slots.get(each.name), each in self.outputs
        if each.class_name:
            self._bind_object(each)
        elif self.is_appended(each):
            pass
        elif each.kind in NUMBERS and is_output:
            self._declare(NUMBERS[each.kind], name, "0")
            setting = f"pfo_set_{each.kind}(pfo_call, {slot}, {OWN}{name})"
            self.epilogue.append(f"if (pfo_present(pfo_call, {slot})) {setting};")
        elif each.kind in NUMBERS:
            self._declare(f"const {NUMBERS[each.kind]}", name, f"pfo_{each.kind}(pfo_call, {slot})")
        elif each.kind == "complex":
            c_type = f"const {self.element('complex128')}"
            self._declarations["pfo_zero"] = "static const double pfo_zero[2] = {0, 0};"
            address = f"{self.present(each)} ? pfo_complex(pfo_call, {slot}) : pfo_zero"
            self._declare(c_type, name, f"*({c_type} *)({address})")
        elif each.array and self.kernel.is_elementwise:  # an output may be an input's memory
            if (dtype := self.dtype(each)) in NARROW_FLOATS and not self._is_cxx:
                raise BuildError(f"C has no {dtype} to pass to each=. Include a C++ header.")
            c_type = self.element(dtype)
            place = f"(({c_type} *)pfo_elements[{slot}])[pfo_at]"
            zero = "{}" if self._is_cxx else "{0}"
            self._declare(
                "const " * self.is_read_only(each) + c_type, name, zero if is_output else place
            )
            self.epilogue += [f"{place} = {OWN}{name};"] * (not self.is_read_only(each))
        elif each.kind in _ITEMS or (each.kind == "array" and not _is_shape(each)):
            self._bind_pointer(each)

    def _bind_object(self, each: Parameter) -> None:
        name, its = each.name, self.classes.get(each.class_name or "")
        if its is None:
            raise BuildError(f"{name} is a {each.class_name}, which Plugin.type has not declared.")
        if name in self.made:
            address = f"({its.type} *)&pfo_made[{self.made.index(name)}]"
            self._declare(f"{its.type} *const", name, address)
            message = literal(f"the call made no {each.class_name}: {name} is NULL")
            self.epilogue.append(
                f'if (!*{OWN}{name}) return pfo_fail(pfo_call, PFO_RUNTIME_ERROR, "%s", {message});'
            )
        else:
            c_type = its.type if each.mutable_object else its.read_only_type
            self._declare(c_type, name, f"({c_type})pfo_data(pfo_call, {self.slots[name]})")

    def _bind_pointer(self, each: Parameter) -> None:
        name, slot, array = each.name, self.slots.get(each.name), each.array
        c_type = f"{'const ' * self.is_read_only(each)}{self.element(self.dtype(each))} *"
        low, high = "0", f"pfo_count_{name}"
        if slot is None or self.is_allocated(each):
            self._declare(c_type, name, "NULL")
            self._declare("int64_t", name, "0", "pfo_count_")
        else:
            self._declare(f"{c_type}const", name, f"({c_type})pfo_data(pfo_call, {slot})")
            count = f"pfo_size(pfo_call, {slot})"
            if array and array.strided:
                low, count = f"pfo_low_{name}", f"pfo_extent_({self.value(name)}, 1)"
                self._declare(
                    "const int64_t", name, f"pfo_extent_({self.value(name)}, -1)", "pfo_low_"
                )
            elif each.kind == "str":
                count = f"(int64_t)pfo_length_(pfo_str(pfo_call, {slot})) + 1"
            self._declare(
                "const int64_t", name, f"{self.present(each)} ? {count} : 0", "pfo_count_"
            )
        if each.kind == "str" and each in self.outputs:  # what was allocated ends at its first NUL
            self.epilogue.append(
                f'if ({OWN}{name} && pfo_set_c_string_(pfo_call, {slot}, {OWN}{name}, "")) '
                "return PFO_MEMORY_ERROR;"
            )
        self.runs |= {name} if each.is_list else set()
        self.pointers[name] = Pointer(
            name,
            self.dtype(each),
            f"an array of {self.dtype(each)}" if array else f"a {each.kind}",
            self.is_read_only(each),
            bool(array and not array.host and self.kernel.device != "cpu"),
            (low, high),
        )

    def _bind_axes(self, each: Parameter) -> None:
        if each.kind != "array" or each.array is None or each.array.dynamic:
            return
        axes, value = each.array.axes, self.value(each.name)
        runs = [index for index, axis in enumerate(axes) if axis.is_run]
        for index, axis in enumerate(axes if not each.may_lack_array and len(runs) < 2 else ()):
            if axis.operator == "run" and OWN + axis.value not in self._declarations:
                count = f"pfo_count_{axis.value}"
                self._declare("const int64_t *const", axis.value, f"{value}->shape + {index}")
                self._declare("const int64_t", count, f"{value}->ndim - {len(axes) - 1}", "")
                self.runs.add(axis.value)
                self.pointers[axis.value] = Pointer(
                    axis.value, "int64", "a list of int64", True, False, ("0", count)
                )
            elif axis.operator == "axis":  # quicker than asking the host for it by name
                place = index - len(axes) if runs and index > runs[0] else index
                size = f"pfo_dim(pfo_call, {self.slots[each.name]}, {place})"
                self._declare("const int64_t", axis.value, size)

    def declarations(self, body: str) -> Iterator[str]:
        """Yield those of the variables that some code uses."""
        used = names_in(body)
        if any(each.kind == "complex" for each in self.parameters.values()):
            used.add("pfo_zero")
        yield from (text for name, text in self._declarations.items() if name in used)
        for name in own_names(self.op):
            if OWN + name in used and OWN + name not in self._declarations:
                yield f"const int64_t {OWN}{name} = pfo_axis(pfo_call, {literal(name)});"

    def lend(self) -> str:
        """Return a new variable for the copy of a number that is passed by reference."""
        name = f"pfo_lent_{len(self._declarations)}"
        aligned = "alignas(16)" if self._is_cxx else "_Alignas(16)"
        self._declarations[name] = aligned + " PfoLent_ " + name + " = {{{0}}, {0}};"
        return name

    def require_returned(self, memory: str, name: str, place: str) -> None:
        message = literal(
            f"what {place} points to was written after that function returned, and so did not "
            f"reach {name}. Pass the address of a variable of its type, and assign that to {name}"
        )
        failure = f'pfo_fail(pfo_call, PFO_RUNTIME_ERROR, "%s", {message})'
        self.epilogue.insert(0, f"if (!pfo_was_taken_back_(&{memory})) return {failure};")

    def value(self, name: str) -> str:
        return f"pfo_value(pfo_call, {self.slots[name]})"

    def is_read_only(self, each: Parameter) -> bool:
        is_written = each in self.outputs or each.name not in self.slots
        return not is_written and not (each.array and each.array.mutable)

    def is_allocated(self, each: Parameter) -> bool:
        """Return whether it is an output whose size the call chooses."""
        return each in self.outputs and (each.is_text or bool(each.array and each.array.dynamic))

    def is_appended(self, each: Parameter) -> bool:
        """Return whether it is a list that the call makes item by item."""
        return each in self.outputs and each.is_list and (not each.array or each.array.dynamic)

    def is_optional(self, each: Parameter) -> bool:
        return each.optional

    def is_number(self, name: str) -> bool:
        each = self.parameters.get(name)
        is_other = each and (each.class_name or _is_shape(each) or self.is_appended(each))
        return name != "stream" and name not in self.pointers and not is_other

    def present(self, each: Parameter) -> str:
        return f"pfo_present(pfo_call, {self.slots[each.name]})" if self.is_optional(each) else "1"

    def given(self, name: str) -> str:
        """Return a variable, after a check that fails the call if its parameter is absent."""
        each = self.parameters.get(name)
        is_element = each and each.array and name not in self.pointers
        if each and each.number:
            message = literal(
                f"{name} is no array, but the call uses it without asking is_array({name})"
            )
            is_array = f"pfo_is_array(pfo_call, {self.slots[name]})"
            return f'(PFO_UNLESS_({is_array}, "%s", {message}), {OWN}{name})'
        if not each or is_element or not self.is_optional(each):
            return OWN + name
        message = literal(
            f"{name} is None, but the call uses its value without asking present({name})"
        )
        return f'(PFO_UNLESS_({self.present(each)}, "%s", {message}), {OWN}{name})'


def _is_shape(each: Parameter) -> bool:
    return bool(each.array and each.array.shape_only)


def own_names(op: Op) -> list[str]:
    """Return the values that a call can name: parameters, outputs, workspace, axes and runs."""
    names = [each.name for each in (*op.signature.slots, *op.scratch)]
    for each in op.signature.slots:
        if each.kind == "array" and each.array:
            axes = each.array.axes
            names += [leaf.value for a in axes for leaf in a.leaves() if leaf.operator == "axis"]
            runs = [axis for axis in axes if axis.is_run]
            is_readable = not (each.may_lack_array or each.array.dynamic)
            if len(runs) == 1 and runs[0].operator == "run" and is_readable:
                names.append(runs[0].value)
    return [*dict.fromkeys(names), "stream"]
