"""The table of pixel formats, under their V4L2 names."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from duolens.runtime.errors import RigError, unknown
from duolens.runtime.pixels.format_names import v4l2_name

BAYER_ORDERS = ("RGGB", "GRBG", "GBRG", "BGGR")


def yuv_matrix(standard: str, value_range: str) -> np.ndarray:
    """The (3, 4) affine map from RGB to Y, U and V, all in 0..255."""
    red, blue = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}[standard]
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    spans, black = ([219, 224, 224], 16) if value_range == "limited" else ([255] * 3, 0)
    return np.column_stack([rows * np.array(spans)[:, None] / 255, [black, 128, 128]])


RGB_TO_YCBCR = yuv_matrix("bt601", "full")[:, :3].astype(np.float32)


class Plane(NamedTuple):
    """A block of rows in a frame. The planes of one format have rows of equal length."""

    samples: str  # what a row repeats, such as "RGB" or "YUYV"
    pixels: int = 1  # the width of picture that one repeat covers
    rows: int = 1  # the height of picture that one row covers


@dataclass(frozen=True)
class Format:
    name: str
    fourcc: str
    kind: Literal["gray", "bayer", "rgb", "yuv"]
    bits: int = 8
    packed: bool = False  # MIPI's packing; other samples of over 8 bits lie in little-endian 16-bit words
    order: str = ""  # the colours of a Bayer quad or of a pixel
    planes: tuple[Plane, ...] = (Plane("Y"),)

    @property
    def is_raw(self) -> bool:
        """Whether each pixel is one sensor code."""
        return self.kind in ("gray", "bayer")

    @property
    def subsampling(self) -> tuple[int, int]:
        """The width and height of the smallest block that has every colour. A frame is made of whole blocks."""
        if self.kind == "bayer":
            return 2, 2
        return max(plane.pixels for plane in self.planes), max(plane.rows for plane in self.planes)

    @property
    def group(self) -> tuple[int, int]:
        """The fewest pixels that fill whole bytes of a row, and those bytes."""
        if self.packed:
            pixels = 8 // (self.bits - 8)  # one byte holds the low bits of them all
            return pixels, pixels + 1
        plane = self.planes[0]
        return plane.pixels, len(plane.samples) * (1 if self.bits == 8 else 2)

    def fits(self, width: int, height: int) -> bool:
        across, down = self.subsampling
        return width % across == 0 and height % down == 0

    def row_bytes(self, width: int) -> int:
        pixels, size = self.group
        return -(-width // pixels) * size

    def plane_rows(self, height: int) -> list[int]:
        return [height // plane.rows for plane in self.planes]

    def rows(self, height: int) -> int:
        """The rows of all planes together."""
        return sum(self.plane_rows(height))

    def height_of(self, rows: int) -> int:
        """The inverse of `rows`."""
        block_height = self.subsampling[1]
        return rows * block_height // self.rows(block_height)

    def array_shape(self, width: int, height: int) -> tuple[int, ...]:
        """The shape of a frame as uint8: (H, W, channels) for RGB, and otherwise its rows of bytes."""
        return (height, width, len(self.order)) if self.kind == "rgb" else (self.rows(height), self.row_bytes(width))

    def as_gray(self) -> Format:
        """A Bayer format as it is on a sensor with no colour filter. It keeps the name that the driver knows."""
        return replace(self, kind="gray", order="") if self.kind == "bayer" else self


def _bayer(order: str, fourccs: str) -> list[Format]:
    depths = ((8, False), (10, False), (10, True), (12, False), (12, True), (14, False), (16, False))
    return [
        Format(f"S{order}{bits}{'P' if packed else ''}", fourcc, "bayer", bits, packed, order)
        for (bits, packed), fourcc in zip(depths, fourccs.split(), strict=True)
    ]


FORMATS = (
    Format("GREY", "GREY", "gray"),
    Format("Y10", "Y10 ", "gray", 10),
    Format("Y10P", "Y10P", "gray", 10, packed=True),
    Format("Y12", "Y12 ", "gray", 12),
    Format("Y12P", "Y12P", "gray", 12, packed=True),
    Format("Y14", "Y14 ", "gray", 14),
    Format("Y16", "Y16 ", "gray", 16),
    Format("RGB24", "RGB3", "rgb", order="RGB", planes=(Plane("RGB"),)),
    Format("BGR24", "BGR3", "rgb", order="BGR", planes=(Plane("BGR"),)),
    Format("RGBA32", "AB24", "rgb", order="RGBA", planes=(Plane("RGBA"),)),
    Format("NV12", "NV12", "yuv", planes=(Plane("Y"), Plane("UV", pixels=2, rows=2))),
    Format("YUYV", "YUYV", "yuv", planes=(Plane("YUYV", pixels=2),)),
    Format("UYVY", "UYVY", "yuv", planes=(Plane("UYVY", pixels=2),)),
    *_bayer("RGGB", "RGGB RG10 pRAA RG12 pRCC RG14 RG16"),
    *_bayer("GRBG", "GRBG BA10 pgAA BA12 pgCC GR14 GR16"),
    *_bayer("GBRG", "GBRG GB10 pGAA GB12 pGCC GB14 GB16"),
    *_bayer("BGGR", "BA81 BG10 pBAA BG12 pBCC BG14 BYR2"),
)
OUTPUT_FORMATS = ("RGB24", "BGR24", "RGBA32", "NV12")


def parse_format(text: str) -> Format:
    """The format with this name or fourcc, in any letter case. GenICam's, libcamera's and ROS's names count too."""
    typed = str(text).strip()
    wanted = v4l2_name(typed)
    found = [known for known in FORMATS if known.fourcc == typed]
    found = found or [known for known in FORMATS if wanted in (known.name, known.fourcc.strip().upper())]
    if not found:
        # A name that differs in its depth or packing would read other bytes, so it is no fix for a typo.
        alike = [known.name for known in FORMATS if _depth_suffix(known.name) == _depth_suffix(wanted)]
        raise RigError(f"{unknown('pixel format', text, alike, listed=False)} docs/rigs.md lists the formats.")
    if len(found) > 1:
        options = " or ".join(f"{known.name} ({known.fourcc})" for known in found)
        raise RigError(f"letter case decides whether {text!r} is {options}. Use the name.")
    return found[0]


def raw_format(order: str, bits: int, *, packed: bool = False) -> Format:
    """The smallest format that holds `bits`: a mosaic of that `order`, or gray if `order` is empty."""
    return next(
        known
        for known in FORMATS
        if known.is_raw and (known.order, known.packed) == (order, packed) and known.bits >= bits
    )


def _depth_suffix(name: str) -> str:
    return name.lstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ_")
