"""Runs a compiled kernel, or anything else that frees the GIL, on several threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np


class _Kernel:
    """Stands in for numba's dispatcher, so that a program that calls no kernel never loads numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function

    @cached_property
    def _dispatcher(self) -> Any:
        from duolens.runtime.compiler import compile_kernel

        return compile_kernel(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """Marks a function that numba compiles at its first call."""
    return _Kernel(function)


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
