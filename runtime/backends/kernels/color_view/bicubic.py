"""Bicubic sampling of 2×2 pixels at once. They share their weights, so whole rows of taps are one vector each."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, types
from numba.extending import intrinsic

from duolens.runtime.backends.kernels.color_view.rows import ONE, ZERO, Array, Float
from duolens.runtime.model.color_view import BILINEAR_SHARE
from duolens.runtime.workers import kernel

LANES = 8
AT_AN_EDGE = -1
A = -0.75  # the cubic that ONNX and torch use
# Each tap's weight as a polynomial in the fraction, the highest power first.
_CUBIC = np.array([[A, A + 2, -A - 2, -A], [-2 * A, -A - 3, 2 * A + 3, A], [A, 0, -A, 0], [0, 1, 0, 0]])
_LINEAR = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0, -1, 1, 0], [0, 1, 0, 0]])
WEIGHTS = (_CUBIC * (1 - BILINEAR_SHARE) + _LINEAR * BILINEAR_SHARE).astype(np.float32)
vector_operation: Any = intrinsic  # its callers pass no typing context, which mypy cannot know


def _quad_sampler(step: int) -> Any:
    """`step` is 1 for a gray plane, and 2 for a mosaic, in which each site is sampled among its own kind."""

    def sample_quad(typing: Any, plane: Any, corner: Any, stride: Any, across: Any, down: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]) -> Any:
            lane, quad, row = ir.IntType(32), ir.VectorType(ir.FloatType(), 4), ir.VectorType(ir.FloatType(), LANES)
            data, corner, stride = context.make_array(plane)(context, builder, arguments[0]).data, *arguments[1:3]

            def pick(first: Any, second: Any, lanes: list[int]) -> Any:
                return builder.shuffle_vector(first, second, ir.VectorType(lane, len(lanes))(lanes))

            def total(terms: list[tuple[Any, Any]]) -> Any:
                result = builder.fmul(*terms[0], flags=["fast"])
                for term in terms[1:]:
                    result = builder.fadd(result, builder.fmul(*term, flags=["fast"]), flags=["fast"])
                return result

            def spread(weights: Any, tap: int, vector: Any) -> Any:
                first = builder.insert_element(vector(None), builder.extract_value(weights, tap), lane(0))
                return pick(first, first, [0] * vector.count)

            def load(line: int) -> Any:
                address = builder.gep(data, [builder.add(corner, builder.mul(stride, stride.type(line)))])
                return builder.load(builder.bitcast(address, row.as_pointer()), align=4)

            along_x, along_y = arguments[3:]
            upper, lower = (
                total([(load(step * tap + line), spread(along_y, tap, row)) for tap in range(4)]) for line in range(2)
            )
            sites = [0, 1, LANES, LANES + 1]
            taps = [pick(upper, lower, [step * tap + site for site in sites]) for tap in range(4)]
            values = total([(taps[tap], spread(along_x, tap, quad)) for tap in range(4)])
            scalars = [builder.extract_element(values, lane(site)) for site in range(4)]
            return context.make_tuple(builder, signature.return_type, scalars)

        return types.UniTuple(float32, 4)(plane, corner, stride, across, down), generate

    return vector_operation(sample_quad)


_gray_quad, _mosaic_quad = _quad_sampler(1), _quad_sampler(2)


@kernel
def _weights(fraction: Float) -> tuple[Float, Float, Float, Float]:
    cube, square = fraction * fraction * fraction, fraction * fraction
    first = WEIGHTS[0, 0] * cube + WEIGHTS[1, 0] * square + WEIGHTS[2, 0] * fraction
    third = WEIGHTS[0, 2] * cube + WEIGHTS[1, 2] * square + WEIGHTS[2, 2] * fraction
    fourth = WEIGHTS[0, 3] * cube + WEIGHTS[1, 3] * square
    return first, ONE - first - third - fourth, third, fourth


@kernel
def _row_weights(places: Array, out: Array) -> None:
    for x in range(len(places)):
        out[0, x], out[1, x], out[2, x], out[3, x] = _weights(places[x] - np.floor(places[x]))


@kernel
def _taps(place: Float, length: int) -> tuple[tuple[int, int, int, int], tuple[Float, Float, Float, Float]]:
    """The four indices around `place`, which is kept within `length`, and their weights."""
    place = min(max(ZERO, place), np.float32(length - 1))
    own = min(max(int(place), 0), length - 1)
    return (max(own - 1, 0), own, min(own + 1, length - 1), min(own + 2, length - 1)), _weights(place - np.float32(own))


@kernel
def _sample_edges(plane: Array, step: int, places: Array, columns: Array, out: Array) -> None:
    """The quads in these `columns`, whose taps would reach past an edge from their `places` (2, quads)."""
    height, width = plane.shape[0] // step, plane.shape[1] // step
    for x in columns:
        for lower in range(2):
            rows, down = _taps(places[1, x] + np.float32(lower * (2 - step)), height)
            for right in range(2):
                sites, across = _taps(places[0, x] + np.float32(right * (2 - step)), width)
                top, left, value = lower * (step - 1), right * (step - 1), ZERO
                for tap in range(4):
                    row = np.uint64(step * rows[tap] + top)
                    if across[2]:
                        for other in range(4):
                            value += down[tap] * across[other] * plane[row, np.uint64(step * sites[other] + left)]
                    else:  # beyond a side, which is a whole band of the frame
                        value += down[tap] * plane[row, np.uint64(step * sites[1] + left)]
                out[2 * lower + right, x] = value


@kernel
def sample_quads(plane: Array, is_mosaic: bool, y: int, offsets: Array, pitch: int, out: Array) -> None:
    """The four sites (4, quads) of quad row `y`, each read from `plane` at its `offsets`, which it overwrites."""
    height, width = plane.shape
    step = 2 if is_mosaic else 1
    # Places count quads in a mosaic, and pixels in a gray plane.
    unit, reach = np.float32(2 // step), np.float32(2 * pitch // step)
    last_left, last_top = np.float32((width - LANES) // step + 2), np.float32((height - LANES) // step + 2)
    # Weights come first, for the whole row: that vectorizes, and leaves each quad a short chain of work.
    count = out.shape[1]
    corners, weights = np.empty(count, np.int32), np.empty((8, count), np.float32)
    for x in range(count):
        at_x = np.float32(np.int32(x)) * unit + offsets[0, x] * reach
        at_y = np.float32(y) * unit + offsets[1, x] * reach
        offsets[0, x], offsets[1, x] = at_x, at_y
        is_inside = (at_x >= ONE) & (at_x < last_left) & (at_y >= ONE) & (at_y < last_top)
        corners[x] = step * ((np.int32(at_y) - 1) * width + np.int32(at_x) - 1) if is_inside else AT_AN_EDGE
    for axis in range(2):
        _row_weights(offsets[axis], weights[4 * axis :])
    at_edges, edge_count = np.empty(count, np.uint32), 0
    for x in range(count):
        across = weights[0, x], weights[1, x], weights[2, x], weights[3, x]
        down = weights[4, x], weights[5, x], weights[6, x], weights[7, x]
        corner = np.int64(corners[x])
        if corner == AT_AN_EDGE:
            at_edges[edge_count] = x
            edge_count += 1
        elif is_mosaic:
            out[0, x], out[1, x], out[2, x], out[3, x] = _mosaic_quad(plane, corner, width, across, down)
        else:
            out[0, x], out[1, x], out[2, x], out[3, x] = _gray_quad(plane, corner, width, across, down)
    _sample_edges(plane, step, offsets, at_edges[:edge_count], out)
