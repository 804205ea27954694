"""Times `pyffiops quantize` beside llama-quantize, which must be on PATH, and takes peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(command: list[object], threads: int) -> tuple[float, float, float]:
    """Return the seconds, the CPU's seconds and the peak megabytes of a command."""
    variables = os.environ | {"PYFFIOPS_NUM_THREADS": str(threads)}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read()[-2000:])
    return (
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024 / 1e6,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .gguf file; any other source has no peer")
    parser.add_argument("--format", default="q4_k_m")
    parser.add_argument("--imatrix", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    flags = ["--imatrix", options.imatrix] if options.imatrix else []
    with tempfile.TemporaryDirectory() as folder:
        ours = [sys.executable, "-m", "pyffiops", "quantize", options.model, "--device=cpu", *flags]
        ours.append("--force")  # each round replaces the last one's output
        commands = {"pyffiops": [*ours, "--format", options.format, "-o", f"{folder}/ours"]}
        if options.model.endswith(".gguf"):
            rest = options.model, f"{folder}/theirs", options.format, options.threads
            commands["llama-quantize"] = ["llama-quantize", *flags, *rest]
        rounds = [
            {name: measure(command, options.threads) for name, command in commands.items()}
            for _ in range(options.rounds)
        ]
    print("| the least of each | seconds | CPU seconds | peak MB |")
    for name in commands:
        seconds, cpu, peak = map(min, zip(*(each[name] for each in rounds), strict=True))
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {peak:,.0f} |")


if __name__ == "__main__":
    main()
