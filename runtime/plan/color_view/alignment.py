"""The steps that find where the mono plane shows each colour pixel, and judge whether to use it."""

from __future__ import annotations

import numpy as np

from duolens.runtime.model.color_view import MAP_RATIO
from duolens.runtime.model.graph_spec import GraphSpec
from duolens.runtime.model.spec import MOST_PITCH, Spec
from duolens.runtime.plan.color_view.cameras import halve
from duolens.runtime.plan.plan import Plan, Step
from duolens.runtime.rig.canvas import Maps
from duolens.runtime.rig.geometry import pixel_grid


def _as_planes(places: np.ndarray) -> np.ndarray:
    return places.transpose(2, 0, 1)[None]


class AlignmentSteps:
    """Leaves the outputs of the graph `judge`. Every buffer that it names starts with `prefix`."""

    def __init__(self, plan: Plan, spec: Spec, maps: Maps, pitch: int, prefix: str = "") -> None:
        self._plan, self._spec, self._maps, self._pitch, self._prefix = plan, spec, maps, pitch, prefix
        self.steps: list[Step] = []
        color, mono = self._warp("color view", "color"), self._warp("mono view", "mono")
        flow, confidence = self._run(spec.graph("search"), [color, mono, *plan.numbers(maps.reach)], "searched")
        for index, (refiner, own, other, own_pitch) in enumerate(self._refinements()):
            axes, (length,) = plan.constant(f"{prefix}axes", maps.axes), plan.numbers(own_pitch)
            compared = [own, other, self._offsets(flow), axes, "levels", length]
            (sums,) = self._run(spec.graph("compare"), compared, "compared")
            inputs = [flow, confidence, self._warp(sums, "color"), color, "noises", "levels", length]
            flow, confidence, found, features = self._run(refiner, inputs, f"refined {index}")
        self._judge(features, self._warp(found, "back"), self._offsets(flow))

    def _refinements(self) -> list[tuple[GraphSpec, str, str, int]]:
        """Each step's network, the planes that it compares, and their pitch. On a large frame the first is coarse."""
        refiners = self._spec.with_role("refine_flow")
        planes, pitch = ["color quads", "mono quads"], self._pitch
        finest = [(refiner, planes[0], planes[1], pitch) for refiner in refiners]
        while pitch > MOST_PITCH:
            self.steps += [halve(self._plan, self._spec, plane, f"{plane} halved") for plane in planes]
            planes, pitch = [f"{plane} halved" for plane in planes], pitch // 2
        return finest if pitch == self._pitch else [(refiners[0], planes[0], planes[1], pitch), *finest]

    def _run(self, graph: GraphSpec, inputs: list[str], name: str) -> list[str]:
        outputs = [f"{self._prefix}{name} {output}" for output in graph.outputs]
        self.steps.append(self._plan.run(graph, inputs, outputs))
        return outputs

    def _warp(self, source: str, by: str) -> str:
        if self._maps.is_plain:
            return source
        height, width = self._plan.buffers[source].shape[2:]
        places = getattr(self._maps, by)
        grid = self._plan.constant(f"{self._prefix}{by} grid", (2 * places[None] + 1) / (width, height) - 1)
        return self._run(self._spec.graph("warp"), [source, grid], f"warped {source}")[0]

    def _offsets(self, flow: str) -> str:
        plan, maps = self._plan, self._maps
        if maps.is_plain:
            return flow
        into_mono = plan.constant(f"{self._prefix}into mono", _as_planes(maps.mono))
        back = plan.constant(f"{self._prefix}to aligned", _as_planes(maps.back - pixel_grid(*maps.back.shape[:2])))
        return self._run(self._spec.graph("locate"), [flow, into_mono, back], "located")[0]

    def _judge(self, features: str, found: str, offsets: str) -> None:
        plan, maps = self._plan, self._maps
        x, y = (np.rint(maps.back[..., axis]).astype(int).clip(0, maps.mono.shape[1 - axis] - 1) for axis in range(2))
        far = maps.mono[y, x] + (maps.back - np.dstack([x, y])) @ maps.axes.T - pixel_grid(*x.shape)
        map_size = [length // MAP_RATIO for length in plan.buffers["color plane"].shape[2:]]
        inputs = [features, found, offsets, plan.constant(f"{self._prefix}far offsets", _as_planes(far))]
        inputs += ["faults", "noises", "levels", "metered", "color left", "mono left", "kinds", "settings"]
        self._run(self._spec.graph("judge"), [*inputs, *plan.numbers(self._pitch, *map_size)], "judged")
