"""A slot's buffers on a CUDA device, laid out so that those which travel together take one copy."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from types import ModuleType
from typing import Any

import numpy as np

from duolens.runtime.plan.plan import Plan

ALIGNMENT = 256  # TensorRT's, for every tensor


class DeviceMemory:
    """Call everything with the context current. Copies are queued on `stream`."""

    def __init__(self, driver: ModuleType, plan: Plan, stream: Any, resources: ExitStack) -> None:
        """Closing `resources` frees it all."""
        self._driver, self._plan, self._stream, self._resources = driver, plan, stream, resources
        self.addresses: dict[str, int] = {}
        self._ports = [name for name in plan.buffers if name in plan.ports]
        self._ports_start, ports_size = self._place(self._ports)
        self._carried_start, self._carried_size = self._place(plan.carried)
        self._sources_start, _ = self._place(plan.carried.values())
        for name in plan.buffers.keys() - self.addresses.keys():
            self._place([name])
        self._pinned = driver.pagelocked_empty(ports_size, np.uint8)
        resources.callback(vars(self).clear)  # pycuda frees pinned memory and the stream with their last reference
        for name, values in plan.constants.items():
            driver.memcpy_htod(self.addresses[name], values)

    def allocate(self, size: int) -> int:
        """The address of so many zero bytes."""
        size = max(1, size)  # CUDA refuses none
        memory = self._driver.mem_alloc(size)
        self._resources.callback(memory.free)
        self._driver.memset_d8(memory, 0, size)
        return int(memory)

    def _place(self, names: Iterable[str]) -> tuple[int, int]:
        """Lays the buffers side by side, and gives the address and the size of them all."""
        offsets, size = {}, 0
        for name in names:
            assert name not in self.addresses, f"{name!r} cannot lie in two blocks"
            offsets[name], size = size, size + self._room(name)
        start = self.allocate(size)
        self.addresses |= {name: start + offset for name, offset in offsets.items()}
        return start, size

    def _room(self, name: str) -> int:
        return -(-self._plan.buffers[name].bytes // ALIGNMENT) * ALIGNMENT

    def on_host(self, port: str) -> np.ndarray:
        """The pinned twin of a port."""
        buffer = self._plan.buffers[port]
        return self._twin(self.addresses[port], buffer.bytes).view(buffer.dtype).reshape(buffer.shape)

    def _twin(self, address: int, size: int) -> np.ndarray:
        return self._pinned[address - self._ports_start :][:size]

    def upload(self, ports: Collection[str]) -> None:
        for address, size in self._spans(ports):
            self._driver.memcpy_htod_async(address, self._twin(address, size), self._stream)

    def download(self, ports: Collection[str]) -> None:
        for address, size in self._spans(ports):
            self._driver.memcpy_dtoh_async(self._twin(address, size), address, self._stream)

    def _spans(self, ports: Collection[str]) -> Iterator[tuple[int, int]]:
        """The address and size of each run of neighbours among `ports`."""
        for is_wanted, neighbours in groupby(self._ports, ports.__contains__):
            if is_wanted:
                names = list(neighbours)
                yield self.addresses[names[0]], sum(map(self._room, names))

    def carry_from(self, earlier: DeviceMemory) -> None:
        if self._carried_size:
            self.copy(self._carried_start, earlier._sources_start, self._carried_size)

    def copy(self, target: int, source: int, size: int) -> None:
        self._driver.memcpy_dtod_async(target, source, size, self._stream)
