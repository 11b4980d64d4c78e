"""What a gate learns from: good and ruined captures, fused by the frozen network, with their true errors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.calibration.evaluation.simulate import MONO_NOISE
from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.model import Model
from duolens.networks.paper.upsample import CoarseToFine, rough_chroma
from duolens.runtime.model.spec import SAMPLE_SIDE, sample_starts
from duolens.training.data import Corpus
from duolens.training.draws import add_noise, below, between, chance, per_image, pick, quantize
from duolens.training.losses import decibels, squared_error
from duolens.training.mono_view.cameras import (
    COLOR_NOISE,
    SEARCH_RANGE,
    Shots,
    box,
    harshly_recorded,
    narrow_view,
    reach_of,
    shoot,
    shoot_twins,
)
from duolens.training.mono_view.scenes import draw_scenes

FAULTS = ("other moment", "bent rig", "too near", "wrong side", "blocked colour", "dark mono", "equal grays")
FAULT_SHARE = 0.35
# RGB PSNR under which a frame should be refused. A sound capture gets the benefit of the doubt.
RUINED = {"fault": 30.0, "sound": 23.0}
MOSAIC_SHARE = 0.25
NARROW_VIEW_SHARE = 0.08
IGNORED = float("nan")


class Example(NamedTuple):
    evidence: Tensor
    samples: Tensor  # of the mono camera's view, as the colour camera would shoot it, so that errors have a place
    cell: Tensor  # its first element
    coarse_error: Tensor  # squared, of chroma, for each region that the gate scores
    fine_error: Tensor  # likewise, of what is finer than two working pixels
    sampled_error: Tensor  # that fine error, for each 8×8 block of the samples
    psnr: Tensor
    refuse: Tensor  # for each of the gate's reasons: 1, 0, or NaN where it does not matter
    is_sound: Tensor


class _Capture(NamedTuple):
    shots: Shots
    in_line: Shots  # as if the colour camera stood where the mono camera does
    truth: Tensor
    fault: str | None


class ExampleMaker(ABC):
    size: tuple[int, int]  # the working size

    def __init__(self, model: Model) -> None:
        self.model, self.sizing = model, model.architecture.sizing

    @torch.no_grad()
    def make(self, corpus: Corpus) -> Example:
        ratio = self._ratio()
        capture, cell = self._capture(corpus, ratio), box(ratio, corpus.device)
        reach = reach_of(self.sizing.reach(self.size[1], SEARCH_RANGE))
        coefficients, evidence = self.model.fusion(*self._views(capture.shots, cell), reach, cell)
        image = self._picture(capture.shots.mono, coefficients, cell)

        coarse, fine = _errors(to_ycbcr(image - capture.truth)[:, 1:], 2 * ratio)
        refuse = self._refusals(capture.fault, float(_is_ruined(image, capture, fine)))
        fine, sampled = self._fine_errors(image, capture, fine)
        regions = evidence.shape[2] // 2, evidence.shape[3] // 2
        return Example(
            evidence=evidence,
            samples=_samples(capture.in_line.color),
            cell=cell[:1],
            coarse_error=F.adaptive_avg_pool2d(coarse, regions),
            fine_error=F.adaptive_avg_pool2d(fine, regions),
            sampled_error=F.avg_pool2d(sampled, 8),
            psnr=decibels(coarse.mean() + fine.mean())[None],
            refuse=image.new_tensor([refuse]),
            is_sound=image.new_tensor([capture.fault is None]),
        )

    def _capture(self, corpus: Corpus, ratio: int) -> _Capture:
        height, width = (side * ratio for side in self.size)
        scenes = draw_scenes(corpus, 1, height, width, int(width * between(0.08, SEARCH_RANGE)))
        fault = pick(FAULTS) if chance(FAULT_SHARE) else None
        noise = per_image(scenes.left, *COLOR_NOISE)
        left, right = _with_fault(corpus, *harshly_recorded(scenes.left, scenes.right, 0.35), fault)
        shots = self._shoot(left, right, noise)
        if fault == "dark mono":
            shots = shots._replace(mono=_darkened(shots.mono))
        in_line = Shots(shots.mono, add_noise(left, noise))
        if chance(MOSAIC_SHARE):
            shots, in_line = shots.through_mosaic(), in_line.through_mosaic()
        return _Capture(shots, in_line, left, fault)

    def _ratio(self) -> int:
        return self.sizing.least_ratio

    def _views(self, shots: Shots, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return shots.working_views(cell, 1)

    def _fine_errors(self, image: Tensor, capture: _Capture, fine: Tensor) -> tuple[Tensor, Tensor]:
        """The fine error of the finished picture: everywhere, and in the gate's samples."""
        return fine, _samples(fine)

    @abstractmethod
    def _shoot(self, left: Tensor, right: Tensor, noise: Tensor) -> Shots: ...

    @abstractmethod
    def _picture(self, mono: Tensor, coefficients: Tensor, cell: Tensor) -> Tensor: ...

    @abstractmethod
    def _refusals(self, fault: str | None, ruined: float) -> list[float]:
        """See `Example.refuse`."""


class RegionExamples(ExampleMaker):
    """For the learned gate of `fast` and `quality`, whose first reason is a dark mono frame."""

    size = 144, 240

    def _ratio(self) -> int:
        return super()._ratio() + below(3)

    def _shoot(self, left: Tensor, right: Tensor, noise: Tensor) -> Shots:
        return shoot(left, right, unmatched_share=0.2, color_noise=noise)

    def _views(self, shots: Shots, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mono, color, valid = super()._views(shots, cell)
        return (mono, *narrow_view(color)) if chance(NARROW_VIEW_SHARE) else (mono, color, valid)

    def _picture(self, mono: Tensor, coefficients: Tensor, cell: Tensor) -> Tensor:
        return self.model.upsample(mono, coefficients, cell).clamp(0, 1)

    def _refusals(self, fault: str | None, ruined: float) -> list[float]:
        return [ruined, IGNORED] if fault == "dark mono" else [0, ruined]


class SymmetryExamples(ExampleMaker):
    """For the gate of `paper`, whose first reason is a broken gray-colour prior."""

    size = 64, 80

    def _shoot(self, left: Tensor, right: Tensor, noise: Tensor) -> Shots:
        return shoot_twins(left, right, noise)

    def _picture(self, mono: Tensor, coefficients: Tensor, cell: Tensor) -> Tensor:
        """Without the coarse-to-fine network, which costs a hundred times more and rescues no frame."""
        return to_rgb(torch.cat([mono, rough_chroma(coefficients, cell)], 1))

    def _fine_errors(self, image: Tensor, capture: _Capture, fine: Tensor) -> tuple[Tensor, Tensor]:
        """The samples show how much detail the coarse-to-fine network mends."""
        if capture.fault:
            return super()._fine_errors(image, capture, fine)
        assert isinstance(self.model.upsample, CoarseToFine)
        rough, true = (_samples(to_ycbcr(rgb)[:, 1:]) for rgb in (image, capture.truth))
        mended = self.model.upsample.correct(_samples(capture.shots.mono), rough)
        before, after = (_errors(chroma - true, SAMPLE_SIDE // 2)[1] for chroma in (rough, mended))
        return fine * (after.mean() / (before.mean() + 1e-9)), after

    def _refusals(self, fault: str | None, ruined: float) -> list[float]:
        return [1, IGNORED] if fault == "equal grays" else [IGNORED if ruined else 0, ruined]


def _is_ruined(image: Tensor, capture: _Capture, fine: Tensor) -> bool:
    error = squared_error(image, capture.truth)
    if capture.fault:
        return bool(decibels(error) < RUINED["fault"])
    return bool(decibels(error - 2 * fine.mean()) < RUINED["sound"])  # fine colour that is lost is no fault


def _errors(difference: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Squared: the mean difference in each block, and what remains for each pixel."""
    means = F.avg_pool2d(difference, block)
    rest = difference - F.interpolate(means, difference.shape[2:])
    return means.square().mean(1, keepdim=True), rest.square().mean(1, keepdim=True)


def _samples(planes: Tensor) -> Tensor:
    rows, columns = (
        [start + step for start in sample_starts(side) for step in range(SAMPLE_SIDE)] for side in planes.shape[2:]
    )
    return planes[:, :, rows][..., columns]


def _with_fault(corpus: Corpus, left: Tensor, right: Tensor, fault: str | None) -> tuple[Tensor, Tensor]:
    """The two views, with the fault if it lies before the cameras."""
    height, width = left.shape[2:]
    if fault == "other moment":
        right = draw_scenes(corpus, 1, height, width, 8).right
    elif fault == "bent rig":
        right = right.roll(int(height * between(0.03, 0.2)) * pick([-1, 1]), 2)
    elif fault == "too near":
        right = right.roll(-int(width * between(0.3, 0.55)), 3)
    elif fault == "wrong side":
        left, right = left.flip(3), right.flip(3)
    elif fault == "blocked colour":
        right = right * between(0.01, 0.08)
    elif fault == "equal grays":
        left, right = (_equal_grays(view) for view in (left, right))
    return left, right


def _darkened(mono: Tensor) -> Tensor:
    dimmed = mono * between(0.005, 0.06)
    return add_noise(dimmed, MONO_NOISE) if chance(0.5) else quantize(dimmed - 0.5 / 255)


def _equal_grays(rgb: Tensor) -> Tensor:
    """Vivid colours in which a mono camera sees nothing."""
    ycbcr = to_ycbcr(rgb)
    pattern = torch.cat([ycbcr[:, :1] * 9 + ycbcr[:, 1:2] * 20, ycbcr[:, :1] * 5 + ycbcr[:, 2:] * 20], 1)
    return to_rgb(torch.cat([torch.full_like(ycbcr[:, :1], 0.5), 0.2 * pattern.sin()], 1)).clamp(0, 1)
