"""Times statements against each other, in turns."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

ROUNDS = 101


def report(
    title: str,
    statements: dict[str, str],
    scope: dict[str, Any],
    number: int,
    settle: Callable[[], object] = lambda: None,
    calls: int = 1,
) -> None:
    """Time the contenders in turn. The first is the one that ratios refer to.

    A statement makes `calls` calls, and runs `number` times unless it loops by itself, COUNT times.
    """
    timers = {name: timeit.Timer(code, globals=scope) for name, code in statements.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            settle()
            runs = 1 if "COUNT" in statements[name] else number
            times[name].append(timer.timeit(runs) / number / calls * 1e9)
    print(title)
    reference = statistics.median(next(iter(times.values())))
    for name, samples in times.items():
        median = statistics.median(samples)
        print(
            f"  {name:28}{median:9.0f} ns {median / reference:6.2f} x   (best {min(samples):.0f})"
        )
