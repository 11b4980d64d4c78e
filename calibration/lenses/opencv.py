"""The results of OpenCV's `stereoCalibrate`. It has no file format, so every script names them in its own way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from duolens.calibration.lenses.cameras import (
    CameraSet,
    LensModel,
    Posed,
    Size,
    numbers,
    off_center,
    pose_of,
    rectified_pose,
    stated_size,
)
from duolens.calibration.lenses.documents import Document
from duolens.runtime.errors import RigError
from duolens.runtime.rig.lenses import Lens

# Each term's spellings, in lower case and without punctuation.
_TERMS = {
    "camera matrix": r"(camera|intrinsics?)?(matrix|mtx|mat)|intrinsics?|kk?|m|cm",
    "distortion": r"dist(ortion)?(coeff?(icient)?s?|params|vector)?|d|dc|kc",
    "rotation": r"(r|rot|rotation|rect|rectification)(mat|mtx|matrix|vec|vector)?|om",
    "translation": r"(t|trans|translation)(mat|mtx|matrix|vec|vector)?",
    "projection": r"(p|proj|projection)(mat|mtx|matrix)?",
    "size": r"(image|img|im|frame)?(size|shape|resolution|dim)",
    "width": r"(image|img|frame)?width",
    "height": r"(image|img|frame)?height",
    "model": r"(distortion|camera|lens)?(model|type)",
    "fisheye": r"(is|use)?fisheye(model)?",
}
_CAMERA = r"(cam|camera)?(?P<{}>left|right|[lr012])(cam|camera)?"
_KEYS = {
    term: re.compile(f"(stereo)?({_CAMERA.format('before')})??({spelling})({_CAMERA.format('after')})?")
    for term, spelling in _TERMS.items()
}
_PAIRS = (("left", "right"), ("0", "1"), ("1", "2"))
_FISHEYE_NAMES = r"fisheye|equi|kannala"
_PINHOLE_NAMES = r"plumb|rad.*tan|rational|brown"
BOTH = ""  # the camera of a term that names none


class Terms:
    """The values in some files, by term and camera."""

    def __init__(self, documents: list[Document]) -> None:
        self._found: dict[tuple[str, str], dict[str, Any]] = {}
        for document in documents:
            named = re.search(r"left|right|(?<=cam)[012]|(?<=camera)[012]", document.path.stem.lower())
            for keys, value in _leaves(document.content):
                if meaning := _meaning(keys):
                    term, camera = meaning
                    if not camera and named and len(documents) > 1 and term not in ("rotation", "translation"):
                        camera = named[0]  # one file for each camera
                    self._found.setdefault((term, camera), {})[f"{'.'.join(keys)} in {document.path.name}"] = value

    def has(self, term: str, camera: str | None = None) -> bool:
        return any(term == found and camera in (None, owner) for found, owner in self._found)

    def get(self, term: str, *cameras: str) -> Any:
        """The value for the first of `cameras` that has one, or None."""
        for camera in cameras:
            if values := self._found.get((term, camera)):
                first, *others = values.values()
                if not all(np.array_equal(first, other) for other in others):
                    raise RigError(f"{' and '.join(values)} differ, and each could be the {term}. Remove one.")
                return first
        return None

    def words(self, term: str, camera: str) -> str:
        return " ".join(str(value) for owner in (camera, BOTH) for value in self._found.get((term, owner), {}).values())


def recognises(documents: list[Document]) -> bool:
    terms = Terms(documents)
    return terms.has("camera matrix") or terms.has("translation")


def read(documents: list[Document], model: LensModel | None) -> CameraSet:
    terms = Terms(documents)
    names = next((pair for pair in _PAIRS if all(terms.has("camera matrix", name) for name in pair)), None)
    if names is None:
        raise RigError(
            "the matrices of two cameras were not found. Give every file of the stereo calibration; "
            "if these are all, name the matrices K1, D1, K2, D2, R and T."
        )
    readers = {name: partial(_camera, terms, name, pose, model) for name, pose in zip(names, _poses(terms, names))}
    return CameraSet(dict(readers), {"1": "left", "2": "right"} if names[0] == "left" else {})


def _leaves(content: dict[Any, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in content.items():
        if isinstance(value, dict) and "data" not in value:
            yield from _leaves(value, (*keys, str(key)))
        elif value is not None:
            yield (*keys, str(key)), value


def _meaning(keys: tuple[str, ...]) -> tuple[str, str] | None:
    """The term and the camera that a key names, with the section that it is in or by itself."""
    for words in (keys[-2:], keys[-1:]):
        name = re.sub(r"[^a-z0-9]", "", "".join(words).lower())
        for term, pattern in _KEYS.items():
            if match := pattern.fullmatch(name):
                camera = match["before"] or match["after"] or BOTH
                return term, {"l": "left", "r": "right"}.get(camera, camera)
    return None


def _poses(terms: Terms, names: tuple[str, str]) -> list[np.ndarray]:
    rotation, translation = terms.get("rotation", BOTH), terms.get("translation", BOTH)
    if rotation is not None and translation is not None:
        return [np.eye(4), pose_of(rotation, translation)]
    if all(terms.has(term, name) for term in ("rotation", "projection") for name in names):  # from stereoRectify
        return [rectified_pose(terms.get("projection", name), terms.get("rotation", name)) for name in names]
    missing = "rotation, R," if rotation is None else "translation, T,"
    raise RigError(f"the {missing} between the cameras was not found. Give the file that holds it too.")


def _camera(terms: Terms, name: str, pose: np.ndarray, model: LensModel | None, size: Size | None) -> Posed:
    matrix, distortion = numbers(terms.get("camera matrix", name)), terms.get("distortion", name)
    if distortion is None:
        raise RigError(f"the distortion terms of camera {name} were not found. Name them D1 and D2.")
    model = model or _model(terms, name, numbers(distortion).size)
    size = _size(terms, name, matrix) or stated_size(size, matrix)
    return Posed(Lens.from_matrix(size, matrix, numbers(distortion), model), pose)


def _model(terms: Terms, name: str, term_count: int) -> LensModel:
    described, flag = terms.words("model", name).lower(), terms.words("fisheye", name).lower()
    if re.search(_FISHEYE_NAMES, described) or flag in ("1", "1.0", "true"):
        return "fisheye"
    if term_count != 4 or re.search(_PINHOLE_NAMES, described) or flag:
        return "pinhole"
    raise RigError(
        "four distortion terms may be a fisheye's or a pinhole's. "
        "Pass --lens fisheye if they come from cv2.fisheye, and otherwise --lens pinhole."
    )


def _size(terms: Terms, name: str, matrix: np.ndarray) -> Size | None:
    width, height, size = (terms.get(term, name, BOTH) for term in ("width", "height", "size"))
    if width is not None and height is not None:
        return int(numbers(width)[0]), int(numbers(height)[0])
    if size is None or numbers(size).size < 2 or numbers(size)[:2].min() < 1:
        return None
    # Some scripts save an array's shape, which has the height first.
    first, second = numbers(size)[:2].astype(int).tolist()
    return min((first, second), (second, first), key=partial(off_center, matrix=matrix))
