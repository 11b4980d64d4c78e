"""Picks a mono and a colour camera from the calibration that another tool wrote."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from duolens.calibration.lenses import depthai, kalibr, kitti, opencv, ros
from duolens.calibration.lenses.cameras import CameraSet, Stated
from duolens.calibration.lenses.documents import Document, read_document
from duolens.runtime.errors import RigError, unknown
from duolens.runtime.rig.lenses import Calibration


class Imported(NamedTuple):
    calibration: Calibration
    mono: str  # the cameras' names in the files
    color: str


def import_calibration(paths: Sequence[Path], mono: str | None, color: str | None, stated: Stated) -> Imported:
    """The calibration between the cameras named `mono` and `color`. A name may be None where it follows."""
    documents = [read_document(path) for path in paths]
    files = " and ".join(map(str, paths))
    try:
        return _pair(_cameras(documents, stated), mono, color, stated)
    except KeyError as error:
        raise RigError(f"{files}: {error} is missing.") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise RigError(f"{files} holds a value that cannot be used: {error}.") from None
    except RigError as error:
        raise RigError(f"{files}: {error}") from None


def _cameras(documents: list[Document], stated: Stated) -> CameraSet:
    for tool in (depthai, kitti, kalibr, ros):
        if tool.recognises(documents):
            return tool.read(documents)
    if opencv.recognises(documents):  # last, since its names are the loosest
        return opencv.read(documents, stated.lens)
    raise RigError("it is not a stereo calibration of OpenCV, ROS, Kalibr, DepthAI or KITTI.")


def _pair(cameras: CameraSet, mono: str | None, color: str | None, stated: Stated) -> Imported:
    mono, color = _choose(cameras, mono, color)
    first, second = cameras.readers[mono](stated.size), cameras.readers[color](stated.color_size or stated.size)
    if first.reference != second.reference:
        raise RigError(f"nothing says where {color!r} is from {mono!r}. Calibrate the two together.")
    if stated.lens and {first.lens.model, second.lens.model} != {stated.lens}:
        raise RigError(f"--lens is {stated.lens}, but the file names another model.")
    relative = second.pose @ np.linalg.inv(first.pose)
    calibration = Calibration(first.lens, second.lens, relative[:3, :3].tolist(), relative[:3, 3].tolist())
    return Imported(calibration, mono, color)


def _choose(cameras: CameraSet, mono: str | None, color: str | None) -> tuple[str, str]:
    names = list(cameras.readers)
    if len(names) < 2:
        raise RigError("a stereo calibration has two cameras or more, and this has fewer.")
    mono, color = (_known_name(cameras, typed) if typed else None for typed in (mono, color))
    if color is None and cameras.usual_color in names and cameras.usual_color != mono:
        color = cameras.usual_color
    if mono is None and cameras.usual_mono in names and cameras.usual_mono != color:
        mono = cameras.usual_mono
    others = [name for name in names if name not in (mono, color)]
    if len(others) == 1:
        mono, color = mono or others[0], color or others[0]
    if mono is None or color is None:
        role, option = ("mono", "--mono") if mono is None else ("colour", "--color")
        raise RigError(f"nothing says which is the {role} camera. Pass {option} with one of: {', '.join(others)}.")
    if mono == color:
        raise RigError(f"the mono and the colour camera are both {mono!r}.")
    return mono, color


def _known_name(cameras: CameraSet, typed: str) -> str:
    name = typed.strip().lower()
    name = name if name in cameras.readers else cameras.aliases.get(name, name)
    if name not in cameras.readers:
        raise RigError(unknown("camera", typed, cameras.readers))
    return name
