"""Full-size networks run on tiles, so that their memory does not grow with the frame."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from duolens.runtime.model.graph_spec import GraphSpec
from duolens.runtime.pixels.formats import Format
from duolens.runtime.plan.plan import Copy, Plan, Step, Target

COLOR_UNIT = 4  # networks on the colour frame work on cells of up to this many pixels a side


class Tiling(NamedTuple):
    side: int  # the most pixels along a tile's side, halo aside
    halo: int
    unit: int  # tiles start and end on multiples of this
    offset: tuple[int, int] = (0, 0)  # rows and columns to put before the frame, to make any mosaic start on red


class _Span(NamedTuple):
    start: int
    keep_from: int
    keep_to: int


def tiled_color(plan: Plan, graph: GraphSpec, frame: str, result: str, layout: Format, target: Target) -> list[Step]:
    """`graph` from the colour camera's `frame` to RGB. A mosaic reaches it as RGGB, whatever its `layout`."""
    red_site = divmod(layout.order.index("R"), 2) if layout.kind == "bayer" else (0, 0)
    side = sys.maxsize if graph.halo is None else target.tile_side
    return tiled(plan, graph, [frame], result, Tiling(side, graph.halo or 0, COLOR_UNIT, red_site))


def tiled(
    plan: Plan,
    graph: GraphSpec,
    whole_inputs: Sequence[str],
    target: str,
    tiling: Tiling,
    *,
    coarse_input: bool = False,
) -> list[Step]:
    """`graph`, from the frame that is its first input to the RGB frame `target`, tile by tile.

    With `coarse_input`, the second input holds planes with one value per `unit` pixels, and is cut to match.
    """
    source = whole_inputs[0]
    height, width, *channels = plan.buffers[source].shape
    depth, unit, (top, left) = math.prod(channels), tiling.unit, tiling.offset
    padded = math.ceil((top + height) / unit) * unit, math.ceil((left + width) / unit) * unit
    (tile_height, row_spans), (tile_width, column_spans) = (spans(length, tiling) for length in padded)
    steps: list[Step] = []
    if padded != (height, width):
        canvas = plan.buffer(f"{graph.name} canvas", (*padded, *channels), "uint8")
        steps += _pad(source, canvas, (height, width), padded, tiling, depth)
        source = canvas

    inputs = [plan.buffer(f"{graph.name} tile", (tile_height, tile_width, *channels), "uint8"), *whole_inputs[1:]]
    result = plan.buffer(f"{graph.name} result", (tile_height, tile_width, 3), "uint8")
    if coarse_input:
        _, planes, coarse_height, _ = plan.buffers[whole_inputs[1]].shape
        window = tile_height // unit, tile_width // unit
        inputs[1] = plan.buffer(f"{graph.name} planes", (1, planes, *window))
    for rows, columns in itertools.product(row_spans, column_spans):
        corner = rows.start, columns.start * depth
        steps.append(Copy(source, inputs[0], corner, (0, 0), (tile_height, tile_width * depth)))
        for plane in range(planes) if coarse_input else ():
            corner = plane * coarse_height + rows.start // unit, columns.start // unit
            steps.append(Copy(whole_inputs[1], inputs[1], corner, (plane * window[0], 0), window))
        steps.append(plan.run(graph, inputs, [result]))
        y, x = max(rows.keep_from, top), max(columns.keep_from, left)
        size = min(rows.keep_to, top + height) - y, 3 * (min(columns.keep_to, left + width) - x)
        steps.append(Copy(result, target, (y - rows.start, 3 * (x - columns.start)), (y - top, 3 * (x - left)), size))
    return steps


def spans(length: int, tiling: Tiling) -> tuple[int, list[_Span]]:
    """One tile length for the whole axis, so that one engine serves every tile."""
    unit = tiling.unit
    halo, count = math.ceil(tiling.halo / unit) * unit, math.ceil(length / tiling.side)
    step = math.ceil((length - 2 * halo) / count / unit) * unit
    if count == 1 or step <= 0:
        return length, [_Span(0, 0, length)]
    tile = step + 2 * halo
    starts = [*range(0, length - tile, step), length - tile]
    cuts = [0, *(start + halo for start in starts[1:]), length]
    return tile, [_Span(*span) for span in zip(starts, cuts, cuts[1:])]


def _pad(
    source: str, canvas: str, size: tuple[int, int], padded: tuple[int, int], tiling: Tiling, depth: int
) -> Iterator[Copy]:
    """Borders repeat the pixels an even distance away, which keeps a mosaic's pattern."""
    (top, left), (height, width) = tiling.offset, size
    yield Copy(source, canvas, (0, 0), (top, left * depth), (height, width * depth))
    for start, count, direction in ((0, left, 1), (left + width, padded[1] - left - width, -1)):
        if count:
            origin = start + direction * (count + count % 2)
            yield Copy(canvas, canvas, (top, origin * depth), (top, start * depth), (height, count * depth))
    for start, count, direction in ((0, top, 1), (top + height, padded[0] - top - height, -1)):
        if count:
            origin = start + direction * (count + count % 2)
            yield Copy(canvas, canvas, (origin, 0), (start, 0), (count, padded[1] * depth))
