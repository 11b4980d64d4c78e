"""What a stream counts and times."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

WINDOW = 2000  # percentiles cover this many recent frames, so memory stays flat
CAUSES = ("overflow", "unpaired", "bad frame", "closed")
STAGES = ("queue", "unpack", "match", "finish", "total")


@dataclass(frozen=True)
class Percentiles:
    """In milliseconds."""

    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class StreamStats:
    """Once a stream has ended, received == 2 × delivered + sum(dropped.values()): drops count single frames."""

    received: int
    delivered: int
    fallbacks: int
    dropped: dict[str, int]
    skew: Percentiles | None
    latency: dict[str, Percentiles]

    def __str__(self) -> str:
        drops = ", ".join(f"{count} {cause}" for cause, count in self.dropped.items() if count) or "none"
        lines = [f"{self.delivered} frames, {self.fallbacks} of them fallbacks; dropped: {drops}"]
        rows = {**self.latency, **({"skew": self.skew} if self.skew else {})}
        lines += [f"  {name:7} p50 {ms.p50:7.2f}  p95 {ms.p95:7.2f}  p99 {ms.p99:7.2f} ms" for name, ms in rows.items()]
        return "\n".join(lines)


class Tally:
    def __init__(self) -> None:
        self.delivered = self.fallbacks = 0
        self.dropped: Counter[str] = Counter(dict.fromkeys(CAUSES, 0))
        self.seconds: dict[str, deque[float]] = {name: deque(maxlen=WINDOW) for name in (*STAGES, "skew")}

    def snapshot(self, received: int, overflowed: int) -> StreamStats:
        spreads = {
            name: Percentiles(*(1000 * np.percentile(values.copy(), (50, 95, 99))).tolist())
            for name, values in self.seconds.items()
            if values
        }
        dropped = {**self.dropped, "overflow": overflowed}
        return StreamStats(received, self.delivered, self.fallbacks, dropped, spreads.pop("skew", None), spreads)
