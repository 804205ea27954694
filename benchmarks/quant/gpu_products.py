"""Time libquant's products on a GPU, beside cuBLAS, Humming and decoding first."""

import copy
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from gpu import device_copy_rate, graph_timer, size_of
from results import OURS, Contest, Result, Work, argument_parser, interleaved, report
from torch import Tensor

import pyffiops

FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4", "q4_k", "q5_k", "q6_k"]
FORMATS += ["nf4", "nf4_rounded", "fp8"]
SHAPES = ["28672x8192", "4096x4096", "4096x14336", "5760x2880"]
ROWS = [1, 4, 16, 64, 256, 2048]
BESIDE_HUMMING = {"q4_0", "nf4", "nf4_rounded"}  # the formats with as many bits as its own
DECODED = "decode + cuBLAS"


def cycling(function: Callable[..., object], copies: Sequence[Any]) -> Work:
    """Each call takes the next copy of the weights, so that none stays in the cache."""
    turns = itertools.cycle(copies)
    return lambda: function(next(turns))


def humming_layer(w: Tensor, batches: list[int]) -> Any:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    config = {"dtype": "int4", "group_size": 32}
    N, K = w.shape
    layer = HummingLayer(shape_n=N, shape_k=K, torch_dtype=w.dtype, weight_config=config).cuda()
    layer.load_from_unquantized(w)
    layer.transform()
    # Its own choice of kernels, less those for other batches, which take minutes to compile.
    choices = get_heuristics_config(layer.humming_config)
    needed = [each for each in choices if any(each[0] < rows <= each[1] for rows in batches)]
    return partial(layer, tuning_config=needed)


class Encoded:
    """One matrix in one format."""

    def __init__(self, quant: Any, name: str, w: Tensor) -> None:
        self.quant, self.name, self.shape = quant, name, list(w.shape)
        self.stored = name.removesuffix("_rounded")
        if name == "fp8":
            encoded = quant.quantize_rows(w, dtype=torch.float8_e4m3fn)
        else:
            encoded = getattr(quant, f"quantize_{self.stored}")(w)
        self.arrays = tuple(encoded) if isinstance(encoded, tuple) else (encoded,)

    def clone(self) -> "Encoded":
        other = copy.copy(self)
        other.arrays = tuple(array.clone() for array in self.arrays)
        return other

    def op(self, name: str, *args: object, features: object, **kwargs: object) -> Any:
        last = [features] if self.stored == "nf4" else []
        return getattr(self.quant, name)(*args, *self.arrays, *last, **kwargs)

    def forward(self, x: Tensor) -> object:
        return self.op(f"linear_{self.name}", x, features=self.shape[0])

    def backward(self, d_y: Tensor, x: Tensor) -> object:
        name, leading = (
            f"linear_{self.stored}_backward",
            (d_y, x) if self.stored == "nf4" else (d_y,),
        )
        return self.op(name, *leading, features=self.shape[0], out=(None, False))

    def decoded(self, dtype: torch.dtype) -> Any:
        name = "dequantize_rows" if self.name == "fp8" else f"dequantize_{self.stored}"
        return self.op(name, features=self.shape, dtype=dtype)


def contests_at(
    rows: int, ours: list[Encoded], dense: list[Tensor], humming: list[Any]
) -> Iterator[Contest]:
    (N, K), dtype = dense[0].shape, dense[0].dtype
    x, d_y = (torch.randn(rows, width, device="cuda", dtype=dtype) for width in (K, N))
    sizes, moved = f"{rows} x {N} x {K}", size_of(*ours[0].arrays)
    work = {
        OURS: cycling(lambda w: w.forward(x), ours),
        "cuBLAS": cycling(lambda w: x @ w.T, dense),
        DECODED: cycling(lambda w: x @ w.decoded(dtype).T, ours),
    }
    if humming:
        work["Humming"] = cycling(lambda layer: layer(x), humming)
    yield Contest(f"linear_{ours[0].name} {sizes}", work, moved)
    if ours[0].name != ours[0].stored:  # its gradient is the plain op's
        return
    work = {
        OURS: cycling(lambda w: w.backward(d_y, x), ours),
        "cuBLAS": cycling(lambda w: d_y @ w, dense),
        DECODED: cycling(lambda w: d_y @ w.decoded(dtype), ours),
    }
    yield Contest(f"linear_{ours[0].name}_backward {sizes}", work, moved)


def contests(quant: Any, options: Any) -> Iterator[Contest]:
    for shape in options.shapes:
        N, K = map(int, shape.split("x"))
        copies = range(3 if N * K > 2**27 else 12)
        w = torch.randn(N, K, device="cuda", dtype=getattr(torch, options.dtype))
        dense = [w.clone() for _ in copies]
        humming = []
        if w.itemsize == 2 and BESIDE_HUMMING & set(options.formats) and not options.no_humming:
            humming = [humming_layer(w, options.rows) for _ in copies]
        for name in options.formats:
            if name.endswith("_k") and K % 256:
                continue
            first = Encoded(quant, name, w)
            ours = [first.clone() for _ in copies]
            for rows in options.rows:
                yield from contests_at(rows, ours, dense, humming if name in BESIDE_HUMMING else [])


def rested(timer: Callable[[], float], rest: float) -> Callable[[], float]:
    """A GPU at its power limit slows down, and stays slow for whatever is timed next."""

    def seconds() -> float:
        start, each = time.perf_counter(), timer()
        time.sleep(rest * (time.perf_counter() - start))
        return each

    return seconds


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--formats", nargs="+", default=FORMATS)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="features x row length")
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--no-humming", action="store_true", help="leave out humming-kernels")
    parser.add_argument(
        "--rest", type=float, default=2, help="idle seconds for each one timed, from 256 rows"
    )
    options = parser.parse_args()
    limit = device_copy_rate()()

    def measure(contest: Contest) -> Result:
        rows, N, K = map(int, contest.name.split()[1::2])
        calls = 3 if rows * N * K > 2**35 else 6 if N * K > 2**27 else 12
        rest = options.rest if rows >= 256 else 0
        timers = {who: rested(graph_timer(work, calls), rest) for who, work in contest.work.items()}
        return Result(contest.name, contest.bytes_moved, interleaved(timers, options.rounds), limit)

    machine = f"{torch.cuda.get_device_name()}, {options.dtype}; limit: a device copy"
    report(machine, contests(pyffiops.register(options.library), options), measure, options)


if __name__ == "__main__":
    main()
