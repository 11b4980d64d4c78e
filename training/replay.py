"""Training steps as CUDA graphs. Small networks otherwise leave a GPU waiting for Python nine tenths of the time."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import torch


class Replayer:
    """Runs work on a stream of its own, so that several tasks share a GPU. Work under a known key is replayed."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        self._pool = torch.cuda.graph_pool_handle()  # shared, because one graph runs at a time
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._last_two = [torch.cuda.Event(), torch.cuda.Event()]

    @property
    def is_busy(self) -> bool:
        """Whether a step is already queued behind the running one."""
        return not self._last_two[0].query()

    def run(self, key: Hashable, work: Callable[[], None]) -> None:
        """Call with `stream` current."""
        if key in self._graphs:
            self._graphs[key].replay()
        else:
            work()  # the first run uploads constants and chooses algorithms, which a graph cannot capture
            self._graphs[key] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graphs[key], self._pool, self.stream):
                work()
        self._last_two.reverse()
        self._last_two[1].record()
