"""A plan: buffers of fixed shapes, and programs that run graphs between them. It is all that a backend knows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from duolens.runtime.errors import ModelError
from duolens.runtime.model.graph_spec import GraphSpec, Shape, as_length


@dataclass(frozen=True)
class Target:
    """What a backend prefers."""

    tile_side: int
    streamed: frozenset[str] = frozenset()  # graphs that it runs with no full-size intermediates, so needing no tiles
    splits_frames: bool = True  # whether two frames of a stream compute at once; on a GPU only their copies overlap


GPU_TARGET = Target(tile_side=2048, splits_frames=False)


class Buffer(NamedTuple):
    shape: Shape
    dtype: str  # frames are "uint8" (H, W) or (H, W, 3); everything else is "float32"

    def __str__(self) -> str:
        return " ".join(map(str, (self.dtype, *self.shape)))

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
        if buffer.dtype == "uint8":  # a frame's channels lie within its rows
            return math.prod(buffer.shape[1:])
        return math.prod(buffer.shape[-2:]) if self.by_plane else buffer.shape[-1]


Step = Run | Copy


@dataclass
class Plan:
    buffers: dict[str, Buffer] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    programs: dict[str, list[Step]] = field(default_factory=dict)
    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the programs that make each picture, in order
    ports: set[str] = field(default_factory=set)  # the buffers that a caller fills or reads
    # For each buffer that a slot takes from the slot of the frame before, its name there.
    carried: dict[str, str] = field(default_factory=dict)
    banded: set[str] = field(default_factory=set)  # buffers whose first axis counts bands, which are independent

    def buffer(self, name: str, shape: Shape, dtype: str = "float32") -> str:
        wanted = Buffer(shape, dtype)
        if (known := self.buffers.setdefault(name, wanted)) != wanted:
            raise ModelError(f"the model's graphs do not fit together: {name!r} is both {known} and {wanted}.")
        return name

    def port(self, name: str, shape: Shape, dtype: str = "uint8") -> str:
        self.ports.add(name)
        return self.buffer(name, shape, dtype)

    def constant(self, name: str, values: object) -> str:
        self.constants[name] = np.ascontiguousarray(values, np.float32)
        return self.buffer(name, self.constants[name].shape)

    def carry(self, source: str) -> str:
        """The buffer that holds what `source` held in the frame before."""
        name = self.buffer(f"earlier {source}", *self.buffers[source])
        self.carried[name] = source
        return name

    def copy(self, source: str, target: str) -> Copy:
        """A copy of all of `source`."""
        whole = Copy(source, self.buffer(target, *self.buffers[source]), (0, 0), (0, 0), (0, 0))
        length = whole.row_length(self.buffers[source])
        return whole._replace(size=(math.prod(self.buffers[source].shape) // length, length))

    def number(self, name: str, value: int) -> str:
        return self.constant(name, as_length(value))

    def numbers(self, *values: int) -> list[str]:
        return [self.number(f"the number {value}", value) for value in values]

    def box(self, name: str, ratio: int) -> str:
        """The box filter that shrinks by `ratio`. Its length is the ratio, and each weight the inverse."""
        return self.constant(name, np.full(ratio, 1 / ratio))

    def run(self, graph: GraphSpec, inputs: Sequence[str], outputs: Sequence[str], **sizes: int) -> Run:
        """A run of `graph`, with buffers for its `outputs`. `sizes` are those that its inputs do not settle."""
        for kind, declared, given in (("inputs", graph.inputs, inputs), ("outputs", graph.outputs, outputs)):
            if len(declared) != len(given):
                raise ModelError(f"the graph {graph.name!r} has {len(declared)} {kind}; its role has {len(given)}.")
        buffers = [self.buffers[name] for name in inputs]
        for (name, tensor), buffer in zip(graph.inputs.items(), buffers):
            if not tensor.accepts(*buffer):
                raise ModelError(f"the graph {graph.name!r} takes {name!r} as {tensor}, but would get {buffer}.")
        sizes = graph.sizes(buffer.shape for buffer in buffers) | sizes
        for name, tensor in zip(outputs, graph.outputs.values()):
            self.buffer(name, tensor.shape_for(sizes), tensor.dtype)
        return Run(graph.name, tuple(inputs), tuple(outputs))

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
