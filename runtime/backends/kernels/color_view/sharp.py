"""Bicubic sampling of 2×2 pixels at once. They share their weights, so whole rows of taps are one vector each."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, types
from numba.extending import intrinsic

from duolens.runtime.backends.kernels.color_view.rows import Array, Float
from duolens.runtime.model.color_view import BILINEAR_SHARE
from duolens.runtime.workers import kernel

LANES = 8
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

            def weights(fraction: Any) -> Any:
                spread = pick(builder.insert_element(quad(None), fraction, lane(0)), quad(None), [0] * 4)
                result = quad(WEIGHTS[0].tolist())
                for terms in WEIGHTS[1:]:
                    product = builder.fmul(result, spread, flags=["fast"])
                    result = builder.fadd(product, quad(terms.tolist()), flags=["fast"])
                return result

            def load(line: int) -> Any:
                address = builder.gep(data, [builder.add(corner, builder.mul(stride, stride.type(line)))])
                return builder.load(builder.bitcast(address, row.as_pointer()), align=4)

            along_x, along_y = map(weights, arguments[3:])
            upper, lower = (
                total([(load(step * tap + line), pick(along_y, along_y, [tap] * LANES)) for tap in range(4)])
                for line in range(2)
            )
            sites = [0, 1, LANES, LANES + 1]
            taps = [pick(upper, lower, [step * tap + site for site in sites]) for tap in range(4)]
            values = total([(taps[tap], pick(along_x, along_x, [tap] * 4)) for tap in range(4)])
            scalars = [builder.extract_element(values, lane(site)) for site in range(4)]
            return context.make_tuple(builder, signature.return_type, scalars)

        return types.UniTuple(float32, 4)(plane, corner, stride, across, down), generate

    return vector_operation(sample_quad)


_gray_quad, _mosaic_quad = _quad_sampler(1), _quad_sampler(2)


@kernel
def _weight(tap: int, fraction: float) -> float:
    return ((WEIGHTS[0, tap] * fraction + WEIGHTS[1, tap]) * fraction + WEIGHTS[2, tap]) * fraction + WEIGHTS[3, tap]


@kernel
def _near_an_edge(plane: Array, step: int, site: int, x: Float, y: Float) -> Float:
    """One sample at a place among every `step`th pixel, counted from this `site` of a quad."""
    height, width = plane.shape[0] // step, plane.shape[1] // step
    x, y = min(max(x, np.float32(0)), np.float32(width - 1)), min(max(y, np.float32(0)), np.float32(height - 1))
    left, top = int(x), int(y)
    across, down = np.float32(x - left), np.float32(y - top)
    value = np.float32(0)
    for row in range(4):
        line = step * min(max(top + row - 1, 0), height - 1) + site // 2
        part = plane[line, step * left + site % 2]
        if across:  # beyond a side, which is a whole band of the frame, it is zero
            part = np.float32(0)
            for tap in range(4):
                part += _weight(tap, across) * plane[line, step * min(max(left + tap - 1, 0), width - 1) + site % 2]
        value += _weight(row, down) * part
    return value


@kernel
def sample_quads(plane: Array, is_mosaic: bool, y: int, offsets: Array, pitch: int, out: Array) -> None:
    """The four sites (4, quads) of quad row `y`, each read from `plane` at its `offsets` (2, quads)."""
    height, width = plane.shape
    step = 2 if is_mosaic else 1
    # Places count quads in a mosaic, and pixels in a gray plane.
    unit, reach = np.float32(2 // step), np.float32(2 * pitch // step)
    last_left, last_top = np.float32((width - LANES) // step + 2), np.float32((height - LANES) // step + 2)
    for x in range(out.shape[1]):
        at_x, at_y = np.float32(x) * unit + offsets[0, x] * reach, np.float32(y) * unit + offsets[1, x] * reach
        if 1 <= at_x < last_left and 1 <= at_y < last_top:
            left, top = np.int32(at_x), np.int32(at_y)
            corner, across, down = (
                step * ((top - 1) * width + left - 1),
                at_x - np.float32(left),
                at_y - np.float32(top),
            )
            if is_mosaic:
                values = _mosaic_quad(plane, corner, width, across, down)
            else:
                values = _gray_quad(plane, corner, width, across, down)
            out[0, x], out[1, x], out[2, x], out[3, x] = values
        elif is_mosaic:
            for site in range(4):
                out[site, x] = _near_an_edge(plane, 2, site, at_x, at_y)
        else:
            for site in range(4):
                out[site, x] = _near_an_edge(plane, 1, 0, at_x + np.float32(site % 2), at_y + np.float32(site // 2))
