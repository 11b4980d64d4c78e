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
from duolens.training.cameras import COLOR_NOISE, Shots, box, narrow_view, shoot, shoot_twins, with_false_color
from duolens.training.data import Corpus
from duolens.training.draws import add_noise, below, between, chance, per_image, pick, quantize
from duolens.training.loop import Task
from duolens.training.losses import decibels, squared_error
from duolens.training.scenes import draw_scenes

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
    fine_error: Tensor  # likewise, for each 8×8 block of the samples
    psnr: Tensor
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
        evidence, samples, cells, coarse_error, fine_error, psnr, refuse, is_sound = map(torch.cat, zip(*examples))
        weight = 0.15 * self.is_learned + is_sound
        if isinstance(self.network, Gate):
            verdict, log_coarse, log_fine = self.network.assess(evidence, samples, cells[None, :, None, None, None])
            # Regions' errors have so long a tail that their deviance makes every score too low.
            loss = 0.3 * F.smooth_l1_loss(log_coarse, coarse_error.clamp_min(1e-6).log())
            loss = loss + (_deviance(F.avg_pool2d(log_fine.exp(), 2), fine_error) * is_sound).mean()
        else:
            verdict, loss = self.network(evidence, samples, cells), evidence.new_zeros(())
        miss = F.smooth_l1_loss(verdict[:, 0], psnr, reduction="none")
        wrong = F.binary_cross_entropy_with_logits(verdict[:, 1:], refuse.nan_to_num(), reduction="none")
        return loss + 0.5 * (miss * weight).mean() + 2 * (wrong * ~refuse.isnan()).mean()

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
        error = to_ycbcr(image - truth)[:, 1:]
        means = F.avg_pool2d(error, 2 * ratio)
        coarse, fine = (
            part.square().mean(1, keepdim=True) for part in (means, error - F.interpolate(means, error.shape[2:]))
        )
        ruined = float(
            decibels(squared_error(image, truth) - 2 * fine.mean() * (fault is None))
            < RUINED["fault" if fault else "sound"]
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
        samples, fine = (planes[:, :, rows][..., columns] for planes in (in_line.color, fine))
        psnr = decibels(error.square().mean((1, 2, 3)))
        return Example(evidence, samples, cell[:1], regions, F.avg_pool2d(fine, 8), psnr, *labels)


def _deviance(guess: Tensor, error: Tensor) -> Tensor:
    """The gamma deviance of each example. It is least for the mean error, where a loss on logarithms aims lower."""
    excess = (error + 2e-5) / (guess + 2e-5)
    return (excess - excess.log() - 1).mean((1, 2, 3))


def _faulty_shots(
    corpus: Corpus, left: Tensor, right: Tensor, fault: str | None, noise: Tensor, *, twins: bool
) -> tuple[Shots, Tensor]:
    height, width = left.shape[2:]
    if chance(0.35):  # harsh light, with and without false colour, or the gate would take one for the other
        left, right = (torch.cat([left, right]) * between(1, 2.2) - between(0, 0.3)).clamp(0, 1).split(1)
    if chance(0.35):
        left, right = with_false_color(left), with_false_color(right)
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
