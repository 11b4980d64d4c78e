"""Training images, held on the training device, and their validation split."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.calibration.evaluation.captures import Scene, find_scenes, read_stereo
from duolens.runtime.errors import DuolensError
from duolens.runtime.io.images import IMAGE_SUFFIXES, list_frames, read_rgb
from duolens.training.draws import below

T = TypeVar("T")
R = TypeVar("R")
PAIR_WIDTHS = (300, 380, 480, 600, 760)
GPU_BATCH_SCALE = 4
EXPOSURE_TOLERANCE = 25  # 8-bit steps; different content alone moves the means of Middlebury views by up to 16


@dataclass(frozen=True)
class Pair:
    views: Tensor  # (2, 3, H, W) uint8: left, right
    disparity: Tensor  # (1, H, W) of the left view; NaN where it is not known
    farthest: float
    nearest: float


@dataclass(frozen=True)
class Corpus:
    """Each kind of image loads when a task first asks for it."""

    photo_folder: Path
    stereo_folder: Path
    device: torch.device
    split: int = 0  # 0 for training, 1 for validation

    @cached_property
    def held_out(self) -> Corpus:
        return replace(self, split=1)

    @property
    def batch_scale(self) -> int:
        return GPU_BATCH_SCALE if self.device.type == "cuda" else 1

    @cached_property
    def photos(self) -> list[Tensor]:
        return [self._tensor(photo) for photo in _in_threads(read_rgb, self._photo_split[self.split])]

    @cached_property
    def pairs(self) -> list[Pair]:
        """Every pair at several scales, as shot and mirrored."""
        return [pair for pairs in _in_threads(self._pairs_of, self._stereo_split[self.split]) for pair in pairs]

    def _pairs_of(self, scene: Scene) -> list[Pair]:
        pairs, views = [], _equally_exposed(*read_stereo(scene))
        for width in sorted({min(width, views[0].shape[1]) for width in PAIR_WIDTHS}):
            left, right = _shrunk(views, width)
            maps = [_match(left, right), _match(right[:, ::-1], left[:, ::-1])]
            both = torch.stack([self._tensor(left), self._tensor(right)])
            for stacked, (own, other) in ((both, maps), (both.flip(0, 3), maps[::-1])):
                disparity = _cross_checked(own, other[:, ::-1])
                known = disparity[~np.isnan(disparity)]
                farthest, nearest = np.percentile(known, [0.5, 99]).tolist() if known.size else (0, 0)
                pairs.append(Pair(stacked, self._tensor(disparity[..., None]), farthest, nearest))
        return pairs

    @cached_property
    def validation_pairs(self) -> list[Tensor]:
        pairs = [_shrunk(_equally_exposed(*read_stereo(scene)), PAIR_WIDTHS[-1]) for scene in self._stereo_split[1]]
        stacked = [torch.stack([self._tensor(view) for view in views]) for views in pairs]
        return stacked + [views.flip(0, 3) for views in stacked]

    @cached_property
    def _photo_split(self) -> tuple[list[Path], list[Path]]:
        return _split(list_frames(self.photo_folder, "**/*", IMAGE_SUFFIXES), 16, f"photos in {self.photo_folder}")

    @cached_property
    def _stereo_split(self) -> tuple[list[Scene], list[Scene]]:
        pairs = [scene for scene in find_scenes(self.stereo_folder) if scene.is_stereo]
        return _split(pairs, 8, f"stereo pairs (<scene>/left.* and right.*) in {self.stereo_folder}")

    def _tensor(self, image: np.ndarray) -> Tensor:
        return torch.from_numpy(image.transpose(2, 0, 1).copy()).to(self.device)


def _in_threads(work: Callable[[T], R], items: list[T]) -> list[R]:
    """In order. Decoding and matching let go of the interpreter, so they use every core."""
    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        return list(pool.map(work, items))


def _split(items: list[T], every: int, what: str) -> tuple[list[T], list[T]]:
    if len(items) < 2:
        raise DuolensError(f"training needs at least 2 {what}, one of them for validation; found {len(items)}.")
    held_out = range(0, len(items), max(every, len(items) // 16))
    return [item for index, item in enumerate(items) if index not in held_out], [items[index] for index in held_out]


def _equally_exposed(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left view is the truth for the right one's colours, so a pair shot at two exposures is brought to one."""
    if abs(float(left.mean()) - float(right.mean())) < EXPOSURE_TOLERANCE:
        return left, right
    quantiles = np.linspace(0, 1, 65)
    levels = (np.quantile(view[::4, ::4].reshape(-1, 3), quantiles, axis=0).T for view in (right, left))
    curves = [np.interp(np.arange(256), old, new) for old, new in zip(*levels)]
    return left, cv2.LUT(right, np.rint(np.dstack(curves)).astype(np.uint8))


def _shrunk(views: tuple[np.ndarray, ...], width: int) -> list[np.ndarray]:
    scale = min(1, width / views[0].shape[1])
    return [cv2.resize(view, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for view in views]


def _match(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Semi-global matching on the clean colour views teaches the matcher, which sees only noisy gray."""
    reach = (left.shape[1] // 48 + 1) * 16
    matcher = cv2.StereoSGBM.create(0, reach, 3, 150, 1200, uniquenessRatio=8, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    padded = [cv2.copyMakeBorder(view, 0, 0, reach, 0, cv2.BORDER_REPLICATE) for view in (left, right)]
    return matcher.compute(padded[0], padded[1])[:, reach:].astype(np.float32) / 16


def _cross_checked(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    source = np.rint(np.arange(left.shape[1]) - left).astype(int)
    seen = np.take_along_axis(right, source.clip(0, left.shape[1] - 1), 1)
    return np.where((left >= 0) & (source >= 0) & (np.abs(seen - left) <= 1), left, np.float32("nan"))


def at_least(image: Tensor, height: int, width: int) -> Tensor:
    """`image` (..., H, W), with its last row and column repeated if it is too small."""
    rows, columns = max(0, height - image.shape[-2]), max(0, width - image.shape[-1])
    return F.pad(image, (0, columns, 0, rows), mode="replicate") if rows or columns else image


def crop(image: Tensor, height: int, width: int) -> Tensor:
    image = at_least(image, height, width)
    top, left = below(image.shape[-2] - height + 1), below(image.shape[-1] - width + 1)
    return image[..., top : top + height, left : left + width]
