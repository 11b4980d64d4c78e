"""What other camera stacks call V4L2's pixel formats."""

from __future__ import annotations

import re

from duolens.runtime.errors import RigError

_OTHER_NAMES = {
    "GREY": ("GRAY", "GRAY8", "GREY8", "Y8"),
    "Y16": ("GRAY16", "GRAY16_LE", "GRAY16LE"),
    # libcamera names the bits of a little-endian word, so its RGB888 starts with blue.
    "RGB24": ("RGB", "RGB8", "RGB8PACKED", "BGR888"),
    "BGR24": ("BGR", "BGR8", "BGR8PACKED", "RGB888"),
    "YUYV": ("YUY2", "YUYV422", "YUV422_8", "YUV422_YUY2", "YUV422_YUYV_PACKED", "YCBCR422_8"),
    "UYVY": ("UYVY422", "YUV422_8_UYVY", "YUV422PACKED", "YCBCR422_8_CBYCRY"),
    "SBGGR8": ("BGGR",),
}
_V4L2_NAMES = {other: name for name, others in _OTHER_NAMES.items() for other in others}
_ORDER_BY_FIRST_ROW = {"RG": "RGGB", "GR": "GRBG", "GB": "GBRG", "BG": "BGGR"}


def v4l2_name(text: str) -> str:
    """`text` in capitals, translated if it is GenICam's, libcamera's, ROS's, GStreamer's or FFmpeg's."""
    name = re.sub(r"^(V4L2_PIX_FMT_|MEDIA_BUS_FMT_|PIXELFORMAT_)|_1X\d+$", "", text.upper())
    _refuse_lookalikes(name, text)
    name = name.replace("_CSI2P", "P")
    if gray := re.fullmatch(r"(?:MONO|R)(\d+P?)", name):
        name = f"Y{gray[1]}"
    elif bayer := re.fullmatch(r"BAYER(RG|GR|GB|BG)(\d+)", name):
        name = f"S{_ORDER_BY_FIRST_ROW[bayer[1]]}{bayer[2]}"
    elif bayer := re.fullmatch(r"(?:BAYER_)?(RGGB|GRBG|GBRG|BGGR)(\d+P?)(?:LE)?", name):
        name = f"S{bayer[1]}{bayer[2]}"
    return _V4L2_NAMES.get(name, name)


def _refuse_lookalikes(name: str, text: str) -> None:
    """These sound like a format that is read, and would give a wrong picture if they were taken for it."""
    if packed := re.fullmatch(r"(MONO|BAYER..)(\d+)(P|PACKED)", name):
        unpacked = text[: packed.end(2) - len(name)]
        raise RigError(f"GenICam's {text} is packed in another way than MIPI's, and is not read. Capture {unpacked}.")
    if "PISP_COMP" in name:
        raise RigError(f"{text} is compressed, and is not read. Ask libcamera for an unpacked format, such as SRGGB16.")
    if re.fullmatch(r"BAYER_?(RG|GR|GB|BG)", name):
        raise RigError(
            f"{text} lacks the depth, and OpenCV's BayerBG is GenICam's BayerRG. "
            "Name the colours of the top left quad and the bits, such as SRGGB8."
        )
