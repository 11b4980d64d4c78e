"""A plan: buffers of fixed shapes, and programs that run graphs between them. It is all that a backend knows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Buffer(NamedTuple):
    shape: Shape
    dtype: str  # frames are "uint8" (H, W) or (H, W, 3); everything else is "float32"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Run(NamedTuple):
    graph: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Copy(NamedTuple):
    """Copies a rectangle between buffers seen as rows. Places and sizes are (rows, elements)."""

    source: str
    target: str
    source_at: tuple[int, int]
    target_at: tuple[int, int]
    size: tuple[int, int]
    by_plane: bool = False  # whether a whole plane counts as one row

    def row_length(self, buffer: Buffer) -> int:
        return math.prod(buffer.shape[1 if buffer.dtype == "uint8" else -2 if self.by_plane else -1 :])


Step = Run | Copy


@dataclass
class Plan:
    buffers: dict[str, Buffer] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    programs: dict[str, list[Step]] = field(default_factory=dict)
    ports: set[str] = field(default_factory=set)  # the buffers that a caller fills or reads
    banded: set[str] = field(default_factory=set)  # buffers whose first axis counts bands, which are independent

    def buffer(self, name: str, shape: Shape, dtype: str = "float32") -> str:
        assert self.buffers.setdefault(name, Buffer(shape, dtype)) == (shape, dtype), name
        return name

    def port(self, name: str, shape: Shape, dtype: str = "uint8") -> str:
        self.ports.add(name)
        return self.buffer(name, shape, dtype)

    def constant(self, name: str, values: object) -> str:
        self.constants[name] = np.ascontiguousarray(values, np.float32)
        return self.buffer(name, self.constants[name].shape)

    def shapes(self, run: Run) -> tuple[Shape, ...]:
        return tuple(self.buffers[name].shape for name in run.inputs)

    def windows(self, copy: Copy, arrays: Mapping[str, Any]) -> list[Any]:
        """Views of the source and the target of `copy`, in NumPy arrays or torch tensors."""
        height, width = copy.size
        return [
            arrays[name].reshape(-1, copy.row_length(self.buffers[name]))[top : top + height, left : left + width]
            for name, (top, left) in ((copy.source, copy.source_at), (copy.target, copy.target_at))
        ]

    def runs(self) -> Iterator[Run]:
        """Each distinct run of a graph."""
        return iter({step: None for steps in self.programs.values() for step in steps if isinstance(step, Run)})
