"""What a stream counts and times."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from duolens.runtime.pixels.frames import Result
from duolens.runtime.stream.feed import FeedCounts
from duolens.runtime.stream.pairing import Pair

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
    """Drops count single frames: at the end, received == 2 × delivered - kept_unpaired + sum(dropped.values())."""

    received: int
    delivered: int
    fallbacks: int  # results that one camera made alone
    dropped: dict[str, int]
    skew: Percentiles | None
    latency: dict[str, Percentiles]
    kept_unpaired: int = 0  # results made of a colour frame that had no partner

    def __str__(self) -> str:
        alone = f" ({self.kept_unpaired} unpaired)" if self.kept_unpaired else ""
        lines = [f"{self.delivered} frames, {self.fallbacks} from one camera{alone}; {describe_drops(self.dropped)}"]
        rows = {**self.latency, **({"skew": self.skew} if self.skew else {})}
        lines += [f"  {name:7} p50 {ms.p50:7.2f}  p95 {ms.p95:7.2f}  p99 {ms.p99:7.2f} ms" for name, ms in rows.items()]
        return "\n".join(lines)


def count_drops(feeds: list[FeedCounts], dropped: Counter[str]) -> dict[str, int]:
    return {**dropped, "overflow": sum(feed.overflowed for feed in feeds)}


def describe_drops(dropped: dict[str, int]) -> str:
    return "dropped: " + (", ".join(f"{count} {cause}" for cause, count in dropped.items() if count) or "none")


class Tally:
    """Counts and times the results."""

    def __init__(self) -> None:
        self._delivered = self._fallbacks = self._kept_unpaired = 0
        self._seconds: dict[str, deque[float]] = {name: deque(maxlen=WINDOW) for name in (*STAGES, "skew")}

    def add(self, pair: Pair, result: Result, stage_seconds: dict[str, float]) -> None:
        self._delivered += 1
        self._fallbacks += not result.fused
        self._kept_unpaired += pair.mono is None
        for stage, seconds in stage_seconds.items():
            self._seconds[stage].append(seconds)
        if pair.skew is not None:
            self._seconds["skew"].append(pair.skew)

    def snapshot(self, feeds: list[FeedCounts], dropped: Counter[str]) -> StreamStats:
        latency = {
            name: Percentiles(*(1000 * np.percentile(values.copy(), (50, 95, 99))).tolist())
            for name, values in self._seconds.items()
            if values
        }
        skew = latency.pop("skew", None)
        received, drops = sum(feed.received for feed in feeds), count_drops(feeds, dropped)
        return StreamStats(received, self._delivered, self._fallbacks, drops, skew, latency, self._kept_unpaired)
