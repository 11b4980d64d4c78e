"""One image file for each frame."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.files import unused_partial, writing
from duolens.runtime.io.images import IMAGE_SUFFIXES, check_image_suffix, write_image
from duolens.runtime.io.sinks.sink import Sink, Video
from duolens.runtime.io.sinks.video_file import CONTAINERS

NUMBER = re.compile(r"%(0?\d?)d")
FOLDER_PATTERN = "%06d.png"

logger = logging.getLogger(__name__)


class ImageSink(Sink):
    """`path` is a folder, or a pattern such as out/%04d.jpg. In a folder, frames keep `names` if there are any.

    The frames of two runs never mix. A run that covers all of an earlier one's names writes into a subfolder, and
    replaces them once it is complete. Any other is refused.
    """

    def __init__(self, path: Path, video: Video, names: Sequence[str] | None, count: int | None) -> None:
        super().__init__(video)
        is_pattern = bool(NUMBER.search(path.name))
        _check_path(path, is_pattern)
        if video.format.name != "RGB24":
            raise DuolensError(f"image files need a pipeline with output_format RGB24, not {video.format.name}.")
        self._folder, self._pattern = (path.parent, path.name) if is_pattern else (path, FOLDER_PATTERN)
        self._names = [f"{name}.png" for name in names] if names and not is_pattern else []
        with writing(path):
            self._earlier = self._find_earlier()
        if self._earlier and (
            stale := self._earlier - {self._name(index) for index in range(count or len(names or ()))}
        ):
            raise DuolensError(
                f"{self._folder} holds frames that this run may not replace, such as {min(stale)}, and the two would "
                "mix. Remove them, or choose another output."
            )
        self._target = unused_partial(self._folder / "frames") if self._earlier else self._folder

    def _write(self, image: np.ndarray, seconds: float) -> None:
        write_image(self._target / self._name(self.count), image)

    def _close(self, complete: bool) -> None:
        if not self._earlier or not self._target.is_dir():
            return
        with writing(self._folder):
            written = {path.name for path in self._target.iterdir()}
            if written and not complete:
                logger.warning("the frames so far are in %s; the earlier ones are kept", self._target)
                return
            for name in written:
                (self._target / name).replace(self._folder / name)
            for name in self._earlier - written if written else ():
                (self._folder / name).unlink(missing_ok=True)
            self._target.rmdir()

    def _name(self, index: int) -> str:
        if index < len(self._names):
            return self._names[index]
        return NUMBER.sub(lambda number: f"{index:{number[1]}d}", self._pattern)

    def _find_earlier(self) -> set[str]:
        """The files whose names differ from this run's only in their numbers."""
        shapes = {_shape(name) for name in (*self._names, NUMBER.sub("0", self._pattern))}
        files = self._folder.iterdir() if self._folder.is_dir() else ()
        return {path.name for path in files if _shape(path.name) in shapes}


def _shape(name: str) -> str:
    return re.sub(r" *\d+", "0", name)


def _check_path(path: Path, is_pattern: bool) -> None:
    if is_pattern:
        check_image_suffix(path)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise DuolensError(f"{path} can hold one frame only. Give a folder, a video, or a pattern such as %04d.png.")
    elif path.suffix and not path.is_dir():
        raise DuolensError(f"cannot write {path}: " + unknown("video type", path.suffix, CONTAINERS))
