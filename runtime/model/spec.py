"""What the runtime must know about a model: its graphs, and the facts of each view that it has."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar

from pydantic import Field

from duolens.runtime.errors import ModelError, unknown
from duolens.runtime.model.graph_spec import GraphSpec

# The gate also sees the colour frame at full size, through a square of SAMPLES × SAMPLES patches spread over it.
SAMPLES = 4
SAMPLE_SIDE = 24
NOISE_CEILING = 4  # of 255: mono detail above this is never taken for noise
LONGEST_ASPECT = 5  # matching grows with the square of a row or column, so a longer frame counts as a larger one
LEAST_REACH = 8
VIEWS = ("color", "mono")
UNMATCHED = "the mono frame does not match the colour frame: the rig is bent, or they are out of step"
MOST_PITCH = 4  # a step of alignment in the colour view reaches across this many compared pixels
REACH_STEP = 4  # the matcher works at a quarter of the working size


def sample_starts(length: int) -> list[int]:
    """Where the gate's patches begin along one side; even, to keep a mosaic's pattern."""
    return [(length - SAMPLE_SIDE) * (2 * index + 1) // (4 * SAMPLES) * 2 for index in range(SAMPLES)]


@dataclass(frozen=True)
class Sizing:
    """A model works on the frame shrunk by a whole ratio: the largest that leaves it `pixels`."""

    pixels: Annotated[int, Field(ge=1000)]
    least_ratio: Annotated[int, Field(ge=1, le=16)]
    multiple: Annotated[int, Field(ge=1, le=64)]  # the working size is padded until its sides divide by this

    def ratio(self, height: int, width: int) -> int:
        area = max(height * width, max(height, width) ** 2 / LONGEST_ASPECT)
        return max(self.least_ratio, math.floor(math.sqrt(area / self.pixels)))

    def padded(self, length: float) -> int:
        return math.ceil(length / self.multiple) * self.multiple

    def reach(self, working_width: float, search_range: float) -> int:
        """The search range in working pixels."""
        return max(LEAST_REACH, REACH_STEP * math.ceil(working_width * search_range / REACH_STEP))


@dataclass(frozen=True)
class View:
    sizing: Sizing
    reasons: tuple[str, ...]  # what each of the gate's checks finds, in words

    paths: ClassVar[tuple[str, ...]]  # the pictures that a pipeline can make in this view, the usual one first


@dataclass(frozen=True)
class MonoView(View):
    demosaic_first: bool = False  # whether fusion reads a mosaic only after the full-size demosaicker
    # A fusion graph's output and its plane that hold one share, from 0 to 1, which a stream changes only slowly.
    steady_share: tuple[str, Annotated[int, Field(ge=0)]] | None = field(default=None, compare=False)

    paths = ("fused", "fallback")


@dataclass(frozen=True)
class ColorView(View):
    paths = ("color",)

    def pitch(self, height: int, width: int) -> int:
        """The 2×2 quads along a working pixel's side: the fewest that leave at most the sizing's `pixels`."""
        area = max(height * width, max(height, width) ** 2 / LONGEST_ASPECT)
        least = math.ceil(max(self.sizing.least_ratio, math.sqrt(area / self.sizing.pixels)) / 2)
        # A larger pitch is first aligned on halved planes, so it must halve evenly until it is within reach.
        unit = 2 ** max(0, math.ceil(math.log2(least / MOST_PITCH)))
        return math.ceil(least / unit) * unit


@dataclass(frozen=True)
class Spec:
    graphs: tuple[GraphSpec, ...]
    mono_view: MonoView | None = None
    color_view: ColorView | None = None

    @property
    def views(self) -> dict[str, View]:
        """The views that the model has, its default first. Each is the field `<name>_view`."""
        views: dict[str, View | None] = {"color": self.color_view, "mono": self.mono_view}
        return {name: view for name, view in views.items() if view}

    @property
    def paths(self) -> tuple[str, ...]:
        """Every picture that the model can make: each view's, and the demosaicker's if it has one."""
        own = ("demosaic",) if self.has_role("demosaic") else ()
        return (*(path for view in self.views.values() for path in view.paths), *own)

    def view_name(self, name: str | None) -> str:
        """`name` if the model has that view, or its default for None."""
        if not self.views:
            raise ModelError("the model has no view that this release of duolens can run.")
        if name in VIEWS and name not in self.views:
            raise ModelError(f"the model has only the {' and '.join(self.views)} view. 'fast' and 'quality' have both.")
        if name is not None and name not in self.views:
            raise ModelError(unknown("view", name, VIEWS))
        return name or next(iter(self.views))

    def named(self, name: str) -> GraphSpec:
        return next(graph for graph in self.graphs if graph.name == name)

    def has_role(self, role: str) -> bool:
        return any(graph.role == role for graph in self.graphs)

    def with_role(self, role: str) -> list[GraphSpec]:
        """The graphs that have this role, in the order in which they run."""
        if found := [graph for graph in self.graphs if graph.role == role]:
            return found
        raise ModelError(f"the model has no graph with the role {role!r}. If it is old, convert its checkpoint again.")

    def graph(self, role: str) -> GraphSpec:
        """The one graph that has this role."""
        first, *others = self.with_role(role)
        if others:
            raise ModelError(f"the graphs {first.name!r} and {others[0].name!r} both have the role {role!r}.")
        return first

    def is_like(self, other: Spec) -> bool:
        """Whether the networks of one model can stand in for the other's."""
        own, others = ({g.name: list(g.inputs) for g in spec.graphs if g.learned} for spec in (self, other))
        return self.views == other.views and own == others

    def at_ratio(self, ratio: int) -> Spec:
        """As if every view shrank even the smallest frame by `ratio`, so that a small frame stands for a large one."""
        views = {
            f"{name}_view": replace(view, sizing=replace(view.sizing, least_ratio=ratio))
            for name, view in self.views.items()
        }
        return replace(self, **views)  # type: ignore[arg-type]
