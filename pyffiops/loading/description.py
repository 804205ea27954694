"""What a plugin declares, read from its file without running any of its code."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from pyffiops.dtypes import DTYPES
from pyffiops.errors import LoadError
from pyffiops.loading import kernels, records, search
from pyffiops.loading.records import ABI_VERSION
from pyffiops.platforms.files import FileBytes, opened
from pyffiops.signature import Signature, parse

if TYPE_CHECKING:
    from pyffiops.loading.launches import GpuImage

MAX_OPS = 65536
_ELEMENTWISE = "elementwise"  # the further string of such a kernel's record
_DERIVATIVE_KINDS = (records.GRAD, records.RENAMED_GRAD, records.JVP)
_KERNEL_KINDS = (records.KERNEL, records.TYPED_KERNEL)

_Unread = tuple[Callable[[int], records.Record], list[int]] | None
"""How to decode a record, and the offsets of an op's kernels. They are most of the records, so
they are decoded only if the op is used."""


class Kernel(NamedTuple):
    """One implementation of an op."""

    device: str
    """Its name. It may be a device that this process does not have."""
    dtypes: dict[str, str]
    """The dtype of each of the signature's variables, in their order."""
    record: int
    """Where its record lies in the metadata, which is how its code is found."""


class OpDescription:
    """One op of a plugin. Its signature and kernels are worked out when first asked for."""

    refusal: str | None = None
    """Why it cannot be used, if so. `signature` then raises that, and it has no kernels."""
    traits: frozenset[str] = frozenset()
    """Such as `straight_through` and `random`, where declared."""
    skipped: tuple[str, ...] = ()
    """What a newer pyffiops would have for its other kernels, once `kernels` has been read."""
    launches: Mapping[int, str] = MappingProxyType({})
    """The JSON of each kernel that has no host code, by the place of its record."""
    gpu_images: "Mapping[int, GpuImage]" = MappingProxyType({})
    """The plugin's GPU code, for those kernels."""

    def __init__(self, name: str, declared: list[records.Record], unread: _Unread = None) -> None:
        if not _is_name(name):
            raise LoadError("an op's name is a Python identifier, and not of the form __name__.")
        op = _only(declared, records.OP, "PFO_OP")
        if op is None:
            raise LoadError("a kernel or another declaration names it, but no PFO_OP declares it.")
        shape = None
        if len(declared) > 1:
            shape = _only(declared, records.SHAPE, "PFO_SHAPE")
            self.traits = frozenset(r.strings[0] for r in declared if r.kind == records.TRAIT)
        self.name, self._read = name, declared
        self._decode = unread[0] if unread else None
        self.kernel_records = unread[1] if unread else []
        self.signature_text, self.doc, headers = op.strings[:3]
        self.headers = int(headers) if headers.isdecimal() and len(headers) < 6 else 1
        """The ABI version of the headers that compiled it, whose signatures it may use."""
        self.shape_record = shape.offset if shape else None

    @classmethod
    def refused(cls, name: str, signature: str, refusal: str, doc: str = "") -> "OpDescription":
        op = cls(name, [records.Record(0, records.OP, [signature, doc, ""])])
        op.refusal, op.kernels = refusal, ()
        return op

    def __repr__(self) -> str:
        return f"<op {self.name}{self.signature_text}>"

    @cached_property
    def declared(self) -> list[records.Record]:
        """All its records."""
        return (
            [*self._read, *map(self._decode, self.kernel_records)] if self._decode else self._read
        )

    @property
    def declaration(self) -> str:
        """The name and the signature, on one line."""
        return self.name + " ".join(self.signature_text.split())

    @property
    def help_text(self) -> str:
        axes = self.traits and (f"*{self.batched}" if self.batched else self.batch_axis)
        batch = f"It may be split along {axes}, between devices or chunks." if axes else None
        has_derivative = any(record.kind in _DERIVATIVE_KINDS for record in self._read)
        derivatives = "\n".join(self.derivative_lines) if has_derivative else None
        parts = self.doc, self.declaration, batch, derivatives, self.refusal
        return "\n\n".join(filter(None, parts))

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether its kernels are scalar functions. All of its arrays then count as `Strided`."""
        marks = {r.strings[2] == _ELEMENTWISE for r in self.declared if r.kind in _KERNEL_KINDS}
        if len(marks) > 1:
            raise LoadError(
                "only some of its kernels are elementwise. Register all in the same way."
            )
        return True in marks

    @property
    def gradient(self) -> str | None:
        """The name of its gradient op."""
        return self.derivative("PFO_GRAD")[0]

    @property
    def tangent(self) -> str | None:
        """The name of its tangent op, for forward mode."""
        return self.derivative("PFO_JVP")[0]

    def derivative(self, macro: str) -> tuple[str | None, str]:
        """Return the op that `PFO_GRAD` or `PFO_JVP` names, and the renames that go with it."""
        kinds = (records.JVP,) if macro == "PFO_JVP" else (records.GRAD, records.RENAMED_GRAD)
        found = [record for record in self._read if record.kind in kinds]
        if len(found) > 1:
            raise LoadError(f"it has a duplicate {macro}: declare it once, in one file.")
        if not found:
            return None, ""
        return found[0].strings[0], "" if found[0].kind == records.GRAD else found[0].strings[1]

    @property
    def derivative_lines(self) -> list[str]:
        """Its gradient op and its tangent op, as `help` and `pyffiops inspect` show them."""
        declared = {"gradient": self.derivative("PFO_GRAD"), "tangent": self.derivative("PFO_JVP")}
        return [
            f"{role}: {name}" + f" with {' '.join(renames.split())}" * bool(renames)
            for role, (name, renames) in declared.items()
            if name
        ]

    @property
    def autocast(self) -> str | None:
        """`float32`, `lower` or `mixed`, where declared."""
        return self._setting("autocast")

    @property
    def batched(self) -> str | None:
        """The run of axes along which items are independent, where declared."""
        return self._setting("batched")

    @property
    def batch_axis(self) -> str | None:
        """The single axis along which items are independent, where declared."""
        return self._setting("batch_axis")

    def _setting(self, name: str) -> str | None:
        values = [trait.partition("=")[2] for trait in self.traits if trait.startswith(f"{name}=")]
        if len(values) > 1:
            raise LoadError(f"it has a duplicate PFO_{name.upper()}: declare it once, in one file.")
        return values[0] if values else None

    @property
    def method_of(self) -> str | None:
        """The class of its first parameter, if that is an object."""
        first = () if self.refusal else self.signature.parameters[:1]
        return next((p.class_name for p in first if not p.keyword_only), None)

    @cached_property
    def signature(self) -> Signature:
        if self.refusal:
            raise LoadError(self.refusal)
        signature = parse(self.signature_text)
        if signature.needs_shape_function != (self.shape_record is not None):
            raise LoadError(
                "an output axis `_` and a PFO_SHAPE function go together; one is missing."
            )
        if self.headers < 3:
            signature = signature._replace(orders_outputs=False)
        if not self.is_elementwise:
            return signature
        from pyffiops.loading import elementwise

        return elementwise.adapt(signature)

    def prechecks(self) -> dict[int, int]:
        """Return the place of each kernel's record that has a precheck, with that of the latter."""
        found = {
            tuple(r.strings[:2]): r.offset for r in self.declared if r.kind == records.PRECHECK
        }
        keys = {r.offset: tuple(r.strings[:2]) for r in self.declared if r.kind == records.KERNEL}
        return {offset: found[key] for offset, key in keys.items() if key in found}

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        signature = self.signature
        try:
            found, lacking = _kernels(signature, self.declared, self.headers)
        except LoadError as error:
            from pyffiops.loading.declarations import misspelling

            hint = misspelling(signature)
            raise LoadError(f"{hint}. As a dtype variable: {error}") if hint else error from None
        self.skipped += tuple(f"the dtype {dtype}" for dtype in lacking)
        return found


class Description:
    """A plugin."""

    def __init__(self, name: str, version: str, ops: dict[str, OpDescription], path: str) -> None:
        self.name, self.path = name, path
        self.version = version
        """Empty if it declares none."""
        self.ops = ops
        """By name, in alphabetical order."""
        self.devices: dict[str, int] = {}
        """The custom devices that it brings, each with the place of its record."""
        self.classes: dict[str, records.Record] = {}
        """By name. A record's first string is the class's documentation."""

    def __repr__(self) -> str:
        return f"<plugin {self.name} in {self.path}: {', '.join(self.ops)}>"

    def changed(self, **fields: object) -> "Description":
        result = Description(self.name, self.version, self.ops, self.path)
        vars(result).update(vars(self) | fields)
        return result


def describe(library: str | os.PathLike[str]) -> Description:
    """Read what a plugin declares, without loading it or running any of its code.

    The result has the plugin's `name`, `version` and `path`, and `ops`, a dict by name. Each op
    has `name`, `signature`, `doc`, `kernels` (each with `device` and `dtypes`), `gradient`,
    `tangent` and `traits`.

    Args:
        library: A path or a name, as for `pyffiops.register`.

    Raises:
        LoadError: The library cannot be found or read, or declares something wrongly.

    Example:
        print(pyffiops.describe("libquant.so").ops["quantize"].signature)
    """
    path = search.find(library).path
    with opened(path) as descriptor:
        return from_records(records.read(FileBytes(descriptor), path, to_run=False)[0], path)


def from_records(data: bytes, path: str, *, checked: bool = False) -> Description:
    """Check the metadata of the plugin at `path`, and describe it.

    If it was `checked` when it was built, only the ops that get used are parsed.
    """
    plugins, devices, classes = set(), {}, {}
    by_op: dict[str, list[records.Record]] = {}
    newer: dict[str, list[tuple[int, records.Record]]] = {}
    kernels_of: defaultdict[bytes, list[int]] = defaultdict(list)
    decode, gpu_code = partial(records.decode, data, path), []
    for spelling, stamp, kind, offset in records.split(data, path):
        if kind in _KERNEL_KINDS and stamp <= ABI_VERSION:
            kernels_of[spelling].append(offset)
            continue
        if kind == records.GPU_CODE:
            gpu_code += [offset] * (stamp <= ABI_VERSION)
            continue
        name, record = spelling.decode(errors="replace"), decode(offset)
        if record.kind == records.PLUGIN:
            plugins.add((name, record.strings[0]))
        elif stamp > ABI_VERSION:
            newer.setdefault(name, []).append((stamp, record))
            if record.kind == records.OP:
                by_op.setdefault(name, []).append(record)
        elif record.kind == records.CLASS:
            classes[name] = record  # each file that includes its header declares it
        elif record.kind == records.DEVICE:
            if name in devices or not _is_name(name):
                raise LoadError(f"{path} declares the device {name!r} twice, or that is no name.")
            devices[name] = record.offset
        else:
            by_op.setdefault(name, []).append(record)
            if len(by_op) > MAX_OPS:
                raise LoadError(f"{path} declares more than {MAX_OPS} ops, which is the limit.")
    unread = {key.decode(errors="replace"): (decode, found) for key, found in kernels_of.items()}
    if len(plugins) > 1:
        names = " and ".join(f"{name} {version}" for name, version in sorted(plugins))
        raise LoadError(f"{path} uses PFO_PLUGIN more than once, for {names}.")
    plugin, version = plugins.pop() if plugins else (_name_from_file(path), "")
    if not _is_name(plugin):
        raise LoadError(f"{path} names itself {plugin!r}, which is not a usable Python name.")
    ops = {}
    name = ""
    try:
        for name in sorted(by_op.keys() | unread.keys()):
            declared = by_op.get(name, [])
            ops[name] = _describe_op(plugin, name, declared, unread.get(name), newer.get(name, []))
        # Whether an op of newer headers is for us shows only in reading it.
        unchecked = [name for name in ops if not checked or ops[name].headers > ABI_VERSION]
        for check in (partial(_check_own, classes=classes), _check_derivatives):
            for name in unchecked:
                try:
                    check(ops[name], ops)
                except LoadError as error:
                    if ops[name].headers <= ABI_VERSION:
                        raise
                    ops[name] = _too_new(plugin, name, by_op[name], ops[name].headers, error)
    except LoadError as error:
        raise LoadError(f"{path}: op {name}: {error}") from None
    if gpu_code:
        from pyffiops.loading import launches

        launches.attach(ops.values(), data, gpu_code, path)
    description = Description(plugin, version, ops, path)
    description.devices, description.classes = devices, classes
    for name in classes:
        if name in ops or not (_is_name(name) and name[0].isupper()) or name == "Seed":
            raise LoadError(f"{path}: the class {name} needs a capitalised name that no op has.")
    return description


def _describe_op(
    plugin: str,
    name: str,
    declared: list[records.Record],
    unread: _Unread,
    newer: list[tuple[int, records.Record]],
) -> OpDescription:
    """A newer kernel is skipped if another is left. Any other newer record is the op's own need."""
    if not newer:
        return OpDescription(name, declared, unread)
    needs = [version for version, record in newer if record.kind not in _KERNEL_KINDS]
    versions = sorted({version for version, _ in newer})
    if needs or not unread:
        return _too_new(plugin, name, declared, max(needs, default=versions[0]))
    op = OpDescription(name, declared, unread)
    op.skipped = tuple(f"plugin ABI version {version}" for version in versions)
    return op


def _too_new(
    plugin: str, name: str, declared: list[records.Record], version: int, error: object = None
) -> OpDescription:
    op = _only(declared, records.OP, "PFO_OP")
    signature, doc = op.strings[:2] if op else ("(...)", "")
    refusal = (
        f"{plugin}.{name} needs plugin ABI version {version}, but this pyffiops knows versions up "
        f"to {ABI_VERSION}. Upgrade pyffiops."
    )
    if error:
        refusal += f" What this one cannot read: {error}"
    return OpDescription.refused(name, signature, refusal, doc)


def _name_from_file(path: str) -> str:
    stem = search.plugin_name(os.path.basename(path))
    name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in stem)
    return name if _is_name(name) else f"plugin_{name}"


def _is_name(name: str) -> bool:
    return name.isidentifier() and not (name.startswith("__") and name.endswith("__"))


def _only(declared: list[records.Record], kind: int, macro: str) -> records.Record | None:
    found = [record for record in declared if record.kind == kind]
    if len(found) > 1:
        raise LoadError(f"it has a duplicate {macro}: declare it once, in one file.")
    return found[0] if found else None


def _kernels(
    signature: Signature, declared: list[records.Record], headers: int
) -> tuple[tuple[Kernel, ...], list[str]]:
    """Return the kernels, and the dtypes of those that only a newer pyffiops can call."""
    found: dict[tuple[str, tuple[str, ...]], Kernel] = {}
    typed: dict[str, tuple[str, ...]] = {}
    lacking: set[str] = set()
    # Under headers that we know, only a name in the style of dtypes may be one, and not a slip.
    spelling = r"\w+" if headers > ABI_VERSION else r"(u?int|b?float|complex)[0-9]\w*"
    reader = None
    for record in declared:
        offset, kind, strings = record.offset, record.kind, record.strings
        if kind == records.KERNEL:
            dtypes = kernels.read_binding(signature, strings[1], spelling)
        elif kind == records.TYPED_KERNEL and strings[2] == _ELEMENTWISE:
            from pyffiops.loading import elementwise

            dtypes = elementwise.read_types(signature, strings[1])
        elif kind == records.TYPED_KERNEL:
            reader = reader or kernels.TypedKernelReader(signature)
            dtypes = typed[strings[1]] = typed.get(strings[1]) or reader.read(strings[1])
        else:
            continue
        device = strings[0]
        if not device.isidentifier():
            raise LoadError(f"a kernel is for {device!r}, which is not the name of a device.")
        if (device, dtypes) in found:
            raise LoadError(f"it has a duplicate kernel for {', '.join((device, *dtypes))}.")
        if unknown := {dtype for dtype in dtypes if dtype not in DTYPES}:
            lacking |= unknown
        else:
            binding = dict(zip(signature.variables, dtypes, strict=True))
            found[device, dtypes] = Kernel(device, binding, offset)
            if kind == records.KERNEL and strings[2] == _ELEMENTWISE and len(strings) > 3:
                from pyffiops.loading import elementwise

                if listed := strings[3].partition("\0")[0]:
                    elementwise.check_c_types(signature, binding, listed)
    cpu_first = sorted(found.values(), key=lambda kernel: (kernel.device != "cpu", kernel.device))
    return tuple(cpu_first), sorted(lacking)


def _check_own(op: OpDescription, ops: dict[str, OpDescription], classes: Collection[str]) -> None:
    from pyffiops.loading import declarations

    if not op.refusal:
        declarations.check(op, classes)


def _check_derivatives(op: OpDescription, ops: dict[str, OpDescription]) -> None:
    if op.gradient is not None or op.tangent is not None:
        from pyffiops.loading import derivatives

        derivatives.check(op, ops)
