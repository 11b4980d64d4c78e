"""Training of a gate on what its frozen fusion network makes of good and of ruined captures."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.model import Model
from duolens.networks.mono_view.gate import Assessor, RegionGate
from duolens.networks.mono_view.paint import Paint
from duolens.networks.paper.upsample import CoarseToFine, rough_chroma
from duolens.runtime.model.spec import SAMPLE_SIDE, sample_starts
from duolens.training.data import Corpus
from duolens.training.draws import add_noise, below, between, chance, per_image, pick, quantize
from duolens.training.loop import Task
from duolens.training.losses import decibels, squared_error
from duolens.training.mono_view.cameras import (
    COLOR_NOISE,
    Shots,
    box,
    harshly_recorded,
    narrow_view,
    shoot,
    shoot_twins,
)
from duolens.training.mono_view.scenes import draw_scenes

FAULTS = ("other moment", "bent rig", "too near", "wrong side", "blocked colour", "dark mono", "equal grays")
FAULT_SHARE = 0.35
# RGB PSNR under which a frame should be refused. A sound capture gets the benefit of the doubt.
RUINED = {"fault": 30.0, "sound": 23.0}
REMEMBERED = 3000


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


class GateTask(Task):
    """Fusing costs far more than judging, so each example is kept and used many times."""

    network: Assessor
    rate = 3e-3

    def __init__(self, model: Model, corpus: Corpus) -> None:
        super().__init__(model.gate)
        self.model, self.corpus = model, corpus
        self.is_learned = isinstance(model.gate, RegionGate)
        self.examples: deque[Example] = deque(maxlen=REMEMBERED)
        self._validation: list[Example] = []

    def loss(self) -> Tensor:
        self.examples.extend(self._example(self.corpus) for _ in range(2 * self.corpus.batch_scale))
        return self._loss([pick(self.examples) for _ in range(16)])

    def validate(self) -> float:
        held_out = self.corpus.held_out
        self._validation = self._validation or [self._example(held_out) for _ in range(4 * len(held_out.pairs))]
        return -self._loss(self._validation).item()

    def _loss(self, examples: list[Example]) -> Tensor:
        batch = Example(*map(torch.cat, zip(*examples)))
        found = self.network.assess(batch.evidence, batch.samples, batch.cell[None])
        miss = F.smooth_l1_loss(found.verdict[:, 0], batch.psnr, reduction="none")
        wrong = F.binary_cross_entropy_with_logits(found.verdict[:, 1:], batch.refuse.nan_to_num(), reduction="none")
        if not self.is_learned:  # one threshold cannot part the classes, and a ruined frame costs more than a fallback
            wrong = wrong * (1 + batch.refuse.nan_to_num())
        weight = 0.15 * self.is_learned + batch.is_sound
        loss = 0.5 * (miss * weight).mean() + 2 * (wrong * ~batch.refuse.isnan()).mean()
        if found.coarse is not None:  # these errors have so long a tail that their deviance makes every score too low
            loss = loss + 0.3 * F.smooth_l1_loss(found.coarse, batch.coarse_error.clamp_min(1e-6).log())
        for guess, error in ((found.fine, batch.fine_error), (found.sampled, batch.sampled_error)):
            if guess is not None:
                loss = loss + (_deviance(guess.exp(), error) * batch.is_sound).mean()
        return loss

    @torch.no_grad()
    def _example(self, corpus: Corpus) -> Example:
        model, sizing = self.model, self.model.architecture.sizing
        ratio = sizing.least_ratio + (below(3) if self.is_learned else 0)
        height, width = (144, 240) if self.is_learned else (64, 80)
        scenes = draw_scenes(corpus, 1, height * ratio, width * ratio, int(width * ratio * between(0.08, 0.3)))
        fault = pick(FAULTS) if chance(FAULT_SHARE) else None
        noise = per_image(scenes.left, *COLOR_NOISE)
        shots, truth = _faulty_shots(corpus, scenes.left, scenes.right, fault, noise, twins=not self.is_learned)
        in_line = Shots(shots.mono, add_noise(truth, noise))

        cell = box(ratio, truth.device)
        if chance(0.25):
            shots, in_line = shots.through_mosaic(), in_line.through_mosaic()
        mono, color, valid = shots.working_views(cell, 1)
        if self.is_learned and chance(0.08):
            color, valid = narrow_view(color)
        coefficients, evidence = model.fusion(mono, color, valid, torch.zeros(sizing.reach(width, 0.3)), cell)
        if self.is_learned:
            image = Paint()(shots.mono, coefficients, cell).clamp(0, 1)
        else:  # the coarse-to-fine network costs a hundred times more, and rescues no frame
            image = to_rgb(torch.cat([shots.mono, rough_chroma(coefficients, cell)], 1))
        coarse, fine = _errors(to_ycbcr(image - truth)[:, 1:], 2 * ratio)
        ruined = float(
            decibels(squared_error(image, truth) - 2 * fine.mean() * (fault is None))
            < RUINED["fault" if fault else "sound"]
        )
        first_reason = fault == ("dark mono" if self.is_learned else "equal grays")
        ignored = float("nan")
        refuse = [ruined, ignored] if first_reason else [ignored if ruined and not self.is_learned else 0, ruined]
        if fault == "equal grays" and not self.is_learned:
            refuse[0] = 1
        sampled = _samples(fine)
        if isinstance(model.upsample, CoarseToFine) and fault is None:  # the samples show how much detail it mends
            rough, true = (_samples(to_ycbcr(rgb)[:, 1:]) for rgb in (image, truth))
            mended = model.upsample.correct(_samples(shots.mono), rough)
            before, after = (_errors(chroma - true, SAMPLE_SIDE // 2)[1] for chroma in (rough, mended))
            fine, sampled = fine * (after.mean() / (before.mean() + 1e-9)), after
        regions = evidence.shape[2] // 2, evidence.shape[3] // 2
        return Example(
            evidence,
            _samples(in_line.color),
            cell[:1],
            F.adaptive_avg_pool2d(coarse, regions),
            F.adaptive_avg_pool2d(fine, regions),
            F.avg_pool2d(sampled, 8),
            decibels(coarse.mean() + fine.mean())[None],
            truth.new_tensor([refuse]),
            truth.new_tensor([fault is None]),
        )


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


def _deviance(guess: Tensor, error: Tensor) -> Tensor:
    """The gamma deviance of each example. It is least for the mean error, where a loss on logarithms aims lower."""
    excess = (error + 2e-5) / (guess + 2e-5)
    return (excess - excess.log() - 1).mean((1, 2, 3))


def _faulty_shots(
    corpus: Corpus, left: Tensor, right: Tensor, fault: str | None, noise: Tensor, *, twins: bool
) -> tuple[Shots, Tensor]:
    height, width = left.shape[2:]
    left, right = harshly_recorded(left, right, 0.35)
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
    shots = shoot_twins(left, right, noise) if twins else shoot(left, right, 0.2, noise)
    if fault == "dark mono":
        dimmed = shots.mono * between(0.005, 0.06)
        shots = shots._replace(mono=add_noise(dimmed, 0.01) if chance(0.5) else quantize(dimmed - 0.5 / 255))
    return shots, left


def _equal_grays(rgb: Tensor) -> Tensor:
    """Vivid colours in which a mono camera sees nothing."""
    ycbcr = to_ycbcr(rgb)
    pattern = torch.cat([ycbcr[:, :1] * 9 + ycbcr[:, 1:2] * 20, ycbcr[:, :1] * 5 + ycbcr[:, 2:] * 20], 1)
    return to_rgb(torch.cat([torch.full_like(ycbcr[:, :1], 0.5), 0.2 * pattern.sin()], 1)).clamp(0, 1)
