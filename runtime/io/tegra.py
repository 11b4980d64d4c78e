"""What a Jetson's V4L2 driver needs, beyond what any other does."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

DRIVER = "tegra-video"
BYPASS_MODE = 0x9A2064  # Argus leaves it on, and then the driver never queues a buffer
PREFERRED_STRIDE = 0x9A206E
ROW_ALIGNMENT = 64  # the hardware needs it, but the driver does not pad rows unless asked
CLOCK_OFFSET = Path("/sys/devices/system/clocksource/clocksource0/offset_ns")
_CLOCK_READINGS = 3


def controls(row_bytes: int) -> dict[int, int]:
    """The controls to set before the format. The driver keeps them from one program to the next."""
    return {BYPASS_MODE: 0, PREFERRED_STRIDE: -(-row_bytes // ROW_ALIGNMENT) * ROW_ALIGNMENT}


class Clock:
    """The driver calls its timestamps monotonic, but they are the chip's counter, which starts long before Linux."""

    def __init__(self) -> None:
        self._counter = _open_counter()
        self._counter()  # any compiling happens here, before frames arrive

    def to_monotonic(self, timestamp: float) -> float:
        """Measured for each frame, because NTP changes the monotonic clock's rate and not the counter's."""
        _, lead = min(self._compare() for _ in range(_CLOCK_READINGS))
        return timestamp - lead

    def _compare(self) -> tuple[float, float]:
        """How long a reading took, which another thread may have stretched, and the counter's lead in it."""
        before, counter, after = time.monotonic(), self._counter(), time.monotonic()
        return after - before, counter - (before + after) / 2


def _open_counter() -> Callable[[], float]:
    try:
        offset = int(CLOCK_OFFSET.read_text()) / 1e9
    except OSError:  # not every kernel has the file
        from duolens.runtime.io.arm_counter import counter_seconds

        return counter_seconds
    return lambda: time.clock_gettime(time.CLOCK_MONOTONIC_RAW) + offset
