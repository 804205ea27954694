"""`pyffiops bench`."""

import argparse
import dataclasses
import importlib.util
import json
import os
from collections.abc import Iterator
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.cli import arguments as shared
from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES
from pyffiops.loading.description import Kernel
from pyffiops.loading.kernels import write_binding
from pyffiops.loading.registry import register
from pyffiops.terminal import printable
from pyffiops.testing import cases
from pyffiops.testing.benchmarking import show_seconds
from pyffiops.testing.sources import library_of
from pyffiops.testing.sweeps import Row, Sweep

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_plugin(parser)
    add("--op", action="append", help="the op to time (default: the plugin's only one)")
    add(
        "--value",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a size for an axis, or a value for an attribute; repeat it for more rows",
    )
    add("--dtype", action="append", help="time only the kernels with this dtype; may be repeated")
    add("--device", action="append", help="time only this device's kernels; may be repeated")
    add("--reference", metavar="MODULE:FUNCTION", help="a function to time beside the op")
    add(
        "--arrays",
        choices=("numpy", "torch", "cupy", "jax"),
        default="numpy",
        help="the kind of arrays that the reference takes (default: numpy)",
    )
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--plot", metavar="FILE", help="also draw a chart, as .png, .svg or .pdf; needs matplotlib")


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.op or ()) > 1:
        raise ValueError("bench times one op at a time, so give --op once.")
    if arguments.plot:
        _require_plottable(arguments.plot)
    reference = arguments.reference and shared.function(arguments.reference)
    library = register(library_of(arguments.library, debug=False))
    names = list(library.__description__.ops)
    name = (arguments.op or (names if len(names) == 1 else [""]))[0]
    if name not in names:
        raise ValueError(f"--op must name one of {', '.join(names)}.")
    op: Op = getattr(library, name)
    values = shared.values(arguments.value)
    sweep = Sweep(op, {key.removeprefix(f"{name}."): each for key, each in values.items()})
    rows: list[Row] = []
    for kernel in _kernels(op, arguments):
        for row in sweep.rows(kernel, reference, arguments.arrays if reference else "numpy"):
            rows.append(row)
            if not arguments.json:
                print(printable("\n".join(_lines(op, rows))), flush=True)
    if arguments.json:
        print(json.dumps([_as_json(row) for row in rows], indent=2, default=repr))
    for note in dict.fromkeys(
        n for row in rows for n in row.measurement.notes if not arguments.json
    ):
        print(f"Note: {note}")
    if arguments.plot:
        _plot(op, rows, arguments.plot)
    return 0


def _kernels(op: Op, arguments: argparse.Namespace) -> list[Kernel]:
    for device in arguments.device or ():
        if device != "cpu" and (reason := runtime.device_count(device)[1]):
            raise ValueError(f"{device} kernels cannot be timed here: {reason}.")
    found = []
    for kernel in op.description.kernels:
        dtypes = [
            cases.dtype_name(p, kernel.dtypes) for p in op.description.signature.slots if p.array
        ]
        has_dtypes = importlib.util.find_spec("ml_dtypes") is not None
        if (
            kernel.device in (arguments.device or [kernel.device])
            and (not arguments.dtype or set(arguments.dtype) & set(dtypes))
            and all(DTYPES[name].lanes == 1 for name in dtypes)
            and (has_dtypes or not any(DTYPES[name].needs_ml_dtypes for name in dtypes))
            and (arguments.arrays != "cupy" if kernel.device == "cpu" else True)
            and (kernel.device == "cpu" or runtime.device_count(kernel.device)[0])
        ):
            found.append(kernel)
    if not found:
        known = "; ".join(
            f"{k.device} {write_binding(k.dtypes)}".strip() for k in op.description.kernels
        )
        raise ValueError(
            f"no such kernel of {op.__name__} can run here. It has: {known or 'none'}."
        )
    return found


def _kernel_of(row: Row) -> str:
    return f"{row.measurement.device} {write_binding(row.dtypes)}".strip()


def _values_of(row: Row) -> str:
    shown = {k: list(v) if isinstance(v, tuple) else v for k, v in row.values.items()}
    return " ".join(f"{name}={str(value).replace(' ', '')}" for name, value in shown.items())


def _lines(op: Op, rows: list[Row]) -> Iterator[str]:
    """Yield the latest row, after a heading if it is its kernel's first."""
    row, measured = rows[-1], rows[-1].measurement
    cells = {
        "time": show_seconds(measured.seconds),
        "moved": _show_bytes(measured.bytes),
        "GB/s": f"{measured.bandwidth / 1e9:.1f}",
        "of a copy": f"{measured.share:.0%}" if measured.share else "-",
    }
    if measured.reference_seconds:
        cells["allocating"] = show_seconds(measured.allocating_seconds)
        cells["reference"] = show_seconds(measured.reference_seconds)
        cells["speed-up"] = f"{measured.speedup:.2f} x"
    first = next(each for each in rows if _kernel_of(each) == _kernel_of(row))
    title = f"{op.__name__} [{_kernel_of(row)}]"
    width = max(len(title), 2 + len(_values_of(first)) + 3 * len(row.values))
    if first is row:
        yield f"{title:{width}}" + "".join(f"{name:>11}" for name in cells)
    yield f"{'  ' + _values_of(row):{width}}" + "".join(f"{cell:>11}" for cell in cells.values())


def _show_bytes(count: int) -> str:
    units = ((1, "B"), (1e3, "kB"), (1e6, "MB"))
    unit, name = next((each for each in units if count < 999.5 * each[0]), (1e9, "GB"))
    return f"{count / unit:.3g} {name}"


def _as_json(row: Row) -> dict[str, Any]:
    derived = {name: getattr(row.measurement, name) for name in ("bandwidth", "share", "speedup")}
    fields = dataclasses.asdict(row.measurement)
    return {**fields, "dtypes": row.dtypes, "values": row.values, **derived}


def _require_plottable(path: str) -> None:
    """Fail before the timing, which may be long."""
    if not path.lower().endswith(_PLOT_SUFFIXES):
        raise ValueError(f"--plot takes a file that ends in {', '.join(_PLOT_SUFFIXES)}.")
    if not os.path.isdir(os.path.dirname(path) or os.curdir):
        raise ValueError(f"--plot {path}: its folder does not exist.")
    if not importlib.util.find_spec("matplotlib"):
        raise ImportError("--plot needs matplotlib: pip install matplotlib")


def _plot(op: Op, rows: list[Row], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(title=op.full_name, xlabel="bytes moved", ylabel="GB/s", xscale="log")
    attributes = {parameter.name for parameter in op.description.signature.parameters}
    series: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row.measurement.bytes):
        varied = {
            name: value
            for name, value in row.values.items()
            if name in attributes and any(each.values.get(name) != value for each in rows)
        }
        label = f"{_kernel_of(row)} {_values_of(row._replace(values=varied))}".strip()
        series.setdefault(label, []).append(row)
    for number, (label, own) in enumerate(series.items()):
        for field, style, name in (
            ("seconds", "o-", label),
            ("copy_seconds", ":", f"{label}: a copy"),
            ("reference_seconds", "x--", f"{label}: the reference"),
        ):
            timed = [(row.measurement.bytes, getattr(row.measurement, field)) for row in own]
            if points := [(size, size / seconds / 1e9) for size, seconds in timed if seconds]:
                axes.plot(*zip(*points, strict=True), style, color=f"C{number}", label=name)
    axes.set_ylim(bottom=0)
    axes.legend(fontsize="small")
    figure.savefig(path)
