"""What the colour view's graphs, its kernels and its planner agree on."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

CELL = 4  # the denoiser works on cells of this many pixels a side
MAP_RATIO = 2 * CELL  # and is told of each place at this ratio
CANVAS_MULTIPLE = 32  # a full-size plane is padded until its sides divide by this
WORKING_MULTIPLE = 16

# A pixel is hot when it lies above its brightest neighbour by these shares of the neighbours' spread and of that light.
HOT_SPREAD, HOT_LIGHT = 1.5, 0.5
HOT_REACH = 2  # the neighbours are this many pixels on each of four sides
RGB_TABLE_STEPS = 4  # to each 8-bit step, in the table that turns an RGB frame's mosaic into light

# Bicubic sampling lifts the middle frequencies, which builds up over a stream. This share of bilinear levels them.
BILINEAR_SHARE = 0.15
# The near and far taps that undo the rest of that sampling's error: a least-squares fit up to 0.3 cycles a pixel.
# Together with the sampling, they lift no frequency along an axis by over 0.5%.
DULLING_TAPS, DISPLACING_TAPS = (-1.99, 0.69), (0.12, -0.2)
LUMA_TAPS = (10 / 16, 4 / 16, -1 / 16)  # from the middle outward; the filter that takes the pattern out of a mosaic
# Squared changes, over the variance of one frame's noise, at which the past begins to lose its weight and has lost it.
LIKELY_CHANGE, CERTAIN_CHANGE = 7.0, 12.0
# The denoiser's values bend toward black within about the root of this, as the likeliest light does in noise.
SOFT_BLACK = 0.06
SHOULDER = 0.5  # of white: above this, exposure gives way so that highlights keep their detail


def working_length(length: int, pitch: int) -> int:
    """A side at the working size. The pitch is the number of 2×2 quads along a working pixel's side."""
    return math.ceil(length / (2 * pitch * WORKING_MULTIPLE)) * WORKING_MULTIPLE


# These travel between graphs as vectors. Each field is a number on the host, and a tensor in a graph.


class Coding(NamedTuple):
    """How a gray or Bayer frame's bytes stand for light."""

    low_span: Any  # the number of values that the low byte gives
    shift_factor: Any
    largest: Any  # code
    black: Any
    scale: Any
    has_curve: Any  # if 1, a table gives each code's light


class Settings(NamedTuple):
    """What may change from frame to frame. Flags are 0 or 1."""

    gain: Any
    finds_gain: Any
    red: Any
    green: Any
    blue: Any
    finds_balance: Any
    finds_ceiling: Any  # whether the sensor may saturate under its white level
    uses_gate: Any
    refuses_mono: Any  # for a cause that only the host knows
    remembers: Any  # whether what is found follows the frame before, in place of this frame alone


class Look(NamedTuple):
    """How light becomes the picture. A colour matrix and a curve come with it."""

    ceiling: Any  # the light that is white
    gain: Any
    is_gray: Any  # whether the mono camera stands in for a blind colour camera
    uses_mono: Any
