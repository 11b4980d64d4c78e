"""Runs a compiled kernel, or anything else that frees the GIL, on several threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any

import numba
import numpy as np

# No GIL, so that bands run in parallel; cached, so that only the first start compiles.
kernel: Any = numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")


@kernel
def to_byte(value: float) -> np.uint8:
    return np.uint8(np.int32(min(max(np.float32(value), np.float32(0)), np.float32(255))))


def frozen(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for read-only arrays, so every input is made one."""
    view = array.view()
    view.flags.writeable = False
    return view


class Workers:
    """These threads sleep between calls. Numba's own would spin, and take a core from ONNX Runtime."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(1, threads - 1), "duolens-kernel")

    def run(self, function: Callable[..., None], rows: int, *arguments: Any) -> None:
        """Call `function(first, last, *arguments)` on bands that together cover `rows`."""
        count = min(self.threads, rows)
        if count == 1:
            return function(0, rows, *arguments)
        edges = [rows * band // count for band in range(count + 1)]
        others = [self._pool.submit(function, *band, *arguments) for band in pairwise(edges[1:])]
        try:
            function(0, edges[1], *arguments)
        finally:
            wait(others)
        for other in others:
            other.result()

    def close(self) -> None:
        self._pool.shutdown()
