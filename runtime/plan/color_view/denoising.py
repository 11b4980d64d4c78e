"""The denoiser's run. A very large frame goes through it in bands of rows, so that its memory stays bounded."""

from __future__ import annotations

import math

from duolens.runtime.model.color_view import CANVAS_MULTIPLE, MAP_RATIO
from duolens.runtime.model.graph_spec import GraphSpec
from duolens.runtime.plan.plan import Copy, Plan, Step
from duolens.runtime.plan.tiling import Tiling, spans

BAND_PIXELS = 3 * 2**20  # the same on every backend, so that the picture is too


def denoise(plan: Plan, graph: GraphSpec, inputs: list[str], outputs: list[str]) -> list[Step]:
    """The last input is a vector, and the others are planes that are cut to the band."""
    whole = plan.run(graph, inputs, outputs)
    height, width = (length * MAP_RATIO for length in plan.buffers[outputs[-1]].shape[2:])
    if graph.halo is None or height * width <= BAND_PIXELS:
        return [whole]
    tall, bands = spans(height, Tiling(math.ceil(BAND_PIXELS / width), graph.halo, CANVAS_MULTIPLE))
    band_inputs = []
    for name in inputs[:-1]:
        _, planes, rows, columns = plan.buffers[name].shape
        shorter_by = (height - tall) // round(height / rows)
        band_inputs.append(plan.buffer(f"band of {name}", (1, planes, rows - shorter_by, columns)))
    run = plan.run(graph, [*band_inputs, inputs[-1]], [f"band of {name}" for name in outputs])

    def values(name: str, rows: int) -> int:
        """The values in one of the buffer's planes that stand for so many full-size rows."""
        own_rows, columns = plan.buffers[name].shape[2:]
        return rows // round(height / own_rows) * columns

    steps: list[Step] = []
    for band in bands:
        for name, part in zip(inputs, band_inputs):
            _, planes, rows, columns = plan.buffers[part].shape
            steps.append(
                Copy(name, part, (0, values(name, band.start)), (0, 0), (planes, rows * columns), by_plane=True)
            )
        steps.append(run)
        for name, part in zip(outputs, run.outputs):
            places = (0, values(name, band.keep_from - band.start)), (0, values(name, band.keep_from))
            size = plan.buffers[name].shape[1], values(name, band.keep_to - band.keep_from)
            steps.append(Copy(part, name, *places, size, by_plane=True))
    return steps
