"""Lays out the programs for one rig, by the roles of a model's graphs."""

from __future__ import annotations

from duolens.runtime.errors import RigError, unknown
from duolens.runtime.model.spec import Spec
from duolens.runtime.pixels.formats import OUTPUT_FORMATS, parse_format
from duolens.runtime.pixels.unpack import unpacked_shape
from duolens.runtime.plan.color_view import plan_color_view
from duolens.runtime.plan.finishing import grading
from duolens.runtime.plan.mono_view import plan_mono_view
from duolens.runtime.plan.plan import Plan, Target
from duolens.runtime.plan.tiling import tiled_color
from duolens.runtime.rig.rig import Rig

_PLANNERS = {"color": plan_color_view, "mono": plan_mono_view}


def plan_pipeline(rig: Rig, spec: Spec, target: Target, output_format: str = "RGB24", view: str | None = None) -> Plan:
    """The plan for `view`, or for the model's default view."""
    if output_format not in OUTPUT_FORMATS:
        raise RigError(unknown("output_format", output_format, OUTPUT_FORMATS))
    return _PLANNERS[spec.view_name(view)](rig, spec, target, parse_format(output_format))


def plan_demosaic(rig: Rig, spec: Spec, target: Target) -> Plan:
    """One program, `demosaic`, from the port `color` to the port `image`."""
    plan, shape = Plan(), unpacked_shape(rig.color)
    mosaic, image = plan.port("color", shape), plan.port("image", (*shape, 3))
    ungraded = image if rig.color_matrix is None else plan.buffer("ungraded", (*shape, 3), "uint8")
    steps = tiled_color(plan, spec.graph("demosaic"), mosaic, ungraded, rig.color.format, target)
    if ungraded != image:
        steps.append(plan.run(spec.graph("grade_frame"), [ungraded, *grading(plan, rig)], [image]))
    plan.programs["demosaic"], plan.paths["demosaic"] = steps, ("demosaic",)
    return plan
