"""Training of a gate on what its frozen fusion network makes of good and of ruined captures."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.gate import Gate
from duolens.networks.model import Model
from duolens.networks.paper.upsample import rough_chroma
from duolens.networks.resample import Paint
from duolens.runtime.spec import SAMPLE_SIDE, sample_starts
from duolens.training.cameras import Shots, box, narrow_view, shoot, shoot_twins, with_false_color
from duolens.training.data import Corpus
from duolens.training.draws import add_noise, below, between, chance, pick, quantize
from duolens.training.loop import Task
from duolens.training.losses import decibels, squared_error
from duolens.training.scenes import draw_scenes

FAULTS = ("other moment", "bent rig", "too near", "wrong side", "blocked colour", "dark mono", "equal grays")
FAULT_SHARE = 0.45
# RGB PSNR under which a frame should be refused. A sound capture gets the benefit of the doubt.
RUINED = {"fault": 30.0, "sound": 23.0}
REMEMBERED = 3000


class Example(NamedTuple):
    evidence: Tensor
    samples: Tensor
    cell: Tensor  # its first element
    coarse_error: Tensor  # squared, of chroma, for each region that the gate scores
    fine_error: Tensor
    refuse: Tensor  # for each of the gate's reasons: 1, 0, or NaN where it does not matter
    is_sound: Tensor


class GateTask(Task):
    """Fusing costs far more than judging, so each example is kept and used many times."""

    def __init__(self, model: Model, corpus: Corpus) -> None:
        super().__init__(model.gate)
        self.model, self.corpus = model, corpus
        self.is_learned = isinstance(model.gate, Gate)
        self.rate = 2e-3 if self.is_learned else 2e-2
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
        evidence, samples, cells, coarse_error, fine_error, refuse, is_sound = map(torch.cat, zip(*examples))
        if isinstance(self.network, Gate):
            verdict, log_error, fine_guess = self.network.assess(evidence, samples, cells[None, :, None, None, None])
            fine_miss = F.smooth_l1_loss((fine_guess[:, 0] + 1e-5).log(), (fine_error + 1e-5).log(), reduction="none")
            loss = 0.3 * F.smooth_l1_loss(log_error, coarse_error.clamp_min(1e-6).log()) + (fine_miss * is_sound).mean()
        else:
            verdict, loss = self.network(evidence, samples, cells), evidence.new_zeros(())
        miss = F.smooth_l1_loss(verdict[:, 0], decibels(coarse_error.mean((1, 2, 3)) + fine_error), reduction="none")
        wrong = F.binary_cross_entropy_with_logits(verdict[:, 1:], refuse.nan_to_num(), reduction="none")
        return loss + 0.5 * (miss * (0.15 * self.is_learned + is_sound)).mean() + 2 * (wrong * ~refuse.isnan()).mean()

    @torch.no_grad()
    def _example(self, corpus: Corpus) -> Example:
        model, sizing = self.model, self.model.architecture.sizing
        ratio = sizing.least_ratio + (below(3) if self.is_learned else 0)
        height, width = (144, 240) if self.is_learned else (64, 80)
        scenes = draw_scenes(corpus, 1, height * ratio, width * ratio, int(width * ratio * between(0.08, 0.3)))
        fault = pick(FAULTS) if chance(FAULT_SHARE) else None
        shots, truth = _faulty_shots(corpus, scenes.left, scenes.right, fault, twins=not self.is_learned)

        cell = box(ratio, truth.device)
        shots = shots.through_mosaic() if chance(0.25) else shots
        mono, color, valid = shots.working_views(cell, 1)
        if self.is_learned and chance(0.08):
            color, valid = narrow_view(color)
        coefficients, evidence = model.fusion(mono, color, valid, torch.zeros(sizing.reach(width, 0.3)), cell)
        if self.is_learned:
            image = Paint()(shots.mono, coefficients, cell).clamp(0, 1)
        else:  # the coarse-to-fine network costs a hundred times more, and rescues no frame
            image = to_rgb(torch.cat([shots.mono, rough_chroma(coefficients, cell)], 1))
        error = to_ycbcr(image - truth)[:, 1:]
        coarse = F.avg_pool2d(error, 2 * ratio).square().mean(1, keepdim=True)
        fine = (error.square().mean() - coarse.mean()).clamp_min(0)[None]
        ruined = float(
            decibels(squared_error(image, truth) - 2 * fine * (fault is None)) < RUINED["fault" if fault else "sound"]
        )
        first_reason = fault == ("dark mono" if self.is_learned else "equal grays")
        ignored = float("nan")
        refuse = [ruined, ignored] if first_reason else [ignored if ruined and not self.is_learned else 0, ruined]
        if fault == "equal grays" and not self.is_learned:
            refuse[0] = 1
        regions = F.adaptive_avg_pool2d(coarse, (evidence.shape[2] // 2, evidence.shape[3] // 2))
        rows, columns = (
            [start + step for start in sample_starts(side) for step in range(SAMPLE_SIDE)] for side in truth.shape[2:]
        )
        labels = truth.new_tensor([refuse]), truth.new_tensor([fault is None])
        return Example(evidence, shots.color[:, :, rows][..., columns], cell[:1], regions, fine, *labels)


def _faulty_shots(
    corpus: Corpus, left: Tensor, right: Tensor, fault: str | None, *, twins: bool
) -> tuple[Shots, Tensor]:
    height, width = left.shape[2:]
    if chance(0.35):
        left, right = with_false_color(torch.cat([left, right])).split(1)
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
    shots = shoot_twins(left, right, between(0.02, 0.08)) if twins else shoot(left, right, 0.2)
    if fault == "dark mono":
        dimmed = shots.mono * between(0.005, 0.06)
        shots = shots._replace(mono=add_noise(dimmed, 0.01) if chance(0.5) else quantize(dimmed - 0.5 / 255))
    return shots, left


def _equal_grays(rgb: Tensor) -> Tensor:
    """Vivid colours in which a mono camera sees nothing."""
    ycbcr = to_ycbcr(rgb)
    pattern = torch.cat([ycbcr[:, :1] * 9 + ycbcr[:, 1:2] * 20, ycbcr[:, :1] * 5 + ycbcr[:, 2:] * 20], 1)
    return to_rgb(torch.cat([torch.full_like(ycbcr[:, :1], 0.5), 0.2 * pattern.sin()], 1)).clamp(0, 1)
