"""What a bundle says about one of its graphs. Planners, backends, conversion and verification know nothing else."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from duolens.runtime.errors import ModelError

Shape = tuple[int, ...]
Dtype = Literal["uint8", "float32"]
Name = Annotated[str, Field(pattern=r"^\w+$")]
_SCALED_SIZE = re.compile(r"(\w+)([*/])([1-9]\d?)")


def as_length(number: int) -> np.ndarray:
    """A whole number that decides a graph's shapes. An engine fixes shapes only, so it travels as an array's length."""
    return np.zeros(number, np.float32)


@dataclass(frozen=True)
class TensorSpec:
    """In a shape, a word is a size that the plan chooses. It may be scaled, as in "height/8" or "rows*2"."""

    dtype: Dtype
    shape: tuple[Annotated[int, Field(ge=1, le=2**16)] | str, ...]

    @classmethod
    def parse(cls, text: str) -> TensorSpec:
        """From a line such as "1 3 height width", which is float32, or "uint8 rows columns 3"."""
        words = text.split()
        dtype: Dtype = "uint8" if words[0] == "uint8" else "float32"
        sizes = words[1:] if words[0] == dtype else words
        return cls(dtype, tuple(int(size) if size.isdigit() else size for size in sizes))

    def __str__(self) -> str:
        return " ".join(map(str, (self.dtype, *self.shape)))

    def accepts(self, shape: Shape, dtype: str) -> bool:
        fixed_sizes_match = all(isinstance(own, str) or own == size for own, size in zip(self.shape, shape))
        return dtype == self.dtype and len(shape) == len(self.shape) and fixed_sizes_match

    def shape_for(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(size if isinstance(size, int) else _evaluate(size, sizes) for size in self.shape)


def _evaluate(word: str, sizes: Mapping[str, int]) -> int:
    if word in sizes:
        return sizes[word]
    scaled = _SCALED_SIZE.fullmatch(word)
    if not scaled or scaled[1] not in sizes:
        raise ModelError(f"a graph's output has the size {word!r}, which follows from none of {', '.join(sizes)}.")
    size, factor = sizes[scaled[1]], int(scaled[3])
    return size * factor if scaled[2] == "*" else size // factor


@dataclass(frozen=True)
class GraphSpec:
    name: Name
    role: str  # what a planner asks for
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    stage: str  # the graphs of a stage are timed together, and verified together
    learned: bool = False  # whether it has weights
    path: str | None = None  # the picture that shows its weights' errors; with none, it never goes to INT8
    halo: Annotated[int, Field(ge=0, le=256)] | None = None  # how far it looks around a pixel; with none, no tiles
    always_float: tuple[str, ...] = ()  # layers whose names start like this never go to INT8
    one_thread: bool = False  # too small to gain from a CPU's other cores
    small_nodes: bool = False  # its intermediates fit a CPU's cache, if their memory is planned as one block

    @property
    def onnx_outputs(self) -> tuple[str, ...]:
        """In ONNX the outputs are numbered, so that one may share its name with an input."""
        return tuple(f"output{index}" for index in range(len(self.outputs)))

    def sizes(self, shapes: Iterable[Shape]) -> dict[str, int]:
        """The value of each named size, for inputs of these shapes."""
        return {
            word: size
            for tensor, shape in zip(self.inputs.values(), shapes)
            for word, size in zip(tensor.shape, shape)
            if isinstance(word, str)
        }
