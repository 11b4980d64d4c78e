"""The colour view's programs.

`frame` makes a picture from one pair. A stream runs it in two parts: one that must keep the frames' order, and then
`finish`, in which a CPU's slots overlap. On a GPU the first part does it all, as one launch. It is `remember`; or
`begin`, when there is no past yet; or `see`, when none is wanted.

`again` makes the picture anew after a change of settings, and `other_side` judges the same frames as if the cameras
were the other way round.
"""

from __future__ import annotations

import numpy as np

from duolens.runtime.model.color_view import CELL, Settings
from duolens.runtime.model.spec import Spec
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.formats import Format
from duolens.runtime.plan.color_view.alignment import AlignmentSteps
from duolens.runtime.plan.color_view.cameras import CameraSteps
from duolens.runtime.plan.color_view.denoising import denoise
from duolens.runtime.plan.color_view.unpacking import has_curve, light_table
from duolens.runtime.plan.finishing import encoding
from duolens.runtime.plan.plan import Plan, Step, Target
from duolens.runtime.rig.canvas import Canvas, color_maps
from duolens.runtime.rig.geometry import OPPOSITE
from duolens.runtime.rig.rig import Rig

CHECKS, OTHER_CHECKS, MAPS = "judged checks", "other judged checks", "judged shown"


def plan_color_view(rig: Rig, spec: Spec, target: Target, output: Format) -> Plan:
    assert spec.color_view
    plan, sizing, pitch = Plan(), spec.color_view.sizing, spec.color_view.pitch(rig.color.height, rig.color.width)
    plan.port("settings", (1, len(Settings._fields), 1, 1), "float32")
    color, mono = (CameraSteps(plan, spec, rig, camera, pitch) for camera in (rig.color, rig.mono))
    plan.constant("kinds", np.reshape([color.kind, mono.kind], (1, -1, 1, 1)))
    alone, begin_past = color.alone() + mono.alone(), color.begin_past() + mono.begin_past()
    with_past = color.with_past() + mono.with_past()
    meter, keep = _meter(plan, spec)
    finish = AlignmentSteps(plan, spec, color_maps(rig, sizing, pitch, rig.mono_side), pitch).steps
    finish += _picture(plan, spec, rig, output, pitch, color.rgb_frame)
    in_turn, overlapped = ([meter, keep], finish) if target.splits_frames else ([meter, keep, *finish], [])
    plan.programs |= {
        "frame": [*alone, meter, *finish],
        "see": [*alone, *in_turn],
        "begin": [*alone, *begin_past, *in_turn],
        "remember": [*with_past, *in_turn],
        "finish": overlapped,
        "again": [meter, *finish],
    }
    plan.ports |= {"verdict", MAPS}
    if not rig.calibration:
        opposite = color_maps(rig, sizing, pitch, OPPOSITE[rig.mono_side])
        plan.programs["other_side"] = AlignmentSteps(plan, spec, opposite, pitch, "other ").steps
        plan.ports.add(OTHER_CHECKS)
    plan.paths |= {"color": ("frame",), "moved": ("begin", "remember", "finish")}
    return plan


def _meter(plan: Plan, spec: Spec) -> tuple[Step, Step]:
    """The run, and the copy that the next frame reads. So `again` cannot disturb that frame."""
    graph = spec.graph("meter")
    plan.buffer("metered", graph.outputs["metered"].shape_for({}))
    keep = plan.copy("metered", "metered kept")
    inputs = [f"{role} {name}" for name in ("small", "noise", "left") for role in ("color", "mono")]
    outputs = ["color view", "mono view", "levels", "noises", "faults", "metered"]
    return plan.run(graph, [*inputs, "settings", plan.carry(keep.target)], outputs), keep


def _picture(plan: Plan, spec: Spec, rig: Rig, output: Format, pitch: int, rgb_frame: str | None) -> list[Step]:
    camera, canvas = rig.color, Canvas.of(rig.color, rig)
    rgb, encode = encoding(plan, spec, rig, output, camera.width, camera.height)
    gathered = ["color plane", "mono plane", "judged offsets", "levels", "judged look", *plan.numbers(pitch)]
    cell_rows, cell_columns = (length // CELL + 1 for length in canvas.size)
    steps: list[Step] = [
        plan.run(
            spec.graph("gather"),
            gathered,
            ["color cells", "mono cells", "means"],
            cell_rows=cell_rows,
            cell_columns=cell_columns,
        )
    ]
    briefed = ["color cells", "mono cells", "means", "judged maps", "judged conditions"]
    steps += denoise(plan, spec.graph("denoise"), briefed, ["painted", "coarse", "doubt"])
    shown = [
        *("painted", "coarse", "means", "levels", "judged look"),
        plan.constant("color matrix", np.eye(3) if rig.color_matrix is None else rig.color_matrix),
        plan.constant("curve", CURVES["srgb" if has_curve(camera) else camera.transfer]),
        plan.constant("picture rows", canvas.places(0)),
        plan.constant("picture columns", canvas.places(1)),
    ]
    if rgb_frame:
        shown += [rgb_frame, plan.constant("frame table", light_table())]
    return [
        *steps,
        plan.run(spec.graph("display_rgb" if rgb_frame else "display"), shown, [rgb]),
        *encode,
        plan.run(spec.graph("score"), ["doubt", "levels", "judged look", CHECKS], ["verdict"]),
    ]
