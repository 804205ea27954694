"""Draw time against rows, from what gpu_products.py and cpu_products.py wrote with --json."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator
from results import OURS

Panel = dict[str, dict[int, float]]
"""Each line's seconds, by rows."""

GPU_FORMATS = ["q4_0", "q4_k", "nf4"]
GPU_PEERS = ["Humming", "cuBLAS"]
# The mode and format of a contest, and for each contender to be drawn its label.
CPU_LINES = {
    ("int8", "q4_0"): {OURS: "q4_0, 8-bit x", "ggml repacked": "ggml, 8-bit x"},
    ("bfloat16", "q4_0"): {OURS: "q4_0", "bnb": "bitsandbytes", "torch int4": "torch int4"},
}
PEERS = {
    "Humming": "black",
    "cuBLAS": "grey",
    "ggml, 8-bit x": "black",
    "bitsandbytes": "grey",
    "torch int4": "C5",
}


def gpu_panels(path: Path) -> dict[str, Panel]:
    report = json.loads(path.read_text())
    panels: dict[str, Panel] = defaultdict(lambda: defaultdict(dict))
    for result in report["results"]:
        op, rows, shape = result["name"].replace(" x ", " ", 1).split(maxsplit=2)
        if (name := op.removeprefix("linear_")) in GPU_FORMATS:
            panel = panels[f"{report['machine'].split(';')[0]}\nW is {shape}"]
            peers = GPU_PEERS if name == GPU_FORMATS[0] else []
            for who, seconds in result["seconds"].items():
                if who == OURS or who in peers:
                    panel[name if who == OURS else who][int(rows)] = seconds
    return panels


def cpu_panel(path: Path) -> Panel:
    panel: Panel = defaultdict(dict)
    for title, seconds in json.loads(path.read_text()).items():
        mode, name, rows = title.split(" | ")
        for who, label in CPU_LINES.get((mode, name), {}).items():
            panel[label][int(rows)] = seconds[who]
    return panel


def draw(axes: Axes, title: str, panel: Panel) -> None:
    colors = {"q4_0": "C0", "q4_k": "C1", "nf4": "C2"} | PEERS
    for label, times in panel.items():
        style = "--" if label in PEERS else "o-"
        micros = [1e6 * seconds for seconds in times.values()]
        axes.loglog(list(times), micros, style, label=label, color=colors.get(label, "C3"), ms=3)
    rows = sorted({count for times in panel.values() for count in times})
    axes.set_xticks(rows, list(map(str, rows)))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.set(title=title, xlabel="rows of x", ylabel="µs")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", type=Path, required=True)
    parser.add_argument("--cpu", type=Path)
    parser.add_argument("--cpu-title", default="One CPU core\nW is 4096 x 4096")
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/libquant-speed.png"))
    options = parser.parse_args()
    panels = gpu_panels(options.gpu)
    if options.cpu:
        panels[options.cpu_title] = cpu_panel(options.cpu)
    columns = min(len(panels), 3)
    down = -(-len(panels) // columns)
    plt.rcParams["font.size"] = 9
    figure = plt.figure(figsize=(3.6 * columns, 3.2 * down), layout="constrained")
    for index, (title, panel) in enumerate(panels.items()):
        draw(figure.add_subplot(down, columns, index + 1), title, panel)
    figure.savefig(options.output, dpi=100)


if __name__ == "__main__":
    main()
