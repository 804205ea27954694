"""What the libquant benchmarks measure, and how they print and store it."""

import argparse
import dataclasses
import json
import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

Work = Callable[[], object]
OURS = "libquant"


@dataclasses.dataclass(frozen=True)
class Contest:
    """One op beside its peers. `work` maps each contender's name to one call."""

    name: str
    work: dict[str, Work]
    bytes_moved: int
    """Read plus written."""


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    bytes_moved: int
    seconds: dict[str, float]
    limit: float
    """The machine's own rate in bytes a second, measured between the contenders."""

    @property
    def share_of_limit(self) -> float:
        return self.bytes_moved / self.seconds[OURS] / self.limit

    def row(self) -> str:
        ours = self.seconds[OURS]
        peers = ", ".join(
            f"{name} {seconds / ours:.2f}"
            for name, seconds in sorted(self.seconds.items(), key=lambda item: item[1])
            if name != OURS
        )
        rate = self.bytes_moved / ours / 1e9
        cells = self.name, f"{ours * 1e6:,.1f}", f"{rate:,.1f}", f"{self.share_of_limit:.0%}", peers
        return f"| {' | '.join(cells)} |"


HEADING = "| op | µs | GB/s | of the limit | peer's time / libquant's |\n|---|--:|--:|--:|---|"


def interleaved(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each timer's median. Taking turns spreads any drift over all of them."""
    samples = [{name: timer() for name, timer in timers.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(sample[name] for sample in samples[1:]) for name in timers}


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", help="a regular expression that names must match")
    parser.add_argument("--rounds", type=int, default=7, help="timings of each contender")
    parser.add_argument("--json", type=Path, help="also write the results here, for chart.py")
    parser.add_argument("--library", default="libquant.so", help="the build of libquant to time")
    return parser


def report(
    machine: str,
    contests: Iterable[Contest],
    measure: Callable[[Contest], Result],
    options: argparse.Namespace,
) -> None:
    print(f"{machine}\n\n{HEADING}", flush=True)
    results = []
    for contest in contests:
        if re.search(options.only, contest.name):
            result = measure(contest)
            print(result.row(), flush=True)
            results.append(dataclasses.asdict(result))
            if options.json:
                options.json.write_text(json.dumps({"machine": machine, "results": results}))
