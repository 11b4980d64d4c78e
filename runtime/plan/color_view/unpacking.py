"""The steps from a camera's bytes to its plane of light."""

from __future__ import annotations

import numpy as np

from duolens.runtime.model.color_view import HOT_REACH, RGB_TABLE_STEPS, Coding
from duolens.runtime.model.spec import Spec
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.formats import Format, yuv_matrix
from duolens.runtime.plan.plan import Copy, Plan, Shape, Step
from duolens.runtime.rig.canvas import Canvas
from duolens.runtime.rig.rig import Camera, Rig

SRGB = CURVES["srgb"]  # taken to be the curve of frames that already have one


def port_shape(camera: Camera) -> Shape:
    """A frame's bytes as they are, with any padding of their rows."""
    if camera.role == "color" and camera.format.kind == "rgb" and not camera.stride:
        return camera.height, camera.width, 3
    return camera.rows, camera.stride or camera.row_bytes


def has_curve(camera: Camera) -> bool:
    return camera.transfer == "none"


def light_table(steps_per_code: int = 1) -> np.ndarray:
    return SRGB.decode(np.linspace(0, 1, 255 * steps_per_code + 1))


def unpack_raw(plan: Plan, spec: Spec, rig: Rig, camera: Camera, plane: str) -> list[Step]:
    """For a mosaic, and for a mono camera of any format."""
    canvas, layout, role = Canvas.of(camera, rig), camera.format, camera.role
    black, white = camera.black, camera.white
    if layout.kind == "yuv" and rig.yuv_range == "limited":
        black, white = 16, 235
    low_bits = layout.bits - 8 if layout.packed or layout.bits == 8 else 8
    coding = Coding(2**low_bits, 2.0**-camera.shift, 2**layout.bits - 1, black, 1 / (white - black), has_curve(camera))
    table = np.zeros(1)
    if has_curve(camera):
        display = (np.arange(2**layout.bits) - black) / (white - black)
        table = np.sign(display) * SRGB.decode(np.abs(display))
    inputs = [
        plan.port(role, port_shape(camera)),
        plan.constant(f"{role} rows", canvas.sources(0, HOT_REACH)),
        plan.constant(f"{role} columns", _byte_places(layout, canvas.sources(1, HOT_REACH))),
        plan.constant(f"{role} coding", coding),
        plan.constant(f"{role} table", table),
    ]
    return [plan.run(spec.graph("unpack"), inputs, [plane], plane_rows=canvas.size[0], plane_columns=canvas.size[1])]


def _byte_places(layout: Format, columns: np.ndarray) -> list[np.ndarray]:
    """For each column: where its high byte is, where its low bits are, and the value of the lowest of them there."""
    ones = np.ones_like(columns)
    if layout.packed:
        pixels, size = layout.group
        group, place = np.divmod(columns, pixels)
        return [group * size + place, group * size + pixels, 2 ** (place * (layout.bits - 8))]
    if layout.bits > 8:
        return [2 * columns + 1, 2 * columns, ones]
    places = _sample_places(layout, "G" if layout.kind == "rgb" else "Y", columns)
    return [places, places, ones]


def _sample_places(layout: Format, sample: str, columns: np.ndarray) -> np.ndarray:
    """The byte within its row of each column's `sample`, such as "U", in a format of 8 bits."""
    plane = next(plane for plane in layout.planes if sample in plane.samples)
    found = np.array([index for index, letter in enumerate(plane.samples) if letter == sample])
    repeat, place = np.divmod(columns, plane.pixels)
    return repeat * len(plane.samples) + found[place * len(found) // plane.pixels]


def _sample_rows(layout: Format, sample: str, height: int) -> np.ndarray:
    index = next(index for index, plane in enumerate(layout.planes) if sample in plane.samples)
    return sum(layout.plane_rows(height)[:index]) + np.arange(height) // layout.planes[index].rows


def unpack_color(plan: Plan, spec: Spec, rig: Rig, plane: str) -> tuple[str | None, list[Step]]:
    """Also gives the buffer of the frame as RGB, unless it is a mosaic."""
    camera, layout = rig.color, rig.color.format
    if layout.kind == "bayer":
        return None, unpack_raw(plan, spec, rig, camera, plane)
    frame, steps = _as_rgb(plan, spec, rig)
    canvas = Canvas.of(camera, rig)
    sources = plan.constant("color rows", canvas.sources(0)), plan.constant("color columns", canvas.sources(1))
    table = plan.constant("color table", light_table(RGB_TABLE_STEPS))
    return frame, [*steps, plan.run(spec.graph("unpack_rgb"), [frame, *sources, table], [plane])]


def _as_rgb(plan: Plan, spec: Spec, rig: Rig) -> tuple[str, list[Step]]:
    camera, layout = rig.color, rig.color.format
    frame = plan.port("color", port_shape(camera))
    if layout.kind == "yuv":
        forward = yuv_matrix(rig.yuv_matrix, rig.yuv_range)
        backward = np.linalg.inv(forward[:, :3])
        inputs = [
            frame,
            plan.constant("yuv rows", [_sample_rows(layout, sample, camera.height) for sample in "YUV"]),
            plan.constant("yuv columns", [_sample_places(layout, sample, np.arange(camera.width)) for sample in "YUV"]),
            plan.constant("rgb matrix", np.column_stack([backward, -backward @ forward[:, 3]])),
        ]
        return "color as rgb", [plan.run(spec.graph("rgb_of_yuv"), inputs, ["color as rgb"])]
    steps: list[Step] = []
    if camera.stride:
        frame = plan.buffer("color unpadded", (camera.height, camera.width, 3), "uint8")
        steps.append(Copy("color", frame, (0, 0), (0, 0), (camera.height, camera.row_bytes)))
    if layout.order == "BGR":
        return "color as rgb", [*steps, plan.run(spec.graph("swap"), [frame], ["color as rgb"])]
    return frame, steps
