"""The last steps of any picture: the rig's colour matrix, and the output's format."""

from __future__ import annotations

from duolens.runtime.errors import RigError
from duolens.runtime.model.spec import Spec
from duolens.runtime.pixels.curves import CURVES
from duolens.runtime.pixels.formats import Format, yuv_matrix
from duolens.runtime.plan.plan import Plan, Step
from duolens.runtime.rig.rig import Rig


def grading(plan: Plan, rig: Rig) -> tuple[str, str]:
    """The colour matrix, and the curve that leads to the linear light in which it applies."""
    curve = CURVES["srgb" if rig.color.transfer == "none" else rig.color.transfer]
    return plan.constant("color matrix", rig.color_matrix), plan.constant("curve", curve)


def encoding(plan: Plan, spec: Spec, rig: Rig, output: Format, width: int, height: int) -> tuple[str, list[Step]]:
    """Adds the port `image`. Gives the buffer for the RGB picture, and the steps from there to the port."""
    if not output.fits(width, height):
        raise RigError(f"{output.name} output needs even sides, but the frame is {width}x{height}.")
    image = plan.port("image", output.array_shape(width, height))
    if output.kind == "rgb" and output.order == "RGB":
        return image, []
    rgb = plan.buffer("rgb", (height, width, 3), "uint8")
    if output.kind == "rgb":
        return rgb, [plan.run(spec.graph("rgba" if "A" in output.order else "swap"), [rgb], [image])]
    matrix = plan.constant("yuv matrix", yuv_matrix(rig.yuv_matrix, rig.yuv_range))
    return rgb, [plan.run(spec.graph("nv12"), [rgb, matrix], [image], lines=plan.buffers[image].shape[0])]
