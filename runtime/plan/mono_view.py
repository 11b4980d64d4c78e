"""The programs of a pipeline in the mono camera's view.

`match` reads both frames and gives the gate's verdict. `fused` then makes the fused frame, or `fallback` the colour
camera's own. `other_side` gives the verdict as if the cameras were the other way round.

After `match`, `glimpse` fills the ports by which the host reviews the verdict. If the model has a steady share, a
stream runs `match` in two halves, `find share` and `use share`, and changes the port `share` between them.
"""

from __future__ import annotations

import math

import numpy as np

from duolens.runtime.errors import ModelError
from duolens.runtime.model.graph_spec import GraphSpec
from duolens.runtime.model.spec import SAMPLE_SIDE, SAMPLES, Spec, sample_starts
from duolens.runtime.pixels.formats import Format
from duolens.runtime.pixels.unpack import unpacked_shape
from duolens.runtime.plan.bands import Bands, is_banded
from duolens.runtime.plan.finishing import encoding, grading
from duolens.runtime.plan.glimpses import glimpses
from duolens.runtime.plan.plan import Copy, Plan, Run, Step, Target
from duolens.runtime.plan.tiling import Tiling, tiled, tiled_color
from duolens.runtime.rig.geometry import OPPOSITE, Alignment, align
from duolens.runtime.rig.rig import Rig

LEAST_TILE_HALOS = 16  # a smaller tile would spend over a fifth of its work on its halo


def plan_mono_view(rig: Rig, spec: Spec, target: Target, output: Format) -> Plan:
    return _Planner(rig, spec, target, output).plan


class _Planner:
    def __init__(self, rig: Rig, spec: Spec, target: Target, output: Format) -> None:
        assert spec.mono_view
        self.rig, self.spec, self.view, self.target = rig, spec, spec.mono_view, target
        plan = self.plan = Plan()
        plan.port("mono", unpacked_shape(rig.mono))
        plan.port("color", unpacked_shape(rig.color))
        plan.port("verdict", (1, 1 + len(self.view.reasons)), "float32")
        self.rgb, encode = encoding(plan, spec, rig, output, rig.width, rig.height)

        alignment = align(rig, self.view.sizing, rig.mono_side)
        plan.box("cell", alignment.mono_ratio)
        plan.programs["match"] = self._shrink(alignment) + self._match(alignment, "")
        plan.programs["glimpse"] = glimpses(plan, rig, alignment)
        if self.view.steady_share:
            self._split_match(*self.view.steady_share)
        plan.programs["fused"] = self._upsample(alignment) + encode
        plan.programs["fallback"] = self._restore() + encode
        if rig.calibration is None:
            plan.programs["other_side"] = self._match(align(rig, self.view.sizing, OPPOSITE[rig.mono_side]), "other ")
        plan.paths = {path: ("match", path) for path in self.view.paths}

    def _run(self, role: str, inputs: list[str], output: str, **sizes: int) -> Run:
        return self.plan.run(self.spec.graph(role), inputs, [output], **sizes)

    def _on_color(self, role: str, frame: str, result: str) -> list[Step]:
        return tiled_color(self.plan, self.spec.graph(role), frame, result, self.rig.color.format, self.target)

    def _working_size(self, frame: str, ratio: int) -> dict[str, int]:
        height, width = (self.view.sizing.padded(side / ratio) for side in self.plan.buffers[frame].shape[:2])
        return {"height": height, "width": width}

    def _shrink(self, alignment: Alignment) -> list[Step]:
        plan, layout = self.plan, self.rig.color.format
        mono_size = self._working_size("mono", alignment.mono_ratio)
        steps: list[Step] = [self._run("shrink_gray", ["mono", "cell"], "mono small", **mono_size)]

        frame, order = "color", layout.order or "RGB"
        if layout.kind == "bayer" and self.view.demosaic_first:
            frame, order = plan.buffer("demosaiced", (*plan.buffers["color"].shape, 3), "uint8"), "RGB"
            steps += self._on_color("demosaic", "color", frame)
        is_mosaic = len(plan.buffers[frame].shape) == 2
        role = "shrink_bayer" if is_mosaic else "shrink_rgb"
        # Each site's or channel's share of red, green and blue.
        shares = np.array([[(site == color) / order.count(color) for site in order] for color in "RGB"])
        plan.constant("shares", shares.reshape(3, 2, 2) if is_mosaic else shares)
        steps += self._sample(frame, role)

        small = "color small" if self.rig.color_matrix is None else "color ungraded"
        inputs = [frame, plan.box("color cell", alignment.color_ratio), "shares"]
        steps.append(self._run(role, inputs, small, **self._working_size(frame, alignment.color_ratio)))
        if self.rig.color_matrix is not None:
            steps.append(self._run("grade", [small, *grading(plan, self.rig)], "color small"))
        return steps

    def _sample(self, frame: str, shrink_role: str) -> list[Step]:
        """The gate's patches, as RGB planes: shrinking by 1 only converts."""
        plan, side = self.plan, SAMPLES * SAMPLE_SIDE
        height, width, *channels = plan.buffers[frame].shape
        patches, depth = plan.buffer("patches", (side, side, *channels), "uint8"), math.prod(channels)
        size = SAMPLE_SIDE, SAMPLE_SIDE * depth
        copies = [
            Copy(frame, patches, (top, left * depth), (row * size[0], column * size[1]), size)
            for row, top in enumerate(sample_starts(height))
            for column, left in enumerate(sample_starts(width))
        ]
        inputs = [patches, plan.box("no cell", 1), "shares"]
        return [*copies, self._run(shrink_role, inputs, "samples", height=side, width=side)]

    def _warp(self, steps: list[Step], source: str, positions: np.ndarray | None, name: str) -> str:
        if positions is None:
            return source
        height, width = self.plan.buffers[source].shape[2:]
        grid = self.plan.constant(f"{name} grid", (2 * positions[None] + 1) / (width, height) - 1)
        steps.append(self._run("warp", [source, grid], name))
        return name

    def _match(self, alignment: Alignment, prefix: str) -> list[Step]:
        """The graphs of fusion, then the gate. Each takes by name from what is offered, and adds its outputs to it."""
        plan, bands = self.plan, Bands.of(len(alignment.valid))
        steps: list[Step] = []
        offered = {
            "mono": self._warp(steps, "mono small", alignment.mono, f"{prefix}mono aligned"),
            "color": self._warp(steps, "color small", alignment.color, f"{prefix}color aligned"),
            "valid": plan.constant("valid", alignment.valid[None, None]),
            "reach": plan.number("reach", alignment.reach),
            "cell": "cell",
            "samples": "samples",
            "rows": plan.constant("band rows", bands.rows),
            "kept": plan.constant("kept rows", bands.kept),
        }
        plan.banded.add("band rows")
        height, width = alignment.valid.shape
        sizes = {"height": height, "width": width, "bands": len(bands.starts), "band": bands.height}
        # The other side's coefficients are never painted, and must not replace those that will be.
        results = {"coefficients": f"{prefix}coefficients", "evidence": "evidence"}
        for graph in self.spec.with_role("fusion"):
            banded = {name: f"band {name}" for name, tensor in graph.outputs.items() if is_banded(tensor)}
            outputs = {name: results.get(name, f"fusion {name}") for name in graph.outputs} | banded
            steps.append(plan.run(graph, _taken(graph, offered), list(outputs.values()), **sizes))
            plan.banded.update(banded.values())
            offered |= outputs
        for name, whole in results.items():
            if name not in offered:
                raise ModelError(f"no graph with the role 'fusion' has the output {name!r}.")
            if offered[name] != whole:
                steps += bands.join(plan, offered[name], whole)
        return [*steps, self._run("gate", _taken(self.spec.graph("gate"), offered | results), "verdict")]

    def _split_match(self, output: str, plane: int) -> None:
        plan, steps, source = self.plan, self.plan.programs["match"], f"fusion {output}"
        makers = [index for index, step in enumerate(steps) if isinstance(step, Run) and source in step.outputs]
        if not makers or len(shape := plan.buffers[source].shape) != 4 or plane >= shape[1]:
            raise ModelError(f"the steady share is plane {plane} of {output!r}, which no fusion graph gives.")
        share, size = plan.port("share", shape[2:], "float32"), (1, math.prod(shape[2:]))
        cut = makers[-1] + 1
        plan.programs["find share"] = [*steps[:cut], Copy(source, share, (plane, 0), (0, 0), size, by_plane=True)]
        plan.programs["use share"] = [Copy(share, source, (0, 0), (plane, 0), size, by_plane=True), *steps[cut:]]

    def _upsample(self, alignment: Alignment) -> list[Step]:
        steps: list[Step] = []
        inputs = ["mono", self._warp(steps, "coefficients", alignment.back, "coefficients unwarped"), "cell"]
        graph, ratio = self.spec.graph("upsample"), alignment.mono_ratio
        if graph.halo is None or graph.name in self.target.streamed:
            return [*steps, self.plan.run(graph, inputs, [self.rgb])]
        halo = graph.halo * ratio  # an upsampler's is in working pixels
        tiling = Tiling(max(self.target.tile_side, LEAST_TILE_HALOS * halo), halo, ratio)
        return steps + tiled(self.plan, graph, inputs, self.rgb, tiling, coarse_input=True)

    def _restore(self) -> list[Step]:
        plan, rig, camera = self.plan, self.rig, self.rig.color
        shape, layout = (camera.height, camera.width, 3), camera.format
        needs_grade, needs_resize = rig.color_matrix is not None, shape != plan.buffers[self.rgb].shape
        steps: list[Step] = []
        frame = "color"
        if layout.order == "BGR":
            frame = "color as rgb"
            steps.append(self._run("swap", ["color"], frame))
        restored = plan.buffer("restored", shape, "uint8") if needs_grade or needs_resize else self.rgb
        steps += self._on_color("restore_bayer" if layout.kind == "bayer" else "restore_rgb", frame, restored)
        if needs_grade:
            graded = "graded" if needs_resize else self.rgb
            steps.append(self._run("grade_frame", [restored, *grading(plan, rig)], graded))
            restored = graded
        return steps + self._fit_to_mono(restored) if needs_resize else steps

    def _fit_to_mono(self, frame: str) -> list[Step]:
        """The middle of a frame of the colour camera's size, in the mono frame's shape and size."""
        plan, rig, camera = self.plan, self.rig, self.rig.color
        zoom = min(camera.height / rig.height, camera.width / rig.width)
        height, width = max(1, round(rig.height * zoom)), max(1, round(rig.width * zoom))
        middle = plan.buffer("middle", (height, width, 3), "uint8")
        corner = (camera.height - height) // 2, (camera.width - width) // 2 * 3
        sides = plan.number("rows", rig.height), plan.number("columns", rig.width)
        crop = Copy(frame, middle, corner, (0, 0), (height, 3 * width))
        return [crop, self._run("resize", [middle, *sides], self.rgb)]


def _taken(graph: GraphSpec, offered: dict[str, str]) -> list[str]:
    for name in graph.inputs:
        if name not in offered:
            raise ModelError(f"the graph {graph.name!r} takes {name!r}, which is none of {', '.join(offered)}.")
    return [offered[name] for name in graph.inputs]
