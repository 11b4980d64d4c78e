"""Lays out the programs of a pipeline for one rig.

`match` reads both frames and gives the gate's verdict. `fused` then makes the fused frame, or `fallback` the colour
camera's own. `other_side` gives the verdict as if the cameras were the other way round.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from duolens.runtime.errors import RigError, unknown
from duolens.runtime.model.spec import SAMPLE_SIDE, SAMPLES, Spec, sample_starts
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.formats import OUTPUT_FORMATS, Format, yuv_matrix
from duolens.runtime.pixels.unpack import unpacked_shape
from duolens.runtime.plan.bands import fuse_in_bands
from duolens.runtime.plan.plan import Copy, Plan, Run, Step
from duolens.runtime.plan.tiling import Tiling, tiled
from duolens.runtime.rig.geometry import OPPOSITE, Alignment, align
from duolens.runtime.rig.rig import Rig


@dataclass(frozen=True)
class Target:
    """What a backend prefers."""

    tile_side: int
    streamed: frozenset[str] = frozenset()  # graphs that it runs with no full-size intermediates, so needing no tiles


GPU_TARGET = Target(tile_side=2048)


def plan_pipeline(rig: Rig, spec: Spec, target: Target, output_format: str = "RGB24") -> Plan:
    if output_format not in OUTPUT_FORMATS:
        raise RigError(unknown("output_format", output_format, OUTPUT_FORMATS))
    if output_format == "NV12" and (rig.width % 2 or rig.height % 2):
        raise RigError(f"NV12 output needs even sides, but the frame is {rig.width}x{rig.height}.")
    return _Planner(rig, spec, target, output_format).plan


def plan_demosaic(rig: Rig, spec: Spec, target: Target) -> Plan:
    """One program, `demosaic`, from the port `color` to the port `image`."""
    plan, shape = Plan(), unpacked_shape(rig.color)
    image = plan.port("image", (*shape, 3))
    ungraded = image if rig.color_matrix is None else plan.buffer("ungraded", (*shape, 3), "uint8")
    steps = _on_color(plan, Run("demosaic", (plan.port("color", shape),), (ungraded,)), rig.color.format, spec, target)
    if ungraded != image:
        steps.append(Run("grade_frame", (ungraded, *_grading(plan, rig)), (image,)))
    plan.programs["demosaic"] = steps
    return plan


def _grading(plan: Plan, rig: Rig) -> tuple[str, str]:
    curve = CURVES["srgb" if rig.color.transfer == "none" else rig.color.transfer]
    return plan.constant("color matrix", rig.color_matrix), plan.constant("curve", curve)


def _on_color(plan: Plan, run: Run, layout: Format, spec: Spec, target: Target) -> list[Step]:
    red_site = divmod(layout.order.index("R"), 2) if layout.kind == "bayer" else (0, 0)
    return tiled(plan, run, Tiling(target.tile_side, spec.halos[run.graph], 4, red_site))


class _Planner:
    def __init__(self, rig: Rig, spec: Spec, target: Target, output_format: str) -> None:
        self.rig, self.spec, self.target, self.output_format = rig, spec, target, output_format
        plan = self.plan = Plan()
        plan.port("mono", unpacked_shape(rig.mono))
        plan.port("color", unpacked_shape(rig.color))
        plan.port("verdict", (1, 1 + len(spec.reasons)), "float32")
        self.frame_shape = (rig.height, rig.width, 3)
        plan.port("image", (rig.height * 3 // 2, rig.width) if output_format == "NV12" else self.frame_shape)
        self.rgb = "image" if output_format == "RGB24" else plan.buffer("rgb", self.frame_shape, "uint8")

        alignment = align(rig, spec.sizing, rig.mono_side)
        plan.constant("cell", np.full(alignment.mono_ratio, 1 / alignment.mono_ratio))
        plan.programs["match"] = self._shrink(alignment) + self._match(alignment, "")
        plan.programs["fused"] = self._upsample(alignment) + self._encode()
        plan.programs["fallback"] = self._restore() + self._encode()
        if rig.calibration is None:
            plan.programs["other_side"] = self._match(align(rig, spec.sizing, OPPOSITE[rig.mono_side]), "other ")

    def _shrink(self, alignment: Alignment) -> list[Step]:
        plan, layout, frame = self.plan, self.rig.color.format, "color"

        def small(name: str, planes: int, camera: str, ratio: int) -> tuple[str]:
            sides = (self.spec.sizing.padded(side / ratio) for side in plan.buffers[camera].shape[:2])
            return (plan.buffer(name, (1, planes, *sides)),)

        steps: list[Step] = [Run("shrink_gray", ("mono", "cell"), small("mono small", 1, "mono", alignment.mono_ratio))]
        order = layout.order or "RGB"
        if layout.kind == "bayer" and self.spec.demosaic_first:
            frame, order = plan.buffer("demosaiced", (*plan.buffers["color"].shape, 3), "uint8"), "RGB"
            steps += _on_color(plan, Run("demosaic", ("color",), (frame,)), layout, self.spec, self.target)
        shares = np.array([[(site == color) / order.count(color) for site in order] for color in "RGB"])
        graph, shares = ("shrink_bayer", shares.reshape(3, 2, 2)) if len(order) == 4 else ("shrink_rgb", shares)
        ratio = alignment.color_ratio
        inputs = frame, plan.constant("color cell", np.full(ratio, 1 / ratio)), plan.constant("shares", shares)
        steps += self._sample(frame, graph)
        if self.rig.color_matrix is None:
            return [*steps, Run(graph, inputs, small("color small", 3, "color", ratio))]
        ungraded = small("color ungraded", 3, "color", ratio)
        grade = Run("grade", (*ungraded, *_grading(plan, self.rig)), small("color small", 3, "color", ratio))
        return [*steps, Run(graph, inputs, ungraded), grade]

    def _sample(self, frame: str, shrink: str) -> list[Step]:
        plan, side = self.plan, SAMPLES * SAMPLE_SIDE
        height, width, *channels = plan.buffers[frame].shape
        patches, depth = plan.buffer("patches", (side, side, *channels), "uint8"), math.prod(channels)
        size = SAMPLE_SIDE, SAMPLE_SIDE * depth
        copies = [
            Copy(frame, patches, (top, left * depth), (row * size[0], column * size[1]), size)
            for row, top in enumerate(sample_starts(height))
            for column, left in enumerate(sample_starts(width))
        ]
        samples = plan.buffer("samples", (1, 3, side, side))
        return [*copies, Run(shrink, (patches, plan.constant("no cell", [1]), "shares"), (samples,))]

    def _warp(self, steps: list[Step], source: str, positions: np.ndarray | None, name: str) -> str:
        if positions is None:
            return source
        _, planes, height, width = self.plan.buffers[source].shape
        grid = self.plan.constant(f"{name} grid", (2 * positions[None] + 1) / (width, height) - 1)
        steps.append(Run("warp", (source, grid), (self.plan.buffer(name, (1, planes, *positions.shape[:2])),)))
        return name

    def _match(self, alignment: Alignment, prefix: str) -> list[Step]:
        plan, spec, shape = self.plan, self.spec, alignment.valid.shape
        steps: list[Step] = []
        inputs = (
            self._warp(steps, "mono small", alignment.mono, f"{prefix}mono aligned"),
            self._warp(steps, "color small", alignment.color, f"{prefix}color aligned"),
            plan.constant("valid", alignment.valid[None, None]),
            plan.constant("reach", np.zeros(alignment.reach)),
            "cell",
        )
        coefficients = plan.buffer(f"{prefix}coefficients", (1, spec.coefficient_planes, *shape))
        evidence = plan.buffer("evidence", (1, spec.evidence_planes, *(side // spec.evidence_ratio for side in shape)))
        fusion = Run("fusion", inputs, (coefficients, evidence))
        steps += fuse_in_bands(plan, fusion, spec.banding) if spec.banding else [fusion]
        return [*steps, Run("gate", (evidence, "samples", "cell"), ("verdict",))]

    def _upsample(self, alignment: Alignment) -> list[Step]:
        steps: list[Step] = []
        coefficients = self._warp(steps, "coefficients", alignment.back, "coefficients unwarped")
        run, ratio = Run(self.spec.upsampler, ("mono", coefficients, "cell"), (self.rgb,)), alignment.mono_ratio
        if run.graph in self.target.streamed:
            return [*steps, run]
        halo = self.spec.halos[run.graph] * ratio
        tiling = Tiling(max(self.target.tile_side, 16 * halo), halo, ratio)
        return steps + tiled(self.plan, run, tiling, coarse_input=True)

    def _restore(self) -> list[Step]:
        plan, rig, camera = self.plan, self.rig, self.rig.color
        shape, layout = (camera.height, camera.width, 3), camera.format
        needs_grade, needs_resize = rig.color_matrix is not None, shape != self.frame_shape
        steps: list[Step] = []
        frame = "color"
        if layout.order == "BGR":
            frame = plan.buffer("color as rgb", shape, "uint8")
            steps.append(Run("swap", ("color",), (frame,)))
        restored = plan.buffer("restored", shape, "uint8") if needs_grade or needs_resize else self.rgb
        run = Run("restore_bayer" if layout.kind == "bayer" else "restore_rgb", (frame,), (restored,))
        steps += _on_color(plan, run, layout, self.spec, self.target)
        if needs_grade:
            graded = plan.buffer("graded", shape, "uint8") if needs_resize else self.rgb
            steps.append(Run("grade_frame", (restored, *_grading(plan, self.rig)), (graded,)))
            restored = graded
        if needs_resize:  # the middle of the colour frame, in the mono frame's shape
            zoom = min(camera.height / rig.height, camera.width / rig.width)
            height, width = max(1, round(rig.height * zoom)), max(1, round(rig.width * zoom))
            middle = plan.buffer("middle", (height, width, 3), "uint8")
            corner = (camera.height - height) // 2, (camera.width - width) // 2 * 3
            sides = plan.constant("rows", np.zeros(rig.height)), plan.constant("columns", np.zeros(rig.width))
            steps.append(Copy(restored, middle, corner, (0, 0), (height, 3 * width)))
            steps.append(Run("resize", (middle, *sides), (self.rgb,)))
        return steps

    def _encode(self) -> list[Step]:
        if self.output_format == "NV12":
            matrix = self.plan.constant("yuv matrix", yuv_matrix(self.rig.yuv_matrix, self.rig.yuv_range))
            return [Run("nv12", (self.rgb, matrix), ("image",))]
        return [Run("swap", (self.rgb,), ("image",))] if self.output_format == "BGR24" else []
