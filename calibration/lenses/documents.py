"""The containers that calibrations come in, each read into plain values. None runs code."""

from __future__ import annotations

import gzip
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from duolens.runtime.errors import RigError
from duolens.runtime.files import read_bytes
from duolens.runtime.rig import rig_file

MAX_BYTES = 256 * 2**20  # OpenCV's users often save full-size rectification maps beside the matrices
MAX_VALUES = 256  # anything longer is such a map, or the board's corners
MAX_ARRAY_BYTES = 4096
_UNREAD = {
    ".pkl": "a pickle, which can run code. Save its matrices with numpy.savez or cv2.FileStorage",
    ".mat": "MATLAB's. Convert it with stereoParametersToOpenCV, and save the matrices as JSON",
    ".calib": "DepthAI's binary form. Save it as JSON with CalibrationHandler.eepromToJsonFile",
}
_UNREAD[".p"] = _UNREAD[".pickle"] = _UNREAD[".pkl"]


class Document(NamedTuple):
    path: Path
    content: dict[str, Any]


def read_document(path: Path) -> Document:
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise RigError(f"{path} is {_UNREAD[suffix]}.")
    data = read_bytes(path, MAX_BYTES, RigError)
    try:
        if suffix == ".npz":
            return Document(path, _numpy_archive(data))
        if suffix == ".npy":
            return Document(path, {path.stem: np.load(io.BytesIO(data), allow_pickle=False)})
        if suffix == ".gz":
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RigError(f"{path} is damaged, or holds more than plain arrays: {error}") from None
    return Document(path, _text(path, rig_file.decode(data)))


def _text(path: Path, text: str) -> dict[str, Any]:
    if re.search(r"opencv[-_](matrix|nd-matrix|storage)", text):
        return _opencv_storage(path, text)
    if len(text) > rig_file.MAX_BYTES:
        raise RigError(f"{path} is over the limit of {rig_file.MAX_BYTES:,} bytes for this kind of file.")
    if re.search(r"(?m)^(P0|K_00):? +[-+\d]", text):  # KITTI's lines, of which some lack the colon
        return dict(re.findall(r"(?m)^(\w+):?[ \t]+(.*)", text))
    # `rostopic echo` ends a message with the dashes that would start another.
    return rig_file.parse_yaml(re.sub(r"\n---\s*\Z", "\n", text), path)


def _numpy_archive(data: bytes) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            content = archive.read(member) if member.file_size <= MAX_ARRAY_BYTES else b""
            # Lists of each shot's results are saved as pickled objects. They are not needed, and never opened.
            if content and b"'|O'" not in content.split(b"\n")[0]:
                arrays[member.filename.removesuffix(".npy")] = np.load(io.BytesIO(content), allow_pickle=False)
    return arrays


def _opencv_storage(path: Path, text: str) -> dict[str, Any]:
    text = "\n".join(text.strip().splitlines()) + "\n"
    if not text.startswith(("<", "{")):  # each OpenCV release writes its own header, and all read this one
        text = "%YAML:1.0\n" + re.sub(r"(?m)^%YAML.*\n", "", text)
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        content = _plain(storage.root())
    except (cv2.error, SystemError, RecursionError) as error:
        line = re.search(r"\((\d+)\): ([^'\n]+)", str(error.__cause__ or error))
        cause = f": {line[2]}" if line else ""
        raise RigError(f"{path} is cut off or damaged, and OpenCV cannot read it{cause}.") from None
    if not isinstance(content, dict):
        raise RigError(f"{path} holds no named matrices.")
    return content


def _plain(node: cv2.FileNode) -> Any:
    if node.isMap():
        keys = node.keys()
        return node.mat() if {"dt", "data"} <= set(keys) else {key: _plain(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_plain(node.at(index)) for index in range(node.size())] if node.size() <= MAX_VALUES else None
    if node.isString():
        return node.string()
    return None if node.isNone() else node.real()
