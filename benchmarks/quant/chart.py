"""Draw the results that cpu.py and gpu.py wrote with --json, one panel for each file."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from results import OURS, Result

NOT_A_PEER = "read-only pass"
BLUE, ORANGE = "#4878b0", "#d9730d"


def draw(axes: Axes, report: dict[str, Any]) -> None:
    results = [Result(**row) for row in report["results"] if not row["name"].startswith("scaling")]
    for place, result in enumerate(results):
        share = 100 * result.share_of_limit
        axes.barh(place, share, color=BLUE, height=0.7)
        peers = [time for name, time in result.seconds.items() if name not in (OURS, NOT_A_PEER)]
        if peers:
            axes.plot(share * result.seconds[OURS] / min(peers), place, "D", color=ORANGE, ms=4)
    axes.axvline(100, color="black", linewidth=0.8)
    axes.set_yticks(range(len(results)), [result.name for result in results], fontsize=7)
    axes.set_ylim(len(results), -1)
    axes.set_xlabel("speed, as libquant's bytes a second in % of the limit", fontsize=8)
    axes.set_title(report["machine"].replace("; ", "\n"), fontsize=8)
    axes.tick_params(axis="x", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/libquant-speed.png"))
    options = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in options.results]
    height = 1.5 + 0.13 * max(len(report["results"]) for report in reports)
    figure = plt.figure(figsize=(6 * len(reports), height), layout="constrained")
    for index, report in enumerate(reports):
        draw(figure.add_subplot(1, len(reports), index + 1), report)
    keys = [Line2D([], [], color=BLUE, lw=6), Line2D([], [], color=ORANGE, marker="D", ls="")]
    figure.legend(keys, [OURS, "the fastest peer"], loc="outside upper center", ncols=2)
    figure.savefig(options.output, dpi=100)


if __name__ == "__main__":
    main()
