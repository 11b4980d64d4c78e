"""Pixel formats, under their V4L2 names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from duolens.runtime.errors import RigError, unknown


def yuv_matrix(standard: str, value_range: str) -> np.ndarray:
    """The (3, 4) affine map from RGB to Y, U and V, all in 0..255."""
    red, blue = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}[standard]
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    spans, black = ([219, 224, 224], 16) if value_range == "limited" else ([255] * 3, 0)
    return np.column_stack([rows * np.array(spans)[:, None] / 255, [black, 128, 128]])


RGB_TO_YCBCR = yuv_matrix("bt601", "full")[:, :3].astype(np.float32)


@dataclass(frozen=True)
class Format:
    name: str
    fourcc: str
    kind: Literal["gray", "bayer", "rgb", "yuv"]
    bits: int = 8
    packed: bool = False
    order: str = ""  # the colours of a Bayer quad or of a pixel

    def row_bytes(self, width: int) -> int:
        if self.packed:
            group = 4 if self.bits == 10 else 2
            return -(-width // group) * group * self.bits // 8
        if self.kind == "rgb":
            return 3 * width
        return 2 * width if self.bits > 8 or self.name in ("YUYV", "UYVY") else width

    def rows(self, height: int) -> int:
        return height * 3 // 2 if self.name == "NV12" else height


def _bayer(order: str, fourccs: str) -> list[Format]:
    depths = ((8, False), (10, False), (10, True), (12, False), (12, True), (16, False))
    return [
        Format(f"S{order}{bits}{'P' * packed}", fourcc, "bayer", bits, packed, order)
        for (bits, packed), fourcc in zip(depths, fourccs.split())
    ]


FORMATS = (
    Format("GREY", "GREY", "gray"),
    Format("Y10", "Y10 ", "gray", 10),
    Format("Y10P", "Y10P", "gray", 10, True),
    Format("Y12", "Y12 ", "gray", 12),
    Format("Y12P", "Y12P", "gray", 12, True),
    Format("Y16", "Y16 ", "gray", 16),
    Format("RGB24", "RGB3", "rgb", order="RGB"),
    Format("BGR24", "BGR3", "rgb", order="BGR"),
    Format("NV12", "NV12", "yuv"),
    Format("YUYV", "YUYV", "yuv"),
    Format("UYVY", "UYVY", "yuv"),
    *_bayer("RGGB", "RGGB RG10 pRAA RG12 pRCC RG16"),
    *_bayer("GRBG", "GRBG BA10 pgAA BA12 pgCC GR16"),
    *_bayer("GBRG", "GBRG GB10 pGAA GB12 pGCC GB16"),
    *_bayer("BGGR", "BA81 BG10 pBAA BG12 pBCC BYR2"),
)
OUTPUT_FORMATS = ("RGB24", "BGR24", "NV12")
_SPELLINGS = {"GRAY": "GREY", "GRAY8": "GREY", "Y8": "GREY", "YUY2": "YUYV", "BGGR": "SBGGR8"}


def parse_format(text: str) -> Format:
    """The format with this V4L2 name or fourcc, in any letter case."""
    typed = str(text).strip()
    wanted = typed.upper().removeprefix("V4L2_PIX_FMT_")
    wanted = _SPELLINGS.get(wanted, wanted)
    found = [known for known in FORMATS if known.fourcc == typed]
    found = found or [known for known in FORMATS if wanted in (known.name, known.fourcc.strip().upper())]
    if not found:
        raise RigError(unknown("pixel format", text, (known.name for known in FORMATS)))
    if len(found) > 1:
        options = " or ".join(f"{known.name} ({known.fourcc})" for known in found)
        raise RigError(f"letter case decides whether {text!r} is {options}. Use the name.")
    return found[0]
